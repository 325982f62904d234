"""Lists an agent's problems, and sets their status."""

from contextlib import suppress

from msgspec import Struct

from turnlog.errors import NotFound, Unavailable
from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.problem_turns import build_problems_key
from turnlog.services.analytics.turn_query import TurnSelection, query_index
from turnlog.services.common import audit_log, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.key_records import get_caller_name
from turnlog.services.problems.detection import (
    compute_revision,
    detect_problems,
    is_overdue,
    schedule_detection,
)
from turnlog.services.problems.records import (
    DetectedProblem,
    DetectionResult,
    Entry,
    Problem,
    ShownEffect,
    Status,
    build_problem_view,
    load_detection_result,
)
from turnlog.services.problems.tracking import append_history
from turnlog.services.redaction.rules import load_scrubber
from turnlog.services.turn_store.records import Conversation
from turnlog.storage.store import Transaction
from turnlog.traces.json_values import format_iso_time
from turnlog.traces.problems.change_detection.detection import MIN_TURNS

_MAX_TURNS_FOR_INLINE_DETECTION = 3000  # fast enough to run within a request, also on AWS
_MAX_TURNS_FOR_LOCAL_DETECTION = 100_000  # the same limit for the local server
_MIN_NEW_TURNS_FOR_DETECTION = 20
_STATUS_ORDER = {"open": 0, "resolved": 1, "ignored": 2}
_NOT_FOUND_MESSAGE = "No such problem. It may have passed, or its turns may have expired."


class ProblemList(Struct):
    """Open problems come first, ordered by harm."""

    problems: list[Problem]
    pending: int
    turns: int  # number of turns analyzed
    too_little_traffic: bool  # only a very large change would be significant


def list_problems(
    context: Context, agent_id: str, filters: Filters, *, scrub: bool = False
) -> ProblemList:
    """List the problems of `agent_id` that affect a turn matching `filters`."""
    # The turn page filters by id, and must not block on detection.
    stored, pending = load_current_problems(context, agent_id, may_wait=not filters.id)
    detected = stored.problems
    if detected and filters != Filters():
        detected, _ = query_index(
            context, agent_id, filters, lambda s: _filter_matching(s, stored.problems), wait=False
        )
    problems = build_problem_views(context, stored, detected, scrub=scrub)
    problems.sort(key=lambda problem: _STATUS_ORDER[problem.status])
    return ProblemList(problems, pending, stored.turns, stored.turns < MIN_TURNS)


def load_current_problems(
    context: Context, agent_id: str, *, may_wait: bool = True
) -> tuple[DetectionResult, int]:
    """Return the unexpired problems of `agent_id`, and the number of turns pending analysis."""
    (revision, indexed_count), pending = query_index(context, agent_id, Filters(), compute_revision)
    stored = load_detection_result(context, agent_id)
    retained = filter_retained(context, stored.problems)
    has_expired_title = len(retained) < len(stored.problems)
    is_unchanged = revision == stored.revision and not has_expired_title
    if not indexed_count or (is_unchanged and not is_overdue(stored, context.store.now())):
        stored.problems = retained
        return stored, pending
    unseen_count = 0 if is_unchanged else max(1, abs(indexed_count - stored.indexed_turns))
    can_wait = (
        context.deployment.feed.has_worker and indexed_count <= _MAX_TURNS_FOR_LOCAL_DETECTION
    )
    is_worth_waiting = (
        unseen_count >= _MIN_NEW_TURNS_FOR_DETECTION or has_expired_title or is_unchanged
    )
    is_due = indexed_count <= _MAX_TURNS_FOR_INLINE_DETECTION or (can_wait and is_worth_waiting)
    # If the store is not writable, as on a full disk, return the previous result as pending.
    with suppress(Unavailable):
        if may_wait and is_due:
            latest = detect_problems(context, agent_id, stored)
            stored, retained = latest, filter_retained(context, latest.problems)
            unseen_count = (
                0 if stored.revision == revision else abs(indexed_count - stored.indexed_turns)
            )
        schedule_detection(context, agent_id)
    stored.problems = retained
    return stored, pending + unseen_count


def build_problem_views(
    context: Context, stored: DetectionResult, detected: list[DetectedProblem], *, scrub: bool
) -> list[Problem]:
    problems = [build_problem_view(item, stored.states[item.id], scrub=scrub) for item in detected]
    # The rules may have changed since detection.
    scrubber = load_scrubber(context)
    for problem in problems:
        problem.title = scrubber.scrub(problem.title)
        problem.cause = scrubber.scrub(problem.cause) if scrub else problem.cause
        metrics: list[Problem | ShownEffect] = [problem, *problem.effects]
        for shown in metrics:
            shown.score_label = shown.score_label and scrubber.scrub(shown.score_label)
            if scrub:  # a metric may contain a score's name
                shown.metric, shown.measure = scrubber.scrub([shown.metric, shown.measure])
    return problems


def find_problem(stored: DetectionResult, problem_id: str) -> DetectedProblem:
    for detected in stored.problems:
        if detected.id == stored.aliases.get(problem_id, problem_id):
            return detected
    raise NotFound(_NOT_FOUND_MESSAGE)


def set_status(context: Context, agent_id: str, problem_id: str, status: Status) -> Problem:
    current_result, pending = load_current_problems(context, agent_id)
    detected, actor_name = (
        find_problem(current_result, problem_id),
        get_caller_name(context) or context.caller.actor,
    )

    def write(txn: Transaction) -> DetectionResult:
        key, now_ns = build_problems_key(context, agent_id), int(txn.now * 1e9)
        stored = (txn.get(key, DetectionResult) or DetectionResult()).clamp_timestamps(txn.now)
        if (state := stored.states.get(detected.id)) is None:
            raise NotFound(_NOT_FOUND_MESSAGE)
        if state.status != status:
            state.status = status
            if status == "resolved":
                # Earlier turns that detection has not yet seen must not reopen it.
                state.quiet_from_ns = max(stored.latest_ns, now_ns if pending else 0)
            append_history(state, Entry(format_iso_time(now_ns), status, actor_name))
            audit_log.record_action(context, txn, "problem.update", detected.id, status=status)
            txn.put(key, stored, context.get_retention_expiry())
        return stored

    return build_problem_views(context, context.store.transact(write), [detected], scrub=False)[0]


def filter_retained(context: Context, problems: list[DetectedProblem]) -> list[DetectedProblem]:
    """Return the `problems` whose latest turn still exists, since their titles quote it."""
    tenant, store = context.tenant, context.store
    manifest_keys = {
        item.id: storage_keys.get_manifest_key(tenant, bytes.fromhex(item.witness.trace_id))
        for item in problems
    }
    keys = {
        storage_keys.get_conversation_key(tenant, item.witness.conversation_id) for item in problems
    }
    stored_manifests = store.get_packed(list(set(manifest_keys.values())))
    live_conversation_ids = {
        item.id for item in store.get_many(list(keys), Conversation).values() if item.exists
    }
    return [
        item
        for item in problems
        if manifest_keys[item.id] in stored_manifests
        and item.witness.conversation_id in live_conversation_ids
    ]


def _filter_matching(
    selection: TurnSelection, problems: list[DetectedProblem]
) -> list[DetectedProblem]:
    query = selection.query
    conditions = ", ".join(
        f"bool_or({problem.scope.build_sql(query, selection.resolve_dimension)})"
        for problem in problems
    )
    (matches,) = query.run(f"SELECT {conditions} FROM {selection.turns_sql}")
    return [problem for problem, is_match in zip(problems, matches, strict=True) if is_match]
