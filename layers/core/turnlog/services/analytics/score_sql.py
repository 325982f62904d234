"""SQL for the score columns of the index. Names and labels are always bound parameters."""

from collections.abc import Mapping

from turnlog.services.analytics.engine import SqlQuery
from turnlog.services.analytics.filters import Filters, parse_score_value
from turnlog.traces.analysis.scores import VERDICT

# Unnests a turn's scores into one row each, with the columns `score_name` and `score_value`.
SCORE_ROWS_SQL = (
    "unnest(map_keys(score_values)) AS score_name, unnest(map_values(score_values)) AS score_value"
)
# Excludes an agent key's score named `verdict`. It needs the columns `score_name` and `verdict`.
COUNTED_SCORE_SQL = f"(score_name != '{VERDICT}' OR verdict IS NOT NULL)"


def build_value_sql(query: SqlQuery, name: str) -> str:
    """Return SQL for the value of the score `name`, which is NULL if the turn has none."""
    return _build_lookup_sql(query, "score_values", name)


def build_label_sql(query: SqlQuery, name: str) -> str:
    return _build_lookup_sql(query, "score_labels", name)


def _build_lookup_sql(query: SqlQuery, column: str, name: str) -> str:
    """Return SQL for `name` in the map `column`. For `verdict`, it has only an operator's score."""
    lookup_sql = f"{column}[{query.bind(name)}]"
    return f"if(verdict IS NULL, NULL, {lookup_sql})" if name == VERDICT else lookup_sql


def build_version_sql(query: SqlQuery, name: str) -> str:
    """Return SQL for the version of the producer of `name`, which is NULL for a posted score."""
    return f"score_versions[{query.bind(name)}]"


def build_dimension_sql(query: SqlQuery, name: str) -> str:
    """Return SQL for the label of the score `name`, or else its value as text."""
    value_text = rf"regexp_replace({build_value_sql(query, name)}::VARCHAR, '\.0$', '')"
    return f"coalesce({build_label_sql(query, name)}, {value_text})"


def merge_score_values(
    values: Mapping[str, float | None], labels: Mapping[str, str]
) -> dict[str, float | str]:
    """Return each score's entry in `values`, or in `labels` if the value is None, by score name."""
    merged = {name: labels.get(name) if value is None else value for name, value in values.items()}
    return {name: value for name, value in sorted(merged.items()) if value is not None}


def build_presence_sql(query: SqlQuery, name: str) -> str:
    return f"map_contains(score_values, {query.bind(name)})"


def build_score_conditions(query: SqlQuery, filters: Filters) -> list[str]:
    """Return a SQL condition for each `min_score`, `max_score` and `score_labels` filter."""
    conditions = [
        f"{build_value_sql(query, name)} {operator} {query.bind(bound)}"
        for operator, bounds in ((">=", filters.min_score), ("<=", filters.max_score))
        for name, bound in bounds.items()
    ]
    for name, labels in filters.score_labels.items():
        if not labels:
            continue
        condition = f"{build_label_sql(query, name)} IN ({', '.join(map(query.bind, labels))})"
        # As in `build_dimension_sql`, the value is the fallback for a missing label.
        if values := [value for value in map(parse_score_value, labels) if value is not None]:
            bound_values = ", ".join(map(query.bind, values))
            condition = f"coalesce({condition}, {build_value_sql(query, name)} IN ({bound_values}))"
        conditions.append(condition)
    return conditions
