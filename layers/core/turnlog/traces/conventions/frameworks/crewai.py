"""Conventions of CrewAI, which is instrumented by OpenInference or OpenLLMetry."""

from typing import Any

from turnlog.traces.conventions.base import Convention


def get_raw_output(record: dict[str, Any]) -> Any:
    """Return the answer if `record` is a `CrewOutput`, a `TaskOutput` or a `LiteAgentOutput`."""
    is_output = not record.keys().isdisjoint(("tasks_output", "agent", "agent_role"))
    return record.get("raw") if is_output else None


CONVENTION = Convention(template_prefixes=("\nCurrent Task: ",))
