"""Estimates a change's onset, and the latest time at which it is confirmed."""

from bisect import bisect_left
from itertools import accumulate

from turnlog.traces.problems.change_detection.measures import HOUR_NS
from turnlog.traces.problems.change_detection.scan import EVIDENCE_MARGIN, ChangeCandidate
from turnlog.traces.problems.change_detection.series import MIN_ROWS, Series, group_rows

_RAMP_OFFSET_HOURS = (0, 1, 2, 3, 4, 6, 8, 10, 12, 15, 18, 21, 24, 28, 32, 36, 42, 48, 60, 72)
_MIN_RAMP_EVIDENCE = 2.5


def estimate_ramp_ns(series: Series, candidate: ChangeCandidate) -> tuple[int, int]:
    """Return the start and end of the ramp-up of `candidate`, which are equal for a step change.

    A step model estimates a gradual change's onset as its midpoint, so linear ramps are also
    fitted.
    """
    times = series.population.times
    step_ns = times[candidate.first]
    if candidate.is_new_value:
        return step_ns, step_ns
    hours = group_rows(
        candidate.baseline + candidate.rows, lambda row: (times[row] - step_ns) // HOUR_NS
    ).values()
    hour_offsets = [(times[rows[0]] - step_ns) // HOUR_NS + 0.5 for rows in hours]
    counts = list(accumulate(map(len, hours), initial=0))
    totals = list(accumulate(map(series.sum_values, hours), initial=0.0))

    def fit_ramp(ramp_start: int, ramp_end: int) -> float | None:
        low, high = bisect_left(hour_offsets, ramp_start), bisect_left(hour_offsets, ramp_end)
        later_count, later_total = counts[-1] - counts[high], totals[-1] - totals[high]
        if counts[low] < MIN_ROWS or later_count < MIN_ROWS:
            return None
        before, after = totals[low] / counts[low], later_total / later_count
        outer_likelihood = series.compute_log_likelihood(
            counts[low], totals[low], before
        ) + series.compute_log_likelihood(later_count, later_total, after)
        return outer_likelihood + sum(
            series.compute_log_likelihood(
                counts[n + 1] - counts[n],
                totals[n + 1] - totals[n],
                before
                + (after - before) * (hour_offsets[n] - ramp_start) / (ramp_end - ramp_start),
            )
            for n in range(low, high)
        )

    fits = {
        (hours_before, hours_after): score
        for hours_before in _RAMP_OFFSET_HOURS
        for hours_after in _RAMP_OFFSET_HOURS
        if (score := fit_ramp(-hours_before, hours_after)) is not None
    }
    best = max(fits, key=fits.__getitem__, default=(0, 0))
    if (0, 0) not in fits or fits[best] < fits[0, 0] + _MIN_RAMP_EVIDENCE:
        return step_ns, step_ns
    return step_ns - best[0] * HOUR_NS, step_ns + best[1] * HOUR_NS


def find_confirmation_ns(series: Series, candidate: ChangeCandidate) -> int:
    """Return the latest time from which `candidate.rows` is significantly closer to the new
    level.
    """
    before, after = series.compute_mean(candidate.baseline), series.compute_mean(candidate.rows)
    evidence = 0.0
    for count, row in enumerate(reversed(candidate.rows), 1):
        value = series.values[row]
        evidence += series.compute_log_likelihood(1, value, after) - series.compute_log_likelihood(
            1, value, before
        )
        if evidence >= 2 * EVIDENCE_MARGIN and count >= MIN_ROWS:
            return series.population.times[row]
    return series.population.times[candidate.first]
