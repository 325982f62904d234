"""Lists the score names of an agent's turns, with each score's kind and labels."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from turnlog.services.analytics.filters import SCORE_PREFIX, Filters
from turnlog.services.analytics.label_scrubbing import build_label_scrubber
from turnlog.services.analytics.score_sql import COUNTED_SCORE_SQL, SCORE_ROWS_SQL
from turnlog.services.analytics.turn_query import TurnSelection, query_index
from turnlog.services.common.context import Context

ScoreKind = Literal["numeric", "boolean", "categorical", "text"]

_MAX_LABELS = 50


class LabelCount(Struct):
    label: str
    count: int


class ScoreName(Struct):
    """`kind` is `boolean` if every value is 0 or 1, `categorical` if there are labels but no
    values, and `text` if there are only comments. `labels` has the 50 most frequent.
    """

    name: str
    kind: ScoreKind
    count: int  # number of turns with this score
    mean: float | None
    min: float | None
    max: float | None
    is_derived: bool  # produced by an evaluator: the range is 0 to 1, and higher is better
    labels: list[LabelCount] = []
    more_labels: int = 0


class ScoreNames(Struct):
    """Names are ordered by descending turn count."""

    scores: list[ScoreName]
    pending: int


def list_score_names(
    context: Context, agent_id: str, filters: Filters, *, scrub: bool = False
) -> ScoreNames:
    """List the score names of the turns of `agent_id` that match `filters`.

    What-if turns are excluded unless `filters.what_if` is true.
    """

    def run_query(selection: TurnSelection) -> list[ScoreName]:
        names = _query_score_names(selection) if selection.has_scores else []
        if scrub:
            _scrub_names(selection, names)
        return names

    filters = replace(filters, what_if=bool(filters.what_if))
    return ScoreNames(*query_index(context, agent_id, filters, run_query))


def _query_score_names(selection: TurnSelection) -> list[ScoreName]:
    query, turns_sql = selection.query, selection.turns_sql
    names = {
        name: ScoreName(name, *fields)
        for name, *fields in query.run(f"""
            SELECT score_name,
                CASE bool_and(score_value IN (0, 1))
                    WHEN true THEN 'boolean' WHEN false THEN 'numeric' ELSE 'text' END,
                count(*) AS turns, favg(score_value), min(score_value), max(score_value),
                bool_or(map_contains(score_versions, score_name))
            FROM (SELECT {SCORE_ROWS_SQL}, score_versions, verdict FROM {turns_sql})
            WHERE {COUNTED_SCORE_SQL} GROUP BY ALL ORDER BY turns DESC, score_name""")
    }
    for name, label_count, labels in query.run(f"""
        SELECT name, count(*), min_by((label, turns), (-turns, label), {_MAX_LABELS}) FROM (
            SELECT score_name AS name, label, count(*) AS turns FROM (
                SELECT verdict, unnest(map_keys(score_labels)) AS score_name,
                    unnest(map_values(score_labels)) AS label
                FROM {turns_sql})
            WHERE {COUNTED_SCORE_SQL} GROUP BY ALL)
        GROUP BY name"""):
        entry = names[name]
        entry.kind = "categorical" if entry.kind == "text" else entry.kind
        entry.labels = [LabelCount(*label) for label in labels]
        entry.more_labels = label_count - len(labels)
    return list(names.values())


def _scrub_names(selection: TurnSelection, names: list[ScoreName]) -> None:
    labels = [("score", entry.name) for entry in names]
    labels += [(SCORE_PREFIX + entry.name, item.label) for entry in names for item in entry.labels]
    scrubber = build_label_scrubber(selection, labels)
    for entry in names:
        entry.name = scrubber.scrub(entry.name)
        for item in entry.labels:
            item.label = scrubber.scrub(item.label)
