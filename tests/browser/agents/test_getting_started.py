"""The first-trace page, hand-typed URLs, and the last owner key."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.client import ApiClient
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn


def test_first_trace_page_creates_working_key(server: AppHarness, visitor: DashboardPage) -> None:
    page = visitor.open("/")
    page.get_by_label("Framework").select_option(label="LlamaIndex")
    expect(page.get_by_role("link", name="Set-up guide")).to_have_attribute(
        "href", re.compile("llama-index")
    )
    visitor.click_button("Create an agent key")
    expect(page.locator("pre")).to_contain_text("tlk_")

    [key] = re.findall(r"Bearer%20(\S+)", page.locator("pre").inner_text())
    ApiClient(server.http, key).send_spans(build_simple_turn().spans)
    expect(page.get_by_role("link", name="support")).to_be_visible()


@pytest.mark.parametrize(
    ("typed", "shown"),
    [("/admin", "/admin/keys"), ("/admin/", "/admin/keys"), ("/inbox//?a=1", "/inbox?a=1")],
)
def test_hand_typed_url_opens_its_page(visitor: DashboardPage, typed: str, shown: str) -> None:
    page = visitor.open(typed)

    expect(page.get_by_role("heading", level=1)).to_have_text(re.compile("Admin|Inbox"))
    expect(page).to_have_url(visitor.url + shown)


def test_only_last_owner_key_comes_with_warning(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.call("POST", "/keys", {"role": "owner", "name": "Spare"})
    page = visitor.open("/admin/keys")
    visitor.click_button("Revoke Spare")
    expect(page.get_by_role("dialog")).not_to_contain_text("last owner key")
    visitor.click_button("Revoke key")
    expect(page.get_by_role("row", name="Spare")).to_be_hidden()

    page.get_by_role("button", name="Revoke key_").click()
    expect(page.get_by_role("dialog")).to_contain_text("last owner key")


def test_invalid_header_error_shows_no_regex(visitor: DashboardPage) -> None:
    page = visitor.open("/admin/destinations")
    page.get_by_role("button", name=re.compile("^Add")).click()
    page.get_by_label("Name", exact=True).fill("hook")
    page.get_by_label("URL", exact=True).fill("http://127.0.0.1/hook")
    page.get_by_label("Headers").fill("Bad Name: 1")
    visitor.click_button("Save destination")

    expect(page.get_by_role("alert")).to_have_text(
        re.compile(r"^Headers \(Bad Name\): [a-z ,]+\.$")
    )
