import asyncio
import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import pytest
from opentelemetry import trace
from standardwebhooks.webhooks import Webhook

from tests.support.client import build_conversation_path
from tests.support.receiver import MockReceiver, MockReply
from tests.support.waiting import wait_until
from turnlog.recorder import ForkMessage, ForkWebhook, InvalidWebhook, Recorder, Said

SECRET = "whsec_" + "c2VjcmV0" * 4
TURN_ID = "ab" * 16
BODY = json.dumps(
    {"conversation_id": "fork", "turn_id": TURN_ID, "text": "Hi", "history": [], "what_if": True}
)


def sign_request(body: str = BODY, secret: str = SECRET, minutes_ago: int = 0) -> dict[str, str]:
    timestamp = datetime.now(UTC) - timedelta(minutes=minutes_ago)
    return {
        "Webhook-Id": "msg_1",
        "Webhook-Timestamp": str(int(timestamp.timestamp())),
        "Webhook-Signature": Webhook(secret).sign("msg_1", timestamp, body),
    }


@pytest.mark.parametrize("style", ["sync", "async"])
def test_forks_message_is_answered_in_fork(
    server, recorder: Recorder, receiver: MockReceiver, style: str
) -> None:
    received: list[ForkMessage] = []

    def answer(message: ForkMessage) -> None:
        received.append(message)
        with recorder.turn("whatever the agent calls it", message.text) as turn:
            turn.output = "14 days."

    async def answer_async(message: ForkMessage) -> None:
        answer(message)

    with recorder.turn("conv", "How long?") as turn:
        turn.output = "30 days."
    owner = server.owner
    settings = owner.call("PATCH", "/agents/support/settings", {"webhook_url": receiver.url})
    webhook = ForkWebhook(settings["webhook_secret"], answer if style == "sync" else answer_async)
    receiver.reply = lambda call: MockReply(webhook.handle(call.body, call.headers))
    fork = owner.call("POST", f"{build_conversation_path('conv')}/fork")["conversation"]["id"]
    turn_id = owner.call("POST", f"{build_conversation_path(fork)}/messages", {"text": "Sure?"})[
        "turn_id"
    ]

    wait_until(lambda: owner.get_turn(turn_id, fork)["status"] == "succeeded")
    assert owner.get_turn(turn_id, fork)["assistant_response"] == "14 days."
    [message] = received
    assert (message.conversation_id, message.text, message.what_if) == (fork, "Sure?", True)
    assert message.history == [Said("user", "How long?"), Said("assistant", "30 days.")]
    assert len(owner.get_rows("conv")) == 1


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (BODY, dict),
        (BODY.replace("Hi", "Ho"), sign_request),
        (BODY, lambda: sign_request(secret="whsec_" + "b3RoZXIh" * 4)),
        (BODY, lambda: sign_request(minutes_ago=6)),
        (BODY, lambda: {**sign_request(), "Webhook-Signature": "nonsense"}),
        (b"\xff", sign_request),
        ("[]", lambda: sign_request("[]")),
    ],
)
def test_only_fresh_signed_message_is_run(body: str, headers: Callable[[], dict[str, str]]) -> None:
    received: list[ForkMessage] = []
    assert ForkWebhook(SECRET, received.append).handle(body, headers(), wait=True) == 401
    assert received == []
    with pytest.raises(InvalidWebhook):
        ForkMessage.verify(SECRET, body, headers())


def test_message_runs_once_and_in_its_trace_even_without_traceparent() -> None:
    traces = []
    webhook = ForkWebhook(
        SECRET, lambda _: traces.append(trace.get_current_span().get_span_context().trace_id)
    )
    assert [webhook.handle(BODY, sign_request(), wait=True) for _ in range(2)] == [202, 202]
    assert traces == [int(TURN_ID, 16)]


def test_async_answer_runs_in_applications_own_loop() -> None:
    async def run_application() -> bool:
        answered = asyncio.get_running_loop().create_future()

        async def answer(message: ForkMessage) -> None:
            answered.set_result(asyncio.get_running_loop())

        assert ForkWebhook(SECRET, answer).handle(BODY, sign_request()) == 202
        return await asyncio.wait_for(answered, 60) is asyncio.get_running_loop()

    assert asyncio.run(run_application())
