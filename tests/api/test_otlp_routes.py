"""Every OTLP route accepts the same credentials, and has the same limits and errors."""

import base64
import gzip

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)

from tests.support.client import PROTOBUF_HEADERS
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn, encode_request
from turnlog.api.access import LANGFUSE_PROJECTS, LANGFUSE_TRACES, OTLP_PATHS
from turnlog.api.bodies import MAX_BODY_BYTES


def build_basic_header(pair: str) -> dict[str, str]:
    return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


@pytest.mark.parametrize("path", OTLP_PATHS)
def test_limits_and_errors_follow_otlp_specification(local: AppHarness, path: str) -> None:
    key, member = local.create_client("agent").key, local.create_client("member").key
    bomb = gzip.compress(bytes(MAX_BODY_BYTES + 1), 1)
    for headers, body, status, code in [
        ({"Authorization": ""}, b"", 401, 16),
        (build_basic_header("pk:tlk_unknown"), b"", 401, 16),
        (build_basic_header(f"{key}:sk-lf-1"), b"", 401, 16),
        ({"Authorization": "Basic ?a"}, b"", 401, 16),
        (build_basic_header(f"pk:{member}"), b"", 403, 7),
        ({}, b"\xff\xff", 400, 3),
        ({"Content-Type": "text/plain"}, b"", 415, 3),
        ({"Content-Encoding": "gzip"}, bomb, 413, 8),
    ]:
        request_headers = PROTOBUF_HEADERS | build_basic_header(f"pk:{key}") | headers
        response = local.http.post(path, content=body, headers=request_headers)
        assert (response.status_code, Status.FromString(response.content).code) == (status, code)
    response = local.owner.request("POST", path, json=[1])
    assert (response.status_code, response.json()["code"]) == (400, 3)


def test_langfuse_needs_only_its_host_and_keys(local: AppHarness) -> None:
    headers = build_basic_header(f"anything:{local.create_client('agent').key}")
    assert local.http.get(LANGFUSE_PROJECTS, headers=headers).json()["data"][0]["id"] == "acme"
    body = encode_request(build_simple_turn().spans)
    assert local.http.post(
        LANGFUSE_TRACES, content=body, headers=headers | PROTOBUF_HEADERS
    ).is_success
    assert len(local.owner.get_rows()) == 1


def test_other_routes_reject_basic_credentials(local: AppHarness) -> None:
    assert (
        local.http.get("/agents", headers=build_basic_header(f"pk:{local.owner.key}")).status_code
        == 401
    )


def test_percent_encoded_authorization_header_is_accepted(local: AppHarness) -> None:
    headers = PROTOBUF_HEADERS | {"Authorization": f"Bearer%20{local.owner.key}"}
    assert local.http.post("/v1/traces", headers=headers).status_code == 200


def test_metrics_are_reported_as_rejected(local: AppHarness) -> None:
    request = ExportMetricsServiceRequest()
    metrics = request.resource_metrics.add().scope_metrics.add().metrics
    metrics.add(sum={"data_points": [{}, {}]})
    metrics.add(histogram={"data_points": [{}]})
    body = request.SerializeToString()
    response = local.owner.request("POST", "/v1/metrics", content=body, headers=PROTOBUF_HEADERS)
    partial = ExportMetricsServiceResponse.FromString(response.content).partial_success
    assert partial.rejected_data_points == 3
    assert "stores no metrics" in partial.error_message
    gauge = {"name": "load", "gauge": {"dataPoints": [{}]}}
    document = {"resourceMetrics": [{"scopeMetrics": [{"metrics": [gauge]}]}]}
    answer = local.owner.call("POST", "/v1/metrics", document)
    assert answer["partialSuccess"]["rejectedDataPoints"] == "1"
