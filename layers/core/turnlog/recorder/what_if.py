"""Determines which what-if run, if any, the current code belongs to."""

import os
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from opentelemetry import context, trace

from turnlog.recorder.recordings import RecordedResults

# Propagated with the trace, so that a recorder in another service also guards its tools.
TRACE_STATE = trace.TraceState([("turnlog", "what-if")])

# The parent id in the server's `traceparent`, for an agent that ignores `tracestate`.
_WEBHOOK_PARENT_SPAN_ID = int.from_bytes(b"turnlog\x01", "big")
_FORK_ID_PATTERN = re.compile(r"fork_[0-9a-f]{12,20}")
_ORIGIN_KEY = context.create_key("turnlog-origin")


@dataclass(eq=False)
class WhatIfRun:
    """A what-if run. If it started in another process, all fields have their default values."""

    parent: trace.SpanContext = trace.INVALID_SPAN_CONTEXT
    conversation_id: str | None = None
    text: str | None = None
    safe_tools: frozenset[str] = frozenset()
    recording: RecordedResults = field(default_factory=RecordedResults)
    has_turn: bool = False
    dedicated_thread_id: int | None = None  # a thread that may be blocked


# "unknown" is code without any run's context, such as a queue worker.
Origin = WhatIfRun | Literal["ordinary", "unknown"]


@dataclass(frozen=True)
class PropagatedContext:
    """The context that a thread or a pool task inherits from the code that started it."""

    origin: Origin
    span: trace.Span
    is_single_task: bool = False  # a thread may later serve other runs


propagated_context: ContextVar[PropagatedContext | None] = ContextVar(
    "turnlog-hand-over", default=None
)

_runs_by_trace_id: weakref.WeakValueDictionary[int, WhatIfRun] = weakref.WeakValueDictionary()
_active_runs: list[WhatIfRun] = []


@contextmanager
def activate_run(run: WhatIfRun) -> Iterator[None]:
    parent = trace.NonRecordingSpan(run.parent)
    _runs_by_trace_id[run.parent.trace_id] = run
    _active_runs.append(run)
    token = context.attach(set_origin(run, trace.set_span_in_context(parent)))
    # A framework may replace the OpenTelemetry context, so the run is also stored here.
    propagation_token = propagated_context.set(PropagatedContext(run, parent))
    try:
        yield
    finally:
        propagated_context.reset(propagation_token)
        context.detach(token)
        if run in _active_runs:
            _active_runs.remove(run)


def list_active_runs() -> list[WhatIfRun]:
    return _active_runs.copy()


def set_origin(origin: Origin, parent: context.Context) -> context.Context:
    return context.set_value(_ORIGIN_KEY, origin, parent)


def get_origin_of_span(span: trace.Span) -> Origin:
    """Return the run of the current code, whose enclosing span is `span`."""
    span_context = span.get_span_context()
    if _runs_by_trace_id and (run := _runs_by_trace_id.get(span_context.trace_id)):
        return run
    context_origin: Origin | None = context.get_value(_ORIGIN_KEY)  # type: ignore[assignment]
    if isinstance(context_origin, WhatIfRun):
        return context_origin
    is_marked = (
        span_context.trace_state
        and span_context.trace_state.get("turnlog") == TRACE_STATE["turnlog"]
    )
    if is_marked or span_context.span_id == _WEBHOOK_PARENT_SPAN_ID:
        return WhatIfRun()
    if context_origin:
        return context_origin
    if propagated := propagated_context.get():
        is_current = propagated.is_single_task or propagated.span.is_recording()
        if is_current or isinstance(propagated.origin, WhatIfRun):
            return propagated.origin
    return "ordinary" if span_context.is_valid else "unknown"


def find_run_of_turn(conversation_id: str, message: object) -> WhatIfRun | None:
    """Return the what-if run that a turn starting here belongs to, if any."""
    span, propagated = trace.get_current_span(), propagated_context.get()
    run = get_origin_of_span(span)
    # A worker that a what-if run started must not attribute later real turns to that run.
    if isinstance(run, WhatIfRun) and (
        run in _active_runs
        or run.text in (None, message)
        or run.conversation_id == conversation_id
        or span.get_span_context().is_remote
        or (propagated and propagated.is_single_task)
    ):
        return run
    if not _FORK_ID_PATTERN.fullmatch(conversation_id):
        return None
    # The message arrived without its context, for example through a queue.
    matching_runs = (run for run in _active_runs[::-1] if run.conversation_id == conversation_id)
    return next(matching_runs, None) or WhatIfRun(conversation_id=conversation_id)


if hasattr(os, "register_at_fork"):
    # These runs never end in a forked child. A child forked by a run finds that run in its context.
    os.register_at_fork(after_in_child=_active_runs.clear)
