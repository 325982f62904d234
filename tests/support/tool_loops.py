"""An agent that calls tools sequentially and sends its full history with each model call."""

from typing import Any

from tests.support.spans import TraceBuilder, build_message


def build_tool_loop(calls: int, result: str = "done", conversation: str = "conv") -> TraceBuilder:
    """Build a model span and a tool span per call, then a final model span and the root."""
    trace, history = TraceBuilder(conversation), [build_message("user", "Fix the build.")]

    def add_model_call(number: int, reply: dict[str, Any]) -> None:
        messages = {"gen_ai.input.messages": history, "gen_ai.output.messages": [reply]}
        trace.add_model_call(number * 10, number * 10 + 5, attributes=messages)
        history.append(reply)

    for number in range(calls):
        call_id, arguments = f"call_{number}", {"command": f"make step-{number}"}
        call = {"type": "tool_call", "id": call_id, "name": "bash", "arguments": arguments}
        add_model_call(number, {"role": "assistant", "parts": [call]})
        call_attributes = {"gen_ai.tool.call.id": call_id}
        trace.add_tool_call(
            "bash", number * 10 + 5, number * 10 + 10, arguments, result, call_attributes
        )
        response = {"type": "tool_call_response", "id": call_id, "response": result}
        history.append({"role": "tool", "parts": [response]})
    add_model_call(calls, build_message("assistant", "Fixed."))
    trace.add_agent("Fix the build.", "Fixed.", calls * 10 + 10)
    return trace
