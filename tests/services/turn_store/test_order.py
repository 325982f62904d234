"""A turn is independent of the order and batching of its spans."""

import random
from itertools import count
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.product import AppHarness, run_in_process
from tests.support.spans import TraceBuilder, build_message, build_simple_turn

ABSENT_PARENT = b"browser!"


def generate_random_turn(rng: random.Random) -> TraceBuilder:
    trace = TraceBuilder()
    parents: list[Any] = [None, None, ABSENT_PARENT][: rng.randint(2, 3)]
    for number in range(rng.randint(1, 9)):
        start = rng.choice([0, 5, 5, 40, 200])
        end, options = start + rng.choice([0, 10, 300]), {"parent": rng.choice(parents)}
        options["error"] = rng.choice([None, None, None, "it broke"])
        call = {"type": "tool_call", "name": "stock", "id": rng.choice([None, f"call{number}"])}
        match rng.choice("mmtra"):
            case "m":
                message_attributes = {
                    "gen_ai.input.messages": [build_message("user", f"prompt {number}")],
                    "gen_ai.output.messages": [{"role": "assistant", "parts": [call]}],
                }
                span = trace.add_model_call(
                    start,
                    end,
                    (rng.choice([10, 20]), 5),
                    rng.choice(["gpt-4o", "other"]),
                    message_attributes,
                    **options,
                )
            case "t":
                span = trace.add_tool_call(
                    rng.choice(["stock", "refund"]), start, end, {"n": 1}, **options
                )
            case "r":
                span = trace.add_retrieval(
                    [(f"doc{number}", 1, 0.5, "text")], start, end, **options
                )
            case _:
                span_attributes = {
                    "gen_ai.conversation.id": f"generated{number}",
                    "gen_ai.usage.input_tokens": 7,
                }
                span = trace.add_agent(
                    f"delegated {number}",
                    start=start,
                    end=end,
                    attributes=span_attributes,
                    **options,
                )
        parents.append(span)
    trace.add_agent("the opening words", None, None)
    trace.add_agent("the opening words", end=600)
    return trace


def test_turn_does_not_depend_on_order_or_batching(tmp_path: Path) -> None:
    tenants = (f"tenant{number}" for number in count())

    def ingest_batches(product: AppHarness, batches: list[list[Span]]) -> Any:
        client = product.create_client("owner", next(tenants))
        for batch in batches:
            client.send_spans(batch)
        (conversation,) = client.get("/agents/support/conversations")["conversations"]
        (row,) = client.get_rows()
        return conversation | {"revision": None}, row, client.get_turn(row["id"])

    with run_in_process("sqlite", tmp_path) as product:

        @settings(max_examples=60)
        @given(st.integers(), st.data())
        def check(seed: int, data: st.DataObject) -> None:
            spans = generate_random_turn(random.Random(seed)).spans
            repeated = spans + data.draw(st.lists(st.sampled_from(spans), max_size=3))
            shuffled = data.draw(st.permutations(repeated))
            boundaries = sorted(data.draw(st.sets(st.integers(1, len(shuffled) - 1))))
            batches = [
                shuffled[a:b] for a, b in zip([0, *boundaries], [*boundaries, None], strict=True)
            ]
            assert ingest_batches(product, batches) == ingest_batches(product, [spans])

        check()


def test_steps_microseconds_apart_keep_their_order(local: AppHarness) -> None:
    trace = TraceBuilder()
    for name, start in (("third", 0.4), ("first", 0), ("second", 0.2)):
        trace.add_tool_call(name, 1 + start, 9 - start)
    trace.add_agent()
    local.owner.send_spans(trace.spans)
    assert [call["tool"] for call in local.owner.get_turn(trace.id)["tool_calls"]] == [
        "first",
        "second",
        "third",
    ]


def test_indexes_follow_start_time_not_arrival(product: AppHarness) -> None:
    first, second, third = (build_simple_turn(minute=minute) for minute in range(3))
    for spans in (third.spans, first.spans, second.spans, [first.add_tool_call()]):
        product.owner.send_spans(spans)
    assert [(row["id"], row["turn_index"]) for row in product.owner.get_rows()] == [
        (first.id, 0),
        (second.id, 1),
        (third.id, 2),
    ]
    assert [product.owner.get_turn(trace.id)["turn_index"] for trace in (first, second, third)] == [
        0,
        1,
        2,
    ]


def test_late_root_moves_turn_and_removes_provisional_conversation(product: AppHarness) -> None:
    trace, owner = build_simple_turn(), product.owner
    owner.send_spans(trace.spans[:1], service="unknown_service:python")
    assert owner.get_rows(trace.id)[0]["status"] == "running"
    owner.send_spans(trace.spans[1:], service="unknown_service:python")
    assert [agent["id"] for agent in owner.get("/agents")["agents"]] == ["helper"]
    assert [c["id"] for c in owner.get("/agents/helper/conversations")["conversations"]] == ["conv"]
    assert owner.get_conversation(trace.id)["id"] == "conv"
    assert owner.get("/agents/default/turns")["turns"] == []


def test_turn_with_missing_parent_ends_after_idle_timeout(product: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_model_call(parent=trace.add_agent(parent=ABSENT_PARENT))
    product.owner.send_spans(trace.spans)
    assert product.owner.get_rows()[0]["status"] == "running"
    product.advance_clock(61)
    turn = product.owner.get_turn(trace.id)
    assert product.owner.get_rows()[0]["status"] == turn["status"] == "succeeded"
    assert (turn["user_message"], turn["assistant_response"]) == (
        "Where is my order?",
        "On its way.",
    )


@pytest.mark.parametrize("top", [{"kind": Span.SPAN_KIND_SERVER}, {"flags": 0x300}])
def test_request_span_ends_turn_and_agent_span_supplies_text(local: AppHarness, top: Any) -> None:
    trace = TraceBuilder()
    request = trace.add_span(
        "POST /chat", 0, 900, {"http.route": "/chat"}, parent=ABSENT_PARENT, **top
    )
    trace.add_agent(parent=request, start=5)
    local.owner.send_spans(trace.spans)
    turn = local.owner.get_turn(trace.id)
    assert (turn["status"], turn["user_message"], turn["assistant_response"]) == (
        "succeeded",
        "Where is my order?",
        "On its way.",
    )
    assert (turn["steps"][0]["kind"], turn["steps"][0]["attributes"]) == (
        "other",
        {"http.route": "/chat"},
    )


def test_turn_that_never_ends_becomes_incomplete(local: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_agent(answer=None, end=None)
    local.owner.send_spans(trace.spans)
    local.advance_clock(14 * 60)
    assert local.owner.get_rows()[0]["status"] == "running"
    local.advance_clock(61)
    assert local.owner.get_rows()[0]["status"] == "incomplete"


def test_health_check_is_not_a_conversation(product: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_span("GET /healthz", 0, 1, parent=b"", kind=Span.SPAN_KIND_SERVER)
    product.owner.send_spans(trace.spans)
    assert product.owner.get("/agents")["agents"] == []


@pytest.mark.parametrize(
    "raised", ["langgraph.errors.GraphInterrupt", "langgraph.errors.NodeInterrupt"]
)
def test_interrupt_waits_until_later_turn_resumes_it(product: AppHarness, raised: str) -> None:
    paused, owner = TraceBuilder(), product.owner
    paused.add_span("node", 1, 2, error="Interrupt(value=…)", raised=raised)
    paused.add_agent(error="Interrupt(value=…)", raised=raised)
    owner.send_spans(paused.spans)
    assert (owner.get_rows()[0]["status"], owner.get_conversation()["pending_approval_count"]) == (
        "awaiting_approval",
        1,
    )
    owner.send_spans(build_simple_turn(minute=1).spans)
    assert (owner.get_rows()[0]["status"], owner.get_conversation()["pending_approval_count"]) == (
        "succeeded",
        0,
    )


def test_handoff_and_recovered_tool_error_do_not_fail_turn(local: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_agent(
        parent=None, start=1, error="goto billing", raised="langgraph.errors.ParentCommand"
    )
    trace.add_tool_call(error="timed out"), trace.add_agent()
    local.owner.send_spans(trace.spans)
    turn = local.owner.get_turn(trace.id)
    assert (turn["status"], turn["error"], turn["tool_error_count"]) == ("succeeded", None, 1)


def test_spans_with_cyclic_parents_are_steps(local: AppHarness) -> None:
    trace = TraceBuilder()
    (
        trace.add_model_call(span_id=b"aaaaaaaa", parent=b"bbbbbbbb"),
        trace.add_tool_call(span_id=b"bbbbbbbb", parent=b"aaaaaaaa"),
    )
    trace.add_tool_call(span_id=b"cccccccc", parent=b"cccccccc"), trace.add_agent()
    local.owner.send_spans(trace.spans)
    assert len(local.owner.get_turn(trace.id)["steps"]) == 4


def test_long_run_is_consistent_after_each_batch(product: AppHarness) -> None:
    trace, owner = TraceBuilder(), product.owner
    owner.send_spans([trace.add_agent(answer=None, end=None)])
    for batch_index in range(16):
        calls = range(batch_index * 20, batch_index * 20 + 20)
        batch = [trace.add_model_call(1 + 10 * n, 6 + 10 * n, (10, 1)) for n in calls]
        batch += [trace.add_tool_call(f"tool{batch_index}", 6 + 10 * n, 9 + 10 * n) for n in calls]
        owner.send_spans(batch), owner.send_spans(batch[:3])
        if batch_index > 11:
            assert (
                owner.get_rows()[0]["tokens_used"]
                == owner.get_conversation()["tokens_used"]
                == 220 * (batch_index + 1)
            )
            assert len(owner.get("/agents/support/turns", tool=f"tool{batch_index}")["turns"]) == 1
    owner.send_spans([trace.add_agent(end=4000)])
    turn = owner.get_turn(trace.id)
    assert (turn["status"], len(turn["steps"]), owner.get_conversation()["tokens_used"]) == (
        "succeeded",
        641,
        3520,
    )
