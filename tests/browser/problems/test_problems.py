"""Tests navigation from the home page to a problem's failing step, and back."""

import re

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.incidents import create_tool_outage
from tests.support.product import AppHarness


def test_step_at_fault_is_two_clicks_from_home(server: AppHarness, visitor: DashboardPage) -> None:
    problem, page = create_tool_outage(server.owner), visitor.open("/")
    page.get_by_role("link", name=problem["title"]).click()
    expect(page.get_by_role("heading", name=problem["title"])).to_be_visible()
    expect(page.locator(".flag")).to_have_text("Onset")
    expect(page.get_by_role("row").filter(has_text="Cause")).to_contain_text("Tool track")
    page.reload()
    page.get_by_role("region", name="Examples").get_by_role("link").first.click()
    expect(page).to_have_url(re.compile(r"turn=\w+&step=\w+"))
    page.get_by_role("list", name="Problems of this turn").get_by_role("link").click()
    expect(page.get_by_role("heading", name=problem["title"])).to_be_visible()


def test_resolved_problem_leaves_overview(server: AppHarness, visitor: DashboardPage) -> None:
    problem, page = create_tool_outage(server.owner), visitor.open("/agents/support/overview")
    page.get_by_role("link", name=problem["title"]).click()
    page.get_by_role("button", name="Resolve").dblclick()
    expect(page.get_by_role("button", name="Reopen")).to_be_visible()
    page.go_back()
    expect(page.get_by_text("1 resolved or ignored")).to_be_visible()
    expect(page.get_by_role("link", name=problem["title"])).to_be_hidden()


def test_search_chip_shows_problem_title(server, visitor):
    problem = create_tool_outage(server.owner)
    page = visitor.open(f"/agents/support/search?problem={problem['id']}")

    expect(page.locator(".chip")).to_have_text(f"Problem {problem['title']}")
