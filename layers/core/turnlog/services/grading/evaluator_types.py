"""The interface that each type of evaluator implements."""

from collections.abc import Sequence
from pkgutil import resolve_name

from msgspec import Struct

from turnlog.errors import InvalidInputError, NotFound
from turnlog.services.common.context import Context
from turnlog.services.grading.records import Evaluator, Target
from turnlog.services.grading.views import (
    EvaluatorEstimate,
    EvaluatorTemplate,
    EvaluatorTrial,
    Spend,
    Training,
)
from turnlog.traces.evaluation.agreement import Agreement
from turnlog.traces.evaluation.definitions import EvaluatorTypeName
from turnlog.traces.evaluation.grades import Grade, Grader

# "module:instance" under `turnlog.services`, so that a process imports only the types it uses.
_IMPLEMENTATIONS: dict[EvaluatorTypeName, str] = {
    "rule": "evaluators.rule:RULE_TYPE",
    "learned": "evaluators.learned:LEARNED_TYPE",
    "llm": "evaluators.llm:LLM_TYPE",
}


class TypeStatus(Struct, kw_only=True):
    pending: int = 0  # subjects in the type's own queue
    last_stored_at: float = 0  # when it last stored a score, which the index may not have yet
    error: str | None = None
    agreement: Agreement | None = None  # used only if the type `is_trained`
    spend: Spend | None = None
    training: Training | None = None


class EvaluatorType:
    """A local type implements `load_grader`, and any other `enqueue` and `get_grade`."""

    # The indexer computes its scores, and they are stored only in the index.
    is_local = True
    # Saving it starts a run, and its agreement comes from cross-validation.
    is_trained = False

    def validate(self, context: Context, evaluator: Evaluator) -> None:
        """Raise `InvalidInputError`, naming the field, if `evaluator` cannot be saved."""

    def load_grader(self, context: Context, evaluator: Evaluator) -> Grader | None:
        """Return None while `evaluator` can give no scores. It is called once per index batch."""
        return None

    def prepare_run(self, context: Context, evaluator: Evaluator, run_id: str) -> bool:
        """Return True once the run `run_id` may grade. The index worker polls this until then."""
        return True

    def observe_scores(self, context: Context, evaluator: Evaluator, names: set[str]) -> None:
        """React to an indexed batch whose turns have the scores `names`."""

    def load_held_out_scores(self, context: Context, evaluator: Evaluator) -> dict[int, float]:
        """Return the cross-validated score of each subject used in training, by its index key."""
        return {}

    def enqueue(
        self, context: Context, evaluator: Evaluator, targets: Sequence[Target], *, is_live: bool
    ) -> None:
        """Durably request scores for `targets`. A target may be passed more than once.

        The indexer passes every finished subject that matches the filter and has no current score,
        with `is_live`, and the type samples them. Runs and replays need a score for each target.
        """
        raise NotImplementedError

    def get_grade(self, context: Context, evaluator: Evaluator, target: Target) -> Grade | None:
        """Return the stored result of `enqueue` for `target`, or None if there is none yet."""
        return None

    def get_status(self, context: Context, evaluator: Evaluator) -> TypeStatus:
        return TypeStatus()

    def delete_data(self, context: Context, evaluator: Evaluator) -> None:
        """Delete what the type stores for the deleted `evaluator`. The index worker calls this."""

    def estimate(
        self, context: Context, draft: Evaluator, sample: Sequence[Target], base: EvaluatorEstimate
    ) -> EvaluatorEstimate:
        """Add the model usage of the unsaved `draft` to `base`, from the subjects of `sample`."""
        return base

    def start_trial(
        self, context: Context, draft: Evaluator, targets: Sequence[Target]
    ) -> EvaluatorTrial:
        """Grade `targets` with the unsaved `draft`, and write no scores."""
        raise InvalidInputError(f"type: a {draft.definition.type} evaluator must be saved to run.")

    def get_trial(self, context: Context, agent_id: str, trial_id: str) -> EvaluatorTrial:
        raise NotFound("No such trial.")

    def list_templates(self) -> list[EvaluatorTemplate]:
        return []


def get_evaluator_type(name: EvaluatorTypeName) -> EvaluatorType:
    evaluator_type: EvaluatorType = resolve_name(f"turnlog.services.{_IMPLEMENTATIONS[name]}")
    return evaluator_type
