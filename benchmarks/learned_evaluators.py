"""Measures learned evaluators on the runs of tau2-bench, with the product's features and training.

    OPENBLAS_NUM_THREADS=1 python -m benchmarks.learned_evaluators DIRECTORY [--splits N]

DIRECTORY holds `support_outcomes.jsonl.gz`, which docs/guides/learned-evaluators.md describes.
"""

import argparse
import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from statistics import mean
from typing import Literal, NamedTuple, get_args

import numpy as np

from benchmarks.sources import iter_turns, read_examples
from turnlog.services.evaluators.learned import build_turn_content
from turnlog.traces.evaluation.agreement import compute_agreement
from turnlog.traces.evaluation.grades import SubjectTurn
from turnlog.traces.evaluation.learned.examples import (
    Example,
    describe_label_shortage,
    is_better_than_chance,
)
from turnlog.traces.evaluation.learned.features import FeatureNames, TurnContent, extract_features
from turnlog.traces.evaluation.learned.model import Scorer
from turnlog.traces.evaluation.learned.training import fit_model, train_model
from turnlog.traces.evaluation.learned.vectors import Floats, Indexes, SubjectVectors
from turnlog.traces.findings import rules
from turnlog.traces.models import AgentSettings
from turnlog.traces.replay.outcomes import build_outcome

CURVE_LABEL_COUNTS = (20, 50, 100, 200, 300, 500)
HEADLINE_LABEL_COUNT = 200
MIN_TEST_COUNT = 100
MAX_TEST_COUNT = 300
LABELLED_TASK_SHARE = 0.6
REVIEW_BATCH_SIZE = 20

ReviewOrder = Literal["random", "mixed", "uncertainty"]


class Run(NamedTuple):
    task: str
    has_passed: bool
    turns: list[TurnContent]
    features: FeatureNames


class Measurement(NamedTuple):
    auroc: float  # on unlabelled runs
    reported_auroc: float  # by cross-validation
    has_scores: bool


class CachedVectors(SubjectVectors):
    """Computes the kernel once, because every split of a pool reads a part of it."""

    @cached_property
    def _kernel(self) -> Floats:
        return super().compute_kernel(np.arange(len(self.payload_hashes)))

    def compute_kernel(self, labelled: Indexes) -> Floats:
        return self._kernel[:, labelled]


class Pool:
    """The runs that are stored when the evaluator trains."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs, self.vectors = runs, CachedVectors(run.features for run in runs)

    def train(self, labelled: Sequence[Run]) -> tuple[Scorer, float]:
        ids = set(map(id, labelled))
        labels = [run.has_passed if id(run) in ids else None for run in self.runs]
        result = fit_model(self.vectors, labels, range(len(labels)))
        return Scorer(result.model), result.agreement.auroc

    def measure(self, labelled: Sequence[Run], test_runs: Sequence[Run]) -> Measurement:
        scorer, reported_auroc = self.train(labelled)
        agreement = compute_agreement(
            [
                (scorer.compute_score(run.features), run.has_passed)
                for run in test_runs[:MAX_TEST_COUNT]
            ]
        )
        assert agreement
        has_scores = is_better_than_chance(reported_auroc, *count_labels(labelled))
        return Measurement(agreement.auroc, reported_auroc, has_scores)


def load_runs(directory: Path) -> dict[str, list[Run]]:
    runs_by_agent = defaultdict(list)
    for run in read_examples(directory, "support_outcomes"):
        turns = []
        for turn, facts in iter_turns(run):
            findings = rules.detect_findings([(turn, facts)], AgentSettings())
            turns.append(build_turn_content(SubjectTurn(turn, build_outcome(turn, [], findings))))
        runs_by_agent[run["agent"]].append(
            Run(str(run["task"]), run["passed"], turns, extract_features(turns))
        )
    return dict(sorted(runs_by_agent.items()))


def count_labels(runs: Sequence[Run]) -> tuple[int, int]:
    passed_count = sum(run.has_passed for run in runs)
    return passed_count, len(runs) - passed_count


def shuffle_runs(runs: Sequence[Run], rng: random.Random) -> list[Run]:
    """Return `runs` in a random order whose first batch has enough labels of each class."""
    while True:
        shuffled = rng.sample(runs, len(runs))
        if not describe_label_shortage(*count_labels(shuffled[:REVIEW_BATCH_SIZE])):
            return shuffled


def measure_recurring(label_count: int, pool: Pool, rng: random.Random) -> Measurement | None:
    runs = shuffle_runs(pool.runs, rng)
    if len(runs) < label_count + MIN_TEST_COUNT:
        return None
    return pool.measure(runs[:label_count], runs[label_count:])


def measure_unseen(
    label_count: int, pool: Pool, rng: random.Random, *, is_stored: bool = True
) -> Measurement | None:
    """Test on tasks without labels. Unless `is_stored`, their runs arrive after training."""
    tasks = sorted({run.task for run in pool.runs})
    labelled_tasks = set(rng.sample(tasks, int(LABELLED_TASK_SHARE * len(tasks))))
    seen = shuffle_runs([run for run in pool.runs if run.task in labelled_tasks], rng)
    unseen = shuffle_runs([run for run in pool.runs if run.task not in labelled_tasks], rng)
    if len(seen) < label_count:
        return None
    return (pool if is_stored else Pool(seen)).measure(seen[:label_count], unseen)


def measure_review(order: ReviewOrder, pool: Pool, rng: random.Random) -> Measurement:
    """Label in batches. The test runs are set aside first, so every order gets the same ones."""
    runs = shuffle_runs(pool.runs, rng)
    test_count = len(runs) // 3
    queue, test_runs = runs[:-test_count], runs[-test_count:]
    batch_starts = range(REVIEW_BATCH_SIZE, HEADLINE_LABEL_COUNT, REVIEW_BATCH_SIZE)
    for count in () if order == "random" else batch_starts:
        scorer, _ = pool.train(queue[:count])
        ranked = sorted(
            queue[count:], key=lambda run: abs(scorer.compute_score(run.features) - 0.5)
        )
        if order == "mixed":  # as `list_review_queue` orders them
            priorities = [min(rank / len(ranked), rng.random()) for rank in range(len(ranked))]
            ranked = [ranked[rank] for rank in np.argsort(priorities)]
        queue[count:] = ranked
    return pool.measure(queue[:HEADLINE_LABEL_COUNT], test_runs)


def print_row(
    pools: dict[str, Pool],
    split_count: int,
    title: str,
    measure: Callable[[Pool, random.Random], Measurement | None],
) -> None:
    results = {
        agent: measurements
        for agent, pool in pools.items()
        if (
            measurements := list(
                filter(None, (measure(pool, random.Random(seed)) for seed in range(split_count)))
            )
        )
    }
    aurocs = {agent: mean(item.auroc for item in items) for agent, items in results.items()}
    everything = [item for items in results.values() for item in items]
    errors = [item.reported_auroc - item.auroc for item in everything]
    print(
        f"{title:34} AUROC {mean(aurocs.values()):.3f}",
        f"({', '.join(f'{agent} {auroc:.2f}' for agent, auroc in aurocs.items())});",
        f"reported {mean(errors):+.3f}, within 0.08 {mean(abs(e) <= 0.08 for e in errors):.0%};",
        f"with scores {mean(item.has_scores for item in everything):.0%}",
        flush=True,
    )


def print_cpu_times(runs: Sequence[Run]) -> None:
    sample = random.Random(0).sample(runs, 2000)
    examples = [
        Example(index, index, run.turns, run.has_passed if index < 1000 else None)
        for index, run in enumerate(sample)
    ]
    started_at = time.process_time()
    scorer = Scorer(train_model(examples).model)
    print(f"Training on 1,000 labels of 2,000 runs: {time.process_time() - started_at:.1f} s")
    turns = [turn for run in sample[:300] for turn in run.turns]
    started_at = time.process_time()
    for turn in turns:
        scorer.compute_score(extract_features([turn]))
    print(f"Scoring a turn: {(time.process_time() - started_at) / len(turns) * 1000:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--splits", type=int, default=10)
    arguments = parser.parse_args()
    pools = {agent: Pool(runs) for agent, runs in load_runs(arguments.directory).items()}
    report = partial(print_row, pools, arguments.splits)
    for count in CURVE_LABEL_COUNTS:
        report(f"{count} labels, recurring tasks", partial(measure_recurring, count))
        report(f"{count} labels, unseen tasks", partial(measure_unseen, count))
    report(
        f"{HEADLINE_LABEL_COUNT} labels, tasks after training",
        partial(measure_unseen, HEADLINE_LABEL_COUNT, is_stored=False),
    )
    for order in get_args(ReviewOrder):
        report(f"{HEADLINE_LABEL_COUNT} labels, {order} order", partial(measure_review, order))
    print_cpu_times([run for pool in pools.values() for run in pool.runs])


if __name__ == "__main__":
    main()
