"""turnlog's overhead per replay case, and the agent's utilization.

python -m benchmarks.replay
"""

import argparse
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx

from benchmarks.recorder import record_model_call, record_retrieval, record_tool_call, run_server
from turnlog.recorder import ForkMessage, ForkWebhook, Recorder

TURNS_PER_CONVERSATION = 5


def run_turn(recorder: Recorder, conversation_id: str, text: str, seconds: float = 0) -> None:
    with recorder.turn(conversation_id, text) as turn:
        for step in (record_retrieval, record_model_call, record_tool_call, record_model_call):
            step(recorder)
        time.sleep(seconds)
        turn.output = "Returns are accepted within 14 days of delivery, if the item is unused."


@contextmanager
def run_agent(api: httpx.Client, recorder: Recorder, seconds: float) -> Iterator[list[float]]:
    """Run an agent, and yield a list that collects each run's duration until its turn ends."""
    durations: list[float] = []

    def handle_message(message: ForkMessage) -> None:
        started_at = time.perf_counter()
        run_turn(recorder, message.conversation_id, message.text, seconds)
        durations.append(time.perf_counter() - started_at)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(webhook.handle(body, dict(self.headers)))
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as site:
        settings = {
            "webhook_url": f"http://127.0.0.1:{site.server_port}",
            "tools": {"lookup_order": {"safe_in_what_if": True}},
        }
        saved = api.patch("/agents/support/settings", json=settings).raise_for_status().json()
        webhook = ForkWebhook(saved["webhook_secret"], handle_message)
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield durations
        site.shutdown()


def measure_replay_seconds(api: httpx.Client, body: dict[str, Any]) -> float:
    """Run a replay, and return its duration by the server's clock."""
    path = f"/replays/{api.post('/agents/support/replays', json=body).json()['replay']['id']}"
    while (replay := api.get(path, params={"start": 10**6}).json()["replay"])[
        "status"
    ] == "running":
        time.sleep(0.5)
    assert replay["counts"]["passed"] + replay["counts"]["unchecked"] == replay["total"], replay
    started_at, ended = (
        datetime.fromisoformat(replay[name]) for name in ("created_at", "ended_at")
    )
    return (ended - started_at).total_seconds()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=500)
    count = parser.parse_args().cases
    os.environ["TURNLOG_ALLOWED_PRIVATE_HOSTS"] = "127.0.0.1"
    with run_server() as (url, key), Recorder("support", url=url, key=key) as recorder:
        api = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=120)
        for number in range(count):
            run_turn(recorder, f"conv_{number // TURNS_PER_CONVERSATION}", f"Question {number}")
            if number % 50 == 0:
                recorder.flush()
        recorder.flush()
        while api.get("/agents/support/problems").json()["pending"]:
            time.sleep(0.2)
        saved = api.get("/agents/support/turns/cases", params={"limit": count}).text
        cases = [json.loads(line) for line in saved.splitlines()]
        sources = {"Stored turns": {"filter": {}, "limit": count}, "A file": {"cases": cases}}

        print("| Cases | At once | Agent's run, ms | Added to a case, ms | Runs kept busy |")
        print("|---|--:|--:|--:|--:|")
        for name, source in sources.items():
            for concurrency, seconds in ((1, 0.03), (10, 0.5)):
                with run_agent(api, recorder, seconds) as durations:
                    elapsed_seconds = (
                        measure_replay_seconds(
                            api,
                            source | {"concurrency": concurrency, "allow_unguarded_tools": True},
                        )
                        * concurrency
                    )
                added_ms, busy = (
                    (elapsed_seconds - sum(durations)) / count * 1000,
                    sum(durations) / elapsed_seconds,
                )
                setting = f"{name} | {concurrency} | {seconds * 1000:.0f}"
                print(f"| {setting} | {added_ms:.1f} | {busy:.0%} |")


if __name__ == "__main__":
    main()
