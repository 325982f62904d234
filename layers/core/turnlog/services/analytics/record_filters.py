"""Applies search filters to records that are not yet in the index, with the SQL of a search."""

from collections.abc import Sequence

from turnlog.services.analytics.engine import SqlQuery
from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.manifest import DayManifest, Segment
from turnlog.services.analytics.prices import PriceExpressions
from turnlog.services.analytics.segments import create_query
from turnlog.services.analytics.turn_query import TurnSelection
from turnlog.services.analytics.turn_record import COLUMNS, TEXT_COLUMNS, PricingKey, TurnRecord
from turnlog.services.common.context import Context


class _BatchSelection(TurnSelection):
    """Selects from the relation `batch` instead of the index files."""

    def __init__(
        self,
        context: Context,
        agent_id: str,
        filters: Filters,
        query: SqlQuery,
        keys: set[PricingKey],
    ) -> None:
        super().__init__(context, agent_id, [], filters, query)
        self.prices = PriceExpressions(query, self._settings, keys)

    def _build_live_sql(self, segments: list[tuple[DayManifest, Segment]]) -> str:
        return "batch"

    def build_text_sql(self, starts_ns: Sequence[int] | None = None) -> str:
        return "batch"


def match_records(
    context: Context, agent_id: str, records: Sequence[TurnRecord], filters: Sequence[Filters]
) -> list[set[int]]:
    """Return, for each of `filters`, the `record` ids of the `records` that match it."""
    query = create_query(context)
    pricing_keys = {key for record in records for key in record.bases}
    matches_sql = ", ".join(
        f"(SELECT list(record) FROM {selection.turns_sql})"
        for selection in (
            _BatchSelection(context, agent_id, item, query, pricing_keys) for item in filters
        )
    )
    # Encoding dominates the cost, so only the columns that the SQL references are encoded.
    columns = {name: kind for name, kind in (COLUMNS | TEXT_COLUMNS).items() if name in matches_sql}
    rows_sql = query.bind_list(
        ({name: record.values[name] for name in columns} for record in records),
        f"STRUCT({', '.join(f'{name} {kind}' for name, kind in columns.items())})",
    )
    (matches,) = query.run(f"""
        WITH batch AS MATERIALIZED (SELECT item.* FROM (SELECT unnest({rows_sql}) AS item))
        SELECT {matches_sql}""")
    return [set(record_ids or ()) for record_ids in matches]
