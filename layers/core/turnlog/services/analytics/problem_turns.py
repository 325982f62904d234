"""Selects a problem's turns: the part of a detection result that the `problem` filter needs."""

from collections.abc import Callable

from msgspec import Struct

from turnlog.errors import NotFound
from turnlog.services.analytics.engine import SqlQuery
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.storage.table import Key
from turnlog.traces.analysis.scores import VERDICT, parse_score_name
from turnlog.traces.problems.change_detection.measures import (
    OPERATOR_VERSION,
    Cause,
    ScoreVariant,
    get_measure,
)

DimensionResolver = Callable[..., tuple[str, bool]]  # `TurnSelection.resolve_dimension`


def build_score_sql(name_sql: str) -> tuple[str, str, str]:
    """Return SQL for the value, label and version of the score that `name_sql` names.

    Operators' verdicts have the version `OPERATOR_VERSION`, which distinguishes them from a posted
    score of the same name.
    """
    is_verdict = f"{name_sql} = '{VERDICT}' AND verdict IS NOT NULL"
    return (
        f"if({is_verdict}, (verdict = 'right')::DOUBLE, score_values[{name_sql}])",
        f"score_labels[{name_sql}]",
        f"if({is_verdict}, '{OPERATOR_VERSION}', score_versions[{name_sql}])",
    )


class Scope(Struct):
    measure: str
    cause: Cause = ()
    since_ns: int | None = None
    until_ns: int | None = None
    fingerprint: str | None = None  # of a recurring error
    score: ScoreVariant | None = None
    score_threshold: float = 0  # an affected turn's score crosses this value in `score.direction`

    def build_cause_sql(self, query: SqlQuery, resolve_dimension: DimensionResolver) -> str:
        conditions = ["NOT is_what_if"]
        for name, value in self.cause:
            (sql, is_list), bound = resolve_dimension(name), query.bind(value)
            conditions.append(f"list_contains({sql}, {bound})" if is_list else f"{sql} = {bound}")
        return f"coalesce({' AND '.join(conditions)}, false)"

    def build_period_sql(self) -> str:
        until = "" if self.until_ns is None else f" AND start_ns < {self.until_ns:d}"
        return f"(start_ns >= {self.since_ns or 0:d}{until})"

    def build_usage_sql(self, query: SqlQuery, unit: str) -> str:
        """Return SQL for a turn's tools or models, selected by `unit` and filtered by `cause`."""
        name = dict(self.cause).get(unit)
        if name is None:
            return f"{unit}s"
        return f"list_filter({unit}s, lambda used: used.name = {query.bind(name)})"

    def build_score_value_sql(self, query: SqlQuery) -> str:
        """Return SQL for a turn's score, or for whether it has the label of `score`, as 0 or 1.

        It is NULL for a turn without a score of the same version.
        """
        assert self.score
        value, label, version = build_score_sql(query.bind(parse_score_name(self.measure)))
        if self.score.label is not None:
            value = f"({label} = {query.bind(self.score.label)})::INT"
        return f"if({version} IS NOT DISTINCT FROM {query.bind(self.score.version)}, {value}, NULL)"

    def build_event_sql(self, query: SqlQuery, resolve_dimension: DimensionResolver) -> str:
        """Return a SQL condition that a turn has the problem's score, error, finding or event.

        The condition is `true` if `measure` applies to every turn.
        """
        if self.score:
            operator = ">" if self.score.direction > 0 else "<"
            value, threshold = self.build_score_value_sql(query), query.bind(self.score_threshold)
            return f"coalesce({value} {operator} {threshold}, false)"
        if self.fingerprint:
            listed = "list_transform(faults, lambda fault: fault.fingerprint)"
            return f"list_contains({listed}, {query.bind(self.fingerprint)})"
        if self.measure == "tool_error":
            return (
                f"len(list_filter({self.build_usage_sql(query, 'tool')}, "
                f"lambda t: t.errors > 0)) > 0"
            )
        if self.measure in _EVENT_SQL_BY_METRIC:
            return _EVENT_SQL_BY_METRIC[self.measure]
        if get_measure(self.measure).scale == "rate":
            findings, _ = resolve_dimension("finding", [self.measure])
            return f"list_contains({findings}, {query.bind(self.measure)})"
        return "true"

    def build_sql(self, query: SqlQuery, resolve_dimension: DimensionResolver) -> str:
        event = self.build_event_sql(query, resolve_dimension)
        conditions = self.build_cause_sql(query, resolve_dimension), self.build_period_sql(), event
        return f"({' AND '.join(conditions)})"


_EVENT_SQL_BY_METRIC = {
    "failure": "status = 'failed'",
    "feedback": "feedback IS NOT DISTINCT FROM 'down'",
    "negative_ratings": "feedback IS NOT DISTINCT FROM 'down'",
    "tool_latency": "tool_call_count > 0",
    "retrieval_latency": "retrieval_ms > 0",
    "retrieval_score": "top_score IS NOT NULL",
}


class _ProblemScope(Struct):
    id: str
    scope: Scope


class _ProblemScopes(Struct):
    problems: list[_ProblemScope] = []
    aliases: dict[str, str] = {}


def build_problems_key(context: Context, agent_id: str) -> Key:
    return storage_keys.get_index_days_range(context.tenant, agent_id).partition, "problems"


def load_problem_scope(context: Context, agent_id: str, problem_id: str) -> Scope:
    stored = (
        context.store.get(build_problems_key(context, agent_id), _ProblemScopes) or _ProblemScopes()
    )
    for problem in stored.problems:
        if problem.id == stored.aliases.get(problem_id, problem_id):
            return problem.scope
    raise NotFound("No such problem. It may have passed, or its turns may have expired.")
