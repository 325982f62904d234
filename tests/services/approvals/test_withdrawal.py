"""Withdrawing a pending approval."""

from typing import Any

from tests.support.client import ApiClient, build_agent_path
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn


def request_approval(agent: ApiClient, turn_id: str) -> Any:
    body = {"turn_id": turn_id, "tool": "refund", "call_id": "call_1"}
    return agent.call("POST", f"{build_agent_path('conv')}/approvals", body)["approval"]


def test_withdrawn_approval_unpauses_turn_and_cannot_be_approved(product: AppHarness) -> None:
    trace, agent, owner = build_simple_turn(), product.create_client("agent"), product.owner
    agent.send_spans(trace.spans)
    path = f"/approvals/{request_approval(agent, trace.id)['id']}"
    for reason in ("The customer left.", "A repeat changes nothing."):
        approval = agent.call("POST", f"{path}/withdraw", {"reason": reason})["approval"]
        assert (approval["status"], approval["reason"]) == ("withdrawn", "The customer left.")

    response = owner.request("POST", f"{path}/decision", json={"decision": "approve"})
    assert (response.status_code, "stopped waiting" in response.text) == (409, True)
    assert owner.get_conversation()["pending_approval_count"] == 0
    product.advance_clock(days=2)
    product.run_jobs()
    turn = owner.get_turn(trace.id)
    assert (turn["status"], turn["tool_calls"][-1]["status"]) == ("succeeded", "withdrawn")
    assert owner.get("/audit")["entries"][0]["action"] == "approval.withdraw"


def test_earlier_decision_wins_over_withdrawal_and_names_its_actor(product: AppHarness) -> None:
    trace, agent = build_simple_turn(), product.create_client("agent")
    created = product.owner.call("POST", "/keys", {"role": "developer", "name": "Maria"})
    agent.send_spans(trace.spans)
    path = f"/approvals/{request_approval(agent, trace.id)['id']}"
    body = {"decision": "approve", "reason": "Under the limit."}
    ApiClient(product.http, created["key"]).call("POST", f"{path}/decision", body)

    approval = agent.call("POST", f"{path}/withdraw")["approval"]
    assert (approval["status"], approval["decided_by_name"]) == ("approved", None)
    assert product.owner.get_turn(trace.id)["tool_calls"][-1]["decision"] == {
        "status": "approved",
        "decided_by_name": "Maria",
        "reason": "Under the limit.",
    }


def test_withdrawn_call_can_request_approval_again(product: AppHarness) -> None:
    trace, agent, seen = build_simple_turn(), product.create_client("agent"), set()
    agent.send_spans(trace.spans)
    for _ in range(4):
        approval = request_approval(agent, trace.id)
        assert (approval["status"], approval["id"] in seen) == ("pending", False)
        assert request_approval(agent, trace.id) == approval
        assert product.owner.get_turn(trace.id)["status"] == "awaiting_approval"
        seen.add(approval["id"])
        agent.call("POST", f"/approvals/{approval['id']}/withdraw")
