"""An admin sets up an alert."""

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver
from tests.support.spans import build_simple_turn


def test_alert_is_set_up_and_tested(
    server: AppHarness, visitor: DashboardPage, receiver: MockReceiver
) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    page = visitor.open("/admin/alerts")
    page.get_by_role("link", name="add a Slack or webhook destination").click()
    visitor.click_button("Add a destination")
    page.get_by_label("Name").fill("ops")
    page.get_by_label("Type").select_option("slack")
    expect(page.get_by_label("Push on a schedule")).to_be_hidden()
    page.get_by_label("URL", exact=True).fill(receiver.url)
    visitor.click_button("Save destination")
    expect(page.get_by_role("article", name="ops")).to_be_visible()
    page.get_by_role("link", name="Alerts").click()
    visitor.click_button("Add an alert")
    page.get_by_label("Name").fill("failures")
    page.get_by_label("Watch").select_option("failed")
    page.get_by_label("Above").fill("5")
    page.get_by_label("Only these turns").fill("colour=red")
    visitor.click_button("Save alert")
    expect(page.get_by_role("alert")).to_contain_text("colour")
    page.get_by_label("Only these turns").fill("tool=refund")
    visitor.click_button("Save alert")
    card = page.get_by_role("article", name="failures")
    expect(card).to_contain_text("support: failed turns > 5 over 15 min (tool=refund)")
    visitor.click_button("Send a test")
    expect(card).to_contain_text("It works.")
    assert f"<{visitor.url}/agents/support/overview|" in receiver.calls[0].json()["text"]
    visitor.click_button("Remove")
    visitor.click_button("Remove alert")
    expect(page.get_by_text("No alert is set up.")).to_be_visible()


def test_rule_form_saves_below_and_shows_configuration_errors(server, visitor, receiver):
    server.owner.send_spans(build_simple_turn().spans)
    server.owner.call("PUT", "/destinations/ops", {"type": "webhook", "url": receiver.url})
    page = visitor.open("/admin/alerts")
    visitor.click_button("Add an alert")
    page.get_by_label("Name").fill("silence")
    page.get_by_label("Agent").fill("suport")
    page.get_by_label("Watch").select_option(label="Failure rate")
    visitor.click_button("Save alert")
    expect(page.get_by_role("alert")).to_contain_text("set above, below or both")
    page.get_by_label("Above").fill("5")
    visitor.click_button("Save alert")
    expect(page.get_by_role("alert")).to_contain_text("For 5%, use 0.05")
    page.get_by_label("Watch").select_option(label="Turns")
    page.get_by_label("Above").clear()
    page.get_by_label("Below").fill("1")
    visitor.click_button("Save alert")
    card = page.get_by_role("article", name="silence")
    expect(card).to_contain_text("Misconfigured")
    expect(card.get_by_role("status")).to_contain_text("an agent named suport")

    visitor.click_button("Edit")
    expect(page.get_by_label("Below")).to_have_value("1")
    expect(page.get_by_label("Above")).to_have_value("")
    page.get_by_label("Agent").fill("support")
    visitor.click_button("Save alert")
    expect(card).to_contain_text("support: turns < 1 over 15 min")
    expect(card).not_to_contain_text("Misconfigured")
