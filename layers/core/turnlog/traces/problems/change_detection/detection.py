"""Detects changes greedily: per measure, find the strongest change, subtract it, and repeat."""

from collections.abc import Hashable, Sequence
from math import expm1
from statistics import median_low

from msgspec.structs import replace

from turnlog.traces.problems.change_detection import significance
from turnlog.traces.problems.change_detection.measures import (
    ROLLOUT_DIMENSIONS,
    Change,
    Effect,
    TurnMetrics,
    get_measure,
    list_measures,
)
from turnlog.traces.problems.change_detection.onset import estimate_ramp_ns, find_confirmation_ns
from turnlog.traces.problems.change_detection.scan import (
    EVIDENCE_MARGIN,
    ChangeCandidate,
    build_candidate,
    has_disappeared,
    scan_candidates,
)
from turnlog.traces.problems.change_detection.scores import ScoreSample, build_score_series
from turnlog.traces.problems.change_detection.series import (
    MIN_ROWS,
    Population,
    Series,
    group_rows,
    slice_rows,
)
from turnlog.traces.problems.change_detection.volume import detect_volume_changes

MIN_TURNS = 200  # with fewer turns, only a very large change is significant

_MAX_ROUNDS = 6
_MAX_CANDIDATES_TESTED = 12


type _Match = tuple[Series, ChangeCandidate]


def detect_changes(
    turns: Sequence[TurnMetrics], now_ns: int | None = None, scores: Sequence[ScoreSample] = ()
) -> list[Change]:
    """Detect changes in time-ordered `turns` and `scores`: one `Change` per incident, with its
    effects.
    """
    changes = detect_volume_changes(turns, now_ns)
    populations = {unit: Population(turns, unit) for unit in ("turn", "tool", "model")}
    for measure in list_measures(kind for turn in turns for kind in turn.findings):
        _add_changes([Series(populations[measure.unit], measure)], changes)
    add_score_changes(scores, sum(turn.weight for turn in turns), changes)
    for change in changes:
        if change.rollout:
            change.cause = (*change.cause, change.rollout)
    return changes


def add_score_changes(
    scores: Sequence[ScoreSample], turn_count: float, changes: list[Change]
) -> None:
    """Add each change in `scores` to `changes`, as an effect of an existing change or as a new
    change.
    """
    changed = [
        (variants, match)
        for variants in build_score_series(scores, turn_count)
        if (match := _select_best_match(variants))
    ]
    # The clearest change has the most reliable cause and onset, so the others are fitted to it.
    for variants, match in sorted(changed, key=lambda pair: -pair[1][1].evidence):
        _add_changes(variants, changes, match)


def _add_changes(
    variants: list[Series], changes: list[Change], first_match: _Match | None = None
) -> None:
    """Add the changes in one measure's `variants` to `changes`.

    Only a score has several variants.
    """
    explained = list[Change]()

    def add_effect(series: Series, change: Change, candidate: ChangeCandidate) -> None:
        if _is_notable(series, candidate) and series.measure.name not in _list_measures(change):
            _record_effect(series, change, candidate)
        explained.append(change)
        _subtract_change(series, candidate, change)

    series = variants[0]
    for change in changes:
        follows = _list_measures(change).intersection(series.measure.depends_on)
        if (
            follows
            and (matching := _build_candidate_for_change(series, change)).evidence > EVIDENCE_MARGIN
        ):
            add_effect(series, change, matching)
    for _ in range(_MAX_ROUNDS):
        if (match := first_match or _select_best_match(variants)) is None:
            return
        (series, best), first_match = match, None
        if any(_is_residual_of(series, best, change) for change in explained):
            series.exclude_rows(best.rows)
            continue
        alternatives = [
            (_build_candidate_for_change(series, c), c) for c in changes if c not in explained
        ]
        alternative = max(alternatives, key=lambda pair: pair[0].evidence, default=None)
        if alternative and (
            _has_comparable_fit(series, alternative[0], best)
            or _is_correlated_score(series, best, *alternative)
        ):
            add_effect(series, alternative[1], alternative[0])
            continue
        change = _build_change(series, best)
        changes.append(change)
        explained.append(change)
        _subtract_change(series, _build_candidate_for_change(series, change), change)


def _record_effect(series: Series, change: Change, candidate: ChangeCandidate) -> None:
    name, score, harm = series.measure.name, series.measure.score, _compute_harm(series, candidate)
    before, after = significance.compute_reported_levels(series, candidate.rows, candidate.baseline)
    effect, metric = (
        Effect(name, before, after, score.label if score else None),
        get_measure(change.measure).metric,
    )
    is_spending = metric in ("tokens", "cache_rate", "cost")
    if (name == "feedback" and is_spending and harm > change.harm) or (
        score and (is_spending or metric == "latency")
    ):
        # A cost change cannot cause a quality change, so the score becomes the primary measure.
        effect = Effect(change.measure, change.before, change.after)
        change.measure, change.before, change.after, change.score = name, before, after, score
        change.confirmed_ns = find_confirmation_ns(series, candidate)
    if name == "negative_ratings" and "feedback" in _list_measures(change):
        harm = 0  # the same ratings have been counted
    change.effects = [*change.effects, effect]
    change.harm += harm


def _select_best_match(variants: list[Series]) -> _Match | None:
    matches = [
        (series, _attribute_to_rollout(series, best) if series.measure.score else best)
        for series in variants
        if (best := _select_best_candidate(series))
    ]
    if not matches:
        return None
    strongest = max(matches, key=lambda match: match[1].evidence)
    # A recovery resembles a change in the opposite direction, so an earlier change takes
    # precedence.
    earlier = (match for match in matches if median_low(match[1].rows) < strongest[1].first)
    return next(earlier, strongest)


def _attribute_to_rollout(series: Series, candidate: ChangeCandidate) -> ChangeCandidate:
    """Return a candidate for a new release, prompt version or model that fits as well as
    `candidate`.

    Return `candidate` if there is none. With few scored turns, a change is significant for the
    whole agent before it is significant for any slice.
    """
    if candidate.cause:
        return candidate
    rollouts = [
        build_candidate(series, (label,), rows[0], candidate.end)
        for dimension in ROLLOUT_DIMENSIONS
        for label, rows in series.population.slices.items()
        if label[0] == dimension
    ]
    best = max(rollouts, key=lambda rollout: rollout.evidence, default=None)
    if best is None or min(len(best.rows), len(best.baseline)) < MIN_ROWS:
        return candidate
    return best if _has_comparable_fit(series, best, candidate) else candidate


def _list_measures(change: Change) -> set[str]:
    return {change.measure, *(effect.measure for effect in change.effects)}


def _build_candidate_for_change(series: Series, change: Change) -> ChangeCandidate:
    first, end = map(series.population.find_row_index, (change.onset_ns, change.end_ns))
    return build_candidate(series, change.cause, first, end)


def _has_comparable_fit(
    series: Series, alternative: ChangeCandidate, best: ChangeCandidate
) -> bool:
    if alternative.evidence < max(EVIDENCE_MARGIN, best.evidence * 0.6):
        return False
    best_evidence = build_candidate(series, best.cause, best.first, best.end).evidence
    return alternative.evidence >= best_evidence * 0.93 - EVIDENCE_MARGIN or (
        alternative.cause == best.cause
        and bool(best.cause)
        and alternative.evidence >= best_evidence * 0.7
    )


def _is_correlated_score(
    series: Series, best: ChangeCandidate, alternative: ChangeCandidate, change: Change
) -> bool:
    """Return whether `best` is the same incident as `change`, observed in a different score.

    The onset of `best` may be noisier.
    """
    if not (series.measure.score and change.score) or set(best.cause) != set(change.cause):
        return False
    return alternative.evidence >= max(EVIDENCE_MARGIN, best.evidence * 0.3)


def _is_residual_of(series: Series, candidate: ChangeCandidate, change: Change) -> bool:
    """Return True if `candidate` is the residual of an uneven or worsening `change`."""
    first, end = map(series.population.find_row_index, (change.onset_ns, change.end_ns))
    return set(candidate.cause) == set(change.cause) and (
        first < candidate.end and candidate.first < end
    )


def _is_notable(series: Series, candidate: ChangeCandidate) -> bool:
    return significance.compute_mean_difference(series, candidate) >= series.measure.min_effect / 2


def _subtract_change(series: Series, candidate: ChangeCandidate, change: Change) -> None:
    """Subtract `change` from `series`, so that other changes in its rows remain detectable.

    If it cannot be subtracted, exclude its rows.
    """
    population, is_effect = series.population, change.measure != series.measure.name
    # A turn's latency is the sum of its steps', which have measures of their own.
    is_total_latency = is_effect and series.measure.name == "latency"
    if series.is_rate or series.measure.score or not candidate.evidence or is_total_latency:
        series.exclude_rows(candidate.rows)
        return
    first, ramp_end = candidate.first, candidate.first
    if change.rise_ns:
        first = population.find_row_index(change.onset_ns - change.rise_ns // 4)
        ramp_end = population.find_row_index(change.onset_ns + change.rise_ns * 5 // 4)
    series.exclude_rows(slice_rows(series.select_rows(change.cause), first, ramp_end))
    if not (rows := slice_rows(candidate.rows, ramp_end, candidate.end)):
        return

    def get_stratum(row: int) -> Hashable:
        """Return the grouping key of `row`: its stratum and models, whose costs change
        differently.
        """
        models = population.turns[row].models
        return is_effect and (population.strata[row], *(use.name for use in models))

    mean_difference = series.compute_mean(rows) - series.compute_mean(candidate.baseline)
    earlier = group_rows(candidate.baseline, get_stratum)
    for key, members in group_rows(rows, get_stratum).items():
        stratum_baseline = earlier.get(key, [])
        has_enough_rows = min(len(stratum_baseline), len(members)) >= MIN_ROWS
        series.shift_values(
            members,
            series.compute_mean(stratum_baseline) - series.compute_mean(members)
            if has_enough_rows
            else -mean_difference,
        )


def _select_best_candidate(series: Series) -> ChangeCandidate | None:
    all_rows, fallback = series.select_rows(()), None
    ranked = sorted(scan_candidates(series), key=lambda scored: -_rank_candidate(series, scored))
    for proposed in ranked[:_MAX_CANDIDATES_TESTED]:
        if significance.compute_mean_difference(series, proposed) < series.measure.min_effect / 2:
            continue
        candidate = _narrow_candidate(series, proposed)
        if not (
            significance.has_minimum_effect_size(series, candidate)
            and significance.is_significant(series, candidate)
        ):
            continue
        if proposed.cause and not significance.differs_from_control(series, proposed, all_rows, 2):
            # The candidate may be a slice of a wider change, and the worst slice only by chance.
            if proposed.cause[0][0] == series.measure.unit:
                fallback = fallback or candidate
            elif wider := _widen_candidate(series, proposed):
                return wider
        elif significance.has_unaffected_tool(series, candidate):
            continue
        elif fallback and candidate.cause:
            return fallback
        else:
            return candidate
    return fallback


def _widen_candidate(series: Series, part: ChangeCandidate) -> ChangeCandidate | None:
    wider = build_candidate(series, (), part.first, part.end)
    is_as_good = wider.evidence >= part.evidence * 0.7 and significance.has_minimum_effect_size(
        series, wider
    )
    return wider if is_as_good and not significance.has_unaffected_tool(series, wider) else None


def _rank_candidate(series: Series, candidate: ChangeCandidate) -> float:
    """Score `candidate`, favoring a new value, and then the measure's preferred dimension."""
    dimension = candidate.cause[-1][0] if candidate.cause else None
    weight = 1.1 if candidate.is_new_value else 1
    if dimension == series.measure.preferred_dimension:
        weight *= 1.05
    elif dimension == "document":
        weight *= 0.95
    return candidate.evidence * weight - candidate.required_evidence


def _narrow_candidate(series: Series, candidate: ChangeCandidate) -> ChangeCandidate:
    """Add a second dimension to `candidate` if the change is concentrated in one sub-slice."""
    if not candidate.cause:
        return candidate
    affected_rows, earlier, parts = set(candidate.rows), set(candidate.baseline), []
    total = series.sum_values(affected_rows)
    for label, members in series.population.slices.items():
        rows = list(
            filter(affected_rows.__contains__, slice_rows(members, candidate.first, candidate.end))
        )
        remaining_count = len(affected_rows) - len(rows)
        if min(len(rows), remaining_count) < MIN_ROWS or label[0] == candidate.cause[0][0]:
            continue
        slice_total = series.sum_values(rows)
        if (
            gain := series.compute_evidence(
                len(rows), slice_total, remaining_count, total - slice_total
            )
        ) > 2 * EVIDENCE_MARGIN:
            baseline = [row for row in members if row in earlier]
            parts.append(
                replace(
                    candidate,
                    cause=(*candidate.cause, label),
                    rows=rows,
                    baseline=baseline if len(baseline) >= MIN_ROWS else candidate.baseline,
                    evidence=gain,
                    required_evidence=candidate.required_evidence + EVIDENCE_MARGIN / 2,
                )
            )
    all_rows = sorted(affected_rows | earlier)
    for part in sorted(parts, key=lambda narrowed: -_rank_candidate(series, narrowed))[:3]:
        part.evidence = series.compare_rows(part.rows, part.baseline)
        control_rows = significance.get_control_rows(series, part, all_rows)
        difference = (
            series.compute_mean(control_rows) - series.compute_mean(candidate.baseline)
            if control_rows
            else 0
        )
        is_concentrated = (
            difference * len(control_rows)
            < significance.compute_mean_difference(series, part) * len(part.rows) / 4
        )
        if is_concentrated and significance.differs_from_control(series, part, all_rows, 4):
            return part
    return candidate


def _compute_harm(series: Series, candidate: ChangeCandidate) -> float:
    difference, turns = (
        significance.compute_mean_difference(series, candidate),
        series.population.turns,
    )
    harm_factor = (
        min(expm1(min(difference, 2)), 3) if series.measure.scale == "size" else difference
    )
    return harm_factor * series.measure.harm * sum(turns[row].weight for row in candidate.rows)


def _build_change(series: Series, candidate: ChangeCandidate) -> Change:
    population, cause = series.population, candidate.cause
    onset, ramp_end = estimate_ramp_ns(series, candidate)
    baseline = slice_rows(candidate.baseline, 0, population.find_row_index(onset))
    if candidate.is_new_value and cause[0][0] in ROLLOUT_DIMENSIONS:
        # A release that runs concurrently with the old one is compared with it directly.
        control_rows = significance.get_control_rows(
            series, candidate, series.select_rows(cause[1:])
        )
        baseline = control_rows if len(control_rows) * 10 >= len(candidate.rows) else baseline
    if not cause and (label := significance.find_traffic_shift(series, candidate)):
        cause = (label,)
    end = None
    if candidate.end < len(population.times) or has_disappeared(series, cause):
        end = population.times[candidate.rows[-1]] + 1
    return Change(
        series.measure.name,
        cause,
        onset,
        end,
        find_confirmation_ns(series, candidate),
        *significance.compute_reported_levels(series, candidate.rows, baseline),
        _compute_harm(series, candidate),
        candidate.is_new_value,
        ramp_end - onset,
        rollout=significance.find_rollout(series, candidate),
        score=series.measure.score,
    )
