"""Prices line items, which store usage separately so that price changes apply retroactively."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from turnlog.traces.models import AgentSettings, ModelPrice

_CENT_DIGITS = 7


class LineItem(Struct, array_like=True, omit_defaults=True, gc=False):
    """The usage of one model or tool. Kind `turn` is a total for the whole turn."""

    kind: Literal["model", "tool", "turn"]
    name: str
    calls: int
    cents: float | None = None  # the sender's cost if `is_reported`, else the list price
    is_reported: bool = False
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    response_name: str | None = None
    other_cents: float = 0  # the part of the list price that a Settings price does not override
    is_partial: bool = False  # some or all of the usage has no list price

    @property
    def splits_tokens(self) -> bool:
        """True if input and output tokens are counted separately, which pricing requires."""
        return bool(self.input_tokens or self.output_tokens)


CostSource = Literal["sender", "settings", "price_table"]


def price_line_item(
    line: LineItem, settings: AgentSettings
) -> tuple[float | None, CostSource | None]:
    # A reported line item with token counts has a cost of 0, which may mean that the sender has no
    # price.
    if line.is_reported and not line.splits_tokens:
        return line.cents, "sender"
    if line.kind == "tool":
        rule = settings.tools.get(line.name)
        if rule and rule.price_cents is not None:
            return rule.price_cents * line.calls, "settings"
    elif settings.models and (rate := _find_model_price(line, settings)):
        cached = rate.cached_input_usd_per_mtok
        microdollars = (
            (line.input_tokens - line.cached_tokens) * rate.input_usd_per_mtok
            + line.cached_tokens * (rate.input_usd_per_mtok if cached is None else cached)
            + line.output_tokens * rate.output_usd_per_mtok
        )
        return microdollars / 10**4 + line.other_cents, "settings"
    if line.is_reported:
        return line.cents, "sender"
    return line.cents, None if line.cents is None else "price_table"


def _find_model_price(line: LineItem, settings: AgentSettings) -> ModelPrice | None:
    if not line.splits_tokens:
        return None
    models = settings.models
    exact = models.get(line.name) or models.get(line.response_name or "")
    # Rows omit the `provider/` prefix, which a setting's key may still have.
    return exact or next((p for n, p in models.items() if n.endswith(f"/{line.name}")), None)


def compute_total(
    lines: Iterable[LineItem], settings: AgentSettings
) -> tuple[float | None, list[str]]:
    """Return the cost of `lines` in cents (None if unpriced), and the names that lack a price."""
    cost, unpriced = None, []
    for line in lines:
        cents, source = price_line_item(line, settings)
        if cents is not None:
            cost = (cost or 0.0) + cents
        if (cents is None and line.kind == "model") or (line.is_partial and source != "settings"):
            name = f"tool:{line.name}" if line.kind == "tool" else line.name
            if name not in unpriced:
                unpriced.append(name)
    return round_cents(cost), sorted(unpriced)


def list_total_only_models(lines: Iterable[LineItem], settings: AgentSettings) -> list[str]:
    """Return the models in `lines` that cannot be priced because they have only token totals."""
    unpriced = [
        line
        for line in lines
        if line.kind == "model" and price_line_item(line, settings)[0] is None
    ]
    priceable = {line.name for line in unpriced if line.splits_tokens}
    return sorted({line.name for line in unpriced} - priceable)


def round_cents(cents: float | None) -> float | None:
    return None if cents is None else round(cents, _CENT_DIGITS)


def combine_line_items(
    added: Iterable[LineItem], removed: Iterable[LineItem] = ()
) -> list[LineItem]:
    """Sum `added` minus `removed` into one line item per name and pricing key."""
    sums: dict[tuple[object, ...], LineItem] = {}
    for sign, lines in ((1, added), (-1, removed)):
        for line in lines:
            pricing_key = (
                line.is_reported,
                line.cents is None,
                line.splits_tokens,
                line.is_partial,
            )
            key = (line.kind, line.name, line.response_name, pricing_key)
            if (combined := sums.get(key)) is None:
                combined = sums[key] = LineItem(line.kind, line.name, 0, None, line.is_reported)
                combined.response_name, combined.is_partial = line.response_name, line.is_partial
            combined.calls += sign * line.calls
            combined.input_tokens += sign * line.input_tokens
            combined.cached_tokens += sign * line.cached_tokens
            combined.output_tokens += sign * line.output_tokens
            combined.other_cents += sign * line.other_cents
            if line.cents is not None:
                combined.cents = (combined.cents or 0.0) + sign * line.cents
    return [line for line in sums.values() if line.calls > 0]
