"""What-if runs in a fork: consent, approvals and the comparison."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pytest
from playwright.sync_api import Locator, expect

from tests.browser.dashboard_page import DashboardPage
from tests.browser.forks.test_demo_scenarios import get_comparison_cells
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply, ReceivedRequest
from tests.support.waiting import wait_until
from tests.support.what_if import SETTINGS_PATH, connect_webhook, mark_safe, start_what_if
from turnlog.recorder import ForkMessage, Hit, Recorder, ToolRefused

QUESTION = "Can I return it?"


class Agent:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.heard = recorder, list[ForkMessage]()
        self.policy, self.state, self.answer = "Return within 30 days.", "packed", "Yes."
        self.tools: list[str] = []

    def __call__(self, message: ForkMessage) -> None:
        self.heard.append(message)
        self.run(message.text)

    def run(self, text: str = QUESTION) -> None:
        with self.recorder.turn("conv", text) as turn:
            with self.recorder.retrieval(text) as search:
                search.hits = [Hit(self.policy, "returns.md", "doc_1", 4, 0.9)]
            for name in self.tools:
                self.call(name)
            turn.output = self.answer

    def call(self, name: str) -> None:
        if name == "track":
            self.recorder.guarded(lambda: self.state, name=name)()
            return
        with suppress(ToolRefused), self.recorder.tool(name, {"order": "A-1"}) as call:
            call.output = {"state": self.state}


@pytest.fixture
def agent(server: AppHarness, receiver: MockReceiver) -> Iterator[Agent]:
    with Recorder("support", url=server.url, key=server.owner.key, flush_seconds=60) as recorder:
        created = Agent(recorder)
        connect_webhook(server.owner, receiver, created)
        yield created


def fork_from_first_turn(visitor: DashboardPage) -> None:
    visitor.open_debug_view()
    visitor.click_button("Fork from here", visitor.open_card(0))


def run_and_get_card(visitor: DashboardPage, button: str, index: int) -> Locator:
    visitor.click_button(button)
    expect(visitor.get_card(index)).to_have_attribute("data-status", "succeeded")
    return visitor.get_card(index)


def confirm_dialog(visitor: DashboardPage, title: str, button: str) -> None:
    dialog = visitor.page.get_by_role("dialog", name=title)
    expect(dialog).to_be_visible()
    visitor.page.wait_for_timeout(650)  # an earlier click is ignored as part of a double-click
    dialog.get_by_role("button", name=button).click()


def test_each_question_requires_consent(
    server: AppHarness, visitor: DashboardPage, agent: Agent
) -> None:
    agent.run()
    calls = [{"tool": "send_mail"}, {"tool": "look_up"}]
    server.owner.call("POST", "/agents/support/conversations/other/turns", {"tool_calls": calls})
    fork_from_first_turn(visitor)
    visitor.click_button("Run what-if")
    title = "Some tools may run for real"
    dialog = visitor.page.get_by_role("dialog", name=title)
    expect(dialog.get_by_role("code")).to_have_text(["look_up", "send_mail"])
    confirm_dialog(visitor, title, "always run for real: look_up")
    confirm_dialog(visitor, "Mark look_up as safe?", "Cancel")
    assert server.owner.get(SETTINGS_PATH)["tools"] == {}
    confirm_dialog(visitor, title, "always run for real: look_up")
    confirm_dialog(visitor, "Mark look_up as safe?", "Always run for real")
    expect(dialog).to_contain_text("Marked as safe")
    visitor.page.keyboard.press("Escape")
    expect(visitor.page.locator("[aria-busy]")).to_have_count(0)

    for index in range(2):
        visitor.page.wait_for_timeout(650)
        visitor.click_button("Run what-if")
        expect(dialog.get_by_role("code")).to_have_text(["send_mail"])
        assert len(agent.heard) == index
        confirm_dialog(visitor, title, "Run anyway")
        expect(visitor.get_card(index)).to_have_attribute("data-status", "succeeded")


def test_mark_safe_loses_to_concurrent_reject(
    server: AppHarness, visitor: DashboardPage, agent: Agent
) -> None:
    agent.tools = ["refund"]
    agent.run()
    run = start_what_if(server.owner, QUESTION)
    run.wait_for_approval()
    page = visitor.open("/inbox")
    visitor.click_button("Approve and mark as safe")
    expect(page.get_by_role("dialog")).to_contain_text("refund will really run")
    run.decide_approval("reject")
    confirm_dialog(visitor, "Mark refund as safe?", "Always run for real")
    expect(page.get_by_text("already rejected")).to_be_visible()
    assert server.owner.get(SETTINGS_PATH)["tools"] == {}


def test_gate_is_offered_only_where_honored(
    server: AppHarness, visitor: DashboardPage, agent: Agent
) -> None:
    agent.tools = ["track", "refund"]
    agent.run()
    page = visitor.open_debug_view()
    visitor.open_card(0)
    expect(page.get_by_role("button", name="Require approval for track")).to_be_visible()
    expect(page.get_by_role("button", name="Require approval for refund")).to_have_count(0)

    server.owner.call("PATCH", SETTINGS_PATH, {"tools": {"refund": {"price_cents": 1}}})
    visitor.open("/agents/support/configure")
    gate = page.get_by_role("checkbox", name="Needs approval")
    expect(gate).to_be_disabled()
    page.get_by_role("textbox", name="Tool").fill("track")
    expect(gate).to_be_enabled()


def test_settings_page_confirms_mark_safe(
    server: AppHarness, visitor: DashboardPage, agent: Agent
) -> None:
    page = visitor.open("/agents/support/configure")
    page.get_by_role("textbox", name="Tool name").fill("refund")
    page.get_by_role("checkbox", name="Safe in what-if runs").check()
    visitor.click_button("Save tools")
    expect(page.get_by_role("dialog")).to_contain_text("refund will really run")
    assert server.owner.get(SETTINGS_PATH)["tools"] == {}
    confirm_dialog(visitor, "Mark refund as safe?", "Always run for real")
    assert wait_until(lambda: server.owner.get(SETTINGS_PATH)["tools"])["refund"]["safe_in_what_if"]


@pytest.mark.parametrize("place", ["inbox", "debug view"])
def test_what_if_request_is_marked_and_its_tool_can_be_marked_safe(
    server: AppHarness, visitor: DashboardPage, agent: Agent, place: str
) -> None:
    agent.tools = ["refund"]
    agent.run()
    run = start_what_if(server.owner, QUESTION)
    run.wait_for_approval()
    server.owner.call(
        "POST", "/agents/support/conversations/other/approvals", {"turn_id": "t", "tool": "refund"}
    )
    page = (
        visitor.open("/inbox")
        if place == "inbox"
        else visitor.open_debug_view(run.fork_id, f"?turn={run.turn_id}")
    )
    expect(page.get_by_text("What-if run", exact=True)).to_have_count(1)
    visitor.click_button("Approve and mark as safe")
    confirm_dialog(visitor, "Mark refund as safe?", "Always run for real")
    assert run.wait_for_end()["tool_calls"][0]["status"] == "ok"
    assert (
        start_what_if(server.owner, QUESTION).wait_for_end()["tool_calls"][0]["approval_id"] is None
    )

    visitor.open("/agents/support/configure")
    page.get_by_role("checkbox", name="Safe in what-if runs").uncheck()
    visitor.click_button("Save tools")
    wait_until(
        lambda: not server.owner.get(SETTINGS_PATH)["tools"]["refund"].get("safe_in_what_if")
    )


@pytest.mark.parametrize("change", ["nothing", "chunk", "output", "rejected"])
def test_comparison_sees_change_under_same_name(
    server: AppHarness, visitor: DashboardPage, agent: Agent, change: str
) -> None:
    agent.tools = ["track", "look_up"]
    agent.run()
    if change != "rejected":
        mark_safe(server.owner, "look_up")
    agent.policy = "Return within 14 days." if change == "chunk" else agent.policy
    agent.state = "sent" if change == "output" else agent.state
    run = start_what_if(server.owner, QUESTION)
    run.decide_approval("reject") if change == "rejected" else run.wait_for_end()

    visitor.open_debug_view(run.fork_id, f"?turn={run.turn_id}")
    expected: dict[str, Any] = {
        "Chunks": ["returns.md", "returns.md", "Same"],
        "Tools": ["track", "From the recording", "Same"],
    }
    expected |= {
        "chunk": {"Chunks": ["30 days", "14 days", "Changed"]},
        "output": {"Tools": ["packed", "sent", "Changed"]},
        "rejected": {"Tools": ["packed", "Rejected", "Changed"]},
    }.get(change, {})
    for row_name, cells in expected.items():
        expect(get_comparison_cells(visitor.get_card(0), row_name)).to_contain_text(cells)
    expect(visitor.get_card(0).locator(".call").first).to_contain_text("From the recording")


def test_new_run_omits_history_and_follow_up_keeps_it(visitor: DashboardPage, agent: Agent) -> None:
    agent.run()
    fork_from_first_turn(visitor)
    expect(visitor.page.get_by_role("button", name="Follow up")).to_be_hidden()
    run_and_get_card(visitor, "Run what-if", 0)
    visitor.page.get_by_label("Question").fill("May I send it back?")
    run_and_get_card(visitor, "Run what-if", 1)
    visitor.page.wait_for_timeout(650)
    run_and_get_card(visitor, "Follow up", 2)
    assert [len(message.history) for message in agent.heard] == [0, 0, 4]


@pytest.mark.parametrize("button", ["Fork conversation", "Fork from here"])
def test_original_stays_same_after_visit_to_transcript(
    visitor: DashboardPage, agent: Agent, button: str
) -> None:
    for question in (QUESTION, "Other", QUESTION):
        agent.run(question)
    page = visitor.open_debug_view()
    expect(visitor.open_card(0)).to_contain_text("returns.md")
    visitor.click_button(button)
    if button == "Fork from here":
        page.get_by_label("Question").fill("Other")
    index = 3 if button == "Fork conversation" else 0
    run_and_get_card(visitor, "Run what-if", index)
    page.get_by_role("link", name="Transcript").click()
    page.get_by_role("link", name="Debug", exact=True).click()
    expect(visitor.get_card(index)).to_be_visible()
    page.goto(page.url.partition("?")[0] + f"?index={index}")
    expect(visitor.get_card(index).get_by_role("link", name="Original, turn 0")).to_be_visible()
    assert agent.heard[0].history == []


def test_webhook_error_is_shown_until_agent_answers(
    visitor: DashboardPage, agent: Agent, receiver: MockReceiver
) -> None:
    agent.answer = "A long answer. " * 200
    agent.run()
    fork_from_first_turn(visitor)
    first = run_and_get_card(visitor, "Run what-if", 0)
    deliver, timed_out = receiver.reply, threading.Event()

    def block_request(call: ReceivedRequest) -> MockReply:
        timed_out.wait(60)
        return MockReply(None)

    receiver.reply = block_request
    visitor.click_button("Run what-if")
    expect(visitor.get_card(1)).to_have_attribute("data-status", "running")
    timed_out.set()
    failure = visitor.page.locator("form.ask").get_by_role("alert")
    expect(failure).to_contain_text("The agent's webhook failed")
    expect(visitor.cards).to_have_count(1)
    expect(failure).to_be_in_viewport(ratio=1)
    expect(first.get_by_role("region", name="What changed")).to_be_hidden()

    deliver(receiver.calls[-1])
    expect(get_comparison_cells(visitor.get_card(1), "Answer").last).to_have_text("Same")
    expect(failure).to_be_hidden()
