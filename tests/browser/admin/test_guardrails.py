"""The Guardrails page under concurrent edits, and an explanation after a reload."""

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn


def test_stale_page_keeps_rules_added_concurrently(
    server: AppHarness, visitor: DashboardPage
) -> None:
    server.owner.call("PUT", "/guardrails", {"keys": ["old"], "allow": ["two\nlines"]})
    page = visitor.open("/admin/guardrails")
    page.get_by_label("Secret key names").fill("mine ")
    since = {"keys": ["old", "theirs"], "patterns": ["A-1"], "allow": ["two\nlines"], "pii": True}
    server.owner.call("PUT", "/guardrails", since)
    page.get_by_role("button", name="Save guardrails").dblclick()

    expect(page.get_by_label("Secret key names")).to_have_value("theirs\nmine")
    expect(page.get_by_label("Remove personal data")).to_be_checked()
    saved = since | {"keys": ["theirs", "mine"], "mask_at_ingest": False}
    assert server.owner.get("/guardrails") == saved


def test_edit_of_concurrently_changed_rule_is_rejected(
    server: AppHarness, visitor: DashboardPage
) -> None:
    server.owner.call("PUT", "/guardrails", {"patterns": ["A-1"]})
    page = visitor.open("/admin/guardrails")
    page.get_by_label("Patterns").fill("A-2")
    server.owner.call("PUT", "/guardrails", {"patterns": ["A-3"]})
    visitor.click_button("Save guardrails")

    expect(page.get_by_role("alert")).to_contain_text("Someone else has changed")
    expect(page.get_by_label("Patterns")).to_have_value("A-2")
    assert server.owner.get("/guardrails")["patterns"] == ["A-3"]


def test_new_rule_is_previewed_before_it_is_saved(
    server: AppHarness, visitor: DashboardPage
) -> None:
    trace = build_simple_turn()
    trace.add_tool_call(arguments={"voucher": "<b>VCH-991</b>"})
    server.owner.send_spans(trace.spans)
    page = visitor.open("/admin/guardrails")
    preview = page.get_by_role("region", name="Preview")

    page.get_by_label("Patterns").fill(r"VCH-\d+ ")
    expect(preview).to_contain_text("ends with white space")
    visitor.click_button("Save guardrails")
    expect(page.get_by_role("alert")).to_contain_text("ends with white space")
    page.get_by_label("Patterns").fill("ACME")
    expect(preview).to_contain_text("Removes nothing more")
    page.get_by_label("Patterns").fill(r"<b>VCH-\d+")
    expect(preview).to_contain_text("<b>VCH-991 in 1 turn")
    assert server.owner.get("/guardrails")["patterns"] == []


def test_explanation_is_still_there_after_reload(
    server: AppHarness, visitor: DashboardPage
) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    page = visitor.open_debug_view()
    visitor.click_button("Explain this run", visitor.open_card(0))
    explanation = page.get_by_role("region", name="Explanation")
    expect(explanation).to_contain_text("Written by rules")
    page.reload()
    expect(explanation).to_contain_text("Written by rules")
