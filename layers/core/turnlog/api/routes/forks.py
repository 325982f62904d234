from pydantic import BaseModel, Field

from turnlog.api.access import CONVERSATION_PATH
from turnlog.api.dependencies import ConversationId, RequestContext
from turnlog.api.fields import AllowUnguardedTools, Body, Id
from turnlog.api.routes.conversations import ConversationAnswer
from turnlog.api.routing import Router
from turnlog.services.forks import creation, messages

router = Router("Forks")


class ForkRequest(Body):
    before_turn_id: Id | None = None
    about_turn_id: Id | None = Field(
        None, description="In a fork of the whole conversation, the turn under test."
    )


class Question(BaseModel):
    text: str = Field(max_length=100_000, pattern=r"\S")
    history: messages.HistoryMode | None = Field(
        None,
        description="`afresh` leaves the fork's own turns out of the history, and `follow_up` keeps"
        " them. By default, only a question that was asked before is asked afresh.",
    )
    allow_unguarded_tools: AllowUnguardedTools = False


@router.route("POST", f"{CONVERSATION_PATH}/fork", 201)
def fork_conversation(
    conversation_id: ConversationId, context: RequestContext, body: ForkRequest | None = None
) -> ConversationAnswer:
    """Create a fork that inherits the transcript, in full or up to `before_turn_id`."""
    turn_ids = (body.before_turn_id, body.about_turn_id) if body else (None, None)
    return ConversationAnswer(creation.create_fork(context, conversation_id, *turn_ids))


@router.route("GET", f"{CONVERSATION_PATH}/unguarded-tools")
def list_unguarded_tools(
    conversation_id: ConversationId, context: RequestContext
) -> messages.UnguardedTools:
    """List the tools that a what-if run could execute without approval."""
    return messages.list_unguarded_tools(context, conversation_id)


@router.route("POST", f"{CONVERSATION_PATH}/messages", 202, calls_external_service=True)
def ask_again(
    conversation_id: ConversationId, body: Question, context: RequestContext
) -> messages.Asked:
    """Send a message to the agent's webhook. The what-if run is recorded in this fork."""
    return messages.send_fork_message(
        context,
        conversation_id,
        body.text,
        body.history,
        allow_unguarded_tools=body.allow_unguarded_tools,
    )
