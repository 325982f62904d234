from typing import Annotated

from pydantic import BaseModel, Field

from turnlog.api.access import AGENT_PATH
from turnlog.api.dependencies import AgentId, Paging, RequestContext
from turnlog.api.fields import Id
from turnlog.api.routing import Router
from turnlog.services import agent_settings
from turnlog.services.ingest import usage_callback

router = Router("Agent settings")


class UsageEvent(BaseModel):
    event_id: Id
    conversation_id: Id
    turn_id: Id
    cost_cents: Annotated[float, Field(ge=0, le=1e7, strict=True)]


@router.route("GET", f"{AGENT_PATH}/settings")
def get_settings(agent_id: AgentId, context: RequestContext) -> agent_settings.SettingsView:
    return agent_settings.get_settings(context, agent_id)


@router.route("PATCH", f"{AGENT_PATH}/settings", calls_external_service=True)
def patch_settings(
    agent_id: AgentId, patch: agent_settings.SettingsPatch, context: RequestContext
) -> agent_settings.SettingsView:
    """Apply a JSON merge patch. Setting `webhook_url` returns a new `webhook_secret`, once."""
    return agent_settings.patch_settings(context, agent_id, patch)


@router.route("POST", f"{AGENT_PATH}/usage-callback")
def report_usage(
    agent_id: AgentId, event: UsageEvent, context: RequestContext
) -> usage_callback.Settlement:
    """Report a turn's billed cost. Events are deduplicated by `event_id` and summed per turn.

    Until an event has `matched` a turn, resending its id with other values replaces it.
    """
    usage = usage_callback.UsageRecord(
        event.event_id, event.conversation_id, event.turn_id, event.cost_cents
    )
    return usage_callback.apply_usage_event(context, agent_id, usage)


@router.route("GET", f"{AGENT_PATH}/unmatched-usage")
def list_unmatched_usage(
    agent_id: AgentId, page: Paging, context: RequestContext
) -> usage_callback.UnmatchedPage:
    """List the usage events that match no turn, newest first."""
    return usage_callback.list_unmatched(context, agent_id, page)
