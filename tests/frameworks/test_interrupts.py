"""A tool call that a framework pauses is counted once, and records its approval decision."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic_ai import ApprovalRequired, DeferredToolRequests, DeferredToolResults, RunContext

from tests.frameworks.harness import ANSWER, QUESTION
from tests.frameworks.test_langgraph import INPUTS, THREAD, create_chat_model, refund, traced  # noqa: F401
from tests.frameworks.test_pydantic_ai import build_agent
from tests.support.waiting import wait_until


def refund_after_interrupt(order: str) -> str:
    """Refund an order."""
    return "Refunded." if interrupt("Refund?") in (True, "yes") else "Not refunded."


def list_paused_tools(bench):
    return [turn["tools"] for turn in bench.product.owner.get("/approvals").get("paused_turns", ())]


def assert_counted_once(bench, expected_statuses):
    owner = bench.product.owner
    assert [
        [status for _, status in calls] for _, _, calls in bench.get_turns()
    ] == expected_statuses
    assert sum(row["tool_call_count"] for row in owner.get_rows()) == 1
    assert list_paused_tools(bench) == []

    def get_groups():
        stats = owner.get(f"/agents/{owner.get_rows()[0]['agent_id']}/stats", group_by="tool")
        return not stats["pending"] and stats["groups"]

    assert sum(group["tool_calls"] for group in wait_until(get_groups)) == 1


@pytest.mark.parametrize(
    ("decision", "expected_statuses"),
    [
        ({"type": "approve"}, [["resumed"], ["ok"]]),
        ({"type": "reject", "message": "Too large."}, [["rejected"], []]),
    ],
)
def test_langgraph_middleware_interrupt(bench, decision, expected_statuses):
    bench.set_replies(("refund", {"order": "A-1"}), ANSWER)
    gate = HumanInTheLoopMiddleware({"refund": True})
    agent = create_agent(
        create_chat_model(bench), [refund], middleware=[gate], checkpointer=InMemorySaver()
    )
    agent.invoke(INPUTS, THREAD)
    assert list_paused_tools(bench) == [["refund"]]
    agent.invoke(Command(resume={"decisions": [decision]}), THREAD)
    assert_counted_once(bench, expected_statuses)


@pytest.mark.parametrize(
    ("resume_value", "expected_statuses"),
    [
        (True, [["resumed"], ["ok"]]),
        (False, [["rejected"], ["rejected"]]),
        ({"approved": False}, [["rejected"], ["rejected"]]),
    ],
)
def test_langgraph_interrupt_inside_tool(bench, resume_value, expected_statuses):
    bench.set_replies(("refund_after_interrupt", {"order": "A-1"}), ANSWER)
    agent = create_agent(
        create_chat_model(bench), [refund_after_interrupt], checkpointer=InMemorySaver()
    )
    agent.invoke(INPUTS, THREAD)
    agent.invoke(Command(resume=resume_value), THREAD)
    assert_counted_once(bench, expected_statuses)


def test_langgraph_resume_in_same_trace(bench):
    bench.set_replies(("refund_after_interrupt", {"order": "A-1"}), ANSWER)
    agent = create_agent(
        create_chat_model(bench), [refund_after_interrupt], checkpointer=InMemorySaver()
    )
    with bench.provider.get_tracer("app").start_as_current_span("request"):
        agent.invoke(INPUTS, THREAD)
        agent.invoke(Command(resume=True), THREAD)
    assert_counted_once(bench, [["ok"]])


@pytest.mark.parametrize(
    ("is_approved", "expected_statuses"),
    [(True, [["resumed"], ["ok"]]), (False, [["rejected"], []])],
)
def test_pydantic_ai_approval_required(bench, is_approved, expected_statuses):
    def refund(context: RunContext, order: str) -> str:
        if not context.tool_call_approved:
            raise ApprovalRequired
        return "Refunded."

    async def run_and_resume():
        paused = await agent.run(QUESTION, conversation_id="conv")
        assert list_paused_tools(bench) == [["refund"]]
        approvals = {paused.output.approvals[0].tool_call_id: is_approved}
        await agent.run(
            message_history=paused.all_messages(),
            deferred_tool_results=DeferredToolResults(approvals=approvals),
            conversation_id="conv",
        )

    bench.set_replies(("refund", {"order": "A-1"}), ANSWER)
    agent = build_agent(bench, tools=[refund], output_type=[str, DeferredToolRequests])
    asyncio.run(run_and_resume())
    assert_counted_once(bench, expected_statuses)
