"""The detail of one problem: its trend, correlated attributes, affected users and examples."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from turnlog.errors import NotFound
from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.label_scrubbing import build_label_scrubber
from turnlog.services.analytics.problem_turns import Scope
from turnlog.services.analytics.turn_query import METADATA_PREFIX, TurnSelection, query_index
from turnlog.services.common.context import Context
from turnlog.services.problems.finder import scrub_label
from turnlog.services.problems.listing import (
    build_problem_views,
    find_problem,
    load_current_problems,
)
from turnlog.services.problems.records import Problem
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.redaction.turns import build_scrubbed_turn
from turnlog.services.turn_store.details import build_turn, locate_turn
from turnlog.traces.json_values import format_iso_time
from turnlog.traces.problems.change_detection.measures import DAY_NS, HOUR_NS, get_measure
from turnlog.traces.problems.failure_location import Blame, locate_failure

_MAX_TREND_POINTS = 90
_PERIODS_NS = (HOUR_NS // 12, HOUR_NS // 4, HOUR_NS, 2 * HOUR_NS, 6 * HOUR_NS, DAY_NS)
_MAX_EXAMPLES, _MAX_TRAITS, _MAX_USERS = 5, 8, 10
_CORRELATED_DIMENSIONS = (
    *("tool", "model", "release", "prompt_version"),
    *("document", "environment", "tag", "user"),
)
_METRIC_SQL = {
    "retrieval_score": "top_score",
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_rate": "coalesce(cached_input_tokens, 0) / nullif(input_tokens, 0)",
    "retrieval_latency": "nullif(retrieval_ms, 0)",
    "latency": "latency_ms",
    "cost": "cents",
    "negative_ratings": "(feedback = 'down')::INT",
}


class Point(Struct):
    """`value` covers the turns that match the problem's cause, and `others` the rest."""

    time: str
    turns: int
    value: float | None
    others: float | None


class Trait(Struct):
    dimension: str
    value: str
    share: float  # fraction of the affected turns
    others_share: float  # fraction of the unaffected turns in the same period


class AffectedUser(Struct):
    user_id: str
    turns: int


class Example(Struct):
    conversation_id: str
    turn_id: str
    created_at: str
    user_message: str | None
    answer_preview: str | None
    at_fault: Blame | None


class ProblemDetail(Struct):
    problem: Problem
    period_seconds: int  # duration of each point in `trend`
    trend: list[Point]
    traits: list[Trait]
    users: list[AffectedUser]
    examples: list[Example]
    pending: int


def get_problem_detail(
    context: Context, agent_id: str, problem_id: str, *, scrub: bool = False
) -> ProblemDetail:
    stored, pending = load_current_problems(context, agent_id)
    detected = find_problem(stored, problem_id)
    (problem,) = build_problem_views(context, stored, [detected], scrub=scrub)

    def run_queries(selection: TurnSelection) -> ProblemDetail:
        queries = _ProblemQueries(selection, detected.scope)
        examples = queries.query_examples(scrub=scrub)
        traits, users = queries.query_traits(), queries.query_users()
        detail = ProblemDetail(problem, *queries.query_trend(), traits, users, examples, pending)
        if scrub:
            _scrub_labels(selection, detail)
        return detail

    window = Filters(
        since_ns=stored.latest_ns - 30 * DAY_NS, until_ns=stored.latest_ns + 1, what_if=False
    )
    detail, _ = query_index(context, agent_id, window, run_queries, wait=False)
    return detail


def _scrub_labels(selection: TurnSelection, detail: ProblemDetail) -> None:
    labels = [(trait.dimension, trait.value) for trait in detail.traits]
    labels += [("user", user.user_id) for user in detail.users]
    scrubber = build_label_scrubber(selection, labels)
    for trait in detail.traits:
        trait.dimension, trait.value = scrub_label(trait.dimension, trait.value, scrubber)
    for user in detail.users:
        user.user_id = scrub_label("user", user.user_id, scrubber)[1]


class _ProblemQueries:
    def __init__(self, selection: TurnSelection, scope: Scope) -> None:
        self._selection, self._query, self._scope = selection, selection.query, scope
        self._turns_sql, self._is_affected_sql = (
            selection.turns_sql,
            scope.build_sql(selection.query, selection.resolve_dimension),
        )

    def _build_metric_sql(self, scope: Scope) -> str:
        """Return SQL for one turn's value of the metric in `scope`."""
        if scope.score:
            return scope.build_score_value_sql(self._query)
        measure = get_measure(scope.measure)
        if measure.unit != "turn" and not scope.fingerprint:
            uses, field = scope.build_usage_sql(self._query, measure.unit), "ms"
            if measure.scale == "rate":
                field = "errors"
            total, calls = (
                f"list_sum(list_transform({uses}, lambda u: u.{name}))" for name in (field, "calls")
            )
            return f"{total} / nullif({calls}, 0)"
        if scope.measure in _METRIC_SQL:
            return _METRIC_SQL[scope.measure]
        return f"({scope.build_event_sql(self._query, self._selection.resolve_dimension)})::INT"

    def query_trend(self) -> tuple[int, list[Point]]:
        scope, query = self._scope, self._query
        ((first_ns, last_ns),) = query.run(
            f"SELECT min(start_ns), max(start_ns) FROM {self._turns_sql}"
        )
        if first_ns is None:
            return HOUR_NS // 10**9, []
        if scope.measure == "volume" and (scope.since_ns or 0) > last_ns:
            # traffic has stopped
            last_ns = max(last_ns, int(self._selection.context.store.now() * 1e9))
        if scope.since_ns is not None:
            # Narrow the time range, because a change in the last hour is invisible in a 30-day
            # trend.
            first_ns = max(first_ns, last_ns - max(12 * (last_ns - scope.since_ns), 6 * HOUR_NS))
        period = next(
            (p for p in _PERIODS_NS if last_ns - first_ns <= p * _MAX_TREND_POINTS), DAY_NS
        )
        affected_sql, unaffected_sql = (
            f"avg({self._build_metric_sql(metric_scope)})"
            for metric_scope in (scope, replace(scope, cause=()))
        )
        if is_volume := scope.measure == "volume":
            affected_sql, unaffected_sql = (f"{HOUR_NS / period}::DOUBLE * count(*)",) * 2
        rows = query.run(f"""
            SELECT start_ns // {period}, count(*) FILTER (has_cause),
                {affected_sql} FILTER (has_cause), {unaffected_sql} FILTER (NOT has_cause)
            FROM (
                SELECT *, {scope.build_cause_sql(query, self._selection.resolve_dimension)}
                    AS has_cause
                FROM {self._turns_sql} WHERE start_ns >= {first_ns // period * period})
            GROUP BY 1""")
        by_period = {period_index: rest for period_index, *rest in rows}
        empty = (0, 0 if is_volume else None, None)
        points = [
            Point(format_iso_time(period_index * period), *by_period.get(period_index, empty))
            for period_index in range(first_ns // period, last_ns // period + 1)
        ]
        if not scope.cause or scope.fingerprint:
            for point in points:
                point.others = None
        return period // 10**9, points

    def query_traits(self) -> list[Trait]:
        """Return the label values that are much more frequent in affected turns."""
        lists = [
            f"list_transform({sql if is_list else f'[{sql}]'}, lambda item: ['{name}', item])"
            for name in _CORRELATED_DIMENSIONS
            for sql, is_list in [self._selection.resolve_dimension(name)]
        ]
        lists.append(
            f"list_transform(map_entries(metadata), lambda "
            f"e: ['{METADATA_PREFIX}' || e.key, e.value])"
        )
        turns_sql = f"""(
            SELECT *, coalesce({self._is_affected_sql}, false) AS is_own
            FROM {self._turns_sql} WHERE {self._scope.build_period_sql()})"""
        if self._scope.score:  # unscored turns would bias the traits towards the score's sampling
            turns_sql = (
                f"(FROM {turns_sql} WHERE {self._build_metric_sql(self._scope)} IS NOT NULL)"
            )
        ((affected_count, unaffected_count),) = self._query.run(
            f"SELECT count(*) FILTER (is_own), count(*) FILTER (NOT is_own) FROM {turns_sql}"
        )
        if not affected_count or not unaffected_count:
            return []
        # About 10,000 turns on each side are enough to estimate shares.
        affected_stride, unaffected_stride = (
            affected_count // 10_000 + 1,
            unaffected_count // 10_000 + 1,
        )
        rows = self._query.run(f"""
            WITH sample AS MATERIALIZED (
                SELECT is_own, {" || ".join(lists)} AS labels FROM {turns_sql}
                WHERE turn_key % if(is_own, {affected_stride}, {unaffected_stride}) = 0)
            SELECT label[1], label[2], own / own_total AS share, others / total AS others_share
            FROM (
                SELECT label, count(*) FILTER (is_own) AS own, count(*) - own AS others
                FROM (SELECT is_own, unnest(labels) AS label FROM sample)
                WHERE label[2] IS NOT NULL GROUP BY label
            ), (
                SELECT count(*) FILTER (is_own) AS own_total, count(*) - own_total AS total
                FROM sample)
            WHERE own > 1 AND share - others_share > 0.1 + sqrt(share * (1 - share) / own_total) * 2
            ORDER BY share - others_share DESC, 1, 2 LIMIT {_MAX_TRAITS * 2}""")
        traits = [Trait(name, value, round(a, 4), round(b, 4)) for name, value, a, b in rows]
        traits.sort(key=lambda trait: (trait.dimension, trait.value) not in self._scope.cause)
        return traits[:_MAX_TRAITS]

    def query_users(self) -> list[AffectedUser]:
        rows = self._query.run(f"""
            SELECT user_id, count(*) FROM {self._turns_sql} WHERE user_id IS NOT NULL
                AND {self._is_affected_sql}
            GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {_MAX_USERS}""")
        return [AffectedUser(*row) for row in rows]

    def query_examples(self, *, scrub: bool) -> list[Example]:
        """Return the recent affected turns with the worst metric values, one per conversation."""
        context, scope, query = self._selection.context, self._scope, self._query
        direction = (scope.score or get_measure(scope.measure)).direction
        candidates = query.run(f"""
            SELECT DISTINCT ON (conversation_id) conversation_id, trace_id, start_ns, figure
            FROM (
                SELECT conversation_id, trace_id, start_ns,
                    coalesce({direction} * {self._build_metric_sql(scope)}, '-inf'::DOUBLE)
                        AS figure
                FROM {self._turns_sql} WHERE {self._is_affected_sql}
                    ORDER BY start_ns DESC LIMIT 50)
            ORDER BY figure DESC, start_ns DESC LIMIT {_MAX_EXAMPLES}""")
        examples = []
        for conversation_id, trace_id, *_ in candidates:
            with suppress(NotFound):
                rows, stored, index = locate_turn(context, conversation_id, trace_id)
                turn = build_turn(rows, stored, index)
                failure_location = locate_failure(
                    turn, scope.measure, scope.cause, scope.fingerprint
                )
                if scrub:
                    scrubber = load_conversation_scrubber(context, rows.conversation)
                    turn = build_scrubbed_turn(rows, stored, index, scrubber)
                    if failure_location:
                        failure_location.describe(turn)
                message = turn.user_message and turn.user_message[:200]
                examples.append(
                    Example(
                        turn.conversation_id,
                        turn.id,
                        turn.created_at,
                        message,
                        turn.answer_preview,
                        failure_location,
                    )
                )
        return examples
