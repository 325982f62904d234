"""turnlog against MLflow and Phoenix: the same workload, run sequentially, on a fresh seed."""

import argparse
import random
import statistics
import time
from functools import partial

from benchmarks import workload
from benchmarks.products import BenchmarkServer, Mlflow, Phoenix, Turnlog, run_product
from benchmarks.timing import launch_chromium, measure_first_screen, measure_median_ms, measure_ms

LENGTHS = {"long": 500} | {f"short{number}": 20 for number in range(75)}
TURNS = sum(LENGTHS.values())
BATCH = 512
PRODUCTS = {kind.name: kind for kind in (Turnlog, Mlflow, Phoenix)}

# Lower is better. Each value is turnlog's target ratio to the better peer.
GOALS = {
    "Ingest 2,000 turns until readable, ms": 15,
    "List 500 turns, ms": 16,
    "List 100 turns, ms": 12,
    "Open a turn, ms": 8,
    "Export 500 turns unscrubbed, ms": 6,
    "Export 500 turns, turnlog scrubbing, ms": 5,
    "One turn, sent until readable, ms": 5,
    "First usable screen, ms": 12,
    "Loaded for that screen, KB": None,
    "Start, ms": 12,
    "Start, until a list is answered, ms": None,
    "Idle memory, MiB": 5,
    "Memory at rest after all this, MiB": None,
    "Disk a turn, KB": None,
}


def wait_until_readable(
    product: BenchmarkServer, conversation: str, trace_id: bytes, delay_seconds: float
) -> None:
    deadline = time.monotonic() + 900
    while len(product.open_turn(conversation, trace_id.hex())) < workload.SPANS_PER_TURN:
        assert time.monotonic() < deadline, f"{product.name} never showed a turn"
        time.sleep(delay_seconds)


def measure_idle_memory_mib(product: BenchmarkServer, delay_seconds: float) -> float:
    """Return the RSS of all the product's processes, after background work has ended."""
    time.sleep(delay_seconds)
    return sum(process.memory_info().rss for process in product.list_processes()) / 2**20


def measure_product(product: BenchmarkServer, seed: int) -> list[float]:
    # turnlog passes its health check before it has loaded every route.
    first_list_ms = measure_ms(partial(product.list_turns, "none", 1))
    start_ns = time.time_ns() - 6 * 3600 * 10**9
    spans = [
        (name, span)
        for name, turns in LENGTHS.items()
        for span in workload.generate_conversation(seed, name, turns, start_ns)
    ]
    bodies = workload.encode_batches([span for _, span in spans], BATCH)
    idle_mib = measure_idle_memory_mib(product, 8)

    def ingest() -> None:
        for body in bodies:
            product.send(body)
        # A peer may acknowledge first and store later, and not batch by batch.
        for name, span in [spans[-1], *spans[BATCH - 1 :: BATCH]]:
            wait_until_readable(product, name, span.trace_id, 0.25)

    def measure_single_turn(number: int) -> float:
        turn = workload.generate_conversation(seed, f"lone{number}", 1, time.time_ns() - 10**10)
        (body,) = workload.encode_batches(turn)
        time.sleep(random.uniform(0.2, 0.4))
        return measure_ms(
            lambda: (
                product.send(body),
                wait_until_readable(product, f"lone{number}", turn[0].trace_id, 0.005),
            )
        )

    ingest_ms = measure_ms(ingest)
    assert sum(len(product.export(name)) for name in LENGTHS) == len(spans)
    assert len(product.list_turns("long", 500)) == 500
    export_ms = measure_median_ms(partial(product.export, "long"), 5)
    results_row = [
        ingest_ms,
        measure_median_ms(partial(product.list_turns, "long", 500)),
        measure_median_ms(partial(product.list_turns, "long", 100)),
        measure_median_ms(partial(product.open_turn, "long", spans[55][1].trace_id.hex())),
        export_ms,
        measure_median_ms(partial(product.export, "long", ""), 5)
        if isinstance(product, Turnlog)
        else export_ms,
        statistics.median(map(measure_single_turn, range(15))),
    ]
    # Products open at different turns, so any turn's message is accepted.
    questions = [
        pair.value.string_value[:24]
        for turn in range(LENGTHS["long"])
        for pair in spans[turn * workload.SPANS_PER_TURN][1].attributes
        if pair.key == "input.value"
    ]
    url = f"http://127.0.0.1:{product.port}{product.get_page_path('long')}"
    with launch_chromium() as browser:
        screens = [measure_first_screen(browser, url, *questions) for _ in range(5)]
    results_row += map(statistics.median, zip(*screens, strict=True))
    used_mib = measure_idle_memory_mib(product, 15)
    product.stop()
    disk = sum(path.stat().st_size for path in product.data.rglob("*") if path.is_file())
    start_ms = product.start_seconds * 1000
    results_row += [start_ms, start_ms + first_list_ms, idle_mib, used_mib]
    return [*results_row, disk / 1000 / (TURNS + 15)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peers", nargs="*", choices=["mlflow", "phoenix"], default=["mlflow", "phoenix"]
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument(
        "--no-install", action="store_true", help="use what an earlier run installed"
    )
    options = parser.parse_args()
    results = {}
    for name in ("turnlog", *options.peers):
        if not options.no_install:
            PRODUCTS[name].install()
        with run_product(PRODUCTS[name]) as product:
            results[name] = measure_product(product, options.seed)
    print(f"Seed {options.seed}\n")
    print(f"| | {' | '.join(results)} | Ratio | Goal |\n|---{'|--:' * (len(results) + 2)}|")
    for (label, goal), results_row in zip(
        GOALS.items(), zip(*results.values(), strict=True), strict=True
    ):
        cells = [f"{value:,.0f}" if value >= 100 else f"{value:.1f}" for value in results_row]
        ratio = f"{min(results_row[1:]) / results_row[0]:.1f}x" if options.peers else ""
        print(f"| {label} | {' | '.join(cells)} | {ratio} | {f'{goal}x' if goal else ''} |")


if __name__ == "__main__":
    main()
