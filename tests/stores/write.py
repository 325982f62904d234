"""Writes a sample store and its responses: `python -m tests.stores.write NAME sqlite|dynamodb`.

Run it whenever the storage format is extended. A released directory is never rewritten.
"""

import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

from tests.stores import snapshots
from tests.support.client import build_agent_path, build_conversation_path
from tests.support.long_runs import build_long_run
from tests.support.product import AppHarness, run_in_process
from tests.support.receiver import run_receiver
from tests.support.spans import TraceBuilder, build_simple_turn


def populate_store(product: AppHarness) -> list[str]:
    """Populate the store of `product`, and return request paths that cover every record type."""
    owner, path = product.owner, build_conversation_path("conv")
    first, long, deleted = TraceBuilder(), TraceBuilder("long"), build_simple_turn("deleted")
    first.add_retrieval([("returns.pdf", 4, 0.91, "Thirty days.")]), first.add_model_call()
    (
        first.add_tool_call(arguments={"order": "A-1"}, error="timed out"),
        first.add_agent(attributes={"user.id": "u1"}),
    )
    rule = {"type": "rule", "checks": {"not_calls": ["refund"]}}
    owner.call("PUT", "/agents/support/evaluators/no_refund", rule)
    owner.send_spans(first.spans + deleted.spans)
    owner.call("DELETE", build_conversation_path("deleted"))
    owner.send_spans([long.add_agent(answer=None, end=None)])
    for batch_index in range(11):
        owner.send_spans(
            [
                long.add_model_call(n, n + 1, (n, 1))
                for n in range(batch_index * 20 + 1, batch_index * 20 + 21)
            ]
        )
    owner.call(
        "POST",
        f"{build_agent_path('conv')}/turns",
        {"id": "posted", "user_message": "Hi", "cost_cents": 1},
    )
    # Too large for an item, so on DynamoDB it is kept in the bucket.
    large = build_simple_turn(
        "large", answer=" ".join(map(str, random.Random(1).sample(range(10**6), 15_000)))
    )
    owner.send_spans(large.spans)
    # Its model calls repeat their history, which is stored once.
    run, _ = build_long_run(12, results={1: 'password: "Kp7vQ2xm9Lw4" '}, conversation="run")
    for start in range(0, len(run.spans), 4):
        owner.send_spans(run.spans[start : start + 4])
    verdict = {"name": "verdict", "label": "wrong", "expected": "Fourteen days."}
    owner.call("POST", f"{path}/debug-log/{first.id}/scores", verdict)
    owner.call("POST", f"{path}/debug-log/{first.id}/scores", {"name": "tone", "value": 0.5})
    owner.call("PUT", "/guardrails", {"keys": ["voucher"]})
    usage = {"event_id": "e", "conversation_id": "conv", "turn_id": first.id, "cost_cents": 2}
    owner.call("POST", "/agents/support/usage-callback", usage)
    owner.call(
        "POST",
        f"{build_agent_path('conv')}/approvals",
        {"turn_id": first.id, "tool": "refund", "input": 5},
    )
    fork = build_conversation_path(owner.call("POST", f"{path}/fork")["conversation"]["id"])
    with run_receiver() as receiver:
        settings = {"webhook_url": receiver.url, "tools": {"lookup_order": {"price_cents": 1}}}
        owner.call("PATCH", "/agents/support/settings", settings)
        owner.call("POST", f"{fork}/messages", {"text": "Again", "allow_unguarded_tools": True})
        owner.call(
            "PUT",
            "/destinations/main",
            {"type": "otlp", "url": receiver.url, "headers": {"X-Key": "k"}},
        )
        owner.call("PUT", "/destinations/ops", {"type": "slack", "url": receiver.url})
        owner.call("PUT", "/alerts/problems", {"agent_id": "support", "destination": "ops"})
        owner.call("POST", f"{build_agent_path('conv')}/execution-trace/push")
        owner.call("POST", f"{path}/debug-log/{first.id}/explanation")
        product.run_jobs()
    return [
        *("/me", "/keys", "/audit", "/guardrails", "/destinations", "/deliveries", "/approvals"),
        *(
            "/alerts",
            "/agents",
            "/agents/support/settings",
            "/agents/support/conversations",
            "/agents/support/turns",
            "/agents/support/scores",
        ),
        *(
            f"{path}/debug-log{tail}"
            for tail in ("", "/posted", f"/{first.id}", f"/{first.id}/explanation")
        ),
        f"{build_conversation_path('long')}/debug-log",
        f"{build_conversation_path('large')}/transcript",
        f"{build_conversation_path('run')}/debug-log/{run.id}/steps/{run.spans[-3].span_id.hex()}",
        f"{fork}/transcript",
    ]


def main() -> None:
    directory, store = Path(__file__).with_name(sys.argv[1]), sys.argv[2]
    directory.mkdir()
    with tempfile.TemporaryDirectory() as data, run_in_process(store, Path(data)) as product:
        product.deployment.encryption_key = lambda: bytes(32)
        product.deployment.settings.retention_days = 36_500
        answers: dict[str, Any] = {
            path: product.owner.get(path) for path in populate_store(product)
        }
        product.deployment.store.table.purge(product.clock())
        snapshots.save_snapshot(store, Path(data), directory)
        record = {"written_at": product.clock(), "key": product.owner.key, "answers": answers}
    (directory / "expected.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
