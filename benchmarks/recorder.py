"""What the recorder costs an agent, against a real server in another process.

python benchmarks/recorder.py
"""

import logging
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, quantiles
from tempfile import TemporaryDirectory

from turnlog.recorder import Hit, Recorder

STEPS = 1000
TEXT = "Returns are accepted within 14 days of delivery, if the item is unused. " * 5
MESSAGES = [{"role": role, "content": TEXT} for role in ("user", "assistant") * 5]
HITS = [Hit(TEXT, "returns.md", "doc_88", chunk, 0.9, {"tag": "policy"}) for chunk in range(3)]


def record_tool_call(recorder: Recorder) -> None:
    with recorder.tool("lookup_order", {"order_id": "A-10482"}, type="api_call") as call:
        call.output = {"status": "delivered", "eligible": True}


def record_retrieval(recorder: Recorder) -> None:
    with recorder.retrieval("What is your returns window?") as search:
        search.hits = HITS


def record_model_call(recorder: Recorder) -> None:
    with recorder.model("gpt-4o", MESSAGES) as call:
        call.output, call.input_tokens, call.output_tokens = TEXT, 900, 90


@contextmanager
def run_server() -> Iterator[tuple[str, str]]:
    with TemporaryDirectory() as data:
        turnlog = str(Path(sys.executable).with_name("turnlog"))
        command = [turnlog, "serve", "--data", data, "--port=0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                links = (re.search(r"(\S+)/#key=(\w+)", line) for line in process.stdout)
                link = next(filter(None, links))
                yield link[1], link[2]
            finally:
                process.terminate()
                process.communicate()


def measure_steps(recorder: Recorder, step: Callable[[Recorder], None], gap_seconds: float) -> str:
    """The wall time that the agent's thread spends in a step that does nothing else."""
    durations_ms = []
    with recorder.turn("benchmark", "Hello"):
        for _ in range(STEPS):
            started = time.perf_counter()
            step(recorder)
            durations_ms.append((time.perf_counter() - started) * 1000)
            if gap_seconds:
                time.sleep(gap_seconds)
    assert recorder.flush(60)
    return format_distribution(durations_ms)


def measure_turns(recorder: Recorder) -> str:
    durations_ms = []
    for _ in range(200):
        started = time.perf_counter()
        with recorder.turn("benchmark", "Hello"):
            record_tool_call(recorder)
        durations_ms.append((time.perf_counter() - started) * 1000)
    return format_distribution(durations_ms)


def format_distribution(durations_ms: list[float]) -> str:
    percentiles = quantiles(durations_ms, n=100, method="inclusive")
    return (
        f"{percentiles[49]:8.3f} {mean(durations_ms):8.3f} "
        f"{percentiles[98]:8.3f} {max(durations_ms):9.3f}"
    )


def main() -> None:
    logging.disable()
    print(f"{'milliseconds':34} {'median':>8} {'mean':>8} {'p99':>8} {'longest':>9}")
    with run_server() as (url, key), Recorder("benchmark", url=url, key=key) as recorder:
        measure_turns(recorder)  # warms both sides
        for step in (record_tool_call, record_retrieval, record_model_call):
            for label, gap_seconds in (("back to back", 0), ("5 ms apart", 0.005)):
                print(
                    f"{f'{step.__name__}, {label}':34} {measure_steps(recorder, step, gap_seconds)}"
                )
        print(f"{'whole turn, with its flush':34} {measure_turns(recorder)}")
    for fault in ("refuses", "hangs"):
        with socket.socket() as reserved_socket:
            reserved_socket.bind(("127.0.0.1", 0))
            if fault == "hangs":
                reserved_socket.listen()
            url = f"http://127.0.0.1:{reserved_socket.getsockname()[1]}"
            with Recorder("benchmark", url=url, key="none") as recorder:
                print(f"{f'whole turn, server {fault}':34} {measure_turns(recorder)}")


if __name__ == "__main__":
    main()
