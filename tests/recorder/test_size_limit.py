"""Request size limits cause no span loss."""

from importlib.metadata import entry_points

import pytest

from tests.recorder.test_faults import LAMBDA_BYTES, decompress_body
from tests.support.receiver import MockReceiver, MockReply, decode_spans
from tests.support.sdk import export_spans
from tests.support.spans import TraceBuilder
from tests.support.tool_loops import build_tool_loop
from turnlog.recorder import Exporter, Recorder

GATEWAY_FAILURE = MockReply(503, b"{}", {"Content-Type": "application/problem+json"})


def set_size_limit(receiver: MockReceiver, max_bytes: int, rejection: MockReply) -> None:
    receiver.reply = lambda call: (
        rejection if len(decompress_body(call)) > max_bytes else MockReply()
    )


def get_accepted_ids(receiver: MockReceiver) -> list[bytes]:
    exports = [call for call in receiver.calls if call.path == "/v1/traces"]
    bodies = [decompress_body(call) for call in exports if call.status == 200]
    return [span.span_id for body in bodies for span in decode_spans(body)]


def test_exporter_splits_batch_by_bytes_before_it_sends(receiver: MockReceiver) -> None:
    trace = build_tool_loop(20, "log line\n" * 4000)
    for _ in range(30):
        trace.add_tool_call(result="日本語" * 40_000)  # three bytes a character
    set_size_limit(receiver, LAMBDA_BYTES, MockReply(413))
    export_spans(trace.spans, Exporter(url=receiver.url, key="k"))
    assert {call.status for call in receiver.calls} == {200}
    assert get_accepted_ids(receiver) == [span.span_id for span in trace.spans]


def test_lower_limit_splits_batch_without_truncation(receiver: MockReceiver) -> None:
    trace = TraceBuilder()
    for _ in range(10):
        trace.add_tool_call(result="x" * 300_000)
    set_size_limit(receiver, 1 << 20, MockReply(413))
    export_spans(trace.spans, Exporter(url=receiver.url, key="k"))
    assert get_accepted_ids(receiver) == [span.span_id for span in trace.spans]
    assert not any(b"characters cut" in decompress_body(call) for call in receiver.calls)


@pytest.mark.parametrize("refusal", [MockReply(413), GATEWAY_FAILURE], ids=["413", "503"])
def test_oversized_step_is_truncated_and_blocks_no_other(
    receiver: MockReceiver, refusal: MockReply
) -> None:
    set_size_limit(receiver, LAMBDA_BYTES, refusal)
    with Recorder("support", url=receiver.url, key="k", flush_seconds=60) as recorder:
        for output in ("x" * 6_000_000, "small"):
            with recorder.tool("dump") as call:
                call.output = output
        assert recorder.flush()
    assert len(get_accepted_ids(receiver)) == 2


def test_busy_server_is_retried_without_truncation(receiver: MockReceiver) -> None:
    trace = TraceBuilder()
    trace.add_tool_call(result="x" * 6_000_000)
    receiver.set_replies(MockReply(503), MockReply(503), MockReply())
    export_spans(trace.spans, Exporter(url=receiver.url, key="k"))
    assert [len(decompress_body(call)) > 6_000_000 for call in receiver.calls] == [True] * 3


def test_spans_that_cannot_be_sent_are_logged(
    receiver: MockReceiver, caplog: pytest.LogCaptureFixture
) -> None:
    receiver.set_replies(MockReply(503))
    export_spans(build_tool_loop(1).spans, Exporter(url=receiver.url, key="k", retry_seconds=0))
    assert "Spans were dropped: turnlog cannot be reached (HTTP 503)." in caplog.text


def test_exported_spans_form_complete_turn(server) -> None:
    trace = build_tool_loop(3)
    export_spans(trace.spans, Exporter(url=server.url, key=server.create_client("agent").key))
    turn = server.owner.get_turn(trace.id)
    assert (turn["status"], len(turn["steps"])) == ("succeeded", len(trace.spans))


def test_exporter_can_be_chosen_by_name() -> None:
    """The SDK resolves `OTEL_TRACES_EXPORTER=turnlog` with the same lookup."""
    (entry,) = entry_points(group="opentelemetry_traces_exporter", name="turnlog")
    assert entry.load() is Exporter
