"""Outlier findings as SQL, so that they do not depend on the order in which turns arrive."""

from collections.abc import Collection

from turnlog.services.analytics.engine import SqlQuery
from turnlog.services.findings.baselines import MIN_COHORT_TURNS
from turnlog.traces.findings.baselines import (
    GROWTH_RATIO,
    GROWTH_TURNS,
    LARGE_PROMPT_TOKENS,
    MIN_BASELINE_TURNS,
    OUTLIER_THRESHOLDS,
    UPPER_QUANTILE,
    Baseline,
    CohortBaseline,
    OutlierThreshold,
)

OUTLIER_KINDS = (*OUTLIER_THRESHOLDS, "context_growth")

_METRIC_COLUMNS = {
    "slow_prep": "prep_latency_ms",
    "slow_graph": "graph_latency_ms",
    "cost_spike": "cents",
    "weak_retrieval": "top_score",
}
_STEP_KINDS = ("model", "tool", "retrieval")
_MAX_COHORTS = 300  # the largest cohorts, as many as fit in one table item
_MAX_ROWS_PER_PARTITION = 250_000  # DuckDB cannot spill medians and lists to disk
_IS_ENDED_SQL = "status IN ('succeeded', 'failed')"


def compute_cohort_baselines(query: SqlQuery, turns_sql: str) -> dict[int, CohortBaseline]:
    """Return the baselines of the turns in `turns_sql`, by cohort key."""
    baselines = ", ".join(
        f"if(count({column}) >= {MIN_COHORT_TURNS}, "
        f"[{', '.join(_build_baseline_sql(column))}], NULL)"
        for column in _METRIC_COLUMNS.values()
    )
    step_medians_sql = ", ".join(f"median({kind}_ms)" for kind in _STEP_KINDS)
    rows = query.run(f"""
        SELECT likeness, [{baselines}], [{step_medians_sql}] FROM {turns_sql} WHERE {_IS_ENDED_SQL}
            AND NOT is_what_if
        GROUP BY likeness HAVING count(*) >= {MIN_COHORT_TURNS}
        ORDER BY count(*) DESC, likeness LIMIT {_MAX_COHORTS}""")
    return {
        cohort_key: CohortBaseline(
            {
                kind: Baseline(*baseline)
                for kind, baseline in zip(_METRIC_COLUMNS, baselines, strict=True)
                if baseline
            },
            dict(zip(_STEP_KINDS, step_ms, strict=True)),
        )
        for cohort_key, baselines, step_ms in rows
    }


def find_outliers(
    query: SqlQuery,
    turns_sql: str,
    row_count: int,
    kinds: Collection[str],
    cohorts: dict[int, CohortBaseline],
) -> dict[str, list[int]]:
    """Return outlier record ids by kind. `turns_sql` must select complete conversations."""
    partition_count, records_by_kind = (
        row_count // _MAX_ROWS_PER_PARTITION + 1,
        dict[str, list[int]](),
    )
    for partition in range(partition_count):
        partition_sql = (
            f"(FROM {turns_sql} WHERE hash(conversation_key) % {partition_count} = {partition})"
        )
        for kind, records in _find_partition_outliers(query, partition_sql, kinds, cohorts).items():
            records_by_kind.setdefault(kind, []).extend(records)
    return records_by_kind


def _find_partition_outliers(
    query: SqlQuery, turns_sql: str, kinds: Collection[str], cohorts: dict[int, CohortBaseline]
) -> dict[str, list[int]]:
    threshold_kinds = [kind for kind in OUTLIER_THRESHOLDS if kind in kinds]
    agent_thresholds = query.bind_list(
        (
            {"likeness": cohort_key}
            | {
                k: OUTLIER_THRESHOLDS[k].compute_threshold(cohort.baselines[k])
                if k in cohort.baselines
                else None
                for k in threshold_kinds
            }
            for cohort_key, cohort in cohorts.items()
        ),
        f"STRUCT("
        f"{', '.join(['likeness BIGINT', *(f'{kind} DOUBLE' for kind in threshold_kinds)])})",
    )
    conversation_thresholds = [
        f"{_build_threshold_sql(OUTLIER_THRESHOLDS[kind], _METRIC_COLUMNS[kind])} AS {kind}"
        for kind in threshold_kinds
    ]
    conditions = {
        kind: f"{_METRIC_COLUMNS[kind]} {'<' if OUTLIER_THRESHOLDS[kind].is_lower_bound else '>'}"
        f" coalesce(own.{kind}, agent.item.{kind})"
        for kind in threshold_kinds
    }
    if "context_growth" in kinds:
        conditions["context_growth"] = f"record IN ({_CONTEXT_GROWTH_SQL})"
    (record_lists,) = query.run(f"""
        WITH ended AS MATERIALIZED (
            SELECT record, conversation_key, likeness, start_ns, prompt_tokens,
                {", ".join(f"{column}::DOUBLE AS {column}" for column in _METRIC_COLUMNS.values())}
            FROM {turns_sql} WHERE {_IS_ENDED_SQL})
        SELECT
            {", ".join(f"list(record) FILTER ({condition})" for condition in conditions.values())}
        FROM ended
        LEFT JOIN (
            SELECT {", ".join(["conversation_key", *conversation_thresholds])} FROM ended
            WHERE conversation_key IN (
                SELECT conversation_key FROM ended GROUP BY 1
                HAVING count(*) >= {MIN_BASELINE_TURNS})
            GROUP BY conversation_key
        ) own USING (conversation_key)
        LEFT JOIN (SELECT unnest({agent_thresholds}) AS item) agent
            ON agent.item.likeness = likeness""")
    return {
        kind: records for kind, records in zip(conditions, record_lists, strict=True) if records
    }


def _build_baseline_sql(column: str) -> tuple[str, str, str]:
    """Return the SQL aggregates for the median, MAD and upper quantile of `column`."""
    quantile_index = f"floor({UPPER_QUANTILE}::DOUBLE * (count({column}) - 1))::BIGINT + 1"
    return (
        f"median({column})",
        f"mad({column}::DOUBLE)",
        f"list_sort(list({column}))[{quantile_index}]",
    )


def _build_threshold_sql(threshold: OutlierThreshold, column: str) -> str:
    """Return SQL for `threshold` applied to a conversation's own baseline of `column`.

    The value is NULL if the conversation has fewer than `MIN_BASELINE_TURNS` values.
    """
    baseline_sql = _build_baseline_sql(column)
    limits = ", ".join(
        " + ".join(
            f"{w:.17e} * {part}" for w, part in zip(limit, (*baseline_sql, 1), strict=True) if w
        )
        for limit in threshold.limits
    )
    floor_sql = f"if({baseline_sql[0]} > 0, least({limits}), '-inf')"
    threshold_sql = floor_sql if threshold.is_lower_bound else f"greatest({limits})"
    return f"if(count({column}) >= {MIN_BASELINE_TURNS}, {threshold_sql}, NULL)"


# For each conversation in `ended`, selects the first turn from which the prompt stays large, unless
# it is the last turn. A list lambda would be quadratic: DuckDB copies a captured list for each
# element.
_CONTEXT_GROWTH_SQL = f"""
    SELECT arg_min(record, position) FROM (
        SELECT record, conversation_key, threshold, turn_count,
            row_number() OVER in_order AS position,
            min(prompt_tokens) OVER (
                in_order ROWS BETWEEN CURRENT ROW AND {GROWTH_TURNS - 1} FOLLOWING
            ) AS sustained_tokens
        FROM ended JOIN (
            SELECT conversation_key, count(*) AS turn_count,
                greatest({LARGE_PROMPT_TOKENS}, {GROWTH_RATIO} * list_median(
                    min_by(prompt_tokens, (start_ns, prompt_tokens, record), {GROWTH_TURNS})
                )) AS threshold
            FROM ended WHERE prompt_tokens > 0 GROUP BY conversation_key
            HAVING turn_count >= {MIN_BASELINE_TURNS} AND max(prompt_tokens) > threshold
        ) USING (conversation_key)
        WHERE prompt_tokens > 0
        WINDOW in_order AS (PARTITION BY conversation_key ORDER BY start_ns, prompt_tokens, record))
    WHERE sustained_tokens > threshold AND position < turn_count GROUP BY conversation_key"""
