"""A coding agent's run, in which each model call repeats the history."""

from collections.abc import Mapping
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.spans import TraceBuilder, build_message

SYSTEM_PROMPT = "You fix bugs.\nRun the tests first.\nNever push."


class CodingRun(TraceBuilder):
    def __init__(self, minute: float = 0, rules: str = SYSTEM_PROMPT) -> None:
        super().__init__(minute=minute)
        self.history = [build_message("system", rules), build_message("user", "Fix the parser.")]

    def add_round(
        self,
        thought: str,
        command: str,
        output: str,
        exit_code: int = 0,
        model: Mapping[str, Any] = {},
    ) -> tuple[Span, Span]:
        """Add a model call that requests `command`, and the shell call that runs it."""
        start, call_id = len(self.spans) * 100, f"call_{len(self.spans)}"
        arguments = {"command": command}
        reply = build_message("assistant", thought)
        reply["parts"].append(
            {"type": "tool_call", "id": call_id, "name": "bash", "arguments": arguments}
        )
        messages = {"gen_ai.input.messages": self.history, "gen_ai.output.messages": [reply]}
        model_span = self.add_model_call(start, start + 90, attributes=messages | dict(model))
        result = f"<returncode>{exit_code}</returncode>\n<output>\n{output}\n</output>"
        call_attributes = {"gen_ai.tool.call.id": call_id}
        tool_span = self.add_tool_call(
            "bash", start + 100, start + 150, arguments, result, call_attributes
        )
        response = {"type": "tool_call_response", "id": call_id, "response": result}
        self.history += [reply, {"role": "tool", "parts": [response]}]
        return model_span, tool_span

    def read_files(self, count: int) -> None:
        for _ in range(count):
            name = f"part_{len(self.spans)}.py"
            lines = "\n".join(f"line {number} of {name}" for number in range(80))
            self.add_round(f"I will read {name}.", f"cat {name}", lines)

    def finish(self, answer: str = "Fixed.") -> Span:
        return self.add_agent("Fix the parser.", answer, end=len(self.spans) * 100)
