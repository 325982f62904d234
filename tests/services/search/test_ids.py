"""Looking up conversations, turns and users by id."""

import pytest

from tests.support.client import build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn
from turnlog.services.conversations import id_search


def test_id_is_found_across_agents_within_tenant(product: AppHarness) -> None:
    owner = product.owner
    first = build_simple_turn("c1", attributes={"user.id": "maria"})
    owner.send_spans(first.spans)
    owner.send_spans(build_simple_turn("maria", attributes={"user.id": "maria"}).spans, "billing")

    assert owner.get("/find", id=" maria ")["matches"] == [
        {"kind": "conversation", "agent_id": "billing", "conversation_id": "maria"},
        {"kind": "user", "agent_id": "billing", "user_id": "maria"},
        {"kind": "user", "agent_id": "support", "user_id": "maria"},
    ]
    assert owner.get("/find", id=first.id)["matches"] == [
        {"kind": "turn", "agent_id": "support", "conversation_id": "c1", "turn_id": first.id}
    ]
    for unknown in ("mari", "' OR 1=1 --", "x" * 5000):
        assert owner.get("/find", id=unknown)["matches"] == []
    assert product.create_client("owner", "globex").get("/find", id="maria")["matches"] == []
    assert product.create_client("member").request("GET", "/find?id=maria").status_code == 403
    owner.call("DELETE", build_conversation_path("c1"))
    assert owner.get("/find", id=first.id)["matches"] == []


@pytest.mark.parametrize("limit", [1, 2, 100])
def test_exact_id_is_listed_first(
    product: AppHarness, limit: int, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(id_search, "_MAX_RANKED_CONVERSATIONS", 5)
    users = {"cust_1": "x", "old": "cust_19", "a": "cust_1", "b": "CUST_1", "c": "cust_10"}
    users |= {"d": "cust_2", "cust_11": "y"}
    for minute, (name, user) in enumerate(users.items()):
        product.owner.send_spans(
            build_simple_turn(name, minute, attributes={"user.id": user}).spans
        )

    result = product.create_client("member").get_all_pages(
        "/agents/support/conversations", "conversations", q="cust_1 ", limit=limit
    )

    assert [item["id"] for item in result] == ["cust_1", "b", "a", "cust_11", "c", "old"]


@pytest.mark.parametrize("user_count", [2, 12])
@pytest.mark.parametrize("order", [list, reversed])
def test_conversation_list_finds_user_of_any_turn(product, user_count, order):
    owner, user_ids = product.owner, [f"user-{index:02}" for index in range(user_count)]
    for minute, user_id in order(list(enumerate(user_ids))):
        owner.send_spans(build_simple_turn("shared", minute, attributes={"user.id": user_id}).spans)
    owner.send_spans(build_simple_turn("other", attributes={"user.id": "maria"}).spans)

    def list_ids(**query):
        page = owner.get("/agents/support/conversations", **query)
        return [item["id"] for item in page["conversations"]]

    for user_id in (*user_ids[:2], user_ids[-1]):
        assert list_ids(user_id=user_id) == list_ids(q=user_id[2:].upper()) == ["shared"]
    assert list_ids(user_id="user-99") == list_ids(q="user-99") == []
    assert owner.get_conversation("shared")["user_id"] == user_ids[0]
