"""The search page, and the home page's id lookup."""

import re

import pytest
from playwright.sync_api import Page, Route, expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn

SEARCH_PATH = "/agents/support/search"


@pytest.fixture
def failed(server: AppHarness) -> TraceBuilder:
    old = build_simple_turn("old", -3000, question="Old", answer="🎒🎒 You have 30 days.", end=5000)
    recent = build_simple_turn(
        "recent", question="Recent", answer="It is 30\ndays.", attributes={"user.id": "cust_1"}
    )
    failed = TraceBuilder("broken", 1)
    failed.add_tool_call(error="No answer in 30 days")
    failed.add_agent("Broken", None, error="Gave up")
    server.owner.send_spans([*old.spans, *recent.spans, *failed.spans])
    return failed


def expect_listed_messages(page: Page, *messages: str) -> None:
    expect(page.locator("tbody a.cover")).to_have_text(list(messages))


def test_search_is_narrowed_step_by_step_and_back_undoes_each(
    failed: TraceBuilder, visitor: DashboardPage
) -> None:
    page = visitor.open(SEARCH_PATH)
    page.get_by_label("Search the turns").fill("30 DAYS ")
    page.keyboard.press("Enter")
    expect(page.locator("mark")).to_have_text(["30 days"] * 3)
    expect(page.get_by_role("region", name="Matches")).to_contain_text("3 turns")
    expect(page.get_by_role("row", name="Broken").locator(".pill")).to_have_text(
        ["Failed", "1 tool error"]
    )

    page.get_by_label("Fields to search").select_option("answer")
    expect_listed_messages(page, "Recent", "Old")
    page.get_by_label("Sort").select_option("latency_ms")
    expect_listed_messages(page, "Old", "Recent")
    page.get_by_role("link", name="24h").click()
    page.reload()
    expect_listed_messages(page, "Recent")
    expect(page).to_have_url(re.compile(r"\?text=30\+DAYS&in=answer&sort=latency_ms&period=24h$"))
    for earlier in (("Old", "Recent"), ("Recent", "Old"), ("Broken", "Recent", "Old")):
        page.go_back()
        expect_listed_messages(page, *earlier)


def test_filter_is_selected_typed_and_removed(failed: TraceBuilder, visitor: DashboardPage) -> None:
    page = visitor.open(SEARCH_PATH)
    page.get_by_text("Filter", exact=True).click()
    page.get_by_label("Filter by").select_option("status")
    page.get_by_role("link", name="Succeeded 2").click()
    expect_listed_messages(page, "Recent", "Old")
    page.get_by_text("Filter", exact=True).click()
    page.get_by_label("Filter by").select_option("min_latency_ms")
    page.get_by_label("Value").fill("2000")
    visitor.click_button("Add filter")
    expect_listed_messages(page, "Old")
    expect(page.locator(".chip")).to_have_text(["Status Succeeded", "Min latency 2,000 ms"])
    page.get_by_role("link", name="Remove the filter Min latency").click()
    expect_listed_messages(page, "Recent", "Old")


def test_inverted_date_range_is_rejected(failed: TraceBuilder, visitor: DashboardPage) -> None:
    page = visitor.open(SEARCH_PATH)
    page.get_by_text("Custom").click()
    page.get_by_label("Since").fill("2020-02-02T10:00")
    page.get_by_label("Until").fill("2020-02-01T10:00")
    visitor.click_button("Apply")
    expect(page.get_by_role("alert")).to_have_text("Until: it has to be later than the start.")
    page.get_by_label("Until").fill("2020-02-03T10:00")
    page.get_by_label("Until").press("Enter")
    page.get_by_role("link", name="Search all time").click()
    expect_listed_messages(page, "Broken", "Recent", "Old")


def test_export_contains_matches(failed: TraceBuilder, visitor: DashboardPage) -> None:
    page = visitor.open(f"{SEARCH_PATH}?status=failed&sort=cost_cents&period=7d")
    page.get_by_text("Export", exact=True).click()
    with page.expect_download() as saving:
        page.get_by_role("button", name="CSV").click()
    _, row = saving.value.path().read_text().splitlines()
    assert failed.id in row


def test_search_reports_pending_turns(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.send_spans(build_simple_turn(answer="word " * 60_000 + "needle").spans)

    def add_pending_count(route: Route) -> None:
        route.fulfill(json={**route.fetch().json(), "pending": 12})

    visitor.page.route(re.compile(r"/turns\?text="), add_pending_count, times=1)
    page = visitor.open(f"{SEARCH_PATH}?text=needle")
    expect(page.get_by_text("1 very long turn could only be searched in part")).to_be_visible()
    expect(page.get_by_text("about 12 turns may be missing")).to_be_visible()
    visitor.click_button("Check again")
    expect(page.get_by_text("No turn matches")).to_be_visible()
    expect(page.get_by_text("may be missing")).to_have_count(0)


def test_id_typed_as_text_leads_to_its_turns(failed: TraceBuilder, visitor: DashboardPage) -> None:
    page = visitor.open(f"{SEARCH_PATH}?text=cust_1")
    expect(page.get_by_role("note")).to_contain_text("cust_1 is the ID of a user.")
    page.get_by_role("link", name="Show 1 turn").click()
    expect_listed_messages(page, "Recent")


def test_home_page_finds_id_in_any_agent(
    server: AppHarness, failed: TraceBuilder, visitor: DashboardPage
) -> None:
    server.owner.send_spans(
        build_simple_turn("sale", attributes={"user.id": "cust_1"}).spans, "sales"
    )
    page = visitor.open("/")

    def find(text: str) -> None:
        page.get_by_role("searchbox").fill(text)
        page.keyboard.press("Enter")

    find(f" {failed.id} ")
    expect(visitor.get_card(0)).to_contain_text("Gave up")
    page.go_back()
    expect(page.get_by_role("link", name="Turn in support")).to_be_visible()
    find("cust")
    expect(page.get_by_text("Nothing has the ID “cust”")).to_be_visible()
    find("cust_1")
    expect(page.get_by_role("link", name="User in sales")).to_be_visible()
    page.get_by_role("link", name="User in support").click()
    expect_listed_messages(page, "Recent")


def test_search_chip_shows_document_name(server, visitor):
    hit = {"documentId": "d1", "documentName": "returns-2023.pdf"}
    body = {"user_message": "Returns?", "retrievals": [hit]}
    server.owner.call("POST", "/agents/support/conversations/conv/turns", body)

    expect(visitor.open(f"{SEARCH_PATH}?document=d1").locator(".chip")).to_have_text(
        "Document returns-2023.pdf"
    )
