"""An agent's hourly turn counts, and the tests for a surge, a drop and a silence in them."""

from functools import cached_property
from itertools import accumulate, groupby, pairwise
from math import exp, inf, log, sqrt
from statistics import fmean, median_low
from typing import NamedTuple

from turnlog.traces.problems.change_detection.measures import VOLUME_MEASURE

MIN_EVIDENCE = 14.0  # a log likelihood ratio
MIN_HISTORY_HOURS = 36

_WEEK_HOURS = 168
_WINDOW_HOURS = (1, 2, 3, 4, 6, 9, 12, 18, 24, 36, 48, 72)
_BLOCK_HOURS = 3
_MAX_DROP_RATIO, _OUTAGE_RATIO = 0.55, 0.1  # actual count / expected count
_MIN_OUTAGE_HOURS = 3
# Silence is significant once this many conversations are missing. One long session counts as many.
_MIN_MISSED_CONVERSATIONS, _MAX_CONVERSATION_TURNS = 10, 5
# Per unit of volatility: the logarithm of the factor on a ratio's threshold, and the minimum
# excess of a surge and deficit of a drop, in days of normal traffic.
_RATIO_MARGIN, _SURGE_DAYS, _DROP_DAYS = 1.0, 3.0, 1.5


class Deviation(NamedTuple):
    """The actual turn count in the hours [`first`, `end`), and the count expected from earlier
    days.
    """

    evidence: float
    first: int
    end: int
    actual: float
    expected: float

    def overlaps(self, other: Deviation) -> bool:
        return self.first < other.end and other.first < self.end


class HourlyTraffic:
    """Hourly turn counts, starting at `origin_hour` since the epoch.

    The variance of a count is `dispersion` times its Poisson variance.
    """

    def __init__(self, counts: list[float], dispersion: float, origin_hour: int) -> None:
        self.counts, self._dispersion, self.origin_hour = counts, dispersion, origin_hour
        self._sums = list(accumulate(counts, initial=0.0))
        # A surge must not raise the baseline of the days after it by much.
        limit = 3 * sorted(counts[:48])[-5] + 4 * dispersion
        self._capped = [min(count, limit) for count in counts[:48]]
        for hour in range(48, len(counts)):
            limit = 2 * max(self._capped[hour % 24 :: 24]) + 4 * dispersion
            self._capped.append(min(counts[hour], limit))

    def measure_deviation(
        self, first: int, end: int, profile: list[float] | None = None
    ) -> Deviation:
        profile, (days, hours) = profile or self._build_profile(first), divmod(end - first, 24)
        actual, expected = (
            self._count_turns(first, end),
            max(days * profile[24] + profile[hours], 1),
        )
        # `expected` is itself an estimate, from a period `basis` times as long.
        basis = first / max(24, end - first)
        history, pooled = expected * basis, (actual + expected * basis) / (1 + basis)
        evidence = history * log(expected / pooled) + (actual and actual * log(actual / pooled))
        return Deviation(evidence / self._dispersion, first, end, actual, expected)

    def find_deviations(self) -> list[Deviation]:
        """Return anomalous deviations that do not overlap, the most significant first."""
        size, candidates = len(self.counts), list[Deviation]()
        for first in range(MIN_HISTORY_HOURS, size):
            profile = self._build_profile(first)
            ends = {min(first + hours, size) for hours in (*_WINDOW_HOURS, size)}
            candidates += [self.measure_deviation(first, end, profile) for end in ends]
        deviations: list[Deviation] = []
        for candidate in sorted(candidates, reverse=True):
            if candidate.evidence < MIN_EVIDENCE:
                break
            if not any(map(candidate.overlaps, deviations)) and self._is_anomalous(candidate):
                deviations.append(self._fit_start(self._fit_end(candidate.first)))
        return deviations

    def _fit_end(self, first: int) -> Deviation:
        """Return the best anomalous window that starts at hour `first`, preferring an ongoing
        window.
        """
        size, profile = len(self.counts), self._build_profile(first)
        windows = (
            self.measure_deviation(first, end, profile) for end in range(first + 1, size + 1)
        )
        anomalous = list(filter(self._is_anomalous, windows))
        best, longest = max(anomalous), anomalous[-1]
        is_ongoing = longest.end == size and longest.evidence > best.evidence * 0.95 - 3
        return longest if is_ongoing else best

    def _fit_start(self, deviation: Deviation) -> Deviation:
        firsts = range(max(MIN_HISTORY_HOURS, deviation.first - 6), deviation.first + 1)
        windows = (self.measure_deviation(first, deviation.end) for first in firsts)
        return max(filter(self._is_anomalous, windows))

    def find_silence_deadline(self, first: int) -> int | None:
        """Return the hour at which zero traffic since hour `first` becomes significant, or None."""
        # Bursty traffic has had empty hours before. The longest run may have been an outage.
        empty_runs = sorted(
            sum(map(self._estimate_min_count, hours))
            for is_empty, hours in groupby(range(len(self.counts)), lambda h: not self.counts[h])
            if is_empty
        )
        min_count = _MIN_MISSED_CONVERSATIONS * min(self._dispersion, _MAX_CONVERSATION_TURNS)
        threshold = max(min_count, 2 * max(empty_runs[:-1], default=0))
        missed = accumulate(map(self._estimate_min_count, range(first, first + _WEEK_HOURS)))
        return next(
            (end for end, count in enumerate(missed, first + 1) if count >= threshold), None
        )

    def estimate_hourly_rate(self, first: int, end: int) -> float:
        """Return the mean count, over all days, of the times of day from `first` up to `end`."""
        means = [fmean(self.counts[hour::24]) for hour in range(24)]
        return fmean(means[hour % 24] for hour in range(first, end))

    def _estimate_min_count(self, hour: int) -> float:
        """Return a conservative count for `hour`, from the same hour of other days and weeks."""
        days = [other for other in range(hour % 24, len(self.counts), 24) if other != hour]
        daily = median_low([self.counts[other] for other in days] or [0])
        if weekly := [self.counts[other] for other in days if (hour - other) % _WEEK_HOURS == 0]:
            return min(daily, median_low(weekly))
        if not self._can_be_weekend(hour):
            return daily
        weekend = [self.counts[other] for other in days if self._is_weekend_everywhere(other)]
        return min(daily, *weekend or [self._get_night_rate(len(self.counts))])

    def _count_turns(self, first: int, end: int) -> float:
        return self._sums[end] - self._sums[first]

    def _build_profile(self, first: int) -> list[float]:
        """Return the expected cumulative counts of the 24 hours from `first`."""
        days = [self._capped[(first + hour) % 24 : first : 24] for hour in range(24)]
        return list(
            accumulate(
                (sum(daily_counts) / len(daily_counts) for daily_counts in days), initial=0.0
            )
        )

    def _get_night_rate(self, end: int) -> float:
        """Return the hourly count at the least busy time of day, in the hours before `end`."""
        profile = self._build_profile(end)[::_BLOCK_HOURS]
        return min(later - earlier for earlier, later in pairwise(profile)) / _BLOCK_HOURS

    @cached_property
    def _volatility(self) -> float:
        """The standard deviation of a block's log count, beyond the daily cycle and sampling.

        Differencing adjacent blocks cancels a lasting shift, such as a weekend or an incident.
        """
        blocks = [
            self._count_turns(first, first + _BLOCK_HOURS) / self._dispersion + 0.5
            for first in range(0, len(self.counts) - _BLOCK_HOURS + 1, _BLOCK_HOURS)
        ]
        lag = 24 // _BLOCK_HOURS
        samples = sorted(
            (log(a * d / (b * c)) ** 2, 1 / a + 1 / b + 1 / c + 1 / d)
            for (a, b), (c, d) in zip(pairwise(blocks), pairwise(blocks[lag:]), strict=False)
            if min(a + b, c + d) >= 6
        )
        if len(samples) < 4:
            return 0
        # The edges of an incident are outliers. The lowest 80% of chi-squared have a mean of 0.44.
        variance = fmean(square for square, _ in samples[: len(samples) * 4 // 5]) / 0.44
        # Sampling noise hides the volatility of light traffic, so it is not all subtracted.
        noise = fmean(noise for _, noise in samples)
        return sqrt(max(0.3 * noise, variance - 0.7 * noise) / 4)

    def _is_anomalous(self, deviation: Deviation) -> bool:
        """Return True if `deviation` exceeds the volatility and differs from most earlier days."""
        _, first, end, actual, expected = deviation
        hours = min(24, end - first)
        # Both the window's first day and its daily average must be anomalous.
        counts = self._count_turns(first, first + hours), actual * hours / (end - first)
        margin = exp(_RATIO_MARGIN * self._volatility)
        noise = self._volatility * self._sums[first] / first * 24
        if actual > expected:
            is_large = actual >= max(
                exp(VOLUME_MEASURE.min_effect) * margin * expected, expected + _SURGE_DAYS * noise
            )
            return is_large and min(counts) > margin * self._get_surge_threshold(first, end)
        max_ratio = max(_OUTAGE_RATIO, _MAX_DROP_RATIO / margin**2)
        is_outage = actual <= _OUTAGE_RATIO / 2 * expected and end - first >= _MIN_OUTAGE_HOURS
        if not is_outage and actual > min(max_ratio * expected, expected - _DROP_DAYS * noise):
            return False
        earlier = [sum(self._capped[start : start + hours]) for start in range(first - 24, -1, -24)]
        weekly = earlier[6::7]
        lowest = min(sorted(earlier)[len(earlier) // 8], median_low(weekly or earlier))
        if max(counts) >= max(0.25, 0.7 / margin**2) * lowest:
            return False
        return bool(weekly) or not self._can_be_first_weekend(deviation, max_ratio)

    def _get_surge_threshold(self, first: int, end: int) -> float:
        """Return the surge threshold for the first day of the hours [`first`, `end`), from earlier
        days.
        """
        hours, starts = min(24, end - first), range(first - 24, -1, -24)
        earlier = [self._count_turns(start, start + hours) for start in starts]
        highest = max(sorted(earlier)[-1 - len(earlier) // 8], median_low(earlier[6::7] or [0]))
        # With fewer weekdays in the baseline, a high count is weaker evidence.
        weekday_count = sum(not self._can_be_weekend(start + hours // 2) for start in starts)
        if not weekday_count and not all(map(self._is_weekend_everywhere, range(first, end))):
            return inf
        return (1.4 if weekday_count > 1 else 1.8) * highest

    def _can_be_first_weekend(self, drop: Deviation, max_ratio: float) -> bool:
        """Return whether `drop` could be the first weekend in the observed traffic."""
        if drop.actual < 0.3 * self._get_night_rate(drop.first) * (drop.end - drop.first):
            return False
        weekdays = [hour for hour in range(drop.first, drop.end) if not self._can_be_weekend(hour)]
        rates = [later - earlier for earlier, later in pairwise(self._build_profile(drop.first))]
        expected = sum(rates[(hour - drop.first) % 24] for hour in weekdays)
        actual = sum(self.counts[hour] for hour in weekdays)
        return expected < drop.expected / 4 or actual > max_ratio * expected

    def _can_be_weekend(self, hour: int) -> bool:
        """Return whether `hour` is between Friday noon and Monday noon UTC.

        That interval covers the weekend in most time zones.
        """
        return (self.origin_hour + hour - 36) % _WEEK_HOURS < 72

    def _is_weekend_everywhere(self, hour: int) -> bool:
        return self._can_be_weekend(hour - 24) and self._can_be_weekend(hour + 24)
