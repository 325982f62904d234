"""The dashboard in Chromium, through the gateway and under its stage prefix."""

from playwright.sync_api import Page, expect

from tests.aws.support.deployed import DeployedStack
from tests.browser.conftest import browser, downloads, launch, page  # noqa: F401
from tests.browser.dashboard_page import DashboardPage
from tests.browser.support_turns import (
    OBSOLETE_POLICY,
    SLOW_TURN,
    build_support_turn,
    send_support_conversation,
)
from tests.support.client import ApiClient


def test_debug_view_opens_turn_and_hears_of_next(
    stack: DeployedStack,
    owner: ApiClient,
    page: Page,  # noqa: F811
) -> None:
    send_support_conversation(owner, 14)
    # The page's modules load in parallel, and the emulator unpacks the layer for each new process.
    page.set_default_navigation_timeout(120_000)
    visitor = DashboardPage(page, stack.url, owner.key)
    visitor.open_debug_view()
    expect(page.get_by_role("region", name="Findings")).to_contain_text("search_web accounts for")

    expect(visitor.open_card(SLOW_TURN).locator(".hit").first).to_contain_text(OBSOLETE_POLICY)
    page.reload()
    expect(visitor.get_card(SLOW_TURN).locator(".step-row")).to_have_count(5)

    owner.send_spans(build_support_turn(14).spans)
    expect(page.locator(".badge")).to_have_text("15 of 15 turns")
    assert all(url.startswith(f"{stack.url}/") for url in visitor.requested_urls)
