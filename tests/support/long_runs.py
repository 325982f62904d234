"""A long agent run, in which each model call repeats all the history before it."""

import json
import random
from collections.abc import Callable, Mapping
from typing import Any

from tests.support.spans import TraceBuilder

Messages = list[dict[str, Any]]


def _flatten_history(history: Messages) -> dict[str, Any]:
    return {
        f"llm.input_messages.{number}.message.{name}": value
        for number, message in enumerate(history)
        for name, value in message.items()
    }


SHAPES: dict[str, Callable[[Messages], Mapping[str, Any]]] = {
    "list": lambda history: {"gen_ai.input.messages": json.dumps(history)},
    "envelope": lambda history: {
        "input.value": json.dumps({"messages": [history], "n": 1}, indent=1)
    },
    "window": lambda history: {"gen_ai.input.messages": json.dumps(history[:1] + history[1:][-9:])},
    "flattened": _flatten_history,
}


def build_long_run(
    calls: int,
    shape: str = "list",
    results: Mapping[int, str] = {},
    answer: str = "Done.",
    conversation: str = "conv",
) -> tuple[TraceBuilder, int]:
    """Return the trace, with spans in end order, and the byte size of its distinct text."""
    rng, trace = random.Random(calls), TraceBuilder(conversation)
    words = [
        "".join(rng.choices("abcdefghijklmnoprstuvwyé", k=rng.randint(2, 9))) for _ in range(900)
    ]
    history: Messages = [{"role": "user", "content": "Fix the build."}]
    for number in range(calls):
        reply = {"role": "assistant", "content": " ".join(rng.choices(words, k=40))}
        if number == calls - 1:
            reply["content"] = answer
        attributes = {**SHAPES[shape](history), "gen_ai.output.messages": [reply]}
        trace.add_model_call(number * 100 + 1, number * 100 + 50, attributes=attributes)
        result = results.get(number, "") + " ".join(rng.choices(words, k=300))
        trace.add_tool_call("bash", number * 100 + 51, number * 100 + 99, {"step": number}, result)
        history += [reply, {"role": "tool", "content": result}]
    trace.add_agent("Fix the build.", answer, end=calls * 100)
    return trace, sum(len(message["content"].encode()) for message in history)
