"""A cost is the sum of its parts, and unpriced parts are reported."""

from typing import Any

import pytest

from tests.support.client import build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn

SETTINGS_PATH = "/agents/support/settings"
MODEL_PRICE = {"input_usd_per_mtok": 10, "output_usd_per_mtok": 10}


@pytest.mark.parametrize(("own_price", "total"), [(None, 5), (0.25, 0.5)])
def test_tool_price_is_counted_once_in_posted_turn(
    local: AppHarness, own_price: float | None, total: float
) -> None:
    owner = local.owner
    owner.call("PATCH", SETTINGS_PATH, {"tools": {"search_web": {"price_cents": 4.5}}})
    call = {"tool": "search_web", "cost_cents": own_price}
    posted = {"user_message": "Hi", "cost_cents": 0.5, "tool_calls": [call]}
    turn = owner.call("POST", f"{build_agent_path('conv')}/turns", posted)["turn"]

    assert turn["tool_calls"][0]["cost_cents"] == (own_price or 4.5)
    assert {item["cost_cents"] for item in (turn, *owner.get_rows(), owner.get_conversation())} == {
        total
    }


def test_finding_does_not_present_estimate_as_share_of_settled_cost(local: AppHarness) -> None:
    owner, traces = local.owner, [build_simple_turn(minute=minute) for minute in range(8)]
    traces[-1].add_tool_call("search_web")
    owner.call("PATCH", SETTINGS_PATH, {"tools": {"search_web": {"price_cents": 4.5}}})
    owner.send_spans([span for trace in traces for span in trace.spans])
    event = {"event_id": "e", "conversation_id": "conv", "turn_id": traces[-1].id, "cost_cents": 2}
    owner.call("POST", "/agents/support/usage-callback", event)

    (finding,) = owner.get(f"{build_conversation_path('conv')}/findings")["findings"]
    assert finding["message"] == (
        "Turn 7 cost 2.00¢ against a usual 0.35¢;"
        " search_web accounts for 93% of its estimate before billing."
    )


def test_configured_price_does_not_hide_total_only_turn(product: AppHarness) -> None:
    owner, split = product.owner, TraceBuilder()
    owner.send_spans([split.add_model_call(name="own"), split.add_agent()])
    posted = {"id": "bare", "user_message": "Hi", "model": "own", "tokens_used": 900}
    owner.call("POST", f"{build_agent_path('conv')}/turns", posted)

    def get_pricing(item: dict[str, Any]) -> tuple[Any, ...]:
        return item["cost_cents"], item["unpriced_models"], item["total_only_models"]

    assert (
        get_pricing(owner.get_turn(split.id))
        == get_pricing(owner.get_conversation())
        == (None, ["own"], [])
    )
    revision = owner.get_conversation()["revision"]
    owner.call("PATCH", SETTINGS_PATH, {"models": {"own": MODEL_PRICE}})
    assert get_pricing(owner.get_turn("bare")) == (None, ["own"], ["own"])
    assert get_pricing(owner.get_conversation()) == (1.1, ["own"], ["own"])
    assert owner.get_conversation()["revision"] != revision


def test_totals_are_stable_under_recomputation(product: AppHarness) -> None:
    owner, trace = product.owner, TraceBuilder(minute=1)
    owner.call("POST", f"{build_agent_path('conv')}/turns", {"user_message": "The first to expire"})
    product.advance_clock(days=20)
    owner.send_spans([trace.add_model_call(name="own"), trace.add_agent(error="boom")])
    event = {"event_id": "e", "conversation_id": "conv", "turn_id": trace.id, "cost_cents": 2}
    owner.call("POST", "/agents/support/usage-callback", event)
    totals = {"tokens_used": 1100, "cost_cents": 2, "unpriced_models": [], "failed_turn_count": 1}

    for turns in (2, 1):
        assert owner.get_conversation().items() >= (totals | {"turn_count": turns}).items()
        product.advance_clock(days=11)
