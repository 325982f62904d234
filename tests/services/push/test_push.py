"""Destinations, deliveries and the schedule."""

import json
from typing import Any

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from standardwebhooks import Webhook

from tests.support.client import build_agent_path
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply, run_receiver
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder, build_simple_turn

PUSH_PATH = f"{build_agent_path('conv')}/execution-trace/push"
CREDENTIAL = "Basic c2VjcmV0LWNyZWRlbnRpYWw"


def add_destination(product: AppHarness, url: str, name: str = "main", **more: Any) -> Any:
    body = {"type": "otlp", "url": url, "headers": {"Authorization": CREDENTIAL}, **more}
    return product.owner.call("PUT", f"/destinations/{name}", body)


def run_delivery(product: AppHarness, delivery: Any) -> Any:
    product.run_jobs()
    return product.owner.get(f"/deliveries/{delivery['id']}")["delivery"]


def push_conversation(product: AppHarness) -> Any:
    return run_delivery(product, product.owner.call("POST", PUSH_PATH)["delivery"])


def test_pushed_spans_are_scrubbed_labelled_and_counted_once(
    product: AppHarness, receiver: MockReceiver
) -> None:
    trace = TraceBuilder()
    trace.add_model_call(), trace.add_tool_call(arguments={"password": "Otter4471x"})
    trace.add_agent(
        attributes={"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    )
    product.owner.send_spans(trace.spans)
    saved = add_destination(product, f"{receiver.url}/v1/traces")
    delivery = push_conversation(product)
    assert (delivery["status"], delivery["turns_sent"], delivery["spans_sent"]) == (
        "delivered",
        1,
        3,
    )
    (call,) = receiver.calls
    assert (call.path, call.headers["authorization"], b"Otter4471x" in call.body) == (
        "/v1/traces",
        CREDENTIAL,
        False,
    )
    values = [
        {pair.key: pair.value.string_value or pair.value.int_value for pair in span.attributes}
        for span in receiver.get_spans()
    ]
    assert {
        v[name]
        for v in values
        for name in ("session.id", "gen_ai.conversation.id", "langsmith.metadata.thread_id")
    } == {"conv"}
    assert [v.get("gen_ai.usage.input_tokens") for v in values] == [1000, None, None]
    assert (
        CREDENTIAL not in f"{saved}{product.owner.get('/destinations')}{read_stored_bytes(product)}"
    )
    assert product.create_client("developer").get("/destinations")["destinations"] == [
        {"name": "main", "type": "otlp", "scheduled": False}
    ]


def test_delivery_honors_retry_after_and_resumes(local: AppHarness, receiver: MockReceiver) -> None:
    turns = [build_simple_turn(minute=n) for n in range(3)]
    for turn in turns:
        turn.add_tool_call(result="word " * 200_000), turn.add_tool_call(result="more " * 200_000)
        local.owner.send_spans(turn.spans)
    add_destination(local, receiver.url)
    receiver.set_replies(
        MockReply(),
        MockReply(429, b"later", {"Retry-After": "120"}),
        MockReply(None),
        MockReply(504),
        MockReply(),
    )
    delivery = push_conversation(local)
    assert (delivery["status"], delivery["error"]) == (
        "pending",
        "The destination answered 429: later",
    )
    local.advance_clock(100)
    assert (run_delivery(local, delivery), len(receiver.calls)) == (delivery, 2)
    for _ in range(3):
        local.advance_clock(30)
        delivery = run_delivery(local, delivery)
    assert (delivery["status"], delivery["error"], delivery["turns_sent"]) == ("delivered", None, 3)
    assert [span.span_id for span in receiver.get_spans()] == [
        span.span_id for turn in turns for span in turn.spans
    ]
    assert max(len(call.body) for call in receiver.calls) < 3_000_000


PARTIAL_SUCCESS = ExportTraceServiceResponse(
    partial_success={"rejected_spans": 1, "error_message": "too old"}
)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (MockReply(401, f"{CREDENTIAL} is unknown".encode()), "401: Basic [redacted] is unknown"),
        (MockReply(500, b"oops"), "500: oops"),
        (MockReply(307, headers={"Location": "/elsewhere"}), "Redirects are not followed"),
        (MockReply(200, PARTIAL_SUCCESS.SerializeToString()), "rejected 1 spans: too old"),
    ],
)
def test_rejection_reports_destination_error_message(
    local: AppHarness, receiver: MockReceiver, reply: MockReply, words: str
) -> None:
    local.owner.send_spans(build_simple_turn().spans)
    add_destination(local, receiver.url)
    receiver.set_replies(reply)
    delivery = push_conversation(local)
    assert (delivery["status"], len(receiver.calls)) == ("failed", 1)
    assert words in delivery["error"]
    assert local.owner.get("/deliveries")["deliveries"] == [delivery]
    assert local.owner.call("POST", "/destinations/main/test")["ok"] == (reply.status == 200)


def test_delivery_fails_after_one_day_of_retries(local: AppHarness, receiver: MockReceiver) -> None:
    local.owner.send_spans(build_simple_turn().spans)
    add_destination(local, receiver.url)
    receiver.set_replies(MockReply(503))
    delivery = push_conversation(local)
    local.advance_clock(days=1)
    assert run_delivery(local, delivery)["status"] == "failed"


def test_webhook_is_signed_and_contains_export(local: AppHarness, receiver: MockReceiver) -> None:
    local.owner.send_spans(build_simple_turn().spans + build_simple_turn(minute=1).spans)
    secret = add_destination(local, receiver.url, type="webhook")["webhook_secret"]
    assert "webhook_secret" not in local.owner.call(
        "PUT", "/destinations/main", {"type": "webhook", "url": receiver.url}
    )
    push_conversation(local)
    (call,) = receiver.calls
    assert Webhook(secret).verify(call.body, call.headers) == local.owner.get(
        f"{build_agent_path('conv')}/execution-trace/export"
    )
    assert call.headers["authorization"] == CREDENTIAL
    with run_receiver() as other_receiver:
        local.owner.call(
            "PUT", "/destinations/main", {"type": "webhook", "url": other_receiver.url}
        )
        push_conversation(local)
    assert "authorization" not in other_receiver.calls[0].headers


def test_archive_stays_in_its_directory_and_survives_retention(local: AppHarness) -> None:
    trace = build_simple_turn("../../up")
    local.owner.send_spans(trace.spans)
    local.owner.call("PUT", "/destinations/box", {"type": "archive", "scheduled": False})
    run_delivery(
        local,
        local.owner.call("POST", f"{build_agent_path('../../up')}/execution-trace/push")[
            "delivery"
        ],
    )
    local.advance_clock(days=31)
    local.deployment.store.table.purge(local.clock())
    (file,) = (local.data_directory / "archive" / "acme" / "box" / "support").glob("*/*.json")
    assert [turn["id"] for turn in json.loads(file.read_text())["turns"]] == [trace.id]


def test_schedule_sends_idle_turns_and_then_only_new_spans(
    product: AppHarness, receiver: MockReceiver
) -> None:
    trace = build_simple_turn()
    with run_receiver() as failing_receiver, run_receiver() as manual:
        failing_receiver.set_replies(MockReply(503, headers={"Retry-After": "3600"}))
        (
            add_destination(product, failing_receiver.url, "dead", scheduled=True),
            add_destination(product, manual.url, "manual"),
        )
        add_destination(product, receiver.url, scheduled=True)

        def list_span_ids_after(seconds: int) -> list[bytes]:
            product.advance_clock(seconds)
            product.run_jobs()
            return [span.span_id for span in receiver.get_spans()]

        product.owner.send_spans(trace.spans[:1])
        assert list_span_ids_after(40) == []
        product.owner.send_spans(trace.spans[1:])
        assert list_span_ids_after(40) == []
        assert list_span_ids_after(25) == [span.span_id for span in trace.spans]
        product.owner.send_spans([trace.add_tool_call()])
        assert (
            list_span_ids_after(61)
            == list_span_ids_after(600)
            == [span.span_id for span in trace.spans]
        )
        assert (len(failing_receiver.calls), manual.calls) == (1, [])
        failing_receiver.set_replies(MockReply())
        list_span_ids_after(3600)
        assert sorted(span.span_id for span in failing_receiver.get_spans()) == sorted(
            span.span_id for span in trace.spans
        )


@pytest.mark.parametrize(
    "host",
    [
        "localhost",
        "10.0.0.8",
        "169.254.169.254",
        "[::1]",
        "[::ffff:10.0.0.8]",
        "[64:ff9b::a00:8]",
        "2130706434",
        "0.0.0.0",
        "100.64.0.1",
    ],
)
def test_private_address_is_rejected_on_save(local: AppHarness, host: str) -> None:
    for method, path, body in (
        ("PUT", "/destinations/main", {"type": "otlp", "url": f"http://{host}/"}),
        ("PATCH", "/agents/support/settings", {"webhook_url": f"http://{host}/"}),
    ):
        response = local.owner.request(method, path, json=body)
        assert (response.status_code, "TURNLOG_ALLOWED_PRIVATE_HOSTS" in response.text) == (
            422,
            True,
        )


def test_address_is_revalidated_before_each_request(
    local: AppHarness, receiver: MockReceiver
) -> None:
    local.owner.send_spans(build_simple_turn().spans)
    add_destination(local, receiver.url)
    local.deployment.settings.allowed_private_hosts = ""
    assert "TURNLOG_ALLOWED_PRIVATE_HOSTS" in push_conversation(local)["error"]
    assert receiver.calls == []


def test_header_injection_is_rejected(local: AppHarness, receiver: MockReceiver) -> None:
    body = {"type": "otlp", "url": receiver.url, "headers": {"X-Key": "a\r\nX-Other: b"}}
    assert local.owner.request("PUT", "/destinations/main", json=body).status_code == 422


def test_turn_moved_during_pending_delivery_arrives_complete(
    product: AppHarness, receiver: MockReceiver
) -> None:
    add_destination(product, receiver.url, scheduled=True)
    trace = TraceBuilder()
    product.owner.send_spans([trace.add_model_call(), trace.add_tool_call()])
    receiver.set_replies(MockReply(503), MockReply(200))
    product.advance_clock(61), product.run_jobs()
    product.owner.send_spans([trace.add_agent()])  # the root span carries the conversation id
    product.advance_clock(61), product.run_jobs()
    assert sorted(s.span_id for s in receiver.get_spans()) == sorted(s.span_id for s in trace.spans)


def test_stored_rejection_omits_credentials_and_turn_text(
    local: AppHarness, receiver: MockReceiver
) -> None:
    add_destination(local, f"{receiver.url}/hooks/q7zp4wm8xv")
    local.owner.send_spans(build_simple_turn(question="My diagnosis is private.").spans)
    error_text = f"No /hooks/q7zp4wm8xv for: My diagnosis is private. {'x' * 320} {CREDENTIAL}"
    receiver.set_replies(MockReply(422, error_text.encode()))
    error = push_conversation(local)["error"]
    assert error.startswith("The destination answered 422: No /hooks/[redacted] for: […] xxx")
    assert CREDENTIAL[6:10] not in error


def test_webhook_id_is_unique_per_delivery_and_stable_across_retries(
    local: AppHarness, receiver: MockReceiver
) -> None:
    add_destination(local, receiver.url, type="webhook")
    local.owner.send_spans(build_simple_turn().spans)
    receiver.set_replies(MockReply(503), MockReply(200))
    push_conversation(local), local.advance_clock(5), local.run_jobs(), push_conversation(local)
    first, retried, second = (call.headers["webhook-id"] for call in receiver.calls)
    assert first == retried != second
