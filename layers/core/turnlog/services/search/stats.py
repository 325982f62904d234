"""Counts, sums and percentiles of an agent's turns, by time and by any dimension."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import replace

from turnlog.errors import InvalidInputError
from turnlog.services.analytics.filters import (
    METADATA_PREFIX,
    SCORE_PREFIX,
    Filters,
    parse_score_name,
)
from turnlog.services.analytics.label_scrubbing import build_label_scrubber
from turnlog.services.analytics.score_sql import COUNTED_SCORE_SQL, SCORE_ROWS_SQL
from turnlog.services.analytics.turn_query import (
    LIST_DIMENSIONS,
    SCALAR_DIMENSIONS,
    TurnSelection,
    query_index,
)
from turnlog.services.common.context import Context
from turnlog.services.redaction.scores import scrub_score_names
from turnlog.traces.json_values import format_iso_time
from turnlog.traces.pricing import costs

Interval = Literal["minute", "hour", "day"]

_QUARTER_NS = 900 * 10**9  # every time zone's offset is a whole number of quarter hours
_QUARTER_HOURS_PER_INTERVAL = {"hour": 4, "day": 96}
_MAX_GROUPS = 50_000


class ScoreStats(Struct):
    """`count` is the turns that have the score. `mean` is null if none of them has a value."""

    count: int
    mean: float | None


class Group(Struct):
    """When grouped by `tool` or `model`, calls, tokens and cost are those of that tool or model."""

    key: dict[str, str | None]
    turns: int
    conversations: int
    users: int
    failed: int
    tool_calls: int
    tool_errors: int
    input_tokens: int
    cached_input_tokens: int
    output_tokens: int
    cost_cents: float | None
    unpriced_turns: int  # turns whose cost is wholly or partly missing from `cost_cents`
    latency_p50_ms: float | None
    latency_p95_ms: float | None
    feedback_up: int
    feedback_down: int
    first_seen: str | None
    last_seen: str | None
    scores: dict[str, ScoreStats] = field(default_factory=dict)
    call_latency_p50_ms: float | UnsetType | None = UNSET  # latency of the tool's or model's calls
    call_latency_p95_ms: float | UnsetType | None = UNSET


class Stats(Struct):
    """Groups are ordered by time, then by descending turn count."""

    groups: list[Group]
    more_values: int  # the number of values, or value pairs, omitted by `limit`
    pending: int


class StatsGrouping(Struct):
    by: Sequence[str] = ()
    interval: Interval = "day"
    zone: tzinfo = UTC
    limit: int = 1000  # maximum number of values or value pairs; does not apply to time buckets


def parse_dimensions(group_by: str) -> list[str]:
    """Split `group_by` at commas, except those inside the name of a `score.NAME` dimension."""
    fixed_names = {"time", *SCALAR_DIMENSIONS, *LIST_DIMENSIONS}
    dimensions: list[str] = []
    for part in group_by.split(","):
        name = part.strip()
        is_dimension = name in fixed_names or name.startswith((METADATA_PREFIX, SCORE_PREFIX))
        if dimensions and parse_score_name(dimensions[-1].lstrip()) and not is_dimension:
            dimensions[-1] += f",{part}"
        else:
            dimensions.append(part)
    return [name.strip() for name in dimensions]


def compute_stats(
    context: Context,
    agent_id: str,
    filters: Filters,
    grouping: StatsGrouping,
    *,
    scrub: bool = False,
) -> Stats:
    if len(grouping.by) > 2 or len(set(grouping.by)) < len(grouping.by):
        raise InvalidInputError("group_by: it takes one dimension, or two different ones.")
    if filters.what_if:
        raise InvalidInputError("what_if: stats never count what-if turns.")
    real_turn_filters = replace(filters, what_if=False)

    def run_query(selection: TurnSelection) -> tuple[list[Group], int]:
        groups, omitted_count = query_groups(selection, grouping)
        if scrub:
            _scrub_keys(selection, groups)
        return groups, omitted_count

    (groups, omitted_value_count), pending = query_index(
        context, agent_id, real_turn_filters, run_query
    )
    return Stats(groups, omitted_value_count, pending)


def _scrub_keys(selection: TurnSelection, groups: list[Group]) -> None:
    labels = {label for group in groups for label in group.key.items()}
    labels |= {("score", name) for group in groups for name in group.scores}
    scrubber = build_label_scrubber(selection, labels)
    for group in groups:
        group.scores = scrub_score_names(group.scores, scrubber)
        # A metadata key, such as `password`, can identify its value as a secret. A score name, such
        # as `leaked_password`, does not imply that its label is a secret.
        keyed_values = (
            {"label" if parse_score_name(name) else name.removeprefix(METADATA_PREFIX): value}
            for name, value in group.key.items()
        )
        scrubbed_values = (
            value for keyed_value in keyed_values for value in scrubber.scrub(keyed_value).values()
        )
        group.key = dict(zip(group.key, scrubbed_values, strict=True))


def query_groups(selection: TurnSelection, grouping: StatsGrouping) -> tuple[list[Group], int]:
    dimensions, source, keys = grouping.by, selection.turns_sql, []
    for index, name in enumerate(dimensions):
        if name == "time":
            source, sql = _add_time_bucket(selection, source, grouping)
        elif name in ("tool", "model"):
            source, sql = (
                f"(SELECT *, unnest({name}s) AS {name}_used FROM {source})",
                f"{name}_used.name",
            )
        else:
            sql, is_list = _resolve_dimension(selection, name)
            if is_list:
                source, sql = (
                    f"(SELECT *, unnest({sql}) AS item{index} FROM {source})",
                    f"item{index}",
                )
        keys.append(f"{sql} AS key{index}")
    values = ", ".join(f"key{index}" for index, name in enumerate(dimensions) if name != "time")
    timing = f"key{list(dimensions).index('time')}, " if "time" in dimensions else ""
    rank, value_count = "1", "0"
    if values:
        rank = f"dense_rank() OVER (ORDER BY value_turns DESC, {values})"
        value_count = "max(rank) OVER ()"
    value_turns = f"sum(turns) OVER (PARTITION BY {values})" if values else "0"
    columns = ", ".join([*keys, _build_aggregates_sql(selection, dimensions)])
    rows = selection.query.run(f"""
        SELECT * EXCLUDE (value_turns, rank) FROM (
            SELECT *, {value_count} AS value_count FROM (
                SELECT *, {rank} AS rank FROM (
                    SELECT *, {value_turns} AS value_turns
                    FROM (SELECT {columns} FROM {source} GROUP BY ALL))))
        WHERE rank <= {grouping.limit} ORDER BY {timing} rank LIMIT {_MAX_GROUPS + 1}""")
    if len(rows) > _MAX_GROUPS:
        raise InvalidInputError(
            f"That makes over {_MAX_GROUPS:,} groups. Lower limit, or shorten the period."
        )
    groups = [
        _build_group(grouping, row[: len(dimensions)], row[len(dimensions) : -1]) for row in rows
    ]
    omitted_count = max(0, rows[0][-1] - grouping.limit) if rows else 0
    if rows and selection.has_scores:
        groups_by_key = {row[: len(keys)]: group for row, group in zip(rows, groups, strict=True)}
        _add_score_stats(selection, source, keys, groups_by_key, is_limited=omitted_count > 0)
    return groups, omitted_count


def _add_score_stats(
    selection: TurnSelection,
    source: str,
    keys: Sequence[str],
    groups_by_key: dict[tuple[Any, ...], Group],
    *,
    is_limited: bool,
) -> None:
    """Set `scores` on each group in `groups_by_key`.

    `is_limited` indicates that `source` contains keys that are not in `groups_by_key`.
    """
    query, conditions = selection.query, [COUNTED_SCORE_SQL]
    for index in range(len(keys)) if is_limited else ():
        values = query.bind_list({key[index] for key in groups_by_key}, "VARCHAR")
        conditions.append(
            f"(key{index} IS NULL OR key{index}::VARCHAR IN (SELECT unnest({values})))"
        )
    key_columns = "".join(f"key{index}, " for index in range(len(keys)))
    for *key, name, count, mean in query.run(f"""
        SELECT {key_columns} score_name, count(*), favg(score_value)
        FROM (SELECT {", ".join([*keys, "verdict", SCORE_ROWS_SQL])} FROM {source})
        WHERE {" AND ".join(conditions)} GROUP BY ALL ORDER BY score_name"""):
        if group := groups_by_key.get(tuple(key)):
            group.scores[name] = ScoreStats(count, mean)


def _resolve_dimension(selection: TurnSelection, name: str) -> tuple[str, bool]:
    try:
        return selection.resolve_dimension(name)
    except InvalidInputError as error:
        raise InvalidInputError(f"group_by: {error} It can also be time.") from error


def _build_aggregates_sql(selection: TurnSelection, dimensions: Sequence[str]) -> str:
    calls, errors, cents, unpriced = "tool_call_count", "tool_error_count", "cents", "unpriced"
    tokens, call_latency = ["input_tokens", "cached_input_tokens", "output_tokens"], "NULL"
    if "tool" in dimensions:
        calls, errors, tokens = "tool_used.calls", "tool_used.errors", ["0"] * 3
    if "model" in dimensions:
        tokens = ["model_used.input", "model_used.cached", "model_used.output"]
    if parts := [name for name in dimensions if name in ("tool", "model")]:
        line_condition = " OR ".join(
            f"(own.kind = '{kind}' AND own.name = {kind}_used.name)" for kind in parts
        )
        lines = f"list_filter(lines, lambda own: {line_condition})"
        cents, unpriced = (
            selection.prices.build_cents_sql(lines),
            selection.prices.build_is_unpriced_sql(lines),
        )
        call_ms = f"nullif({parts[-1]}_used.ms, 0) / nullif({parts[-1]}_used.calls, 0)"
        call_latency = f"quantile_cont({call_ms}, [0.5, 0.95])"
    sums = ", ".join(f"coalesce(sum({column}), 0)" for column in (calls, errors, *tokens))
    return f"""
        count(*) AS turns, count(DISTINCT conversation_key), count(DISTINCT user_key),
        count(*) FILTER (status = 'failed'), {sums}, sum({cents}), count(*) FILTER ({unpriced}),
        quantile_cont(latency_ms, [0.5, 0.95]),
        count(*) FILTER (feedback = 'up'), count(*) FILTER (feedback = 'down'),
        min(start_ns), max(start_ns), {call_latency}"""


def _add_time_bucket(
    selection: TurnSelection, source: str, grouping: StatsGrouping
) -> tuple[str, str]:
    """Return the source SQL and a SQL expression for the time bucket's start in Unix seconds.

    `source` is joined with a table of bucket starts if `grouping.zone` requires it.
    """
    if grouping.interval == "minute":
        return source, f"start_ns // {60 * 10**9} * 60"
    quarter, size = f"start_ns // {_QUARTER_NS}", _QUARTER_HOURS_PER_INTERVAL[grouping.interval]
    if grouping.zone is UTC:
        return source, f"{quarter} // {size} * {size} * 900"
    starts = []
    for day in {day.day for day, _ in selection.segments}:
        midnight = datetime.fromisoformat(day).replace(tzinfo=UTC)
        for timestamp in (midnight + timedelta(minutes=15 * index) for index in range(96)):
            start = timestamp.astimezone(grouping.zone).replace(minute=0)
            start = start.replace(hour=0, fold=0) if grouping.interval == "day" else start
            starts.append(
                {
                    "quarter": int(timestamp.timestamp() // 900),
                    "period": int(start.timestamp() // 900),
                }
            )
    starts_sql = selection.query.bind_list(starts, "STRUCT(quarter BIGINT, period BIGINT)")
    periods = f"(SELECT unnest({starts_sql}, recursive := true))"
    return f"(FROM {source} JOIN {periods} ON quarter = {quarter})", "period * 900"


def _build_group(grouping: StatsGrouping, key: Sequence[Any], aggregates: Sequence[Any]) -> Group:
    *counts, cents, unpriced, latency, up, down, first_ns, last_ns, call_latency = aggregates
    key_by_dimension = dict(zip(grouping.by, key, strict=True))
    if "time" in key_by_dimension:
        start = datetime.fromtimestamp(key_by_dimension["time"], grouping.zone)
        key_by_dimension["time"] = start.isoformat().replace("+00:00", "Z")
    seen_times = [
        format_iso_time(timestamp_ns) if timestamp_ns else None
        for timestamp_ns in (first_ns, last_ns)
    ]
    group = Group(
        key_by_dimension,
        *counts,
        costs.round_cents(cents),
        unpriced,
        *_round_percentiles(latency),
        up,
        down,
        *seen_times,
    )  # type: ignore[call-arg]
    if {"tool", "model"} & key_by_dimension.keys():
        group.call_latency_p50_ms, group.call_latency_p95_ms = _round_percentiles(call_latency)
    return group


def _round_percentiles(percentiles: list[float] | None) -> list[float | None]:
    return [round(value, 1) for value in percentiles] if percentiles else [None, None]
