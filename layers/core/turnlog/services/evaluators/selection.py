"""SQL that selects an evaluator's subjects from the index."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from turnlog.errors import InvalidInputError
from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.json_filters import parse_json_filters
from turnlog.services.analytics.manifest import DayManifest
from turnlog.services.analytics.outlier_queries import OUTLIER_KINDS
from turnlog.services.analytics.score_sql import build_value_sql, build_version_sql
from turnlog.services.analytics.turn_query import TurnSelection, query_with_repair
from turnlog.services.common.context import Context
from turnlog.services.grading.records import Evaluator

_FEED_MARGIN_SECONDS = 30


def parse_evaluator_filter(raw_filter: dict[str, Any]) -> Filters:
    """Parse `raw_filter`, which must be decidable from a single turn when it is indexed."""
    filters = parse_json_filters(raw_filter, "filter", excluded=["problem"])
    for kind in sorted(set(filters.finding) & set(OUTLIER_KINDS)):
        raise InvalidInputError(
            f"filter: the finding {kind} depends on other turns, so only a run can filter by it."
        )
    if filters.what_if is None:
        filters.what_if = False
    return filters


class SubjectSelection:
    """An evaluator's subjects. Each is a turn: with conversation scope, the conversation's last."""

    def __init__(
        self,
        context: Context,
        evaluator: Evaluator,
        days: list[DayManifest],
        feed_count: int | None,
    ) -> None:
        self._context, self._evaluator, self._days = context, evaluator, days
        self._feed_count = feed_count
        self.all_turns = TurnSelection(context, evaluator.agent_id, days, Filters())
        self.query = self.all_turns.query
        self.version_sql = build_version_sql(self.query, evaluator.name)
        self.key_column = f"{evaluator.definition.scope}_key"  # identifies a subject

    @cached_property
    def unindexed_count(self) -> int:
        """The agent's acknowledged turns that the index may not reflect yet."""
        if self._feed_count is None:
            return self.all_turns.estimate_pending_count()
        return self._feed_count

    def may_lack_change(self, changed_at: float) -> bool:
        """Return whether a score stored at `changed_at` may be unindexed, and yet not counted."""
        now, delay_seconds = self._context.store.now(), self._context.deployment.feed.delay_seconds
        if self._feed_count is not None or now > changed_at + delay_seconds + _FEED_MARGIN_SECONDS:
            return False
        ((read_at,),) = self.query.run(f"""
            SELECT max(read_at) FROM {self.all_turns.turns_sql}
            WHERE {self.version_sql} IS NOT NULL""")
        return bool((read_at or 0) < changed_at)

    def build_turns_sql(self, filters: Filters) -> str:
        agent_id = self._evaluator.agent_id
        return TurnSelection(self._context, agent_id, self._days, filters, self.query).turns_sql

    @cached_property
    def subjects_sql(self) -> str:
        """Adds the columns `score`, and `is_right`: false if any turn has the verdict `wrong`."""
        definition = self._evaluator.definition
        value_sql = build_value_sql(self.query, self._evaluator.name)
        score_sql = f"if({self.version_sql} IS NULL, NULL, {value_sql}) AS score"
        turns_sql = self.build_turns_sql(parse_evaluator_filter(definition.filter))
        if definition.scope == "turn":
            return f"""(
                SELECT *, {score_sql}, verdict = 'right' AS is_right FROM {turns_sql}
                WHERE coalesce(later_status, first_status) IN ('succeeded', 'failed'))"""
        return f"""(
            SELECT *, {score_sql} FROM {turns_sql} JOIN (
                SELECT arg_max(record, (start_ns, trace_id)) AS record,
                    bool_and(verdict = 'right') AS is_right
                FROM {self.all_turns.turns_sql} GROUP BY conversation_key) USING (record))"""


def query_subjects[T](
    context: Context, evaluator: Evaluator, run_query: Callable[[SubjectSelection], T]
) -> T:
    return query_with_repair(
        context,
        [evaluator.agent_id],
        lambda days, feed_count, _: run_query(
            SubjectSelection(context, evaluator, days, feed_count)
        ),
    )
