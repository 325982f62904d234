"""The detector finds an incident's cause and onset, and reports nothing without an incident."""

import pytest

from benchmarks.incidents import MONDAY_NS, Incident, generate_week
from turnlog.traces.problems.change_detection.detection import detect_changes
from turnlog.traces.problems.change_detection.measures import DAY_NS

CONVERSATION_COUNT = 1200


@pytest.mark.parametrize(
    ("incident", "measure", "effects"),
    [
        (Incident("slow_tool", ("tool", "buscar_vuelo"), 4.4, 6), "tool_latency", ["latency"]),
        (Incident("failure", ("tag", "app"), 3.4, 0.4, days=1), "failure", []),
        (Incident("cache", None, 3.5, 0, ramp_days=0.8), "cache_rate", ["cost"]),
        (Incident("flood", ("user", "intruso"), 5.2, 100), "volume", []),
        (Incident("surge", None, 3.4, 4, days=0.5), "volume", []),
        (
            Incident("long_prompt", ("release", "3.0"), 2.5, 2, arrives=True),
            "input_tokens",
            ["cost"],
        ),
    ],
)
def test_incident_is_one_change(incident: Incident, measure: str, effects: list[str]) -> None:
    (change,) = detect_changes(generate_week(1, CONVERSATION_COUNT, [incident]))
    assert (change.measure, change.cause) == (measure, (incident.cause,) if incident.cause else ())
    assert abs((change.onset_ns - MONDAY_NS) / DAY_NS - incident.day) <= 0.25
    assert {effect.measure for effect in change.effects} >= set(effects)
    assert (change.end_ns is None) == (incident.days > 7 and incident.kind != "flood")


def test_daily_pattern_and_new_question_mix_are_not_incidents() -> None:
    assert detect_changes(generate_week(2, CONVERSATION_COUNT, [])) == []


@pytest.mark.parametrize("count", [0, 1, 2, 17])
def test_small_sample_yields_no_change(count: int) -> None:
    assert detect_changes(generate_week(3, 30, [])[:count]) == []
