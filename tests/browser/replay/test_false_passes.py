"""The dashboard shows a pass or an empty inbox only if the data confirms it."""

from playwright.sync_api import expect

from tests.support.client import build_conversation_path
from tests.support.incidents import send_traces
from tests.support.policy_agent import (
    QUESTION,
    REPLAYS_PATH,
    PolicyAgent,
    build_policy_turn,
    wait_for_replay,
)
from tests.support.receiver import MockReply
from tests.support.spans import TraceBuilder, build_paused_turn


def open_replay(server, visitor, **body):
    replay_id = server.owner.call("POST", REPLAYS_PATH, body)["replay"]["id"]
    wait_for_replay(server.owner, replay_id)
    return visitor.open(f"/agents/support/replay/{replay_id}")


def test_unchecked_case_is_not_shown_as_passed(server, receiver, visitor):
    PolicyAgent(server, receiver)
    page = open_replay(server, visitor, cases=[{"input": QUESTION}])
    expect(page.get_by_role("region", name="Cases")).to_contain_text("Unchecked")
    page.get_by_label("Cases to show").select_option("Not passed")
    expect(page.get_by_role("link", name=QUESTION)).to_be_visible()
    page.get_by_role("link", name="Replays").click()
    expect(page.get_by_role("row", name="1 case from a file")).to_contain_text("1 unchecked")


def test_summary_reports_lost_sources(server, receiver, visitor):
    def answer_without_sources(message, call):
        trace, root = agent.create_trace(call)
        trace.add_agent(QUESTION, "Sorry, I could not find anything.", **root)
        agent.send_trace(trace)

    send_traces(server.owner, [build_policy_turn(TraceBuilder(), is_fixed=False)])
    agent = PolicyAgent(server, receiver)
    agent.run = answer_without_sources
    page = open_replay(server, visitor, filter={"finding": "conflicting_sources"})
    expect(page.get_by_role("list", name="Summary")).to_contain_text("lost their sources")
    expect(page.get_by_role("region", name="Cases")).to_contain_text("Failed")


def test_late_step_changes_shown_result(server, receiver, visitor):
    agent = PolicyAgent(server, receiver)
    case = {"input": QUESTION, "checks": {"not_calls": ["issue_refund"]}}
    page = open_replay(server, visitor, cases=[case])
    expect(page.get_by_role("main")).to_contain_text("1 of 1 passed")

    trace, root = agent.create_trace(receiver.calls[0])
    trace.add_tool_call("issue_refund", 2000, 2100, parent=root["parent"])
    agent.send_trace(trace)
    expect(page.get_by_role("region", name="Cases")).to_contain_text("called issue_refund")
    expect(page.get_by_role("main")).to_contain_text("0 of 1 passed")


def test_replay_table_shows_question_and_changed_words(server, receiver, visitor):
    send_traces(server.owner, [build_policy_turn(TraceBuilder(), is_fixed=False)])
    PolicyAgent(server, receiver).is_fixed = True
    page = open_replay(server, visitor, filter={"finding": "conflicting_sources"})
    cases = page.get_by_role("region", name="Cases")
    expect(cases.get_by_role("link")).to_have_text(QUESTION)
    expect(cases.get_by_role("deletion")).to_have_text("30")
    expect(cases.get_by_role("insertion")).to_have_text("14")


def test_webhook_error_survives_reload(server, receiver, visitor):
    owner, agent = server.owner, PolicyAgent(server, receiver)
    agent.run = lambda message, call: MockReply(None)
    owner.send_spans(build_policy_turn(TraceBuilder(), is_fixed=False).spans)
    fork_id = owner.call("POST", f"{build_conversation_path('conv')}/fork")["conversation"]["id"]
    page = visitor.open_debug_view(fork_id)
    page.get_by_label("Question").fill(QUESTION)
    visitor.click_button("Run what-if")
    error = page.get_by_role("alert").filter(has_text="webhook failed")
    expect(error).to_be_visible()
    page.reload()
    expect(error).to_be_visible()

    agent.answer_message(agent.messages[0], receiver.calls[0])
    expect(visitor.get_card(1)).to_contain_text("Answered")
    expect(error).to_be_hidden()


def test_inbox_lists_paused_turn_until_it_is_declined(server, visitor):
    server.owner.send_spans(build_paused_turn().spans)
    page = visitor.open("/inbox")
    region = page.get_by_role("region", name="Decided elsewhere")
    expect(region).to_contain_text("support is paused before calling issue_refund")
    expect(region.get_by_role("button")).to_have_count(0)
    expect(page.get_by_role("heading", name="Nothing is waiting")).to_be_hidden()
    region.get_by_role("link", name="conv").click()
    expect(visitor.get_card(0)).to_contain_text("Awaiting approval")

    resumed = TraceBuilder(minute=1)
    resumed.add_model_call()
    attributes = {
        "openinference.span.kind": "CHAIN",
        "session.id": "conv",
        "input.value": '{"graph": null, "update": null, "resume": false, "goto": []}',
    }
    resumed.add_span("LangGraph", 0, 800, attributes, parent=b"", span_id=resumed.root_id)
    server.owner.send_spans(resumed.spans)
    page.reload()
    expect(visitor.get_card(0)).to_contain_text("Declined in the agent's own framework.")
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_role("heading", name="Nothing is waiting")).to_be_visible()
    expect(region).to_be_hidden()
