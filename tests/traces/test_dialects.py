"""Instrumentation output in configurations that the captures do not cover."""

import random
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import pytest

from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_message, encode_request
from turnlog.traces.analysis.span_summary import SpanSummary, summarise_span
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.otlp import protobuf

SENDERS = sorted(Path(__file__).parents[1].glob("captures/senders/*/expected.json"))


def _ingest_turn(local: AppHarness, trace: TraceBuilder) -> Any:
    local.owner.send_spans(trace.spans)
    return local.owner.get_turn(trace.id)


def _add_root_span(trace: TraceBuilder, attributes: dict[str, Any]) -> Any:
    return trace.add_span("answer", 0, 900, attributes, parent=b"", span_id=trace.root_id)


@pytest.mark.parametrize(
    "usage",
    [
        {"input": 400, "input_cache_read": 600, "output": 70, "output_reasoning": 30},
        {
            "input": 1000,
            "input_cache_read": 600,
            "output": 100,
            "output_reasoning": 30,
            "total": 1100,
        },
        {
            "prompt_tokens": 1000,
            "completion_tokens": 100,
            "prompt_tokens_details": {"cached_tokens": 600},
            "completion_tokens_details": {"reasoning_tokens": 30},
        },
    ],
)
def test_langfuse_counts_each_token_once(local: AppHarness, usage: Any) -> None:
    trace = TraceBuilder()
    call = {"type": "generation", "model.name": "gpt-4o", "usage_details": usage}
    trace.add_span("call", 1, 800, {f"langfuse.observation.{key}": call[key] for key in call})
    _add_root_span(trace, {"session.id": "conv"})
    turn = _ingest_turn(local, trace)
    parts = ("input", "cached_input", "output", "reasoning")
    assert [turn[f"{part}_tokens"] for part in parts] == [1000, 600, 100, 30]


@pytest.mark.parametrize(
    "attributes",
    [
        {
            "langfuse.session.id": "conv",
            "langfuse.trace.tags": ["beta"],
            "langfuse.trace.metadata.plan": '"pro"',
        },
        {
            "langsmith.metadata.conversation_id": "conv",
            "langsmith.span.tags": "seq:step:1, beta",
            "langsmith.metadata.plan": "pro",
        },
        {"braintrust.metadata": {"session_id": "conv", "plan": "pro"}, "braintrust.tags": ["beta"]},
        {
            "mastra.metadata.threadId": "conv",
            "mastra.tags": ["beta"],
            "mastra.metadata.plan": "pro",
        },
        {"thread_id": "conv", "opik.tags": ["beta"], "opik.metadata.plan": "pro"},
        {
            "mlflow.spanType": '"AGENT"',
            "session.id": '"conv"',
            "tag.tags": ["beta"],
            "mlflow.traceTag.plan": '"pro"',
        },
    ],
    ids=lambda attributes: next(iter(attributes)),
)
def test_vendor_attributes_supply_conversation_and_labels(
    local: AppHarness, attributes: Any
) -> None:
    trace = TraceBuilder()
    trace.add_model_call()
    _add_root_span(trace, attributes)
    turn = _ingest_turn(local, trace)
    assert (turn["tags"], turn["metadata"]["plan"]) == (["beta"], "pro")


@pytest.mark.parametrize(
    ("raised", "status", "error"),
    [
        ("ValueError('no such order')", "failed", "no such order"),
        ("GraphInterrupt((Interrupt(value='ok?'),))", "awaiting_approval", None),
    ],
)
def test_langsmith_exception_fails_run_despite_ok_status(
    local: AppHarness, raised: str, status: str, error: str | None
) -> None:
    trace = TraceBuilder()
    run = {"langsmith.span.kind": "chain", "langsmith.metadata.thread_id": "conv"}
    message = f"{raised}Traceback (most recent call last):\n  File"
    attributes = run | {"gen_ai.prompt": {"input": "Hello"}}
    root = trace.add_span("graph", 0, 9, attributes, parent=b"", error=message, raised="Exception")
    root.status.code, root.status.message = 1, ""  # type: ignore[assignment]
    turn = _ingest_turn(local, trace)
    assert (turn["status"], turn["error"]) == (status, error)


def test_older_openlit_prompt_gives_last_message(local: AppHarness) -> None:
    trace = TraceBuilder()
    prompt = "system: Be brief.\nuser: Hi\nassistant: Hello\nuser: Where is\nmy order?"
    trace.add_model_call(attributes={"gen_ai.sdk.version": "1", "gen_ai.prompt": prompt})
    _add_root_span(trace, {"session.id": "conv"})
    assert _ingest_turn(local, trace)["user_message"] == "Where is\nmy order?"


def test_repeated_livekit_utterance_gives_two_turns(local: AppHarness) -> None:
    trace = TraceBuilder()
    session = {"session.id": "conv", "lk.agent_label": "support"}
    trace.add_span("agent_session", 0, 900, session, parent=b"", span_id=trace.root_id)
    for start, answer in ((100, "Are you sure?"), (400, "Done.")):
        turn_attributes = {"lk.user_input": "Yes", "lk.response.text": answer}
        reply = trace.add_span("agent_turn", start, start + 200, turn_attributes)
        input_attributes = {"gen_ai.input.messages": [build_message("user", "Yes")]}
        trace.add_model_call(start + 1, start + 100, attributes=input_attributes, parent=reply)
    local.owner.send_spans(encode_request(trace.spans, scope="livekit-agents"))
    assert [row["answer_preview"] for row in local.owner.get_rows()] == ["Are you sure?", "Done."]


_UNEXPECTED_VALUES: list[Any] = [
    *(None, True, -1, 2**62, 1.5, float("nan"), "", "{", "null", b"\xff", [], [[]], [1, "a"]),
    *({}, {"type": [], "role": {}}, '[{"type": {}}]', '{"input": {}, "total": []}', "[null]"),
]


@pytest.mark.parametrize("capture", SENDERS, ids=lambda path: path.parent.name)
def test_value_of_any_type_leaves_span_readable(capture: Path) -> None:
    rng = random.Random(1)
    bodies = [p.read_bytes() for p in sorted(capture.parent.glob("???.pb"))]
    spans = [span for body in bodies for span in protobuf.decode_request(body, Counter())]
    for span in rng.choices(spans, k=300):
        fuzzed = {
            key: rng.choice(_UNEXPECTED_VALUES) for key in span.attributes if rng.random() < 0.3
        }
        reader = SpanReader(msgspec.structs.replace(span, attributes=span.attributes | fuzzed))
        stored = msgspec.msgpack.encode(summarise_span(reader))
        assert msgspec.msgpack.decode(stored, type=SpanSummary).id == span.id
