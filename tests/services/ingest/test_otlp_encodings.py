"""OTLP encodings, malformed requests and size limits."""

import gzip
import json
import random
from typing import Any

import pytest
from google.rpc.status_pb2 import Status

from tests.support.client import PROTOBUF_HEADERS, build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import BASE_NS, TraceBuilder, build_simple_turn, encode_request

JSON_HEADERS = {"Content-Type": "application/json; charset=utf-8"}
TRACE_ID = "5B8EFFF798038103D269B633813FC60C"


def build_json_span(**changes: Any) -> dict[str, Any]:
    attributes = {
        "gen_ai.operation.name": {"stringValue": "chat"},
        "gen_ai.conversation.id": {"stringValue": "conv"},
        "gen_ai.usage.input_tokens": {"intValue": "25"},
        "gen_ai.usage.output_tokens": {"intValue": 25},
        "ratio": {"doubleValue": "NaN"},
        "tags": {"arrayValue": {"values": [{"boolValue": True}, {"bytesValue": "AAE="}, {}]}},
    }
    return {
        "traceId": TRACE_ID,
        "spanId": "eee19b7ec3c1B174",
        "parentSpanId": "",
        "name": "chat",
        "kind": 3,
        "startTimeUnixNano": str(BASE_NS),
        "endTimeUnixNano": BASE_NS + 10**9,
        "addedInALaterVersion": {"x": 1},
        "attributes": [{"key": key, "value": value} for key, value in attributes.items()],
    } | changes


def build_json_request(*spans: Any) -> bytes:
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def post_traces(product: AppHarness, body: bytes, headers: dict[str, str]) -> Any:
    return product.owner.request("POST", "/v1/traces", content=body, headers=headers)


def parse_strict_json(response: Any) -> Any:
    return json.loads(response.content, parse_constant=pytest.fail)


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_json_and_protobuf_give_same_turn(product: AppHarness, packed: Any) -> None:
    # API Gateway keeps this header on a body that it has decompressed
    encoding = {"Content-Encoding": "gzip"}
    assert (
        post_traces(
            product, packed(build_json_request(build_json_span())), JSON_HEADERS | encoding
        ).json()
        == {}
    )
    turn = parse_strict_json(
        product.owner.request("GET", f"{build_conversation_path('conv')}/debug-log/{TRACE_ID}")
    )["turn"]
    (step,) = turn["steps"]
    assert (turn["id"], step["id"], turn["tokens_used"]) == (
        TRACE_ID.lower(),
        "eee19b7ec3c1b174",
        50,
    )
    assert (step["attributes"]["ratio"], step["attributes"]["tags"]) == (None, [True, "AAE=", None])


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (build_json_span(traceId="abcd"), "trace id must be 16 bytes"),
        (build_json_span(spanId="0" * 16), "span id must be 8 bytes"),
        (build_json_span(spanId="not hex!"), "spanId is not hex"),
        (build_json_span(parentSpanId="ab"), "parent span id"),
        (build_json_span(startTimeUnixNano="soon"), "startTimeUnixNano"),
        (build_json_span(name=7), "wrong type"),
        (
            build_json_span(
                attributes=[{"key": "session.id", "value": {"stringValue": "é" * 129}}]
            ),
            "256 bytes",
        ),
        ("a string", "wrong type"),
    ],
)
def test_invalid_span_does_not_affect_others(local: AppHarness, bad: Any, reason: str) -> None:
    result = post_traces(
        local, build_json_request(bad, build_json_span(spanId="1" * 16)), JSON_HEADERS
    ).json()["partialSuccess"]
    assert result["rejectedSpans"] == "1"
    assert reason in result["errorMessage"]
    assert len(local.owner.get_turn(TRACE_ID)["steps"]) == 1


def test_invalid_utf8_rejects_only_its_span(local: AppHarness) -> None:
    trace = build_simple_turn()
    trace.add_tool_call("BROKEN")
    result = local.owner.send_spans(encode_request(trace.spans).replace(b"BROKEN", b"\xff\xfeOKEN"))
    assert (result.rejected_spans, len(local.owner.get_turn(trace.id)["steps"])) == (1, 2)


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        (b"\n\xff\xff not protobuf", PROTOBUF_HEADERS, 400, "not an OTLP"),
        (gzip.compress(b"x" * 999)[:-9], PROTOBUF_HEADERS, 400, "gzip"),
        (gzip.compress(bytes(65 << 20), 1), PROTOBUF_HEADERS, 413, "64 MiB"),
        (b"", PROTOBUF_HEADERS | {"Content-Encoding": "br"}, 415, "gzip"),
        (b"", {"Content-Type": "text/plain"}, 415, "Content-Type"),
        (b"{broken", JSON_HEADERS, 400, "Not valid JSON"),
        (b"[]", JSON_HEADERS, 400, "resourceSpans"),
        (b'{"a":' * 129 + b"1" + b"}" * 129, JSON_HEADERS, 400, "128 levels"),
    ],
    ids=range(8),
)
def test_invalid_request_gets_otlp_error_response(
    local: AppHarness, body: bytes, headers: Any, status: int, words: str
) -> None:
    response = post_traces(local, body, headers)
    message = (
        response.json()["message"]
        if headers is JSON_HEADERS
        else Status.FromString(response.content).message
    )
    assert response.status_code == status
    assert words in message


def test_empty_request_succeeds(local: AppHarness) -> None:
    assert (
        post_traces(local, b"", PROTOBUF_HEADERS).status_code
        == post_traces(local, b"{}", JSON_HEADERS).status_code
        == 200
    )


def test_large_payloads_round_trip(product: AppHarness) -> None:
    output, image = (random.Random(size).randbytes(size).hex() for size in (750_000, 1_500_000))
    trace = build_simple_turn()
    trace.add_tool_call(result=f"#{output}"), trace.add_span("upload", 0, 1, {"image": image})
    product.owner.send_spans(trace.spans)
    turn = product.owner.get_turn(trace.id)
    assert turn["tool_calls"][0]["output"] == f"#{output}"
    assert [step["attributes"]["image"] for step in turn["steps"] if step["name"] == "upload"] == [
        image
    ]


DEEP_JSON = "[" * 129 + "]" * 129


@pytest.mark.parametrize(
    ("sent", "shown"),
    [
        ("a\0b", "a\0b"),
        ('{"ratio": NaN}', {"ratio": None}),
        ('{"greeting": "\\u4f60\\u597d"}', {"greeting": "你好"}),
        ('{"cut": "\\ud83d"}', {"cut": "?"}),
        (json.dumps(json.dumps({"twice": 2})), {"twice": 2}),
        ("{'repr': True, 'none': None}", {"repr": True, "none": None}),
        ("42", 42),
        ("007", "007"),
        ("[not json", "[not json"),
        (DEEP_JSON, DEEP_JSON),
    ],
    ids=range(10),
)
@pytest.mark.parametrize(
    "names",
    [
        ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
        ("tool_arguments", "tool_response"),
    ],
)
def test_tool_data_is_shown_as_strict_json(
    local: AppHarness, sent: str, shown: Any, names: tuple[str, str]
) -> None:
    trace = build_simple_turn()
    trace.add_tool_call(attributes=dict.fromkeys(names, sent))
    local.owner.send_spans(trace.spans)
    (call,) = parse_strict_json(
        local.owner.request("GET", f"{build_conversation_path('conv')}/debug-log/{trace.id}")
    )["turn"]["tool_calls"]
    assert (call["input"], call["output"]) == (shown, shown)


@pytest.mark.parametrize("key", ["content", "page_content"])
def test_documents_text_is_shown(local: AppHarness, key: str) -> None:
    trace = build_simple_turn()
    trace.add_span(
        "search",
        0,
        1,
        {"openinference.span.kind": "RETRIEVER", "output.value": [{key: "the text"}]},
    )
    local.owner.send_spans(trace.spans)
    (hit,) = local.owner.get_turn(trace.id)["retrievals"]
    assert (hit["contentPreview"], hit["score"], hit["documentName"], hit["url"]) == (
        "the text",
        None,
        None,
        None,
    )


@pytest.mark.parametrize("name", ["a b/c#d?e%2F%", "settings", "turns", "会话\0/debug", "é" * 128])
def test_any_id_survives_lists_paging_and_export(product: AppHarness, name: str) -> None:
    owner = product.owner
    owner.send_spans(build_simple_turn(name).spans + build_simple_turn(name, 1).spans, service=name)
    agent = build_agent_path(name, name).rpartition("/")[0]
    assert [(c["id"], c["agent_id"]) for c in owner.get(agent)["conversations"]] == [(name, name)]
    assert [row["conversation_id"] for row in owner.get_rows(name, limit=1)] == [name, name]
    assert len(owner.get(f"{build_agent_path(name, name)}/execution-trace/export")["turns"]) == 2


def test_agent_id_conversations_is_reserved(local: AppHarness) -> None:
    local.owner.send_spans(build_simple_turn().spans, service="conversations")
    assert local.owner.get_conversation()["agent_id"] == "conversations_"


def test_steps_over_limit_are_rejected_except_root(local: AppHarness) -> None:
    trace = TraceBuilder()
    for number in range(10_005):
        trace.add_span("step", number, number + 1)
    result = local.owner.send_spans(trace.spans)
    assert (result.rejected_spans, "10,000 steps" in result.error_message) == (5, True)
    assert local.owner.send_spans([trace.add_agent()]).rejected_spans == 0
    turn = local.owner.get_turn(trace.id)
    assert (len(turn["steps"]), turn["steps_truncated"], turn["status"]) == (
        10_001,
        True,
        "succeeded",
    )
