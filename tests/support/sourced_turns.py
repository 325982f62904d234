"""Turns with fully recorded prompts, as a GenAI instrumentation sends them."""

from collections.abc import Sequence
from typing import Any

from tests.support.client import build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_message

OLD_POLICY = ("returns-policy.pdf", 4, 0.91, "Returns are accepted within 30 days of delivery.")
NEW_POLICY = ("returns.md", 0, 0.8, "Returns are accepted within 14 days of delivery, if unused.")


class ChatBuilder:
    """A conversation in which each model call receives the full history."""

    def __init__(self, product: AppHarness, instructions: str = "Help the customer.") -> None:
        self.product, self.history = product, [build_message("system", instructions)]
        self.traces: list[TraceBuilder] = []

    def send_turn(
        self,
        question: str,
        answer: str,
        calls: Sequence[tuple[str, Any, Any]] = (),
        hits: Sequence[tuple[str, int, float, str]] = (),
    ) -> TraceBuilder:
        """Send a turn. Each of `calls` is `(tool name, arguments, result)`."""
        trace, history = TraceBuilder(minute=len(self.traces)), self.history
        history.append(build_message("user", question))
        context = [build_message("system", "\n".join(hit[3] for hit in hits))] if hits else []
        if hits:
            trace.add_retrieval(hits, 0, 5)

        def add_model_call(start: int, reply: dict[str, Any]) -> None:
            attributes = {
                "gen_ai.input.messages": context + history,
                "gen_ai.output.messages": [reply],
            }
            trace.add_model_call(start, start + 5, attributes=attributes)
            history.append(reply)

        for number, (name, arguments, result) in enumerate(calls, 1):
            call_id = f"call_{len(history)}"
            call = {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
            add_model_call(number * 10, {"role": "assistant", "parts": [call]})
            call_attributes = {"gen_ai.tool.call.id": call_id}
            trace.add_tool_call(
                name, number * 10 + 5, number * 10 + 9, arguments, result, call_attributes
            )
            response = {"type": "tool_call_response", "id": call_id, "response": result}
            history.append({"role": "tool", "parts": [response]})
        add_model_call(len(calls) * 10 + 10, build_message("assistant", answer))
        trace.add_agent(question, answer, len(calls) * 10 + 20)
        self.product.owner.send_spans(trace.spans)
        self.traces.append(trace)
        return trace


def get_sources(product: AppHarness, trace: TraceBuilder, **query: Any) -> Any:
    return product.owner.get(
        f"{build_conversation_path('conv')}/debug-log/{trace.id}/sources", **query
    )


def list_findings(product: AppHarness, **query: Any) -> list[tuple[str, str, str]]:
    result = product.owner.get(f"{build_conversation_path('conv')}/findings", **query)["findings"]
    return [(item["kind"], item["severity"], item["message"]) for item in result]
