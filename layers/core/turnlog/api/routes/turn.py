from itertools import chain
from typing import Annotated, Literal

from anyio.to_thread import run_sync
from fastapi import Path, Query, Response
from fastapi.responses import StreamingResponse
from msgspec import Struct

from turnlog.api.access import TURN_PATH
from turnlog.api.dependencies import ConversationId, RequestContext, Scrub, TurnId
from turnlog.api.routing import NO_STORE_HEADERS, Router, build_json_response
from turnlog.batching import coalesce_chunks
from turnlog.services.conversations import outlines
from turnlog.services.conversations import steps as step_reading
from turnlog.services.findings import sources
from turnlog.services.redaction import turns
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.turn_store import details
from turnlog.traces.models import Turn
from turnlog.traces.sources.models import Sources
from turnlog.traces.views.step_view import StepView

router = Router("Debug log")

_MAX_INLINE_BYTES = 100_000  # reading this inline costs about as much as a thread switch


class TurnAnswer(Struct):
    turn: Turn


@router.route("GET", TURN_PATH, response_type=(TurnAnswer, outlines.OutlineAnswer))
async def get_turn(
    conversation_id: ConversationId,
    turn_id: TurnId,
    context: RequestContext,
    scrub: Scrub = False,
    steps: Annotated[
        Literal["full", "outline", "none"],
        Query(description="`outline` replaces each step's payloads with a preview."),
    ] = "full",
    markdown: Annotated[
        bool, Query(description="With an outline, also render the message and the answer.")
    ] = False,
) -> Response:
    """Return a turn with full steps, outline steps or none, as `steps` selects."""
    reader, turn, index = details.locate_turn(context, conversation_id, turn_id)

    def build_response() -> Response:
        if steps != "full":
            abridged_turn = outlines.build_delta_turn(reader, turn, index, scrub=scrub)
            if steps == "outline":
                return build_json_response(
                    outlines.build_outline_response(abridged_turn, turn, with_markdown=markdown)
                )
            abridged_turn.steps = []
            return build_json_response(TurnAnswer(abridged_turn))
        scrubber = load_conversation_scrubber(context, reader.conversation) if scrub else None
        chunks = chain(
            [b'{"turn":'], turns.iter_exported_json(reader, turn, index, scrubber), [b"}"]
        )
        if turn.is_long:
            return StreamingResponse(
                coalesce_chunks(chunks), 200, NO_STORE_HEADERS, "application/json"
            )
        return Response(b"".join(chunks), 200, NO_STORE_HEADERS, "application/json")

    runs_inline = (
        not (scrub or markdown or turn.is_long) and turn.get_size_bytes() < _MAX_INLINE_BYTES
    )
    return build_response() if runs_inline else await run_sync(build_response)


@router.route("GET", f"{TURN_PATH}/steps")
def search_steps(
    conversation_id: ConversationId,
    turn_id: TurnId,
    context: RequestContext,
    q: Annotated[str, Query(max_length=500, description="Words to find, in any case.")] = "",
    scrub: Scrub = False,
) -> step_reading.StepMatches:
    """Return the steps whose payloads contain `q`, each with an excerpt."""
    return step_reading.search_turn(context, conversation_id, turn_id, q, scrub=scrub)


@router.route(
    "GET", f"{TURN_PATH}/steps/{{stepId}}", response_type=(step_reading.StepAnswer, StepView)
)
def get_step(
    conversation_id: ConversationId,
    turn_id: TurnId,
    step_id: Annotated[str, Path(alias="stepId")],
    context: RequestContext,
    scrub: Scrub = False,
    view: Annotated[
        step_reading.StepViewMode | None,
        Query(description="For reading: with `all` its messages, or only those that are `new`."),
    ] = None,
) -> step_reading.StepAnswer | StepView:
    """Return one step with its full payloads."""
    return step_reading.get_step(context, conversation_id, turn_id, step_id, view, scrub=scrub)


@router.route("GET", f"{TURN_PATH}/sources")
def get_sources(
    conversation_id: ConversationId, turn_id: TurnId, context: RequestContext, scrub: Scrub = False
) -> Sources:
    """Attribute the answer's passages and values, and tool arguments, to their sources."""
    return sources.get_sources(context, conversation_id, turn_id, scrub=scrub)


@router.route("GET", f"{TURN_PATH}/redactions")
def get_redactions(
    conversation_id: ConversationId, turn_id: TurnId, context: RequestContext
) -> turns.Redactions:
    """Return the scrubbed turn, with the rule that caused each redaction."""
    return turns.review_redactions(context, conversation_id, turn_id)
