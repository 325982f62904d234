"""Listing and retrying failed deliveries."""

from typing import Any

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.support.client import build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply
from tests.support.spans import build_simple_turn


def add_destination(
    product: AppHarness, url: str, name: str = "hook", kind: str = "webhook"
) -> None:
    body = {"type": kind, "url": url, "scheduled": True}
    product.owner.call("PUT", f"/destinations/{name}", body)


def list_deliveries_after(product: AppHarness, seconds: float, **query: Any) -> list[Any]:
    product.advance_clock(seconds)
    product.run_jobs()
    return product.owner.get_all_pages("/deliveries", "deliveries", **query)


def count_failures(product: AppHarness) -> dict[str, int]:
    listed = product.owner.get("/destinations")["destinations"]
    return {item["name"]: item.get("failed_deliveries", 0) for item in listed}


@pytest.mark.parametrize("status", [500, 501, 408, 522])
def test_webhook_receives_turns_scheduled_during_outage(
    local: AppHarness, receiver: MockReceiver, status: int
) -> None:
    add_destination(local, receiver.url)
    turns = [build_simple_turn(minute=minute) for minute in range(3)]
    local.owner.send_spans([span for turn in turns for span in turn.spans])
    receiver.set_replies(MockReply(status))
    assert {item["status"] for item in list_deliveries_after(local, 61)} == {"pending"}
    receiver.set_replies(MockReply())
    assert {item["status"] for item in list_deliveries_after(local, 7)} == {"delivered"}
    received = [call.json()["turns"][0]["id"] for call in receiver.calls if call.status == 200]
    assert sorted(received) == sorted(turn.id for turn in turns)


def test_failure_is_marked_filtered_linked_and_retried_once(
    product: AppHarness, receiver: MockReceiver
) -> None:
    (
        add_destination(product, f"{receiver.url}/bad"),
        add_destination(product, f"{receiver.url}/good", "other"),
    )
    receiver.reply = lambda call: MockReply(401 if call.path == "/bad" else 200)
    product.owner.call(
        "POST", f"{build_agent_path('conv')}/turns", {"id": "t1", "user_message": "Hi"}
    )
    (failed,) = list_deliveries_after(product, 61, status="failed", limit=1)
    assert [failed[name] for name in ("destination", "agent_id", "turn_id")] == [
        "hook",
        "support",
        "t1",
    ]
    assert [item["status"] for item in list_deliveries_after(product, 0, destination="other")] == [
        "delivered"
    ]
    assert count_failures(product) == {"hook": 1, "other": 0}

    product.advance_clock(days=6.9)
    receiver.set_replies(MockReply(503), MockReply())
    developer = product.create_client("developer")
    for _ in range(2):
        retried = developer.call("POST", f"/deliveries/{failed['id']}/retry")["delivery"]
        assert (retried["status"], retried["error"]) == ("pending", None)
    list_deliveries_after(product, 0)
    (delivered,) = list_deliveries_after(product, 86_000, destination="hook")
    assert (delivered["status"], delivered["turns_sent"]) == ("delivered", 1)
    assert [call.status for call in receiver.calls if call.path == "/bad"] == [401, 503, 200]
    assert count_failures(product) == {"hook": 0, "other": 0}


def test_retry_resends_rejected_spans(local: AppHarness, receiver: MockReceiver) -> None:
    add_destination(local, receiver.url, kind="otlp")
    local.owner.send_spans(build_simple_turn().spans)
    partial = ExportTraceServiceResponse(partial_success={"rejected_spans": 1})
    receiver.set_replies(MockReply(200, partial.SerializeToString()), MockReply())
    (failed,) = list_deliveries_after(local, 61)
    local.owner.call("POST", f"/deliveries/{failed['id']}/retry")
    (again,) = list_deliveries_after(local, 0)
    assert (again["status"], again["spans_sent"], again["spans_rejected"]) == ("delivered", 2, 0)
    assert receiver.calls[0].body == receiver.calls[1].body


def test_deleted_turn_is_not_linked(local: AppHarness, receiver: MockReceiver) -> None:
    add_destination(local, receiver.url)
    local.owner.send_spans(build_simple_turn().spans)
    list_deliveries_after(local, 61)
    local.owner.call("DELETE", build_conversation_path("conv"))
    assert [(item["agent_id"], item["turn_id"]) for item in list_deliveries_after(local, 0)] == [
        (None, None)
    ]


def test_filter_finds_deliveries_beyond_scan_limit(
    local: AppHarness, receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch
) -> None:
    add_destination(local, receiver.url)
    receiver.set_replies(MockReply(400), MockReply())
    for minute in range(5):
        local.owner.send_spans(build_simple_turn(minute=minute).spans)
        list_deliveries_after(local, 61)
    monkeypatch.setattr(local.deployment.store.table, "search_budget", 2)
    assert (
        len(list_deliveries_after(local, 0, status="failed")),
        len(list_deliveries_after(local, 0)),
    ) == (1, 5)
