"""Locates the step of a turn that exhibits a problem."""

from collections.abc import Callable

from msgspec import Struct

from turnlog.traces.findings.error_groups import collect_error_occurrences
from turnlog.traces.models import Step, Turn
from turnlog.traces.problems.change_detection.measures import Cause

_MAX_TEXT_CHARACTERS = 300
# For each measure, the step kind to search and the key that ranks those steps.
_RANKING_BY_MEASURE: dict[str, tuple[str, Callable[[Step], float | None]]] = {
    "tool_latency": ("tool", lambda step: step.latency_ms),
    "model_latency": ("model", lambda step: step.latency_ms),
    "retrieval_latency": ("retrieval", lambda step: step.latency_ms),
    "retrieval_score": ("retrieval", lambda step: 0),
    "input_tokens": ("model", lambda step: step.tokens_used),
    "output_tokens": ("model", lambda step: step.tokens_used),
    "cache_rate": ("model", lambda step: step.tokens_used),
    "cost": ("model", lambda step: step.cost_cents),
    "tool_loop": ("tool", lambda step: 0),
}


class Blame(Struct):
    step_id: str
    hit: int | None = None  # an index into the turn's `retrievals`
    name: str = ""  # the step name, or the hit's document name and chunk
    text: str | None = None  # the step's error, or the hit's text

    def describe(self, turn: Turn) -> None:
        self.name, text = "", None
        if self.hit is not None and self.hit < len(turn.retrievals):
            hit = turn.retrievals[self.hit]
            chunk = "" if hit.chunk is None else f" chunk {hit.chunk}"
            self.name, text = f"{hit.document_name or hit.document_id}{chunk}", hit.content
        elif step := next((step for step in turn.steps if step.id == self.step_id), None):
            calls = (call.error for call in turn.tool_calls if call.step_id == step.id)
            self.name, text = step.name, step.error or next(calls, None)
        self.text = (
            f"{text[:_MAX_TEXT_CHARACTERS]}…" if text and len(text) > _MAX_TEXT_CHARACTERS else text
        )


def locate_failure(turn: Turn, measure: str, cause: Cause, fingerprint: str | None) -> Blame | None:
    location = _find_location(turn, measure, dict(cause), fingerprint)
    if location:
        location.describe(turn)
    return location


def _find_location(
    turn: Turn, measure: str, cause: dict[str, str], fingerprint: str | None
) -> Blame | None:
    if measure in ("tool_error", "failure"):
        errors = [
            error
            for error in collect_error_occurrences(turn)
            if fingerprint in (None, error.fingerprint)
            and (measure == "failure" or error.kind == "tool")
        ]
        matching_errors = [error for error in errors if error.name == cause.get(error.kind)]
        step_id = (matching_errors or errors)[-1].step_id if errors else None
        return Blame(step_id) if step_id else None
    for index, hit in enumerate(turn.retrievals if "document" in cause else ()):
        if cause["document"] in (hit.document_name, hit.document_id):
            return Blame(hit.step_id, index)
    if measure == "volume":
        return None
    kind, get_severity = _RANKING_BY_MEASURE.get(measure, ("", lambda step: step.latency_ms))
    tool_step_ids = {call.step_id for call in turn.tool_calls if call.tool == cause.get("tool")}
    if tool_step_ids and kind in ("", "tool"):
        steps = [step for step in turn.steps if step.id in tool_step_ids]
    elif kind or measure == "latency":
        kinds = (kind,) if kind else ("tool", "model", "retrieval")
        steps = [step for step in turn.steps if step.kind in kinds]
        steps = [step for step in steps if step.model == cause.get("model", "")] or steps
    else:
        # the last model call generated the answer
        steps = [step for step in turn.steps if step.kind == "model"][-1:]
    worst = max(reversed(steps), key=lambda step: get_severity(step) or 0, default=None)
    return Blame(worst.id) if worst else None
