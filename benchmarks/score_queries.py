"""CPU time of queries by score beside the same queries by release, on 20,000 turns."""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import batched
from pathlib import Path

from tests.support.client import ApiClient
from tests.support.product import run_in_process
from tests.support.scores import build_entry, post_scores
from tests.support.spans import build_simple_turn

LABELS = ("warm", "cold", "neutral", "rude", "formal")
# Each filter matches a fifth of the turns, and each dimension has five values.
QUERIES = {
    "Search by value": ("turns?limit=50&release=v0", "turns?limit=50&max_score.quality=0.2"),
    "Search by label": ("turns?limit=50&release=v0", "turns?limit=50&score.tone=warm"),
    "Filtered stats": ("stats?release=v0", "stats?max_score.quality=0.2"),
    "Grouped stats": ("stats?group_by=release", "stats?group_by=score.tone"),
}


def measure_cpu_ms(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return (time.process_time() - start) * 1000


def send_turns(client: ApiClient, turn_count: int) -> list[float]:
    """Send turns with four scores each. Return the CPU time of each batch of 1,000 scores."""
    generator, batch_times = random.Random(1), []
    for numbers in batched(range(turn_count), 250, strict=False):
        traces = [
            build_simple_turn(
                f"c{number // 10}",
                -number * 6 * 1440 / turn_count,
                attributes={"langfuse.release": f"v{generator.randrange(5)}"},
            )
            for number in numbers
        ]
        client.send_spans([span for trace in traces for span in trace.spans])
        entries = [
            entry
            for trace in traces
            for entry in (
                build_entry(trace, "quality", value=generator.random()),
                build_entry(trace, "relevance", value=generator.random()),
                build_entry(trace, "resolved", value=generator.randrange(2)),
                build_entry(trace, "tone", label=generator.choice(LABELS)),
            )
        ]
        batch_times.append(measure_cpu_ms(partial(post_scores, client, *entries)))
    return batch_times


def print_query_times(client: ApiClient) -> None:
    print("| ms of CPU | By release | By score |\n|---|--:|--:|")
    for label, paths in QUERIES.items():
        requests = [partial(client.get, f"/agents/support/{path}") for path in paths]
        # Alternate the two queries, so that a change in load affects both.
        samples = [[measure_cpu_ms(request) for request in requests] for _ in range(21)]
        medians = (f"{statistics.median(column):.1f}" for column in zip(*samples, strict=True))
        print(f"| {label} | {' | '.join(medians)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=20_000)
    turn_count = parser.parse_args().turns
    with (
        tempfile.TemporaryDirectory() as directory,
        run_in_process("sqlite", Path(directory)) as app,
    ):
        batch_times = send_turns(app.owner, turn_count)
        while (stats := app.owner.get("/agents/support/stats"))["pending"]:
            pass
        assert stats["groups"][0]["scores"]["quality"]["count"] == turn_count
        print(f"A batch of 1,000 scores: {statistics.median(batch_times):.0f} ms of CPU\n")
        print_query_times(app.owner)


if __name__ == "__main__":
    main()
