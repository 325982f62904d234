"""OTLP log records are joined to their span, and deleted or expired with its turn."""

from itertools import permutations

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
)

from tests.support.client import PROTOBUF_HEADERS, build_agent_path, build_conversation_path
from tests.support.log_records import build_log_record, get_logged_contents, send_records
from tests.support.product import AppHarness
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder, build_key_values, build_simple_turn

SECRET = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"


def test_records_join_their_span_once_in_any_order(product: AppHarness) -> None:
    owner = product.owner
    for number, order in enumerate(permutations(range(3))):
        trace = build_simple_turn(f"c{number}")
        call = trace.spans[0]
        parts = [
            trace.spans,
            build_log_record(call, "first"),
            build_log_record(call, "second", after=2),
        ]
        for part in [parts[index] for index in order] * 2:
            owner.send_spans(part) if type(part) is list else send_records(owner, part)
        assert get_logged_contents(owner, trace.id, f"c{number}") == ["first", "second"], order
        assert [row["tokens_used"] for row in owner.get_rows(f"c{number}")] == [1100]


@pytest.mark.parametrize("records_first", [True, False])
def test_in_session_each_record_joins_its_own_turn(
    product: AppHarness, records_first: bool
) -> None:
    owner, trace, records = product.owner, TraceBuilder(), []
    for number in range(5):
        start = number * 60_000
        run = trace.add_agent(
            f"Question {number}", start=start, end=start + 800, parent=trace.root_id
        )
        records.append(
            build_log_record(
                trace.add_model_call(start + 100, start + 700, parent=run), f"r{number}"
            )
        )
    trace.add_span("WebSocket /chat", -10, 400_000, parent=b"", span_id=trace.root_id, kind=2)
    if not records_first:
        owner.send_spans(trace.spans)
    for batch in (records[3:], records[:1], records[1:3]):
        send_records(owner, *batch)
    for span in trace.spans * records_first:
        owner.send_spans([span])
    assert [get_logged_contents(owner, row["id"]) for row in owner.get_rows()] == [
        [f"r{n}"] for n in range(5)
    ]


def test_json_records_with_older_event_name_attribute(local: AppHarness) -> None:
    trace = build_simple_turn()
    older = build_log_record(trace.spans[0], "hello", name="")
    older.attributes.extend(build_key_values({"event.name": "gen_ai.user.message"}))
    valid = MessageToDict(older) | {"traceId": trace.id, "spanId": older.span_id.hex()}
    records = [valid | {"spanId": "not hex"}, 7, valid]
    body = {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
    assert local.owner.call("POST", "/v1/logs", body)["partialSuccess"]["rejectedLogRecords"] == "2"
    local.owner.send_spans(trace.spans)
    assert get_logged_contents(local.owner, trace.id) == ["hello"]


def test_malformed_record_does_not_affect_others(product: AppHarness) -> None:
    trace = build_simple_turn()
    call = trace.spans[0]
    product.owner.send_spans(trace.spans)
    orphan = build_log_record(call, "no span")
    orphan.ClearField("span_id")
    partial_success = send_records(
        product.owner, b"\xff\xff\xff", orphan, build_log_record(call, "sound")
    )
    assert partial_success.rejected_log_records == 2
    assert "span id" in partial_success.error_message
    assert get_logged_contents(product.owner, trace.id) == ["sound"]


def test_other_records_are_not_stored(product: AppHarness) -> None:
    trace = build_simple_turn()
    product.owner.send_spans(trace.spans)
    answer = send_records(product.owner, build_log_record(trace.spans[0], "cache warmed", name=""))
    assert answer.rejected_log_records == 0
    assert b"cache warmed" not in read_stored_bytes(product)


def test_record_is_scrubbed_in_export_and_round_trips(product: AppHarness) -> None:
    owner, trace = product.owner, build_simple_turn()
    owner.send_spans(trace.spans)
    send_records(owner, build_log_record(trace.spans[0], f"my walrus token is {SECRET}"))
    for format in ("json", "otlp"):
        path = f"{build_agent_path('conv')}/execution-trace/export"
        exported = owner.request("GET", path, params={"format": format}).content
        assert b"my walrus token is" in exported
        assert SECRET.encode() not in exported


@pytest.mark.parametrize("records_first", [True, False])
def test_masking_at_ingest_covers_records(product: AppHarness, records_first: bool) -> None:
    owner, trace = product.owner, build_simple_turn()
    owner.call("PATCH", "/guardrails", {"mask_at_ingest": True})
    if not records_first:
        owner.send_spans(trace.spans)
    send_records(owner, build_log_record(trace.spans[0], f"my walrus token is {SECRET}"))
    owner.send_spans(trace.spans)
    assert get_logged_contents(owner, trace.id)[0].startswith("my walrus token is")
    assert SECRET.encode() not in read_stored_bytes(product)


def test_records_are_deleted_with_turn_and_not_restored(product: AppHarness) -> None:
    owner, trace = product.owner, build_simple_turn()
    send_records(owner, build_log_record(trace.spans[0], "walrus one"))
    owner.send_spans(trace.spans)
    send_records(owner, build_log_record(trace.spans[0], "walrus two"))
    assert b"walrus" in read_stored_bytes(product)
    owner.call("DELETE", build_conversation_path("conv"))
    assert (
        send_records(owner, build_log_record(trace.spans[0], "walrus three")).rejected_log_records
        == 1
    )
    product.run_jobs()
    assert b"walrus" not in read_stored_bytes(product)


def test_joined_record_has_retention_of_its_turn(local: AppHarness) -> None:
    trace = build_simple_turn()
    send_records(local.owner, build_log_record(trace.spans[0], "walrus"))
    local.owner.send_spans(trace.spans)
    local.advance_clock(days=29)
    assert get_logged_contents(local.owner, trace.id) == ["walrus"]
    local.advance_clock(days=2)
    local.deployment.store.table.purge(local.clock())
    assert b"walrus" not in read_stored_bytes(local)


def test_record_without_span_expires(product: AppHarness) -> None:
    trace = build_simple_turn()
    send_records(product.owner, build_log_record(trace.spans[0], "walrus"))
    assert product.owner.get("/agents")["agents"] == []
    product.advance_clock(days=1.01)
    product.owner.send_spans(trace.spans)
    assert get_logged_contents(product.owner, trace.id) == []
    product.advance_clock(days=29)
    assert len(product.owner.get_rows()) == 1


def test_empty_request_is_accepted(local: AppHarness) -> None:
    body = ExportLogsServiceRequest().SerializeToString()
    response = local.owner.request("POST", "/v1/logs", content=body, headers=PROTOBUF_HEADERS)
    assert (response.status_code, response.content) == (200, b"")
