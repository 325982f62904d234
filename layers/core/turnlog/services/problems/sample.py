"""Samples from the index the per-turn metrics that change detection analyzes."""

from typing import Any

from turnlog.services.analytics.turn_query import METADATA_PREFIX, TurnSelection
from turnlog.traces.problems.change_detection.measures import CallStats, Label, TurnMetrics

# Beyond these counts, older turns are sampled, to bound detection's time and memory.
_MAX_RECENT_TURNS, _MAX_SAMPLED_TURNS = 10_000, 30_000
_MAX_VALUES_PER_TURN = 12  # limit on a turn's documents, tags, metadata, tools or models
_SCALAR_DIMENSIONS = ("user", "release", "environment", "prompt_version")


def sample_turn_metrics(
    selection: TurnSelection, turns_sql: str, turn_count: int
) -> list[TurnMetrics]:
    """Return the metrics of the `turn_count` turns in `turns_sql`, oldest first."""
    query, weight, sample_condition = selection.query, "1", "true"
    if turn_count > _MAX_RECENT_TURNS + _MAX_SAMPLED_TURNS:
        ((recent_ns,),) = query.run(
            f"SELECT max(start_ns, {_MAX_RECENT_TURNS})[-1] FROM {turns_sql}"
        )
        share = _MAX_SAMPLED_TURNS / (turn_count - _MAX_RECENT_TURNS)
        # Sampling by `turn_key` keeps the sample nearly identical across consecutive detections.
        sample_condition = f"start_ns > {recent_ns} OR (turn_key & 1048575) < {int(share * 2**20)}"
        weight = f"if(start_ns > {recent_ns}, 1, {1 / share})"
    return query_turn_metrics(selection, turns_sql, sample_condition, weight)


def query_turn_metrics(
    selection: TurnSelection, turns_sql: str, sample_condition: str, weight: str = "1"
) -> list[TurnMetrics]:
    """Return the metrics of the finished turns that meet the SQL `sample_condition`."""
    slice_sql = f"[:{_MAX_VALUES_PER_TURN}]"
    rows = selection.query.run(f"""
        SELECT start_ns, conversation_key, shape,
            [{", ".join(selection.resolve_dimension(name)[0] for name in _SCALAR_DIMENSIONS)}],
            documents{slice_sql}, tags{slice_sql}, map_keys(metadata){slice_sql},
                map_values(metadata){slice_sql},
            list_transform(tools{slice_sql}, lambda t: (t.name, t.calls, t.ms, t.errors)),
            list_transform(models{slice_sql}, lambda m: (m.name, m.calls, m.ms)),
            status = 'failed', if(status = 'succeeded', latency_ms, NULL), retrieval_ms,
            input_tokens, cached_input_tokens, output_tokens, if(unpriced, NULL, cents),
            top_score, feedback, {selection.build_findings_sql(["weak_retrieval"])},
                {weight}::DOUBLE, turn_key
        FROM {turns_sql} WHERE status IN ('succeeded', 'failed') AND ({sample_condition})
        ORDER BY start_ns DESC, turn_key DESC""")
    interned_labels: dict[Label, Label] = {}
    return [_build_turn_metrics(rows.pop(), interned_labels) for _ in range(len(rows))]


def _build_turn_metrics(row: tuple[Any, ...], interned_labels: dict[Label, Label]) -> TurnMetrics:
    (
        start_ns,
        conversation,
        shape,
        scalar_values,
        documents,
        tags,
        keys,
        values,
        tools,
        models,
        *rest,
    ) = row
    labels = [
        *(
            (name, value)
            for name, value in zip(_SCALAR_DIMENSIONS, scalar_values, strict=True)
            if value
        ),
        *(("document", name) for name in documents),
        *(("tag", name) for name in dict.fromkeys(tags)),
        *((METADATA_PREFIX + key, value) for key, value in zip(keys, values, strict=True) if key),
    ]
    return TurnMetrics(
        start_ns,
        conversation,
        shape,
        [interned_labels.setdefault(label, label) for label in labels],
        [CallStats(*use) for use in tools],
        [CallStats(*use) for use in models],
        *rest,
    )
