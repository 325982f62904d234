"""Timeouts in tool results, and changes of instructions between model calls."""

import pytest

from tests.support.client import build_conversation_path
from tests.support.spans import TraceBuilder, build_message

ROUTER_PROMPT = "You are a router. Reply with the name of one team."
BILLING_PROMPT = "You are a billing agent. Look up the invoice. Never promise a refund."


@pytest.mark.parametrize(
    ("result", "expected_status"),
    [
        (
            f"The last command <command>{'ls\n' * 99}</command> timed out and has been killed.",
            "error",
        ),
        ("Command timed out after 2m 0.0s", "error"),
        ("Command '['sleep', '99']' timed out after 30 seconds", "error"),
        ("timed out: bash has not returned in 120 seconds", "error"),
        ({"stdout": "", "timed_out": True}, "error"),
        ({"stdout": "", "timed_out": False}, "ok"),
        ("Request timed out errors usually mean that a proxy is down.", "ok"),
        ("app.log:12: the command timed out and has been killed.", "ok"),
    ],
)
def test_timeout_notice_is_a_tool_error(product, result, expected_status):
    trace = TraceBuilder()
    trace.add_tool_call("bash", result=result)
    trace.add_agent()
    product.owner.send_spans(trace.spans)
    assert product.owner.get_turn(trace.id)["tool_calls"][0]["status"] == expected_status


@pytest.mark.parametrize("has_agent_spans", [True, False])
def test_instructions_are_compared_only_within_one_agent(product, has_agent_spans):
    trace, calls = TraceBuilder(), []
    edited = BILLING_PROMPT.replace("Never promise", "Offer")
    prompts = [
        ("router", ROUTER_PROMPT),
        ("billing", BILLING_PROMPT),
        ("router", ROUTER_PROMPT),
        ("billing", edited),
    ]
    for index, (agent_name, instructions) in enumerate(prompts):
        start, parent = 10 + index * 100, None
        if has_agent_spans:
            named = {"gen_ai.agent.name": agent_name}
            parent = trace.add_agent(start=start, end=start + 90, attributes=named, parent=None)
        messages = {
            "gen_ai.input.messages": [
                build_message("system", instructions),
                build_message("user", "My bill?"),
            ],
            "gen_ai.output.messages": [build_message("assistant", f"Reply {index}")],
        }
        calls.append(trace.add_model_call(start, start + 80, attributes=messages, parent=parent))
    trace.add_agent()
    product.owner.send_spans(trace.spans)

    path, ids = (
        f"{build_conversation_path('conv')}/debug-log/{trace.id}",
        [c.span_id.hex() for c in calls],
    )
    steps = product.owner.get(path, steps="outline")["turn"]["steps"]
    assert [step["id"] for step in steps if "changed" in step] == [ids[3]]
    previous = [product.owner.get(f"{path}/steps/{id_}", view="new")["previous"] for id_ in ids]
    assert [call and call["step_id"] for call in previous] == [None, None, ids[0], ids[1]]
