"""The recorder applies the batching delay of a server that is billed per request."""

import gzip
from collections.abc import Iterator

import pytest

from tests.support.receiver import MockReceiver, MockReply, ReceivedRequest, decode_spans
from tests.support.waiting import wait_until
from turnlog.recorder import Recorder, upload

HEADER_NAME = "Turnlog-Gather-Seconds"


def get_span_names(call: ReceivedRequest) -> list[str]:
    body = gzip.decompress(call.body) if "content-encoding" in call.headers else call.body
    return [span.name.rpartition(" ")[2] for span in decode_spans(body)]


def create_delayed_recorder(receiver: MockReceiver, seconds: str) -> Recorder:
    """Return a recorder that has received a batch delay of `seconds`."""
    receiver.set_replies(MockReply(headers={HEADER_NAME: seconds}))
    recorder = Recorder("support", url=receiver.url, key="k", flush_seconds=60)
    with recorder.turn("conv", "Hi"):
        pass
    receiver.calls.clear()
    return recorder


@pytest.fixture
def delayed_recorder(receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch) -> Iterator[Recorder]:
    """Yield a recorder with a one-hour batch delay, so that only a flush sends spans."""
    monkeypatch.setitem(upload._BATCH_DELAYS, "3600", 3600)
    with create_delayed_recorder(receiver, "3600") as recorder:
        yield recorder


def record_step(recorder: Recorder, name: str, output: str = "") -> None:
    with recorder.tool(name) as call:
        call.output = output


def test_turn_is_sent_in_one_request_when_it_ends(
    delayed_recorder: Recorder, receiver: MockReceiver
) -> None:
    with delayed_recorder.turn("conv", "Hi"):
        record_step(delayed_recorder, "a"), record_step(delayed_recorder, "b")
    assert list(map(get_span_names, receiver.calls)) == [["support", "a", "b", "support"]]


def test_flush_and_close_send_batched_spans(
    delayed_recorder: Recorder, receiver: MockReceiver
) -> None:
    with delayed_recorder.turn("conv", "Hi"):
        record_step(delayed_recorder, "a")
        assert delayed_recorder.flush()
        record_step(delayed_recorder, "b")
        delayed_recorder.close()
    assert list(map(get_span_names, receiver.calls)) == [["support", "a"], ["b"]]


def test_steps_before_approval_arrive_before_it(
    delayed_recorder: Recorder, receiver: MockReceiver
) -> None:
    receiver.reply = lambda call: MockReply(200 if call.path == "/v1/traces" else 403)
    with delayed_recorder.turn("conv", "Hi"):
        record_step(delayed_recorder, "a")
        with delayed_recorder.tool("refund") as call:
            call.ask_approval()
    assert get_span_names(receiver.calls[0]) == ["support", "a", "refund"]
    assert receiver.calls[1].path.endswith("/approvals")


def test_feedback_and_full_batch_skip_delay(
    delayed_recorder: Recorder, receiver: MockReceiver
) -> None:
    delayed_recorder.feedback("ab" * 16, 1)
    assert get_span_names(wait_until(lambda: receiver.calls)[0]) == ["score"]
    with delayed_recorder.turn("conv", "Hi"):
        for _ in range(3):
            record_step(delayed_recorder, "large", "x" * 400_000)
        wait_until(lambda: receiver.calls[1:])


@pytest.mark.parametrize("seconds", ["1", "", "soon", "-1", "86400"])
def test_running_turns_steps_still_arrive(receiver: MockReceiver, seconds: str) -> None:
    with create_delayed_recorder(receiver, seconds) as recorder, recorder.turn("conv", "Hi"):
        record_step(recorder, "a")
        wait_until(lambda: any("a" in get_span_names(call) for call in receiver.calls))


def test_local_server_requests_no_delay(server) -> None:
    answer = server.owner.request("POST", "/v1/traces", json={})
    assert (answer.status_code, HEADER_NAME in answer.headers) == (200, False)
