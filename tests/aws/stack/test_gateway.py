"""Gateway, authorizer, functions and table, with IAM enforced."""

import gzip
import json
import random
from pathlib import Path

import httpx
import pytest

from tests.aws.support.deployed import DeployedStack
from tests.aws.support.feature_scenario import call_every_route
from tests.support.client import (
    PROTOBUF_HEADERS,
    ApiClient,
    build_agent_path,
    build_conversation_path,
)
from tests.support.corpus import CAPTURES, send_capture
from tests.support.dashboard import get_initial_urls
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver
from tests.support.spans import TraceBuilder, build_simple_turn, encode_request


def test_turn_equals_local_server_result(owner: ApiClient, local: AppHarness) -> None:
    trace = build_simple_turn("a chat é")
    trace.add_retrieval([("returns.pdf", 4, 0.91, "30 days")])
    trace.add_tool_call(arguments={"order": "A-1"}, result={"late": True})
    body, headers = gzip.compress(encode_request(trace.spans)), {"Content-Encoding": "gzip"}
    response = owner.request("POST", "/v1/traces", content=body, headers=PROTOBUF_HEADERS | headers)
    local.owner.send_spans(trace.spans)
    assert response.status_code == 200
    assert owner.get_rows("a chat é") == local.owner.get_rows("a chat é")
    assert owner.get_turn(trace.id, "a chat é") == local.owner.get_turn(trace.id, "a chat é")


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.name)
def test_capture_equals_local_server_result(
    owner: ApiClient, local: AppHarness, capture: Path
) -> None:
    expected = json.loads((capture / "expected.json").read_text())
    conversation_id = expected["conversation_id"]
    for client in (owner, local.owner):
        send_capture(client, capture)
    assert owner.get_rows(conversation_id) == local.owner.get_rows(conversation_id)
    for turn in expected["turns"]:
        turn_key = (turn["trace_id"], conversation_id)
        assert owner.get_turn(*turn_key) == local.owner.get_turn(*turn_key)


def test_member_gets_403_other_tenant_404_and_missing_key_401(
    stack: DeployedStack, owner: ApiClient, tenant: str
) -> None:
    owner.send_spans(build_simple_turn().spans)
    path, member = (
        f"{build_conversation_path('conv')}/debug-log",
        stack.create_client("member", tenant),
    )
    responses_by_status = {
        403: member.request("GET", path),
        404: stack.create_client("owner", "another").request("GET", path),
        401: stack.http.get(path),
    }
    for status, response in responses_by_status.items():
        assert (response.status_code, response.json()["status"]) == (status, status)
        assert response.headers["Content-Type"] == "application/problem+json"
    assert len(member.get(f"{build_conversation_path('conv')}/transcript")["messages"]) == 2


def test_every_route_has_required_iam_permissions(owner: ApiClient, receiver: MockReceiver) -> None:
    call_every_route(owner, receiver.url, lambda *_: None)
    assert {call.path for call in receiver.calls} == {"/agent", "/"}  # questions, and an alert


def test_export_over_6_mb_downloads_intact(stack: DeployedStack, owner: ApiClient) -> None:
    outputs = [random.Random(seed).randbytes(1_000_000).hex() for seed in range(5)]
    for minute, output in enumerate(outputs):
        trace = TraceBuilder(minute=minute)
        trace.add_tool_call(result=output)
        trace.add_agent()
        owner.send_spans(trace.spans)

    response = owner.request(
        "GET", f"{build_agent_path('conv')}/execution-trace/export?scrub=false"
    )
    assert [earlier.status_code for earlier in response.history] == [303]
    assert len(response.content) > 6 << 20
    assert response.headers["Content-Disposition"] == 'attachment; filename="conv.unscrubbed.json"'
    assert [turn["tool_calls"][0]["output"] for turn in response.json()["turns"]] == outputs

    owner.call("DELETE", build_conversation_path("conv"))
    assert stack.http.get(response.url).status_code == 404


@pytest.mark.parametrize("page", ["/", "/inbox", f"{build_agent_path('conv')}/debug"])
def test_dashboard_assets_resolve_under_stage_prefix(stack: DeployedStack, page: str) -> None:
    response = stack.http.get(page)
    assert response.headers["Content-Type"].startswith("text/html")
    assert stack.emulator.endpoint in response.headers["Content-Security-Policy"]
    files = get_initial_urls(response.text)
    assert files
    for file in files:
        asset_url = httpx.URL(response.url).join(file)
        assert str(asset_url).startswith(f"{stack.url}/static/")
        assert stack.http.get(asset_url).status_code == 200


def test_openapi_document_is_served_from_layer(stack: DeployedStack, local: AppHarness) -> None:
    served, local_document = (http.get("/openapi.json").json() for http in (stack.http, local.http))
    assert served["paths"] == local_document["paths"]
