"""Propagates a what-if run to threads, processes and pools, which inherit no context.

The patches are installed at the process's first what-if run.
"""

import functools
import threading
from collections.abc import Callable
from contextvars import Context
from typing import Any

from opentelemetry import trace

from turnlog.recorder.tracing import get_enclosing_span
from turnlog.recorder.what_if import (
    PropagatedContext,
    WhatIfRun,
    get_origin_of_span,
    list_active_runs,
    propagated_context,
)

_POOL_METHODS = (
    "apply_async",
    "map",
    "map_async",
    "starmap",
    "starmap_async",
    "imap",
    "imap_unordered",
)

_lock = threading.Lock()


def install_context_propagation() -> None:
    with _lock:
        _patch_concurrency_classes()


@functools.cache
def _patch_concurrency_classes() -> None:
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    from multiprocessing.pool import Pool
    from multiprocessing.process import BaseProcess

    _patch_start(threading.Thread, shares_memory=True)
    _patch_start(BaseProcess, shares_memory=False)
    _patch_submit(ThreadPoolExecutor, "submit", shares_memory=True)
    _patch_submit(ProcessPoolExecutor, "submit", shares_memory=False)
    for method_name in _POOL_METHODS:
        _patch_submit(Pool, method_name, shares_memory=False)


def _patch_start(cls: Any, *, shares_memory: bool) -> None:
    start = cls.start

    @functools.wraps(start)
    def start_with_context(worker: Any, /, *args: Any, **kwargs: Any) -> Any:
        if propagated := _capture_context(shares_memory=shares_memory, is_single_task=False):
            worker.run = functools.partial(_run_in_context, propagated, worker.run)
        return start(worker, *args, **kwargs)

    cls.start = start_with_context


def _patch_submit(cls: type, method_name: str, *, shares_memory: bool) -> None:
    submit = getattr(cls, method_name)

    @functools.wraps(submit)
    def submit_with_context(pool: object, /, *args: Any, **kwargs: Any) -> Any:
        if not (propagated := _capture_context(shares_memory=shares_memory, is_single_task=True)):
            return submit(pool, *args, **kwargs)
        if args:
            args = (functools.partial(_run_in_context, propagated, args[0]), *args[1:])
        elif "func" in kwargs:
            kwargs["func"] = functools.partial(_run_in_context, propagated, kwargs["func"])
        if isinstance(propagated.origin, WhatIfRun):
            # A worker that the pool starts now also serves ordinary runs, so it starts with an
            # empty context.
            return Context().run(submit, pool, *args, **kwargs)
        return submit(pool, *args, **kwargs)

    setattr(cls, method_name, submit_with_context)


def _capture_context(*, shares_memory: bool, is_single_task: bool) -> PropagatedContext | None:
    span = get_enclosing_span()
    origin = get_origin_of_span(span)
    if isinstance(origin, WhatIfRun):
        # A `NonRecordingSpan` can be pickled; an SDK span cannot.
        return PropagatedContext(
            origin, trace.NonRecordingSpan(span.get_span_context()), is_single_task
        )
    # Otherwise an ordinary run's task would be reported as possibly part of the what-if run.
    if origin == "ordinary" and shares_memory and list_active_runs():
        return PropagatedContext(origin, span, is_single_task)
    return None


def _run_in_context(
    propagated: PropagatedContext, function: Callable[..., object], /, *args: Any, **kwargs: Any
) -> object:
    token = propagated_context.set(propagated)
    try:
        return function(*args, **kwargs)
    finally:
        propagated_context.reset(token)
