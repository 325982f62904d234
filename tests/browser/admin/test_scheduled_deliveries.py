"""A scheduled delivery may cover many turns."""

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.client import build_conversation_path
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply
from tests.support.spans import build_simple_turn
from tests.support.waiting import wait_until


def test_scheduled_delivery_shows_turn_count_and_retries_after_deletion(
    server: AppHarness, visitor: DashboardPage, receiver: MockReceiver
) -> None:
    server.deployment.settings.push_quiet_seconds = 0
    receiver.set_replies(MockReply(403, b"wrong project"))
    otlp = {"type": "otlp", "url": receiver.url, "scheduled": True}
    server.owner.call("PUT", "/destinations/out", otlp)
    server.owner.send_spans(
        [span for number in range(3) for span in build_simple_turn(f"c{number}").spans]
    )
    (failed,) = wait_until(lambda: server.owner.get("/deliveries", status="failed")["deliveries"])
    server.owner.call("DELETE", build_conversation_path(failed["conversation_id"]))
    row = visitor.open("/admin/destinations").locator("tbody tr")
    expect(row).to_contain_text("and 2 more turns")
    receiver.set_replies(MockReply())
    row.get_by_role("button", name="Retry").click()
    expect(row).to_contain_text("Scheduled · 2 turns")
