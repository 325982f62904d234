"""Each cross-conversation route, command, MCP tool and page, as the turn count grows tenfold.

Run benchmarks.compare first. Results are CPU ms of server and client; for pages, wall-clock ms.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import psutil

from benchmarks import workload
from benchmarks.analytics import DAY_NS, NOW_NS, SEED, send_requests, wait_for_index
from benchmarks.products import Turnlog, run_product
from benchmarks.scale import AGENT, build_fetch
from benchmarks.timing import launch_chromium, measure_first_screen

Work = Iterator[tuple[str, Callable[[], object]]]


def load_conversations(product: Turnlog, conversations: int) -> None:
    """Load conversations of 20 turns over six days. Tool calls fail on the last day."""
    for number in range(conversations):
        start_ns = NOW_NS - DAY_NS // 24 - number * 6 * DAY_NS // conversations
        spans = workload.generate_conversation(SEED, f"c{number}", 20, start_ns)
        for span in spans[2::10] if number < conversations / 6 else ():
            span.status.code, span.status.message = 2, "The warehouse timed out."
        send_requests(product, workload.encode_batches(spans))
    wait_for_index(product)


def measure_cpu_ms(product: Turnlog, operation: Callable[[], object]) -> float:
    def get_cpu_seconds() -> float:
        return sum(
            sum(process.cpu_times()[:4])
            for process in (psutil.Process(), *product.list_processes())
        )

    operation()
    started_at, runs = get_cpu_seconds(), 0
    while get_cpu_seconds() - started_at < 0.3:  # CPU times have a resolution of 10 ms
        operation()
        runs += 1
    return (get_cpu_seconds() - started_at) / runs * 1000


def iter_route_cases(product: Turnlog, problem: str) -> Work:
    turn_id = product.list_turns("c0", 20)[-1]["id"]
    turn = f"/agents/conversations/c0/debug-log/{turn_id}"
    for label, path in {
        "List turns": f"{AGENT}/turns?limit=50",
        "Search for a phrase": f"{AGENT}/turns?limit=50&text=returns%20window",
        "The same, scrubbed": f"{AGENT}/turns?limit=50&text=returns%20window&scrub=true",
        "Filter by a finding": f"{AGENT}/turns?limit=50&finding=cost_spike",
        "Stats by hour": f"{AGENT}/stats?group_by=time&interval=hour",
        "Stats by tool": f"{AGENT}/stats?group_by=tool",
        "Stats by finding": f"{AGENT}/stats?group_by=finding",
        "Find an id": f"/find?id={turn_id}",
        "List problems": f"{AGENT}/problems",
        "Open a problem": f"{AGENT}/problems/{problem}",
        "A problem's turns": f"{AGENT}/turns?limit=50&problem={problem}",
        "Sources": f"{turn}/sources",
        "Outline": f"{turn}?steps=outline",
        "Arrivals": "/arrivals",
        "Export a table as JSON lines": f"{AGENT}/turns/export?format=jsonl",
    }.items():
        yield label, build_fetch(product, path)


def iter_command_cases(product: Turnlog) -> Work:
    environment = os.environ | {"TURNLOG_URL": get_base_url(product), "TURNLOG_KEY": product.key}

    def run(*arguments: object) -> None:
        command = [product.bin / "turnlog", *arguments]
        subprocess.run(command, env=environment, check=True, capture_output=True)

    def run_backup() -> None:
        with tempfile.TemporaryDirectory() as target:
            run("backup", target, "--data", product.data)

    yield "`turnlog search`", partial(run, "search", workload.AGENT, "returns window")
    yield "`turnlog stats`", partial(run, "stats", workload.AGENT, "--group-by", "tool")
    yield "`turnlog problems`", partial(run, "problems", workload.AGENT)
    yield "`turnlog doctor`", partial(run, "doctor")
    yield "`turnlog backup`", run_backup

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([product.bin / "turnlog", "mcp"], env=environment, **pipes) as mcp:

        def send_rpc(method: str, **params: object) -> None:
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(message), file=mcp.stdin, flush=True)
            assert not json.loads(mcp.stdout.readline())["result"].get("isError")

        client = {"name": "benchmark", "version": "1"}
        send_rpc("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        for tool in ("search_turns", "get_stats", "list_problems"):
            arguments = {"agent_id": workload.AGENT}
            yield (
                f"MCP `{tool}`, in the server",
                partial(send_rpc, "tools/call", name=tool, arguments=arguments),
            )


def get_base_url(product: Turnlog) -> str:
    return f"http://127.0.0.1:{product.port}"


def iter_measurements(product: Turnlog) -> Iterator[tuple[str, float]]:
    problem = product.call(f"{AGENT}/problems")["problems"][0]
    for operation in (iter_route_cases(product, problem["id"]), iter_command_cases(product)):
        yield from ((label, measure_cpu_ms(product, process)) for label, process in operation)
    with launch_chromium() as browser:
        for label, path, text in (
            ("The overview page", "overview", problem["title"]),
            ("A problem's page", f"overview/problems/{problem['id']}", problem["title"]),
            ("The search page", "search?text=returns%20window", "What is your"),
        ):
            url = f"{get_base_url(product)}{AGENT}/{path}#key={product.key}"
            yield (
                label,
                statistics.median(measure_first_screen(browser, url, text)[0] for _ in range(3)),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", nargs="+", type=int, default=[2000, 20_000])
    sizes, table = parser.parse_args().turns, dict[str, list[str]]()
    for turns in sizes:
        with run_product(Turnlog) as product:
            load_conversations(product, turns // 20)
            for label, value in iter_measurements(product):
                table.setdefault(label, []).append(f"{value:,.0f}")
    print(f"| Turns | {' | '.join(f'{turns:,}' for turns in sizes)} |\n|---|{'--:|' * len(sizes)}")
    for label, cells in table.items():
        print(f"| {label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
