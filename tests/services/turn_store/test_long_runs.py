"""A long run's storage is proportional to its distinct text, and lossless."""

import json
import random
from collections import Counter
from typing import Any

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.long_runs import SHAPES, build_long_run
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, decode_spans
from tests.support.residue import read_stored_bytes
from tests.support.spans import build_simple_turn
from turnlog.services.common import storage_keys
from turnlog.services.redaction import turn_scans
from turnlog.services.turn_store import chunks
from turnlog.storage.table import KeyRange
from turnlog.traces.otlp.protobuf import Envelope

EXPORT_PATH, PATH = (
    f"{build_agent_path('conv')}/execution-trace/export",
    build_conversation_path("conv"),
)
SECRET = "Kp7vQ2xm9Lw4"
RESULTS_WITH_SECRET = {7: f"password={SECRET} ", 12: f"Logged in with {SECRET} "}


def send_in_batches(client: ApiClient, spans: list[Span], size: int = 2) -> None:
    for offset in range(0, len(spans), size):
        client.send_spans(spans[offset : offset + size])


def export_conversation(client: ApiClient, **query: Any) -> bytes:
    response = client.request("GET", EXPORT_PATH, params=query)
    assert response.status_code == 200
    return response.content


def count_serialized_spans(spans: list[Span]) -> Counter[bytes]:
    return Counter(map(Span.SerializeToString, spans))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(2))
def test_deduplication_changes_no_response(
    local: AppHarness, monkeypatch: pytest.MonkeyPatch, shape: str, seed: int
) -> None:
    trace, _ = build_long_run(20, shape, RESULTS_WITH_SECRET)
    spans = random.Random(seed).sample(trace.spans, len(trace.spans)) if seed else trace.spans
    send_in_batches(local.owner, spans, 3)
    reference = local.create_client("owner", "other")
    monkeypatch.setattr(chunks, "should_deduplicate", lambda *_: False)
    send_in_batches(reference, spans, 3)

    assert count_serialized_spans(
        decode_spans(export_conversation(local.owner, format="otlp", scrub=False))
    ) == count_serialized_spans(spans)
    assert local.owner.get_turn(trace.id) == reference.get_turn(trace.id)
    for export_format in ("json", "evals"):
        assert export_conversation(local.owner, format=export_format) == export_conversation(
            reference, format=export_format
        )
    scrubbed = [
        decode_spans(export_conversation(client, format="otlp"))
        for client in (local.owner, reference)
    ]
    assert scrubbed[0] == scrubbed[1]
    assert SECRET.encode() not in export_conversation(local.owner)


def test_non_canonical_span_encoding_round_trips(local: AppHarness) -> None:
    trace, _ = build_long_run(8)
    # Some SDKs serialize a zero count, which protobuf's own serializer omits.
    encoded_spans = [span.SerializeToString() + b"\x50\x00" for span in trace.spans]
    local.owner.send_spans(
        Envelope(resource_spans=[{"scope_spans": [{"spans": encoded_spans}]}]).SerializeToString()
    )
    path = f"{build_agent_path('conv', 'helper')}/execution-trace/export?format=otlp&scrub=false"
    body = local.owner.request("GET", path).content
    assert all(span in body for span in encoded_spans)


@pytest.mark.parametrize("size", [2, 200])
def test_stored_size_is_below_distinct_text_size(product: AppHarness, size: int) -> None:
    trace, distinct = build_long_run(30)
    send_in_batches(product.owner, trace.spans, size)
    partition = KeyRange(storage_keys.get_turn_partition("acme", trace.trace_id))
    stored = sum(len(data) for _, data in product.deployment.store.iter_range(partition))
    assert stored < distinct * 1.0


def test_lists_and_transcripts_read_no_chunks(
    local: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    trace, _ = build_long_run(
        20, results=RESULTS_WITH_SECRET, answer=f"Use {SECRET} or Zx81mmQp0aLk"
    )
    later = build_simple_turn(minute=1)
    later.add_tool_call(result={"password": "Zx81mmQp0aLk"})
    send_in_batches(local.owner, trace.spans + later.spans)
    member = local.create_client("member")

    def read_endpoints() -> list[Any]:
        turn_scans._scan_cache.clear()  # simulates another process
        return [
            member.get(f"{PATH}/transcript"),
            member.get("/agents/support/conversations"),
        ]

    before = read_endpoints(), local.owner.get_rows(scrub=True)
    assert before[0][0]["messages"][1]["text"] == "Use [redacted] or [redacted]"
    local.advance_clock(seconds=5)
    local.run_jobs()
    assert (read_endpoints(), local.owner.get_rows(scrub=True)) == before

    table, read_keys = local.deployment.store.table, list[tuple[str, str]]()
    get_many = table.get_many
    monkeypatch.setattr(table, "get_many", lambda keys: read_keys.extend(keys) or get_many(keys))
    read_endpoints()
    assert [key for key in read_keys if key[0].endswith(trace.id) and key[1][0] in "ks"] == []
    local.owner.call("DELETE", PATH)
    assert b"Fix the build" not in read_stored_bytes(local)


def test_webhook_gets_long_run_without_its_repeated_history(
    local: AppHarness, receiver: MockReceiver
) -> None:
    trace, distinct = build_long_run(50, results=RESULTS_WITH_SECRET)
    send_in_batches(local.owner, trace.spans, 20)
    local.owner.call("PUT", "/destinations/hook", {"type": "webhook", "url": receiver.url})
    local.owner.call("POST", f"{build_agent_path('conv')}/execution-trace/push")
    local.run_jobs()

    (call,) = receiver.calls
    (turn,) = json.loads(call.body)["turns"]
    assert len(call.body) < 12 * distinct < len(export_conversation(local.owner))
    assert (len(turn["steps"]), turn["steps"][-2]["abridged"]) == (101, True)
    assert SECRET.encode() not in call.body


def test_otlp_destination_receives_complete_spans(
    local: AppHarness, receiver: MockReceiver
) -> None:
    trace, _ = build_long_run(20, results=RESULTS_WITH_SECRET)
    send_in_batches(local.owner, trace.spans)
    local.owner.call("PUT", "/destinations/out", {"type": "otlp", "url": receiver.url})
    local.owner.call("POST", f"{build_agent_path('conv')}/execution-trace/push")
    local.run_jobs()

    received = [span for call in receiver.calls for span in decode_spans(call.body)]
    assert [span.span_id for span in received] == [span.span_id for span in trace.spans]
    (history,) = (a.value for a in received[-3].attributes if a.key == "gen_ai.input.messages")
    assert len(json.loads(history.string_value)) == 39
    assert SECRET not in history.string_value


def test_turn_opens_with_one_chunk_missing(local: AppHarness) -> None:
    trace, _ = build_long_run(20)
    send_in_batches(local.owner, trace.spans)
    store, partition = (
        local.deployment.store,
        storage_keys.get_turn_partition("acme", trace.trace_id),
    )
    largest = max(store.iter_range(KeyRange(partition, "k", "l")), key=lambda entry: len(entry[1]))[
        0
    ]
    store.transact(lambda txn: txn.delete((partition, largest)))
    assert len(local.owner.get_turn(trace.id)["steps"]) == 41
