"""Push to a real Phoenix and a real MLflow, and compare what each shows with turnlog's rows.

Pass OTLP files to push those too. Run benchmarks.compare first.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks import workload
from benchmarks.products import BenchmarkServer, Mlflow, Phoenix, Turnlog, run_product
from turnlog.traces.otlp.span import write_attributes

SECRET = "Otter4471xPlanted"


def get_phoenix_totals(phoenix: Phoenix, conversation: str) -> tuple[int, int]:
    session = phoenix.query_session(conversation, "numTraces tokenUsage { total }")
    return (session["numTraces"], session["tokenUsage"]["total"]) if session else (0, 0)


def get_mlflow_totals(mlflow: Mlflow, conversation: str) -> tuple[int, int]:
    turns = mlflow.list_turns(conversation, 500)
    usages = (json.loads(t["trace_metadata"].get("mlflow.trace.tokenUsage", "{}")) for t in turns)
    return len(turns), sum(usage.get("total_tokens", 0) for usage in usages)


class AllowingTurnlog(Turnlog):
    def build_command(self) -> tuple[list[Any], dict[str, str]]:
        return super().build_command()[0], {"TURNLOG_ALLOWED_PRIVATE_HOSTS": "127.0.0.1"}


def check_peer(
    turnlog: Turnlog,
    kind: type[BenchmarkServer],
    totals: Callable[..., Any],
    command: Callable[..., Any],
) -> bool:
    agents = [agent["id"] for agent in turnlog.call("/agents")["agents"]]
    conversations = [
        c for a in agents for c in turnlog.call(f"/agents/{a}/conversations")["conversations"]
    ]
    results = []
    with run_product(kind) as peer:
        destination = {
            "type": "otlp",
            "url": f"http://127.0.0.1:{peer.port}/v1/traces",
            "headers": peer.headers,
        }
        turnlog.call(f"/destinations/{peer.name}", destination, "PUT")
        print(peer.name, turnlog.call(f"/destinations/{peer.name}/test", {}))
        for conversation in conversations:
            name, expected = (
                conversation["id"],
                (conversation["turn_count"], conversation["tokens_used"]),
            )
            command("push", name, "--destination", peer.name)
            deadline = time.monotonic() + 15
            while (actual := totals(peer, name)) != expected and time.monotonic() < deadline:
                time.sleep(0.5)
            leaked = SECRET in json.dumps(peer.export(name))
            results.append(actual == expected and not leaked)
            print(
                f"  {name}: turns and tokens {actual}, in turnlog {expected}{', LEAKED' * leaked}"
            )
    return all(results)


def main() -> None:
    with run_product(AllowingTurnlog) as turnlog:
        environment = {
            "TURNLOG_URL": f"http://127.0.0.1:{turnlog.port}",
            "TURNLOG_KEY": turnlog.key,
        }

        def command(*arguments: str) -> None:
            subprocess.check_output(
                [turnlog.bin / "turnlog", *arguments], env=os.environ | environment
            )

        spans = workload.generate_conversation(1, "generated", 20, time.time_ns() - 3600 * 10**9)
        spans[2].attributes.extend(write_attributes({"db.password": SECRET}))
        turnlog.send(workload.encode_batches(spans)[0])
        if sys.argv[1:]:
            command("import", *sys.argv[1:])
        peers = ((Phoenix, get_phoenix_totals), (Mlflow, get_mlflow_totals))
        agreed = [check_peer(turnlog, kind, totals, command) for kind, totals in peers]
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
