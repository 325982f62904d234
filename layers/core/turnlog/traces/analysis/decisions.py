"""Sets a tool call's approval decision from its approval step and its guard attributes."""

from typing import Any

from turnlog.traces.conventions.frameworks import native
from turnlog.traces.json_values import as_name
from turnlog.traces.models import CallDecision, ToolCall


def apply_decision(call: ToolCall, status: str | None, result: Any) -> None:
    """Set `call.decision` from the approval step's `status` and its output, `result`."""
    if status is None or status == "pending":
        return
    fields = result if type(result) is dict else {}
    string_fields = {name: value for name, value in fields.items() if type(value) is str}
    call.decision = CallDecision(
        status, string_fields.get("decided_by_name"), string_fields.get("reason")
    )
    if status != "approved":
        call.status = "withdrawn" if status == "withdrawn" else "rejected"


def apply_resolution(call: ToolCall, resolution: str | None) -> None:
    """Set the status of a `call` that its framework paused, from the `resolution` of the pause."""
    if resolution == "resumed":
        call.status = "resumed"
    elif resolution == "declined":
        call.status = "rejected"
        call.decision = CallDecision("rejected", None, "Declined in the agent's own framework.")


def apply_guard_attributes(call: ToolCall, attributes: dict[str, Any]) -> None:
    """Update `call` from the guard `attributes` of one of its spans."""
    if native.GUARDED_ATTRIBUTE not in attributes:
        return
    call.guarded, skipped = True, attributes.get(native.SKIPPED_ATTRIBUTE)
    call.from_recording |= skipped == "recorded"
    if skipped == "refused" and (call.decision is None or call.decision.status == "approved"):
        # Not an operator's rejection: turnlog was unreachable, or the agent could not wait.
        call.status = "rejected"
        call.decision = CallDecision(
            "rejected", None, as_name(attributes.get(native.REFUSAL_ATTRIBUTE))
        )
