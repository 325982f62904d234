"""A turn with evident gaps reports missing steps, and a complete turn never does."""

import json
from pathlib import Path
from typing import Any

import pytest

from tests.support.corpus import CAPTURES, send_capture
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_message
from tests.support.tool_loops import build_tool_loop


def get_missing_step_count(product: AppHarness, trace: TraceBuilder) -> Any:
    return product.owner.get_turn(trace.id)["missing_step_count"]


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.name)
def test_no_capture_has_gap(local: AppHarness, capture: Path) -> None:
    send_capture(local.owner, capture)
    conversation_id = json.loads((capture / "expected.json").read_text())["conversation_id"]
    turns = [
        local.owner.get_turn(r["id"], conversation_id)
        for r in local.owner.get_rows(conversation_id)
    ]
    assert {turn["missing_step_count"] for turn in turns} == {0}


def test_lost_batch_is_reported_until_it_arrives(product: AppHarness) -> None:
    trace = build_tool_loop(8)
    product.owner.send_spans(trace.spans[:4] + trace.spans[10:-1])
    running = product.owner.get_turn(trace.id, trace.id)
    assert (running["status"], running["missing_step_count"]) == ("running", 0)
    product.owner.send_spans(trace.spans[-1:])
    assert get_missing_step_count(product, trace) == 6
    product.owner.send_spans(trace.spans[4:10])
    assert get_missing_step_count(product, trace) == 0


def test_calls_of_earlier_turns_are_not_missing(local: AppHarness) -> None:
    trace = build_tool_loop(8)
    local.owner.send_spans(trace.spans[6:])
    assert get_missing_step_count(local, trace) == 0


def test_truncated_reply_is_not_missing(local: AppHarness) -> None:
    trace = build_tool_loop(4)
    (output,) = (a for a in trace.spans[2].attributes if a.key == "gen_ai.output.messages")
    output.value.string_value = output.value.string_value[:40]
    local.owner.send_spans(trace.spans)
    assert get_missing_step_count(local, trace) == 0


def test_absent_parent_is_missing_unless_it_is_in_another_process(local: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_model_call(100, 200, parent=b"lostlost")
    trace.add_tool_call("search", 200, 300, parent=b"lostlost")
    trace.add_span("POST /search", 210, 290, parent=b"upstream", kind=2)
    trace.add_agent()
    local.owner.send_spans(trace.spans)
    assert get_missing_step_count(local, trace) == 1


def test_call_id_reused_from_earlier_turn_is_not_missing(local: AppHarness) -> None:
    def build_tool_request(call_id: str) -> dict[str, Any]:
        return {"role": "assistant", "parts": [{"type": "tool_call", "id": call_id, "name": "ls"}]}

    history = [
        build_tool_request("call_1"),
        build_tool_request("call_2"),
        build_message("user", "And now?"),
        build_tool_request("call_1"),
    ]
    trace = TraceBuilder()
    trace.add_model_call(
        0, 10, attributes={"gen_ai.output.messages": [build_tool_request("call_1")]}
    )
    trace.add_model_call(20, 30, attributes={"gen_ai.input.messages": history})
    trace.add_agent()
    local.owner.send_spans(trace.spans)
    assert get_missing_step_count(local, trace) == 0
