"""Volume detection ignores normal traffic patterns, and detects surges, outages and zero
traffic.
"""

from random import Random

import pytest

from benchmarks.incidents import MONDAY_NS
from benchmarks.traffic_shapes import DATA_PATH, build_turn, load_shapes, sample_turns
from turnlog.traces.problems.change_detection.detection import detect_changes
from turnlog.traces.problems.change_detection.measures import HOUR_NS
from turnlog.traces.problems.change_detection.volume import detect_volume_changes, forecast_silence


def build_turns(hours, get_rate):
    """Build turns for `hours`, counted from a Monday at 00:00 UTC.

    `get_rate` returns an hour's turn count.
    """
    starts = [
        MONDAY_NS + hour * HOUR_NS + index * HOUR_NS // get_rate(hour)
        for hour in hours
        for index in range(get_rate(hour))
    ]
    return [build_turn(start_ns, index, []) for index, start_ns in enumerate(starts)]


def get_office_rate(hour):
    return 40 if hour % 168 < 120 and 8 <= hour % 24 < 18 else 0


def to_hour(time_ns):
    return (time_ns - MONDAY_NS) // HOUR_NS


@pytest.mark.parametrize("first_day", range(7))
@pytest.mark.parametrize("day_count", [7, 10])
def test_weekend_is_not_a_change(first_day, day_count):
    hours = range(first_day * 24, (first_day + day_count) * 24)
    turns = build_turns(hours, lambda hour: get_office_rate(hour) + (10 <= hour % 24 < 18) * 3)
    assert detect_changes(turns) == []


def test_stray_early_turn_is_not_a_surge():
    assert detect_changes(build_turns([0, *range(60, 110)], lambda hour: 20 if hour else 1)) == []


def test_earlier_surge_does_not_hide_outage():
    turns = build_turns(range(110), lambda hour: 200 if 54 <= hour < 66 else 20 * (hour // 8 != 12))
    periods = [(to_hour(item.onset_ns), to_hour(item.end_ns)) for item in detect_changes(turns)]
    assert periods == [(54, 66), (96, 104)]


@pytest.mark.parametrize(
    ("end_hour", "expected_deadline"),
    [(60, 61), (66, 81), (114, 177), (168 + 114, 2 * 168 + 9)],
    ids=["midday", "night", "first weekend", "second weekend"],
)
def test_silence_deadline_skips_hours_without_traffic(end_hour, expected_deadline):
    turns = build_turns(range(end_hour), get_office_rate)
    silence = forecast_silence(turns, turns[-1].start_ns, turns[-1].start_ns)
    assert to_hour(silence.deadline_ns) == expected_deadline


def test_silence_is_detected_with_constant_session_id():
    turns = [build_turn(turn.start_ns, 1, []) for turn in build_turns(range(144), lambda _: 20)]
    silence = forecast_silence(turns, turns[-1].start_ns, turns[-1].start_ns)
    assert to_hour(silence.deadline_ns) == 147


def test_irregular_batches_have_no_silence_deadline():
    hours = sorted(Random(1).sample(range(240), 20))
    turns = build_turns(hours, lambda _: 100)
    assert forecast_silence(turns, turns[-1].start_ns, turns[-1].start_ns) is None


@pytest.mark.skipif(not DATA_PATH.exists(), reason="needs ../shared")
def test_real_traffic_has_false_alarms_in_under_third_of_weeks():
    shapes = list(load_shapes(held_out=True))[::3]
    results = [
        detect_volume_changes(sample_turns(Random(shape.start_ns), shape, 2000)) for shape in shapes
    ]
    assert sum(map(bool, results)) < len(shapes) / 3
