from typing import Annotated

from fastapi import Query, Response
from msgspec import Struct

from turnlog.api.access import TURN_PATH
from turnlog.api.dependencies import ConversationId, RequestContext, TurnId
from turnlog.api.routing import NO_STORE_HEADERS, Router, build_json_response
from turnlog.errors import NotFound
from turnlog.services.explain import explanations

router = Router("Explanations")


class ExplanationAnswer(Struct):
    explanation: explanations.Explanation


@router.route(
    "POST",
    f"{TURN_PATH}/explanation",
    202,
    response_type=ExplanationAnswer,
    responses={200: {"description": "This version of the turn has been explained already"}},
)
def explain_turn(
    conversation_id: ConversationId, turn_id: TurnId, context: RequestContext
) -> Response:
    """Start generating an explanation. Poll with GET until `status` is not `pending`."""
    explanation = explanations.request_explanation(context, conversation_id, turn_id)
    return build_json_response(
        ExplanationAnswer(explanation), 202 if explanation.status == "pending" else 200
    )


@router.route(
    "GET",
    f"{TURN_PATH}/explanation",
    response_type=ExplanationAnswer,
    responses={204: {"description": "There is none, and `optional` was set"}},
)
def get_explanation(
    conversation_id: ConversationId,
    turn_id: TurnId,
    context: RequestContext,
    optional: Annotated[bool, Query(description="Answer 204, not 404, if there is none.")] = False,
) -> Response:
    """Return the explanation. 404 if none was requested, or the turn or guardrails changed
    since.
    """
    if explanation := explanations.get_explanation(context, conversation_id, turn_id):
        return build_json_response(ExplanationAnswer(explanation))
    if optional:
        return Response(status_code=204, headers=NO_STORE_HEADERS)
    raise NotFound("The turn, as it now stands, has not been explained.")
