"""Converts a named score, on any scale or with labels, to series that change detection can scan."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean, pstdev
from typing import NamedTuple

from msgspec import Struct

from turnlog.traces.analysis.scores import SCORE_PREFIX
from turnlog.traces.problems.change_detection.measures import (
    Measure,
    ScoreVariant,
    TurnMetrics,
    get_measure,
)
from turnlog.traces.problems.change_detection.series import MIN_ROWS, Population, Series

_MAX_LABELS = 8
_MIN_RATE_CHANGE, _SUFFICIENT_RATE_CHANGE = 0.02, 0.08
_MIN_STANDARD_DEVIATIONS = 0.2
_HARM_PER_STANDARD_DEVIATION = 0.4  # comparable to a 0/1 score with a mean of 0.8
_MAX_MAGNITUDE = 1e100  # sums of squares must stay finite


class ScoreSample(Struct):
    """One version of one score. `values` has a number or a label for each of `turns`."""

    name: str
    turns: list[TurnMetrics]  # oldest first
    values: Sequence[float | str]
    is_higher_better: bool = False  # False if the direction is unknown
    version: str | None = None  # the version of the evaluator or model that produced `values`


class _Encoding(NamedTuple):
    """A score's `values`, transformed so that the change to detect is an increase."""

    variant: ScoreVariant
    values: list[float | None]
    is_rate: bool = True
    # A transformed value `x` represents the score `offset + factor * x`.
    offset: float = 0
    factor: float = 1


def build_score_series(samples: Sequence[ScoreSample], turn_count: float) -> Iterator[list[Series]]:
    """Yield, for each of `samples`, one series per direction or label in which it can change.

    The series of one sample share their excluded rows, so a change is not reported again in the
    opposite direction. Harm is extrapolated to the agent's `turn_count` turns.
    """
    encoded = [(sample, _encode_sample(sample)) for sample in samples]
    comparison_count = sum(len(encodings) for _, encodings in encoded)
    populations: dict[tuple[int, ...], Population] = {}
    for sample, encodings in encoded:
        if not encodings:
            continue
        if (key := tuple(map(id, sample.turns))) not in populations:
            populations[key] = Population(sample.turns, "turn")
        measure = get_measure(SCORE_PREFIX + sample.name)._replace(
            harm=turn_count / sum(turn.weight for turn in sample.turns),
            comparison_count=comparison_count,
        )
        variants = [
            Series(populations[key], _build_measure(measure, encoding), encoding.values)
            for encoding in encodings
        ]
        for series in variants[1:]:
            series.is_known = variants[0].is_known
        yield variants


def _build_measure(base: Measure, encoding: _Encoding) -> Measure:
    return base._replace(
        scale="rate" if encoding.is_rate else "level",
        min_effect=_MIN_RATE_CHANGE if encoding.is_rate else _MIN_STANDARD_DEVIATIONS,
        sufficient_rate_change=_SUFFICIENT_RATE_CHANGE,
        harm=base.harm * (1 if encoding.is_rate else _HARM_PER_STANDARD_DEVIATION),
        score=encoding.variant,
        offset=encoding.offset,
        factor=encoding.factor,
    )


def _encode_sample(sample: ScoreSample) -> list[_Encoding]:
    """Encode the numbers of `sample`, or its labels if those are the majority."""
    if len(sample.values) < 2 * MIN_ROWS:
        return []
    labels = [value if isinstance(value, str) else None for value in sample.values]
    if labels.count(None) * 2 < len(labels):
        return _encode_labels(sample, labels)
    return _encode_numbers(
        sample, [None if isinstance(value, str) else value for value in sample.values]
    )


def _encode_labels(sample: ScoreSample, labels: list[str | None]) -> list[_Encoding]:
    counts = Counter(label for label in labels if label is not None)
    return [
        _Encoding(
            ScoreVariant(1, label, sample.version),
            [None if other is None else float(other == label) for other in labels],
        )
        for label, count in counts.most_common(_MAX_LABELS)
        if MIN_ROWS // 2 <= count < counts.total()
    ]


def _encode_numbers(sample: ScoreSample, numbers: list[float | None]) -> list[_Encoding]:
    low, high = _compute_outlier_bounds(sorted(value for value in numbers if value is not None))
    clipped = [None if value is None else min(max(value, low), high) for value in numbers]
    known = [value for value in clipped if value is not None]
    distinct = set(known)
    if len(distinct) < 2:
        return []
    is_binary = len(distinct) == 2
    scale = max(distinct) - min(distinct) if is_binary else pstdev(known)
    encodings = []
    for direction in (-1,) if sample.is_higher_better else (-1, 1):
        offset = (min if direction > 0 else max)(distinct) if is_binary else fmean(known)
        factor = direction * (scale or 1)  # the deviation of subnormal numbers can round to 0
        values = [None if value is None else (value - offset) / factor for value in clipped]
        variant = ScoreVariant(direction, None, sample.version, sample.is_higher_better)
        encodings.append(_Encoding(variant, values, is_binary, offset, factor))
    return encodings


def _compute_outlier_bounds(ordered: list[float]) -> tuple[float, float]:
    """Return bounds that keep a few extreme values in `ordered` from masking every change."""
    tail_count = len(ordered) // 100 + 1
    low, high = ordered[tail_count], ordered[-1 - tail_count]
    margin = 2 * (high - low or max(abs(high), 1))
    low, high = (
        min(max(bound, -_MAX_MAGNITUDE), _MAX_MAGNITUDE) for bound in (low - margin, high + margin)
    )
    return low, high
