"""Every page displays a partially priced cost as a lower bound."""

import pytest
from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.client import build_agent_path
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn

COST_LOCATIONS = {
    "header": (f"{build_agent_path('conv')}/debug", "[aria-label=Totals] dd"),
    "list": ("/agents/support", "tbody tr"),
    "search": ("/agents/support/search", "tbody tr"),
}


@pytest.fixture(autouse=True)
def _partly_priced(server: AppHarness) -> None:
    trace = build_simple_turn()
    trace.add_model_call(710, 720, (500, 500), name="own")
    server.owner.send_spans(trace.spans)


@pytest.mark.parametrize("place", COST_LOCATIONS)
def test_partial_cost_is_shown_as_lower_bound(visitor: DashboardPage, place: str) -> None:
    path, selector = COST_LOCATIONS[place]
    expect(visitor.open(path).locator(selector).first).to_contain_text("≥ 0.35¢")


def test_open_page_shows_new_price(server: AppHarness, visitor: DashboardPage) -> None:
    total = visitor.open_debug_view().locator(COST_LOCATIONS["header"][1]).first
    expect(total).to_contain_text("0.35¢")
    rate = {"input_usd_per_mtok": 10, "output_usd_per_mtok": 10}
    server.owner.call("PATCH", "/agents/support/settings", {"models": {"own": rate}})
    expect(total).to_contain_text("1.3")
