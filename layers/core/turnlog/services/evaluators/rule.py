"""The rule evaluator type."""

from turnlog.errors import InvalidInputError
from turnlog.services.common.context import Context
from turnlog.services.grading.evaluator_types import EvaluatorType
from turnlog.services.grading.records import Evaluator
from turnlog.traces.evaluation.definitions import RuleDefinition
from turnlog.traces.evaluation.rules import RuleGrader
from turnlog.traces.replay.checks import MIN_SCORES, iter_checks, read_checks


class RuleType(EvaluatorType):
    def validate(self, context: Context, evaluator: Evaluator) -> None:
        assert isinstance(evaluator.definition, RuleDefinition)
        checks = read_checks(evaluator.definition.checks)
        if MIN_SCORES in checks:
            raise InvalidInputError(f"checks.{MIN_SCORES}: only a replay takes this check.")
        if not any(iter_checks(checks)):
            raise InvalidInputError("checks: a rule evaluator needs at least one check.")

    def load_grader(self, context: Context, evaluator: Evaluator) -> RuleGrader:
        assert isinstance(evaluator.definition, RuleDefinition)
        return RuleGrader(read_checks(evaluator.definition.checks), evaluator.version)


RULE_TYPE = RuleType()
