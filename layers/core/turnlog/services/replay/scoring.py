"""Grades a replayed turn with the evaluators listed in its `min_scores` check."""

from turnlog.errors import InvalidInputError
from turnlog.services.common.context import Context
from turnlog.services.grading.evaluator_types import get_evaluator_type
from turnlog.services.grading.records import Evaluator, Target, load_evaluators
from turnlog.services.grading.subjects import load_subject
from turnlog.traces.evaluation.grades import Grade
from turnlog.traces.replay.checks import MIN_SCORES, Checks, list_score_names
from turnlog.traces.replay.outcomes import Outcome


def require_evaluators(context: Context, agent_id: str, checks: Checks) -> None:
    """Raise `InvalidInputError` if `checks` references an evaluator not defined for `agent_id`."""
    if names := list_score_names(checks):
        for name in sorted(set(names) - load_evaluators(context, agent_id).keys()):
            raise InvalidInputError(f"checks.{MIN_SCORES}: {_describe_unknown(name)}.")


def _describe_unknown(name: str) -> str:
    return f"the agent has no evaluator named {name}"


def add_scores(
    context: Context, agent_id: str, target: Target, checks: Checks, outcome: Outcome
) -> bool:
    """Add the scores that `checks` requires to `outcome`. Return False if any score is pending."""
    names = [name for name in list_score_names(checks) if name not in outcome.scores]
    evaluators = load_evaluators(context, agent_id) if names else {}
    is_complete = True
    for name in names:
        if name not in evaluators:
            outcome.score_errors[name] = _describe_unknown(name)
        elif (grade := _get_grade(context, evaluators[name], target)) is None:
            outcome.score_errors[name] = f"the evaluator {name} did not answer in time"
            is_complete = False
        elif grade.value is None:
            cause = (grade.error or grade.reason or "no reason given").rstrip(".")
            outcome.score_errors[name] = f"the evaluator {name} gave no score: {cause}"
        else:
            outcome.scores[name] = grade.value
            outcome.score_errors.pop(name, None)
    return is_complete


def _get_grade(context: Context, evaluator: Evaluator, target: Target) -> Grade | None:
    evaluator_type = get_evaluator_type(evaluator.definition.type)
    if not evaluator_type.is_local:
        if (grade := evaluator_type.get_grade(context, evaluator, target)) is None:
            evaluator_type.enqueue(context, evaluator, [target], is_live=False)
        return grade
    if (grader := evaluator_type.load_grader(context, evaluator)) is None:
        error = evaluator_type.get_status(context, evaluator).error
        return Grade(None, error=error or "it is not trained yet")
    return grader.grade(load_subject(context, target, evaluator.definition.scope))
