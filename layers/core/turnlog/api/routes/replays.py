from typing import Annotated, Any, Self

from fastapi import Query
from msgspec import Struct
from pydantic import Field, model_validator

from turnlog.api.access import AGENT_PATH
from turnlog.api.dependencies import AgentId, ItemId, Paging, RequestContext, Scrub
from turnlog.api.fields import AllowUnguardedTools, Body
from turnlog.api.routing import Router
from turnlog.services.analytics.json_filters import parse_json_filters
from turnlog.services.common.context import Context
from turnlog.services.replay import commands, estimates, results
from turnlog.services.replay.records import MAX_CASES, ReplayOptions
from turnlog.services.replay.selection import SelectedTurns, select_turns
from turnlog.traces.replay.checks import read_checks

router = Router("Replay")


class ReplayRequest(Body):
    """Set either `cases`, or `filter` to replay stored turns."""

    cases: list[Any] | None = Field(
        None,
        min_length=1,
        max_length=MAX_CASES,
        description="Lines of the `evals` export, each with an optional `checks`.",
    )
    filter: dict[str, Any] | None = Field(None, description="The filters of a search.")
    limit: int = Field(50, ge=1, le=MAX_CASES, description="How many of the newest matches.")
    propose_checks: bool = Field(True, description="From the problem, and any corrected answer.")
    checks: dict[str, Any] | None = Field(None, description="Added to those of every case.")
    concurrency: int = Field(4, ge=1, le=32, description="How many cases run at once.")
    timeout_seconds: float = Field(120, gt=0, le=3600, description="For a case's turn to end.")
    unattended: bool = Field(False, description="Reject each call that needs approval.")
    allow_unguarded_tools: AllowUnguardedTools = False

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.cases is None) == (self.filter is None):
            raise ValueError("give either cases or filter")
        return self

    def select_turns(self, context: Context, agent_id: str) -> SelectedTurns:
        return select_turns(
            context, agent_id, parse_json_filters(self.filter or {}, "filter"), self.limit
        )


class Started(Struct):
    replay: results.ReplaySummary


class ReplayAnswer(Struct):
    replay: results.ReplayView


class EstimateAnswer(Struct):
    estimate: estimates.Estimate


@router.route("POST", f"{AGENT_PATH}/replays/estimate")
def estimate_replay(
    agent_id: AgentId, body: ReplayRequest, context: RequestContext
) -> EstimateAnswer:
    """Estimate the replay's cost and list the unguarded tools, without running it."""
    read_checks(body.checks)
    if body.cases:
        return EstimateAnswer(estimates.estimate_cases(context, agent_id, body.cases))
    return EstimateAnswer(
        estimates.estimate_turns(context, agent_id, body.select_turns(context, agent_id))
    )


@router.route("POST", f"{AGENT_PATH}/replays", 202)
def start_replay(agent_id: AgentId, body: ReplayRequest, context: RequestContext) -> Started:
    """Send each case to the agent's webhook in its own fork, and check the resulting turn."""
    checks = read_checks(body.checks)
    options = ReplayOptions(
        body.concurrency, body.timeout_seconds, body.unattended, body.allow_unguarded_tools
    )
    if body.cases:
        replay = commands.start_case_replay(context, agent_id, body.cases, options, checks)
    else:
        selection = body.select_turns(context, agent_id)
        target = selection.target if body.propose_checks else None
        replay = commands.start_turn_replay(
            context, agent_id, selection.get_turn_refs(), options, body.filter or {}, target, checks
        )
    return Started(results.build_summary(context, replay))


@router.route("GET", f"{AGENT_PATH}/replays")
def list_replays(agent_id: AgentId, page: Paging, context: RequestContext) -> results.ReplayPage:
    """List replays, newest first."""
    return results.list_replays(context, agent_id, page)


@router.route("GET", "/replays/{id}")
def get_replay(
    replay_id: ItemId,
    context: RequestContext,
    start: Annotated[int, Query(ge=0, description="Leaves out the cases before this index.")] = 0,
    scrub: Scrub = False,
) -> ReplayAnswer:
    """Return each case's new turn, its differences from the original, and its check results."""
    return ReplayAnswer(results.get_replay(context, replay_id, start, scrub=scrub))


@router.route("POST", "/replays/{id}/cancel")
def cancel_replay(replay_id: ItemId, context: RequestContext) -> Started:
    """Start no further cases. Running cases still record their results."""
    return Started(results.build_summary(context, commands.cancel_replay(context, replay_id)))
