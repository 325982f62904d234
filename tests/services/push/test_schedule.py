"""Scheduled push follows the change feed, and without faults sends each span exactly once."""

import random
from collections import Counter
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from tests.support.client import build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply, ReceivedRequest
from tests.support.spans import TraceBuilder, build_simple_turn
from turnlog import ids
from turnlog.services.backfill.scheduler import start_after_upgrade
from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.common.roles import create_system_caller
from turnlog.services.forks import creation
from turnlog.services.job_handlers import run_job
from turnlog.services.push import backlog, batch_sender, deliveries
from turnlog.services.push.batches import Position
from turnlog.services.turn_store.conversation_writer import put_conversation
from turnlog.services.turn_store.details import get_sort_key
from turnlog.services.turn_store.reader import load_turns
from turnlog.services.turn_store.records import Conversation
from turnlog.storage.store import Transaction


def add_scheduled_destination(
    product: AppHarness, receiver: MockReceiver, kind: str = "otlp", name: str = "out"
) -> None:
    body = {"type": kind, "url": receiver.url, "scheduled": True}
    product.owner.call("PUT", f"/destinations/{name}", body)


def send_turns(product: AppHarness, count: int, name: str = "c") -> list[TraceBuilder]:
    turns = [build_simple_turn(f"{name}{number}") for number in range(count)]
    product.owner.send_spans([span for turn in turns for span in turn.spans])
    return turns


def list_deliveries_after(product: AppHarness, seconds: float = 61) -> list[Any]:
    product.advance_clock(seconds)
    product.run_jobs()
    return product.owner.get_all_pages("/deliveries", "deliveries")


def count_received_spans(receiver: MockReceiver) -> Counter[bytes]:
    return Counter(span.span_id for span in receiver.get_spans())


def count_sent_spans(turns: list[TraceBuilder]) -> Counter[bytes]:
    return Counter(span.span_id for turn in turns for span in turn.spans)


def create_context(product: AppHarness) -> Context:
    return Context(product.deployment, create_system_caller("acme", "test"))


def replay_changes(product: AppHarness, turns: list[TraceBuilder]) -> None:
    """Re-enqueue `turns` as changed, to simulate a repeated stream batch or an upgrade's
    rewrite.
    """
    marks = [storage_keys.get_change_marker_key("acme", bytes.fromhex(turn.id)) for turn in turns]
    backlog.enqueue_changed_turns(product.deployment, [(key, 0) for key in marks])


def test_many_turns_share_one_job_delivery_and_request(
    product: AppHarness, receiver: MockReceiver
) -> None:
    add_scheduled_destination(product, receiver)
    turns = send_turns(product, 12)
    assert not [job for job in jobs.list_due(product.deployment) if job.kind.startswith("push")]
    (delivery,) = list_deliveries_after(product)
    assert [delivery[name] for name in ("status", "turn_count", "turns_sent", "spans_sent")] == [
        *("delivered", 12, 12, 24)
    ]
    assert (len(receiver.calls), count_received_spans(receiver)) == (1, count_sent_spans(turns))
    replay_changes(product, turns)
    assert (list_deliveries_after(product), len(receiver.calls)) == ([delivery], 1)


def test_large_backlog_is_split_into_disjoint_jobs(
    local: AppHarness, receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(backlog, "_MAX_BACKLOG_TURNS", 10)
    monkeypatch.setattr(backlog, "_MAX_SHARED_BATCH_TURNS", 3)
    add_scheduled_destination(local, receiver)
    turns = send_turns(local, 25)
    replay_changes(local, turns[5:12])
    assert len(list_deliveries_after(local)) > 2
    assert count_received_spans(receiver) == count_sent_spans(turns)


def test_rewritten_turns_older_than_schedule_are_not_sent(
    local: AppHarness, receiver: MockReceiver
) -> None:
    earliest = send_turns(local, 1, "a")
    local.owner.call("PUT", "/destinations/box", {"type": "archive", "scheduled": True})
    earlier = send_turns(local, 1, "b")
    list_deliveries_after(local)
    add_scheduled_destination(local, receiver)
    later = send_turns(local, 1)
    add_scheduled_destination(local, receiver)  # saving it again does not move the start
    replay_changes(local, earliest + earlier)
    list_deliveries_after(local)
    assert count_received_spans(receiver) == count_sent_spans(later)


def test_deleted_replay_and_doctor_turns_are_excluded(
    product: AppHarness, receiver: MockReceiver
) -> None:
    add_scheduled_destination(product, receiver)
    kept, _, _ = send_turns(product, 3)
    fork = creation.create_fork(create_context(product), "c0", None, replay_id="rpl_1")
    product.owner.send_spans(build_simple_turn(fork.id, minute=400).spans)
    product.owner.send_spans(build_simple_turn("check").spans, ids.DOCTOR_AGENT)
    product.owner.call("DELETE", build_conversation_path("c1"))
    receiver.set_replies(MockReply(503), MockReply())
    list_deliveries_after(product)
    product.owner.call("DELETE", build_conversation_path("c2"))
    assert [item["status"] for item in list_deliveries_after(product)] == ["delivered"]
    assert count_received_spans(receiver) == count_sent_spans([kept])


@pytest.mark.parametrize("kind", ["otlp", "webhook"])
def test_rejected_turn_blocks_no_other_and_is_retried_alone(
    local: AppHarness, receiver: MockReceiver, kind: str
) -> None:
    add_scheduled_destination(local, receiver, kind)
    turns = send_turns(local, 11)

    def count_accepted_roots() -> Counter[str]:
        calls = [call for call in receiver.calls if call.status == 200]
        if kind == "webhook":
            return Counter(turn["id"] for call in calls for turn in call.json()["turns"])
        return Counter(s.trace_id.hex() for s in receiver.get_spans() if not s.parent_span_id)

    rejected_turn = turns[4]
    marks = rejected_turn.id.encode(), bytes.fromhex(rejected_turn.id)
    receiver.reply = lambda call: MockReply(400 if any(m in call.body for m in marks) else 200, b"")
    (failed,) = list_deliveries_after(local)
    assert (failed["status"], failed["turns_sent"], failed["turn_id"]) == (
        "failed",
        10,
        rejected_turn.id,
    )
    assert count_accepted_roots() == Counter(turn.id for turn in turns if turn is not rejected_turn)
    receiver.set_replies(MockReply())
    local.owner.call("POST", f"/deliveries/{failed['id']}/retry")
    assert [(item["status"], item["turns_sent"]) for item in list_deliveries_after(local, 0)] == [
        ("delivered", 11)
    ]
    assert count_accepted_roots() == Counter(turn.id for turn in turns)


def test_turn_that_fails_to_serialize_blocks_no_other(
    local: AppHarness, receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch
) -> None:
    add_scheduled_destination(local, receiver)
    turns, scrubber = send_turns(local, 3), batch_sender.load_conversation_scrubber
    monkeypatch.setattr(
        batch_sender,
        "load_conversation_scrubber",
        lambda context, each: 1 / 0 if each.id == "c1" else scrubber(context, each),
    )
    (failed,) = list_deliveries_after(local)
    assert (failed["error"], failed["conversation_id"]) == (
        batch_sender.PREPARATION_FAILED_MESSAGE,
        "c1",
    )
    assert count_received_spans(receiver) == count_sent_spans(turns[::2])


def test_secret_from_earlier_turn_is_removed(product: AppHarness, receiver: MockReceiver) -> None:
    first = build_simple_turn()
    first.add_tool_call(arguments={"password": "Otter4471x"})
    product.owner.send_spans(first.spans)
    add_scheduled_destination(product, receiver)
    product.owner.send_spans(build_simple_turn(minute=1, answer="Try Otter4471x again.").spans)
    list_deliveries_after(product)
    (call,) = receiver.calls
    assert (b"again" in call.body, b"Otter4471x" in call.body) == (True, False)


def test_crash_after_claim_loses_no_span_of_growing_turn(
    product: AppHarness, receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch
) -> None:
    add_scheduled_destination(product, receiver)
    turns = send_turns(product, 2)
    with monkeypatch.context() as crash:
        crash.setattr(deliveries, "attempt_delivery", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            list_deliveries_after(product)
    product.owner.send_spans([turns[0].add_tool_call()])
    list_deliveries_after(product, 5)
    assert sum(count_received_spans(receiver).values()) == 4
    list_deliveries_after(product, 100)
    assert count_received_spans(receiver) == count_sent_spans(turns)


def test_span_arriving_during_delivery_is_sent_later(
    local: AppHarness, receiver: MockReceiver
) -> None:
    add_scheduled_destination(local, receiver)
    (turn,) = send_turns(local, 1)

    def answer(call: ReceivedRequest) -> MockReply:
        if not receiver.calls:
            local.owner.send_spans([turn.add_tool_call()])
            local.deployment.feed.drain_changes("acme", 60)
        return MockReply()

    receiver.reply = answer
    list_deliveries_after(local), list_deliveries_after(local)
    assert count_received_spans(receiver) == count_sent_spans([turn])


def test_slow_destination_receives_remainder_in_later_runs(
    local: AppHarness, receiver: MockReceiver
) -> None:
    add_scheduled_destination(local, receiver, "webhook")
    turns = send_turns(local, 20)
    receiver.reply = lambda call: local.advance_clock(9) or MockReply()
    assert [(item["status"], item["turns_sent"]) for item in list_deliveries_after(local)] == [
        ("delivered", 20)
    ]
    assert sorted(call.json()["turns"][0]["id"] for call in receiver.calls) == sorted(
        turn.id for turn in turns
    )


def test_slow_rejections_do_not_exceed_function_timeout(
    local: AppHarness, receiver: MockReceiver
) -> None:
    add_scheduled_destination(local, receiver)
    send_turns(local, 20)
    receiver.reply = lambda call: local.advance_clock(9) or MockReply(401)
    local.advance_clock(61)
    local.deployment.feed.drain_changes("acme", 60)
    (job,) = (job for job in jobs.list_due(local.deployment) if job.kind == "push_turns")
    run_job(local.deployment, job)
    assert len(receiver.calls) == 5
    assert [item["status"] for item in list_deliveries_after(local, 0)] == ["failed"]


def test_format_1_pending_push_is_delivered(product: AppHarness, receiver: MockReceiver) -> None:
    """Format 1 stores a job per turn, a count of the submitted spans, and single-turn
    deliveries.
    """
    waiting, half_sent = send_turns(product, 2)
    add_scheduled_destination(product, receiver)
    (turn,) = load_turns(create_context(product), [bytes.fromhex(half_sent.id)])
    delivery = {"id": "dlv_1", "status": "pending", "destination": "out", "conversation_id": "c1"}

    def write(txn: Transaction) -> None:
        stored = {
            "delivery": delivery | {"scheduled": True, "created_at": "2026-01-01T00:00:00Z"},
            "created_at": txn.now,
            "sent": Position(get_sort_key(turn), 0, 1),
            "only_turn": True,
        }
        txn.put(storage_keys.get_delivery_key("acme", "dlv_1"), stored, None)
        txn.put(storage_keys.get_push_progress_key("acme", turn.trace_id, "out"), 1, None)
        jobs.schedule(txn, Job("acme", "deliver", "lane/dlv_1"), txn.now)
        for item in (waiting, half_sent):
            jobs.schedule(txn, Job("acme", "push_turn", item.id), txn.now)

    product.deployment.store.transact(write)
    for _ in range(2):  # the migration, then the change feed and the quiet period
        list_deliveries_after(product)
    assert [(item["status"], item["turn_count"]) for item in list_deliveries_after(product)] == [
        ("delivered", 2),
        ("delivered", 1),
    ]
    assert count_received_spans(receiver) == count_sent_spans([waiting, half_sent])
    product.owner.send_spans([half_sent.add_tool_call()])
    list_deliveries_after(product)
    assert count_received_spans(receiver) == count_sent_spans([waiting, half_sent])


@pytest.mark.parametrize("is_backfilled", [True, False])
def test_format_1_span_count_is_migrated(
    product: AppHarness, receiver: MockReceiver, is_backfilled: bool
) -> None:
    add_scheduled_destination(product, receiver)
    (trace,) = send_turns(product, 1)
    list_deliveries_after(product)
    store, key = product.deployment.store, storage_keys.get_conversation_key("acme", "c0")
    claims_key = storage_keys.get_push_progress_key("acme", bytes.fromhex(trace.id), "out")

    def write_format_1_state(txn: Transaction) -> None:
        txn.put(claims_key, len(trace.spans), None)
        put_conversation(txn, "acme", replace(txn.get(key, Conversation), rules=1))

    store.transact(write_format_1_state)
    if is_backfilled:
        start_after_upgrade(product.deployment)
        product.run_jobs()
        assert store.get(claims_key, object) == [["", len(trace.spans)]]
    product.owner.send_spans([trace.add_tool_call()])
    if not is_backfilled:
        with pytest.raises(msgspec.ValidationError):
            list_deliveries_after(product)  # the retry migrates the count
    list_deliveries_after(product)
    assert count_received_spans(receiver) == count_sent_spans([trace])


def test_posted_turn_and_fork_are_sent(local: AppHarness, receiver: MockReceiver) -> None:
    add_scheduled_destination(local, receiver, "webhook")
    local.owner.call("POST", f"{build_agent_path('conv')}/turns", {"user_message": "Hi"})
    fork = creation.create_fork(create_context(local), "conv", None)
    local.owner.send_spans(build_simple_turn(fork.id, minute=400).spans)
    list_deliveries_after(local)
    assert {call.json()["conversation"]["id"] for call in receiver.calls} == {"conv", fork.id}


@pytest.mark.parametrize("seed", range(4))
def test_each_span_arrives_once_under_any_order_and_outages(
    local: AppHarness, receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch, seed: int
) -> None:
    rng = random.Random(seed)
    monkeypatch.setattr(backlog, "_MAX_BACKLOG_TURNS", 4)
    monkeypatch.setattr(backlog, "_MAX_SHARED_BATCH_TURNS", 2)
    add_scheduled_destination(local, receiver)
    turns = [build_simple_turn(f"c{number % 3}", number) for number in range(8)]
    for turn in turns:
        turn.add_tool_call(), turn.add_tool_call()
    spans = [span for turn in turns for span in turn.spans]
    rng.shuffle(spans)
    receiver.reply = lambda call: MockReply(rng.choice([200, 200, 503]))
    while spans:
        local.owner.send_spans([spans.pop() for _ in range(min(len(spans), rng.randint(1, 5)))])
        replay_changes(local, rng.sample(turns, 3))
        list_deliveries_after(local, rng.choice([0, 30, 70]))
    receiver.set_replies(MockReply())
    list_deliveries_after(local, 700), list_deliveries_after(local, 700)
    assert count_received_spans(receiver) == count_sent_spans(turns)
