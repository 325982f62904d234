from typing import Any, Literal, Self

from fastapi import Response
from msgspec import Struct, field
from pydantic import BaseModel, Field, model_validator

from turnlog.api.access import AGENT_CONVERSATION, AGENT_PATH
from turnlog.api.dependencies import AgentId, ConversationId, ItemId, Paging, RequestContext
from turnlog.api.fields import Id
from turnlog.api.polling import Poll, Wait, set_retry_after
from turnlog.api.routing import Router, build_json_response
from turnlog.services.approvals import requests, tool_gates
from turnlog.services.approvals.long_poll import wait_for_decision
from turnlog.services.approvals.paused_turns import PausedTurn, list_paused_turns
from turnlog.services.replay.auto_reject import reject_if_unattended
from turnlog.traces.models import ApprovalStatus

router = Router("Approvals")


class ApprovalRequest(BaseModel):
    turn_id: Id
    tool: Id
    input: Any = None
    call_id: Id | None = None
    step_id: str | None = Field(None, pattern="^[0-9a-f]{16}$", description="The span that waits.")
    if_required: bool = False
    what_if: bool = Field(
        False,
        description="Asks only whether a what-if run may make the call. It is approved at once if"
        " the tool is marked as safe for what-if runs.",
    )


class Decision(BaseModel):
    decision: Literal["approve", "reject"]
    reason: str | None = Field(None, max_length=2000)
    mark_safe: bool = Field(
        False,
        strict=True,
        description="Also marks the tool as safe, so that later what-if runs really run it without"
        " asking. Nothing is marked if another decision came first.",
    )

    @model_validator(mode="after")
    def _validate_mark_safe(self) -> Self:
        if self.mark_safe and self.decision != "approve":
            raise ValueError('mark_safe requires the decision "approve"')
        return self


class GuardedCall(BaseModel):
    tool: Id
    is_decorated: bool = Field(True, description="The caller requests approval if it is gated.")
    has_trace_context: bool = Field(True, description="If false, the tool counts as unguarded.")
    during_what_if: bool = Field(False, description="The process has a what-if run in progress.")


class Withdrawal(BaseModel):
    reason: str | None = Field(None, max_length=2000)


class InboxPage(requests.ApprovalPage, omit_defaults=True):
    paused_turns: list[PausedTurn] = field(default_factory=list)  # decided elsewhere


class ApprovalAnswer(Struct):
    approval: requests.Approval


@router.route("POST", f"{AGENT_CONVERSATION}/approvals", 201)
def ask_for_approval(
    agent_id: AgentId,
    conversation_id: ConversationId,
    body: ApprovalRequest,
    context: RequestContext,
) -> ApprovalAnswer:
    """Request approval. Idempotent per `call_id`, unless the earlier approval was withdrawn."""
    approval = requests.request_approval(
        context, agent_id, conversation_id, requests.ApprovalSpec(**dict(body))
    )
    return ApprovalAnswer(reject_if_unattended(context, approval))


@router.route("GET", "/approvals")
def list_approvals(
    page: Paging, context: RequestContext, status: ApprovalStatus = "pending"
) -> InboxPage:
    """List approvals, newest first.

    The first `pending` page also has up to `limit` `paused_turns`.
    """
    approval_page = requests.list_approvals(context, status, page)
    is_inbox = status == "pending" and not page.cursor
    paused_turns = list_paused_turns(context, page.limit) if is_inbox else []
    return InboxPage(approval_page.approvals, approval_page.next_cursor, paused_turns)


@router.route("GET", "/approvals/{id}", response_type=ApprovalAnswer)
async def get_approval(
    approval_id: ItemId, context: RequestContext, wait: Wait = 0, poll: Poll = False
) -> Response:
    """Return an approval, after waiting `wait` seconds (at most 20) for a decision."""
    approval, pause = await wait_for_decision(context, approval_id, wait, can_poll=poll)
    return set_retry_after(build_json_response(ApprovalAnswer(approval)), pause)


@router.route("POST", "/approvals/{id}/withdraw")
def withdraw_approval(
    approval_id: ItemId, context: RequestContext, body: Withdrawal | None = None
) -> ApprovalAnswer:
    """Withdraw a pending approval. One that is no longer pending is returned unchanged."""
    return ApprovalAnswer(requests.withdraw(context, approval_id, body.reason if body else None))


@router.route("POST", "/approvals/{id}/decision")
def decide_approval(approval_id: ItemId, body: Decision, context: RequestContext) -> ApprovalAnswer:
    """Approve or reject. Returns 409 if the approval is already decided."""
    approve = body.decision == "approve"
    return ApprovalAnswer(
        requests.decide(
            context, approval_id, approve=approve, reason=body.reason, mark_safe=body.mark_safe
        )
    )


@router.route("POST", f"{AGENT_PATH}/guarded-calls")
def register_guarded_call(
    agent_id: AgentId, body: GuardedCall, context: RequestContext
) -> tool_gates.GatedTools:
    """Record that a guarded tool call is starting, and return the gated tools."""
    return tool_gates.register_guarded_call(context, agent_id, **dict(body))


@router.route("GET", f"{AGENT_PATH}/tools")
def list_tools(agent_id: AgentId, context: RequestContext) -> tool_gates.KnownTools:
    """List the agent's known tools, and whether an approval gate would block each."""
    return tool_gates.list_tools(context, agent_id)
