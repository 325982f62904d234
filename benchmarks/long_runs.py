"""Real coding runs, and one of ten times their length. Run benchmarks.compare first.

The runs are public data that is kept beside the project, in ../shared.
"""

import argparse
import sys
import time
from itertools import accumulate
from typing import Any

from benchmarks import workload
from benchmarks.products import ROOT, BenchmarkServer, Mlflow, Phoenix, Turnlog, run_product
from benchmarks.scale import build_fetch, get_peak_mib
from benchmarks.timing import launch_chromium, measure_median_ms

SHARED = ROOT.parent / "shared"
START_NS = time.time_ns() - 3 * 86_400 * 10**9
Run = dict[str, Any]


def count_distinct_bytes(run: Run) -> int:
    calls = (call for message in run["messages"] for call in message.get("tool_calls", ()))
    texts = [message.get("content") or "" for message in run["messages"]]
    return sum(len(text.encode()) for text in texts + [c["function"]["arguments"] for c in calls])


def count_model_calls(run: Run) -> int:
    return sum(message["role"] == "assistant" for message in run["messages"])


def join_runs(runs: list[Run], calls: int) -> Run:
    """Concatenate several runs into one turn with about `calls` model calls."""
    counts = accumulate(map(count_model_calls, runs))
    selected = runs[: next(number for number, total in enumerate(counts, 1) if total >= calls)]
    later = [
        m for run in selected[1:] for m in run["messages"] if m["role"] in ("assistant", "tool")
    ]
    untimed = [{k: v for k, v in m.items() if k != "at"} for m in selected[0]["messages"] + later]
    return selected[0] | {"id": "joined", "messages": untimed}


def send_run(product: BenchmarkServer, run: Run, spans_per_request: int) -> str:
    """Send `run` as one turn, and return the turn's id."""
    import real_runs

    for body in real_runs.requests(run, START_NS, spans_per_request):
        product.send(body)
    return real_runs.turn_id(run, len(run["messages"]) - 1)


def get_stored_bytes(product: Turnlog) -> int:
    product.stop()
    size = (product.data / "turnlog.db").stat().st_size
    product.start()
    return size


def measure_run(run: Run, spans_per_request: int) -> list[float]:
    with run_product(Turnlog) as product:
        empty = get_stored_bytes(product)
        path = (
            f"/agents/conversations/{run['id']}/debug-log/"
            f"{send_run(product, run, spans_per_request)}"
        )
        stored = get_stored_bytes(product) - empty
        outline = len(product.request("GET", f"{path}?steps=outline")[1])
        open_ms = measure_median_ms(build_fetch(product, f"{path}?steps=outline"), 5)
        return [
            count_model_calls(run),
            count_distinct_bytes(run) / 1e3,
            stored / 1e3,
            outline / 1e3,
            open_ms,
            get_peak_mib(product),
        ]


def measure_lists(runs: list[Run]) -> None:
    with run_product(Turnlog) as product:
        for run in runs:
            send_run(product, run, 64)
            for body in workload.encode_batches(
                workload.generate_conversation(1, f"short-{run['id']}", 1, START_NS)
            ):
                product.send(body)
        member = product.call("/keys", {"role": "member"})["key"]
        time.sleep(15)  # each long turn is scanned for secrets in the background
        print(f"\n| ms | {len(runs)} real runs | As many short turns |\n|---|--:|--:|")
        kinds = ((runs[-1]["agent"], runs[-1]["id"]), (workload.AGENT, f"short-{runs[-1]['id']}"))
        for label, key, path in (
            ("A scrubbed list", product.key, "/agents/conversations/{1}/debug-log?scrub=true"),
            ("A transcript page", member, "/agents/conversations/{1}/transcript"),
            ("A member's list of conversations", member, "/agents/{0}/conversations"),
        ):
            product.headers = {"Authorization": f"Bearer {key}"}
            long, short = (
                measure_median_ms(build_fetch(product, path.format(*kind))) for kind in kinds
            )
            print(f"| {label} | {long:.1f} | {short:.1f} |")


def measure_readable_ms(kind: type[BenchmarkServer], run: Run) -> float:
    """Return the time from opening a turn's link, with a warm cache, until its steps are shown."""
    with run_product(kind) as product, launch_chromium() as browser:
        turn_id = send_run(product, run, 16)
        while len(product.open_turn(run["id"], turn_id)) < count_model_calls(run):
            time.sleep(1)
        path, text = product.get_turn_page(run["agent"], run["id"], turn_id)
        page = browser.new_page(viewport={"width": 1440, "height": 900})

        def open_link() -> None:
            page.goto("about:blank")
            page.goto(f"http://127.0.0.1:{product.port}{path}", wait_until="commit")
            shown = "text => document.body?.textContent.split(text).length > 3"
            page.wait_for_function(shown, arg=text, timeout=120_000)

        return measure_median_ms(open_link, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peers", nargs="*", choices=["mlflow", "phoenix"], default=["mlflow", "phoenix"]
    )
    peers = [kind for kind in (Mlflow, Phoenix) if kind.name in parser.parse_args().peers]
    if not SHARED.exists():
        sys.exit(f"{SHARED} is not there.")
    sys.path.append(str(SHARED))
    import real_runs

    runs = sorted(real_runs.read("coding_runs"), key=count_model_calls)
    middle, longest = runs[len(runs) // 2], runs[-1]
    tenfold = join_runs(runs[::-1], 10 * count_model_calls(longest))
    print("| Spans a request | Calls | Text, KB | Stored, KB | Outline, KB | Open, ms | MiB |")
    print("|--:" * 7 + "|")
    for run, size in ((middle, 2), (middle, 64), (longest, 2), (longest, 64), (tenfold, 8)):
        print(
            f"| {size} | {' | '.join(f'{value:,.0f}' for value in measure_run(run, size))} |",
            flush=True,
        )
    measure_lists(runs[::3])
    for kind in (Turnlog, *peers):
        print(
            f"Link to readable steps in {kind.name}: {measure_readable_ms(kind, longest):,.0f} ms",
            flush=True,
        )


if __name__ == "__main__":
    main()
