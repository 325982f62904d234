"""A tenant's own prices as SQL, so that a price set later applies to turns already indexed."""

from collections.abc import Iterable

from turnlog.services.analytics.engine import SqlQuery
from turnlog.services.analytics.turn_record import PricingKey, hash_pricing_key
from turnlog.traces.models import AgentSettings
from turnlog.traces.pricing import costs
from turnlog.traces.pricing.costs import LineItem


class PriceExpressions:
    """Builds SQL expressions for costs.

    Cost is linear in usage, so each rate is derived by pricing a unit quantity.
    """

    def __init__(
        self, query: SqlQuery, settings: AgentSettings, pricing_keys: Iterable[PricingKey]
    ) -> None:
        self._formulas = {
            hash_pricing_key(pricing_key): formula
            for pricing_key in pricing_keys
            if (formula := _build_price_formula(query, settings, pricing_key))
        }

    def build_cents_sql(self, lines_sql: str = "lines") -> str:
        """Return SQL for the total cost of `lines_sql`, which is NULL if no item has a price."""
        cases = " ".join(f"WHEN {key} THEN {formula}" for key, formula in self._formulas.items())
        if not cases and lines_sql == "lines":
            return "cost_cents"
        line_cents_sql = f"CASE line.basis {cases} ELSE line.cents END" if cases else "line.cents"
        return f"round(list_sum(list_transform({lines_sql}, lambda line: {line_cents_sql})), 7)"

    def build_is_unpriced_sql(self, lines_sql: str = "lines") -> str:
        if not self._formulas and lines_sql == "lines":
            return "is_unpriced"
        priced = "".join(f" AND line.basis <> {key}" for key in self._formulas)
        return f"len(list_filter({lines_sql}, lambda line: line.is_unpriced{priced})) > 0"


def _build_price_formula(
    query: SqlQuery, settings: AgentSettings, pricing_key: PricingKey
) -> str | None:
    kind, name, response_name, is_reported, splits_tokens = pricing_key

    def compute_price(calls: int = 0, *tokens: int, other_cents: float = 0) -> float | None:
        line = LineItem(kind, name, calls, None, is_reported, *tokens)  # type: ignore[arg-type]
        line.output_tokens += splits_tokens
        line.response_name, line.other_cents = response_name, other_cents
        cents, source = costs.price_line_item(line, settings)
        return cents if source == "settings" else None

    if (base := compute_price()) is None:
        return None
    rates = {
        "calls": compute_price(1),
        "input": compute_price(0, 1, 0, 0),
        "cached": compute_price(0, 0, 1, 0),
        "output": compute_price(0, 0, 0, 1),
        "other_cents": compute_price(other_cents=1),
    }
    terms = (f"line.{name} * {query.bind((rate or 0) - base)}" for name, rate in rates.items())
    return " + ".join(terms)
