"""Metric baselines and outlier thresholds.

Thresholds are data, so that Python and the index's SQL evaluate them identically.
"""

import operator
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import inf
from statistics import median
from typing import NamedTuple

from msgspec import Struct

from turnlog.traces.analysis.turn_summary import TurnFacts
from turnlog.traces.models import Row

MIN_BASELINE_TURNS = 5  # turns of one conversation
UPPER_QUANTILE = 0.8

# Context growth means that the prompt exceeds both limits for `GROWTH_TURNS` turns.
GROWTH_RATIO, LARGE_PROMPT_TOKENS, GROWTH_TURNS = 4, 8000, 3

_MAD_TO_STANDARD_DEVIATION = 1.4826  # scales a median absolute deviation


class Baseline(Struct, array_like=True):
    median: float
    spread: float  # the median absolute deviation
    upper: float  # the value at `UPPER_QUANTILE`


class CohortBaseline(Struct, array_like=True):
    """The baselines of an agent's turns that share a cohort key."""

    baselines: dict[str, Baseline]  # by the kind of finding
    step_ms: dict[str, float]  # milliseconds per turn, by step kind


CohortBaselineLookup = Callable[[Row, TurnFacts], CohortBaseline | None]


class ThresholdFormula(NamedTuple):
    """A weighted sum of a baseline's statistics, plus a margin."""

    median: float = 0
    spread: float = 0
    upper: float = 0
    margin: float = 0

    def evaluate(self, baseline: Baseline) -> float:
        weighted_sum = (
            self.median * baseline.median
            + self.spread * baseline.spread
            + self.upper * baseline.upper
        )
        return weighted_sum + self.margin


class OutlierThreshold(NamedTuple):
    """An outlier rule: a turn is an outlier if its metric is beyond all of the `limits`."""

    get_metric: Callable[[Row, TurnFacts], float | None]
    limits: Sequence[ThresholdFormula]
    is_lower_bound: bool = False

    def compute_threshold(self, baseline: Baseline) -> float:
        """Return the threshold for `baseline`. A lower bound requires a positive median."""
        limits = [limit.evaluate(baseline) for limit in self.limits]
        if self.is_lower_bound:
            return min(limits) if baseline.median > 0 else -inf
        return max(limits)

    def build_predicate(self, norm: Baseline) -> Callable[[float], bool]:
        """Return a predicate that tests whether a value is beyond the threshold for `norm`."""
        return partial(
            operator.gt if self.is_lower_bound else operator.lt, self.compute_threshold(norm)
        )


class Outlier(NamedTuple):
    row: Row
    facts: TurnFacts
    value: float
    median: float
    cohort: CohortBaseline | None  # None if it was compared with its own conversation


def compute_shape_key(facts: TurnFacts) -> str:
    """Return a key for the tools and retrieval in `facts`, which predict latency and cost."""
    return ",".join(["retrieval" if facts.hits else "", *sorted(facts.tools)])[:500]


def compute_cohort_key(row: Row, facts: TurnFacts) -> int:
    """Hash the turn's shape and model. Turns with the same key share a baseline."""
    return zlib.crc32(f"{compute_shape_key(facts)}/{row.model}".encode(errors="replace"))


def get_top_score(facts: TurnFacts) -> float | None:
    scores = [hit[3] for hit in facts.hits if hit[3] is not None]
    return max(scores) if scores else None


def _build_upper_limits(ratio: float, margin: float) -> list[ThresholdFormula]:
    """Return limits relative to the median: by `ratio`, by `margin`, and by deviation."""
    # A value is not an outlier if many turns exceed the median by as much.
    quantile_limit = ThresholdFormula(upper=1.4)
    return [
        ThresholdFormula(ratio),
        ThresholdFormula(1, margin=margin),
        ThresholdFormula(1, spread=6 * _MAD_TO_STANDARD_DEVIATION),
        quantile_limit,
    ]


OUTLIER_THRESHOLDS: Mapping[str, OutlierThreshold] = {
    "slow_prep": OutlierThreshold(lambda row, _: row.prep_latency_ms, _build_upper_limits(2, 200)),
    "slow_graph": OutlierThreshold(
        lambda row, _: row.graph_latency_ms, _build_upper_limits(1.5, 300)
    ),
    "cost_spike": OutlierThreshold(
        lambda row, _: row.get_billed_cents(), _build_upper_limits(2.5, 0.01)
    ),
    "weak_retrieval": OutlierThreshold(
        lambda _, facts: get_top_score(facts),
        [ThresholdFormula(0.6), ThresholdFormula(1, spread=-3 * _MAD_TO_STANDARD_DEVIATION)],
        is_lower_bound=True,
    ),
}


def find_outliers(
    kind: str,
    turns: Sequence[tuple[Row, TurnFacts]],
    get_cohort_baseline: CohortBaselineLookup | None,
) -> Iterator[Outlier]:
    """Yield the `turns` that are outliers of `kind` against the conversation's baseline.

    If `turns` is too short for a baseline, use the agent's cohort baseline.
    """
    threshold = OUTLIER_THRESHOLDS[kind]
    measured = [
        (turn, value) for turn in turns if (value := threshold.get_metric(*turn)) is not None
    ]
    if conversation_baseline := _compute_baseline([value for _, value in measured]):
        is_outlier = threshold.build_predicate(conversation_baseline)
        yield from (
            Outlier(*turn, v, conversation_baseline.median, None)
            for turn, v in measured
            if is_outlier(v)
        )
        return
    for turn, value in measured:
        cohort = get_cohort_baseline(*turn) if get_cohort_baseline else None
        if (
            cohort
            and (baseline := cohort.baselines.get(kind))
            and threshold.build_predicate(baseline)(value)
        ):
            yield Outlier(*turn, value, baseline.median, cohort)


def _compute_baseline(values: list[float]) -> Baseline | None:
    if len(values) < MIN_BASELINE_TURNS:
        return None
    median_value, upper = median(values), sorted(values)[int(UPPER_QUANTILE * (len(values) - 1))]
    return Baseline(median_value, median(abs(value - median_value) for value in values), upper)
