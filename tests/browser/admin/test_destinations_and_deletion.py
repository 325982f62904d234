"""Failed deliveries, stale tabs, file names and the delete dialog."""

import re

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.client import build_agent_path
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply
from tests.support.spans import build_simple_turn
from tests.support.waiting import wait_until


def test_file_is_not_named_after_scrubbed_id(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.call("PUT", "/guardrails", {"pii": True})
    server.owner.send_spans(build_simple_turn("maria@example.com").spans)
    page = visitor.open_debug_view("maria@example.com")

    def get_saved_file_name(menu: str, item: str) -> str:
        page.get_by_text(menu, exact=True).click()
        with page.expect_download() as started:
            page.get_by_role("button", name=item).click()
        return started.value.suggested_filename

    assert re.fullmatch(
        r"redacted-\w+\.trace\.json", get_saved_file_name("Export", "JSON that imports back")
    )
    page.get_by_role("link", name="Transcript").click()
    assert re.fullmatch(r"redacted-\w+\.md", get_saved_file_name("Export conversation", "Markdown"))


def test_debug_view_deletes_conversation_with_its_archive_copies(
    server: AppHarness, visitor: DashboardPage
) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    server.owner.call("PUT", "/destinations/vault", {"type": "archive"})
    server.owner.call("POST", f"{build_agent_path('conv')}/execution-trace/push")
    wait_until(lambda: server.owner.get("/deliveries", status="delivered")["deliveries"])
    page = visitor.open_debug_view()
    page.get_by_role("button", name="Delete", exact=True).dblclick()
    remains = page.get_by_role("region", name="What remains")
    expect(remains.get_by_text("Its archive copies")).to_be_visible()
    page.get_by_label("Also erase its archive copies").check()
    expect(remains.get_by_text("Its archive copies")).to_be_hidden()
    expect(remains).to_contain_text("Backups")
    visitor.click_button("Delete conversation")
    expect(page.get_by_text("conv was deleted, with its archive copies.")).to_be_visible()
    assert list(server.data_directory.glob("archive/**/*.json")) == []


def test_failed_delivery_is_found_opened_and_retried(
    server: AppHarness, visitor: DashboardPage, receiver: MockReceiver
) -> None:
    server.deployment.settings.push_quiet_seconds = 0
    receiver.set_replies(MockReply(403, b"wrong project"))
    for name, body in {
        "hook": {"type": "webhook", "url": receiver.url},
        "vault": {"type": "archive"},
    }.items():
        server.owner.call("PUT", f"/destinations/{name}", body | {"scheduled": True})
    server.owner.send_spans((trace := build_simple_turn()).spans)
    for status in ("failed", "delivered"):
        wait_until(
            lambda status=status: server.owner.get("/deliveries", status=status)["deliveries"]
        )
    page = visitor.open("/admin/destinations")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(2)
    visitor.click_button("1 failed", page.get_by_role("article", name="hook"))
    expect(rows).to_have_count(1)
    rows.get_by_role("link", name="conv").click()
    expect(page).to_have_url(re.compile(f"turn={trace.id}"))
    page.go_back()
    expect(page.get_by_label("Status")).to_have_value("failed")

    receiver.set_replies(MockReply())
    rows.get_by_role("button", name="Retry").dblclick()
    expect(rows).to_contain_text("Delivered")
    expect(rows).not_to_contain_text("wrong project")
    expect(page.get_by_role("button", name="1 failed")).to_have_count(0)
    assert [call.status for call in receiver.calls] == [403, 200]


def test_stale_tab_keeps_later_changes(server: AppHarness, visitor: DashboardPage) -> None:
    def set_destination_path(path: str) -> None:
        body = {"type": "otlp", "url": f"http://127.0.0.1/{path}"}
        server.owner.call("PUT", "/destinations/main", body)

    set_destination_path("first")
    page = visitor.open("/admin/destinations")
    visitor.click_button("Edit")
    set_destination_path("second")
    page.get_by_label("Push on a schedule").check()
    visitor.click_button("Save destination")
    card = page.get_by_role("article", name="main")
    expect(card).to_contain_text(re.compile("Scheduled.*/second"))

    visitor.click_button("Edit")
    set_destination_path("third")
    page.get_by_label("URL", exact=True).fill("http://127.0.0.1/mine")
    visitor.click_button("Save destination")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Someone changed")
    expect(card).to_contain_text("/third")


def test_transcripts_delete_dialog_says_that_archive_copies_remain(
    server: AppHarness, visitor: DashboardPage
) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    server.owner.call("PUT", "/destinations/vault", {"type": "archive"})
    page = visitor.open(build_agent_path("conv"))
    visitor.click_button("Delete")
    expect(page.get_by_role("dialog")).to_contain_text("Its archive copies")
