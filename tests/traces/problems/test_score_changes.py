"""Score changes are detected on any scale, and merged when they share a cause."""

import pytest

from benchmarks.incidents import MONDAY_NS, Incident, generate_week
from benchmarks.score_incidents import Scenario, generate_scored_week
from turnlog.traces.problems.change_detection.detection import add_score_changes, detect_changes
from turnlog.traces.problems.change_detection.measures import DAY_NS
from turnlog.traces.problems.change_detection.scores import ScoreSample

RELEASE = ("release", "3.0")


def detect_score_changes(turns, scores):
    changes = []
    add_score_changes(scores, len(turns), changes)
    return changes


@pytest.mark.parametrize("duration_days", [99, 2])
def test_correlated_scores_are_one_change(duration_days):
    turns, scores = generate_scored_week(1, Scenario(950, 1.5), RELEASE, 3, duration_days)
    (change,) = detect_score_changes(turns, scores)
    assert (change.cause, change.end_ns is None) == ((RELEASE,), duration_days > 7)
    assert abs((change.onset_ns - MONDAY_NS) / DAY_NS - 3) < 0.25
    measures = {change.measure, *(effect.measure for effect in change.effects)}
    assert measures >= {"score.correct", "score.stars", "score.edit_distance", "score.tone"}


def test_stricter_evaluator_version_is_no_change():
    turns, scores = generate_scored_week(2, Scenario(3000, 0, ("judge",)), None, 3)
    assert detect_score_changes(turns, scores) == []
    old, new = scores
    unversioned = ScoreSample("judge", old.turns + new.turns, [*old.values, *new.values], True)
    assert len(detect_score_changes(turns, [unversioned])) == 1


@pytest.mark.parametrize("scale", [1e-9, 1, -1e12])
def test_change_is_independent_of_scale_and_outlier(scale):
    turns, (sample,) = generate_scored_week(3, Scenario(950, 1.5, ("stars",)), RELEASE, 3)
    (expected,) = detect_score_changes(turns, [sample])
    sample.values = [1e200, *(value * scale for value in sample.values[1:])]
    (change,) = detect_score_changes(turns, [sample])
    assert (change.cause, change.after) == ((RELEASE,), pytest.approx(expected.after * scale))


def test_score_names_problem_of_release_that_also_adds_tokens():
    turns = generate_week(4, 600, [Incident("long_prompt", RELEASE, 3, 2, arrives=True)])
    values = [
        float(index % 10 < (3 if RELEASE in t.labels else 7)) for index, t in enumerate(turns)
    ]
    (change,) = detect_changes(turns, scores=[ScoreSample("correct", turns, values)])
    assert (change.measure, change.cause) == ("score.correct", (RELEASE,))
    assert "input_tokens" in {effect.measure for effect in change.effects}
