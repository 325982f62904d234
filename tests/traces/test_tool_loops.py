"""Findings and explanations use the same definition of a tool loop."""

from typing import Any

import pytest

from tests.support.client import build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder

EQUIVALENT_ARGUMENTS = [
    '{"q": "red shoes", "n": 1}',
    '{"n":1,"q":"red shoes"}',
    '{ "q": "red  shoes\\n",\n"n": 1 }',
]


@pytest.mark.parametrize("has_spans", [True, False])
@pytest.mark.parametrize(
    ("arguments", "is_loop"),
    [
        (EQUIVALENT_ARGUMENTS, True),
        (EQUIVALENT_ARGUMENTS[:2], False),
        ([*EQUIVALENT_ARGUMENTS[:2], '{"q": "red shoes", "n": 2}'], False),
    ],
)
def test_white_space_and_key_order_do_not_hide_loop(
    local: AppHarness, arguments: list[str], is_loop: bool, has_spans: bool
) -> None:
    trace = TraceBuilder()
    for number, call_arguments in enumerate(arguments):
        start = number * 100
        if has_spans:
            trace.add_tool_call("find", start, start + 50, call_arguments)
        else:
            call: Any = {
                "type": "tool_call",
                "id": f"c{number}",
                "name": "find",
                "arguments": call_arguments,
            }
            output = [{"role": "assistant", "parts": [call]}]
            trace.add_model_call(start, start + 50, attributes={"gen_ai.output.messages": output})
    trace.add_model_call(500, 600)
    trace.add_agent()
    local.owner.send_spans(trace.spans)
    findings = local.owner.get(f"{build_conversation_path('conv')}/findings")["findings"]
    assert ("tool_loop" in [finding["kind"] for finding in findings]) == is_loop
    path = f"{build_conversation_path('conv')}/debug-log/{trace.id}/explanation"
    local.owner.call("POST", path)
    local.run_jobs()
    explanation = local.owner.get(path)
    assert ("3 times with the same arguments" in str(explanation)) == is_loop
