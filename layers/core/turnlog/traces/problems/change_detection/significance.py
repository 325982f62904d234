"""Tests a candidate's significance, effect size and cause."""

from collections import Counter
from collections.abc import Callable, Hashable
from math import log1p, sqrt
from statistics import fmean, median

from turnlog.traces.problems.change_detection.measures import DAY_NS, ROLLOUT_DIMENSIONS, Label
from turnlog.traces.problems.change_detection.scan import EVIDENCE_MARGIN, ChangeCandidate
from turnlog.traces.problems.change_detection.series import (
    MIN_ROWS,
    Rows,
    Series,
    group_rows,
    slice_rows,
)

_MIN_CONVERSATIONS = 4
_MIN_RATE_RATIO = 1.5
_BASELINE_BLOCKS = 24


def compute_mean_difference(series: Series, candidate: ChangeCandidate) -> float:
    return series.compute_mean(candidate.rows) - series.compute_mean(candidate.baseline)


def is_significant(series: Series, candidate: ChangeCandidate) -> bool:
    """Return whether `candidate` is significant in `series`.

    The test corrects for correlation within conversations and for overdispersion.
    """
    rows, baseline, turns = candidate.rows, candidate.baseline, series.population.turns

    def get_conversation(row: int) -> int:
        return turns[row].conversation

    evidence = series.compare_rows(rows, baseline)
    if series.is_rate:
        events = [row for row in rows if series.values[row]]
        conversation_count = len(group_rows(events, get_conversation))
        if conversation_count < _MIN_CONVERSATIONS:
            return False
        # Repeats within a conversation that are expected by chance are not penalized.
        sizes = [len(members) for members in group_rows(rows, get_conversation).values()]
        expected = sum(1 - (1 - len(events) / len(rows)) ** size for size in sizes)
        if series.measure.score:
            evidence /= _estimate_design_effect(series, candidate, get_conversation)
        else:
            evidence *= min(1, conversation_count / expected)
    else:
        samples = [
            [
                series.compute_mean(members)
                for members in group_rows(sample_rows, get_conversation).values()
            ]
            for sample_rows in (rows, baseline)
        ]
        if min(map(len, samples)) < _MIN_CONVERSATIONS:
            return False
        # Welch's test guards against a few rows that all fall in a long tail.
        mean_variances = [
            (max(_compute_variance(s), series.variance / 2) / len(s), len(s) - 1) for s in samples
        ]
        noise = sum(mean_variance for mean_variance, _ in mean_variances)
        degrees_of_freedom = noise**2 / sum(
            mean_variance**2 / count for mean_variance, count in mean_variances
        )
        distance = max(0, fmean(samples[0]) - fmean(samples[1]))
        evidence = min(
            evidence, degrees_of_freedom / 2 * log1p(distance**2 / noise / degrees_of_freedom)
        )
    return evidence / _estimate_overdispersion(series, baseline) >= candidate.required_evidence


def _estimate_design_effect(
    series: Series, candidate: ChangeCandidate, get_cluster: Callable[[int], int]
) -> float:
    """Return the factor, at least 1, by which correlation within clusters inflates variance.

    A grader often assigns the same score to every turn of a conversation.
    """

    def count_pairs(rows: Rows) -> int:
        return sum(len(part) * (len(part) - 1) for part in group_rows(rows, get_cluster).values())

    # Estimate the correlation from all rows, since a short window may be constant by chance.
    affected_rows, all_rows = set(candidate.rows), series.select_rows(())
    cluster_squares = row_squares = pair_count = 0.0
    for rows in group_rows(all_rows, affected_rows.__contains__).values():
        mean = series.compute_mean(rows)
        row_squares += sum((series.values[row] - mean) ** 2 for row in rows)
        cluster_squares += sum(
            (series.sum_values(cluster) - mean * len(cluster)) ** 2
            for cluster in group_rows(rows, get_cluster).values()
        )
        pair_count += count_pairs(rows)
    if not (row_squares and pair_count):
        return 1
    correlation = (cluster_squares / row_squares - 1) * len(all_rows) / pair_count
    samples = candidate.rows, candidate.baseline
    pairs_per_row = fmean(
        [count_pairs(rows) / len(rows) for rows in samples], [1 / len(rows) for rows in samples]
    )
    return 1 + min(max(correlation, 0), 1) * pairs_per_row


def _compute_variance(values: list[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


def _estimate_overdispersion(series: Series, baseline: Rows) -> float:
    """Return the factor, at least 1, by which `baseline` varies over time beyond sampling noise."""
    size = len(baseline) // _BASELINE_BLOCKS
    if size < MIN_ROWS:
        return 1
    means = [
        series.compute_mean(baseline[n * size : (n + 1) * size]) for n in range(_BASELINE_BLOCKS)
    ]
    baseline_level, level = median(means), fmean(means)
    expected_variance = (level * (1 - level) if series.is_rate else series.variance) / size
    observed_variance = (
        median((mean - baseline_level) ** 2 for mean in means) / 0.455
    )  # the median of chi-squared
    return max(1, observed_variance / expected_variance / 2) if expected_variance else 1


def has_minimum_effect_size(series: Series, candidate: ChangeCandidate) -> bool:
    """Return whether `candidate` reaches the measure's minimum effect size.

    The effect is also tested stratified by shape, origin and time of day.
    """
    measure, population, difference = (
        series.measure,
        series.population,
        compute_mean_difference(series, candidate),
    )
    if difference < measure.min_effect or not _is_beyond_daily_cycle(series, candidate):
        return False
    before, after = compute_levels(series, candidate.rows, candidate.baseline)
    if (after - before) * measure.direction <= measure.min_absolute_change:
        return False
    min_rate = min(before * _MIN_RATE_RATIO, before + measure.sufficient_rate_change)
    if series.is_rate and after < min_rate:
        return False
    cause_dimensions = {dimension for dimension, _ in candidate.cause}
    keys: list[Callable[[int], Hashable]] = [
        population.strata.__getitem__,
        *(
            population.get_dimension_lookup(name)
            for name in ("environment", "tag")
            if name not in cause_dimensions
        ),
    ]
    return all(
        _compute_stratified_difference(series, candidate, key) >= difference / 2 for key in keys
    )


def _is_beyond_daily_cycle(series: Series, candidate: ChangeCandidate) -> bool:
    times, min_effect, difference = (
        series.population.times,
        series.measure.min_effect,
        compute_mean_difference(series, candidate),
    )
    hour = series.population.times_of_day.__getitem__
    earlier = group_rows(candidate.baseline, hour)
    pairs = [
        (rows, earlier[key])
        for key, rows in group_rows(candidate.rows, hour).items()
        if len(earlier.get(key, ())) >= MIN_ROWS
    ]
    if (
        times[candidate.first] - times[candidate.baseline[0]] < DAY_NS
        and difference < 3 * min_effect
    ):
        # Without an earlier day to compare these hours with, only a large effect counts.
        has_pairs = times[candidate.rows[-1]] - times[candidate.baseline[0]] > DAY_NS
        if not (has_pairs and pairs):
            return False
    paired_count = sum(len(rows) for rows, _ in pairs)
    if not pairs or (series.measure.is_sparse and paired_count * 2 < len(candidate.rows)):
        return True
    weights = [1 / (1 / len(rows) + 1 / len(others)) for rows, others in pairs]
    differences = [
        series.compute_mean(rows) - series.compute_mean(others) for rows, others in pairs
    ]
    return fmean(differences, weights) >= max(difference / 2, min_effect * 0.9)


def _compute_stratified_difference(
    series: Series, candidate: ChangeCandidate, key: Callable[[int], Hashable]
) -> float:
    expected = _compute_standardized_mean(series.values, candidate.rows, candidate.baseline, key)
    return series.compute_mean(candidate.rows) - expected


def _compute_standardized_mean(
    values: list[float], rows: Rows, baseline: Rows, key: Callable[[int], Hashable]
) -> float:
    """Return the mean of `baseline`, reweighted to the strata proportions of `rows`."""
    baseline_level, baseline_by_stratum = (
        fmean([values[row] for row in baseline]),
        group_rows(baseline, key),
    )
    total = 0.0
    for stratum, members in group_rows(rows, key).items():
        stratum_rows = baseline_by_stratum.get(stratum, [])
        level = (
            fmean([values[row] for row in stratum_rows])
            if len(stratum_rows) >= MIN_ROWS
            else baseline_level
        )
        total += level * len(members)
    return total / len(rows)


def compute_levels(series: Series, rows: Rows, baseline: Rows) -> tuple[float, float]:
    """Return the means of `baseline` and `rows`, in the measure's unit."""
    before = _compute_standardized_mean(
        series.raw, rows, baseline, series.population.strata.__getitem__
    )
    return before, fmean([series.raw[row] for row in rows])


def compute_reported_levels(series: Series, rows: Rows, baseline: Rows) -> tuple[float, float]:
    """Return `compute_levels`, converted back to the original scale if `series` is a score."""
    measure, (before, after) = series.measure, compute_levels(series, rows, baseline)
    return measure.offset + measure.factor * before, measure.offset + measure.factor * after


def get_control_rows(series: Series, candidate: ChangeCandidate, all_rows: Rows) -> Rows:
    """Return the rows of `all_rows` in the window of `candidate` that lack its cause."""
    excluded_rows = set(candidate.rows)
    return [
        row
        for row in slice_rows(all_rows, candidate.first, candidate.rows[-1] + 1)
        if row not in excluded_rows
    ]


def differs_from_control(
    series: Series, candidate: ChangeCandidate, all_rows: Rows, deviations: float
) -> bool:
    """Return whether `candidate` changed more than its control rows by `deviations` standard
    errors.
    """
    others = get_control_rows(series, candidate, all_rows)
    if len(others) < max(MIN_ROWS, len(candidate.rows) // 100):
        is_tool_cause = series.measure.unit == "tool" == candidate.cause[-1][0]
        return is_tool_cause or candidate.is_new_value
    excluded_rows, first_baseline_row = set(candidate.baseline), candidate.baseline[0]
    earlier = [
        row
        for row in slice_rows(all_rows, first_baseline_row, candidate.first)
        if row not in excluded_rows
    ]
    earlier = earlier if len(earlier) >= MIN_ROWS else candidate.baseline
    difference, control_difference = (
        compute_mean_difference(series, candidate),
        series.compute_mean(others) - series.compute_mean(earlier),
    )
    noise = series.variance
    if series.is_rate:
        level = series.compute_mean(candidate.rows + others)
        noise = level * (1 - level)
    error = sqrt(noise * (1 / len(others) + 1 / len(candidate.rows)))
    return (
        control_difference < difference / 2
        and difference - control_difference >= deviations * error
    )


def has_unaffected_tool(series: Series, candidate: ChangeCandidate) -> bool:
    """Return True if some tool did not change with `candidate`.

    Two tools that fail at the same time are separate problems, unless all the others failed too.
    """
    if series.measure.unit != "tool" or any(name == "tool" for name, _ in candidate.cause):
        return False
    tool, difference = (
        series.population.strata.__getitem__,
        compute_mean_difference(series, candidate),
    )
    earlier, baseline_level = (
        group_rows(candidate.baseline, tool),
        series.compute_mean(candidate.baseline),
    )
    for name, rows in group_rows(candidate.rows, tool).items():
        before = series.compute_mean(earlier[name]) if name in earlier else baseline_level
        count, total = len(rows), series.sum_values(rows)
        if (
            series.compute_log_likelihood(count, total, before)
            > series.compute_log_likelihood(count, total, before + difference) + EVIDENCE_MARGIN
        ):
            return True
    return False


def find_rollout(series: Series, candidate: ChangeCandidate) -> Label | None:
    """Return the release, prompt version or model deployed at the onset of `candidate`, or None.

    A rollout that replaced its predecessor has no concurrent control rows.
    """
    if not candidate.cause or any(name in ROLLOUT_DIMENSIONS for name, _ in candidate.cause):
        return None
    before, after = series.compute_mean(candidate.baseline), series.compute_mean(candidate.rows)
    earlier = slice_rows(series.select_rows(candidate.cause), 0, candidate.first)
    for dimension in ROLLOUT_DIMENSIONS:
        get_values = series.population.get_dimension_lookup(dimension)
        ((values, count),) = Counter(map(get_values, candidate.rows)).most_common(1)
        if len(values) != 1 or count < 0.95 * len(candidate.rows):
            continue
        if sum(values[0] in get_values(row) for row in candidate.baseline) * 4 > len(
            candidate.baseline
        ):
            continue
        # If the rollout was healthy at first, it did not cause the change.
        early = [row for row in earlier if values[0] in get_values(row)]
        fits = [
            series.compute_log_likelihood(len(early), series.sum_values(early), level)
            for level in (before, after)
        ]
        if len(early) <= 2 or fits[0] - fits[1] < EVIDENCE_MARGIN:
            return dimension, values[0]
    return None


def find_traffic_shift(series: Series, candidate: ChangeCandidate) -> tuple[str, str] | None:
    """Return the model, release or prompt whose larger traffic share explains `candidate`."""
    baseline_level = series.compute_mean(candidate.baseline)
    for dimension in ROLLOUT_DIMENSIONS:
        key = series.population.get_dimension_lookup(dimension)
        if (
            _compute_stratified_difference(series, candidate, key)
            < compute_mean_difference(series, candidate) / 3
        ):
            excess = {
                values[0]: series.sum_values(rows) - baseline_level * len(rows)
                for values, rows in group_rows(candidate.rows, key).items()
                if isinstance(values, tuple) and len(values) == 1
            }
            name = max(excess, key=excess.__getitem__, default="")
            if (dimension, name) in series.population.slices:
                return dimension, name
    return None
