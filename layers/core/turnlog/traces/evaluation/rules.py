"""Grades a subject with replay's checks: 1 if all of them pass, and 0 if any fails."""

from msgspec.structs import replace

from turnlog.traces.evaluation.grades import Grade, Subject, SubjectTurn
from turnlog.traces.replay.checks import CHECK_KINDS, Checks, Verdict, iter_checks
from turnlog.traces.replay.outcomes import Outcome

# A conversation passes these if any turn does, and the other checks if every turn does.
_ANY_TURN_CHECKS = frozenset(
    ("contains", "matches", "calls", "documents", "follows", "min_documents", "min_sources")
)
_ANSWER_FINDINGS = ("unsourced_value", "conflicting_sources")


class RuleGrader:
    def __init__(self, checks: Checks, version: str) -> None:
        self._checks, self.version = list(iter_checks(checks)), version

    def grade(self, subject: Subject, *, explain: bool = False) -> Grade:
        outcomes = list(map(_get_known_outcome, subject))
        verdicts = [_evaluate_check(name, value, outcomes) for name, value in self._checks]
        results = {passed for passed, _ in verdicts}
        overall = False if False in results else None if None in results else True
        reason = "; ".join(dict.fromkeys(text for passed, text in verdicts if passed is overall))
        return Grade(
            None if overall is None else float(overall), f"{reason[0].upper()}{reason[1:]}."
        )


def _get_known_outcome(subject_turn: SubjectTurn) -> Outcome:
    """Return the outcome of `subject_turn`, with `documents` None if no content was recorded."""
    outcome = subject_turn.outcome
    has_content = outcome.answer or outcome.documents or subject_turn.turn.user_message
    return outcome if has_content else replace(outcome, documents=None)


def _evaluate_check(name: str, value: str | float, outcomes: list[Outcome]) -> Verdict:
    """Return whether check `name` with `value` passes on `outcomes`, and the deciding
    observation.
    """
    if name == "max_cost_cents" and len(outcomes) > 1:
        outcomes = [_sum_costs(outcomes)]
    kind, deciding_result = CHECK_KINDS[name], name in _ANY_TURN_CHECKS
    verdict: Verdict | None = None
    for outcome in outcomes:
        if name == "not_findings" and value in _ANSWER_FINDINGS and not outcome.answer:
            is_true, observation = None, "the turn recorded no answer"
        else:
            is_true, observation = kind.predicate(outcome, value)
        passed = None if is_true is None else is_true == kind.expected
        if passed is deciding_result:
            return passed, observation
        if verdict is None or passed is None:
            verdict = passed, observation
    assert verdict
    return verdict


def _sum_costs(outcomes: list[Outcome]) -> Outcome:
    costs = [outcome.cost_cents for outcome in outcomes if outcome.cost_cents is not None]
    is_partial = len(costs) < len(outcomes) or any(outcome.is_incomplete for outcome in outcomes)
    return Outcome(cost_cents=sum(costs) if costs else None, steps_truncated=is_partial)
