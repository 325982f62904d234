"""Conventions of smolagents, which is instrumented by OpenInference."""

from typing import Any

from turnlog.traces.conventions.base import Convention

_INTERNAL_OPTION = "sanitize_inputs_outputs"


def _drop_internal_option(value: dict[str, Any]) -> Any:
    if _INTERNAL_OPTION not in value or "kwargs" not in value:
        return value
    return {name: item for name, item in value.items() if name != _INTERNAL_OPTION}


CONVENTION = Convention(tool_envelopes={"input.value": _drop_internal_option})
