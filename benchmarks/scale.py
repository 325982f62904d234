"""turnlog alone, on the usual sizes and on ten times those. Run benchmarks.compare first."""

import argparse
import gzip
import http.client
import json
import os
import random
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks import workload
from benchmarks.products import Turnlog, run_product
from benchmarks.timing import measure_median_ms, measure_ms
from turnlog.traces.otlp.span import write_attributes

Measurements = Iterator[tuple[str, list[float]]]

SEED = random.randrange(10**6)
START_NS = time.time_ns() - 7 * 86_400 * 10**9
AGENT = f"/agents/{workload.AGENT}"


def load_conversation(product: Turnlog, name: str, turns: int) -> list[Span]:
    spans = workload.generate_conversation(SEED, name, turns, START_NS)
    for body in workload.encode_batches(spans):
        product.send(body)
    return spans


def build_fetch(product: Turnlog, path: str) -> Callable[[], None]:
    def get() -> None:
        assert product.request("GET", path)[0] == 200, path

    return get


def get_peak_mib(product: Turnlog) -> float:
    """Return the summed peak memory of the server and its running subprocesses."""
    total = 0
    for process in product.list_processes():
        with suppress(OSError, IndexError):  # it has just ended
            status = Path(f"/proc/{process.pid}/status").read_text()
            total += int(status.partition("VmHWM:")[2].split()[0])
    return total / 1024


def wait_for_index(product: Turnlog) -> None:
    while product.call(f"{AGENT}/turns?limit=1")["pending"]:
        time.sleep(0.5)


def build_run(name: str, steps: int, output: str = "done") -> list[Span]:
    """One turn: a root that has not ended, and its tool calls."""
    rng = random.Random(f"{SEED} {name}")
    trace_id, root_id = rng.randbytes(16), rng.randbytes(8)
    root = {"openinference.span.kind": "AGENT", "session.id": name, "input.value": "Go on."}
    spans = [
        Span(
            trace_id=trace_id,
            span_id=root_id,
            name="agent",
            start_time_unix_nano=START_NS,
            attributes=write_attributes(root),
        )
    ]
    for step in range(1, steps + 1):
        call = {
            "openinference.span.kind": "TOOL",
            "tool.name": f"tool{step % 9}",
            "input.value": f'{{"step": {step}}}',
            "output.value": output,
        }
        times = {
            "start_time_unix_nano": START_NS + step * 10**7,
            "end_time_unix_nano": START_NS + step * 10**7 + 10**6,
        }
        spans.append(
            Span(
                trace_id=trace_id,
                span_id=rng.randbytes(8),
                parent_span_id=root_id,
                name="tool",
                attributes=write_attributes(call),
                **times,
            )
        )
    return spans


def build_turn_path(name: str, spans: list[Span]) -> str:
    return f"/agents/conversations/{name}/debug-log/{spans[0].trace_id.hex()}"


def measure_conversation(turns: int) -> dict[str, float]:
    with run_product(Turnlog) as product:
        spans = load_conversation(product, "conv", turns)
        wait_for_index(product)
        product.stop(), product.start()  # so that the peak is that of reading
        path, export = (
            "/agents/conversations/conv",
            f"{AGENT}/conversations/conv/execution-trace/export",
        )
        values = {"Export, scrubbed, ms": measure_ms(build_fetch(product, export))}
        values["Peak memory after that export, MiB"] = get_peak_mib(product)
        reads = {
            "A page of the list": f"{path}/debug-log",
            "A page sorted by cost": f"{path}/debug-log?sort=cost_cents",
            "Open the first turn": build_turn_path("conv", spans),
            "Totals": path,
            "Findings": f"{path}/findings",
            "A page of the transcript": f"{path}/transcript",
        }
        values |= {
            f"{name}, ms": measure_median_ms(build_fetch(product, read), 7)
            for name, read in reads.items()
        }
        values["Export as OTLP, unscrubbed, ms"] = measure_ms(
            build_fetch(product, f"{export}?format=otlp&scrub=false")
        )
        values["Export the transcript, ms"] = measure_ms(build_fetch(product, f"{path}/export"))
        environment = {
            "TURNLOG_URL": f"http://127.0.0.1:{product.port}",
            "TURNLOG_KEY": product.key,
        }
        file = product.data_directory / "conv.json"
        for name, arguments in {
            "--help": [],
            "log": ["conv"],
            "show": ["conv", "11"],
            "export": ["conv", "-o", file],
        }.items():
            command = [product.bin / "turnlog", name, *arguments]
            values[f"`turnlog {name}`, ms"] = measure_ms(
                lambda command=command: subprocess.check_output(
                    command, env=os.environ | environment
                )
            )
        values["Fork, ms"] = measure_ms(lambda: product.call(f"{path}/fork", {}))
        values["Delete, ms"] = measure_ms(lambda: product.call(path, method="DELETE"))
    return values


def measure_conversations() -> Measurements:
    """500 turns | 5,000 turns"""
    small, large = measure_conversation(500), measure_conversation(5000)
    return ((label, [small[label], large[label]]) for label in small)


def measure_large_turns() -> Measurements:
    """usual | ten times"""
    rng = random.Random(SEED)
    cases = {
        "a turn of 1,000 or 10,000 steps": [build_run(f"steps{n}", n - 1) for n in (1000, 10_000)],
        "an output of 0.3 or 3 MB": [
            build_run(f"bytes{n}", 1, workload.generate_prose(rng, n)) for n in (300_000, 3_000_000)
        ],
    }
    with run_product(Turnlog) as product:
        load_conversation(product, "warm", 5)
        for label, runs in cases.items():
            paths = [build_turn_path(run[0].attributes[1].value.string_value, run) for run in runs]
            requests = [workload.encode_batches(run) for run in runs]
            yield (
                f"Send {label}, ms",
                [
                    measure_ms(lambda bodies=bodies: list(map(product.send, bodies)))
                    for bodies in requests
                ],
            )
            yield (
                f"Open {label}, ms",
                [measure_median_ms(build_fetch(product, path), 3) for path in paths],
            )
            yield (
                f"Open, scrubbed, {label}, ms",
                [
                    measure_median_ms(build_fetch(product, f"{path}?scrub=true"), 3)
                    for path in paths
                ],
            )
        documents = [
            encode_as_json(workload.generate_conversation(SEED, f"json{n}", n, START_NS))
            for n in (100, 1000)
        ]
        yield (
            "Send 100 or 1,000 turns as OTLP/JSON, ms",
            [
                measure_ms(lambda body=body: product.send(body, "application/json"))
                for body in documents
            ],
        )


def encode_as_json(spans: list[Span]) -> bytes:
    listed = [
        MessageToDict(span, use_integers_for_enums=True)
        | {
            "traceId": span.trace_id.hex(),
            "spanId": span.span_id.hex(),
            "parentSpanId": span.parent_span_id.hex(),
        }
        for span in spans
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": listed}]}]}).encode()


def measure_live_streams() -> Measurements:
    """result"""
    with run_product(Turnlog) as product, ExitStack() as streams:

        def watch(name: str, spans: list[Span]) -> http.client.HTTPResponse:
            product.send(workload.encode_batches(spans[:1])[0])
            connection = streams.enter_context(
                closing(http.client.HTTPConnection("127.0.0.1", product.port))
            )
            connection.request(
                "GET", f"{build_turn_path(name, spans)}/stream", headers=product.headers
            )
            return connection.getresponse()

        def measure_ingest_ms(name: str) -> float:
            rounds = [
                workload.encode_batches(
                    workload.generate_conversation(SEED, f"{name}{n}", 500, START_NS)
                )
                for n in range(5)
            ]
            return statistics.median(
                measure_ms(lambda bodies=bodies: list(map(product.send, bodies)))
                for bodies in rounds
            )

        load_conversation(product, "warm", 5)
        sends = [
            measure_ms(lambda body=body: product.send(body))
            for body in workload.encode_batches(build_run("steps", 2000), 1)
        ]
        yield "Of 2,000 steps sent one at a time, the first hundred, ms", [sum(sends[1:101])]
        yield "The last hundred, ms", [sum(sends[-100:])]

        stream, lags = watch("watched", spans := build_run("watched", 200)), []
        for span in spans[1:]:
            product.send(workload.encode_batches([span])[0])
            lags.append(
                measure_ms(
                    lambda span=span: next(
                        line for line in stream if span.span_id.hex().encode() in line
                    )
                )
            )
        yield "From a step's acknowledgement to its viewer, median ms", [statistics.median(lags)]
        yield "The slowest of those 200, ms", [max(lags)]

        yield "Ingest 500 turns, ms", [measure_ingest_ms("alone")]
        for number in range(200):
            watch(f"idle{number}", build_run(f"idle{number}", 0))
        yield "The same with 200 streams open, ms", [measure_ingest_ms("beside")]


def measure_rejections() -> Measurements:
    """ms | peak MiB"""
    bodies = {
        "A body that inflates to 1 GiB": (
            gzip.compress(bytes(1 << 24), 1) * 64,
            "application/x-protobuf",
            413,
        ),
        "60 MiB of nested JSON": (gzip.compress(b"[" * (60 << 20), 1), "application/json", 400),
        "A turn of 200,000 steps": (
            workload.encode_batches(build_run("many", 200_000), 10**6)[0],
            "application/x-protobuf",
            200,
        ),
    }
    for label, (body, content_type, status) in bodies.items():
        with run_product(Turnlog) as product:
            started_at = time.perf_counter()
            assert product.request("POST", "/v1/traces", body, content_type)[0] == status
            yield label, [(time.perf_counter() - started_at) * 1000, get_peak_mib(product)]


def main() -> None:
    parts = {
        part.__name__: part
        for part in (
            measure_conversations,
            measure_large_turns,
            measure_live_streams,
            measure_rejections,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        headings = parts[name].__doc__
        print(f"\n| | {headings} |\n|---{'|--:' * len(headings.split('|'))}|")
        for label, values in parts[name]():
            cells = (f"{value:,.0f}" if value >= 100 else f"{value:.1f}" for value in values)
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
