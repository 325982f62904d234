"""Computes a turn's latency and its breakdown by step."""

import heapq

from msgspec import Struct

from turnlog.traces.analysis.span_summary import SpanSummary
from turnlog.traces.analysis.span_tree import OPEN_END, SpanTree

_BUCKET_BY_KIND = {
    "model": "model",
    "tool": "tool",
    "retrieval": "retrieval",
    "embedding": "retrieval",
}

Interval = tuple[int, int]


class TurnTiming(Struct, gc=False):
    start_ns: int
    latency_ms: int
    prep_ms: int
    by_kind_ms: dict[str, int]
    by_step_ns: dict[tuple[str, str], int]  # by bucket and name


def compute_turn_timing(tree: SpanTree) -> TurnTiming:
    steps = [step for step in tree.steps if step.kind != "approval"] or tree.steps
    start, end = _compute_turn_interval(steps, tree.top_level_steps)
    waits = list_approval_waits(tree)
    timed_steps = [step for step in steps if step.kind in _BUCKET_BY_KIND]

    graph_start = end if timed_steps else start
    for step in timed_steps:
        is_call = step.kind in ("model", "tool")
        if is_call and (step.id not in tree.delegated_ids or not _is_inside_retrieval(step, tree)):
            graph_start = min(max(step.start_ns, start), end)
            break

    by_step = _compute_self_times(timed_steps, start, end, waits)
    by_kind = {"retrieval": 0, "model": 0, "tool": 0}
    for (bucket, _), duration_ns in by_step.items():
        by_kind[bucket] += duration_ns
    return TurnTiming(
        start,
        to_milliseconds(compute_active_duration_ns(start, end, waits)),
        to_milliseconds(compute_active_duration_ns(start, graph_start, waits)),
        {bucket: to_milliseconds(duration_ns) for bucket, duration_ns in by_kind.items()},
        by_step,
    )


def list_approval_waits(tree: SpanTree) -> list[Interval]:
    """Return the approval wait intervals in `tree`, or an empty list for a posted turn."""
    waits = [(s.start_ns, s.end_ns or OPEN_END) for s in tree.steps if s.kind == "approval"]
    return _merge_intervals(waits) if waits and not tree.posted_root else []


def to_milliseconds(nanoseconds: int) -> int:
    return (nanoseconds + 500_000) // 1_000_000


def compute_active_duration_ns(start: int, end: int, waits: list[Interval]) -> int:
    """Return the nanoseconds from `start` to `end`, excluding the approval `waits`."""
    if not waits:
        return end - start
    return (
        end
        - start
        - sum(
            max(0, min(end, interval_end) - max(start, interval_start))
            for interval_start, interval_end in waits
        )
    )


def _is_inside_retrieval(step: SpanSummary, tree: SpanTree) -> bool:
    parent = tree.parents.get(step.id)
    return parent is not None and parent.kind == "retrieval"


def _compute_turn_interval(
    steps: list[SpanSummary], top_level_steps: list[SpanSummary]
) -> Interval:
    """Return the turn's start and end.

    An agent span bounds its turn, but an HTTP server span can end while the answer still streams.
    """
    roots = [top for top in top_level_steps if not top.parent_id or top.is_entry]
    start = (roots if roots and roots[0] is top_level_steps[0] else steps)[0].start_ns
    if (
        len(top_level_steps) == 1
        and top_level_steps[0].kind == "agent"
        and top_level_steps[0].end_ns
    ):
        return top_level_steps[0].start_ns, top_level_steps[0].end_ns
    return start, max(start, *(step.end_ns or step.start_ns for step in steps))


def _merge_intervals(intervals: list[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for interval_start, interval_end in intervals:
        if merged and interval_start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(interval_end, merged[-1][1]))
        elif interval_end > interval_start:
            merged.append((interval_start, interval_end))
    return merged


def _compute_self_times(
    steps: list[SpanSummary], start: int, end: int, waits: list[Interval]
) -> dict[tuple[str, str], int]:
    """Return the self time of `steps` in nanoseconds, by bucket and name.

    Overlapping time is attributed only to the most recently started step.
    """
    self_times_ns: dict[tuple[str, str], int] = {}
    running: list[tuple[int, int, tuple[str, str]]] = []
    cursor_ns = start
    for index, step in enumerate([*steps, None]):
        until = end if step is None else min(step.start_ns, end)
        while running and cursor_ns < until:
            _, step_end, key = running[0]
            stop = min(step_end, until)
            if stop > cursor_ns:
                self_times_ns[key] = self_times_ns.get(key, 0) + compute_active_duration_ns(
                    cursor_ns, stop, waits
                )
                cursor_ns = stop
            if step_end <= until:
                heapq.heappop(running)
        cursor_ns = max(cursor_ns, until)
        if step is not None:
            heapq.heappush(
                running, (-index, step.end_ns or end, (_BUCKET_BY_KIND[step.kind], step.name))
            )
    return self_times_ns
