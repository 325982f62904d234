"""The effect of a usage event on cost totals."""

from typing import Any

import pytest

from tests.services.ingest.test_usage_callback import list_settled_costs, list_unmatched_ids
from tests.support.client import build_agent_path
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn


def post_usage(product: AppHarness, event: str, conversation: str, turn: str, cents: float) -> Any:
    body = {"event_id": event, "conversation_id": conversation, "turn_id": turn}
    return product.owner.call(
        "POST", "/agents/support/usage-callback", body | {"cost_cents": cents}
    )


def test_response_distinguishes_unmatched_turn_id(local: AppHarness) -> None:
    local.owner.send_spans((trace := build_simple_turn()).spans)
    wrong, right = (
        post_usage(local, "a", "conv", "turn-7", 2),
        post_usage(local, "b", "conv", trace.id, 2),
    )
    assert (wrong.get("matched"), right.get("matched")) == (False, True)


def test_unmatched_usage_is_listed(local: AppHarness) -> None:
    post_usage(local, "stray", "conv", "turn-7", 2)
    assert list_unmatched_ids(local.owner) == ["stray"]


def test_corrected_retry_is_counted(local: AppHarness) -> None:
    local.owner.send_spans((trace := build_simple_turn()).spans)
    post_usage(local, "e", "cnov", "turn-7", 2)
    answer = post_usage(local, "e", "conv", trace.id, 2)
    assert (answer["duplicate"], list_settled_costs(local.owner)) == (False, [2])


@pytest.mark.parametrize("turn_id", ["turn-1", "ab" * 16], ids=["name", "trace id"])
def test_early_events_for_one_turn_id_do_not_merge(local: AppHarness, turn_id: str) -> None:
    post_usage(local, "first", "a", turn_id, 1)
    post_usage(local, "second", "b", turn_id, 20)
    for name in "ab":
        local.owner.call(
            "POST", f"{build_agent_path(name)}/turns", {"id": turn_id, "user_message": "Hi"}
        )
    assert (list_settled_costs(local.owner, "a"), list_settled_costs(local.owner, "b")) == (
        [1],
        [20],
    )
