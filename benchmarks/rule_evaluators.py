"""The indexer's CPU time per turn, without and with rule evaluators.

python -m benchmarks.rule_evaluators
"""

import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import workload
from tests.support.product import run_in_process
from turnlog.services.analytics.indexer import index_turns
from turnlog.services.common.context import Context
from turnlog.services.common.roles import create_system_caller

CONVERSATION_COUNT, TURNS_PER_CONVERSATION, REPEAT_COUNT = 60, 5, 5
RULES: list[dict[str, Any]] = [
    {"checks": {"contains": ["kind regards"], "not_calls": ["delete_account"]}},
    {"checks": {"not_matches": [r"\b\d{16}\b", "(?i)as an ai"], "max_length": 2000}},
    {"checks": {"json_schema": {"type": "object"}}, "filter": {"status": "succeeded"}},
]
SCENARIOS = {
    "none": [],
    "three rules": RULES,
    "three rules, conversation scope": [rule | {"scope": "conversation"} for rule in RULES],
}


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        run_in_process("sqlite", Path(directory)) as app,
    ):
        start_ns = time.time_ns() - 3600 * 10**9
        spans = [
            span
            for seed in range(CONVERSATION_COUNT)
            for span in workload.generate_conversation(
                seed, f"c{seed}", TURNS_PER_CONVERSATION, start_ns
            )
        ]
        for batch in workload.encode_batches(spans):
            app.owner.send_spans(batch)
        app.advance_clock(3600)
        path = f"/agents/{app.owner.get('/agents')['agents'][0]['id']}/evaluators"
        trace_ids = list({span.trace_id for span in spans})
        context = Context(app.deployment, create_system_caller("acme", "benchmark"))
        timings: dict[str, list[float]] = {name: [] for name in SCENARIOS}
        for name, rules in [*SCENARIOS.items()] * REPEAT_COUNT:
            for index, rule in enumerate(rules):
                app.owner.call("PUT", f"{path}/rule{index}", {"type": "rule", **rule})
            started = time.process_time()
            index_turns(context, trace_ids)
            timings[name].append((time.process_time() - started) * 1000 / len(trace_ids))
            for index, evaluator in enumerate(app.owner.get(path)["evaluators"]):
                assert evaluator["coverage"]["scored"]
                app.owner.call("DELETE", f"{path}/rule{index}")
        for name, values in timings.items():
            added_ms = min(values) - min(timings["none"])
            print(f"{name}: {min(values):.2f} ms per turn ({added_ms:+.2f})")


if __name__ == "__main__":
    main()
