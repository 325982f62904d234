"""The inbox, gates and forks update when their data changes outside the open page."""

import pytest
from playwright.sync_api import expect

from tests.browser.approvals.test_decisions import (
    PAGE_PATHS,
    get_approve_buttons,
    open_two_refunds,
    request_approval,
)
from tests.support.client import build_agent_path, build_conversation_path
from tests.support.spans import build_simple_turn
from tests.support.what_if import SETTINGS_PATH


def test_disconnected_inbox_does_not_claim_to_be_empty(server, visitor):
    server.owner.send_spans((trace := build_simple_turn()).spans)
    page = visitor.open("/inbox")
    empty_heading = page.get_by_role("heading", name="Nothing is waiting")
    expect(empty_heading).to_be_visible()

    page.context.set_offline(True)
    request_approval(server, trace.id, 5)
    expect(page.get_by_text("Calls may be waiting for approval.")).to_be_visible()
    expect(empty_heading).to_be_hidden()
    expect(page.get_by_text("0 waiting")).to_be_hidden()

    page.context.set_offline(False)
    expect(get_approve_buttons(page)).to_have_count(1)


def test_inbox_badge_counts_new_approval(server, visitor):
    server.owner.send_spans((trace := build_simple_turn()).spans)
    with visitor.page.expect_response("**/approvals?*"):
        page = visitor.open("/admin/keys")
    request_approval(server, trace.id, 5)
    expect(page.get_by_role("link", name="Inbox 1 pending")).to_be_visible()


def test_clear_decided_keeps_pending_card_and_its_reason(server, visitor):
    page, _ = open_two_refunds(server, visitor, "/inbox")
    page.get_by_label("Reason").last.fill("Too large")
    get_approve_buttons(page).first.click()
    visitor.click_button("Clear decided")
    expect(page.get_by_role("article")).to_have_count(1)
    expect(page.get_by_label("Reason")).to_have_value("Too large")


@pytest.mark.parametrize("path", PAGE_PATHS)
def test_deleting_conversation_removes_approve(server, visitor, path):
    page, _ = open_two_refunds(server, visitor, path)
    server.owner.request("DELETE", build_conversation_path("conv")).raise_for_status()
    expect(get_approve_buttons(page)).to_have_count(0)
    expect(page.get_by_role("main")).to_contain_text("deleted", ignore_case=True)


def test_gate_button_follows_settings_change(server, visitor):
    def set_gate(is_gated):
        server.owner.call(
            "PATCH", SETTINGS_PATH, {"tools": {"refund": {"requires_approval": is_gated}}}
        )

    body = {"tool_calls": [{"tool": "refund"}]}
    server.owner.call("POST", f"{build_agent_path('conv')}/turns", body)
    set_gate(True)
    visitor.open_debug_view()
    button = visitor.open_card(0).get_by_role("button", name="Stop requiring approval for refund")
    expect(button).to_be_visible()
    set_gate(False)
    expect(button).to_be_hidden()
    set_gate(True)
    expect(button).to_be_visible()


@pytest.mark.parametrize("view", ["fork", "replay dialog"])
def test_no_webhook_notice_follows_settings_change(server, receiver, visitor, view):
    server.owner.send_spans(build_simple_turn().spans)
    if view == "fork":
        fork = server.owner.call("POST", f"{build_conversation_path('conv')}/fork")["conversation"]
        field = visitor.open_debug_view(fork["id"]).get_by_label("Question")
    else:
        field = visitor.open("/agents/support/search").get_by_label("Answer must contain")
        visitor.click_button("Replay these turns")
    field.fill("Typed text")
    notice = visitor.page.get_by_text("This agent has no webhook")
    expect(notice).to_be_visible()

    server.owner.call("PATCH", SETTINGS_PATH, {"webhook_url": receiver.url})
    expect(notice).to_be_hidden()
    expect(field).to_have_value("Typed text")
