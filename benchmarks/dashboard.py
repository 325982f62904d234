"""The debug view in Chromium: its first screen, and each click until its result is painted."""

import argparse
import json
import random
import statistics
import time
from collections.abc import Iterator, Sequence

from opentelemetry.proto.trace.v1.trace_pb2 import Span
from playwright.sync_api import Browser

from benchmarks import workload
from benchmarks.products import Turnlog, run_product
from benchmarks.timing import launch_chromium, measure_first_screen
from turnlog.traces.otlp.span import write_attributes

REPEATS = 7
BATCH = 512

# What to click, and what then appears.
Click = tuple[str, str]
OPEN_TURN: Click = (".turn-summary", ".step-row")
SHOW_ALL: Click = (".call .toggle", ".call .tree")
LOAD_MORE: Click = (".more button", ".turn:nth-child(200)")
SORT_BY_COST: Click = (".sorter.cost", ".sorter.cost[aria-pressed=true]")

# Timed in the page, so that Playwright's own round trips do not count.
_CLICK_UNTIL_PAINTED = """async ([target, result]) => {
    const began = performance.now();
    document.querySelector(target).click();
    do await new Promise(requestAnimationFrame);
    while (!document.querySelector(result) && performance.now() - began < 60_000);
    await new Promise((resolve) => setTimeout(resolve));
    if (!document.querySelector(result)) throw new Error(`${result} never appeared`);
    return performance.now() - began;
}"""


def add_large_output(turn: list[Span], rng: random.Random) -> list[Span]:
    notes = [workload.generate_prose(rng, 1000) for _ in range(2900)]
    output = next(pair for pair in turn[2].attributes if pair.key == "output.value")
    output.value.string_value = json.dumps({"notes": notes})
    return turn


def add_many_steps(turn: list[Span], rng: random.Random) -> list[Span]:
    root = turn[-1]
    steps = [
        Span(
            trace_id=root.trace_id,
            span_id=rng.randbytes(8),
            parent_span_id=root.span_id,
            name=f"step {number}",
            start_time_unix_nano=root.start_time_unix_nano + number * 50_000,
            end_time_unix_nano=root.start_time_unix_nano + (number + 1) * 50_000,
            attributes=write_attributes({"input.value": workload.generate_prose(rng, 60)}),
        )
        for number in range(10_000 - len(turn))
    ]
    return steps + turn


def load_conversations(product: Turnlog, seed: int) -> None:
    rng, start_ns = random.Random(seed), time.time_ns() - 48 * 3600 * 10**9
    conversations = (
        workload.generate_conversation(seed, "long", 500, start_ns),
        workload.generate_conversation(seed, "longest", 5000, start_ns),
        add_large_output(workload.generate_conversation(seed, "large", 1, start_ns), rng),
        add_many_steps(workload.generate_conversation(seed, "busy", 1, start_ns), rng),
    )
    for spans in conversations:
        for body in workload.encode_batches(spans, BATCH):
            product.send(body)


def measure_last_click_ms(browser: Browser, url: str, clicks: Sequence[Click]) -> float:
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    try:
        page.goto(url)
        for click in clicks:
            page.wait_for_selector(click[0])
            page.wait_for_timeout(600)  # a person looks before clicking
            duration_ms: float = page.evaluate(_CLICK_UNTIL_PAINTED, list(click))
        return duration_ms
    finally:
        page.close()


def iter_measurements(product: Turnlog, browser: Browser) -> Iterator[tuple[str, float, str]]:
    """Yield each label, result and goal. Every repeat starts with a cold browser cache."""

    def build_url(conversation: str) -> str:
        return f"http://127.0.0.1:{product.port}{product.get_page_path(conversation)}"

    for conversation, turns, goal_ms in (("long", 500, "250"), ("longest", 5000, "")):
        question = product.list_turns(conversation, 1)[0]["user_message"]
        screens = [
            measure_first_screen(browser, build_url(conversation), question) for _ in range(REPEATS)
        ]
        ms, kilobytes = map(statistics.median, zip(*screens, strict=True))
        yield f"First screen of {turns:,} turns, ms", ms, goal_ms
        yield "Loaded for that screen, KB", kilobytes, "200"

    for label, conversation, clicks, goal_ms in (
        ("Open an ordinary turn", "long", [OPEN_TURN], ""),
        ("Open a turn with a 3 MB output", "large", [OPEN_TURN], "300"),
        ("Unfold that output", "large", [OPEN_TURN, SHOW_ALL], "300"),
        ("Open a turn of 10,000 steps", "busy", [OPEN_TURN], ""),
        ("Load more, of 5,000 turns", "longest", [LOAD_MORE], ""),
        ("Sort 5,000 turns by cost", "longest", [SORT_BY_COST], ""),
    ):
        times = (
            measure_last_click_ms(browser, build_url(conversation), clicks) for _ in range(REPEATS)
        )
        yield f"{label}, ms", statistics.median(times), goal_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument(
        "--no-install", action="store_true", help="use what an earlier run installed"
    )
    options = parser.parse_args()
    if not options.no_install:
        Turnlog.install()
    with run_product(Turnlog) as product, launch_chromium() as browser:
        load_conversations(product, options.seed)
        print(f"Seed {options.seed}\n\n| | Median of {REPEATS} | Goal |\n|---|--:|--:|")
        for label, value, goal in iter_measurements(product, browser):
            print(f"| {label} | {value:,.0f} | {goal} |", flush=True)


if __name__ == "__main__":
    main()
