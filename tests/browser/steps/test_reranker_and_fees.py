"""How pages show a reranker's selection, and a provider's unpriced fee."""

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder
from tests.traces.test_calls_and_hits import build_reranked_turn


def test_rerankers_step_shows_what_it_dropped(server: AppHarness, visitor: DashboardPage) -> None:
    trace = build_reranked_turn(["c"])
    trace.add_agent()
    server.owner.send_spans(trace.spans)
    page = visitor.open_debug_view(query=f"?turn={trace.id}&step={trace.spans[2].span_id.hex()}")

    kept, dropped = (page.locator(".ranking > div").nth(index) for index in range(2))
    expect(kept.get_by_role("heading")).to_have_text(["c"])
    expect(dropped).to_contain_text("Dropped 2 hits")
    expect(dropped.get_by_role("heading")).to_have_text(["a", "b"])


def test_unknown_fee_is_named_until_it_has_price(
    server: AppHarness, visitor: DashboardPage
) -> None:
    trace, hosted_call = TraceBuilder(), {"type": "code_interpreter_call", "id": "c"}
    server.owner.send_spans(
        [
            trace.add_model_call(attributes={"output.value": {"output": [hosted_call]}}),
            trace.add_agent(),
        ]
    )
    totals = visitor.open_debug_view().get_by_role("region", name="Totals")
    expect(totals).to_contain_text("fee for code_interpreter_call is not known")
    expect(totals.locator("dd").first).to_have_text("≥ 0.35¢")

    tools = {"code_interpreter_call": {"price_cents": 3}}
    server.owner.call("PATCH", "/agents/support/settings", {"tools": tools})
    expect(totals.locator("dd").first).to_have_text("3.35¢")
