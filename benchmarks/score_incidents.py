"""Measures score change detection on seeded synthetic weeks. No server is involved.

python -m benchmarks.score_incidents [--seed 1000] [--weeks 10] [--verbose] [SCENARIO ...]

Every score is a noisy function of a turn's latent quality, which depends on its topic and its
conversation. The judge's version changes midweek and becomes stricter, which is no incident.
"""

import argparse
import time
from collections.abc import Callable
from itertools import groupby
from math import exp
from random import Random
from typing import NamedTuple

from benchmarks.incidents import MONDAY_NS, Incident, generate_week
from turnlog.traces.problems.change_detection.detection import add_score_changes
from turnlog.traces.problems.change_detection.measures import DAY_NS, Change, Label, TurnMetrics
from turnlog.traces.problems.change_detection.scores import ScoreSample

_JUDGE_UPGRADE_DAY = 1.8
_CAUSES: list[Label | None] = [
    *[("release", "3.0")] * 2,
    ("prompt_version", "13"),
    ("tag", "app"),
    ("document", "equipaje.md"),
    None,
]


class Grader(NamedTuple):
    grade: Callable[[float], float | str]  # from a noisy quality
    coverage: float = 1
    is_evaluator: bool = False
    is_per_conversation: bool = False  # all turns of a conversation get the same score


GRADERS = {
    "correct": Grader(lambda quality: float(quality > -0.6)),
    "resolved": Grader(lambda quality: float(quality > -0.3), is_per_conversation=True),
    "stars": Grader(lambda quality: float(min(max(round(3.8 + quality), 1), 5)), 0.3),
    "edit_distance": Grader(lambda quality: 200 * exp(-quality), 0.5),
    "tone": Grader(lambda q: "rude" if q < -1.5 else "flat" if q < 0 else "warm", 0.5),
    "judge": Grader(lambda quality: 1 / (1 + exp(-1 - quality)), 0.1, is_evaluator=True),
    "verdict": Grader(lambda quality: float(quality > -1.2), 0.02, is_evaluator=True),
}


class Scenario(NamedTuple):
    conversation_count: int  # of a little over two turns each
    quality_drop: float  # in standard deviations of the latent quality
    names: tuple[str, ...] = tuple(GRADERS)


SCENARIOS = {
    "strong": Scenario(950, 1.2),
    "weak": Scenario(9500, 0.4),
    "sparse": Scenario(9500, 1.2, ("verdict",)),
    "calm": Scenario(9500, 0),
    "calm-tenth": Scenario(950, 0),
}


def generate_scored_week(
    seed: int, scenario: Scenario, cause: Label | None, day: float, duration_days: float = 99
) -> tuple[list[TurnMetrics], list[ScoreSample]]:
    """Return a week's turns and scores. Quality drops in turns with `cause`, from `day`."""
    rng = Random(seed)
    is_rollout = bool(cause and cause[0] in ("release", "prompt_version"))
    # An incident of size 0 introduces the new release or prompt, and changes no other metric.
    rollouts = [Incident("failure", cause, day, 0, 0, duration_days, True)] if is_rollout else []
    turns, qualities = generate_week(seed, scenario.conversation_count, rollouts), []
    for turn in turns:
        elapsed_days = (turn.start_ns - MONDAY_NS) / DAY_NS - day
        is_affected = 0 <= elapsed_days < duration_days and cause in (None, *turn.labels)
        quality = Random(turn.conversation).gauss(0, 0.6) + rng.gauss(0, 0.8)
        qualities.append(quality - 0.4 * bool(turn.tools) - scenario.quality_drop * is_affected)
    return turns, [
        sample for name in scenario.names for sample in _grade_turns(rng, name, turns, qualities)
    ]


def _grade_turns(
    rng: Random, name: str, turns: list[TurnMetrics], qualities: list[float]
) -> list[ScoreSample]:
    grader, rows = GRADERS[name], []
    values_by_conversation: dict[int, float | str] = {}
    for turn, quality in zip(turns, qualities, strict=True):
        is_upgraded = name == "judge" and turn.start_ns > MONDAY_NS + _JUDGE_UPGRADE_DAY * DAY_NS
        value = grader.grade(quality + rng.gauss(0, 0.4) - is_upgraded)
        if grader.is_per_conversation:
            value = values_by_conversation.setdefault(turn.conversation, value)
        if rng.random() < grader.coverage:
            rows.append((f"v{1 + is_upgraded}" if grader.is_evaluator else None, turn, value))
    samples = []
    for version, group in groupby(rows, lambda row: row[0]):
        _, scored_turns, values = zip(*group, strict=True)
        samples.append(ScoreSample(name, list(scored_turns), values, grader.is_evaluator, version))
    return samples


def measure_scenario(name: str, seeds: range, *, verbose: bool) -> None:
    scenario = SCENARIOS[name]
    detected_count = found_count = extra_count = 0
    cpu_seconds = 0.0
    for seed in seeds:
        rng = Random(f"{name}{seed}")
        cause, day = rng.choice(_CAUSES), rng.uniform(2.5, 5.5)
        duration_days = rng.uniform(0.7, 1.2) if rng.random() < 0.15 else 99
        turns, scores = generate_scored_week(
            rng.getrandbits(32), scenario, cause, day, duration_days
        )
        changes: list[Change] = []
        started_at = time.process_time()
        add_score_changes(scores, len(turns), changes)
        cpu_seconds += time.process_time() - started_at
        is_detected = bool(scenario.quality_drop and changes)
        is_found = is_detected and any(
            (cause in (*change.cause, change.rollout) if cause else not change.cause)
            and abs((change.onset_ns - MONDAY_NS) / DAY_NS - day) <= 0.25
            for change in changes
        )
        detected_count += is_detected
        found_count += is_found
        extra_count += len(changes) - is_detected
        if verbose and (len(changes) != is_found or is_found != bool(scenario.quality_drop)):
            print(f"  {seed}: {cause} from day {day:.2f} for {duration_days:.1f}")
            for change in changes:
                onset_day = (change.onset_ns - MONDAY_NS) / DAY_NS
                levels = f"{change.before:.3g} to {change.after:.3g}"
                print(f"    {change.measure} {change.cause} from {onset_day:.2f}, {levels}")
    print(
        f"{name}: {len(seeds)} weeks, {detected_count} detected, {found_count} with the right cause"
        f" and onset, {extra_count} extra problems, {cpu_seconds / len(seeds):.2f} s of CPU a week"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=", ".join(SCENARIOS))
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--weeks", type=int, default=10)
    parser.add_argument("--verbose", action="store_true")
    args = parser.parse_args()
    for scenario_name in args.scenarios or SCENARIOS:
        seed_range = range(args.seed, args.seed + args.weeks)
        measure_scenario(scenario_name, seed_range, verbose=args.verbose)
