from msgspec import Struct
from pydantic import BaseModel, Field, SkipValidation

from turnlog.api.access import AGENT_PATH, TURN_PATH
from turnlog.api.dependencies import AgentId, ConversationId, RequestContext, TurnId
from turnlog.api.routing import Router
from turnlog.services.ingest import score_batches, scores
from turnlog.traces.formats.turn_input import BatchScore, GivenScore
from turnlog.traces.models import Score

router = Router("Feedback")


class ScoreAnswer(Struct):
    score: Score


class ScoreBatch(BaseModel):
    # The service validates each entry, so that an invalid one does not fail the request.
    scores: list[SkipValidation[BatchScore]] = Field(max_length=score_batches.MAX_BATCH_SIZE)


@router.route("POST", f"{TURN_PATH}/scores", 201)
def add_score(
    conversation_id: ConversationId, turn_id: TurnId, body: GivenScore, context: RequestContext
) -> ScoreAnswer:
    """Add a score, even before its turn arrives. An agent key cannot score as an operator."""
    return ScoreAnswer(scores.add_score(context, conversation_id, turn_id, body))


@router.route("POST", f"{AGENT_PATH}/scores")
def add_scores(
    agent_id: AgentId, body: ScoreBatch, context: RequestContext
) -> score_batches.BatchResult:
    """Add scores to many turns. `errors` lists the entries that were not stored."""
    return score_batches.add_scores(context, agent_id, body.scores)
