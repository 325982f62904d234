"""Connects an agent through a real webhook, and starts what-if runs as an operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tests.support.client import ApiClient, build_conversation_path
from tests.support.receiver import MockReceiver, MockReply
from tests.support.waiting import wait_until
from turnlog.recorder import ForkMessage, ForkWebhook

SETTINGS_PATH = "/agents/support/settings"


@dataclass
class WhatIfHandle:
    owner: ApiClient
    fork_id: str
    turn_id: str

    def get_turn(self) -> Any:
        return self.owner.get_turn(self.turn_id, self.fork_id)

    def wait_for_end(self) -> Any:
        wait_until(lambda: self.get_turn()["status"] in ("succeeded", "failed"))
        return self.get_turn()

    def wait_for_approval(self) -> Any:
        [approval] = wait_until(lambda: self.owner.get("/approvals")["approvals"])
        return approval

    def decide_approval(self, decision: str) -> Any:
        body = {"decision": decision, "reason": "Because."}
        self.owner.call("POST", f"/approvals/{self.wait_for_approval()['id']}/decision", body)
        return self.wait_for_end()

    def count_approvals(self) -> int:
        return sum(step["kind"] == "approval" for step in self.get_turn()["steps"])


def connect_webhook(
    owner: ApiClient, receiver: MockReceiver, answer: Callable[[ForkMessage], object]
) -> None:
    secret = owner.call("PATCH", SETTINGS_PATH, {"webhook_url": receiver.url})["webhook_secret"]
    webhook = ForkWebhook(secret, answer)
    receiver.reply = lambda call: MockReply(webhook.handle(call.body, call.headers))


def mark_safe(owner: ApiClient, *tools: str) -> None:
    owner.call(
        "PATCH", SETTINGS_PATH, {"tools": {tool: {"safe_in_what_if": True} for tool in tools}}
    )


def start_what_if(
    owner: ApiClient, text: str, conversation_id: str = "conv", **fields: Any
) -> WhatIfHandle:
    """Fork before the conversation's last turn, and send `text` to the fork."""
    body = {"before_turn_id": owner.get_rows(conversation_id)[-1]["id"]}
    fork = owner.call("POST", f"{build_conversation_path(conversation_id)}/fork", body)[
        "conversation"
    ]
    started = owner.call(
        "POST", f"{build_conversation_path(fork['id'])}/messages", {"text": text, **fields}
    )
    return WhatIfHandle(owner, fork["id"], started["turn_id"])


def get_unguarded_tools(owner: ApiClient, conversation_id: str = "conv") -> dict[str, str]:
    fork = owner.call("POST", f"{build_conversation_path(conversation_id)}/fork")["conversation"]
    tools = owner.get(f"{build_conversation_path(fork['id'])}/unguarded-tools")["tools"]
    return {item["tool"]: item["reason"] for item in tools}
