"""Samples from the index the named scores that change detection analyzes."""

from itertools import groupby

from turnlog.services.analytics.problem_turns import build_score_sql
from turnlog.services.analytics.turn_query import TurnSelection
from turnlog.services.problems.sample import query_turn_metrics
from turnlog.traces.analysis.scores import is_feedback
from turnlog.traces.problems.change_detection.measures import TurnMetrics
from turnlog.traces.problems.change_detection.scores import ScoreSample

# These bound detection's time and memory. A quarter of each sample is the score's latest rows.
_MAX_TOTAL_ROWS, _MAX_ROWS_PER_SCORE = 100_000, 20_000


def sample_scores(
    selection: TurnSelection, turns_sql: str, sampled_turns: list[TurnMetrics]
) -> list[ScoreSample]:
    """Return a sample of each version of each score in `turns_sql`.

    Scores are sampled independently of `sampled_turns`, which would contain few turns with a sparse
    score.
    """
    rows = _query_score_rows(selection, turns_sql) if selection.has_scores else []
    turns_by_key = {turn.key: turn for turn in sampled_turns}
    if missing_keys := {key for _, _, key, _ in rows} - turns_by_key.keys():
        condition = (
            f"turn_key IN (SELECT unnest({selection.query.bind_list(missing_keys, 'BIGINT')}))"
        )
        turns_by_key |= {
            turn.key: turn for turn in query_turn_metrics(selection, turns_sql, condition)
        }
    samples = []
    for (name, version), group in groupby(rows, lambda row: row[:2]):
        scored = [(turns_by_key[key], value) for _, _, key, value in group]
        turns, values = [turn for turn, _ in scored], [value for _, value in scored]
        # The `feedback` measure already covers thumbs.
        if not (is_feedback(name, None) and set(values) <= {-1, 0, 1}):
            samples.append(ScoreSample(name, turns, values, version is not None, version))
    return samples


def _query_score_rows(
    selection: TurnSelection, turns_sql: str
) -> list[tuple[str, str | None, int, float | str]]:
    """Return (name, version, turn key, value or label) rows, oldest first within each version."""
    value_sql, label_sql, version_sql = build_score_sql("name")
    scores_sql = f"""(
        SELECT name, {version_sql} AS version, turn_key, start_ns,
            {value_sql} AS value, {label_sql} AS label
        FROM (SELECT *, unnest(map_keys(score_values)) AS name FROM {turns_sql})
        WHERE status IN ('succeeded', 'failed') AND (value IS NOT NULL OR label IS NOT NULL))"""
    # Sampling by `turn_key` keeps the sample nearly identical across detections and scores.
    rows = selection.query.run(f"""
        WITH limits AS (
            SELECT name,
                least({_MAX_TOTAL_ROWS} // count(*) OVER (), {_MAX_ROWS_PER_SCORE}) AS size,
                count(*) AS total, max(start_ns, {_MAX_ROWS_PER_SCORE // 4}) AS latest_ns
            FROM {scores_sql} GROUP BY name)
        SELECT name, version, turn_key, value, label
        FROM {scores_sql} JOIN (
            SELECT name, size, total, latest_ns[size // 4] AS recent_ns FROM limits) USING (name)
        WHERE total <= size OR start_ns > recent_ns
            OR (turn_key & 1048575) < 0.75 * size / total * 1048576
        ORDER BY name, version, start_ns, turn_key""")
    return [
        (name, version, key, label if value is None else value)
        for name, version, key, value, label in rows
    ]
