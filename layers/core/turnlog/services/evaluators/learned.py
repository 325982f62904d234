"""The `learned` type of evaluator."""

from dataclasses import dataclass
from functools import lru_cache
from typing import get_args

from turnlog.errors import InvalidInputError, Unavailable
from turnlog.services.analytics.turn_record import extract_search_texts
from turnlog.services.common import jobs
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.evaluators.learned_examples import get_definition, sample_subjects
from turnlog.services.evaluators.learned_training import (
    LABEL_CHECK_DELAY_SECONDS,
    StateKind,
    StoredModel,
    get_state_key,
    has_new_trainable_labels,
    load_training,
    train_evaluator,
)
from turnlog.services.grading.evaluator_types import EvaluatorType, TypeStatus
from turnlog.services.grading.records import Evaluator
from turnlog.services.grading.views import Training
from turnlog.storage.store import Store
from turnlog.storage.table import Key
from turnlog.traces.evaluation.grades import Grade, Grader, Subject, SubjectTurn
from turnlog.traces.evaluation.learned.features import ToolUsage, TurnContent, extract_features
from turnlog.traces.evaluation.learned.model import Scorer
from turnlog.traces.json_values import format_iso_time

_CACHED_GRADER_COUNT = 8  # each takes up to 4 MB


@dataclass(frozen=True)
class _LearnedGrader:
    version: str
    scorer: Scorer

    def grade(self, subject: Subject, *, explain: bool = False) -> Grade:
        features = extract_features(list(map(build_turn_content, subject)))
        return Grade(
            self.scorer.compute_score(features),
            features=self.scorer.list_top_features(features) if explain else [],
        )


class _LearnedType(EvaluatorType):
    is_trained = True

    def validate(self, context: Context, evaluator: Evaluator) -> None:
        if get_definition(evaluator).label_score == evaluator.name:
            raise InvalidInputError("label_score: an evaluator cannot learn from its own scores.")

    def load_grader(self, context: Context, evaluator: Evaluator) -> Grader | None:
        training = load_training(context, evaluator)
        if not (training and training.model_version):
            return None
        return _load_grader(
            context.store, get_state_key(context, evaluator, "model"), training.model_version
        )

    def prepare_run(self, context: Context, evaluator: Evaluator, run_id: str) -> bool:
        training = load_training(context, evaluator)
        if not training or training.run_id != run_id:
            train_evaluator(context, evaluator, sample_subjects(context, evaluator), run_id)
        return True

    def observe_scores(self, context: Context, evaluator: Evaluator, names: set[str]) -> None:
        if get_definition(evaluator).label_score in names:
            _schedule_label_check(context, evaluator)

    def load_held_out_scores(self, context: Context, evaluator: Evaluator) -> dict[int, float]:
        key = get_state_key(context, evaluator, "held_out_scores")
        return context.store.get(key, dict[int, float]) or {}

    def get_status(self, context: Context, evaluator: Evaluator) -> TypeStatus:
        if not (training := load_training(context, evaluator)):
            return TypeStatus()
        trained_at = training.trained_at
        awaits_training = not training.model_version and has_new_trainable_labels(
            context, evaluator, training
        )
        if awaits_training:  # labels also change by expiry and deletion, which schedule no check
            _schedule_label_check(context, evaluator)
        return TypeStatus(
            pending=int(awaits_training),
            error=training.error,
            agreement=training.agreement,
            training=Training(
                training.right_count,
                training.wrong_count,
                None if trained_at is None else format_iso_time(int(trained_at * 1e9)),
            ),
        )

    def delete_data(self, context: Context, evaluator: Evaluator) -> None:
        context.store.delete_all(
            [get_state_key(context, evaluator, kind) for kind in get_args(StateKind)]
        )


def _schedule_label_check(context: Context, evaluator: Evaluator) -> None:
    job = Job(context.tenant, "retrain_evaluator", f"{evaluator.id}/{evaluator.agent_id}")
    jobs.schedule_within(context, job, LABEL_CHECK_DELAY_SECONDS)


@lru_cache(_CACHED_GRADER_COUNT)
def _load_grader(store: Store, key: Key, version: str) -> _LearnedGrader:
    """Return the model `version`. The cache spares the indexer a large read in each batch."""
    stored = store.get(key, StoredModel)
    if not stored or stored.version != version:
        raise Unavailable("The evaluator's model was replaced while it was being read.")
    return _LearnedGrader(version, Scorer(stored.model))


def build_turn_content(subject_turn: SubjectTurn) -> TurnContent:
    """Return the content of `subject_turn`, as training reads it from the index."""
    turn, outcome = subject_turn.turn, subject_turn.outcome
    texts = extract_search_texts(turn)
    return TurnContent(
        texts["message"].text,
        texts["answer"].text,
        texts["tools"].text,
        texts["errors"].text,
        [ToolUsage(tool.name, tool.calls, tool.errors) for tool in outcome.tools or ()],
        [name for hit in turn.retrievals if (name := hit.document_name or hit.document_id)],
        [finding.kind for finding in outcome.findings or ()],
    )


LEARNED_TYPE = _LearnedType()
