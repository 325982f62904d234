"""The job that grades a queue's turns, one model call at a time.

A call is counted against the budget before it is made. Its score, its actual cost and the removal
of its queue entry are then one commit.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from turnlog.errors import Conflict, MalformedInput, NotFound, Unavailable, UpstreamFailed
from turnlog.guardrails import Scrubber
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.error_logging import log_unexpected_error
from turnlog.services.evaluators import llm_queue
from turnlog.services.evaluators.llm_prompts import get_llm_definition, load_prompt
from turnlog.services.evaluators.llm_queue import Priority, QueueEntry, StoredGrade
from turnlog.services.evaluators.llm_usage import NO_MODEL_MESSAGE, ModelUsage, compute_call_cents
from turnlog.services.grading.records import Evaluator, load_evaluators
from turnlog.services.ingest.scores import prepare_score_write
from turnlog.services.llm.client import (
    ModelBusy,
    generate_completion,
    log_model_failure,
    summarize_error,
)
from turnlog.services.turn_store.records import TurnManifest
from turnlog.storage.store import Transaction
from turnlog.traces.evaluation.grades import Grade
from turnlog.traces.evaluation.judge.prompt import JudgePrompt
from turnlog.traces.evaluation.judge.response import parse_judgement
from turnlog.traces.formats.turn_input import GivenScore
from turnlog.traces.llm_messages import BYTES_PER_TOKEN

TRIAL_USAGE_ID = "trials"  # a tenant's trials share one budget

_MAX_ATTEMPTS = 3
# No call starts after this, which leaves the last one its timeout within the function's 180 s.
_RUN_SECONDS = 90
_BLOCKED_POLL_SECONDS = 60
_MAX_BACKOFF_SECONDS = 900
_MAX_RETRY_AFTER_SECONDS = 86_400
_MAX_ERROR_CHARACTERS = 500


def run_judge(context: Context, queue_id: str, attempts: int) -> float | None:
    deadline = time.monotonic() + _RUN_SECONDS
    while time.monotonic() < deadline:
        if not (head := llm_queue.load_head(context, queue_id)):
            llm_queue.delete_queue(context, queue_id)
            return None
        # It is read for each turn, so that an edit or a deletion applies to the next call.
        evaluator = (
            head.trial.draft
            if head.trial
            else load_evaluators(context, head.agent_id).get(head.evaluator_name)
        )
        if not evaluator or evaluator.id != queue_id or evaluator.definition.type != "llm":
            llm_queue.delete_queue(context, queue_id)
            return None
        if entry := llm_queue.get_next_entry(context, queue_id):
            task = _GradingTask(context, evaluator, entry, is_trial=head.trial is not None)
            if due_at := task.run():
                return due_at
        elif llm_queue.close_if_empty(context, queue_id):
            return None
    return context.store.now()


@dataclass
class _GradingTask:
    context: Context
    evaluator: Evaluator
    entry: QueueEntry
    is_trial: bool

    def __post_init__(self) -> None:
        context, queue_id = self.context, self.evaluator.id
        self._store, self._definition = context.store, get_llm_definition(self.evaluator)
        self._version = llm_queue.get_score_version(context, self.evaluator)
        self._entry_key = llm_queue.get_entry_key(context, queue_id, self.entry)
        self._grade_key = llm_queue.get_grade_key(context, queue_id, self.entry.target)
        self._usage_key = storage_keys.get_judge_usage_key(
            context.tenant, TRIAL_USAGE_ID if self.is_trial else queue_id
        )

    def run(self) -> float | None:
        """Finish the entry, or return the time at which to try it again."""
        stored = self._store.get(self._grade_key, StoredGrade)
        if stored and not llm_queue.needs_regrading(stored, self._version, self.entry.priority):
            return self._drop_entry()
        if not self.context.deployment.settings.llm_model:
            return self._handle_blocked(NO_MODEL_MESSAGE)
        now = self._store.now()
        usage = (self._store.get(self._usage_key, ModelUsage) or ModelUsage()).advance_day(now)
        if usage.paused_until > now:
            return usage.paused_until
        if self.entry.attempt_count >= _MAX_ATTEMPTS:
            return self._finish(Grade(None, error="Every call to the model was interrupted."))
        if budget_error := usage.get_budget_error(self._definition, 0):
            return self._handle_blocked(budget_error)
        try:
            prompt, scrubber = load_prompt(self.context, self.evaluator, self.entry.target)
        except NotFound:
            return self._drop_entry()
        except Unavailable:
            raise
        except Exception as error:
            log_unexpected_error(error)
            message = "The turn could not be scrubbed, so nothing was sent."
            return self._finish(Grade(None, error=message))
        cents = compute_call_cents(self.context, self.evaluator.agent_id, prompt.estimate_tokens())
        if budget_error := self._store.transact(lambda txn: self._reserve_call(txn, cents)):
            return self._handle_blocked(budget_error)
        return self._call_model(prompt, scrubber, cents or 0)

    def _reserve_call(self, txn: Transaction, cents: float | None) -> str | None:
        """Count the call and the attempt, or return why the budget does not allow them."""
        usage = (txn.get(self._usage_key, ModelUsage) or ModelUsage()).advance_day(txn.now)
        usage.last_call_cents = cents or 0
        if not (budget_error := usage.get_budget_error(self._definition, cents)):
            usage.add_usage(1, cents or 0)
            attempted = replace(self.entry, attempt_count=self.entry.attempt_count + 1)
            txn.put(self._entry_key, attempted, attempted.expires_at)
        txn.put(self._usage_key, usage, None)
        return budget_error

    def _call_model(
        self, prompt: JudgePrompt, scrubber: Scrubber, reserved_cents: float
    ) -> float | None:
        cents = 0.0
        try:
            completion = generate_completion(
                self.context.deployment.settings, prompt.system_message, prompt.user_message
            )
            cents = (
                compute_call_cents(
                    self.context,
                    self.evaluator.agent_id,
                    completion.input_tokens or prompt.estimate_tokens(),
                    completion.output_tokens or len(completion.text) // BYTES_PER_TOKEN,
                )
                or 0
            )
            judgement = parse_judgement(completion.get_answer(), prompt.step_ids)
        except (Unavailable, UpstreamFailed, MalformedInput) as error:
            if isinstance(error, Unavailable):
                # After a timeout the call may have been billed, so its estimated cost stays.
                cents = 0 if isinstance(error, ModelBusy) else reserved_cents
                is_throttled = isinstance(error, ModelBusy) and error.is_throttled
                if is_throttled or self.entry.attempt_count + 1 < _MAX_ATTEMPTS:
                    return self._store.transact(
                        partial(self._pause_queue, error, cents - reserved_cents)
                    )
            if not isinstance(error, MalformedInput):
                log_model_failure(error)
            grade = Grade(None, error=scrubber.scrub(str(error))[:_MAX_ERROR_CHARACTERS])
        else:
            reason = scrubber.scrub(judgement.reason)
            grade = Grade(judgement.score, reason, step_ids=judgement.step_ids)
        return self._finish(grade, cents - reserved_cents)

    def _pause_queue(self, error: Unavailable, cents_change: float, txn: Transaction) -> float:
        usage = txn.get(self._usage_key, ModelUsage) or ModelUsage()
        delay_seconds = 2.0**self.entry.attempt_count
        usage.add_usage(0, cents_change)
        if isinstance(error, ModelBusy):
            if error.is_throttled:  # it counts as neither a call nor an attempt
                usage.add_usage(-1, 0)
                txn.put(self._entry_key, self.entry, self.entry.expires_at)
                delay_seconds = min(2.0 ** min(usage.throttle_count, 20), _MAX_BACKOFF_SECONDS)
                usage.throttle_count += 1
            retry_after_seconds = min(error.retry_after_seconds, _MAX_RETRY_AFTER_SECONDS)
            delay_seconds = max(delay_seconds, retry_after_seconds)
        usage.paused_until, usage.error = txn.now + delay_seconds, summarize_error(str(error))
        txn.put(self._usage_key, usage, None)
        return usage.paused_until

    def _handle_blocked(self, reason: str) -> float | None:
        """A run waits. Live traffic is skipped, because its backlog would grow without bound."""
        if self.entry.priority == Priority.RUN:
            return self._store.now() + _BLOCKED_POLL_SECONDS
        if self.entry.priority == Priority.LIVE:
            return self._drop_entry()
        return self._finish(Grade(None, error=reason))

    def _drop_entry(self) -> float | None:
        self._store.delete_all([self._entry_key])
        return None

    # Failing here would fail the job, and its next run would pay for the turn again.
    @retry(
        retry=retry_if_exception_type(Unavailable),
        stop=stop_after_attempt(4),
        wait=wait_exponential(0.2),
        reraise=True,
    )
    def _finish(self, grade: Grade, cents_change: float | None = None) -> float | None:
        """Store `grade`. `cents_change` corrects the reservation, if the model was called."""
        write_score = None
        if grade.value is not None and not self.is_trial:
            target = self.entry.target
            score = GivenScore(
                id=f"evaluator/{self.evaluator.name}",
                name=self.evaluator.name,
                value=grade.value,
                comment=grade.reason,
            )
            write_score = prepare_score_write(
                self.context, target.conversation_id, target.trace_id, score, self._version
            )
            grade = replace(grade, reason=None)
        try:
            self._store.transact(partial(self._write_grade, grade, cents_change, write_score))
        except Conflict as error:  # the turn's steps or the agent's score names are at their limit
            grade = Grade(None, error=str(error))
            self._store.transact(partial(self._write_grade, grade, cents_change, None))
        return None

    def _write_grade(
        self,
        grade: Grade,
        cents_change: float | None,
        write_score: Callable[[Transaction], object] | None,
        txn: Transaction,
    ) -> None:
        if not txn.get(self._entry_key, QueueEntry):
            return  # the evaluator was deleted, or the turn expired
        txn.delete(self._entry_key)
        if cents_change is not None and (usage := txn.get(self._usage_key, ModelUsage)):
            usage.add_usage(0, cents_change)
            usage.last_graded_at = txn.now
            usage.throttle_count, usage.error = 0, grade.error and summarize_error(grade.error)
            txn.put(self._usage_key, usage, None)
        trace_id = bytes.fromhex(self.entry.target.trace_id)
        manifest_key = storage_keys.get_manifest_key(self.context.tenant, trace_id)
        if (manifest := txn.get(manifest_key, TurnManifest)) and not manifest.is_deleted:
            if write_score:
                write_score(txn)
            expires_at = manifest.expires_at
            if self.is_trial:
                expires_at = min(expires_at, self.entry.expires_at)
            txn.put(self._grade_key, StoredGrade(self._version, grade), expires_at)
