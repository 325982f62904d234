"""Reruns problem detection after an agent's index changes, and stores the result."""

import threading
from copy import deepcopy

from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.problem_turns import build_problems_key
from turnlog.services.analytics.repair import is_rebuilding
from turnlog.services.analytics.turn_query import TurnSelection, query_index
from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.problems import tracking
from turnlog.services.problems.identity import ProblemOverlaps
from turnlog.services.problems.records import DetectionResult, load_detection_result
from turnlog.services.problems.recovery import MIN_RECOVERY_SECONDS, evaluate_recovery
from turnlog.services.redaction.rules import load_rules
from turnlog.services.turn_store.conversation_reader import load_agent_settings
from turnlog.storage.store import Transaction
from turnlog.traces.problems.change_detection.measures import DAY_NS

_MAX_COOLDOWN_SECONDS = 120
_TURNS_PER_COOLDOWN_SECOND = 200

# Serializing detections bounds memory, and lets a concurrent request reuse the result.
_detection_lock = threading.Lock()


def compute_revision(selection: TurnSelection) -> tuple[str, int]:
    """Return a hash of detection's inputs, and the number of indexed turns."""
    context, segments = selection.context, [segment for _, segment in selection.segments]
    parts = (
        [(segment.name, segment.live_rows) for segment in segments],
        load_rules(context).model_dump_json(),
        load_agent_settings(context, selection.agent_id),
    )
    return storage_keys.hash_text(repr(parts)), sum(segment.live_rows for segment in segments)


def detect_problems(
    context: Context, agent_id: str, stale_result: DetectionResult
) -> DetectionResult:
    """Run detection, unless a result newer than `stale_result` was stored meanwhile."""
    # lazy import: only detection uses it
    from turnlog.services.problems.finder import ProblemDetector

    def find(selection: TurnSelection) -> DetectionResult:
        finder = ProblemDetector(selection)
        revision, indexed_count = compute_revision(selection)
        problems = finder.find() if finder.turn_count else []
        result = DetectionResult(
            problems, {}, revision, began_at, indexed_count, finder.turn_count, finder.latest_ns
        )
        result.recheck_at = finder.recheck_at
        return result

    def detect(selection: TurnSelection) -> tuple[DetectionResult, ProblemOverlaps] | None:
        if stored.states and is_rebuilding(context, agent_id):
            return None  # a partial index would end problems and drop their statuses
        detected = find(selection)
        for problem in detected.problems:
            evaluate_recovery(selection, problem, int(began_at * 1e9))
        return detected, ProblemOverlaps(selection, [*stored.problems, *detected.problems])

    def write(txn: Transaction) -> DetectionResult:
        key = build_problems_key(context, agent_id)
        earlier = (txn.get(key, DetectionResult) or DetectionResult()).clamp_timestamps(txn.now)
        if earlier.began_at > began_at:
            return earlier
        latest = deepcopy(detected)  # the transaction may be retried
        tracking.transfer_states(earlier, latest, overlaps, txn.now)
        if latest.indexed_turns:
            txn.put(key, latest, context.get_retention_expiry())
        else:
            txn.delete(key)
        return latest

    with _detection_lock:
        began_at = context.store.now()
        if (stored := load_detection_result(context, agent_id)).began_at > stale_result.began_at:
            return stored
        result, _ = query_index(
            context, agent_id, Filters(), detect, wait=False, estimate_pending=False
        )
        if result is None:
            return stored
        detected, overlaps = result
        return context.store.transact(write)


def run_detection(context: Context, agent_id: str, attempts: int) -> float | None:
    stored, now = load_detection_result(context, agent_id), context.store.now()
    (revision, _), _ = query_index(
        context, agent_id, Filters(), compute_revision, wait=False, estimate_pending=False
    )
    if revision != stored.revision or is_overdue(stored, now):
        cooldown_seconds = min(
            _MAX_COOLDOWN_SECONDS, stored.indexed_turns / _TURNS_PER_COOLDOWN_SECOND
        )
        if now < stored.began_at + cooldown_seconds:
            return stored.began_at + cooldown_seconds
        latest = detect_problems(context, agent_id, stored)
        if stored.began_at < latest.began_at < now:
            return now  # a concurrent detection started earlier, and may lack the latest turns
        if latest.began_at == stored.began_at:
            return now + _MAX_COOLDOWN_SECONDS  # the index is being rebuilt
        stored = latest
    due_at = _compute_next_due_time(stored)
    return due_at and max(due_at, now + _MAX_COOLDOWN_SECONDS)


def is_overdue(problems: DetectionResult, now: float) -> bool:
    """Return whether a time-based change to `problems` is due at `now`."""
    due_at = _compute_next_due_time(problems)
    return due_at is not None and due_at <= now


def schedule_detection(context: Context, agent_id: str) -> None:
    jobs.schedule_within(context, Job(context.tenant, "detect_problems", agent_id), 0)


def _compute_next_due_time(problems: DetectionResult) -> float | None:
    """Return the next time at which `problems` can change without a new turn, or None.

    Such a change is a title's expiry, a problem's end or a scheduled recheck.
    """
    times = [float(problem.witness.expires_at) for problem in problems.problems]
    for problem in problems.problems:
        recovery_at = problem.last_ns / 1e9 + MIN_RECOVERY_SECONDS + 1
        if problem.last_ns < problems.latest_ns and not problem.is_regression:
            times += [recovery_at] if recovery_at > problems.began_at else []
        is_silence = (
            problem.scope.since_ns or 0
        ) > problems.latest_ns  # a silence lasts until the next turn
        if problem.is_ongoing and not is_silence:
            last_ns = problem.last_ns if problem.scope.since_ns is None else problems.latest_ns
            times.append((last_ns + DAY_NS) / 1e9 + 1)
    scheduled = problems.recheck_at, tracking.get_next_recovery_time(problems)
    return min(filter(None, [*times, *scheduled]), default=None)
