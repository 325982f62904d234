from datetime import UTC, tzinfo
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from fastapi import Query

from turnlog.api.access import AGENT_PATH
from turnlog.api.dependencies import AgentId, IndexRequestSlot, Paging, RequestContext, Scrub
from turnlog.api.filters import FilterParams
from turnlog.api.routing import Router
from turnlog.services.analytics import repair
from turnlog.services.search import ids, score_names, stats, turns

router = Router("Across an agent")


@router.route("GET", f"{AGENT_PATH}/turns")
def search_turns(
    agent_id: AgentId,
    filters: FilterParams,
    page: Paging,
    context: RequestContext,
    sort: Annotated[
        str | None, Query(description="`cost_cents`, `latency_ms`, `tokens_used` or `score.NAME`.")
    ] = None,
    order: Annotated[
        Literal["asc", "desc"], Query(description="Of `sort`. Turns without a value come last.")
    ] = "desc",
    scrub: Scrub = False,
) -> turns.TurnPage:
    """Search turns, newest first or by `sort`.

    Other filters are `meta.KEY`, `score.NAME` (a label), `min_score.NAME` and `max_score.NAME`.
    """
    return turns.search_turns(
        context, agent_id, filters, page, turns.Sort(sort, order), scrub=scrub
    )


@router.route("GET", f"{AGENT_PATH}/stats")
def get_stats(
    agent_id: AgentId,
    filters: FilterParams,
    context: RequestContext,
    group_by: Annotated[
        str, Query(description="One or two dimensions, with a comma between.")
    ] = "",
    interval: stats.Interval = "day",
    tz: Annotated[
        ZoneInfo | None, Query(description="Such as Europe/Oslo. UTC by default.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=10_000, description="The most values to give.")] = 1000,
    scrub: Scrub = False,
) -> stats.Stats:
    """Aggregate the matching turns, except what-if runs.

    `group_by` also accepts `meta.KEY` and `score.NAME`.
    """
    zone: tzinfo = tz or UTC
    dimensions = stats.parse_dimensions(group_by) if group_by else []
    grouping = stats.StatsGrouping(dimensions, interval, zone, limit)
    return stats.compute_stats(context, agent_id, filters, grouping, scrub=scrub)


@router.route("GET", f"{AGENT_PATH}/scores")
def list_score_names(
    agent_id: AgentId, filters: FilterParams, context: RequestContext, scrub: Scrub = False
) -> score_names.ScoreNames:
    """List the score names of the matching turns, each with its kind, range and labels."""
    return score_names.list_score_names(context, agent_id, filters, scrub=scrub)


@router.route("GET", "/find")
def find_id(
    identifier: Annotated[str, Query(alias="id")], context: RequestContext, _slot: IndexRequestSlot
) -> ids.IdMatches:
    """Find the conversations, turns and users with exactly this `id`, across all agents."""
    return ids.find_id(context, identifier)


@router.route("POST", f"{AGENT_PATH}/index/rebuild", 202)
def rebuild_index(agent_id: AgentId, context: RequestContext) -> None:
    """Rebuild the agent's analytics index from its turns. Queries report `pending` meanwhile."""
    repair.reset_index(context, agent_id)
