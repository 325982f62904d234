"""Explanations, guardrails, exports and pushes."""

import json
from pathlib import Path

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.product import AppHarness
from tests.support.receiver import MockReply, run_receiver
from tests.support.spans import TraceBuilder, build_simple_turn

PASSWORD = "otter-41-brook"


def send_failed_login(server: AppHarness) -> TraceBuilder:
    trace = TraceBuilder()
    trace.add_model_call()
    arguments = {"user": "maria", "password": PASSWORD, "locker": "north (7)"}
    trace.add_tool_call("log_in", arguments=arguments, error="401 Unauthorized")
    trace.add_agent(answer=None, error="401 Unauthorized")
    server.owner.send_spans(trace.spans)
    return trace


def test_failed_turn_leads_with_explanation_that_links_its_steps(
    server: AppHarness, visitor: DashboardPage
) -> None:
    send_failed_login(server)
    page = visitor.open_debug_view()
    visitor.click_button("Explain this run", visitor.open_card(0).locator(".failure"))

    explanation = page.get_by_role("region", name="Explanation")
    expect(explanation).to_contain_text("log_in")
    expect(explanation).to_contain_text("Written by rules")
    expect(explanation).not_to_contain_text(PASSWORD)
    explanation.get_by_role("link", name="execute_tool log_in").click()
    expect(page.locator(".step-detail")).to_contain_text("401 Unauthorized")


def test_explanation_names_model_that_wrote_it(server: AppHarness, visitor: DashboardPage) -> None:
    send_failed_login(server)
    explanation_fields = {
        "summary": "<b>It was locked out.</b>",
        "diagnosis": "x",
        "suggested_fix": "y",
    }
    message = {"content": json.dumps({**explanation_fields, "step_ids": []})}
    with run_receiver() as model:
        model.set_replies(MockReply(body=json.dumps({"choices": [{"message": message}]}).encode()))
        settings = server.deployment.settings
        settings.llm_model, settings.llm_base_url = "narrator-1", model.url
        page = visitor.open_debug_view()
        visitor.click_button("Explain this run", visitor.open_card(0))

        explanation = page.get_by_role("region", name="Explanation")
        expect(explanation).to_contain_text(explanation_fields["summary"])
        expect(explanation).to_contain_text("Written by narrator-1")


def test_rule_added_in_redaction_check_takes_effect(
    server: AppHarness, visitor: DashboardPage
) -> None:
    send_failed_login(server)
    page = visitor.open_debug_view()
    visitor.click_button("Preview redactions", visitor.open_card(0))
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text('"password": "[redacted: ')
    expect(dialog).to_contain_text("north (7)")
    expect(dialog).not_to_contain_text(PASSWORD)

    dialog.get_by_label("Rule").fill("north (7)")
    visitor.click_button("Add rule")
    expect(dialog).to_contain_text('"locker": "[redacted: ')

    dialog.get_by_role("link", name="All guardrails").click()
    expect(page.get_by_label("Patterns")).to_have_value(r"north \(7\)")
    page.get_by_label("Patterns").fill("(unclosed")
    visitor.click_button("Save guardrails")
    expect(page.get_by_label("Patterns")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Patterns").fill("")
    page.get_by_label("Secret key names").fill("locker\nroom")
    page.get_by_label("Remove personal data").check()
    visitor.click_button("Save guardrails")
    expect(page.get_by_text("Saved.")).to_be_visible()
    rules = server.owner.get("/guardrails")
    assert (rules["keys"], rules["patterns"], rules["pii"]) == (["locker", "room"], [], True)


def test_exports_download_scrubbed(server: AppHarness, visitor: DashboardPage) -> None:
    trace = send_failed_login(server)
    page = visitor.open_debug_view()

    def download(menu: str, item: str) -> str:
        page.get_by_text(menu, exact=True).click()
        with page.expect_download() as started:
            page.get_by_role("button", name=item).click()
        return Path(started.value.path()).read_text()

    exported = download("Export", "JSON that imports back")
    assert [turn["id"] for turn in json.loads(exported)["turns"]] == [trace.id]
    assert PASSWORD not in exported
    assert PASSWORD in download("Export", "Unscrubbed trace")

    page.get_by_role("link", name="Transcript").click()
    transcript = download("Export conversation", "Markdown")
    assert "Where is my order?" in transcript
    assert "log_in" not in transcript


def test_destination_is_set_up_tested_and_pushed_to(
    server: AppHarness, visitor: DashboardPage
) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    with run_receiver() as receiver:
        page = visitor.open("/admin/destinations")
        visitor.click_button("Add a destination")
        page.get_by_label("Name").fill("phoenix")
        page.get_by_label("URL", exact=True).fill("ftp://127.0.0.1/")
        visitor.click_button("Save destination")
        expect(page.get_by_label("URL", exact=True)).to_have_attribute("aria-invalid", "true")
        page.get_by_label("URL", exact=True).fill(f"{receiver.url}/v1/traces")
        page.get_by_label("Headers").fill("X-Team: a:b")
        visitor.click_button("Save destination")
        visitor.click_button("Test")
        expect(page.get_by_text("It works.")).to_be_visible()

        visitor.open_debug_view()
        visitor.click_button("Push")
        dialog = page.get_by_role("dialog")
        visitor.click_button("Push", dialog)
        expect(dialog).to_contain_text("Delivered 1 turn to phoenix.")
        assert (len(receiver.get_spans()), receiver.calls[-1].headers["x-team"]) == (2, "a:b")

        receiver.set_replies(MockReply(403, b"wrong project"))
        visitor.click_button("Push", dialog)
        expect(dialog.get_by_role("alert")).to_contain_text("wrong project")
        dialog.get_by_role("link", name="All deliveries").click()
        expect(page.locator("tbody tr")).to_contain_text(["wrong project", "Delivered"])
