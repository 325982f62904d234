"""Detects bursts from one user, traffic surges and drops, and absence of traffic."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from turnlog.traces.problems.change_detection.measures import (
    DAY_NS,
    HOUR_NS,
    VOLUME_MEASURE,
    Cause,
    Change,
    Label,
    TurnMetrics,
)
from turnlog.traces.problems.change_detection.traffic import (
    MIN_EVIDENCE,
    MIN_HISTORY_HOURS,
    Deviation,
    HourlyTraffic,
)

_MIN_BURST_TURNS = 30
_BURST_WINDOW_NS = 6 * HOUR_NS
_MIN_USERS = 20
_MAX_SLICES = 20
_MIN_SHARE = 0.1  # minimum change, as a share of the total traffic
_MAX_STRAY_TURNS = 10


class Silence(NamedTuple):
    """A forecast outage: `change` applies if no turn arrives before `deadline_ns`."""

    deadline_ns: int
    change: Change


def detect_volume_changes(turns: Sequence[TurnMetrics], now_ns: int | None = None) -> list[Change]:
    """Detect bursts, surges and drops in `turns`. Hours after `now_ns` do not count as empty."""
    bursts = list(_detect_user_bursts(turns))
    burst_users = {change.cause[0] for change in bursts}
    remaining_turns = (
        [turn for turn in turns if burst_users.isdisjoint(turn.labels)] if bursts else turns
    )
    return bursts + _find_deviations(remaining_turns, now_ns)


def forecast_silence(
    turns: Sequence[TurnMetrics], last_turn_ns: int, now_ns: int
) -> Silence | None:
    """Return the deadline after which having no turn since `last_turn_ns` is significant.

    Return None if `turns` are too few or too irregular.
    """
    if (traffic := _count_by_hour(turns, [], now_ns).get(())) is None:
        return None
    first = last_turn_ns // HOUR_NS + 1 - traffic.origin_hour
    if (deadline := traffic.find_silence_deadline(first)) is None:
        return None
    deadline_ns = (traffic.origin_hour + deadline) * HOUR_NS
    rate = traffic.estimate_hourly_rate(
        first, max(deadline, now_ns // HOUR_NS - traffic.origin_hour)
    )
    # The harm equals that of a day in which every turn fails, so that this problem ranks first.
    harm = traffic.estimate_hourly_rate(0, 24) * 24
    change = Change(VOLUME_MEASURE.name, (), last_turn_ns + 1, None, last_turn_ns, rate, 0, harm)
    return Silence(deadline_ns, change)


def _detect_user_bursts(turns: Sequence[TurnMetrics]) -> Iterator[Change]:
    users: defaultdict[Label, list[int]] = defaultdict(list)
    for row, turn in enumerate(turns):
        for label in turn.labels:
            if label[0] == "user":
                users[label].append(row)
    if len(users) < _MIN_USERS:
        return
    bursts = {
        user: _find_busiest_window([turns[row].start_ns for row in rows])
        for user, rows in users.items()
    }
    sizes = sorted(end - first for first, end in bursts.values())
    threshold = max(_MIN_BURST_TURNS, 3 * sizes[min(len(sizes) * 99 // 100, len(sizes) - 4)])
    for user, (first, end) in bursts.items():
        if end - first < threshold:
            continue
        rows = users[user]
        times = [turns[row].start_ns for row in rows]
        max_gap_ns = min(
            HOUR_NS, max(60 * 10**9, 30 * (times[end - 1] - times[first]) // (end - first))
        )
        while first and times[first] - times[first - 1] < max_gap_ns:
            first -= 1
        while end < len(rows) and times[end] - times[end - 1] < max_gap_ns:
            end += 1
        share = (end - first) / (rows[end - 1] - rows[first] + 1)
        earlier_ns = times[first] - turns[0].start_ns
        if earlier_ns < 2 * _BURST_WINDOW_NS or first > min(share * rows[first], end - first) / 4:
            continue  # this user may always have been this active
        weights = [turns[row].weight for row in rows]
        count, hours = sum(weights[first:end]), max(1, (times[end - 1] - times[first]) / HOUR_NS)
        has_ended = turns[-1].start_ns - times[end - 1] > HOUR_NS
        yield Change(
            VOLUME_MEASURE.name,
            (user,),
            times[first],
            times[end - 1] + 1 if has_ended else None,
            times[end - _MIN_BURST_TURNS],
            sum(weights[:first]) / (earlier_ns / HOUR_NS),
            count / hours,
            count * VOLUME_MEASURE.harm,
        )


def _find_busiest_window(times: list[int]) -> tuple[int, int]:
    best, first = (0, 0), 0
    for end, timestamp_ns in enumerate(times, 1):
        while timestamp_ns - times[first] > _BURST_WINDOW_NS:
            first += 1
        if end - first >= best[1] - best[0]:
            best = first, end
    return best


def _find_origin_hour(turns: Sequence[TurnMetrics]) -> int:
    """Return the first whole hour of `turns` after any long gap and any isolated early turns."""
    origin_ns = turns[0].start_ns
    for count, (earlier, later) in enumerate(pairwise(turns), 1):
        max_gap_ns = 6 * HOUR_NS if count <= _MAX_STRAY_TURNS else 4 * DAY_NS
        if later.start_ns - earlier.start_ns > max_gap_ns:
            origin_ns = later.start_ns
    return -(-origin_ns // HOUR_NS)


def _count_by_hour(
    turns: Sequence[TurnMetrics], labels: list[Label], now_ns: int | None
) -> dict[Cause, HourlyTraffic]:
    """Return the hourly traffic of `turns`, in total and for each of `labels`.

    The result is empty if `turns` spans at most `MIN_HISTORY_HOURS`.
    """
    turns = [turn for turn in turns if now_ns is None or turn.start_ns <= now_ns]
    if not turns:
        return {}
    origin_hour = _find_origin_hour(turns)
    size = turns[-1].start_ns // HOUR_NS - origin_hour
    if size <= MIN_HISTORY_HOURS:
        return {}
    counts: dict[Cause, list[float]] = {(): [0.0] * size}
    counts |= {(label,): [0.0] * size for label in labels}
    clusters: defaultdict[tuple[int, int], float] = defaultdict(float)
    for turn in turns:
        if 0 <= (hour := turn.start_ns // HOUR_NS - origin_hour) < size:
            clusters[turn.conversation, hour] += turn.weight
            counts[()][hour] += turn.weight
            for label in turn.labels if labels else ():
                if (hourly_counts := counts.get((label,))) is not None:
                    hourly_counts[hour] += turn.weight
    # Turns are clustered in conversations, which inflates the Poisson variance by this factor.
    dispersion = sum(weight**2 for weight in clusters.values()) / (sum(clusters.values()) or 1) or 1
    return {
        cause: HourlyTraffic(hourly_counts, dispersion, origin_hour)
        for cause, hourly_counts in counts.items()
    }


def _find_deviations(turns: Sequence[TurnMetrics], now_ns: int | None) -> list[Change]:
    labels = Counter(label for turn in turns for label in turn.labels if _is_origin_label(label))
    traffic = _count_by_hour(turns, [label for label, _ in labels.most_common(_MAX_SLICES)], now_ns)
    deviations = [
        (other, cause)
        for cause, hourly_traffic in traffic.items()
        for other in hourly_traffic.find_deviations()
    ]
    deviations.sort(key=lambda pair: -pair[0].evidence * (1 if pair[1] else 1.2))
    kept: list[tuple[Deviation, Cause]] = []
    for deviation, cause in deviations:
        total = traffic[()].measure_deviation(deviation.first, deviation.end)
        excess = deviation.actual - deviation.expected
        # A shift of turns between labels does not change the total.
        affects_total = (total.actual - total.expected) / (excess or 1) > 0.4
        overlaps = any(deviation.overlaps(other) for other, _ in kept)
        if affects_total and abs(excess) > total.expected * _MIN_SHARE and not overlaps:
            kept.append((deviation, cause))
    return [_build_change(deviation, cause, traffic[()]) for deviation, cause in kept]


def _is_origin_label(label: Label) -> bool:
    return label[0] in ("environment", "tag") or label[0].startswith("meta.")


def _build_change(deviation: Deviation, cause: Cause, traffic: HourlyTraffic) -> Change:
    evidence, first, end, actual, expected = deviation
    hours, end_ns = end - first, (traffic.origin_hour + end) * HOUR_NS
    hours_to_confirm = max(1, int(hours * MIN_EVIDENCE / max(evidence, MIN_EVIDENCE)))
    return Change(
        VOLUME_MEASURE.name,
        cause,
        (traffic.origin_hour + first) * HOUR_NS,
        end_ns if end < len(traffic.counts) else None,
        end_ns - hours_to_confirm * HOUR_NS,
        expected / hours,
        actual / hours,
        abs(actual - expected) * VOLUME_MEASURE.harm,
    )
