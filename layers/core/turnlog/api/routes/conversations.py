from msgspec import Struct

from turnlog.api.access import AGENT_PATH, CONVERSATION_PATH
from turnlog.api.dependencies import AgentId, ConversationId, ListStart, Paging, RequestContext
from turnlog.api.routing import Router
from turnlog.services.conversations import deletion, listing, transcript

router = Router("Conversations")


class ConversationAnswer(Struct):
    conversation: listing.ConversationView


@router.route("GET", "/agents")
def list_agents(page: Paging, context: RequestContext) -> listing.AgentPage:
    return listing.list_agents(context, page)


@router.route("GET", f"{AGENT_PATH}/conversations")
def list_conversations(
    agent_id: AgentId,
    page: Paging,
    context: RequestContext,
    user_id: str | None = None,
    q: str | None = None,
) -> listing.ConversationPage:
    """List conversations by latest activity.

    `q` matches part of a conversation or user id; exact matches come first.
    """
    return listing.list_conversations(context, agent_id, page, user_id, q)


@router.route("GET", CONVERSATION_PATH)
def get_conversation(
    conversation_id: ConversationId, context: RequestContext
) -> ConversationAnswer:
    return ConversationAnswer(listing.get_conversation(context, conversation_id))


@router.route("DELETE", CONVERSATION_PATH, 204)
def delete_conversation(
    conversation_id: ConversationId, context: RequestContext, erase_archives: bool = False
) -> None:
    """Delete a conversation with its turns, approvals, explanations and forks.

    `erase_archives` also erases archived copies, even if the conversation is already deleted.
    """
    deletion.delete_conversation(context, conversation_id, erase_archives=erase_archives)


@router.route("GET", f"{CONVERSATION_PATH}/transcript")
def get_transcript(
    conversation_id: ConversationId, page: Paging, start: ListStart, context: RequestContext
) -> transcript.Transcript:
    """Return the scrubbed user and agent messages."""
    return transcript.get_transcript(context, conversation_id, page, start)
