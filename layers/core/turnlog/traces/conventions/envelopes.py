"""Unwraps the envelopes that several instrumentations add to tool payloads."""

from typing import Any


def unwrap_call_arguments(value: dict[str, Any]) -> Any:
    """Return the `args` or the `kwargs` in `value`, or `value` itself if it has both."""
    if "kwargs" not in value or not value.keys() <= {"args", "kwargs"}:
        return value
    positional, named = value.get("args"), value["kwargs"]
    return named if not positional else (positional if not named else value)
