"""How long after its acknowledgement a step reaches a viewer, on the emulated stack.

python -m benchmarks.aws_stream
"""

import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import httpx

from benchmarks import workload
from scripts.stack import create_owner_key, run_temporary_stack

_STEPS = 30


def _watch(http: httpx.Client, path: str) -> list[float]:
    seen_at: list[float] = []
    after = ""
    while len(seen_at) < _STEPS:
        events = http.get(path, headers={"Last-Event-ID": after}).raise_for_status().text
        seen_at += [time.monotonic()] * len(re.findall("^event: step$", events, re.MULTILINE))
        after = [after, *re.findall("^id: (.+)$", events, re.MULTILINE)][-1]
    return seen_at


def main() -> None:
    step = workload.generate_conversation(1, "live", 1, time.time_ns())[0]
    step.attributes.add(key="session.id", value={"string_value": "live"})
    path = f"/agents/conversations/live/debug-log/{step.trace_id.hex()}/stream"
    with run_temporary_stack() as (emulator, url), ThreadPoolExecutor(1) as viewer:
        headers = {"Authorization": f"Bearer {create_owner_key(emulator)}"}
        http = httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False)

        def send(number: int) -> float:
            step.span_id = number.to_bytes(8)
            (body,) = workload.encode_batches([step])
            protobuf = {"Content-Type": "application/x-protobuf"}
            http.post("/v1/traces", content=body, headers=protobuf).raise_for_status()
            return time.monotonic()

        sent_at = [send(1)]
        http.get(path).raise_for_status()  # starts the function
        watching = viewer.submit(_watch, http, path)
        for number in range(2, _STEPS + 1):
            time.sleep(random.uniform(0.3, 1))
            sent_at.append(send(number))
        delays = [seen - sent for sent, seen in zip(sent_at, watching.result(), strict=True)][1:]
    print(f"Median {median(delays):.2f} s, longest {max(delays):.2f} s, of {len(delays)} steps")


if __name__ == "__main__":
    main()
