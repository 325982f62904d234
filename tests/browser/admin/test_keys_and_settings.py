import re

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.client import ApiClient, build_agent_path
from tests.support.product import AppHarness
from tests.support.receiver import MockReply, run_receiver
from tests.support.spans import TraceBuilder, build_simple_turn


def test_invalid_setting_shows_error_at_its_field(
    server: AppHarness, visitor: DashboardPage
) -> None:
    page = visitor.open("/agents/support/configure")
    pattern, price = page.get_by_label("Link pattern"), page.get_by_label("Price per call")
    pattern.fill("javascript:alert({documentId})")
    visitor.click_button("Save link pattern")
    expect(pattern).to_have_accessible_error_message(re.compile("http or https"))
    pattern.clear()

    page.get_by_label("Tool name").fill("web.search")
    for wrong in ("-1", "three"):
        price.fill(wrong)
        visitor.click_button("Save tools")
        expect(price).to_have_accessible_error_message(re.compile(r"^Price per call \(¢\): enter"))
    price.fill("3.3")
    page.get_by_label("Needs approval").check()
    visitor.click_button("Save tools")
    expect(page.get_by_text("Saved.")).to_be_visible()
    tools = server.owner.get("/agents/support/settings")["tools"]
    assert tools == {"web.search": {"price_cents": 3.3, "requires_approval": True}}

    visitor.click_button("Remove this tool")
    with page.expect_response("**/settings"):
        visitor.click_button("Save tools")
    assert server.owner.get("/agents/support/settings")["tools"] == {}


def test_unpriced_model_leads_to_its_price(server: AppHarness, visitor: DashboardPage) -> None:
    trace = TraceBuilder()
    trace.add_model_call(name="house-model")
    trace.add_agent()
    server.owner.send_spans(trace.spans)
    page = visitor.open_debug_view()
    expect(visitor.get_card(0).locator(".cost")).to_have_text("no price")

    page.get_by_role("link", name="Set a price").click()
    page.get_by_label("Input", exact=True).fill("10")
    page.get_by_label("Output").fill("20")
    visitor.click_button("Save models")
    expect(page.get_by_text("Saved.")).to_be_visible()
    page.go_back()
    expect(visitor.get_card(0).locator(".cost")).to_have_text("1.20¢")


def test_fork_page_reports_missing_webhook_configuration(
    server: AppHarness, visitor: DashboardPage
) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    page = visitor.open_debug_view()
    visitor.click_button("Fork conversation")
    page.get_by_role("link", name="the agent's settings").click()

    with run_receiver() as agent:
        agent.set_replies(MockReply(500, b"out of order"))
        page.get_by_label("Webhook URL").fill(agent.url)
        visitor.click_button("Save webhook")
        expect(page.get_by_role("note")).to_contain_text("whsec_")
        page.go_back()
        page.get_by_label("Question").fill("And now?")
        visitor.click_button("Run what-if")
        expect(page.get_by_role("alert")).to_contain_text("out of order")
    expect(visitor.cards).to_have_count(0)


def test_key_is_created_revoked_and_audited(server: AppHarness, visitor: DashboardPage) -> None:
    page = visitor.open("/admin/keys")
    page.get_by_label("Name").fill("Maria")
    page.get_by_label("Role").select_option("developer")
    visitor.click_button("Create key")
    maria = ApiClient(server.http, page.get_by_role("note").locator("pre").inner_text())
    assert maria.get("/me")["role"] == "developer"

    visitor.click_button("Revoke Maria")
    visitor.click_button("Revoke key")
    expect(page.get_by_text("Maria was revoked.")).to_be_visible()
    assert maria.request("GET", "/me").status_code == 401

    page.get_by_role("link", name="Audit log").click()
    expect(page.locator("tbody code")).to_have_text(["key.revoke", "key.create", "key.create"])


def test_audit_log_names_key_that_acted(server: AppHarness, visitor: DashboardPage) -> None:
    created = server.owner.call("POST", "/keys", {"role": "admin", "name": "Maria"})
    ApiClient(server.http, created["key"]).call("PATCH", "/agents/support/settings", {"tools": {}})

    page = visitor.open("/admin/audit")
    expect(page.get_by_role("row", name="settings.update")).to_contain_text("Maria")


def test_conversation_is_found_read_and_deleted(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.send_spans(build_simple_turn("kept").spans)
    server.owner.send_spans(build_simple_turn("doomed", attributes={"user.id": "maria"}).spans)
    page = visitor.open("/agents/support")
    page.get_by_role("searchbox").fill("MARI")
    expect(page.locator("tbody a")).to_have_text(["doomed"])

    visitor.open(build_agent_path("doomed"))
    page.get_by_role("link", name="Debug turn 0").click()
    expect(visitor.get_card(0)).to_contain_text("On its way.")
    page.go_back()
    visitor.click_button("Delete")
    visitor.click_button("Delete conversation")
    expect(page.locator("tbody a")).to_have_text(["kept"])
