from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import Header, Query, Response
from fastapi.sse import EventSourceResponse, format_sse_event

from turnlog.api.access import CONVERSATION_PATH, TURN_PATH
from turnlog.api.dependencies import ConversationId, RequestContext, TurnId
from turnlog.api.polling import Poll, Wait, set_retry_after
from turnlog.api.routing import Router, build_json_response
from turnlog.errors import NotFound
from turnlog.services.common.polling import must_poll
from turnlog.services.conversations import live_stream
from turnlog.services.turn_store.conversation_ids import find_moved_conversation_id

router = Router("Live")

_UNBUFFERED_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_REVISION_POLL_SECONDS = 2


@router.route("GET", f"{TURN_PATH}/stream", responses={200: {"content": {"text/event-stream": {}}}})
def stream_turn(
    conversation_id: ConversationId,
    turn_id: TurnId,
    context: RequestContext,
    last_event_id: Annotated[str | None, Header(pattern=r"^([0-9]{1,9}(\.[a-z]{1,20})?)?$")] = None,
    steps: Annotated[
        Literal["full", "outline"],
        Query(
            description="`outline` sends outline steps, and a `change` for the rest of the turn."
        ),
    ] = "full",
    poll: Poll = False,
) -> Response:
    """Stream `step` events in arrival order, `turn` on a status or conversation change, then
    `end`.
    """
    position = live_stream.StreamPosition.parse(last_event_id)
    events, retry_after_seconds = live_stream.open_stream(
        context,
        conversation_id,
        turn_id,
        position,
        is_outline=steps == "outline",
        can_poll=poll,
    )
    return set_retry_after(
        EventSourceResponse(
            _encode_events(events, retry_after_seconds), headers=_UNBUFFERED_HEADERS
        ),
        retry_after_seconds,
    )


async def _encode_events(
    events: AsyncIterator[live_stream.StreamEvent], retry_after_seconds: int | None
) -> AsyncIterator[bytes]:
    yield format_sse_event(retry=1000 * retry_after_seconds if retry_after_seconds else 100)
    async for event in events:
        if event.name:
            yield format_sse_event(data_str=event.data.decode(), event=event.name, id=event.id)
        else:
            yield format_sse_event(comment="waiting")


@router.route("GET", f"{CONVERSATION_PATH}/revision", response_type=live_stream.Revision)
async def get_revision(
    conversation_id: ConversationId,
    context: RequestContext,
    known: int | None = None,
    wait: Wait = 0,
    poll: Poll = False,
) -> Response:
    """Return a number that changes with any turn or price.

    Waits up to 20 s to differ from `known`.
    """
    retry_after_seconds = (
        _REVISION_POLL_SECONDS if must_poll(context, client_can_poll=poll) else None
    )
    timeout_seconds = 0 if retry_after_seconds else wait
    try:
        revision = await live_stream.wait_for_revision(
            context, conversation_id, known, timeout_seconds
        )
    except NotFound:
        # The conversation's only turn may have moved during the wait.
        if not (current_id := find_moved_conversation_id(context, conversation_id)):
            raise
        revision = await live_stream.wait_for_revision(context, current_id, known, timeout_seconds)
    return set_retry_after(build_json_response(revision), retry_after_seconds)
