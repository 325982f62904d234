"""Queries a rule's metric over the turns that ended in a time window."""

from msgspec import Struct
from msgspec.structs import replace

from turnlog.errors import NotFound
from turnlog.services.alerts.records import Rule
from turnlog.services.alerts.rules import get_metric, parse_filters
from turnlog.services.analytics.repair import is_rebuilding
from turnlog.services.analytics.turn_query import TurnSelection, query_index
from turnlog.services.common.context import Context
from turnlog.services.search.stats import Group, StatsGrouping, query_groups

SECOND_NS = 10**9
# Tolerance for a sender's clock skew. A turn with a later timestamp is not counted until the window
# includes it.
MAX_CLOCK_SKEW_SECONDS = 300


class WindowMeasurement(Struct):
    since_ns: int
    value: float | None = None
    turn_count: int = 0  # turns that match the rule's filter and have its score, if any
    # The latest turn end time in the rule's environments, ignoring its other filters. 0 if none.
    last_turn_ns: int = 0
    is_complete: bool = True  # whether the window's turns are indexed


def query_window(
    context: Context, agent_id: str, rule: Rule, delay_seconds: int = 0
) -> WindowMeasurement:
    """Evaluate `rule.metric` over the window that ended `delay_seconds` ago."""
    window_seconds, end = rule.window_minutes * 60, int(context.store.now()) - delay_seconds
    skew_seconds = 0 if delay_seconds else min(window_seconds, MAX_CLOCK_SKEW_SECONDS)
    since_ns, until_ns = (end - window_seconds) * SECOND_NS, (end + skew_seconds) * SECOND_NS
    filters = replace(
        parse_filters(rule), ended_since_ns=since_ns, ended_until_ns=until_ns, what_if=False
    )
    index_delay_seconds = context.deployment.feed.delay_seconds

    def run_queries(selection: TurnSelection) -> WindowMeasurement:
        (group,), _ = query_groups(selection, StatsGrouping())
        in_window = f"end_ns >= {since_ns} AND end_ns < {until_ns} AND NOT is_what_if"
        environments = ", ".join(map(selection.query.bind, filters.environment))
        in_environment = f"environment IN ({environments})" if environments else "true"
        ((agent_turn_count, last_turn_ns, indexed_at),) = selection.query.run(f"""
            SELECT count(*) FILTER ({in_window}),
                coalesce(max(end_ns) FILTER ({in_window} AND {in_environment}), 0),
                coalesce(max(read_at), 0)
            FROM {selection.build_unfiltered_sql()}""")
        # A busy agent always has pending turns. They are assumed to be newer than the window if the
        # indexer ran after `end` and their count is consistent with the agent's traffic.
        pending_count = selection.estimate_pending_count()
        expected_count = agent_turn_count * (1 + index_delay_seconds / window_seconds)
        is_complete = not pending_count or (indexed_at >= end and pending_count <= expected_count)
        is_complete = is_complete and not is_rebuilding(context, agent_id)
        value, turn_count = _read_metric(group, rule)
        return WindowMeasurement(since_ns, value, turn_count, last_turn_ns, is_complete)

    try:
        window, _ = query_index(context, agent_id, filters, run_queries, estimate_pending=False)
    except NotFound:  # `rule.filter` names a problem that no longer exists
        return WindowMeasurement(since_ns)
    return window


def _read_metric(group: Group, rule: Rule) -> tuple[float | None, int]:
    """Return the value of `rule.metric` in `group`, and the number of turns that it aggregates."""
    metric = get_metric(rule)
    if metric.score_name:
        score = group.scores.get(metric.score_name)
        return (score.mean, score.count) if score else (None, 0)
    if metric.ratio:
        numerator, denominator = (getattr(group, field) for field in metric.ratio)
        return numerator / denominator if denominator else None, group.turns
    value: float | None = getattr(group, rule.metric)
    return 0 if metric.is_total and not group.turns else value, group.turns
