"""Grades stored turns, newest first. Progress is checkpointed, so a run resumes after a crash."""

import secrets
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from turnlog.errors import Conflict, InvalidInputError, NotFound
from turnlog.services.analytics.indexer import index_turns
from turnlog.services.analytics.json_filters import parse_json_filters
from turnlog.services.analytics.repair import is_rebuilding
from turnlog.services.common import audit_log, jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.evaluators.selection import SubjectSelection, query_subjects
from turnlog.services.grading.evaluator_types import get_evaluator_type
from turnlog.services.grading.records import (
    AgentEvaluators,
    Evaluator,
    Target,
    find_evaluator,
    load_evaluators,
)
from turnlog.storage.store import Transaction
from turnlog.storage.table import Key
from turnlog.traces.json_values import as_text

MAX_FILTER_CHARACTERS = 2000

_MAX_QUEUED_RUNS = 10
_SUBJECTS_PER_STEP = {"turn": 1000, "conversation": 200}
_POLL_SECONDS = 1
_INDEXING_MARGIN_SECONDS = 30


class Run(Struct):
    id: str
    filter: dict[str, Any]
    limit: int | None  # how many more subjects it may grade
    requested_at: float
    remaining: int  # an estimate, until the first step
    is_prepared: bool = False
    cursor: tuple[int, str] | None = None  # the start time and trace id of the last graded turn


class RunQueue(Struct):
    runs: list[Run] = []
    error: str | None = None  # why the latest run was abandoned

    @property
    def pending_count(self) -> int:
        return sum(max(run.remaining, 1) for run in self.runs)


class _Row(NamedTuple):
    start_ns: int
    trace_id: str
    conversation_id: str
    version: str | None
    total: int


def get_queue_key(context: Context, agent_id: str, evaluator_id: str) -> Key:
    return storage_keys.get_evaluator_state_key(context.tenant, agent_id, evaluator_id, "runs")


def load_queue(context: Context, evaluator: Evaluator) -> RunQueue:
    key = get_queue_key(context, evaluator.agent_id, evaluator.id)
    return context.store.get(key, RunQueue) or RunQueue()


def start_run(
    context: Context, agent_id: str, name: str, raw_filter: dict[str, Any], limit: int | None
) -> Evaluator:
    if len(as_text(raw_filter)) > MAX_FILTER_CHARACTERS:
        raise InvalidInputError(f"filter: the limit is {MAX_FILTER_CHARACTERS:,} characters.")
    found = find_evaluator(context, agent_id, name)
    count = count_subjects(context, found, raw_filter)  # also validates the filter
    key = storage_keys.get_evaluators_key(context.tenant, agent_id)

    def write(txn: Transaction) -> Evaluator:
        evaluators = txn.get(key, AgentEvaluators) or AgentEvaluators()
        if (evaluator := evaluators.by_name.get(name)) is None:
            raise NotFound("No such evaluator.")
        evaluator.last_run_at = txn.now
        txn.put(key, evaluators, None)
        enqueue_run(context, txn, evaluator, raw_filter, limit, min(count, limit or count))
        audit_log.record_action(context, txn, "evaluator.run", name, agent_id=agent_id)
        return evaluator

    return context.store.transact(write)


def count_subjects(context: Context, evaluator: Evaluator, raw_filter: dict[str, Any]) -> int:
    def run_query(selection: SubjectSelection) -> int:
        candidates_sql = _build_candidates_sql(selection, selection.subjects_sql, raw_filter)
        return int(selection.query.run(f"SELECT count(*) FROM {candidates_sql}")[0][0])

    return query_subjects(context, evaluator, run_query)


def enqueue_run(
    context: Context,
    txn: Transaction,
    evaluator: Evaluator,
    raw_filter: dict[str, Any] | None = None,
    limit: int | None = None,
    subject_count: int = 1,
) -> None:
    """Queue a run in `txn`. It replaces a queued run with the same `raw_filter` and no `limit`."""
    key = get_queue_key(context, evaluator.agent_id, evaluator.id)
    run = Run(secrets.token_hex(8), raw_filter or {}, limit, txn.now, subject_count)
    runs = [
        other
        for other in (txn.get(key, RunQueue) or RunQueue()).runs
        if other.filter != run.filter or limit not in (None, other.limit)
    ]
    if len(runs) >= _MAX_QUEUED_RUNS:
        raise Conflict(f"The evaluator already has {_MAX_QUEUED_RUNS} queued runs.")
    txn.put(key, RunQueue([*runs, run]), None)
    wake_runs(context, txn, evaluator)


def wake_runs(context: Context, txn: Transaction, evaluator: Evaluator) -> None:
    """Resume the queued runs of `evaluator` now, in place of their next poll."""
    subject = f"{evaluator.id}/{evaluator.agent_id}"
    jobs.start(context, txn, Job(context.tenant, "run_evaluator", subject))


def load_job_evaluator(context: Context, subject: str) -> Evaluator | None:
    """Return the evaluator of the job subject `EVALUATOR_ID/AGENT_ID`, unless it was deleted."""
    evaluator_id, _, agent_id = subject.partition("/")
    evaluators = load_evaluators(context, agent_id).values()
    return next((item for item in evaluators if item.id == evaluator_id), None)


def advance_runs(context: Context, subject: str, attempts: int) -> float | None:
    """Take one step of the oldest queued run."""
    evaluator = load_job_evaluator(context, subject)
    if evaluator is None or not (runs := load_queue(context, evaluator).runs):
        return None
    store, key = context.store, get_queue_key(context, evaluator.agent_id, evaluator.id)
    run, error = runs[0], None
    try:
        if not run.is_prepared and not _prepare_run(context, evaluator, run):
            return store.now() + _POLL_SECONDS
        next_run = _grade_next_page(context, evaluator, run)
    except (InvalidInputError, NotFound) as cause:  # its filter names a problem that has expired
        next_run, error = None, f"The run was abandoned. {cause}"

    def write(txn: Transaction) -> bool:
        queue = txn.get(key, RunQueue) or RunQueue()
        if queue.runs[:1] == [run]:
            queue = RunQueue([*filter(None, [next_run]), *queue.runs[1:]], error)
            txn.put(key, queue, None)
        return bool(queue.runs)

    return store.now() if store.transact(write) else None


def _prepare_run(context: Context, evaluator: Evaluator, run: Run) -> bool:
    """Wait for the turns that preceded `run` to be indexed, and then for its type."""
    indexed_by = run.requested_at + context.deployment.feed.delay_seconds + _INDEXING_MARGIN_SECONDS
    if is_rebuilding(context, evaluator.agent_id) or (
        context.store.now() < indexed_by
        and query_subjects(context, evaluator, lambda selection: selection.unindexed_count)
    ):
        return False
    return get_evaluator_type(evaluator.definition.type).prepare_run(context, evaluator, run.id)


def _build_candidates_sql(
    selection: SubjectSelection, source_sql: str, raw_filter: dict[str, Any]
) -> str:
    if not raw_filter:
        return source_sql
    turns_sql = selection.build_turns_sql(parse_json_filters(raw_filter, "filter"))
    return f"(FROM {source_sql} WHERE record IN (SELECT record FROM {turns_sql}))"


def _grade_next_page(context: Context, evaluator: Evaluator, run: Run) -> Run | None:
    """Grade a page of subjects. Return the updated `run`, or None if it has finished."""
    evaluator_type = get_evaluator_type(evaluator.definition.type)
    grader = evaluator_type.load_grader(context, evaluator)
    page_size = _SUBJECTS_PER_STEP[evaluator.definition.scope]

    def run_query(selection: SubjectSelection) -> list[_Row]:
        query, version_sql = selection.query, selection.version_sql
        columns = "record, start_ns, trace_id, conversation_id"
        source_sql = f"SELECT {columns}, {version_sql} AS version FROM {selection.subjects_sql}"
        if evaluator_type.is_local and not run.limit:
            # Also remove the scores of turns that an edited filter or scope excludes.
            source_sql += f"""
                UNION ALL SELECT {columns}, '' FROM {selection.all_turns.turns_sql}
                WHERE {version_sql} IS NOT NULL
                    AND record NOT IN (SELECT record FROM {selection.subjects_sql})"""
        condition = "true"
        if run.cursor:
            start_ns, trace_id = query.bind(run.cursor[0]), query.bind(run.cursor[1])
            condition = f"(start_ns, trace_id) < ({start_ns}::BIGINT, {trace_id}::VARCHAR)"
        rows = query.run(f"""
            SELECT start_ns, trace_id, conversation_id, version, count(*) OVER ()
            FROM {_build_candidates_sql(selection, f"({source_sql})", run.filter)}
            WHERE {condition} ORDER BY start_ns DESC, trace_id DESC
            LIMIT {min(page_size, run.limit or page_size)}""")
        return list(map(_Row._make, rows))

    if not (rows := query_subjects(context, evaluator, run_query)):
        return None
    if evaluator_type.is_local:
        version = grader.version if grader else None
        stale_rows = [row for row in rows if row.version != version]
        index_turns(context, [bytes.fromhex(row.trace_id) for row in stale_rows])
    else:
        targets = [Target(row.conversation_id, row.trace_id) for row in rows]
        evaluator_type.enqueue(context, evaluator, targets, is_live=False)
    if not (remaining := min(rows[0].total, run.limit or rows[0].total) - len(rows)):
        return None
    return replace(
        run,
        limit=run.limit and run.limit - len(rows),
        remaining=remaining,
        is_prepared=True,
        cursor=(rows[-1].start_ns, rows[-1].trace_id),
    )
