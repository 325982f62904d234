"""A settings page under concurrent changes."""

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.product import AppHarness

PATH, PAGE = "/agents/support/settings", "/agents/support/configure"


def test_saving_price_keeps_concurrent_changes(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.call("PATCH", PATH, {"tools": {"refund": {"price_cents": 1}}})
    page = visitor.open(PAGE)
    page.get_by_label("Price per call").fill("2")
    since = {"refund": {"requires_approval": True}, "search": {"price_cents": 3}}
    server.owner.call("PATCH", PATH, {"tools": since})
    visitor.click_button("Save tools")

    expect(page.get_by_label("Needs approval").first).to_be_checked()
    assert server.owner.get(PATH)["tools"] == {
        "refund": {"price_cents": 2, "requires_approval": True},
        "search": {"price_cents": 3, "requires_approval": False},
    }


def test_conflict_is_shown_before_overwrite(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.call("PATCH", PATH, {"tools": {"refund": {"price_cents": 1}}})
    page = visitor.open(PAGE)
    visitor.click_button("Remove this tool")
    gated = server.owner.call("PATCH", PATH, {"tools": {"refund": {"requires_approval": True}}})
    visitor.click_button("Save tools")

    expect(page.get_by_role("alert")).to_contain_text("“refund: Needs approval” is now on.")
    assert server.owner.get(PATH) == gated
    page.get_by_label("Link pattern").press("Enter")
    expect(page.get_by_text("Saved.", exact=True)).to_be_visible()
    assert server.owner.get(PATH)["tools"] == {}


def test_enter_saves_every_section_and_keeps_secret(
    server: AppHarness, visitor: DashboardPage
) -> None:
    server.owner.call("PATCH", PATH, {"webhook_url": "http://127.0.0.1/agent"})
    page = visitor.open(PAGE)
    page.get_by_label("Link pattern").fill("https://kb.example.com/{documentId}")
    page.get_by_label("Tool name").fill("refund")
    page.get_by_label("Price per call").fill("2")
    page.get_by_label("Price per call").press("Enter")

    expect(page.get_by_text("Saved.")).to_be_visible()
    expect(page.get_by_label("Price per call")).to_be_focused()
    assert server.owner.get("/audit")["entries"][0]["details"] == {
        "fields": "knowledge_base_url, tools",
        "knowledge_base_url": "not set → an address at kb.example.com",
        "tools.refund.price_cents": "not set → 2",
    }


def test_each_invalid_field_gets_its_own_error(visitor: DashboardPage) -> None:
    page = visitor.open(PAGE)
    page.get_by_label("Model name").fill("house: v1.5")
    page.get_by_label("Input", exact=True).fill("-1")
    page.get_by_label("Output").fill("lots")
    visitor.click_button("Save models")

    expect(page.get_by_role("alert")).to_have_text(
        ["Input: enter 0 or more.", "Output: enter a number, such as 2.5."]
    )
