"""Replays on a real server: concurrency, cancellation, approvals and restarts."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from queue import Queue
from types import SimpleNamespace
from typing import Any

import pytest
from opentelemetry import context, propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tests.support.policy_agent import REPLAYS_PATH, PolicyAgent, wait_for_replay
from tests.support.process import create_owner_key, run_server_process
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply, ReceivedRequest
from tests.support.waiting import wait_until
from tests.support.what_if import connect_webhook
from turnlog.errors import Unavailable
from turnlog.recorder import ForkMessage, Recorder
from turnlog.services.common.job_types import Job
from turnlog.services.job_handlers import run_job
from turnlog.services.replay import case_run, runner

BlockedRuns = Queue[tuple[Any, ReceivedRequest]]


def block_runs(agent: PolicyAgent) -> BlockedRuns:
    """Block each run of `agent` until the test sends its answer."""
    blocked_runs: BlockedRuns = Queue()
    agent.run = lambda *request: blocked_runs.put(request)
    return blocked_runs


def start_replay(product: Any, count: int, **options: Any) -> str:
    cases = [{"input": f"Question {number}"} for number in range(count)]
    return product.owner.call("POST", REPLAYS_PATH, {"cases": cases, **options})["replay"]["id"]


def get_status_counts(product: Any, replay_id: str) -> dict[str, int]:
    result = product.owner.get(f"/replays/{replay_id}", start=10**6)["replay"]["counts"]
    return {status: count for status, count in result.items() if count}


@pytest.mark.parametrize("seconds_a_run", [120, 0.05])
def test_slow_case_blocks_no_other_and_concurrency_is_limited(
    server: AppHarness,
    receiver: MockReceiver,
    monkeypatch: pytest.MonkeyPatch,
    seconds_a_run: float,
) -> None:
    monkeypatch.setattr(runner, "_MAX_RUN_SECONDS", seconds_a_run)
    agent = PolicyAgent(server, receiver)
    blocked_runs = block_runs(agent)
    replay_id = start_replay(server, 12, concurrency=3)

    slow, running = (
        blocked_runs.get(timeout=30),
        [blocked_runs.get(timeout=30), blocked_runs.get(timeout=30)],
    )
    for answered in range(9):
        assert len(agent.messages) == 3 + answered
        agent.answer_message(*running.pop(0))
        running.append(blocked_runs.get(timeout=30))
    assert get_status_counts(server, replay_id) == {"unchecked": 9, "running": 3}
    for request in (slow, *running):
        agent.answer_message(*request)

    assert wait_for_replay(server.owner, replay_id)["counts"]["unchecked"] == 12
    assert set(Counter(message["text"] for message in agent.messages).values()) == {1}


def test_cancel_starts_no_new_cases_and_keeps_running_results(
    server: AppHarness, receiver: MockReceiver
) -> None:
    agent = PolicyAgent(server, receiver)
    blocked_runs = block_runs(agent)
    replay_id = start_replay(server, 5, concurrency=2)
    running = [blocked_runs.get(timeout=30), blocked_runs.get(timeout=30)]

    for _ in range(2):  # simulates two operators
        answer = server.owner.call("POST", f"/replays/{replay_id}/cancel")["replay"]
        assert (answer["status"], answer["counts"]["cancelled"]) == ("cancelled", 3)
    for request in running:
        agent.answer_message(*request)

    assert wait_for_replay(server.owner, replay_id)["status"] == "cancelled"
    assert (get_status_counts(server, replay_id), len(agent.messages)) == (
        {"unchecked": 2, "cancelled": 3},
        2,
    )
    actions = [entry["action"] for entry in server.owner.get("/audit")["entries"]]
    assert (actions.count("replay.start"), actions.count("replay.cancel")) == (1, 1)


def test_replay_survives_server_kill(tmp_path: Path, receiver: MockReceiver) -> None:
    key = create_owner_key(tmp_path)

    def create_agent(client: Any) -> tuple[Any, PolicyAgent]:
        product = SimpleNamespace(owner=client, create_client=lambda role: client)
        return product, PolicyAgent(product, receiver)

    with run_server_process(tmp_path, key) as (_, client):
        product, first = create_agent(client)
        blocked_runs = block_runs(first)
        replay_id = start_replay(product, 6, concurrency=2)
        first.answer_message(*blocked_runs.get(timeout=30))
        running = [blocked_runs.get(timeout=30), blocked_runs.get(timeout=30)]
        wait_until(
            lambda: all(
                c["turn_id"] for c in client.get(f"/replays/{replay_id}")["replay"]["cases"][:3]
            )
        )
    with run_server_process(tmp_path, key) as (_, client):
        product, second = create_agent(client)
        for request in running:
            second.answer_message(*request)
        assert wait_for_replay(client, replay_id)["counts"]["unchecked"] == 6

    message = sorted(item["text"] for item in first.messages + second.messages)
    assert message == [f"Question {number}" for number in range(6)]


@pytest.fixture
def refunds(server: AppHarness, receiver: MockReceiver) -> Iterator[list[str]]:
    """Yield the refunds executed by an agent that uses the recorder."""
    issued: list[str] = []
    with Recorder("support", url=server.url, key=server.create_client("agent").key) as recorder:

        @recorder.guarded
        def issue_refund(order_id: str) -> Any:
            issued.append(order_id)
            return {"refunded": True}

        def answer(message: ForkMessage) -> None:
            with recorder.turn(message.conversation_id, message.text) as turn:
                turn.output = "Done." if "refunded" in issue_refund("A-1") else "I may not."

        connect_webhook(server.owner, receiver, answer)
        yield issued


def list_pending_approvals(server: AppHarness) -> list[Any]:
    return server.owner.get("/approvals")["approvals"]


def test_approval_wait_is_excluded_from_case_timeout(
    server: AppHarness, refunds: list[str]
) -> None:
    replay_id = start_replay(server, 1, timeout_seconds=30)
    wait_until(lambda: get_status_counts(server, replay_id) == {"awaiting_approval": 1})
    server.advance_clock(600)
    threading.Event().wait(1.2)  # longer than the job's poll interval
    assert (get_status_counts(server, replay_id), refunds) == ({"awaiting_approval": 1}, [])

    decision = f"/approvals/{list_pending_approvals(server)[0]['id']}/decision"
    server.owner.call("POST", decision, {"decision": "approve"})
    assert (wait_for_replay(server.owner, replay_id)["counts"]["unchecked"], refunds) == (
        1,
        ["A-1"],
    )


def test_unattended_replay_rejects_call_and_reports_it(
    server: AppHarness, refunds: list[str]
) -> None:
    cases = [
        {"input": "Refund", "checks": {check: ["issue_refund"]}} for check in ("calls", "not_calls")
    ]
    replay_id = server.owner.call("POST", REPLAYS_PATH, {"cases": cases, "unattended": True})[
        "replay"
    ]["id"]

    expects_call, forbids_call = wait_for_replay(server.owner, replay_id)["cases"]
    assert (expects_call["status"], forbids_call["status"]) == ("passed", "failed")
    assert expects_call["notes"] == ["The call to issue_refund was refused, and did not run."]
    assert (expects_call["after"]["answer"], refunds, list_pending_approvals(server)) == (
        "I may not.",
        [],
        [],
    )


def test_recorded_call_returns_result_from_case(server: AppHarness, refunds: list[str]) -> None:
    call = {
        "name": "issue_refund",
        "input_parameters": {"order_id": "A-1"},
        "output": {"refunded": True},
    }
    body = {"cases": [{"input": "Refund", "tools_called": [call]}]}
    body["allow_unguarded_tools"] = True
    (case,) = wait_for_replay(
        server.owner, server.owner.call("POST", REPLAYS_PATH, body)["replay"]["id"]
    )["cases"]

    assert (case["after"]["answer"], case["changed"], refunds) == ("Done.", [], [])
    assert case["notes"] == ["issue_refund gave the original's result, and did not run."]


def test_cancel_withdraws_pending_approvals(server: AppHarness, refunds: list[str]) -> None:
    replay_id = start_replay(server, 4, concurrency=2)
    wait_until(lambda: len(list_pending_approvals(server)) == 2)
    server.owner.call("POST", f"/replays/{replay_id}/cancel")

    assert wait_for_replay(server.owner, replay_id)["counts"]["cancelled"] == 2
    assert (list_pending_approvals(server), refunds) == ([], [])


def test_server_downtime_is_excluded_from_case_timeout(
    local: AppHarness, local_agent: PolicyAgent
) -> None:
    blocked_runs, changes = block_runs(local_agent), local.deployment.changes
    block_run = local_agent.run
    local_agent.run = lambda *request: (block_run(*request), setattr(changes, "is_closing", True))
    replay_id = start_replay(local, 1)
    with suppress(Unavailable):
        run_job(local.deployment, Job("acme", "replay", replay_id))

    changes.is_closing = False
    local.advance_clock(600)
    threading.Timer(0.5, local_agent.answer_message, blocked_runs.get()).start()
    local.run_jobs()
    assert get_status_counts(local, replay_id) == {"unchecked": 1}


def test_tools_are_guarded_with_only_traceparent(
    server: AppHarness, receiver: MockReceiver
) -> None:
    agent, issued = PolicyAgent(server, receiver), []
    with Recorder("support", url=server.url, key=server.create_client("agent").key) as recorder:

        @recorder.guarded
        def issue_refund() -> None:
            issued.append(True)

        def run(message: Any, call: ReceivedRequest) -> None:
            token = context.attach(propagate.extract({"traceparent": call.headers["traceparent"]}))
            with recorder.turn("conv_own", message["text"]):
                issue_refund()
            context.detach(token)

        agent.run = run
        (case,) = wait_for_replay(server.owner, start_replay(server, 1, unattended=True))["cases"]
    assert (case["after"]["tools"][0]["refused"], issued) == (1, [])


def test_replays_run_concurrently(server: AppHarness, receiver: MockReceiver) -> None:
    agent = PolicyAgent(server, receiver)
    blocked_runs = block_runs(agent)
    replay_ids = [start_replay(server, 1) for _ in range(6)]
    for request in [blocked_runs.get(timeout=30) for _ in replay_ids]:
        agent.answer_message(*request)

    assert [wait_for_replay(server.owner, item)["counts"]["unchecked"] for item in replay_ids] == [
        1
    ] * 6


def test_webhook_timeout_equals_case_timeout(
    local_agent: PolicyAgent, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(case_run, "_WEBHOOK_TIMEOUT_RANGE_SECONDS", (0.1, 120))
    release = threading.Event()
    local_agent.run = lambda *request: MockReply(None if release.wait(10) else 202)
    (case,) = local_agent.run_replay(cases=[{"input": "Hi"}], timeout_seconds=0.2)["cases"]
    release.set()

    assert "did not answer in time" in case["error"]


def test_framework_spans_are_flushed_before_turn_ends(
    server: AppHarness, receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch
) -> None:
    provider, key = TracerProvider(), server.create_client("agent").key
    exporter = OTLPSpanExporter(
        f"{server.url}/v1/traces", headers={"Authorization": f"Bearer {key}"}
    )
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    with Recorder("support", url=server.url, key=key) as recorder:

        def answer(message: ForkMessage) -> None:
            with recorder.turn(message.conversation_id, message.text) as turn:
                attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}
                provider.get_tracer("framework").start_span("refund", attributes=attributes).end()
                turn.output = "Done."

        connect_webhook(server.owner, receiver, answer)
        replay_id = start_replay(server, 1, checks={"not_calls": ["refund"]})
        assert wait_for_replay(server.owner, replay_id)["counts"]["failed"] == 1
    provider.shutdown()
