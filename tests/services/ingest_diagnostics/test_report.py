"""Unlisted and rejected traces are reported, at a bounded write cost."""

from typing import Any

import pytest

from tests.services.ingest.test_log_records import SECRET, build_log_record, send_records
from tests.support.client import PROTOBUF_HEADERS, build_conversation_path
from tests.support.process import run_turnlog
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn, encode_request
from turnlog.services.common import storage_keys


def build_request_trace(name: str = "GET /healthz", attributes: Any = None) -> TraceBuilder:
    trace = TraceBuilder(None)
    trace.add_span(name, 0, 900, attributes or {}, parent=b"", span_id=trace.root_id, kind=2)
    return trace


def read_stored_diagnostics(product: AppHarness) -> bytes:
    entries = product.deployment.store.iter_range(storage_keys.get_diagnostic_events_range("acme"))
    return b"".join(data for _, data in entries)


def test_unlisted_traces_are_grouped_by_cause(product: AppHarness) -> None:
    owner = product.owner
    for trace in [
        build_request_trace(),
        build_request_trace(),
        build_request_trace("ask", {"acme.llm.prompt": "Hi"}),
    ] * 2:
        owner.send_spans(trace.spans)
    fragment, waiting = TraceBuilder(None), build_simple_turn()
    owner.send_spans([fragment.add_span("SELECT", 0, 1)])
    send_records(owner, build_log_record(waiting.spans[0], "Hi"))
    result = {(e["cause"], e["span_name"], e["count"]) for e in owner.get("/arrivals")["unlisted"]}
    assert result == {
        ("no_agent_work", "GET /healthz", 2),
        ("unknown_convention", "ask", 1),
        ("no_top_span", "SELECT", None),
        ("no_span", None, None),
    }
    assert product.create_client("owner", "globex").get("/arrivals")["unlisted"] == []
    product.advance_clock(days=1.01)
    assert owner.get("/arrivals")["unlisted"] == []


def test_trace_that_later_becomes_turn_is_not_reported(product: AppHarness) -> None:
    owner, late, early = product.owner, build_request_trace("POST /chat"), build_simple_turn()
    owner.send_spans(late.spans)
    owner.send_spans([late.add_model_call(), early.add_span("SELECT", 0, 1)])
    send_records(owner, build_log_record((logged := build_simple_turn()).spans[0], "Hi"))
    owner.send_spans(early.spans + logged.spans)
    assert owner.get("/arrivals")["unlisted"] == []


def test_rejections_are_listed_without_payload(product: AppHarness) -> None:
    owner, trace = product.owner, build_simple_turn()
    owner.send_spans(trace.spans)
    owner.call("DELETE", build_conversation_path("conv"))
    owner.send_spans(trace.spans)
    bad = {"attributes": [{"key": "a", "value": {"boolValue": "walrus"}}]}
    owner.call("POST", "/v1/traces", {"resourceSpans": [{"scopeSpans": [{"spans": [bad]}]}]})
    owner.request("POST", "/v1/logs", content=b"\xffwalrus", headers=PROTOBUF_HEADERS)
    send_records(owner, b"\xff")
    refused = owner.get("/arrivals")["refused"]
    assert sorted((item["what"], item["count"]) for item in refused) == [
        ("log_records", 1),
        ("requests", 1),
        ("spans", 1),
        ("spans", 2),
    ]
    assert "walrus" not in str(refused)


def test_span_name_is_scrubbed_and_not_stored_in_diagnostics(local: AppHarness) -> None:
    local.owner.send_spans(build_request_trace(f"GET /walrus?token={SECRET}").spans)
    [traces] = local.owner.get("/arrivals")["unlisted"]
    assert traces["span_name"].startswith("GET /walrus")
    assert SECRET not in traces["span_name"]
    assert b"support" in read_stored_diagnostics(local)
    assert b"walrus" not in read_stored_diagnostics(local)


def test_many_unlisted_traces_are_counted_with_few_writes(
    local: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    table, written = local.deployment.store.table, []
    commit = table.commit

    def count_commits(writes: Any, first: Any = ()) -> None:
        written.extend(write.key[0] for write in writes)
        commit(writes, first)

    monkeypatch.setattr(table, "commit", count_commits)
    for number in range(300):
        local.owner.send_spans(
            build_request_trace().spans + build_request_trace(f"GET /orders/{number}").spans
        )
    assert written.count(storage_keys.get_diagnostic_events_range("acme").partition) < 25
    unlisted = local.owner.get("/arrivals")["unlisted"]
    assert len(unlisted) < 10
    assert sum(item["count"] for item in unlisted) == 600
    assert [item["count"] for item in unlisted if item["span_name"] == "GET /healthz"] == [300]
    for number in range(100):
        local.owner.send_spans(build_request_trace().spans, f"service-{number}")
    assert len(local.owner.get("/arrivals")["unlisted"]) == 30


def test_missing_field_gets_instrumentation_specific_fix(product: AppHarness) -> None:
    owner, minimal = product.owner, build_request_trace("turn")
    minimal.add_model_call(tokens=(None, None))
    owner.send_spans(
        encode_request(minimal.spans, "bare", "opentelemetry.instrumentation.openai_v2")
    )
    owner.send_spans(build_simple_turn(minute=1).spans)
    complete, incomplete = owner.get("/arrivals")["agents"]
    assert (complete["agent_id"], complete["turns_checked"], complete["lacking"]) == (
        "support",
        1,
        [],
    )
    fixes = {item["lacks"]: item["fix"] for item in incomplete["lacking"]}
    assert "CAPTURE_MESSAGE_CONTENT=SPAN_ONLY" in fixes["content"]
    assert "include_usage" in fixes["tokens"]
    assert "gen_ai.conversation.id" in fixes["conversation_id"]


def test_arrivals_command_prints_report(server: AppHarness) -> None:
    owner, unnamed = server.owner, build_simple_turn(None)
    owner.send_spans(build_request_trace("GET /\x1b[2Jhealthz").spans)
    owner.send_spans(encode_request(unnamed.spans, "shop", "langfuse-sdk"))
    send_records(owner, b"\xff")
    output = run_turnlog("arrivals", client=owner).stdout
    for text in ("1 of 1 with no conversation id", "propagate_attributes", "healthz", "corrupt"):
        assert text in output
    assert "\x1b" not in output
