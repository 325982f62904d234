"""Each billed amount is counted once, on the turn that it references, or listed as unmatched."""

import random
from typing import Any

import pytest

from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn

UNMATCHED_PATH = "/agents/support/unmatched-usage"


def post_usage(
    client: ApiClient,
    event: str,
    conversation: str,
    turn: str,
    cents: float,
    agent: str = "support",
) -> tuple[bool, bool]:
    """Post a usage event and return `(matched, duplicate)`."""
    body = {"event_id": event, "conversation_id": conversation, "turn_id": turn}
    answer = client.call("POST", f"/agents/{agent}/usage-callback", body | {"cost_cents": cents})
    return answer["matched"], answer["duplicate"]


def list_unmatched_ids(client: ApiClient, **query: Any) -> list[str]:
    return [event["event_id"] for event in client.get_all_pages(UNMATCHED_PATH, "events", **query)]


def list_settled_costs(client: ApiClient, conversation: str = "conv") -> list[float | None]:
    return [row["settled_cost_cents"] for row in client.get_rows(conversation)]


@pytest.mark.parametrize("mistake", ["conversation", "turn", "trace"])
def test_correction_counts_once(product: AppHarness, mistake: str) -> None:
    owner, trace, other = product.owner, build_simple_turn(), build_simple_turn(minute=1)
    owner.send_spans(trace.spans)
    conversation = "cnov" if mistake == "conversation" else "conv"
    turn = {"conversation": trace.id, "turn": "turn-7", "trace": other.id}[mistake]

    assert post_usage(owner, "e", conversation, turn, 2) == (False, False)
    assert post_usage(owner, "e", conversation, turn, 2) == (False, True)
    (event,) = owner.get_all_pages(UNMATCHED_PATH, "events")
    assert event.pop("received_at").endswith("Z")
    sent = {"event_id": "e", "conversation_id": conversation, "turn_id": turn, "cost_cents": 2}
    assert (event, list_settled_costs(owner)) == (sent, [None])

    assert post_usage(owner, "e", "conv", trace.id, 3) == (True, False)
    assert post_usage(owner, "e", "conv", trace.id, 3) == (True, True)
    owner.send_spans(other.spans)
    assert (list_settled_costs(owner), list_unmatched_ids(owner)) == ([3, None], [])
    assert owner.get_conversation()["cost_cents"] == pytest.approx(3.35)


def test_early_event_is_applied_when_turn_arrives(product: AppHarness) -> None:
    owner, trace, other = product.owner, build_simple_turn(), build_simple_turn(minute=1)
    post_usage(owner, "e", "conv", trace.id, 9)
    assert post_usage(owner, "e", "conv", trace.id, 2) == (False, False)
    owner.send_spans(trace.spans + other.spans)

    for _ in ("before the list has seen that it matched", "and after"):
        assert post_usage(owner, "e", "conv", other.id, 2) == (True, True)
        assert (list_settled_costs(owner), list_unmatched_ids(owner)) == ([2, None], [])


@pytest.mark.parametrize("turn_id", ["turn-1", "ab" * 16])
def test_same_turn_id_in_two_conversations_is_billed_separately(
    product: AppHarness, turn_id: str
) -> None:
    owner = product.owner
    for name, cents in (("a", 1), ("b", 20), ("never", 300)):
        post_usage(owner, name, name, turn_id, cents)
    assert list_unmatched_ids(owner, limit=1) == ["never", "b", "a"]

    for name in "ba":
        owner.call("POST", f"{build_agent_path(name)}/turns", {"id": turn_id, "user_message": "Hi"})
    assert (
        list_settled_costs(owner, "a"),
        list_settled_costs(owner, "b"),
        list_unmatched_ids(owner),
    ) == ([1], [20], ["never"])


def test_running_turn_is_billed_under_either_of_its_conversations(product: AppHarness) -> None:
    owner, trace = product.owner, TraceBuilder()
    owner.send_spans([trace.add_model_call()])
    assert post_usage(owner, "named", "conv", trace.id, 1) == (False, False)
    assert post_usage(owner, "listed", trace.id, trace.id, 20) == (True, False)
    owner.send_spans([trace.add_agent()])
    assert post_usage(owner, "late", trace.id, trace.id, 300) == (True, False)
    assert (list_settled_costs(owner), list_unmatched_ids(owner)) == ([321], [])


def test_turn_without_conversation_id_is_billed_by_trace_id(local: AppHarness) -> None:
    trace = TraceBuilder(None)
    local.owner.send_spans([trace.add_model_call(), trace.add_agent()])
    assert post_usage(local.owner, "e", "known-to-billing", trace.id, 2) == (True, False)
    assert list_settled_costs(local.owner, trace.id) == [2]


def test_agents_sharing_conversation_id_are_billed_separately(product: AppHarness) -> None:
    owner = product.owner
    first = build_simple_turn("1001", attributes={"user.id": "ann"})
    second = build_simple_turn("1001", 1, attributes={"user.id": "bob"})
    owner.send_spans(first.spans, "billing")
    assert post_usage(owner, "early", "1001", second.id, 1, "sales") == (False, False)
    owner.send_spans(second.spans, "sales")
    assert post_usage(owner, "late", "1001", second.id, 20, "sales") == (True, False)
    assert (list_settled_costs(owner, "1001"), list_settled_costs(owner, "1001@sales")) == (
        [None],
        [21],
    )

    event = {"event_id": "e", "conversation_id": "1001", "turn_id": first.id, "cost_cents": 1}
    assert owner.request("POST", "/agents/sales/usage-callback", json=event).status_code == 404


def test_agents_sharing_conversation_and_turn_id_are_billed_separately(product: AppHarness) -> None:
    owner = product.owner
    post_usage(owner, "e", "1001", "1", 1, "billing")
    post_usage(owner, "e", "1001", "1", 20, "sales")
    for agent, user in (("billing", "ann"), ("sales", "bob")):
        posted = {"id": "1", "user_message": "Hi", "user_id": user}
        owner.call("POST", f"{build_agent_path('1001', agent)}/turns", posted)
    assert (list_settled_costs(owner, "1001"), list_settled_costs(owner, "1001@sales")) == (
        [1],
        [20],
    )


def test_unmatched_events_are_per_tenant_and_expire(product: AppHarness) -> None:
    owner, trace = product.owner, build_simple_turn()
    post_usage(owner, "deleted", "conv", trace.id, 1)
    post_usage(owner, "stray", "other", "turn", 1)
    owner.send_spans(trace.spans)
    owner.call("DELETE", build_conversation_path("conv"))
    assert (
        list_unmatched_ids(owner),
        list_unmatched_ids(product.create_client("owner", "globex")),
    ) == (["stray"], [])
    assert product.create_client("member").request("GET", UNMATCHED_PATH).status_code == 403
    product.advance_clock(days=31)
    assert list_unmatched_ids(owner) == []


@pytest.mark.parametrize("seed", range(12))
def test_any_order_of_spans_retries_and_corrections_gives_one_sum(
    local: AppHarness, seed: int
) -> None:
    owner, trace = local.owner, build_simple_turn()
    corrected = [("a", "cnov", trace.id, 7), ("a", "conv", trace.id, 1), ("a", "conv", trace.id, 1)]
    retried = [("b", "conv", trace.id, 20)] * 2
    queues: list[list[Any]] = [corrected, retried, *([span] for span in trace.spans), [None] * 2]
    rng = random.Random(seed)
    while queues := [queue for queue in queues if queue]:
        match rng.choice(queues).pop(0):
            case None:
                list_unmatched_ids(owner)
            case tuple(event):
                post_usage(owner, *event)
            case span:
                owner.send_spans([span])
    assert (list_settled_costs(owner), list_unmatched_ids(owner)) == ([21], [])
