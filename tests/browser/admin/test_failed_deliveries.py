"""The Destinations page's actions on a failed delivery."""

import re

import pytest
from playwright.sync_api import Page, expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply
from tests.support.spans import build_simple_turn
from tests.support.waiting import wait_until


@pytest.fixture
def failed(server: AppHarness, visitor: DashboardPage, receiver: MockReceiver) -> Page:
    server.deployment.settings.push_quiet_seconds = 0
    receiver.set_replies(MockReply(403, b"wrong project"), MockReply())
    hook = {"type": "webhook", "url": receiver.url, "scheduled": True}
    server.owner.call("PUT", "/destinations/hook", hook)
    server.owner.send_spans(build_simple_turn().spans)
    wait_until(lambda: any(item["error"] for item in server.owner.get("/deliveries")["deliveries"]))
    page = visitor.open("/admin/destinations")
    expect(page.locator("tbody tr")).to_contain_text("wrong project")
    return page


def test_failed_delivery_can_be_retried(failed: Page) -> None:
    failed.get_by_role("button", name="Retry").click()
    expect(failed.locator("tbody tr")).to_contain_text("Delivered")


def test_failed_delivery_links_to_its_turn(failed: Page) -> None:
    link = failed.locator("tbody tr").get_by_role("link")
    expect(link).to_have_attribute("href", re.compile(r"/conv/debug\?turn=\w+"))


def test_list_is_filtered_by_status(failed: Page) -> None:
    failed.get_by_label("Status").select_option("delivered")
    expect(failed.get_by_text("wrong project")).to_have_count(0)


def test_failing_destination_is_marked(failed: Page) -> None:
    expect(failed.get_by_role("article", name="hook")).to_contain_text("1 failed")
