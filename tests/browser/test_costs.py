"""How pages display costs."""

import json
import random
import re
import subprocess
from pathlib import Path

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.client import build_agent_path
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn
from turnlog.traces.pricing.money import format_money

FORMAT_MODULE = Path(__file__).parents[2] / "dashboard/src/lib/format.ts"


def test_partial_total_is_marked_until_price_is_saved(
    server: AppHarness, visitor: DashboardPage
) -> None:
    trace, page = build_simple_turn(), visitor.page
    trace.add_model_call(710, 720, (500, 500), name="own")
    server.owner.send_spans(trace.spans)
    for path in ("/agents/support", "/agents/support/search"):
        expect(visitor.open(path).get_by_role("cell", name="≥ 0.35¢")).to_be_visible()
    visitor.open_debug_view()
    total = page.get_by_role("region", name="Totals").locator("dd").first
    expect(total).to_have_text("≥ 0.35¢Set a price")
    facts = visitor.open_card(0).locator(".facts").first
    expect(facts).to_contain_text("≥ 0.35¢")

    rate = {"input_usd_per_mtok": 10, "output_usd_per_mtok": 10}
    server.owner.call("PATCH", "/agents/support/settings", {"models": {"own": rate}})
    expect(total).to_have_text("1.35¢")
    expect(visitor.get_card(0).locator(".cost")).to_have_text("1.35¢")
    expect(facts).to_contain_text("Estimated cost1.35¢")


def test_no_price_is_offered_for_token_total(server: AppHarness, visitor: DashboardPage) -> None:
    posted = {"user_message": "Hi", "model": "gpt-4o", "tokens_used": 900}
    server.owner.call("POST", f"{build_agent_path('conv')}/turns", posted)
    page = visitor.open_debug_view()

    for part in (page.get_by_role("region", name="Totals"), visitor.open_card(0)):
        expect(part).to_contain_text("gpt-4o reported only a token total")
    expect(page.locator("a[href*='model=']")).to_have_count(0)


def test_settings_list_unmatched_usage(server: AppHarness, visitor: DashboardPage) -> None:
    event = {"event_id": "<b>1", "conversation_id": "cnov", "turn_id": "t", "cost_cents": 250}
    server.owner.call("POST", "/agents/support/usage-callback", event)
    section = visitor.open("/agents/support/configure").get_by_role("region", name="Unmatched")
    expect(section.locator("tbody tr")).to_have_text(re.compile(r"<b>1.*cnov.*Turn t\$2\.50"))


def test_server_and_dashboard_format_money_identically() -> None:
    rng = random.Random(1)
    amounts = [0, 0.0009, 0.0625, 0.0999, 0.125, 99.994, 99.999, 112.5, 250, 123456789]
    amounts += [round(10 ** rng.uniform(-4, 6), rng.randrange(6)) for _ in range(500)]
    script = f"""
        import {{ formatMoney }} from "{FORMAT_MODULE.as_uri()}";
        console.log(JSON.stringify({amounts}.map(formatMoney)));
    """
    output = subprocess.check_output(["node", "--input-type=module"], input=script.encode())
    assert json.loads(output) == [format_money(cents) for cents in amounts]
    assert (format_money(250), format_money(0.125)) == ("$2.50", "0.13¢")
