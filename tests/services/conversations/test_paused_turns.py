"""The inbox lists turns that their own framework paused."""

import pytest

from tests.support.client import build_conversation_path
from tests.support.spans import build_paused_turn, build_simple_turn


@pytest.mark.parametrize("ending", ["next_turn", "deletion", "expiry"])
def test_inbox_lists_paused_turn_until_it_ends(product, ending):
    owner, paused = product.owner, build_paused_turn(minute=1)
    owner.send_spans(paused.spans)
    owner.send_spans(build_simple_turn().spans)  # an earlier turn that arrives late

    inbox = owner.get("/approvals")
    [turn] = inbox["paused_turns"]
    assert inbox["approvals"] == []
    assert (turn["agent_id"], turn["conversation_id"]) == ("support", "conv")
    assert (turn["turn_id"], turn["tools"]) == (paused.id, ["issue_refund"])
    assert "paused_turns" not in owner.get("/approvals", status="approved")

    if ending == "next_turn":
        owner.send_spans(build_simple_turn(minute=2).spans)
    elif ending == "deletion":
        owner.request("DELETE", build_conversation_path("conv"))
    else:
        product.advance_clock(days=31)
    assert "paused_turns" not in owner.get("/approvals")


def test_batch_of_paused_turns_is_listed_newest_first(product):
    traces = [build_paused_turn(f"c{index}", index) for index in range(20)]
    product.owner.send_spans([span for trace in traces for span in trace.spans])
    listed = product.owner.get("/approvals", limit=3)["paused_turns"]
    assert [turn["conversation_id"] for turn in listed] == ["c19", "c18", "c17"]
