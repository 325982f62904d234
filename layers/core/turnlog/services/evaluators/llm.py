"""LLM evaluators: sampling, status, estimates and trials. `llm_job` calls the model."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from msgspec.structs import replace

from turnlog import ids
from turnlog.errors import Conflict, InvalidInputError, NotFound
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.evaluators import llm_queue
from turnlog.services.evaluators.llm_prompts import get_llm_definition, load_prompt
from turnlog.services.evaluators.llm_queue import (
    Priority,
    QueueEntry,
    QueueHead,
    StoredGrade,
    Trial,
)
from turnlog.services.evaluators.llm_usage import (
    ESTIMATED_OUTPUT_TOKENS,
    NO_MODEL_MESSAGE,
    NO_PRICE_MESSAGE,
    ModelUsage,
    compute_call_cents,
)
from turnlog.services.grading.evaluator_types import EvaluatorType, TypeStatus
from turnlog.services.grading.records import Evaluator, Target
from turnlog.services.grading.views import (
    EvaluatorEstimate,
    EvaluatorTemplate,
    EvaluatorTrial,
    TrialResult,
)
from turnlog.services.turn_store.details import find_turn, get_turn
from turnlog.services.turn_store.reader import StoredTurn, load_turns
from turnlog.traces.analysis.scores import collect_scores
from turnlog.traces.evaluation.grades import Grade
from turnlog.traces.evaluation.judge.templates import TEMPLATES
from turnlog.traces.models import ANSWER_PREVIEW_CHARACTERS, PREVIEW_CHARACTERS
from turnlog.traces.pricing.costs import round_cents

_TRIAL_TTL_SECONDS = 3600
_DAILY_TRIAL_CALLS = 200


class LlmType(EvaluatorType):
    is_local = False

    def validate(self, context: Context, evaluator: Evaluator) -> None:
        if (
            context.deployment.settings.llm_model
            and get_llm_definition(evaluator).daily_budget_cents is not None
            and compute_call_cents(context, evaluator.agent_id, 1) is None
        ):
            raise InvalidInputError(NO_PRICE_MESSAGE)

    def enqueue(
        self, context: Context, evaluator: Evaluator, targets: Sequence[Target], *, is_live: bool
    ) -> None:
        if not context.deployment.settings.llm_model:
            return
        if is_live:
            targets = [target for target in targets if _is_sampled(evaluator, target)]
        by_trace_id = {bytes.fromhex(target.trace_id): target for target in targets}
        grade_keys = {t: llm_queue.get_grade_key(context, evaluator.id, t) for t in targets}
        grades = context.store.get_many(list(grade_keys.values()), StoredGrade)
        version, entries = llm_queue.get_score_version(context, evaluator), []
        for turn in load_turns(context, list(by_trace_id)):
            target, priority = by_trace_id[turn.trace_id], _get_priority(turn, is_live=is_live)
            # A rebuild or a new score also sends an old turn through the indexer.
            if is_live and turn.manifest.updated_at < evaluator.updated_at:
                continue
            stored = grades.get(grade_keys[target])
            if not stored or llm_queue.needs_regrading(stored, version, priority):
                entries.append(QueueEntry(target, priority, turn.manifest.expires_at))
        head = QueueHead(evaluator.agent_id, evaluator.name, context.get_retention_expiry())
        llm_queue.add_entries(context, evaluator.id, head, entries)

    def get_grade(self, context: Context, evaluator: Evaluator, target: Target) -> Grade | None:
        stored = context.store.get(
            llm_queue.get_grade_key(context, evaluator.id, target), StoredGrade
        )
        if not stored:
            has_model = context.deployment.settings.llm_model
            return None if has_model else Grade(None, error=NO_MODEL_MESSAGE)
        if stored.grade.value is not None:
            turn = find_turn(context, target.conversation_id, target.trace_id)
            for score in collect_scores(turn.get_delta_spans()):
                if (score.source, score.name) == ("evaluator", evaluator.name):
                    stored.grade.reason = score.comment
        return stored.grade

    def get_status(self, context: Context, evaluator: Evaluator) -> TypeStatus:
        store, tenant = context.store, context.tenant
        queued_count = store.count(storage_keys.get_judge_entries_range(tenant, evaluator.id))
        usage = store.get(storage_keys.get_judge_usage_key(tenant, evaluator.id), ModelUsage)
        usage = (usage or ModelUsage()).advance_day(store.now())
        is_priced = compute_call_cents(context, evaluator.agent_id, 1) is not None
        budget_error = usage.get_budget_error(
            get_llm_definition(evaluator), usage.last_call_cents if is_priced else None
        )
        has_model = context.deployment.settings.llm_model
        return TypeStatus(
            pending=queued_count,
            last_stored_at=usage.last_graded_at,
            error=(budget_error or usage.error) if has_model else NO_MODEL_MESSAGE,
            spend=usage.build_spend(is_priced=is_priced),
        )

    def delete_data(self, context: Context, evaluator: Evaluator) -> None:
        llm_queue.delete_queue(context, evaluator.id)

    def estimate(
        self, context: Context, draft: Evaluator, sample: Sequence[Target], base: EvaluatorEstimate
    ) -> EvaluatorEstimate:
        definition, token_counts = get_llm_definition(draft), []
        for target in sample:
            with suppress(NotFound):
                token_counts.append(load_prompt(context, draft, target)[0].estimate_tokens())
        estimate = replace(base, model=context.deployment.settings.llm_model)
        cents = None
        if token_counts:
            input_tokens = round(fmean(token_counts))
            estimate.tokens_per_subject = input_tokens + ESTIMATED_OUTPUT_TOKENS
            cents = compute_call_cents(context, draft.agent_id, input_tokens)
        if cents is None:
            return replace(estimate, cents_per_subject=None, cents_per_day=None, run_cents=None)
        daily_calls = min(base.subjects_per_day * definition.sample_rate, definition.daily_limit)
        daily_cents = daily_calls * cents
        if definition.daily_budget_cents is not None:
            daily_cents = min(daily_cents, definition.daily_budget_cents)
        return replace(
            estimate,
            cents_per_subject=round_cents(cents),
            cents_per_day=round_cents(daily_cents),
            run_cents=round_cents(cents * base.stored_count),
        )

    def start_trial(
        self, context: Context, draft: Evaluator, targets: Sequence[Target]
    ) -> EvaluatorTrial:
        if not context.deployment.settings.llm_model:
            raise Conflict(NO_MODEL_MESSAGE)
        if not targets:
            return EvaluatorTrial(None, "done", [])
        definition = replace(
            get_llm_definition(draft), daily_limit=_DAILY_TRIAL_CALLS, daily_budget_cents=None
        )
        draft = replace(draft, id=secrets.token_hex(12), definition=definition)
        expires_at = int(context.store.now()) + _TRIAL_TTL_SECONDS
        head = QueueHead(draft.agent_id, draft.name, expires_at, Trial(draft, list(targets)))
        entries = [QueueEntry(target, Priority.INTERACTIVE, expires_at) for target in targets]
        llm_queue.add_entries(context, draft.id, head, entries)
        return self.get_trial(context, draft.agent_id, draft.id)

    def get_trial(self, context: Context, agent_id: str, trial_id: str) -> EvaluatorTrial:
        head = llm_queue.load_head(context, trial_id)
        if not head or not head.trial or head.agent_id != agent_id:
            raise NotFound("No such trial.")
        results = []
        for target in head.trial.targets:
            with suppress(NotFound):
                results.append(_build_trial_result(context, trial_id, target))
        is_running = head.has_job and any(result.status == "pending" for result in results)
        return EvaluatorTrial(trial_id, "running" if is_running else "done", results)

    def list_templates(self) -> list[EvaluatorTemplate]:
        return [
            EvaluatorTemplate(name, title, instructions, scope)
            for name, title, scope, instructions in TEMPLATES
        ]


def _is_sampled(evaluator: Evaluator, target: Target) -> bool:
    """Sample by a hash of the subject's id, so that a higher rate includes a lower one's sample."""
    definition = get_llm_definition(evaluator)
    subject_id = target.trace_id if definition.scope == "turn" else target.conversation_id
    fraction = int(storage_keys.hash_text(f"sample/{subject_id}")[:12], 16) / 16**12
    return fraction < definition.sample_rate and evaluator.agent_id != ids.DOCTOR_AGENT


def _get_priority(turn: StoredTurn, *, is_live: bool) -> Priority:
    if is_live:
        return Priority.LIVE
    # A replay's turn is the only kind that has no index partition.
    return Priority.RUN if turn.manifest.feed.index_partitions else Priority.INTERACTIVE


def _build_trial_result(context: Context, trial_id: str, target: Target) -> TrialResult:
    turn = get_turn(context, target.conversation_id, target.trace_id)
    result = TrialResult(
        target.conversation_id,
        turn.id,
        turn.user_message and turn.user_message[:PREVIEW_CHARACTERS],
        turn.assistant_response and turn.assistant_response[:ANSWER_PREVIEW_CHARACTERS],
        "pending",
    )
    if stored := context.store.get(llm_queue.get_grade_key(context, trial_id, target), StoredGrade):
        grade = stored.grade
        result.status, result.value, result.error = "done", grade.value, grade.error
        result.reason, result.step_ids = grade.reason, grade.step_ids
    return result


LLM_TYPE = LlmType()
