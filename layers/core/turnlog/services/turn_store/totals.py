"""Computes a turn's contribution to its conversation's totals, and sums contributions."""

from collections.abc import Callable, Sequence

from turnlog.services.turn_store.records import RowValues, Totals
from turnlog.traces.analysis.turn_summary import TurnFacts
from turnlog.traces.models import Row
from turnlog.traces.pricing import costs
from turnlog.traces.pricing.costs import LineItem


def compute_turn_totals(row: Row | RowValues, facts: TurnFacts) -> Totals:
    outcome, settled = facts.outcome, row.settled_cost_cents
    return Totals(
        row.tokens_used or 0,
        int(row.tokens_used is not None),
        facts.lines if settled is None else [LineItem("turn", "", 1, settled, True)],
        int(outcome.failed and (outcome.ends_when_idle or not outcome.is_open)),
        outcome.pending_approvals,
    )


def sum_totals(added: Sequence[Totals], removed: Sequence[Totals] = ()) -> Totals:
    def sum_field(get_value: Callable[[Totals], int]) -> int:
        return sum(map(get_value, added)) - sum(map(get_value, removed))

    return Totals(
        sum_field(lambda totals: totals.tokens),
        sum_field(lambda totals: totals.turns_with_tokens),
        costs.combine_line_items(
            (line for totals in added for line in totals.line_items),
            (line for totals in removed for line in totals.line_items),
        ),
        sum_field(lambda totals: totals.failed_count),
        sum_field(lambda totals: totals.pending_approvals),
        sum_field(lambda totals: totals.stale_row_count),
    )
