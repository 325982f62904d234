"""Seeded weeks of turns that follow real traffic, from the Numenta Anomaly Benchmark (MIT).

The detector is tuned on all but the held-out weeks: those of two series, after their first four.
"""

import gzip
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import NamedTuple

from turnlog.traces.problems.change_detection.measures import DAY_NS, HOUR_NS, TurnMetrics

DATA_PATH = Path(__file__).resolve().parents[2] / "shared/real/traffic_shapes.jsonl.gz"
WEEK_NS = 7 * DAY_NS
_TUNING_NS = 4 * WEEK_NS
_HELD_OUT_SERIES = ("Twitter_volume_AMZN", "Twitter_volume_IBM")
_MAX_SAMPLE_GAP_NS = 6 * HOUR_NS


class Shape(NamedTuple):
    """One week of a series. Each interval is a start, a duration and a relative traffic rate."""

    name: str
    start_ns: int
    intervals: list[tuple[int, int, float]]


class Injection(NamedTuple):
    """Multiplies the traffic rate by `factor` for `hours` from `start_ns`."""

    start_ns: int
    hours: int
    factor: float


def _parse_time_ns(text: str) -> int:
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()) * 10**9


def load_shapes(*, held_out: bool) -> Iterator[Shape]:
    """Yield the week from each midnight that has no labelled anomaly and no missing samples."""
    for line in gzip.decompress(DATA_PATH.read_bytes()).splitlines():
        series = json.loads(line)
        points = [(_parse_time_ns(time), value) for time, value in series["points"]]
        intervals = [(start, end - start, value) for (start, value), (end, _) in pairwise(points)]
        excluded = [tuple(map(_parse_time_ns, window)) for window in series["anomalies"]]
        excluded += [(at, at + span) for at, span, _ in intervals if span > _MAX_SAMPLE_GAP_NS]
        first_ns, last_ns = points[0][0] + -points[0][0] % DAY_NS, points[-1][0]
        name = Path(series["name"]).stem
        split_ns = first_ns + _TUNING_NS if name in _HELD_OUT_SERIES else last_ns
        first_ns, last_ns = (split_ns, last_ns) if held_out else (first_ns, split_ns)
        for start_ns in range(first_ns, last_ns - WEEK_NS + 1, DAY_NS):
            end_ns = start_ns + WEEK_NS
            if not any(since < end_ns and start_ns < until for since, until in excluded):
                week = [interval for interval in intervals if start_ns <= interval[0] < end_ns]
                yield Shape(name, start_ns, week)


def sample_turns(
    rng: Random, shape: Shape, conversation_count: int, injection: Injection | None = None
) -> list[TurnMetrics]:
    """Return turns with only times and labels. `conversation_count` is before the `injection`."""
    weights = [span * rate for _, span, rate in shape.intervals]
    baseline_total = sum(weights)
    if injection:
        for index, (start_ns, _, _) in enumerate(shape.intervals):
            if 0 <= start_ns - injection.start_ns < injection.hours * HOUR_NS:
                weights[index] *= injection.factor
    count = round(conversation_count * sum(weights) / baseline_total)
    turns = []
    for conversation, (start_ns, span, _) in enumerate(
        rng.choices(shape.intervals, weights, k=count)
    ):
        labels = [("tag", rng.choice(("web", "web", "app")))]
        start_ns += rng.randrange(span)
        turn_count = rng.choices([1, 2, 3, 5, 10], [50, 24, 14, 9, 3])[0]
        turns += [
            build_turn(start_ns + index * 50 * 10**9, conversation, labels)
            for index in range(turn_count)
        ]
    return sorted(turns, key=lambda turn: turn.start_ns)


def build_turn(start_ns: int, conversation: int, labels: list[tuple[str, str]]) -> TurnMetrics:
    return TurnMetrics(start_ns, conversation, "", labels, [], [], False, *[None] * 8, [])
