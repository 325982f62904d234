"""Tests the metrics of the overview and home pages, and each metric's link to its turns."""

import re
import time
from typing import Any

import pytest
from playwright.sync_api import Browser, Locator, Page, expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.product import AppHarness
from tests.support.spans import BASE_NS, TraceBuilder, build_simple_turn

OVERVIEW_PATH = "/agents/support/overview"


def build_turn_spans(
    name: str, hours_ago: float, *, tokens: int = 1000, error: bool = False, **labels: Any
) -> Any:
    trace = TraceBuilder(name, (time.time_ns() - BASE_NS) / 60e9 - hours_ago * 60)
    trace.add_model_call(tokens=(tokens, 0))
    trace.add_tool_call(error="503" if error else None)
    attributes = {
        "service.version": labels.get("release"),
        "deployment.environment.name": labels.get("environment", "production"),
        "user.id": labels.get("user"),
        "metadata": {"plan": labels.get("plan", "free")},
    }
    trace.add_agent(name, attributes=attributes)
    return trace.spans


@pytest.fixture
def traffic(server: AppHarness) -> None:
    """Send two releases.

    Release 2, from the last day, uses twice the tokens and fails half of its tool calls.
    """
    turns = [build_turn_spans(f"old{n}", 47 - n / 2, release="1") for n in range(40)]
    turns += [
        build_turn_spans(
            f"new{n}", 20 - n / 4, tokens=2000, error=n % 2 == 0, release="2", plan="pro"
        )
        for n in range(60)
    ]
    turns += [build_turn_spans(f"trial{n}", 2, environment="staging") for n in range(5)]
    server.owner.send_spans([span for spans in turns for span in spans])


def get_tile(page: Page, name: str) -> Locator:
    return page.get_by_role("region", name=name, exact=True)


def get_match_total(page: Page) -> Locator:
    return page.get_by_role("region", name="Matches").get_by_role("status")


def test_overview_defaults_to_production_and_reports_excluded_turns(
    traffic: None, visitor: DashboardPage
) -> None:
    page = visitor.open("/")
    card = page.get_by_role("article")
    expect(card.locator(".health > div").filter(has_text="Tool errors")).to_contain_text(
        "50%↑ from 0%"
    )
    expect(card).to_contain_text("production")
    card.get_by_role("link", name="support").click()
    turns = get_tile(page, "Turns").locator(".value")
    expect(turns).to_have_text("100")
    expect(page).to_have_url(re.compile(r"overview\?environment=production$"))
    expect(page.get_by_text("Not counted here: staging (5 turns).")).to_be_visible()

    page.get_by_role("link", name="Remove the filter Environment production").click()
    expect(turns).to_have_text("105")
    page.get_by_role("link", name="30d").click()
    page.reload()
    expect(page.get_by_text("These figures mix environments")).to_be_visible()
    page.get_by_role("link", name="staging").click()
    expect(turns).to_have_text("5")
    for _ in range(4):
        page.go_back()
    expect(page.get_by_role("heading", name="Agents")).to_be_visible()


def test_metrics_are_compared_with_previous_period(traffic: None, visitor: DashboardPage) -> None:
    page = visitor.open(f"{OVERVIEW_PATH}?period=24h")
    expect(get_tile(page, "Turns").locator(".change.plain")).to_have_text("↑ 50%")
    expect(get_tile(page, "Cost per turn").locator(".change.bad")).to_have_text("↑ 2.0×")
    expect(get_tile(page, "Turns").locator(".flag")).to_have_text("2")

    # The previous three days are only partly retained, which must not appear as growth.
    page.get_by_role("link", name="3d").click()
    expect(page.get_by_text("no complete previous period")).to_be_visible()
    expect(get_tile(page, "Turns").locator(".change")).to_have_text("40 → 60")


@pytest.mark.parametrize("zone", ["Asia/Kathmandu", "America/St_Johns"])
def test_each_bar_leads_to_turns_that_it_counts(
    traffic: None, server: AppHarness, browser: Browser, zone: str
) -> None:
    with browser.new_context(timezone_id=zone) as context:
        page = DashboardPage(context.new_page(), server.url, server.owner.key).open(OVERVIEW_PATH)
        for period in ("24h", "7d", "30d"):
            page.get_by_role("link", name=period).click()
            expect(get_tile(page, "Turns")).to_be_visible()
            counts = []
            for bar in get_tile(page, "Turns").get_by_role("group").get_by_role("link").all():
                query = str(bar.get_attribute("href")).partition("?")[2]
                counts.append(server.owner.get(f"/agents/support/turns?{query}")["total"])
                expect(bar).to_have_accessible_name(re.compile(f": {counts[-1]} turns?$"))
            assert sum(counts) == (60 if period == "24h" else 100)


def test_two_releases_are_compared_and_back_returns_to_them(
    traffic: None, visitor: DashboardPage
) -> None:
    page = visitor.open(OVERVIEW_PATH)
    page.get_by_label("Compare 2").check()
    page.get_by_label("Compare 1").check()
    compared = page.get_by_role("region", name="2 against 1")
    expect(compared.get_by_role("row", name="Tokens per turn")).to_contain_text("1,0002,000↑ 2.0×")

    compared.get_by_role("row", name="Tool errors").get_by_role("link", name="50%").click()
    expect(get_match_total(page)).to_have_text("30 turns")
    page.go_back()
    expect(compared.get_by_role("row", name="Tool errors")).to_be_in_viewport()

    visitor.click_button("plan")
    page.get_by_role("link", name="pro", exact=True).click()
    expect(get_match_total(page)).to_have_text("60 turns")


def test_row_for_no_value_leads_to_its_turns(traffic: None, visitor: DashboardPage) -> None:
    page = visitor.open(f"{OVERVIEW_PATH}?environments=all")
    page.get_by_role("link", name="Not set").dblclick()
    expect(get_match_total(page)).to_have_text("5 turns")


def test_long_breakdown_reports_omitted_value_count(
    server: AppHarness, visitor: DashboardPage
) -> None:
    server.owner.send_spans(
        [span for n in range(103) for span in build_turn_spans(f"c{n}", 1, user=f"u{n}")]
    )
    page = visitor.open(f"{OVERVIEW_PATH}?by=user")
    expect(page.get_by_text("3 more values left out")).to_be_visible()
    visitor.click_button("Show all 100")
    expect(page.locator("tbody tr")).to_have_count(100)


def test_stale_tab_refetches_on_focus(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.send_spans(build_turn_spans("first", 1))
    visitor.page.clock.install()
    page = visitor.open(OVERVIEW_PATH)
    expect(get_tile(page, "Turns").locator(".value")).to_have_text("1")
    server.owner.send_spans(build_turn_spans("second", 0))
    page.clock.fast_forward("10:00")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(get_tile(page, "Turns").locator(".value")).to_have_text("2")


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("since=soon", "Since: enter a date and a time."),
        ("period=9y", "Period: it can be 1h, 24h"),
        ("colour=red", "Colour: there is no such filter."),
        ("by=colour", "colour is not a dimension"),
        ("release=none", "No turns match in this period"),
        ("since=2999-01-01", "No turns match in this period"),
    ],
)
def test_invalid_url_parameter_is_explained(
    server: AppHarness, visitor: DashboardPage, query: str, words: str
) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    expect(visitor.open(f"{OVERVIEW_PATH}?{query}").locator(".empty")).to_contain_text(words)


@pytest.mark.parametrize("role", ["member", "supervisor"])
def test_other_roles_get_conversations_without_metrics(
    server: AppHarness, visitor: DashboardPage, role: str
) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    key = server.create_client(role).key
    page = visitor.open("/", key)
    expect(page.get_by_role("link", name="support")).to_have_attribute("href", "/agents/support")
    expect(page.get_by_role("searchbox")).to_have_count(0)
    visitor.open(OVERVIEW_PATH, key)
    expect(page).to_have_url(re.compile("/agents/support$"))
    expect(page.get_by_text("That page is for owners, admins and developers")).to_be_visible()
    assert not [url for url in visitor.requested_urls if re.search(r"/(stats|turns|find)\?", url)]


def test_overview_refreshes_when_indexing_completes(
    server: AppHarness, visitor: DashboardPage
) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    stats, pending_stats = re.compile(r"/stats\?"), {"groups": [], "more_values": 0, "pending": 1}
    visitor.page.route(stats, lambda route: route.fulfill(json=pending_stats))
    page = visitor.open(OVERVIEW_PATH)
    expect(page.get_by_text("Still indexing: about 1 turn")).to_be_visible()
    page.unroute(stats)
    expect(get_tile(page, "Turns").locator(".value")).to_have_text("1")


@pytest.mark.parametrize(
    ("dimension", "row_name", "rate"), [("tool", "refund", "33%"), ("finding", "Tool loop", "20%")]
)
def test_breakdown_error_rate_links_to_errors_of_that_row(
    server, visitor, dimension, row_name, rate
):
    for index, failing_tool in enumerate(["refund", "lookup", "lookup"]):
        trace = TraceBuilder(f"c{index}", index)
        for name in ["refund", *["lookup"] * (4 if index == 0 else 1)]:
            trace.add_tool_call(
                name, arguments={"id": 1}, error="503" if name == failing_tool else None
            )
        trace.add_agent()
        server.owner.send_spans(trace.spans)
    page = visitor.open(f"{OVERVIEW_PATH}?period=24h&by={dimension}")

    row = page.get_by_role("region", name="Breakdown").get_by_role("row", name=row_name)
    row.get_by_role("link", name=rate, exact=True).click()

    expect(get_match_total(page)).to_contain_text(re.compile(r"\b1 turn\b"))


def send_overlapping_releases(server):
    """Send two releases: "blue" is older, but "green" has the first turn of the last 24 hours."""
    turns = [build_turn_spans("first", 100, release="blue")]
    turns += [
        build_turn_spans(f"blue{index}", 23 - index / 4, release="blue") for index in range(40)
    ]
    turns += [
        build_turn_spans(f"green{index}", 23.6 - index / 4, tokens=2000, release="green")
        for index in range(80)
    ]
    server.owner.send_spans([span for spans in turns for span in spans])


def test_older_release_is_baseline_until_swapped(server, visitor):
    send_overlapping_releases(server)
    page = visitor.open(f"{OVERVIEW_PATH}?period=24h&compare=green&compare=blue")
    comparison = page.get_by_role("region", name="green against blue")
    cost_change = page.locator(".side-by-side tr", has_text="Cost per turn").locator(".change")

    expect(cost_change).to_have_text("↑ 2.0×")
    expect(cost_change).to_contain_class("bad")
    expect(comparison).to_contain_text("when both ran")
    expect(comparison.get_by_role("row", name="Turns").first.get_by_role("link")).to_have_text(
        ["40", "39"]
    )

    visitor.click_button("Swap baseline")
    page.reload()
    expect(page.get_by_role("region", name="blue against green")).to_be_visible()
    expect(cost_change).to_have_text("↓ 50%")


def test_release_comparison_says_that_periods_differ(traffic, visitor):
    page = visitor.open(f"{OVERVIEW_PATH}?compare=1&compare=2")

    expect(page.get_by_role("region", name="2 against 1")).to_contain_text("The periods differ")


def test_one_hour_view_has_keyboard_operable_minute_bars(server, visitor):
    for index, minutes_ago in enumerate([50, 30, 30, 10]):
        server.owner.send_spans(
            build_turn_spans(f"c{index}", minutes_ago / 60 + (time.time() % 60 - 30) / 3600)
        )
    page = visitor.open(f"{OVERVIEW_PATH}?period=1h")
    bars = get_tile(page, "Turns").get_by_role("group").get_by_role("link")
    expect(bars).to_have_count(3)

    bars.last.focus()
    page.keyboard.press("ArrowLeft")
    expect(get_tile(page, "Turns").locator(".tip")).to_contain_text("2 turns")
    page.keyboard.press("Enter")

    expect(get_match_total(page)).to_have_text("2 turns")
