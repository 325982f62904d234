"""Conventions of LlamaIndex, which is instrumented by OpenInference."""

from typing import Any

from turnlog.traces.conventions.base import Convention


def _unwrap_tool_output(value: dict[str, Any]) -> Any:
    return value["raw_output"] if "raw_output" in value and "tool_name" in value else value


CONVENTION = Convention(
    tool_envelopes={
        "output.value": _unwrap_tool_output,
        "traceloop.entity.output": _unwrap_tool_output,
    },
    template_prefixes=("Context information is below.\n", "<current_conversation>\n"),
)
