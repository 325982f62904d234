"""Runs one case, from its question to its result. Each step is idempotent, for crash recovery."""

from collections.abc import Callable
from contextlib import suppress
from math import inf

from turnlog.errors import Conflict, NotFound, Unavailable, UpstreamFailed
from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.error_logging import log_unexpected_error
from turnlog.services.common.job_types import Job
from turnlog.services.forks.unguarded_tools import recheck_consent
from turnlog.services.forks.webhook import load_webhook, send_question
from turnlog.services.grading.records import Target
from turnlog.services.ingest.unfinished_turns import fail_turn
from turnlog.services.replay import questions
from turnlog.services.replay.judging import fill_result, get_case_status, get_run_error
from turnlog.services.replay.questions import Question
from turnlog.services.replay.real_actions import save_tool_records
from turnlog.services.replay.records import (
    CaseProgress,
    CaseRecord,
    CaseStatus,
    Replay,
    derive_fork_id,
    derive_trace_id,
)
from turnlog.services.replay.scoring import add_scores
from turnlog.services.replay.turn_reader import AnalyzedTurn, TurnReader
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.details import analyze_turn, locate_turn
from turnlog.services.turn_store.reader import StoredTurn, load_turns
from turnlog.services.turn_store.records import CaseLink, TurnManifest
from turnlog.storage.store import Transaction
from turnlog.traces.analysis.status import QUIET_SECONDS
from turnlog.traces.replay.outcomes import truncate_outcome, truncate_text
from turnlog.traces.replay.quiet_period import LATE_STEP_SECONDS, compute_quiet_period_seconds

_MAX_POLL_SECONDS = 1
_SCORE_TIMEOUT_SECONDS = 300  # for LLM evaluators, counted from the turn's deadline
# The maximum keeps a job run within the Lambda function's timeout.
_WEBHOOK_TIMEOUT_RANGE_SECONDS = (5, 120)
_TURN_MISSING_MESSAGE = "Its turn has expired or was deleted."
_MAX_HANDLER_IDLE_NS = 10**9

# Called with whether the case awaits approval. Returns whether to defer it to the next job run.
ShouldYield = Callable[[bool], bool]
# The new turn, and the error if the request failed or timed out.
_Result = tuple[AnalyzedTurn | None, str | None]


class CaseRun:
    def __init__(
        self,
        context: Context,
        replay: Replay,
        reader: TurnReader,
        case_index: int,
        progress: CaseProgress,
    ) -> None:
        self._context, self._replay, self._reader = context, replay, reader
        self._trace_id, self._fork_id = (
            derive_trace_id(replay.id, case_index),
            derive_fork_id(replay.id, case_index),
        )
        self._progress_key = storage_keys.get_replay_progress_key(
            context.tenant, replay.id, case_index
        )
        self._record_key = storage_keys.get_replay_case_key(context.tenant, self._trace_id)
        self._progress, self._timeout = progress, replay.options.timeout_seconds
        self._prepared: Question | None = None
        self._index = case_index
        self._ended_in_request = False  # the turn ended before the webhook responded

    def prepare(self) -> None:
        """Prefetch the case's question. Errors are suppressed here, and recur in `run`."""
        with suppress(Exception):
            self._prepared = self._load_question()

    def run(self, on_sent: Callable[[], None], should_yield: ShouldYield) -> bool:
        """Run the case. Return False if it was deferred, or the replay was cancelled."""
        try:
            question = self._prepared or self._load_question()
            if self._progress.status == "pending" and not self._claim():
                return False
            error = None if self._progress.deadline else self._send_question(question)
            on_sent()
            if not (
                result := (None, error) if error else self._wait_for_turn(question, should_yield)
            ):
                return False
            after, error = result
            if after:
                save_tool_records(self._context, self._replay, after.turn)
                if not error and not self._wait_for_scores(question, after, should_yield):
                    return False
            self._finish(question, after, error)
            if error:
                # Without this, the turn's status would remain running.
                fail_turn(self._context, self._trace_id, error)
        except Unavailable:
            raise
        except NotFound:
            self._fail_case(_TURN_MISSING_MESSAGE)
        except Conflict as conflict:
            self._fail_case(str(conflict))
        except Exception as unexpected_error:
            log_unexpected_error(unexpected_error)  # a failing case must not block other cases
            self._fail_case("Internal error. See the server's log.")
        return True

    def _load_question(self) -> Question:
        if original := self._progress.original:
            return questions.build_turn_question(self._replay, self._reader, *original)
        record = self._context.store.get(self._record_key, CaseRecord)
        if not record or not record.case:
            raise NotFound(_TURN_MISSING_MESSAGE)
        return questions.build_case_question(self._replay, self._reader, record.case)

    def _claim(self) -> bool:
        """Mark the case as running. Return False if the replay was cancelled."""

        def write(txn: Transaction) -> bool:
            key = storage_keys.get_replay_key(self._context.tenant, self._replay.id)
            replay = txn.get(key, Replay)
            if not replay or replay.status != "running":
                return False
            self._put_progress(txn, "running")
            # The record has no text yet, because a deletion cannot locate it until its turn is in
            # the fork.
            if self._progress.original:
                txn.put(self._record_key, CaseRecord(), self._replay.expires_at)
            return True

        return self._context.store.transact(write)

    def _send_question(self, question: Question) -> str | None:
        """Send `question` to the webhook. Return the error if the agent did not accept it."""
        context = self._context
        # Reloaded for each case, because an operator may mark a tool as safe during the replay.
        webhook = load_webhook(context, self._replay.agent_id)
        if not self._replay.options.allow_unguarded_tools:
            recheck_consent(context, self._replay.agent_id)  # an earlier case may call a new tool
        fork = questions.open_fork(context, self._replay, self._fork_id, question)
        asked_at = context.store.now()
        if not self._has_spans():
            message_fields = question.text, question.history, question.calls, question.labels
            min_seconds, max_seconds = _WEBHOOK_TIMEOUT_RANGE_SECONDS
            timeout_seconds = min(max(self._timeout, min_seconds), max_seconds)
            try:
                send_question(
                    context, fork, webhook, self._trace_id, *message_fields, timeout_seconds
                )
                turns = load_turns(context, [self._trace_id])
                self._ended_in_request = any(turn.manifest.has_ended for turn in turns)
            except UpstreamFailed as error:
                # A synchronous webhook may still be running after the request fails.
                if not self._has_spans():
                    return str(error)
        self._progress.deadline = asked_at + self._timeout
        self._save_status("running")
        return None

    def _has_spans(self) -> bool:
        return any(turn.manifest.span_count for turn in load_turns(self._context, [self._trace_id]))

    def _wait_for_turn(self, question: Question, should_yield: ShouldYield) -> _Result | None:
        """Wait until the turn ends or times out, and return the turn and any error.

        Return None if `should_yield` defers the case.
        """
        context, progress = self._context, self._progress
        partition = storage_keys.get_turn_partition(context.tenant, self._trace_id)
        with context.deployment.changes.watch_in_thread(partition) as wait:
            while True:
                rows, turn, index = locate_turn(context, self._fork_id, self._trace_id.hex())
                now, quiet_period_seconds = (
                    context.store.now(),
                    _get_quiet_period_seconds(rows, turn, index),
                )
                is_paused = quiet_period_seconds > 0 and _has_pending_approval(turn)
                if is_paused != (progress.status == "awaiting_approval"):
                    progress.deadline = now + self._timeout
                    self._save_status("awaiting_approval" if is_paused else "running")
                remaining_seconds = _MAX_POLL_SECONDS if is_paused else progress.deadline - now
                idle_seconds = max(now - turn.manifest.idle_since, 0)
                if quiet_period_seconds == inf and remaining_seconds <= 0:
                    return self._build_timeout_result(turn)
                if not is_paused and (
                    idle_seconds >= quiet_period_seconds or remaining_seconds <= 0
                ):
                    after = self._read_turn()
                    if (
                        remaining_seconds <= 0
                        or idle_seconds >= LATE_STEP_SECONDS
                        or _is_complete(question, after)
                    ):
                        return after, None
                if should_yield(is_paused):
                    return None
                wait(min(remaining_seconds, _MAX_POLL_SECONDS))

    def _wait_for_scores(
        self, question: Question, after: AnalyzedTurn, should_yield: ShouldYield
    ) -> bool:
        """Wait for the scores that the `min_scores` check requires, and add them to `after`.

        Return False if `should_yield` defers the case.
        """
        context, target = self._context, Target(self._fork_id, self._trace_id.hex())
        partition = storage_keys.get_turn_partition(context.tenant, self._trace_id)
        agent_id, outcome = self._replay.agent_id, after.observed.outcome
        with context.deployment.changes.watch_in_thread(partition) as wait:
            while (
                not add_scores(context, agent_id, target, question.checks, outcome)
                and context.store.now() < self._progress.deadline + _SCORE_TIMEOUT_SECONDS
            ):
                if should_yield(False):
                    return False
                wait(_MAX_POLL_SECONDS)
        return True

    def _read_turn(self) -> AnalyzedTurn:
        return self._reader.read(self._fork_id, self._trace_id.hex())

    def _build_timeout_result(self, turn: StoredTurn) -> _Result:
        if turn.manifest.step_count:
            return self._read_turn(), f"The turn did not end within {self._timeout:g} seconds."
        return None, (
            f"No turn came within {self._timeout:g} seconds. Does the agent send its spans to"
            " this server, inside the trace that the request's traceparent header names?"
        )

    def _finish(self, question: Question, after: AnalyzedTurn | None, error: str | None) -> None:
        """Store the case's result.

        It is final if `error` is set; otherwise late spans can change it.
        """
        before, tenant = question.before, self._context.tenant
        record = CaseRecord(
            name=question.name,
            question=truncate_text(question.text),
            before=truncate_outcome(before.outcome),
            error=truncate_text(error or (get_run_error(after) if after else None)),
            scrubbed=question.is_scrubbed,
            before_hashes=(before.hits, before.calls),
        )
        fill_result(record, question.checks, before, after)
        status = get_case_status(record)
        if after and status == "passed" and self._can_have_late_call(question, after):
            self._progress.settles_at = self._context.store.now() + LATE_STEP_SECONDS
        # The original turn's text must not outlive that turn.
        expires_at = min(self._replay.expires_at, (question.original or self._replay).expires_at)

        def write(txn: Transaction) -> None:
            key = storage_keys.get_manifest_key(tenant, self._trace_id)
            head = txn.get(key, TurnManifest)
            if not head or head.is_deleted or not head.row_location:
                raise NotFound(_TURN_MISSING_MESSAGE)
            if after and not error:
                link = CaseLink(self._replay.id, self._index, after.span_count, expires_at)
                head.what_if.replay_case = link
                if head.span_count != after.span_count:
                    job = Job(tenant, "recheck_case", self._trace_id.hex())
                    jobs.start(self._context, txn, job)
            txn.put(key, head, head.expires_at)  # conflicts with a concurrent deletion
            txn.put(self._record_key, record, expires_at)
            self._put_progress(txn, status)

        self._context.store.transact(write)

    def _can_have_late_call(self, question: Question, after: AnalyzedTurn) -> bool:
        """Return whether a tool call that violates `not_calls` could still be added to `after`."""
        if not question.checks.get("not_calls"):
            return False
        if after.handler is None:
            return not self._ended_in_request
        # A long gap indicates an unflushed exporter. A negative gap indicates a background task.
        last_end_ns = max(int(step.otel.end_unix_nano) for step in after.turn.steps)
        return not 0 <= after.handler.end_ns - last_end_ns <= _MAX_HANDLER_IDLE_NS

    def _fail_case(self, reason: str) -> None:
        def write(txn: Transaction) -> None:
            txn.delete(self._record_key)
            self._put_progress(txn, "error")

        self._progress.error = reason
        self._context.store.transact(write)

    def _save_status(self, status: CaseStatus) -> None:
        self._context.store.transact(lambda txn: self._put_progress(txn, status))

    def _put_progress(self, txn: Transaction, status: CaseStatus) -> None:
        self._progress.status = status
        txn.put(self._progress_key, self._progress, self._replay.expires_at)


def _get_quiet_period_seconds(rows: ConversationReader, turn: StoredTurn, index: int) -> float:
    head = turn.manifest
    # Avoid analyzing a long turn again at each of its steps.
    may_have_ended = head.has_ended or rows.context.store.now() - head.idle_since >= QUIET_SECONDS
    if not (head.step_count and may_have_ended):
        return inf
    analysis, row = analyze_turn(rows, turn, index)
    return (
        compute_quiet_period_seconds(analysis.tree)
        if row.status in ("succeeded", "failed")
        else inf
    )


def _is_complete(question: Question, after: AnalyzedTurn) -> bool:
    """Return whether all spans of `after` have been received.

    Spans from a second exporter can arrive after the turn ends.
    """
    observed = after.observed
    return not observed.outcome.missing_step_count and observed.senders >= question.before.senders


def _has_pending_approval(turn: StoredTurn) -> bool:
    """Return whether `turn` has a pending approval. A framework interrupt does not count."""
    return bool(turn.manifest.row_location and turn.manifest.row_location.totals.pending_approvals)
