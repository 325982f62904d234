"""FastAPI dependencies and parameter types that several routes share."""

# Ingest needs neither, and starts faster without them.
__lazy_modules__ = [
    "turnlog.services.conversations.pagination",
    "turnlog.services.turn_store.conversation_reader",
]

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Path, Query, Request

from turnlog.api.fields import Id
from turnlog.api.request_limits import get_index_request_slots
from turnlog.errors import NotFound
from turnlog.services.common.context import Context
from turnlog.services.common.pagination import MAX_PAGE_SIZE, PageRequest
from turnlog.services.conversations.pagination import PageStart
from turnlog.services.turn_store.conversation_ids import find_moved_conversation_id
from turnlog.services.turn_store.conversation_reader import find_conversation


async def _get_context(request: Request) -> Context:
    context: Context = request.scope["turnlog.context"]
    return context


async def resolve_moved_conversation(request: Request) -> None:
    """Replace a provisional `conversationId` (the turn's trace id) with the turn's current id."""
    context, path_params = request.scope["turnlog.context"], request.path_params
    requested_id = path_params["conversationId"]
    if current_id := find_moved_conversation_id(context, requested_id):
        if path_params.get("turnId") != requested_id:
            with suppress(NotFound):
                find_conversation(context, requested_id)
                return  # other turns use the same id for their conversation
        path_params["conversationId"] = current_id


async def _parse_page(
    limit: Annotated[
        int, Query(ge=1, description=f"More than {MAX_PAGE_SIZE} means {MAX_PAGE_SIZE}.")
    ] = 100,
    cursor: Annotated[str | None, Query(description="The last page's `next_cursor`.")] = None,
) -> PageRequest:
    return PageRequest(min(limit, MAX_PAGE_SIZE), cursor)


async def _parse_list_start(
    start: Annotated[
        int | None,
        Query(ge=0, description="The `turn_index` to start at, or the nearest that there is."),
    ] = None,
    start_id: Annotated[Id | None, Query(description="The id of the turn to start at.")] = None,
    reverse: Annotated[bool, Query(description="List in the opposite order.")] = False,
) -> PageStart:
    return PageStart(start, start_id, reverse)


type ListStart = Annotated[PageStart, Depends(_parse_list_start)]


RequestContext = Annotated[Context, Depends(_get_context)]


async def _hold_index_request_slot(context: RequestContext) -> AsyncIterator[None]:
    async with get_index_request_slots(context.tenant):
        yield


# For routes that query the analytics index. It is released before a download is streamed.
IndexRequestSlot = Annotated[None, Depends(_hold_index_request_slot, scope="function")]


Paging = Annotated[PageRequest, Depends(_parse_page)]


AgentId = Annotated[str, Path(alias="agentId")]


ConversationId = Annotated[str, Path(alias="conversationId")]


TurnId = Annotated[str, Path(alias="turnId")]


Scrub = Annotated[bool, Query(description="Redact secrets, as in exports.")]


ItemId = Annotated[str, Path(alias="id")]
