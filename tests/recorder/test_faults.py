import gzip
import secrets

import pytest

from tests.support.receiver import MockReceiver, MockReply, ReceivedRequest, decode_spans
from tests.support.waiting import wait_until
from turnlog.recorder import Recorder

LAMBDA_BYTES = 6 * 2**20 * 3 // 4  # a binary body travels as base64


def decompress_body(call: ReceivedRequest) -> bytes:
    return gzip.decompress(call.body) if "content-encoding" in call.headers else call.body


def test_agent_continues_when_server_is_unreachable(dead_url: str) -> None:
    with Recorder("support", url=dead_url, key="k", flush_seconds=0.05) as recorder:
        for _ in range(100):
            with recorder.turn("conv", "Hi") as turn, recorder.tool("lookup") as call:
                call.output = "found"
        assert not recorder.flush()
    assert turn.error is call.error is None


def test_unavailable_approval_is_denial(dead_url: str) -> None:
    with (
        Recorder("support", url=dead_url, key="k", flush_seconds=0.05) as recorder,
        recorder.turn("conv", "Hi"),
        recorder.tool("refund") as call,
    ):
        decision = call.ask_approval(if_required=True)
    assert (bool(decision), decision.status) == (False, "unavailable")


def test_steps_are_retried_after_outage(receiver: MockReceiver) -> None:
    receiver.set_replies(
        MockReply(503), MockReply(None), MockReply(None), MockReply(429), MockReply()
    )
    with Recorder("support", url=receiver.url, key="k") as recorder:
        with recorder.turn("conv", "Hi"), recorder.tool("lookup"):
            pass
        wait_until(recorder.flush)
    accepted = [
        span for c in receiver.calls if c.status == 200 for span in decode_spans(decompress_body(c))
    ]
    assert [(span.name, bool(span.end_time_unix_nano)) for span in accepted] == [
        ("invoke_agent support", False),
        ("execute_tool lookup", True),
        ("invoke_agent support", True),
    ]


def test_long_outage_fills_bounded_queue_and_drains_in_small_requests(
    receiver: MockReceiver, caplog: pytest.LogCaptureFixture
) -> None:
    receiver.set_replies(MockReply(503))
    with Recorder("support", url=receiver.url, key="k") as recorder:
        for _ in range(100):
            with recorder.tool("dump") as call:
                call.output = "x" * 450_000
        receiver.set_replies(MockReply())
        wait_until(recorder.flush)
    bodies = [decompress_body(call) for call in receiver.calls if call.status == 200]
    assert max(map(len, bodies)) < LAMBDA_BYTES
    assert 50 < sum(len(decode_spans(body)) for body in bodies) < 100
    assert "the queue is full" in caplog.text


def test_oversized_step_arrives_truncated(receiver: MockReceiver) -> None:
    receiver.reply = lambda call: MockReply(413 if len(call.body) > 200_000 else 200)
    with Recorder("support", url=receiver.url, key="k", flush_seconds=60) as recorder:
        with recorder.tool("dump") as call:
            call.output = secrets.token_hex(500_000)
        assert recorder.flush()
    assert [call.status for call in receiver.calls if call.path == "/v1/traces"] == [413, 200]
    assert b"[900,002 characters cut]" in decompress_body(receiver.calls[-1])


def test_wrong_key_is_logged_once_and_approves_nothing(
    server, caplog: pytest.LogCaptureFixture
) -> None:
    with Recorder("support", url=server.url, key="tlk_wrong", flush_seconds=60) as recorder:
        for _ in range(3):
            with recorder.turn("conv", "Hi"), recorder.tool("refund") as call:
                assert not call.ask_approval(if_required=True)
    assert caplog.text.count("check the key") == 1


def test_otel_variables_of_other_backend_are_ignored(
    receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20another")
    with Recorder("support") as recorder, recorder.turn("conv", "Hi"):
        assert not recorder.ask_approval("refund")
    assert receiver.calls == []
    assert "TURNLOG_KEY is not set" in caplog.text
