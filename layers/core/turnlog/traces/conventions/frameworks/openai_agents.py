"""Conventions of the OpenAI Agents SDK, which is instrumented by OpenInference."""

import re

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.otlp.span import Span

_HANDOFF_SPAN, _HANDOFF_TOOL = "handoff to ", "transfer_to_"


def read_handoff(span: Span, fields: SpanFields) -> bool:
    """If `span` is a handoff, set `fields` to the model's tool call and return True."""
    if "tool_name" in fields or not span.name.startswith(_HANDOFF_SPAN):
        return False
    target = re.sub(r"[^a-z0-9]", "_", span.name.removeprefix(_HANDOFF_SPAN).lower())
    fields.update({"tool_name": f"{_HANDOFF_TOOL}{target}", "tool_type": "subagent"})
    fields.update({"arguments": {}, "result": None})
    return True


CONVENTION = Convention(
    handoff_prefixes=(_HANDOFF_TOOL,),
    placeholder_names=("Agent workflow",),
    failure_notices=("An error occurred",),
)
