"""A row's labels, token details and answer preview."""

import json
import random
from typing import Any

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.client import build_agent_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_key_values, encode_request
from turnlog.recorder import Recorder

LABELS = {
    "user_id": "maria",
    "release": "2.4.0",
    "environment": "staging",
    "prompt_version": "7",
    "tags": ["web", "beta"],
    "metadata": {"plan": "pro", "cart.items": 3, "trial": False},
}
METRICS = {"cached_input_tokens": 600, "reasoning_tokens": 40, "first_token_ms": 250}
SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def _build_labelled_trace() -> TraceBuilder:
    trace = TraceBuilder()
    metadata = {"plan": "pro", "cart": {"items": 3}, "langgraph_step": 1}
    trace.add_model_call(
        attributes={
            "gen_ai.usage.cache_read.input_tokens": 600,
            "gen_ai.usage.reasoning.output_tokens": 40,
            "gen_ai.response.time_to_first_chunk": 0.25,
            "gen_ai.prompt.version": 7,
            "metadata": {"plan": "free", "trial": False},
            "tag.tags": ["beta", "seq:step:1"],
        }
    )
    trace.add_agent(attributes={"user.id": "maria", "tag.tags": ["web"], "metadata": metadata})
    return trace


def _encode_with_resource(spans: Any) -> bytes:
    request = ExportTraceServiceRequest.FromString(encode_request(spans))
    resource = {"service.version": "2.4.0", "deployment.environment": "staging"}
    request.resource_spans[0].resource.attributes.extend(build_key_values(resource))
    return request.SerializeToString()


def _select_fields(row: Any) -> Any:
    return {name: row[name] for name in LABELS | METRICS}


def test_labels_come_from_spans_and_resource_and_survive_export(product: AppHarness) -> None:
    trace, owner = _build_labelled_trace(), product.owner
    owner.send_spans(_encode_with_resource(trace.spans))
    (row,) = owner.get_rows()
    assert (_select_fields(row), row["answer_preview"]) == (LABELS | METRICS, "On its way.")
    turn = owner.get_turn(trace.id)
    assert {name: turn["steps"][1][name] for name in METRICS} == METRICS

    other = product.create_client("owner", "globex")
    other.call("POST", f"{build_agent_path('conv')}/turns", turn)
    assert other.get_rows() == [row]


@pytest.mark.parametrize("seed", range(5))
def test_labels_do_not_depend_on_how_spans_were_batched(local: AppHarness, seed: int) -> None:
    trace, rng = _build_labelled_trace(), random.Random(seed)
    for number in range(8):
        trace.add_tool_call(start=10 * number + 1, attributes={"metadata": {"first": number // 3}})
    rng.shuffle(spans := trace.spans)
    while spans:
        size = rng.randint(1, 5)
        local.owner.send_spans(_encode_with_resource(spans[:size]))
        spans = spans[size:]
    (row,) = local.owner.get_rows()
    assert _select_fields(row) == LABELS | METRICS | {"metadata": LABELS["metadata"] | {"first": 0}}  # type: ignore[operator]


def test_posted_turn_sets_labels(local: AppHarness) -> None:
    posted = {"assistant_response": "x" * 300, "input_tokens": 900, "output_tokens": 50}
    local.owner.call("POST", f"{build_agent_path('conv')}/turns", posted | LABELS | METRICS)
    (row,) = local.owner.get_rows()
    assert (_select_fields(row), row["answer_preview"]) == (LABELS | METRICS, "x" * 200)


def test_recorder_sets_labels(server: AppHarness) -> None:
    recorder = Recorder("support", url=server.url, key=server.owner.key)
    labels: Any = LABELS
    with recorder.turn("conv", "Hello", **labels), recorder.model("gpt-4o") as call:
        call.input_tokens, call.output_tokens = 900, 50
        call.cached_input_tokens, call.reasoning_tokens, call.first_token_ms = 600, 40, 250
    recorder.close()
    assert _select_fields(server.owner.get_rows()[0]) == LABELS | METRICS


@pytest.mark.parametrize(
    "metadata",
    [
        {"plan": "pro"} | {f"key{n}": n for n in range(500)},
        {"plan": "pro"} | {f"key{n}": "x" * 500 for n in range(40)},
        {"document": "x" * 100_000, "plan": "pro"},
    ],
)
def test_metadata_is_limited_and_truncation_is_flagged(local: AppHarness, metadata: Any) -> None:
    trace = TraceBuilder()
    trace.add_agent(attributes={"metadata": metadata})
    local.owner.send_spans(trace.spans)
    (row,) = local.owner.get_rows()
    assert (row["metadata"]["plan"], row["metadata_truncated"]) == ("pro", True)
    assert len(json.dumps(row["metadata"])) < 5000


def test_scrubbed_row_contains_no_secret(local: AppHarness) -> None:
    trace = TraceBuilder()
    labels = {"tag.tags": [SECRET], "metadata": {"password": "otter-4711", "note": SECRET}}
    trace.add_agent(answer="x " * 90 + SECRET, attributes=labels | {"service.version": SECRET})
    local.owner.send_spans(trace.spans)
    assert SECRET[:16] in local.owner.get_rows()[0]["answer_preview"]
    scrubbed = json.dumps(local.owner.get_rows(scrub="true"))
    assert SECRET[:16] not in scrubbed
    assert "otter" not in scrubbed


def test_each_turn_of_session_has_labels_of_its_connection(local: AppHarness) -> None:
    trace, owner = TraceBuilder(), local.owner
    labels = {"user.id": "maria", "metadata": {"plan": "pro", "token": SECRET}}
    socket = {"url.scheme": "ws"} | labels
    trace.add_span("/chat", 0, 9000, socket, parent=b"", span_id=trace.root_id, kind=2)
    for start, question in ((100, "One?"), (5000, "Two?")):
        trace.add_agent(question, start=start, end=start + 500, parent=trace.root_id)
    owner.send_spans(_encode_with_resource(trace.spans))
    rows = owner.get_rows()
    assert [(r["user_id"], r["release"], r["metadata"]["plan"]) for r in rows] == [
        ("maria", "2.4.0", "pro")
    ] * 2
    assert SECRET not in json.dumps(owner.get_rows(scrub="true"))

    other = local.create_client("owner", "globex")
    other.call("POST", f"{build_agent_path('conv')}/turns", owner.get_turn(rows[1]["id"]))
    assert _select_fields(other.get_rows()[0]) == _select_fields(rows[1])
