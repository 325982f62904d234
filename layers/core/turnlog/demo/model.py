"""A rule-based mock model: keywords select a tool, and answers quote the retrieved passage.

Answers depend only on the input, so a wrong chunk produces a wrong answer.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

MODEL_NAME = "stand-in-model"
ORDER_ID_PATTERN = re.compile(r"\b[A-Z]-\d{5}\b")

Message = dict[str, Any]  # OpenAI chat completions format

_CHARACTERS_PER_TOKEN = 4
_FIRST_TOKEN_MS, _INPUT_TOKEN_MS, _OUTPUT_TOKEN_MS = 68.4, 0.12, 11.5
_TOOL_PATTERNS = {
    "search_web": r"better|cheaper|alternative|competitor|elsewhere|review",
    "billing_specialist": r"charged|charges",
    "list_charges": r"charged|charges",
    "issue_refund": r"refund (me|my|it|order)|(want|like) a refund",
    "track_parcel": r"\btrack",
    "lookup_order": r"where is|status of",
}
_RESULT_TEMPLATES = {
    "lookup_order": "Your {item} is {status}.",
    "track_parcel": "{carrier} last scanned it as {last_scan}.",
    "list_charges": "We took ${captured_usd} once; holds still on the card: {holds}.",
    "issue_refund": "I have refunded ${refunded_usd} to your card.",
    "billing_specialist": "{answer}",
}


@dataclass(frozen=True)
class Completion:
    message: Message
    input_tokens: int
    cached_input_tokens: int
    output_tokens: int
    milliseconds: float


def create_completion(messages: list[Message], tools: Collection[str]) -> Completion:
    message = _generate_reply(messages, tools)
    input_tokens = _count_tokens(json.dumps(messages))
    # After a tool call, the preceding messages are in the prompt cache.
    cached_tokens = (
        _count_tokens(json.dumps(messages[:-2])) if messages[-1]["role"] == "tool" else 0
    )
    output_text = message["content"] or "".join(message["tool_calls"][0]["function"].values())
    output_tokens = _count_tokens(output_text)
    duration_ms = (
        _FIRST_TOKEN_MS + input_tokens * _INPUT_TOKEN_MS + output_tokens * _OUTPUT_TOKEN_MS
    )
    return Completion(message, input_tokens, cached_tokens, output_tokens, duration_ms)


def _count_tokens(text: str) -> int:
    return len(text) // _CHARACTERS_PER_TOKEN


def _generate_reply(messages: list[Message], tools: Collection[str]) -> Message:
    system = messages[0]["content"]
    question = next(
        message["content"] for message in reversed(messages) if message["role"] == "user"
    )
    top_match = re.search(r"^\[1\] (.*)", system, re.MULTILINE)
    passage = top_match[1] if top_match else ""
    matching_tools = (
        name
        for name, pattern in _TOOL_PATTERNS.items()
        if name in tools and re.search(pattern, question, re.I)
    )
    tool = next(matching_tools, None)

    if messages[-1]["role"] == "tool":
        report = _format_tool_result(messages[-1]["name"], json.loads(messages[-1]["content"]))
        includes_passage = tool in (None, "list_charges")
        return _build_text_message(f"{passage} {report}" if includes_passage else report)
    if tool == "search_web":
        return _build_tool_call(messages, tool, query=question)
    orders = ORDER_ID_PATTERN.findall(question) or ORDER_ID_PATTERN.findall(system)
    if tool and orders:
        if tool == "billing_specialist":
            return _build_tool_call(messages, tool, task=f"Explain the charges for {orders[0]}.")
        return _build_tool_call(messages, tool, order_id=orders[0])
    if orders and "lookup_order" in tools and "confirm eligibility" in passage:
        return _build_tool_call(messages, "lookup_order", order_id=orders[0])
    return _build_text_message(passage or "I found nothing about that in the knowledge base.")


def _format_tool_result(tool: str, result: dict[str, Any]) -> str:
    if "refused" in result:
        action = "search the web" if tool == "search_web" else "do that"
        return f"I was not given approval to {action}, so I have not. A colleague can help further."
    if "error" in result:
        return f"Sorry, {result['error']}. Could you check the number?"
    if tool == "search_web":
        return (
            result["results"][0]["text"] if result["results"] else "The web search found nothing."
        )
    return _RESULT_TEMPLATES[tool].format(**result)


def _build_text_message(text: str) -> Message:
    return {"role": "assistant", "content": text.strip()}


def _build_tool_call(messages: list[Message], tool: str, **arguments: str) -> Message:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{tool}_{len(messages)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}
