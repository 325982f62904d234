"""Checks the published OpenAPI document and export schema against the app."""

import json
import os
from pathlib import Path
from typing import Any

import jsonschema
import msgspec
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from benchmarks import workload
from tests.support.client import build_agent_path
from tests.support.process import run_server_process
from tests.support.product import AppHarness, run_http_server
from tests.support.spans import BASE_NS
from turnlog.api.openapi import build_openapi_document
from turnlog.traces.formats.export_json import TraceExport

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
GENERATORS_BY_FILE = {
    "openapi.json": build_openapi_document,
    "trace.schema.json": lambda: msgspec.json.schema(TraceExport),
}
OPERATIONS = [
    (method.upper(), path)
    for path, methods in build_openapi_document()["paths"].items()
    for method in methods
]


@pytest.mark.parametrize("name", GENERATORS_BY_FILE)
def test_published_document_is_current(name: str) -> None:
    current = json.dumps(GENERATORS_BY_FILE[name](), indent=1, ensure_ascii=False) + "\n"
    if os.environ.get("REWRITE_DOCS"):
        (DOCS_DIRECTORY / name).write_text(current, encoding="utf-8")
    assert (DOCS_DIRECTORY / name).read_text(encoding="utf-8") == current, "run `make contract`"


def test_running_server_serves_published_openapi_document(tmp_path):
    with run_server_process(tmp_path, key="") as (_, client):
        response = client.http.get("/openapi.json")
    assert response.json() == json.loads(
        (DOCS_DIRECTORY / "openapi.json").read_text(encoding="utf-8")
    )


@pytest.fixture(scope="module")
def filled(tmp_path_factory: pytest.TempPathFactory) -> Any:
    with run_http_server(tmp_path_factory.mktemp("data")) as product:
        yield product


def create_sample_data(product: AppHarness, name: str) -> dict[str, str]:
    spans = workload.generate_conversation(1, name, 13, BASE_NS)
    product.owner.send_spans(workload.encode_batches(spans)[0])
    return {"agentId": workload.AGENT, "conversationId": name, "turnId": spans[0].trace_id.hex()}


def test_export_matches_its_schema(filled: AppHarness) -> None:
    create_sample_data(filled, "exported")
    export = filled.owner.get(
        f"{build_agent_path('exported', workload.AGENT)}/execution-trace/export"
    )
    jsonschema.validate(
        export, json.loads((DOCS_DIRECTORY / "trace.schema.json").read_text(encoding="utf-8"))
    )


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
@pytest.mark.slow
def test_no_request_gets_500_or_response_outside_schema(
    filled: AppHarness, method: str, path: str
) -> None:
    operation = schemathesis.openapi.from_dict(build_openapi_document())[path][method]
    real_ids = create_sample_data(filled, f"conv{OPERATIONS.index((method, path))}")
    checks = [
        not_a_server_error,
        status_code_conformance,
        content_type_conformance,
        response_schema_conformance,
    ]
    modes = schemathesis.GenerationMode
    has_input = "{" in path or operation.body or operation.query
    cases = operation.as_strategy(modes.POSITIVE)

    @settings(
        max_examples=int(os.environ.get("FUZZ_EXAMPLES", "12")),
        suppress_health_check=list(HealthCheck),
    )
    @given(cases | operation.as_strategy(modes.NEGATIVE) if has_input else cases)
    def check(case: Any) -> None:
        if len(str(case.path_parameters)) % 4:  # mostly real ids, so that more than a 404 is seen
            case.path_parameters = {
                name: real_ids.get(name, value) for name, value in case.path_parameters.items()
            }
        if isinstance(case.query, dict):
            case.query.pop("wait", None)
        if isinstance(case.body, dict):
            # A generated host name must not be resolved.
            case.body |= {
                key: "http://127.0.0.1:9/"
                for key in ("url", "webhook_url")
                if isinstance(case.body.get(key), str)
            }
        response = case.call(
            base_url=filled.url, headers={"Authorization": f"Bearer {filled.owner.key}"}
        )
        assert response.status_code != 503
        case.validate_response(response, checks=checks)

    check()
