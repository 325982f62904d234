"""A secret detected in one turn is removed from the whole conversation and from its forks."""

import random
from collections import Counter
from typing import Any

import pytest

from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder, build_message, build_simple_turn

SECRET = "Kp7vQ2xm9Lw4"
PATH, EXPORT_PATH = (
    build_conversation_path("conv"),
    f"{build_agent_path('conv')}/execution-trace/export",
)


def build_revealing_turn(
    minute: float = 0, name: str = "temporary_password", value: str = SECRET
) -> TraceBuilder:
    trace = build_simple_turn(minute=minute)
    trace.add_tool_call("reset", result={name: value})
    return trace


def build_repeating_turn(
    minute: float = 1, conversation: str = "conv", value: str = SECRET
) -> TraceBuilder:
    trace = TraceBuilder(conversation, minute)
    trace.add_model_call(
        attributes={"gen_ai.input.messages": [build_message("assistant", f"Try {value} now")]}
    )
    trace.add_agent(f"You said {value} earlier", f"Yes, {value} it was")
    return trace


def build_plain_spans(minutes: range) -> list[Any]:
    return [span for minute in minutes for span in build_simple_turn(minute=minute).spans]


def get_response_body(client: ApiClient, path: str, **query: Any) -> bytes:
    response = client.request("GET", path, params=query)
    assert response.status_code == 200, response.text
    return response.content


def collect_outbound_bodies(product: AppHarness, turn_id: str) -> dict[str, bytes]:
    owner, member, turn = (
        product.owner,
        product.create_client("member"),
        f"{PATH}/debug-log/{turn_id}",
    )
    owner.call("POST", f"{turn}/explanation")
    product.run_jobs()
    return {
        **{
            f: get_response_body(owner, EXPORT_PATH, format=f, turn_id=turn_id)
            for f in ("json", "otlp", "evals")
        },
        "whole export": get_response_body(owner, EXPORT_PATH),
        "transcript": get_response_body(member, f"{PATH}/transcript", limit=500),
        "customer's file": get_response_body(member, f"{PATH}/export", format="csv"),
        "preview": get_response_body(member, "/agents/support/conversations"),
        "turn": get_response_body(owner, turn, scrub=True),
        "list": get_response_body(owner, f"{PATH}/debug-log", scrub=True),
        "search": get_response_body(owner, "/agents/support/turns", scrub=True),
        "review": get_response_body(owner, f"{turn}/redactions"),
        "explanation": get_response_body(owner, f"{turn}/explanation"),
    }


def assert_secret_removed(product: AppHarness, turn_id: str, value: str = SECRET) -> None:
    bodies = collect_outbound_bodies(product, turn_id)
    assert [name for name, text in bodies.items() if value.encode() in text] == []
    assert [name for name, text in bodies.items() if b"You said [redacted" not in text] == []


@pytest.mark.parametrize("between", [0, 20])
def test_unlabelled_repeat_in_later_turn_is_removed(product: AppHarness, between: int) -> None:
    later = build_repeating_turn(minute=50)
    product.owner.send_spans(
        build_revealing_turn().spans + build_plain_spans(range(1, 1 + between)) + later.spans
    )
    product.advance_clock(seconds=5)
    assert_secret_removed(product, later.id)


def test_secret_revealed_late_in_indexed_turn_is_removed(local: AppHarness) -> None:
    first, later = build_simple_turn(), build_repeating_turn(minute=50)
    local.owner.send_spans(first.spans + build_plain_spans(range(1, 20)) + later.spans)
    local.advance_clock(seconds=5)
    assert SECRET.encode() in collect_outbound_bodies(local, later.id)["explanation"]

    local.owner.send_spans([first.add_tool_call("reset", result={"password": SECRET})])
    assert_secret_removed(local, later.id)
    local.advance_clock(seconds=5)
    assert_secret_removed(local, later.id)


def test_rule_added_later_applies_across_indexed_turns(product: AppHarness) -> None:
    value, later = "amber-falcon-71", build_repeating_turn(50, value="amber-falcon-71")
    product.owner.send_spans(
        build_revealing_turn(0, "voucher", value).spans
        + build_plain_spans(range(1, 20))
        + later.spans
    )
    product.advance_clock(seconds=5)
    product.run_jobs()
    product.owner.call("PUT", "/guardrails", {"keys": ["voucher"]})
    assert value.encode() not in get_response_body(product.owner, EXPORT_PATH, turn_id=later.id)
    assert_secret_removed(product, later.id, value)


def test_fork_is_scrubbed_of_source_secrets(product: AppHarness) -> None:
    product.owner.send_spans(build_revealing_turn().spans + build_repeating_turn().spans)
    fork = product.owner.call("POST", f"{PATH}/fork")["conversation"]["id"]
    product.owner.send_spans(build_repeating_turn(2, fork).spans)
    transcript = get_response_body(product.owner, f"{build_conversation_path(fork)}/transcript")
    assert (SECRET.encode() in transcript, transcript.count(b"[redacted]")) == (False, 4)


def test_scheduled_push_of_single_turn_is_scrubbed(
    local: AppHarness, receiver: MockReceiver
) -> None:
    local.owner.send_spans(build_revealing_turn().spans)
    destination = {"type": "webhook", "url": receiver.url, "scheduled": True}
    local.owner.call("PUT", "/destinations/hook", destination)
    local.owner.send_spans(build_repeating_turn().spans)
    local.advance_clock(seconds=120)
    local.run_jobs()
    (call,) = receiver.calls
    assert (SECRET.encode() in call.body, b"You said [redacted]" in call.body) == (False, True)


def test_secret_is_retained_while_any_turn_repeats_it(local: AppHarness) -> None:
    local.owner.send_spans(build_revealing_turn().spans)
    local.advance_clock(days=20)
    local.owner.send_spans((later := build_repeating_turn()).spans)
    local.advance_clock(seconds=5)
    local.run_jobs()
    local.advance_clock(days=11)
    assert_secret_removed(local, later.id)

    local.owner.send_spans(build_simple_turn(minute=2).spans)
    local.advance_clock(days=20)
    local.run_jobs()
    local.deployment.store.table.purge(local.clock())
    assert len(local.owner.get_rows()) == 1
    assert SECRET.encode() not in read_stored_bytes(local)


def test_one_page_reads_few_turns_of_long_conversation(
    local: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    local.owner.send_spans(
        build_revealing_turn().spans
        + build_repeating_turn().spans
        + build_plain_spans(range(2, 300))
    )
    local.advance_clock(seconds=5)
    local.run_jobs()
    # simulates another process
    monkeypatch.setattr("turnlog.services.redaction.turn_scans._scan_cache", {})
    table, read_counts = local.deployment.store.table, Counter[str]()
    get_many = table.get_many

    def count_reads(keys: Any) -> Any:
        read_counts.update(sort[0] for _, sort in keys)
        return get_many(keys)

    monkeypatch.setattr(table, "get_many", count_reads)
    assert b"You said [redacted]" in get_response_body(local.owner, f"{PATH}/transcript", limit=4)
    assert read_counts["h"] + read_counts["k"] < 60


@pytest.mark.parametrize("seed", range(5))
def test_secret_is_removed_in_any_arrival_and_indexing_order(local: AppHarness, seed: int) -> None:
    rng = random.Random(seed)
    spans = (
        build_revealing_turn(rng.uniform(0, 40)).spans
        + build_repeating_turn(rng.uniform(0, 40)).spans
    )
    spans += build_plain_spans(range(40))
    rng.shuffle(spans)
    while spans:
        local.owner.send_spans([spans.pop() for _ in range(min(len(spans), rng.randint(1, 15)))])
        local.advance_clock(seconds=rng.choice([0, 5]))
        local.run_jobs()
    exported = get_response_body(local.owner, EXPORT_PATH)
    assert (SECRET.encode() in exported, b"You said [redacted]" in exported) == (False, True)


@pytest.mark.parametrize("between", [0, 20])
def test_secret_masked_at_ingest_is_still_detected(local: AppHarness, between: int) -> None:
    local.owner.call("PUT", "/guardrails", {"mask_at_ingest": True})
    local.owner.send_spans(build_revealing_turn().spans + build_plain_spans(range(1, 1 + between)))
    assert SECRET.encode() not in read_stored_bytes(local)
    local.owner.send_spans((later := build_repeating_turn(minute=50)).spans)
    local.advance_clock(seconds=5)
    assert_secret_removed(local, later.id)
