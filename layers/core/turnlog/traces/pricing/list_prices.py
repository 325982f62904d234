"""List prices, from the data that genai-prices bundles."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from functools import lru_cache
from typing import Any

from msgspec import Struct

from turnlog.traces.conventions.usage import TokenUsage, UsageDetails

Rate = tuple[tuple[int, float], ...]  # (applies above this many input tokens, USD per million)
Rates = dict[str, Rate]  # by the table's name for each unit

# Price changes and off-peak periods all start on 15-minute boundaries.
_PERIOD_NS = 15 * 60 * 10**9
_CHEAPER_TIERS = ("flex", "batch")
_TEXT_UNITS = (
    "input_mtok",
    "cache_read_mtok",
    "cache_write_mtok",
    "cache_write_1h_mtok",
    "output_mtok",
)
_BEDROCK_ID_PATTERN = re.compile(r"(?:[a-z-]+\.)?[a-z0-9]+\.[a-z].*")


class PriceBreakdown(Struct, array_like=True, omit_defaults=True, gc=False):
    """The pricing details of a call with more than standard-tier text tokens."""

    # Input (including cached), cached and output text tokens, each as the number of standard tokens
    # with the same cost. A price in Settings applies to these.
    tokens: tuple[int, int, int]
    other_cents: float = 0  # audio, images and searches, which Settings cannot price
    is_partial: bool = False  # a part of the call has no list price


def compute_list_cost(
    name: str, response_name: str | None, provider: str | None, usage: TokenUsage, at_ns: int
) -> float | None:
    """Return the list price of `usage` in cents.

    The library only resolves the model, because its Decimal arithmetic is too slow.
    """
    rates = _get_rates(name, response_name, provider, at_ns // _PERIOD_NS)
    if rates is None or usage.input is None or usage.output is None:
        return None
    input_tokens = usage.input
    microdollars = (input_tokens - usage.cache_read - usage.cache_write) * _select_price(
        rates["input_mtok"], input_tokens
    )
    microdollars += usage.output * _select_price(rates["output_mtok"], input_tokens)
    if usage.cache_read or usage.cache_write:
        microdollars += usage.cache_read * _select_price(rates["cache_read_mtok"], input_tokens)
        microdollars += usage.cache_write * _select_price(rates["cache_write_mtok"], input_tokens)
    return microdollars / 10**4 + (
        _compute_fee(rates, "requests", 1) if "requests_kcount" in rates else 0
    )


def compute_detailed_cost(
    name: str,
    response_name: str | None,
    provider: str | None,
    usage: TokenUsage,
    details: UsageDetails,
    at_ns: int,
) -> tuple[float | None, PriceBreakdown | None]:
    """Return the list price and its breakdown, for a call with cache writes or other `details`."""
    period = at_ns // _PERIOD_NS
    standard = _get_rates(name, response_name, provider, period)
    if standard is None or usage.input is None or usage.output is None:
        return None, None
    tier_rates = _get_rates(name, response_name, provider, period, details.tier)
    if tier_rates is None and details.tier in _CHEAPER_TIERS:
        return None, None  # the standard price is not even a lower bound
    rates, input_tokens = tier_rates or standard, usage.input
    counts, is_partial = _count_tokens_by_unit(name, usage, details, rates)
    cost_by_unit = {
        unit: count * _select_price(rates[unit], input_tokens) for unit, count in counts.items()
    }

    def as_standard(base: str, *others: str) -> int:
        units, price = (base, *others), _select_price(standard[base], input_tokens)
        equivalent_tokens = (
            sum(cost_by_unit.get(unit, 0) for unit in units) / price if price else None
        )
        return (
            sum(counts.get(unit, 0) for unit in units)
            if equivalent_tokens is None
            else round(equivalent_tokens)
        )

    uncached = as_standard("input_mtok", "cache_write_mtok", "cache_write_1h_mtok")
    cached = as_standard("cache_read_mtok")
    searches = _compute_fee(rates, "web_searches", details.web_searches)
    quote = PriceBreakdown(
        (uncached + cached, cached, as_standard("output_mtok")),
        sum(cost for unit, cost in cost_by_unit.items() if unit not in _TEXT_UNITS) / 10**4
        + searches,
        is_partial or tier_rates is None or bool(details.web_searches and not searches),
    )
    return sum(cost_by_unit.values()) / 10**4 + searches + _compute_fee(rates, "requests", 1), quote


def _count_tokens_by_unit(
    name: str, usage: TokenUsage, details: UsageDetails, rates: Rates
) -> tuple[dict[str, int], bool]:
    """Return token counts by price unit, and whether some can be priced only as a lower bound."""
    counts = {
        "input_mtok": (usage.input or 0) - usage.cache_read - usage.cache_write,
        "cache_read_mtok": usage.cache_read,
        "cache_write_mtok": usage.cache_write,
        "output_mtok": usage.output or 0,
    }
    uncached_audio = max(0, details.input_audio - details.cached_audio)
    # The last column is True if the unit costs more than its parent unit when it has no list price.
    # Gemini lists an audio input price only if it differs from the text price.
    parts = (
        ("cache_write_1h_mtok", "cache_write_mtok", details.cache_write_1h, True),
        ("cache_audio_read_mtok", "cache_read_mtok", details.cached_audio, False),
        ("input_audio_mtok", "input_mtok", uncached_audio, "gemini" not in name),
        ("input_image_mtok", "input_mtok", details.input_image, False),
        ("output_audio_mtok", "output_mtok", details.output_audio, True),
        ("output_image_mtok", "output_mtok", details.output_image, True),
    )
    is_partial = False
    for unit, parent_unit, count, costs_more in parts:
        if count and unit in rates:
            counts[unit] = min(count, counts[parent_unit])
            counts[parent_unit] -= counts[unit]
        elif count and costs_more:
            is_partial = True
    return counts, is_partial


def compute_tool_fee(
    name: str, response_name: str | None, provider: str | None, unit: str, count: int, at_ns: int
) -> float | None:
    """Return the fee in cents for `count` of `unit` of a provider-executed tool, if listed."""
    rates = _get_rates(name, response_name, provider, at_ns // _PERIOD_NS)
    return _compute_fee(rates, unit, count) if rates and f"{unit}_kcount" in rates else None


def _compute_fee(rates: Rates, unit: str, count: int) -> float:
    rate = rates.get(f"{unit}_kcount")
    return count * rate[-1][1] / 10 if rate else 0.0


def _select_price(rate: Rate, input_tokens: int) -> float:
    for above, price in rate:
        if input_tokens > above:
            return price
    return 0.0


def load_price_table() -> None:
    """Import the price table now, so that the first priced span does not wait for it."""
    _find_model("gpt-4o", None)


@lru_cache(maxsize=4096)
def _get_rates(
    name: str, response_name: str | None, provider: str | None, period: int, tier: str | None = None
) -> Rates | None:
    model = (response_name and _find_model(response_name, provider)) or _find_model(name, provider)
    if not model:
        return None
    timestamp = datetime.fromtimestamp(period * _PERIOD_NS / 1e9, UTC)
    model_prices = _get_tier_prices(model, tier, timestamp) if tier else model.get_prices(timestamp)
    if model_prices is None:
        return None
    prices = {unit: price for unit, price in vars(model_prices).items() if price is not None}
    input_price = prices.get("input_mtok")
    if input_price is None and prices.get("output_mtok") is None and any(prices.values()):
        return None  # priced by something other than tokens
    defaults = dict.fromkeys(("input_mtok", "cache_read_mtok", "cache_write_mtok"), input_price)
    return {
        unit: _parse_rate(price)
        for unit, price in {**defaults, "output_mtok": None, **prices}.items()
    }


def _get_tier_prices(model: Any, tier: str, timestamp: datetime) -> Any:
    context = {"service_tier": tier, "processing": tier, "speed": tier}
    variants = [v for v in model.price_variants or () if v.when.items() <= context.items()]
    if not variants:
        return None
    # A tier's start date in the table is its verification date, which may be long after its
    # introduction.
    starts = (getattr(variant.constraint, "start_date", date.min) for variant in variants)
    return model.get_prices(max(timestamp, datetime.combine(min(starts), time.min, UTC)), context)


def _parse_rate(price: Any) -> Rate:
    if price is None:
        return ()
    tiers = [(tier.start, float(tier.price)) for tier in getattr(price, "tiers", ())]
    return (*sorted(tiers, reverse=True), (-1, float(getattr(price, "base", price))))


@lru_cache(maxsize=1024)
def _find_model(name: str, provider: str | None) -> Any:
    from genai_prices.data_snapshot import get_snapshot  # lazy: a 100 ms import, unused by reads

    for model_name, provider_id in _iter_model_aliases(name, provider):
        try:
            return get_snapshot().find_provider_model(model_name, None, provider_id, None)[1]
        except LookupError:
            continue
    return None


def _iter_model_aliases(name: str, provider: str | None) -> Iterator[tuple[str, str | None]]:
    if provider:
        yield name, provider
    yield name, None
    if _BEDROCK_ID_PATTERN.fullmatch(name):
        yield name, "aws"
    for separator in "/:":
        prefix, matched_separator, remainder = name.partition(separator)
        # Strip only known provider or router prefixes: `acme/gpt-4o` may be a different model.
        if matched_separator and remainder:
            yield remainder, prefix
            if prefix in ("models", "litellm", "bedrock", "vertex_ai") or prefix.startswith("arn"):
                yield from _iter_model_aliases(remainder.rpartition("/")[2], None)
