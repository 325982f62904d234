"""A minimal agent, shared by the examples of libraries that trace only model calls."""

import json
from collections.abc import Callable
from typing import Any

PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "lookup_order", "parameters": PARAMETERS}}]


def lookup_order(order_id: str) -> str:
    """Return the status of an order."""
    return {"A-10482": "delivered"}.get(order_id, "unknown")


def run_agent(create_completion: Callable[..., Any], question: str) -> str:
    """Call the model and its tools until the model answers `question`."""
    messages: list[Any] = [{"role": "user", "content": question}]
    while True:
        completion = create_completion(model="gpt-4o", messages=list(messages), tools=TOOLS)
        reply = completion.choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            result = lookup_order(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
