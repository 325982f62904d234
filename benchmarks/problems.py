"""Scores the detector of changes on synthetic weeks and real traffic shapes. No server is involved.

python benchmarks/problems.py [--seed 1000] [--weeks 10] [--verbose] [SCENARIO ...]
"""

import argparse
import time
from collections import Counter
from random import Random

from incidents import KINDS, MONDAY_NS, Incident, draw, week
from traffic_shapes import DATA_PATH, Injection, load_shapes, sample_turns

from turnlog.traces.problems.change_detection.detection import detect_changes
from turnlog.traces.problems.change_detection.measures import DAY_NS, HOUR_NS, Change, get_measure
from turnlog.traces.problems.change_detection.volume import detect_volume_changes, forecast_silence

FULL, TENTH = 9500, 950  # conversations, of a little over two turns each
# Conversations, incidents, and whether those are weak, gradual, and begin together.
SCENARIOS = {
    "strong": (FULL, 5, False, False, False),
    "weak": (FULL, 5, True, False, False),
    "gradual": (FULL, 5, False, True, False),
    "together": (FULL, 4, False, False, True),
    "tenth": (TENTH, 5, False, False, False),
    "calm": (FULL, 0, False, False, False),
    "calm-tenth": (TENTH, 0, False, False, False),
}


def get_onset_day(change: Change) -> float:
    return (change.onset_ns - MONDAY_NS) / DAY_NS


def matches_incident(change: Change, incident: Incident) -> bool:
    has_cause = incident.cause in change.cause if incident.cause else not change.cause
    return has_cause and get_measure(change.measure).metric in incident.metrics


def score_scenario(name: str, seeds: range, *, verbose: bool) -> None:
    conversations, count, weak, gradual, together = SCENARIOS[name]
    detected_count = timely_count = further = 0
    seconds = 0.0
    for seed in seeds:
        rng = Random(f"{name}{seed}")
        incidents = draw(rng, count, weak=weak, gradual=gradual, together=together)
        turns, started_at = week(rng.getrandbits(32), conversations, incidents), time.process_time()
        changes = sorted(detect_changes(turns), key=lambda change: -change.harm)
        seconds += time.process_time() - started_at
        unmatched = list(changes)
        for incident in incidents:
            matched = next(
                (c for c in changes[:10] if c in unmatched and matches_incident(c, incident)), None
            )
            is_timely = bool(matched and abs(get_onset_day(matched) - incident.day) <= 0.25)
            detected_count, timely_count = detected_count + bool(matched), timely_count + is_timely
            if matched:
                unmatched.remove(matched)
            if verbose and not is_timely:
                print(
                    f"  {seed} "
                    f"{f'at {get_onset_day(matched):.2f}' if matched else 'missed'}: {incident}"
                )
        further += len(unmatched)
        for change in unmatched if verbose else ():
            print(
                f"  {seed} further: {change.measure} "
                f"{change.cause} from {get_onset_day(change):.2f},"
                f" {change.before:.3g} to {change.after:.3g}"
            )
    print(
        f"{name}: {len(seeds)} weeks, {count * len(seeds)} "
        f"incidents, {detected_count} with the right"
        f" cause, {timely_count} also within six hours, {further} further problems,"
        f" {seconds / len(seeds):.1f} s of CPU a week"
    )


def find_smallest_effects(seeds: range) -> None:
    """Print the smallest size of each incident that is detected in four weeks of five."""
    ladders = {
        ("tool_error", ("tool", "buscar_vuelo")): (0.015, 0.03, 0.06, 0.12, 0.25, 0.5),
        ("failure", None): (0.01, 0.02, 0.04, 0.08, 0.16, 0.3),
        ("feedback", ("document", "equipaje.md")): (0.03, 0.06, 0.12, 0.25, 0.5, 0.9),
        ("slow_tool", ("tool", "buscar_vuelo")): (1.4, 1.7, 2, 3, 5),
        ("long_prompt", None): (1.2, 1.3, 1.5, 2),
    }
    for conversations in (TENTH // 4, TENTH, FULL):
        for (kind, cause), sizes in ladders.items():
            for size in sizes:
                incident, misses = Incident(kind, cause, 4.4, size), 0
                for seed in seeds:
                    changes = detect_changes(week(seed, conversations, [incident]))
                    misses += not any(matches_incident(change, incident) for change in changes)
                    if misses * 5 > len(seeds):
                        break
                else:
                    print(f"{conversations} conversations: {KINDS[kind].field} {size}", flush=True)
                    break


def score_real_traffic(seed: int, *, held_out: bool) -> None:
    """Count false alarms on real traffic shapes, and the injected incidents that are found."""
    if not DATA_PATH.exists():
        print(f"real: skipped, since {DATA_PATH} is missing")
        return
    shapes = list(load_shapes(held_out=held_out))
    for conversation_count in (TENTH, FULL):
        counts = Counter[str]()
        for shape in shapes:
            rng = Random(f"{seed}{shape.name}{shape.start_ns}")
            turns = sample_turns(rng, shape, conversation_count)
            counts["false alarm"] += bool(detect_volume_changes(turns))
            last_ns = turns[-1].start_ns
            silence = forecast_silence(turns, last_ns, last_ns)
            counts["silence within 8 h"] += bool(
                silence and silence.deadline_ns <= last_ns + 8 * HOUR_NS
            )
            for name, hours, factor in (("4x for 12 h", 12, 4), ("outage of 8 h", 8, 0)):
                start_ns = shape.start_ns + rng.randrange(72, 144) * HOUR_NS
                injection = Injection(start_ns, hours, factor)
                counts[name] += any(
                    abs(change.onset_ns - start_ns) <= 6 * HOUR_NS
                    and (change.after > change.before) == (factor > 1)
                    for change in detect_volume_changes(
                        sample_turns(rng, shape, conversation_count, injection)
                    )
                )
        print(f"real: {len(shapes)} weeks of {conversation_count} conversations, {dict(counts)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "scenarios", nargs="*", help=", ".join([*SCENARIOS, "real", "real-tuning", "smallest"])
    )
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--weeks", type=int, default=10)
    parser.add_argument("--verbose", action="store_true")
    args = parser.parse_args()
    chosen = range(args.seed, args.seed + args.weeks)
    for scenario in args.scenarios or [*SCENARIOS, "real"]:
        if scenario == "smallest":
            find_smallest_effects(chosen)
        elif scenario in ("real", "real-tuning"):
            score_real_traffic(args.seed, held_out=scenario == "real")
        else:
            score_scenario(scenario, chosen, verbose=args.verbose)
