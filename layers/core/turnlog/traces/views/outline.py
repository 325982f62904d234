"""Builds a turn's outline: one line per step, so that it stays small for long turns."""

from collections import defaultdict
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from turnlog.traces.json_values import as_text
from turnlog.traces.models import (
    CallDecision,
    Retrieval,
    Step,
    StepKind,
    StepStatus,
    ToolCall,
    ToolType,
    Turn,
)
from turnlog.traces.views.prompts import Setup, SetupTracker, map_steps_to_agents
from turnlog.traces.views.step_previews import build_step_preview

_MAX_CALLS_FOR_LONG_PAYLOADS = 8
_PAYLOAD_CHARACTERS = 1000
_SHORT_PAYLOAD_CHARACTERS = 20
_NAME_CHARACTERS = 300
_ERROR_CHARACTERS = 300

Payload = Literal["input", "output", "error"]


class OutlineStep(Struct, omit_defaults=True, gc=False):
    """A step without its payloads. A field that would be null or empty is left out."""

    id: str
    parent_id: str | None
    kind: StepKind
    name: str
    status: StepStatus
    started_at: str
    latency_ms: float | None
    gist: str
    error: str | None = None
    model: str | None = None  # None if `name` contains the model name
    tokens_used: int | None = None
    cost_cents: float | None = None
    waited_ms: float | None = None  # time awaiting approval, excluded from its latency
    reports_failure: bool = False
    changed: list[Setup] = []  # since the agent's previous model call


class OutlineCall(Struct, omit_defaults=True, gc=False):
    """A tool call in an outline. `cut` lists the payloads that were truncated."""

    tool: str
    type: ToolType
    input: Any
    output: Any
    step_id: str
    latency_ms: float | None
    call_id: str | None
    status: str
    error: str | None = None
    cost_cents: float | None = None
    approval_id: str | None = None
    decision: CallDecision | None = None
    guarded: bool = False
    from_recording: bool = False
    cut: list[Payload] = []


class Outline(Turn, kw_only=True, gc=False):
    steps: list[OutlineStep]  # type: ignore[assignment]
    tool_calls: list[OutlineCall]  # type: ignore[assignment]


def build_outline(turn: Turn) -> Outline:
    is_short = len(turn.tool_calls) <= _MAX_CALLS_FOR_LONG_PAYLOADS
    max_characters = _PAYLOAD_CHARACTERS if is_short else _SHORT_PAYLOAD_CHARACTERS
    is_paused = turn.status == "awaiting_approval"
    calls = [
        _truncate_call(call, max_characters, is_paused=is_paused or bool(call.approval_id))
        for call in turn.tool_calls
    ]
    fields = msgspec.structs.asdict(turn)
    fields.update(steps=_build_steps(turn), tool_calls=calls)
    return Outline(**fields)


def _truncate_call(call: ToolCall, max_characters: int, *, is_paused: bool) -> OutlineCall:
    outline_call = msgspec.convert(call, OutlineCall, from_attributes=True)
    # A call that awaits approval is never truncated: the operator must see all of it.
    names = () if call.status == "pending" and is_paused else get_args(Payload)
    for name in names:
        value = getattr(call, name)
        if value is not None and len(text := as_text(value)) > max_characters:
            setattr(outline_call, name, f"{text[:max_characters]}…")
            outline_call.cut.append(name)
    return outline_call


def _build_steps(turn: Turn) -> list[OutlineStep]:
    calls: dict[str, list[ToolCall]] = defaultdict(list)
    hits: dict[str, list[Retrieval]] = defaultdict(list)
    for call in turn.tool_calls:
        calls[call.step_id].append(call)
    for hit in turn.retrievals:
        hits[hit.step_id].append(hit)
    agent_by_step_id = map_steps_to_agents(turn.steps)
    trackers: dict[object, SetupTracker] = defaultdict(SetupTracker)
    steps = []
    for step in turn.steps:
        outline_step = _build_step(step, calls.get(step.id, []), hits.get(step.id, []))
        if step.kind == "model":
            outline_step.changed = trackers[agent_by_step_id[step.id]].detect_changes(step)
        steps.append(outline_step)
    return steps


def _build_step(step: Step, calls: list[ToolCall], hits: list[Retrieval]) -> OutlineStep:
    preview = build_step_preview(step, calls, hits)
    duration_ms = (int(step.otel.end_unix_nano) - int(step.otel.start_unix_nano)) / 1e6
    waited_ms = 0 if step.latency_ms is None else round(duration_ms - step.latency_ms)
    return OutlineStep(
        step.id,
        step.parent_id,
        step.kind,
        step.name[:_NAME_CHARACTERS],
        step.status,
        step.started_at,
        step.latency_ms,
        preview.text,
        step.error and step.error[:_ERROR_CHARACTERS],
        None if step.model and step.model in step.name else step.model,
        step.tokens_used,
        step.cost_cents,
        waited_ms or None,
        step.status != "error" and (preview.reports_failure or any(call.error for call in calls)),
    )
