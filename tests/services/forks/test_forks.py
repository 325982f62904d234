from datetime import UTC, datetime, timedelta
from typing import Any

import pytest

from tests.support.client import build_conversation_path
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver
from tests.support.spans import TraceBuilder
from turnlog.services.approvals.requests import reject_pending
from turnlog.services.common.context import Context
from turnlog.services.common.roles import create_system_caller
from turnlog.services.ingest.unfinished_turns import fail_turn

SETTINGS_PATH = "/agents/support/settings"


class ForkHarness:
    def __init__(self, product: AppHarness, receiver: MockReceiver, **body: str) -> None:
        self.owner, self.receiver = product.owner, receiver
        self.owner.call("PATCH", SETTINGS_PATH, {"webhook_url": receiver.url})
        created = self.owner.call("POST", f"{build_conversation_path('conv')}/fork", body)
        self.id = created["conversation"]["id"]
        self.path = build_conversation_path(self.id)

    def send_message(self, text: str, **fields: str) -> Any:
        self.owner.call(
            "POST", f"{self.path}/messages", {"text": text, "allow_unguarded_tools": True, **fields}
        )
        return self.receiver.calls[-1].json()

    def get_sent_history(self, text: str, **fields: str) -> list[str]:
        """Send `text`, answer it, and return the user messages in the webhook's history."""
        sent = self.send_message(text, **fields)
        run = TraceBuilder("conv", 20 + len(self.receiver.calls))
        run.trace_id = bytes.fromhex(sent["turn_id"])
        self.owner.send_spans([run.add_agent(text, "An answer.")])
        return [entry["text"] for entry in sent["history"] if entry["role"] == "user"]

    def request_tool_approval(self, turn_id: str, tool: str, **fields: bool) -> Any:
        body = {"turn_id": turn_id, "tool": tool, **fields}
        path = f"/agents/support/conversations/{self.id}/approvals"
        return self.owner.call("POST", path, body)["approval"]


def post_turns(product: AppHarness, *questions: str, calls: Any = ()) -> None:
    now = datetime.now(UTC)
    for number, question in enumerate(questions):
        turn = {
            "id": f"t{number}",
            "user_message": question,
            "assistant_response": "An answer.",
            "created_at": (now - timedelta(minutes=10 - number)).isoformat(),
            "tool_calls": calls(number) if calls else [],
        }
        product.owner.call("POST", "/agents/support/conversations/conv/turns", turn)


def test_second_attempt_omits_first_from_history(
    product: AppHarness, receiver: MockReceiver
) -> None:
    post_turns(product, "How long?", "Hello", "How long?")
    fork = ForkHarness(product, receiver, before_turn_id="t2")
    copied = ["How long?", "Hello"]
    assert fork.get_sent_history("How long?") == copied
    assert fork.get_sent_history("how  long") == copied
    assert fork.get_sent_history("And abroad?") == [*copied, "how  long"]
    assert fork.get_sent_history("In other words", history="afresh") == copied
    assert fork.get_sent_history("In other words", history="follow_up")[-1] == "In other words"


def test_history_excludes_original_answer(product: AppHarness, receiver: MockReceiver) -> None:
    post_turns(product, "Hello", "How long?", "Thanks", "How long?", "Bye")
    fork = ForkHarness(product, receiver)
    assert fork.get_sent_history("How long?") == ["Hello", "How long?", "Thanks"]
    assert fork.get_sent_history("How long?") == ["Hello", "How long?", "Thanks"]
    assert len(fork.get_sent_history("Something new", history="afresh")) == 5
    assert ForkHarness(product, receiver, about_turn_id="t1").get_sent_history("How long?") == [
        "Hello"
    ]


def test_webhook_receives_tool_calls_of_original_turn(
    product: AppHarness, receiver: MockReceiver
) -> None:
    post_turns(
        product, "One", "Two", calls=lambda n: [{"tool": "look", "input": {"n": n}, "output": n}]
    )
    call = {"tool": "look", "error": None, "whole": True}
    assert ForkHarness(product, receiver).send_message("One")["recorded_calls"] == [
        {**call, "input": {"n": 0}, "output": 0}
    ]
    assert ForkHarness(product, receiver, before_turn_id="t1").send_message("Reworded")[
        "recorded_calls"
    ] == [{**call, "input": {"n": 1}, "output": 1}]


@pytest.mark.parametrize(
    "output",
    [
        {"card": "[redacted]"},
        "The start… [12,000 characters cut]",
        '{"rows": [{"name": "Mar',
        "x" * 600_000,
    ],
    ids=["scrubbed", "cut by the recorder", "cut by a limit", "too large"],
)
def test_scrubbed_result_is_marked_not_whole(
    product: AppHarness, receiver: MockReceiver, output: Any
) -> None:
    calls = [{"tool": "look", "output": output}, {"tool": "count", "output": "Three…"}]
    post_turns(product, "One", calls=lambda _: calls)
    sent = ForkHarness(product, receiver).send_message("One")["recorded_calls"]
    assert {call["tool"]: call["whole"] for call in sent} == {"look": False, "count": True}


def test_if_required_request_waits_in_what_if_run(
    product: AppHarness, receiver: MockReceiver
) -> None:
    post_turns(product, "One")
    fork = ForkHarness(product, receiver)
    rules = {"look": {"safe_in_what_if": True}}
    rules["search"] = {"safe_in_what_if": True, "requires_approval": True}
    product.owner.call("PATCH", SETTINGS_PATH, {"tools": rules})
    turn_id = fork.send_message("One")["turn_id"]
    statuses = {
        (tool, field): fork.request_tool_approval(turn_id, tool, **{field: True})["status"]
        for tool in ("refund", "look", "search")
        for field in ("if_required", "what_if")
    }
    assert [asked for asked, status in statuses.items() if status == "pending"] == [
        ("refund", "if_required"),
        ("refund", "what_if"),
        ("search", "if_required"),
    ]
    assert [item["what_if"] for item in product.owner.get("/approvals")["approvals"]] == [True] * 3

    context = Context(product.deployment, create_system_caller("acme", "test"))
    assert len(reject_pending(context, bytes.fromhex(turn_id), "Not in a replay.")) == 3
    assert product.owner.get("/approvals")["approvals"] == []


@pytest.mark.parametrize("began", [False, True])
def test_unfinished_turn_can_be_marked_failed(
    product: AppHarness, receiver: MockReceiver, began: bool
) -> None:
    post_turns(product, "One")
    fork = ForkHarness(product, receiver)
    turn_id = fork.send_message("One")["turn_id"]
    if began:
        run = TraceBuilder("conv", 9)
        run.trace_id = bytes.fromhex(turn_id)
        span = run.add_agent("One", "", parent=b"turnlog\x01")
        span.end_time_unix_nano = 0
        product.owner.send_spans([span])
    context = Context(product.deployment, create_system_caller("acme", "test"))
    fail_turn(context, bytes.fromhex(turn_id), "It took too long.")
    turn = product.owner.get_turn(turn_id, fork.id)
    assert (turn["status"], turn["error"]) == ("failed", "It took too long.")
    assert turn["user_message"] == "One"
