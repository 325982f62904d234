"""Two agents that use one conversation id."""

from itertools import permutations
from typing import Any

import pytest

from tests.services.turn_store.test_stored_formats import corrupt_derived_data
from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn, encode_request
from turnlog.services.backfill.scheduler import start_after_upgrade
from turnlog.services.turn_store import conversation_writer


def build_turn(
    user: str | None, minute: float, question: str, conversation: str = "1001"
) -> TraceBuilder:
    trace = TraceBuilder(conversation, minute)
    trace.add_model_call(attributes={"gen_ai.conversation.id": conversation})
    trace.add_agent(question, attributes={"user.id": user})
    return trace


def get_user_messages(client: ApiClient) -> dict[str, list[Any]]:
    """Return the user messages of each conversation, by agent id."""

    def list_user_messages(conversation: Any) -> list[str]:
        messages = client.get(f"{build_conversation_path(conversation['id'])}/transcript")[
            "messages"
        ]
        return [message["text"] for message in messages if message["role"] == "user"]

    return {
        agent["id"]: list(
            map(
                list_user_messages,
                client.get(f"/agents/{agent['id']}/conversations")["conversations"],
            )
        )
        for agent in client.get("/agents")["agents"]
    }


def test_two_customers_do_not_share_transcript(product: AppHarness) -> None:
    owner = product.owner
    first, second = build_turn("u1", 0, "My bill?"), build_turn("u2", 1, "A demo?")
    owner.send_spans(encode_request(first.spans, "billing") + encode_request(second.spans, "sales"))
    owner.send_spans(build_turn(None, 2, "Tomorrow?").spans, "sales")
    owner.send_spans(build_turn(None, 3, "Thanks").spans, "billing")

    assert get_user_messages(owner) == {
        "billing": [["My bill?", "Thanks"]],
        "sales": [["A demo?", "Tomorrow?"]],
    }
    exported = owner.get(f"{build_agent_path('1001', 'sales')}/execution-trace/export")
    assert [item["user_message"] for item in exported["turns"]] == ["A demo?", "Tomorrow?"]

    owner.call("DELETE", build_conversation_path("1001"))
    owner.send_spans(build_turn("u2", 4, "Still there?").spans, "sales")
    assert get_user_messages(owner) == {"sales": [["A demo?", "Tomorrow?", "Still there?"]]}


@pytest.mark.parametrize("order", list(permutations(range(4))))
@pytest.mark.parametrize("users", [("u1", "u2"), (None, None)])
def test_conversations_stay_separate_in_any_arrival_order(
    local: AppHarness, order: list[int], users: Any
) -> None:
    sent = [(span, "billing") for span in build_turn(users[0], 1, "My bill?").spans]
    sent += [(span, "sales") for span in build_turn(users[1], 0, "A demo?").spans]
    for index in order:
        local.owner.send_spans([sent[index][0]], sent[index][1])
    assert get_user_messages(local.owner) == {"billing": [["My bill?"]], "sales": [["A demo?"]]}


def test_agents_with_sequential_ids_and_no_user_stay_separate(product: AppHarness) -> None:
    owner = product.owner
    for minute, agent in enumerate(["billing", "sales"] * 2):
        owner.send_spans(build_turn(None, minute, f"{agent} {minute}").spans, agent)
    owner.call("POST", f"{build_agent_path('1001', 'returns')}/turns", {"user_message": "Posted"})
    assert get_user_messages(owner) == {
        "billing": [["billing 0", "billing 2"]],
        "sales": [["sales 1", "sales 3"]],
        "returns": [["Posted"]],
    }


@pytest.mark.parametrize(
    ("name", "users"),
    [
        ("1001", ("u1", "u1")),
        ("f47ac10b-58cc-4372-a567-0e02b2c3d479", ("u1", None)),
        ("thread_Xb3kP9qLm2Rt7VwZ4nHc8JdA", (None, None)),
        ("01JGX4T2QKZ8MWNRVB7HCDE9FA", (None, "u1")),
    ],
)
def test_services_that_work_on_one_conversation_share_it(
    local: AppHarness, name: str, users: Any
) -> None:
    local.owner.send_spans(build_turn(users[0], 0, "One", name).spans, "front")
    local.owner.send_spans(build_turn(users[1], 1, "Two", name).spans, "specialist")
    assert get_user_messages(local.owner) == {"front": [["One", "Two"]]}


def test_one_agent_conversation_can_have_several_users(local: AppHarness) -> None:
    local.owner.send_spans(build_turn("u1", 0, "One").spans + build_turn("u2", 1, "Two").spans)
    assert get_user_messages(local.owner) == {"support": [["One", "Two"]]}


def test_nested_service_gets_no_conversation(local: AppHarness) -> None:
    for minute in range(2):
        inner, root = build_turn(None, minute, f"Turn {minute}").spans
        local.owner.send_spans([inner], "specialist")
        assert (
            local.owner.request("GET", build_conversation_path("1001@specialist")).status_code
            == 404
        )
        local.owner.send_spans([root], "front")
    assert get_user_messages(local.owner)["front"] == [["Turn 0", "Turn 1"]]


@pytest.mark.parametrize("user", ["u1", None])
def test_running_turn_of_unknown_owner_is_hidden_from_transcript(
    local: AppHarness, user: str | None
) -> None:
    local.owner.send_spans(build_turn(user, 0, "My bill?").spans, "billing")
    running = build_simple_turn("1001", 1, question="A demo?", answer=None, end=None)
    local.owner.send_spans(running.spans, "sales")
    assert get_user_messages(local.owner) == {"billing": [["My bill?"]], "sales": [["A demo?"]]}


def test_posted_turns_with_same_ids_are_both_kept(product: AppHarness) -> None:
    for agent, user in (("billing", "u1"), ("sales", "u2"), ("sales", "u2")):
        posted = {"id": "t0", "user_id": user, "user_message": f"From {user}"}
        product.owner.call("POST", f"{build_agent_path('1001', agent)}/turns", posted)
    assert get_user_messages(product.owner) == {"billing": [["From u1"]], "sales": [["From u2"]]}


def test_turn_is_indexed_under_conversation_agent_in_any_order(
    product: AppHarness,
) -> None:
    later, earlier = build_turn("u1", 1, "Two"), build_turn("u1", 0, "One")
    product.owner.send_spans(later.spans, "specialist")
    assert product.owner.get("/agents/specialist/turns")["total"] == 1
    product.owner.send_spans(earlier.spans, "front")
    product.run_jobs()
    totals = [
        product.owner.get(f"/agents/{name}/turns")["total"] for name in ("front", "specialist")
    ]
    assert totals == [2, 0]


@pytest.mark.parametrize("users", [("u1", None), (None, "u1"), (None, None)])
def test_agents_without_evidence_get_separate_conversations(
    product: AppHarness, users: Any
) -> None:
    owner = product.owner
    owner.send_spans(build_turn(users[0], 0, "My salary?", "session-1").spans, "hr-bot")
    owner.send_spans(build_turn(users[1], 1, "My parcel?", "session-1").spans, "shop-bot")
    assert get_user_messages(owner) == {"hr-bot": [["My salary?"]], "shop-bot": [["My parcel?"]]}
    assert (
        "parcel" not in owner.request("GET", f"{build_conversation_path('session-1')}/export").text
    )

    owner.call("DELETE", build_conversation_path("session-1"))
    assert get_user_messages(owner) == {"shop-bot": [["My parcel?"]]}


@pytest.mark.parametrize(
    "conversation_id",
    [
        "default",
        "customerSupportChatSession1",
        "20270108130000001",
        "00000000-0000-0000-0000-000000000001",
    ],
)
def test_guessable_id_is_not_evidence(local: AppHarness, conversation_id: str) -> None:
    local.owner.send_spans(build_turn(None, 0, "One", conversation_id).spans, "hr-bot")
    local.owner.send_spans(build_turn(None, 1, "Two", conversation_id).spans, "shop-bot")
    assert get_user_messages(local.owner) == {"hr-bot": [["One"]], "shop-bot": [["Two"]]}


def test_unfinished_turn_survives_deletion_of_other_agents_conversation(
    product: AppHarness,
) -> None:
    product.owner.send_spans(build_turn("u1", 0, "My salary?").spans, "hr-bot")
    unfinished = build_simple_turn("1001", 1, question="My parcel?", answer=None, end=None)
    product.owner.send_spans(unfinished.spans, "shop-bot")
    assert len(product.owner.get_rows("1001")) == 1

    product.owner.call("DELETE", build_conversation_path("1001"))
    product.owner.send_spans(build_turn(None, 2, "Late").spans, "hr-bot")
    product.owner.send_spans(build_turn(None, 2, "My refund?").spans, "returns-bot")
    assert get_user_messages(product.owner) == {
        "shop-bot": [["My parcel?"]],
        "returns-bot": [["My refund?"]],
    }


def test_shared_trace_or_user_links_later_turns(product: AppHarness) -> None:
    inner, root = build_turn("u1", 0, "One").spans
    product.owner.send_spans(
        encode_request([root], "front") + encode_request([inner], "specialist")
    )
    product.owner.send_spans(build_turn(None, 1, "Two").spans, "specialist")
    product.owner.send_spans(build_turn("u1", 2, "Three").spans, "billing")
    product.owner.send_spans(build_turn(None, 3, "Four").spans, "billing")
    assert get_user_messages(product.owner) == {"front": [["One", "Two", "Three", "Four"]]}


@pytest.mark.parametrize("order", list(permutations(range(4))))
def test_shared_gateway_does_not_link_agents(local: AppHarness, order: list[int]) -> None:
    spans = build_turn("u1", 0, "My salary?").spans + build_turn(None, 1, "My parcel?").spans
    services = ["gateway", "hr-bot", "gateway", "shop-bot"]
    for index in order:
        local.owner.send_spans([spans[index]], services[index])
    assert get_user_messages(local.owner) == {
        "hr-bot": [["My salary?"]],
        "shop-bot": [["My parcel?"]],
    }


def test_running_turn_of_linked_agent_is_hidden_until_its_user_is_known(local: AppHarness) -> None:
    local.owner.send_spans(build_turn("u1", 0, "One").spans, "front")
    local.owner.send_spans(build_turn("u1", 1, "Two").spans, "billing")
    running = build_simple_turn("1001", 2, question="Whose?", answer=None, end=None)
    local.owner.send_spans(running.spans, "billing")
    assert get_user_messages(local.owner) == {"front": [["One", "Two"]]}


def test_backfill_separates_conversation_that_older_version_merged(
    product: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    with monkeypatch.context() as patch:
        patch.setattr(conversation_writer, "resolve_conversation_id", lambda *_: "conv")
        product.owner.send_spans(build_turn("u1", 0, "My salary?", "conv").spans, "support")
        product.owner.send_spans(build_turn(None, 1, "My parcel?", "conv").spans, "shop-bot")
    assert get_user_messages(product.owner) == {"support": [["My salary?", "My parcel?"]]}

    corrupt_derived_data(product)
    start_after_upgrade(product.deployment)
    product.run_jobs()
    assert get_user_messages(product.owner) == {
        "support": [["My salary?"]],
        "shop-bot": [["My parcel?"]],
    }
    assert product.owner.get("/agents/shop-bot/turns")["total"] == 1
