"""Tests verifying the fix of a problem with a replay."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import Locator, Page, expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.incidents import send_traces
from tests.support.policy_agent import REPLAYS_PATH, PolicyAgent, build_policy_turn
from tests.support.process import run_turnlog
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver
from tests.support.spans import TraceBuilder
from tests.support.waiting import wait_until
from turnlog.demo.run import run_demo, send_week

SEARCH_PATH = "/agents/support/search?finding=conflicting_sources"


def get_case_rows(page: Page, status: str) -> Locator:
    return page.locator(f".replay-cases tbody[data-status={status}]")


def test_demo_goes_from_its_problem_to_replay_that_passes(
    server: AppHarness, visitor: DashboardPage, tmp_path: Path
) -> None:
    agent_key, file = server.create_client("agent").key, tmp_path / "cases.jsonl"

    def run_file() -> int:
        return run_turnlog("replay", file, "--agent", demo.agent_id, client=server.owner).returncode

    send_week(server.url, agent_key)
    with run_demo(server.url, server.owner.key, agent_key) as demo:
        wait_until(lambda: not server.owner.get(f"/agents/{demo.agent_id}/problems")["pending"])
        page = visitor.open(demo.overview_path)
        page.get_by_role("link", name=re.compile("returns-policy.pdf")).first.click()
        visitor.click_button("Replay these turns")
        dialog = page.get_by_role("dialog")
        dialog.get_by_label("Max turns").fill("12")
        expect(dialog).to_contain_text(re.compile(r"12 of \d+.*About"))
        with page.expect_download() as saving:
            visitor.click_button("Save as test cases")
        saving.value.save_as(file)
        visitor.click_button("Close")
        assert run_file() == 1

        page.get_by_role("region", name="Examples").get_by_role("link").first.click()
        with page.expect_popup() as opened:
            page.get_by_role("link", name="Open in knowledge base").first.click()
        opened.value.get_by_label("Tag").fill("policy-2024-deprecated")
        opened.value.get_by_role("button", name="Save tag").click()
        expect(opened.value.get_by_role("status")).to_contain_text("Saved")
        opened.value.close()

        page.go_back()
        visitor.click_button("Replay these turns")
        dialog.get_by_label("Max turns").fill("12")
        visitor.click_button("Replay 12 turns")
        summary = page.get_by_role("list", name="Summary")
        expect(summary).to_contain_text(
            re.compile(r"^(\d+) of \1 are no longer based on returns-policy")
        )
        expect(get_case_rows(page, "passed")).to_have_count(12)
        expect(get_case_rows(page, "passed").first.locator("td.of-answer")).to_contain_text(
            ["30 days", "14 days"]
        )

        get_case_rows(page, "passed").first.get_by_role("link").click()
        expect(page.get_by_role("region", name="What changed")).to_contain_text("14 days")
        assert run_file() == 0
        assert demo.executions["issue_refund"] == 0
        assert not server.owner.get("/approvals", status="approved")["approvals"]


@pytest.fixture
def agent(server: AppHarness, receiver: MockReceiver) -> PolicyAgent:
    send_traces(
        server.owner,
        [build_policy_turn(TraceBuilder(f"c{n}", n), is_fixed=False) for n in range(6)],
    )
    return PolicyAgent(server, receiver)


def test_double_click_starts_one_replay_and_back_returns_to_search(
    server: AppHarness, agent: PolicyAgent, visitor: DashboardPage
) -> None:
    page = visitor.open(SEARCH_PATH)
    page.get_by_role("button", name="Replay these turns").dblclick()
    page.get_by_label("Answer must contain").fill("<b>14 days</b>")
    page.wait_for_timeout(650)
    page.get_by_role("button", name="Replay 6 turns").dblclick()

    expect(get_case_rows(page, "failed")).to_have_count(6)
    expect(page.get_by_role("list", name="Summary")).to_contain_text(
        "0 of 6 now say “<b>14 days</b>”"
    )
    assert len(server.owner.get(REPLAYS_PATH)["replays"]) == 1
    page.go_back()
    expect(page.get_by_role("region", name="Matches")).to_contain_text("6 turns")
    page.get_by_role("link", name="Replays").click()
    expect(page.get_by_role("row", name="6 turns with finding")).to_contain_text("0 of 6 passed")


def test_unguarded_tool_requires_confirmation(
    server: AppHarness, agent: PolicyAgent, visitor: DashboardPage
) -> None:
    trace = TraceBuilder("refund", 30)
    trace.add_tool_call("issue_refund")
    send_traces(server.owner, [build_policy_turn(trace, is_fixed=False)])
    page = visitor.open(SEARCH_PATH)
    visitor.click_button("Replay these turns")
    expect(page.get_by_role("dialog")).to_contain_text("issue_refund")
    visitor.click_button("Replay 7 turns")
    page.wait_for_timeout(300)
    assert server.owner.get(REPLAYS_PATH)["replays"] == []

    page.get_by_label("Let them run for real").check()
    visitor.click_button("Replay 7 turns")
    expect(get_case_rows(page, "failed")).to_have_count(7)


def test_progress_shows_and_another_operators_cancel_reaches_open_page(
    server: AppHarness, agent: PolicyAgent, visitor: DashboardPage
) -> None:
    blocked_runs = []
    agent.run = lambda *request: blocked_runs.append(request)
    agent.is_fixed = True
    page = visitor.open(SEARCH_PATH)
    visitor.click_button("Replay these turns")
    page.get_by_label("Concurrency").fill("2")
    visitor.click_button("Replay 6 turns")
    expect(get_case_rows(page, "running")).to_have_count(2)
    agent.answer_message(*wait_until(lambda: blocked_runs)[0])
    expect(page.locator(".progress")).to_contain_text("1 passed · 2 running · 3 not started")

    server.owner.call("POST", f"/replays/{page.url.rpartition('/')[2]}/cancel")
    expect(page.get_by_role("button", name="Cancel")).to_be_hidden()
    for request in wait_until(lambda: len(blocked_runs) == 3 and blocked_runs)[1:]:
        agent.answer_message(*request)
    expect(page.locator(".progress")).to_contain_text("3 passed · 3 cancelled")
    page.reload()
    expect(get_case_rows(page, "passed")).to_have_count(3)

    agent.run = agent.answer_message
    visitor.click_button("Run again")
    visitor.click_button("Replay 6 turns")
    expect(get_case_rows(page, "passed")).to_have_count(6)
    get_case_rows(page, "passed").first.get_by_role("link").click()
    page.get_by_role("link", name="Part of a replay").click()
    page.get_by_label("Cases to show").select_option("Not passed")
    expect(page.get_by_text("No case to show.")).to_be_visible()


def test_score_and_pattern_checks_are_set_shown_and_kept_for_another_run(server, agent, visitor):
    rule = {"type": "rule", "checks": {"contains": ["14 days"]}}
    server.owner.call("PUT", "/agents/support/evaluators/current_policy", rule)
    agent.is_fixed = True
    page = visitor.open(SEARCH_PATH)
    visitor.click_button("Replay these turns")
    page.get_by_label("Min current_policy score").fill("0.5")
    visitor.click_button("More checks")
    page.get_by_label("Answer must match").fill("(")
    page.get_by_label("JSON schema").fill("{")
    visitor.click_button("Replay 6 turns")
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    page.get_by_label("JSON schema").clear()
    visitor.click_button("Replay 6 turns")
    expect(page.get_by_role("alert")).to_contain_text("Answer must match")
    page.get_by_label("Answer must match").fill(r"\d+ days")
    visitor.click_button("Replay 6 turns")

    expect(get_case_rows(page, "passed")).to_have_count(6)
    results = get_case_rows(page, "passed").first.locator(".results")
    expect(results).to_contain_text("current_policy score is 1")
    expect(results).to_contain_text(r"matches /\d+ days/")
    visitor.click_button("Run again")
    expect(page.get_by_label("Min current_policy score")).to_have_value("0.5")
    expect(page.get_by_label("Answer must match")).to_have_value(r"\d+ days")
