"""The API models of evaluators."""

from typing import Any, Literal

from msgspec import Struct

from turnlog.traces.evaluation.agreement import Agreement
from turnlog.traces.evaluation.definitions import EvaluatorTypeName, Scope
from turnlog.traces.evaluation.grades import Feature


class Spend(Struct):
    """Model usage. A cost is null if the model has no price."""

    calls_today: int = 0
    cents_today: float | None = 0
    calls_total: int = 0
    cents_total: float | None = 0


class Training(Struct):
    """The labels that a learned evaluator was last trained on."""

    right_count: int
    wrong_count: int
    trained_at: str | None  # null if they were too few


class Coverage(Struct):
    """Counts of turns, or with conversation scope of conversations, that match the filter."""

    scored: int
    total: int
    mean: float | None  # of the scores


class EvaluatorView(Struct, kw_only=True):
    """An evaluator's definition and state. The fields of other types are null."""

    name: str
    type: EvaluatorTypeName
    scope: Scope
    filter: dict[str, Any]
    checks: dict[str, Any] | None = None
    instructions: str | None = None
    sample_rate: float | None = None
    daily_limit: int | None = None
    daily_budget_cents: float | None = None
    label_score: str | None = None
    version: str
    revision: int
    updated_at: str
    pending: int
    error: str | None
    agreement: Agreement | None
    coverage: Coverage
    spend: Spend | None
    training: Training | None


class LabelledTurn(Struct):
    """A turn with an evaluator's `score`, and the operators' `verdict` on its subject."""

    conversation_id: str
    turn_id: str
    created_at: str
    user_message: str | None
    answer_preview: str | None
    score: float | None
    verdict: Literal["right", "wrong"] | None


class LabelledTurns(Struct):
    turns: list[LabelledTurn]
    total: int


class Evaluation(Struct):
    """An evaluator's result for one turn."""

    name: str
    type: EvaluatorTypeName
    scope: Scope
    version: str
    value: float | None
    reason: str | None
    features: list[Feature]
    step_ids: list[str]
    error: str | None


class TrialResult(Struct):
    conversation_id: str
    turn_id: str
    user_message: str | None
    answer_preview: str | None
    status: Literal["pending", "done"] = "done"
    value: float | None = None
    reason: str | None = None
    step_ids: list[str] = []
    error: str | None = None


class EvaluatorTrial(Struct):
    """The results of an unsaved definition. Poll it by `id` while its `status` is `running`."""

    id: str | None  # null if it finished within the request
    status: Literal["running", "done"]
    results: list[TrialResult]


class EvaluatorEstimate(Struct):
    """The expected usage of a definition. A cost is null if the model has no price."""

    stored_count: int  # the subjects that a run would grade
    subjects_per_day: float  # recent traffic that matches the filter, before sampling
    model: str | None = None
    tokens_per_subject: int = 0
    cents_per_subject: float | None = 0
    cents_per_day: float | None = 0
    run_cents: float | None = 0


class EvaluatorTemplate(Struct):
    name: str
    title: str
    instructions: str
    scope: Scope
