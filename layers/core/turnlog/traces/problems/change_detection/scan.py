"""Scans every slice of a series for the time window in which the measure was worst."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from math import log

from msgspec import Struct

from turnlog.traces.problems.change_detection.measures import Cause
from turnlog.traces.problems.change_detection.series import MIN_ROWS, Rows, Series, slice_rows

# Evidence is a log likelihood ratio. This threshold corrects for testing many measures and windows.
# `required_evidence` adds the correction for slices.
_MIN_EVIDENCE = 10.0
_ENDED_WINDOW_PENALTY = 3.0
# A sparse measure over a whole agent has few distinct windows. This applies up to 100 rows.
_MIN_SPARSE_EVIDENCE = 6.5
EVIDENCE_MARGIN = 5.0  # to choose between two models of an established change
_BLOCK_COUNT = 48
_MIN_MISSED_ROWS = 7  # expected rows of a value, for its absence to be significant


class ChangeCandidate(Struct):
    cause: Cause
    rows: Rows  # the affected rows
    baseline: Rows  # comparable earlier rows
    first: int  # the window, as row indexes of the population
    end: int
    evidence: float
    is_new_value: bool = False
    required_evidence: float = _MIN_EVIDENCE


def scan_candidates(series: Series) -> Iterator[ChangeCandidate]:
    all_rows, slices = series.select_rows(()), series.population.slices
    sums = list(accumulate(map(series.values.__getitem__, all_rows), initial=0.0))
    memberships = len(all_rows) + sum(map(len, slices.values()))
    for cause in [(), *((label,) for label in slices)]:
        rows = series.select_rows(cause)
        if len(rows) < MIN_ROWS or (series.is_rate and series.sum_values(rows) < 3):
            continue
        # The false positive rate is divided among slices in proportion to their size.
        required_evidence = _MIN_EVIDENCE + log(memberships / len(rows))
        if series.measure.is_sparse and not cause:
            correction = 1.5 * log(max(1, len(rows) / 100)) + log(series.measure.comparison_count)
            required_evidence = min(required_evidence, _MIN_SPARSE_EVIDENCE + correction)
        slice_candidates = [
            _scan_against_history(series, cause, rows, min(required_evidence, _MIN_EVIDENCE) * 0.8)
        ]
        if cause and _is_new(series, cause, rows):
            slice_candidates.append(_scan_new_value(series, cause, rows, all_rows, sums))
        for candidate in filter(None, slice_candidates):
            # Ended windows far outnumber ongoing ones, so they need more evidence.
            candidate.required_evidence = required_evidence + (
                _ENDED_WINDOW_PENALTY if candidate.end < len(series.values) else 0
            )
            if (
                candidate.evidence >= candidate.required_evidence * 0.7
            ):  # a sub-slice may score higher
                yield candidate


def build_candidate(series: Series, cause: Cause, first: int, end: int) -> ChangeCandidate:
    """Return the candidate for `cause` in the window from row `first` to row `end`."""
    cause_rows = series.select_rows(cause)
    rows, baseline = slice_rows(cause_rows, first, end), slice_rows(cause_rows, 0, first)
    if is_new := len(baseline) < MIN_ROWS:
        baseline = slice_rows(series.select_rows(()), 0, first)
    return ChangeCandidate(
        cause, rows, baseline, first, end, series.compare_rows(rows, baseline), is_new
    )


def has_disappeared(series: Series, cause: Cause) -> bool:
    """Return True if many turns followed the last one with `cause`, as after a rollback."""
    rows = series.population.select_rows(cause)
    share = len(rows) / (rows[-1] - rows[0] + 1)
    return (len(series.values) - 1 - rows[-1]) * share > 4 * _MIN_MISSED_ROWS


def _is_new(series: Series, cause: Cause, rows: Rows) -> bool:
    cause_rows = series.population.select_rows(cause)
    share = len(cause_rows) / (cause_rows[-1] - cause_rows[0] + 1)
    return (
        cause_rows[0] * share >= _MIN_MISSED_ROWS
        and rows[0] - cause_rows[0] < _MIN_MISSED_ROWS / share
    )


class _WindowScorer:
    """Scores any window of `rows` against the remaining rows and `earlier` rows."""

    def __init__(self, series: Series, rows: Rows, earlier: int = 0, earlier_total: float = 0):
        self._evidence, self.size, self._earlier = series.compute_evidence, len(rows), earlier
        self._sums = list(accumulate(map(series.values.__getitem__, rows), initial=earlier_total))

    def score_window(self, first: int, end: int) -> float:
        sums, count, earlier = self._sums, end - first, self._earlier
        total = sums[end] - sums[first]
        score = self._evidence(count, total, earlier + self.size - count, sums[-1] - total)
        if end == self.size or score < EVIDENCE_MARGIN:
            return score
        # A window that is worse only than the rows after it indicates an improvement.
        return min(score, 3 * self._evidence(count, total, earlier + first, sums[first]))

    def find_best_end(self, first: int) -> int:
        end = max(
            _sample_indexes(first + MIN_ROWS, self.size),
            key=lambda index: self.score_window(first, index),
        )
        neighborhood = _get_neighborhood(end, first + MIN_ROWS, self.size)
        end = max(neighborhood, key=lambda index: self.score_window(first, index))
        return (
            end
            if self.score_window(first, end) > self.score_window(first, self.size) + EVIDENCE_MARGIN
            else self.size
        )

    def find_best_start(self, lowest: int, end: int) -> int:
        highest = end - MIN_ROWS
        first = max(
            _sample_indexes(lowest, highest), key=lambda index: self.score_window(index, end)
        )
        return max(
            _get_neighborhood(first, lowest, highest),
            key=lambda index: self.score_window(index, end),
        )


def _sample_indexes(lowest: int, highest: int) -> list[int]:
    return [*range(lowest, highest, (highest - lowest) // 300 + 1), highest]


def _get_neighborhood(index: int, lowest: int, highest: int) -> range:
    radius = (highest - lowest) // 300 + 1
    return range(max(lowest, index - radius), min(highest, index + radius) + 1)


@lru_cache(maxsize=256)
def _list_coarse_windows(size: int) -> list[tuple[int, int]]:
    """List ongoing windows, with denser recent starts, and ended windows of doubling lengths."""
    step, last = max(size // _BLOCK_COUNT, MIN_ROWS), size - MIN_ROWS
    firsts = [*range(MIN_ROWS, last, step), *(size - (MIN_ROWS << n) for n in range(10))]
    windows = [(first, size) for first in firsts if first >= MIN_ROWS]
    length = max(step // 4, MIN_ROWS)
    while length < size:
        stride = max(length // 2, MIN_ROWS)
        windows += [(start, start + length) for start in range(MIN_ROWS, size - length, stride)]
        length *= 2
    return windows


def _scan_against_history(
    series: Series, cause: Cause, rows: Rows, min_score: float
) -> ChangeCandidate | None:
    if len(rows) < 2 * MIN_ROWS:
        return None
    scorer = _WindowScorer(series, rows)
    score, first, end = max(
        (scorer.score_window(*window), *window) for window in _list_coarse_windows(len(rows))
    )
    if score < min_score:
        return None
    for _ in range(2):
        first = scorer.find_best_start(MIN_ROWS, end)
        end = scorer.find_best_end(first)
    last = rows[end] if end < len(rows) else len(series.values)
    evidence = scorer.score_window(first, end)
    return ChangeCandidate(cause, rows[first:end], rows[:first], rows[first], last, evidence)


def _scan_new_value(
    series: Series, cause: Cause, rows: Rows, all_rows: Rows, sums: list[float]
) -> ChangeCandidate | None:
    """Return the candidate for a `cause` without history, comparing `rows` with earlier turns, or
    None.
    """
    earlier, later = bisect_left(all_rows, rows[0]), bisect_left(all_rows, rows[-1]) + 1
    scorer = _WindowScorer(series, rows, earlier, sums[earlier])
    if earlier < MIN_ROWS or scorer.score_window(0, len(rows)) < _MIN_EVIDENCE * 0.7:
        return None
    end = scorer.find_best_end(0)
    evidence = scorer.score_window(0, end)
    if scorer.score_window(scorer.find_best_start(0, end), end) > evidence * 1.01 + EVIDENCE_MARGIN:
        return None  # the value was healthy at first
    if end == len(rows):
        # After a rollback, the later turns are also control rows.
        others = earlier + len(all_rows) - later, sums[earlier] + sums[-1] - sums[later]
        evidence = max(evidence, series.compute_evidence(end, series.sum_values(rows), *others))
    last = rows[end] if end < len(rows) else len(series.values)
    return ChangeCandidate(cause, rows[:end], all_rows[:earlier], rows[0], last, evidence, True)
