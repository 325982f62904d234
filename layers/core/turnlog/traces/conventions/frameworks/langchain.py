"""Conventions of LangChain and LangGraph, instrumented by OpenInference or OpenLLMetry."""

import re
from typing import Any

from turnlog.traces.conventions.base import Convention

# LangGraph's `Command`, bare or in Traceloop's envelope.
RESUME_PATTERN = re.compile(r'(?:\{"inputs": )?\{"graph": null, "update": null, "resume": (?!null)')
# Common resume values that reject a request, bare or as an object's first field.
DECLINE_PATTERN = re.compile(
    r'"update": null, "resume": \[?(?:\{"(?:approved?|confirm(?:ed)?|type|action|decision)": )?'
    r'(?:false|"(?:no?|reject(?:ed)?|den(?:y|ied)|declined?|cancel(?:l?ed)?)")',
    re.IGNORECASE,
)


def unwrap_tool_message(value: dict[str, Any]) -> Any:
    for container in (value.get("data"), value.get("kwargs"), value):
        if isinstance(container, dict) and "tool_call_id" in container and "content" in container:
            return container["content"]
    return value


CONVENTION = Convention(
    tool_envelopes={
        "output.value": unwrap_tool_message,
        "traceloop.entity.output": unwrap_tool_message,
    },
    conversation_keys=("thread_id",),
    internal_metadata=("langgraph_", "ls_", "lc_", "checkpoint_", "__", "_type"),
    internal_tags=("seq:step:", "graph:step:", "map:key:", "langsmith:"),
    pause_exceptions=("GraphInterrupt", "NodeInterrupt"),
    control_flow_exceptions=("ParentCommand",),
)
