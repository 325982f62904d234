"""The dashboard and the CLI both report a turn's missing steps."""

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.process import run_turnlog
from tests.support.product import AppHarness
from tests.support.tool_loops import build_tool_loop


def test_turn_with_missing_steps_shows_notice(server: AppHarness, visitor: DashboardPage) -> None:
    trace = build_tool_loop(8)
    server.owner.send_spans(trace.spans[:4] + trace.spans[10:])
    expected_text = "teps are missing: at least 6 never arrived"

    visitor.open_debug_view()
    expect(visitor.open_card(0)).to_contain_text(expected_text)
    assert expected_text in run_turnlog("show", "conv", trace.id, client=server.owner).stdout
