"""A scripted model, a tracer that exports to turnlog, and readers of the stored result."""

import json
import uuid
from dataclasses import dataclass
from typing import Any

from openai import AsyncOpenAI
from opentelemetry.sdk.trace import TracerProvider

from tests.support.client import build_conversation_path
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply, ReceivedRequest

QUESTION, ANSWER = "Where is my order?", "On its way."

ScriptedReply = str | tuple[str, dict[str, Any]] | int  # text, a tool call, or an HTTP error


@dataclass
class FrameworkHarness:
    product: AppHarness
    model: MockReceiver
    provider: TracerProvider

    def set_replies(self, *replies: ScriptedReply) -> None:
        remaining = list(replies)
        self.model.reply = lambda call: _build_reply(call, remaining.pop(0))

    def create_openai_client(self) -> AsyncOpenAI:
        return AsyncOpenAI(base_url=self.model.url, api_key="none", max_retries=0)

    def get_turns(self) -> list[tuple[str, str, list[tuple[str, str]]]]:
        """Return each turn's status, model, and tool calls with their statuses."""
        owner = self.product.owner
        return [
            (turn["status"], turn["model"], [(c["tool"], c["status"]) for c in turn["tool_calls"]])
            for turn in (owner.get_turn(row["id"]) for row in owner.get_rows())
        ]

    def get_transcript(self) -> list[str]:
        path = f"{build_conversation_path('conv')}/transcript"
        return [
            message["text"]
            for message in self.product.create_client("member").get(path)["messages"]
        ]


def _build_reply(call: ReceivedRequest, line: ScriptedReply) -> MockReply:
    if isinstance(line, int):
        return MockReply(line)
    message: dict[str, Any] = {"role": "assistant", "content": line}
    if isinstance(line, tuple):
        function = {"name": line[0], "arguments": json.dumps(line[1])}
        request = {"index": 0, "id": uuid.uuid4().hex, "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [request]}
    request_body = call.json()
    choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    completion = {
        "id": uuid.uuid4().hex,
        "object": "chat.completion.chunk" if request_body.get("stream") else "chat.completion",
        "created": 1_800_000_000,
        "model": request_body["model"],
        "choices": [choice | {"delta" if request_body.get("stream") else "message": message}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }
    if request_body.get("stream"):
        events = f"data: {json.dumps(completion)}\n\ndata: [DONE]\n\n"
        return MockReply(200, events.encode(), {"Content-Type": "text/event-stream"})
    return MockReply(200, json.dumps(completion).encode(), {"Content-Type": "application/json"})
