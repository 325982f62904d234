from typing import Annotated, Any, Literal

from fastapi import Query
from msgspec import Struct
from pydantic import Field

from turnlog.api.access import AGENT_PATH, EVALUATOR, TURN_PATH
from turnlog.api.dependencies import (
    AgentId,
    ConversationId,
    IndexRequestSlot,
    ItemId,
    RequestContext,
    Scrub,
    TurnId,
)
from turnlog.api.fields import Body
from turnlog.api.routing import Router
from turnlog.services.evaluators import drafts, management, reports, runs
from turnlog.services.grading import views
from turnlog.services.grading.evaluator_types import get_evaluator_type
from turnlog.services.grading.records import find_evaluator
from turnlog.traces.evaluation.definitions import Definition, parse_definition

router = Router("Evaluators")

TurnLimit = Annotated[int, Query(ge=1, le=200)]


class DefinitionRequest(Body):
    """An evaluator's definition. A field of another type must be absent or null."""

    type: Literal["rule", "llm", "learned"]
    scope: Literal["turn", "conversation"] | None = Field(None, description="Default: `turn`.")
    filter: dict[str, Any] | None = Field(None, description="The filters of a search.")
    checks: dict[str, Any] | None = Field(None, description="`rule`: the checks of a replay.")
    instructions: str | None = Field(
        None, max_length=10_000, description="`llm`: the question that the model answers."
    )
    sample_rate: float | None = Field(
        None, ge=0, le=1, strict=True, description="`llm`: the share of live traffic to grade."
    )
    daily_limit: int | None = Field(
        None, ge=0, le=10**7, strict=True, description="`llm`: model calls per UTC day."
    )
    daily_budget_cents: float | None = Field(
        None, ge=0, le=1e9, strict=True, description="`llm`: spend per UTC day."
    )
    label_score: str | None = Field(
        None, max_length=200, description="`learned`: the score to learn from. Default: `verdict`."
    )

    def to_definition(self) -> Definition:
        fields = set(DefinitionRequest.model_fields)
        return parse_definition(self.model_dump(include=fields, exclude_none=True))


class EvaluatorRequest(DefinitionRequest):
    revision: int | None = Field(
        None, description="409 unless the evaluator is at this revision. 0 means that it is new."
    )


class RunRequest(Body):
    filter: dict[str, Any] | None = Field(None, description="Narrows the evaluator's own filter.")
    limit: int | None = Field(
        None, ge=1, le=10**9, strict=True, description="How many of the newest matches."
    )


class EvaluatorAnswer(Struct):
    evaluator: views.EvaluatorView


class EvaluatorList(Struct):
    evaluators: list[views.EvaluatorView]
    next_cursor: None = None


class EvaluatorTrialAnswer(Struct):
    trial: views.EvaluatorTrial


class EvaluatorEstimateAnswer(Struct):
    estimate: views.EvaluatorEstimate


class EvaluatorTemplateList(Struct):
    templates: list[views.EvaluatorTemplate]


class EvaluationList(Struct):
    evaluations: list[views.Evaluation]


@router.route("GET", f"{AGENT_PATH}/evaluators")
def list_evaluators(
    agent_id: AgentId, context: RequestContext, _slot: IndexRequestSlot
) -> EvaluatorList:
    return EvaluatorList(reports.list_views(context, agent_id))


@router.route("GET", EVALUATOR)
def get_evaluator(
    agent_id: AgentId, name: str, context: RequestContext, _slot: IndexRequestSlot
) -> EvaluatorAnswer:
    return EvaluatorAnswer(reports.build_view(context, find_evaluator(context, agent_id, name)))


@router.route("PUT", EVALUATOR)
def put_evaluator(
    agent_id: AgentId,
    name: str,
    body: EvaluatorRequest,
    context: RequestContext,
    _slot: IndexRequestSlot,
) -> EvaluatorAnswer:
    """Save an evaluator, which grades new turns. A learned one also starts a run."""
    evaluator = management.save_evaluator(
        context, agent_id, name, body.to_definition(), body.revision
    )
    return EvaluatorAnswer(reports.build_view(context, evaluator))


@router.route("DELETE", EVALUATOR, 204)
def delete_evaluator(
    agent_id: AgentId, name: str, context: RequestContext, revision: int | None = None
) -> None:
    """Delete an evaluator and its derived scores. Returns 409 if `revision` is stale."""
    management.delete_evaluator(context, agent_id, name, revision)


@router.route("POST", f"{EVALUATOR}/runs", 202)
def start_evaluator_run(
    agent_id: AgentId,
    name: str,
    context: RequestContext,
    _slot: IndexRequestSlot,
    body: RunRequest | None = None,
) -> EvaluatorAnswer:
    """Grade stored turns. A learned evaluator is trained again first."""
    body = body or RunRequest()
    evaluator = runs.start_run(context, agent_id, name, body.filter or {}, body.limit)
    return EvaluatorAnswer(reports.build_view(context, evaluator, min_pending=1))


@router.route("GET", f"{EVALUATOR}/disagreements")
def list_disagreements(
    agent_id: AgentId,
    name: str,
    context: RequestContext,
    _slot: IndexRequestSlot,
    limit: TurnLimit = 50,
    scrub: Scrub = False,
) -> views.LabelledTurns:
    """List the turns whose score contradicts the operators' verdict, largest difference first."""
    evaluator = find_evaluator(context, agent_id, name)
    return reports.list_disagreements(context, evaluator, limit, scrub=scrub)


@router.route("GET", f"{EVALUATOR}/review-queue")
def list_review_queue(
    agent_id: AgentId,
    name: str,
    context: RequestContext,
    _slot: IndexRequestSlot,
    limit: TurnLimit = 50,
    scrub: Scrub = False,
) -> views.LabelledTurns:
    """List the turns without a verdict, starting with those whose label would help most."""
    evaluator = find_evaluator(context, agent_id, name)
    return reports.list_review_queue(context, evaluator, limit, scrub=scrub)


@router.route("POST", f"{AGENT_PATH}/evaluator-estimate")
def estimate_evaluator(
    agent_id: AgentId, body: DefinitionRequest, context: RequestContext, _slot: IndexRequestSlot
) -> EvaluatorEstimateAnswer:
    """Estimate the volume and cost of a definition, without saving it."""
    return EvaluatorEstimateAnswer(drafts.estimate_draft(context, agent_id, body.to_definition()))


@router.route("POST", f"{AGENT_PATH}/evaluator-trials", 202)
def start_evaluator_trial(
    agent_id: AgentId, body: DefinitionRequest, context: RequestContext, _slot: IndexRequestSlot
) -> EvaluatorTrialAnswer:
    """Try a rule or LLM definition on the five newest matches, without saving it or any score."""
    return EvaluatorTrialAnswer(drafts.start_trial(context, agent_id, body.to_definition()))


@router.route("GET", f"{AGENT_PATH}/evaluator-trials/{{id}}")
def get_evaluator_trial(
    agent_id: AgentId, trial_id: ItemId, context: RequestContext
) -> EvaluatorTrialAnswer:
    return EvaluatorTrialAnswer(get_evaluator_type("llm").get_trial(context, agent_id, trial_id))


@router.route("GET", "/evaluator-templates")
def list_evaluator_templates() -> EvaluatorTemplateList:
    """List ready-made definitions of LLM evaluators."""
    return EvaluatorTemplateList(get_evaluator_type("llm").list_templates())


@router.route("GET", f"{TURN_PATH}/evaluations")
def list_evaluations(
    conversation_id: ConversationId,
    turn_id: TurnId,
    context: RequestContext,
    _slot: IndexRequestSlot,
    scrub: Scrub = False,
) -> EvaluationList:
    """List the evaluators' scores of a turn, with their reasons or features."""
    return EvaluationList(reports.list_evaluations(context, conversation_id, turn_id, scrub=scrub))
