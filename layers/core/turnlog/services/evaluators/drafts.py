"""Estimates and tries a definition before it is saved."""

from contextlib import suppress

from turnlog.errors import NotFound
from turnlog.services.common.context import Context
from turnlog.services.evaluators.management import build_evaluator
from turnlog.services.evaluators.selection import SubjectSelection, query_subjects
from turnlog.services.grading.evaluator_types import get_evaluator_type
from turnlog.services.grading.records import Evaluator, Target
from turnlog.services.grading.subjects import load_subject
from turnlog.services.grading.views import EvaluatorEstimate, EvaluatorTrial, TrialResult
from turnlog.traces.evaluation.definitions import Definition
from turnlog.traces.models import PREVIEW_CHARACTERS

_DRAFT_NAME = "draft"
_TRIAL_SIZE = 5
_ESTIMATE_SAMPLE_SIZE = 10
_RATE_WINDOW_DAYS = 7


def estimate_draft(context: Context, agent_id: str, definition: Definition) -> EvaluatorEstimate:
    draft, now = build_evaluator(context, agent_id, _DRAFT_NAME, definition), context.store.now()

    def estimate_volume(selection: SubjectSelection) -> EvaluatorEstimate:
        since_ns = selection.query.bind(int((now - _RATE_WINDOW_DAYS * 86_400) * 1e9))
        ((stored_count, recent_count, first_ns),) = selection.query.run(f"""
            SELECT count(*), count(*) FILTER (start_ns >= {since_ns}), min(start_ns)
            FROM {selection.subjects_sql}""")
        age_days = (now - (first_ns or 0) / 1e9) / 86_400
        rate = recent_count / min(max(age_days, 1), _RATE_WINDOW_DAYS)
        return EvaluatorEstimate(stored_count, round(rate, 1))

    base = query_subjects(context, draft, estimate_volume)
    sample = _list_newest_targets(context, draft, _ESTIMATE_SAMPLE_SIZE)
    return get_evaluator_type(definition.type).estimate(context, draft, sample, base)


def start_trial(context: Context, agent_id: str, definition: Definition) -> EvaluatorTrial:
    draft = build_evaluator(context, agent_id, _DRAFT_NAME, definition)
    evaluator_type = get_evaluator_type(definition.type)
    targets = _list_newest_targets(context, draft, _TRIAL_SIZE)
    if (grader := evaluator_type.load_grader(context, draft)) is None:
        return evaluator_type.start_trial(context, draft, targets)
    results = []
    for target in targets:
        with suppress(NotFound):
            subject = load_subject(context, target, definition.scope)
            grade, turn = grader.grade(subject, explain=True), subject[-1].turn
            message = turn.user_message and turn.user_message[:PREVIEW_CHARACTERS]
            labels = turn.conversation_id, turn.id, message, turn.answer_preview
            results.append(TrialResult(*labels, value=grade.value, reason=grade.reason))
    return EvaluatorTrial(None, "done", results)


def _list_newest_targets(context: Context, draft: Evaluator, limit: int) -> list[Target]:
    def run_query(selection: SubjectSelection) -> list[Target]:
        rows = selection.query.run(f"""
            SELECT conversation_id, trace_id FROM {selection.subjects_sql}
            ORDER BY start_ns DESC, trace_id DESC LIMIT {limit}""")
        return [Target(*row) for row in rows]

    return query_subjects(context, draft, run_query)
