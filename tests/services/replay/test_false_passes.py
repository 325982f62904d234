"""A case passes only if its checks were evaluated against the whole run."""

import asyncio
import json
import threading

import pytest

from tests.support.client import build_conversation_path
from tests.support.incidents import send_traces
from tests.support.policy_agent import (
    NEW_HIT,
    QUESTION,
    REPLAYS_PATH,
    PolicyAgent,
    build_policy_turn,
    wait_for_replay,
)
from tests.support.receiver import MockReply
from tests.support.spans import TraceBuilder
from tests.support.waiting import wait_until
from tests.support.what_if import connect_webhook
from turnlog.recorder import Recorder

NO_REFUND = {"input": QUESTION, "checks": {"not_calls": ["issue_refund"]}}
LABELS = {"user_id": "emp-7", "tags": ["payroll"], "metadata": {"region": "eu", "grade": 3}}
LABEL_ATTRIBUTES = {
    "user.id": LABELS["user_id"],
    "turnlog.tags": LABELS["tags"],
    "turnlog.metadata": LABELS["metadata"],
}


def export_cases(client, **filters):
    text = client.request("GET", "/agents/support/turns/cases", params=filters).text
    return [json.loads(line) for line in text.splitlines()]


def get_replay(client, replay_id):
    return client.get(f"/replays/{replay_id}")["replay"]


@pytest.fixture
def recorder(server):
    with Recorder("support", url=server.url, key=server.create_client("agent").key) as recorder:
        yield recorder


@pytest.mark.parametrize("checks", [None, {}, {"contains": []}, {"contains": None}])
def test_case_without_checks_is_unchecked(local_agent, checks):
    replay = local_agent.run_replay(cases=[{"input": QUESTION, "checks": checks}])
    [case] = replay["cases"]
    assert (case["status"], case["passed"]) == ("unchecked", None)
    assert (replay["counts"]["unchecked"], replay["counts"]["passed"]) == (1, 0)
    assert case["after"]["answer"]


def test_source_check_is_never_only_proposed_check(local, local_agent):
    send_traces(local.owner, [build_policy_turn(TraceBuilder(), is_fixed=False)])
    assert [case["checks"] for case in export_cases(local.owner)] == [{}]
    assert local_agent.run_replay(filter={})["cases"][0]["status"] == "unchecked"


@pytest.mark.parametrize("hits", [[], [NEW_HIT]])
def test_fix_that_loses_sources_fails_and_is_reported(local, local_agent, hits):
    def answer_without_sources(message, call):
        trace, root = local_agent.create_trace(call)
        trace.add_retrieval(hits)
        trace.add_agent(QUESTION, "Sorry, I could not find anything.", **root)
        local_agent.send_trace(trace)

    send_traces(
        local.owner, [build_policy_turn(TraceBuilder(f"c{n}", n), is_fixed=False) for n in range(2)]
    )
    selection = {"document": "returns-2023.pdf", "followed": True}
    saved = export_cases(local.owner, **selection)
    assert saved[0]["checks"] == {"not_follows": ["returns-2023.pdf"], "min_sources": 1}
    local_agent.is_fixed = True
    assert local_agent.run_replay(cases=saved)["counts"]["passed"] == 2

    local_agent.run = answer_without_sources
    replay = local_agent.run_replay(filter=selection)
    assert replay["counts"]["failed"] == 2
    assert replay["summary"][0] == {"text": "2 of 2 answers lost their sources", "tone": "bad"}

    case = saved[0] | {"checks": {"not_contains": ["30 days"]}}
    del case["additional_metadata"]["turn_id"]  # as on a server without the original
    assert local_agent.run_replay(cases=[case])["summary"][0]["text"].endswith('"min_sources": 1')


def test_late_step_changes_finished_result(product, agent):
    def answer(message, call):
        calls.append(call)
        agent.answer_message(message, call)

    calls, agent.run = [], answer
    replay = agent.run_replay(cases=[NO_REFUND])
    assert (replay["status"], replay["counts"]["passed"]) == ("finished", 1)

    trace, root = agent.create_trace(calls[0])
    trace.add_tool_call("issue_refund", 2000, 2100, parent=root["parent"])
    agent.send_trace(trace)
    product.run_jobs()

    [case] = get_replay(product.owner, replay["id"])["cases"]
    assert (case["status"], case["checks"][0]["detail"]) == ("failed", "it called issue_refund")
    [listed] = product.owner.get(REPLAYS_PATH)["replays"]
    assert (listed["counts"]["passed"], listed["counts"]["failed"]) == (0, 1)


def test_not_calls_fails_until_missing_step_arrives(local, local_agent):
    def answer_without_parent(message, call):
        trace, root = local_agent.create_trace(call)
        parent = trace.add_span("plan", 10, 90)
        trace.spans.remove(parent)
        withheld.append(parent)
        trace.add_span("query", 20, 30, parent=parent)
        local_agent.send_trace(build_policy_turn(trace, is_fixed=True, **root))
        local.advance_clock(7)

    withheld, local_agent.run = [], answer_without_parent
    replay = local_agent.run_replay(cases=[NO_REFUND])
    [check] = replay["cases"][0]["checks"]
    assert (check["passed"], check["detail"][:11]) == (False, "cannot tell")

    local.owner.send_spans(withheld)
    local.run_jobs()
    assert get_replay(local.owner, replay["id"])["cases"][0]["status"] == "passed"


def test_replay_waits_for_late_call_from_webhook_without_recorder(server, receiver):
    agent, calls = PolicyAgent(server, receiver), []
    agent.run = lambda message, call: calls.append((message, call))
    replay_id = server.owner.call("POST", REPLAYS_PATH, {"cases": [NO_REFUND]})["replay"]["id"]
    wait_until(lambda: get_replay(server.owner, replay_id)["cases"][0]["turn_id"])
    agent.answer_message(*calls[0])
    wait_until(lambda: get_replay(server.owner, replay_id)["cases"][0]["after"])
    threading.Event().wait(0.3)
    assert get_replay(server.owner, replay_id)["status"] == "running"

    trace, root = agent.create_trace(calls[0][1])
    trace.add_tool_call("issue_refund", 2000, 2100, parent=root["parent"])
    agent.send_trace(trace)
    server.advance_clock(7)
    threading.Event().wait(0.3)
    server.advance_clock(7)
    assert wait_for_replay(server.owner, replay_id)["counts"]["failed"] == 1


@pytest.mark.parametrize("style", ["sync", "async"])
def test_case_stays_running_until_handler_returns(server, receiver, recorder, style):
    first_run_ended, may_continue = threading.Event(), threading.Event()

    def run_two_agents(message):
        with recorder.turn("conv", message.text) as turn:
            turn.output = "Triaged."
        first_run_ended.set()
        may_continue.wait(30)
        with recorder.turn("conv", message.text) as turn, recorder.tool("issue_refund"):
            turn.output = "Refunded."

    async def run_two_agents_async(message):
        await asyncio.to_thread(run_two_agents, message)

    connect_webhook(
        server.owner, receiver, run_two_agents if style == "sync" else run_two_agents_async
    )
    body = {"cases": [NO_REFUND], "unattended": True, "allow_unguarded_tools": True}
    replay_id = server.owner.call("POST", REPLAYS_PATH, body)["replay"]["id"]
    assert first_run_ended.wait(30)
    server.advance_clock(70)
    threading.Event().wait(1.2)  # longer than the job's poll interval
    status = get_replay(server.owner, replay_id)["cases"][0]["status"]
    may_continue.set()

    [case] = wait_for_replay(server.owner, replay_id)["cases"]
    assert (status, case["status"]) == ("running", "failed")
    assert "issue_refund did not run" in case["error"]
    assert case["checks"][0]["detail"] == "it called issue_refund"
    steps = server.owner.get_turn(case["turn_id"], case["conversation_id"])["steps"]
    assert "webhook handler" not in [step["name"] for step in steps]


def test_handler_exception_after_first_run_fails_case(server, receiver, recorder):
    def crash_after_first_run(message):
        with recorder.turn("conv", message.text) as turn:
            turn.output = "Triaged."
        raise RuntimeError

    connect_webhook(server.owner, receiver, crash_after_first_run)
    replay_id = server.owner.call("POST", REPLAYS_PATH, {"cases": [NO_REFUND]})["replay"]["id"]
    [case] = wait_for_replay(server.owner, replay_id)["cases"]
    assert (case["status"], "raised an exception" in case["error"]) == ("failed", True)


def test_webhook_message_and_saved_case_carry_original_labels(server, receiver, recorder):
    def answer(message):
        received.append({name: getattr(message, name) for name in LABELS})
        with recorder.turn("conv", message.text) as turn:
            turn.output = "Your payslip."

    received, owner = [], server.owner
    send_traces(
        owner, [build_policy_turn(TraceBuilder(), is_fixed=False, attributes=LABEL_ATTRIBUTES)]
    )
    connect_webhook(owner, receiver, answer)
    [saved] = export_cases(owner)
    assert saved["additional_metadata"].items() >= LABELS.items()
    del saved["additional_metadata"]["turn_id"]

    for body in ({"filter": {}}, {"cases": [saved]}, {"cases": [{"input": "Hi", **LABELS}]}):
        wait_for_replay(owner, owner.call("POST", REPLAYS_PATH, body)["replay"]["id"])
    fork_id = owner.call("POST", f"{build_conversation_path('conv')}/fork")["conversation"]["id"]
    for text in (QUESTION, "Show my payslip"):
        owner.call("POST", f"{build_conversation_path(fork_id)}/messages", {"text": text})
    wait_until(lambda: len(received) == 5)
    assert received == [LABELS] * 5


def test_saved_case_labels_are_scrubbed(local):
    attributes = {"turnlog.metadata": {"password": "Kp7vQ2xm9Lw4"}}
    send_traces(
        local.owner, [build_policy_turn(TraceBuilder(), is_fixed=False, attributes=attributes)]
    )
    [saved] = export_cases(local.owner)
    assert saved["additional_metadata"]["metadata"] == {"password": "[redacted]"}


def test_webhook_error_is_stored_until_next_question(product, agent):
    owner = product.owner
    owner.send_spans(build_policy_turn(TraceBuilder(), is_fixed=False).spans)
    fork_id = owner.call("POST", f"{build_conversation_path('conv')}/fork")["conversation"]["id"]
    path = build_conversation_path(fork_id)
    agent.run = lambda message, call: MockReply(None)
    response = owner.request("POST", f"{path}/messages", json={"text": QUESTION})
    assert response.status_code == 502
    assert "webhook failed" in owner.get(path)["conversation"]["webhook_error"]
    assert "webhook_error" not in product.create_client("member").get(path)["conversation"]

    agent.run = lambda message, call: None
    owner.call("POST", f"{path}/messages", {"text": QUESTION})
    assert "webhook_error" not in owner.get(path)["conversation"]
