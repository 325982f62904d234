"""A measure's time series over an agent's turns, and its slices by label."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from math import log
from statistics import fmean

from turnlog.traces.problems.change_detection.measures import (
    HOUR_NS,
    Cause,
    Label,
    Measure,
    TurnMetrics,
)

Rows = list[int]  # ascending indexes into a population

MIN_ROWS = 8  # minimum row count on each side of a change
_MAX_SLICES_PER_DIMENSION = 300
_MAX_SLICES = 1500
_MIN_VARIANCE = 0.02**2


class Population:
    """The rows of a series: one per turn, or one per turn and tool or model."""

    def __init__(self, turns: Sequence[TurnMetrics], unit: str) -> None:
        self.turns: list[TurnMetrics] = []
        self.items: list[object] = []
        self.strata: list[str] = []  # rows of one stratum are comparable
        slices: defaultdict[Label, Rows] = defaultdict(list)
        for turn in turns:
            stats_by_unit = {"tool": turn.tools, "model": turn.models}
            shared = turn.labels + [
                (kind, stats.name)
                for kind, unit_stats in stats_by_unit.items()
                if kind != unit
                for stats in unit_stats
            ]
            for stats in stats_by_unit.get(unit, [None]):
                row = len(self.items)
                for label in [*shared, (unit, stats.name)] if stats else shared:
                    slices[label].append(row)
                self.turns.append(turn)
                self.items.append(stats or turn)
                self.strata.append(stats.name if stats and unit == "tool" else turn.shape)
        self.times = [turn.start_ns for turn in self.turns]
        self.times_of_day = [timestamp_ns // (2 * HOUR_NS) % 12 for timestamp_ns in self.times]
        self.slices = _select_largest_slices(slices)
        self._values: dict[str, list[tuple[str, ...]]] = {}

    def get_dimension_lookup(self, dimension: str) -> Callable[[int], tuple[str, ...]]:
        """Return a function that maps a row to its values of `dimension`."""
        if dimension not in self._values:
            values_by_row = self._values.setdefault(dimension, [()] * len(self.items))
            for (name, value), rows in self.slices.items():
                for row in rows if name == dimension else ():
                    values_by_row[row] += (value,)
        return self._values[dimension].__getitem__

    def select_rows(self, cause: Cause) -> Rows:
        if not cause:
            return list(range(len(self.items)))
        rows = self.slices.get(cause[0], [])
        for label in cause[1:]:
            rows = sorted(set(rows).intersection(self.slices.get(label, ())))
        return rows

    def find_row_index(self, timestamp_ns: int | None) -> int:
        return len(self.times) if timestamp_ns is None else bisect_left(self.times, timestamp_ns)


def _select_largest_slices(slices: dict[Label, Rows]) -> dict[Label, Rows]:
    ranked: list[tuple[int, Label]] = []
    counts: defaultdict[str, int] = defaultdict(int)
    large = [label for label, rows in slices.items() if len(rows) >= MIN_ROWS]
    for label in sorted(large, key=lambda label: -len(slices[label])):
        counts[label[0]] += 1
        if counts[label[0]] <= _MAX_SLICES_PER_DIMENSION:
            ranked.append((counts[label[0]], label))
    return {label: slices[label] for _, label in sorted(ranked)[:_MAX_SLICES]}


class Series:
    """A measure's `values`, signed so that higher is worse, and centered per stratum if not
    rates or scores. `raw` has one value per row, and defaults to what `measure` reads.
    """

    def __init__(
        self, population: Population, measure: Measure, raw: list[float | None] | None = None
    ) -> None:
        self.population, self.measure, self.is_rate = population, measure, measure.scale == "rate"
        raw = raw or list(map(measure.read, population.items))
        is_size = measure.scale == "size"
        self.is_known = [value is not None and (value > 0 or not is_size) for value in raw]
        if measure.name == "feedback":
            # Before the first rating, the application may have had no feedback feature.
            turns = population.turns
            first = next((row for row, turn in enumerate(turns) if turn.feedback), len(turns))
            self.is_known[:first] = [False] * first
        self.raw = [float(value or 0) for value in raw]
        self.values = [
            measure.direction * (log(value) if is_size and value > 0 else value)
            for value in self.raw
        ]
        self.variance = _MIN_VARIANCE
        if not self.is_rate and len(rows := self.select_rows(())) > 1:
            values = self.values
            # Centering would hide a release that lowers a score by calling different tools.
            strata = {} if measure.score else group_rows(rows, population.strata.__getitem__)
            for members in strata.values():
                self.shift_values(members, -self.compute_mean(members))
            # Successive differences estimate the noise, and are robust to a lasting shift.
            noise = fmean([(values[a] - values[b]) ** 2 for a, b in pairwise(rows)]) / 2
            self.variance = max(noise, _MIN_VARIANCE)

    def select_rows(self, cause: Cause) -> Rows:
        return list(filter(self.is_known.__getitem__, self.population.select_rows(cause)))

    def sum_values(self, rows: Iterable[int]) -> float:
        return sum(map(self.values.__getitem__, rows))

    def compute_mean(self, rows: Rows) -> float:
        return self.sum_values(rows) / len(rows)

    def shift_values(self, rows: Rows, amount: float) -> None:
        values = self.values
        for row in rows:
            values[row] += amount

    def exclude_rows(self, rows: Rows) -> None:
        for row in rows:
            self.is_known[row] = False

    def compute_evidence(
        self, count: float, total: float, others: float, others_total: float
    ) -> float:
        """Return the log likelihood ratio that `count` rows are worse than `others`, or 0 if
        not.
        """
        if not count or not others or (difference := total / count - others_total / others) <= 0:
            return 0
        if not self.is_rate:
            return difference * difference * count * others / (count + others) / (2 * self.variance)
        pooled = _compute_max_log_likelihood(count + others, total + others_total)
        return (
            _compute_max_log_likelihood(count, total)
            + _compute_max_log_likelihood(others, others_total)
            - pooled
        )

    def compare_rows(self, rows: Rows, others: Rows) -> float:
        return self.compute_evidence(
            len(rows), self.sum_values(rows), len(others), self.sum_values(others)
        )

    def compute_log_likelihood(self, count: float, total: float, level: float) -> float:
        """Return the log likelihood of `count` rows with mean `level`, up to a constant."""
        if not self.is_rate:
            return (total * level - count * level * level / 2) / self.variance
        level = min(max(level, 1e-3), 1 - 1e-3)
        return total * log(level) + (count - total) * log(1 - level)


def _compute_max_log_likelihood(count: float, events: float) -> float:
    if not 1e-9 < events < count - 1e-9:
        return 0
    return events * log(events / count) + (count - events) * log(1 - events / count)


def group_rows(rows: Iterable[int], key: Callable[[int], Hashable]) -> dict[Hashable, Rows]:
    groups: defaultdict[Hashable, Rows] = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def slice_rows(rows: Rows, first: int, end: int) -> Rows:
    return rows[bisect_left(rows, first) : bisect_left(rows, end)]
