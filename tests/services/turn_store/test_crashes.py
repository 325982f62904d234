"""Durability under SIGKILL and a full disk, with real processes."""

import os
import random
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.client import PROTOBUF_HEADERS, ApiClient, build_agent_path
from tests.support.process import create_owner_key, run_server_process
from tests.support.receiver import MockReceiver, MockReply, ReceivedRequest, decode_spans
from tests.support.spans import build_simple_turn, encode_request
from tests.support.waiting import wait_until

ROUND_COUNT = int(os.environ.get("CRASH_ROUNDS", "3"))


def read_stored_span_ids(client: ApiClient) -> list[bytes]:
    """Return all stored span ids, and assert that conversation totals match the spans."""
    result = []
    for conversation in client.get_all_pages("/agents/support/conversations", "conversations"):
        export = (
            f"{build_agent_path(conversation['id'])}/execution-trace/export?format=otlp&scrub=false"
        )
        spans = decode_spans(client.request("GET", export).content)
        assert conversation["turn_count"] == len({span.trace_id for span in spans})
        assert (conversation["tokens_used"] or 0) == 1100 * sum(
            span.name.startswith("chat") for span in spans
        )
        result += [span.span_id for span in spans]
    return result


def send_until_killed(
    client: ApiClient,
    spans: list[Span],
    seed: str,
    acknowledged: set[bytes],
    progress: threading.Semaphore,
) -> None:
    rng = random.Random(seed)
    with suppress(httpx.TransportError):
        for _ in range(2000):
            batch = rng.choices(spans, k=6)
            client.send_spans(batch)
            acknowledged.update(span.span_id for span in batch)
            progress.release()


def test_acknowledged_spans_are_stored_once_after_sigkill(tmp_path: Path) -> None:
    key, acknowledged, rng = create_owner_key(tmp_path), set(), random.Random(9)
    for round_number in range(ROUND_COUNT):
        turns = [build_simple_turn(f"conv{n % 3}", round_number + n / 100) for n in range(40)]
        spans = [span for turn in turns for span in (turn.add_tool_call(), *turn.spans[:2])]
        progress = threading.Semaphore(0)
        with run_server_process(tmp_path, key) as (process, client), ThreadPoolExecutor(8) as pool:
            senders = [
                pool.submit(
                    send_until_killed, client, spans, f"{round_number} {n}", acknowledged, progress
                )
                for n in range(8)
            ]
            for _ in range(rng.randint(5, 40)):
                assert progress.acquire(timeout=60)
            process.kill()
            for sender in senders:
                sender.result()
    with run_server_process(tmp_path, key) as (_, client):
        stored = read_stored_span_ids(client)
    assert len(stored) == len(set(stored))
    assert acknowledged <= set(stored)


def test_full_disk_returns_503_and_keeps_acknowledged_spans(tmp_path: Path) -> None:
    key, acknowledged, rng = create_owner_key(tmp_path), [], random.Random(1)

    def limit_file_size() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    with run_server_process(tmp_path, key, preexec_fn=limit_file_size) as (_, client):
        for minute in range(200):
            turn = build_simple_turn(minute=minute)
            turn.add_tool_call(result=rng.randbytes(40_000).hex())
            response = client.request(
                "POST", "/v1/traces", content=encode_request(turn.spans), headers=PROTOBUF_HEADERS
            )
            if response.status_code != 200:
                break
            acknowledged += [span.span_id for span in turn.spans]
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        # Reads still work. An unscrubbed export may fail, because it writes an audit entry.
        assert len(client.get_rows()) == minute > 0
    with run_server_process(tmp_path, key) as (_, client):
        client.send_spans(turn.spans)
        assert read_stored_span_ids(client) == acknowledged + [span.span_id for span in turn.spans]


def test_push_to_flaky_receiver_survives_kill(tmp_path: Path, receiver: MockReceiver) -> None:
    key, rng, midway = create_owner_key(tmp_path), random.Random(4), threading.Event()
    turns = [build_simple_turn(minute=n) for n in range(5)]

    def respond_randomly(call: ReceivedRequest) -> MockReply:
        if len(receiver.calls) == 2 and not midway.is_set():
            midway.set()
            process.kill()
        return MockReply(rng.choice([200, 200, 200, 503, None]))

    receiver.reply = respond_randomly
    with run_server_process(tmp_path, key) as (process, client):
        for turn in turns:
            turn.add_tool_call(result="word " * 300_000)
            client.send_spans(turn.spans)
        client.call("PUT", "/destinations/main", {"type": "otlp", "url": receiver.url})
        delivery = client.call("POST", f"{build_agent_path('conv')}/execution-trace/push")[
            "delivery"
        ]
        assert midway.wait(60)
    with run_server_process(tmp_path, key) as (_, client):
        wait_until(
            lambda: client.get(f"/deliveries/{delivery['id']}")["delivery"]["status"] == "delivered"
        )
    assert {span.span_id for span in receiver.get_spans()} == {
        span.span_id for turn in turns for span in turn.spans
    }
