"""Tests the handling of API Gateway request events."""

import gzip
import json
import logging

import pytest

from tests.aws.support.lambdas import LambdaHarness
from tests.support.client import PROTOBUF_HEADERS, build_agent_path, build_conversation_path
from tests.support.dashboard import get_initial_urls
from tests.support.spans import build_simple_turn, encode_request
from turnlog.aws.telemetry import logger


@pytest.mark.parametrize("base_path", ["", "/tools/turnlog"])
def test_any_id_survives_path(lambdas: LambdaHarness, base_path: str) -> None:
    lambdas.base_path = base_path
    for name in ["a/b", "a#b", "a?b=c", "100%", "%2F", "a b+c", "é/会話", "debug-log"]:
        turn = {"id": name, "user_message": name}
        lambdas.owner.call("POST", f"{build_agent_path(name, name)}/turns", turn)
        result = lambdas.owner.get_turn(name, name)
        assert [result[field] for field in ("id", "conversation_id", "agent_id")] == [name] * 3


@pytest.mark.parametrize("inflated_by_gateway", [False, True])
def test_gzipped_protobuf_is_accepted(lambdas: LambdaHarness, inflated_by_gateway: bool) -> None:
    trace = build_simple_turn()
    body = encode_request(trace.spans)
    response = lambdas.owner.request(
        "POST",
        "/v1/traces",
        content=body if inflated_by_gateway else gzip.compress(body),
        headers={**PROTOBUF_HEADERS, "Content-Encoding": "gzip"},
    )
    assert (response.status_code, response.content) == (200, b"")
    assert [row["id"] for row in lambdas.owner.get_rows()] == [trace.id]


def test_pages_may_fetch_from_bucket(lambdas: LambdaHarness) -> None:
    policy = lambdas.http.get("/").headers["Content-Security-Policy"]
    link = lambdas.deployment.files.create_presigned_url("downloads/x")
    assert link.startswith(f"{policy.split()[-1]}/downloads/x?")


def test_compressed_file_arrives_whole(lambdas: LambdaHarness) -> None:
    path = get_initial_urls(lambdas.http.get("/").text)[1].removeprefix(".")
    packed = lambdas.http.get(path, headers={"Accept-Encoding": "gzip"})
    plain = lambdas.http.get(path, headers={"Accept-Encoding": "identity"})
    assert (packed.headers["Content-Encoding"], packed.text) == ("gzip", plain.text)


def test_log_holds_ids_and_no_payload(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    lines: list[str] = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(logger.registered_formatter.format(record))
    monkeypatch.setattr(
        logging.getLogger("turnlog"), "handlers", [logger.registered_handler, handler]
    )

    lambdas.owner.send_spans(build_simple_turn(question="my otter is ill").spans)
    lambdas.owner.get("/agents/support/turns", q="otter")

    result = [(line["route"], line["status"], line["tenant"]) for line in map(json.loads, lines)]
    assert result == [("/v1/traces", 200, "acme"), ("/agents/{agentId}/turns", 200, "acme")]
    assert "otter" not in "".join(lines)
    assert lambdas.owner.key not in "".join(lines)


def test_page_of_rows_is_compressed_for_client_that_accepts_it(lambdas: LambdaHarness) -> None:
    lambdas.owner.send_spans(
        [span for minute in range(20) for span in build_simple_turn(minute=minute).spans]
    )
    path = f"{build_conversation_path('conv')}/debug-log"
    packed, plain = (
        lambdas.owner.request("GET", path, headers={"Accept-Encoding": accepted})
        for accepted in ("gzip", "identity")
    )
    assert packed.headers["Content-Encoding"] == "gzip"
    assert "Content-Encoding" not in plain.headers
    assert packed.json() == plain.json()


def test_dashboard_assets_are_compressed(lambdas: LambdaHarness) -> None:
    for url in get_initial_urls(lambdas.http.get("/").text)[:2]:
        response = lambdas.http.get(url.removeprefix("."), headers={"Accept-Encoding": "gzip"})
        assert (response.status_code, response.headers["Content-Encoding"]) == (200, "gzip")


def test_export_is_not_compressed(lambdas: LambdaHarness) -> None:
    lambdas.owner.send_spans(build_simple_turn().spans)
    path = "/agents/support/conversations/conv/execution-trace/export"
    response = lambdas.owner.request("GET", path, headers={"Accept-Encoding": "gzip"})
    assert (response.status_code, response.headers.get("Content-Encoding")) == (200, None)
    assert len(response.content) > 1024
