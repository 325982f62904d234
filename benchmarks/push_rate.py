"""Throughput of scheduled push on a local server, compared with ingest.

python -m benchmarks.push_rate
"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks import aws_senders, workload
from benchmarks.products import Turnlog

_QUIET_SECONDS = 5  # longer than the burst, so that the two are timed apart
_CONVERSATIONS, _TURNS = 300, 10


class _CurrentEnvironmentTurnlog(Turnlog):
    """Runs turnlog from the current environment, so that nothing is installed."""

    def build_command(self) -> tuple[list[str], dict[str, str]]:
        self.bin = Path(sys.executable).parent
        return super().build_command()[0], {
            "TURNLOG_ALLOWED_PRIVATE_HOSTS": "127.0.0.1",
            "TURNLOG_PUSH_QUIET_SECONDS": str(_QUIET_SECONDS),
        }


def measure_rates(product: Turnlog, kind: str, bodies: list[bytes]) -> tuple[float, float]:
    turns, times = _CONVERSATIONS * _TURNS, []

    def count_sent_turns() -> int:
        listed = product.call("/deliveries?limit=500")["deliveries"]
        return sum(delivery["turns_sent"] for delivery in listed)

    with aws_senders.run_server(lambda *_: times.append(time.monotonic()) or {}) as url:
        product.call("/destinations/out", {"type": kind, "url": url, "scheduled": True}, "PUT")
        started_at = time.monotonic()
        for body in bodies:
            product.send(body)
        ingest_seconds = time.monotonic() - started_at
        while count_sent_turns() < turns:
            time.sleep(0.5)
    return turns / ingest_seconds, turns / (times[-1] - started_at - _QUIET_SECONDS)


def main() -> None:
    start_ns = time.time_ns() - 3600 * 10**9
    names = (f"conversation-{number}" for number in range(_CONVERSATIONS))
    spans = [
        span for name in names for span in workload.generate_conversation(1, name, _TURNS, start_ns)
    ]
    bodies = workload.encode_batches(spans, 500)
    print("| Turns a second | Ingest | Push |\n|---|--:|--:|")
    for kind in ("otlp", "webhook"):
        with tempfile.TemporaryDirectory() as data:
            product = _CurrentEnvironmentTurnlog(Path(data))
            product.start()
            try:
                ingest_rate, push_rate = measure_rates(product, kind, bodies)
            finally:
                product.stop()
        print(f"| {kind} | {ingest_rate:,.0f} | {push_rate:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
