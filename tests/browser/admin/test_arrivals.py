"""The Arrivals page, which explains why traces did not appear."""

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.services.ingest_diagnostics.test_report import build_request_trace
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn, encode_request


def test_empty_page_leads_to_cause_and_its_fix(server: AppHarness, visitor: DashboardPage) -> None:
    page = visitor.open("/")
    page.get_by_role("link", name="See what arrived").click()
    expect(page.get_by_text("Nothing has arrived")).to_be_visible()

    server.owner.send_spans(build_request_trace("GET /<b>healthz").spans)
    server.owner.send_spans(encode_request(build_simple_turn(None).spans, "shop", "langfuse-sdk"))
    server.owner.request("POST", "/v1/traces", content=b"text")
    visitor.click_button("Refresh")
    expect(page.get_by_text("support · GET /<b>healthz")).to_be_visible()
    expect(page.get_by_text("Fix for Langfuse")).to_contain_text("propagate_attributes")
    expect(page.get_by_role("region", name="Rejected")).to_contain_text("Content-Type")
    page.get_by_role("link", name="Open the latest").click()
    expect(page.get_by_text("Where is my order?").first).to_be_visible()
