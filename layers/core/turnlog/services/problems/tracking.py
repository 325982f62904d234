"""Transfers ids and statuses from one detection to the next, and records state changes."""

from turnlog.services.problems.identity import ProblemOverlaps, assign_ids
from turnlog.services.problems.records import (
    DetectedProblem,
    DetectionResult,
    Entry,
    EventKind,
    ProblemState,
)
from turnlog.traces.json_values import format_iso_time

_MAX_STATES = 500
_MAX_HISTORY_LENGTH = 12
# A problem near the significance threshold may be absent from one detection and recur in the next.
_GRACE_SECONDS = 1800


def transfer_states(
    earlier: DetectionResult, latest: DetectionResult, overlaps: ProblemOverlaps, now: float
) -> None:
    """Set the ids and states of `latest` from those of `earlier`."""
    assign_ids(earlier, latest, overlaps)
    states = earlier.states
    for problem in latest.problems:
        is_new = problem.id not in states
        state = states.setdefault(problem.id, ProblemState(now))
        if _is_import_completed(state, problem):
            state.is_ongoing = True
        kind = "new" if is_new else _classify_transition(state, problem)
        if kind == "returned" and state.status == "resolved":
            state.status = "open"
        if kind:
            state.is_ongoing, state.quiet_from_ns = (
                problem.is_ongoing,
                _compute_reopen_threshold_ns(state, problem),
            )
            _record_event(state, kind, now)
        state.seen_at, state.latest_turn_ns = now, latest.latest_ns
    for problem_id, state in states.items():
        has_new_turns = latest.latest_ns > state.latest_turn_ns
        if problem_id in latest.aliases:
            state.is_ongoing = False  # merged, so the other problem's state applies
        elif state.is_ongoing and has_new_turns and now - state.seen_at > _GRACE_SECONDS:
            state.is_ongoing = False
            state.quiet_from_ns = max(state.quiet_from_ns, latest.latest_ns)
            _record_event(state, "recovered", now)
    latest.states = dict(sorted(states.items(), key=lambda item: -item[1].seen_at)[:_MAX_STATES])


def append_history(state: ProblemState, entry: Entry) -> None:
    state.history = [*state.history, entry][-_MAX_HISTORY_LENGTH:]


def _record_event(state: ProblemState, kind: EventKind, now: float) -> None:
    if state.status != "ignored":
        append_history(state, Entry(format_iso_time(int(now * 1e9)), kind))


def get_next_recovery_time(problems: DetectionResult) -> float | None:
    """Return the earliest time at which an undetected problem is marked recovered, or None."""
    detected_ids = {problem.id for problem in problems.problems}
    undetected_states = (
        s for name, s in problems.states.items() if s.is_ongoing and name not in detected_ids
    )
    deadlines = (state.seen_at + _GRACE_SECONDS + 1 for state in undetected_states)
    # After its deadline, a problem's recovery requires a new turn, which itself triggers detection.
    return min((time for time in deadlines if time > problems.began_at), default=None)


def _is_import_completed(state: ProblemState, problem: DetectedProblem) -> bool:
    """Return whether `problem` became ongoing only because an import reached the current time.

    That transition must not be recorded in `state` as a reopening.
    """
    is_only_new = [entry.event for entry in state.history] == ["new"]
    return is_only_new and problem.is_ongoing and problem.first_ns <= state.quiet_from_ns


def _classify_transition(state: ProblemState, problem: DetectedProblem) -> EventKind | None:
    has_recurred = problem.confirmed_ns > state.quiet_from_ns
    if state.status == "resolved" and has_recurred:
        return "returned"
    if state.is_ongoing:
        return "recovered" if problem.has_recovered else None
    return "returned" if problem.is_ongoing and has_recurred else None


def _compute_reopen_threshold_ns(state: ProblemState, problem: DetectedProblem) -> int:
    return max(state.quiet_from_ns, problem.last_ns)
