"""Large bodies, hanging webhooks and external readers do not block other requests."""

import gzip
import http.client
import sqlite3
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import pytest

from tests.support.client import PROTOBUF_HEADERS, build_conversation_path
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply, ReceivedRequest
from tests.support.spans import build_simple_turn, encode_request
from tests.support.waiting import wait_until
from turnlog.api import bodies
from turnlog.api.request_limits import BodyMemoryReservation

MIB = 1 << 20


@contextmanager
def start_unfinished_upload(server: AppHarness, size: int) -> Iterator[http.client.HTTPConnection]:
    """Send `server` all but the last byte of a request body of `size` bytes."""
    with closing(http.client.HTTPConnection("127.0.0.1", httpx.URL(server.url).port)) as sender:
        headers = {"Authorization": f"Bearer {server.owner.key}", "Content-Length": str(size + 1)}
        sender.request("POST", "/v1/traces", bytes(size), PROTOBUF_HEADERS | headers)
        yield sender


@pytest.mark.parametrize("zipped", [False, True])
def test_large_body_is_queued_and_small_body_is_not(server: AppHarness, zipped: bool) -> None:
    body = encode_request(build_simple_turn("large", answer="x " * 4 * MIB).spans)
    body = gzip.compress(body, 1) if zipped else body

    def send_large() -> httpx.Response:
        headers = PROTOBUF_HEADERS | ({"Content-Encoding": "gzip"} if zipped else {})
        return server.owner.request("POST", "/v1/traces", content=body, headers=headers)

    with start_unfinished_upload(server, 63 * MIB):
        wait_until(
            lambda: BodyMemoryReservation._total_bytes == 63 * MIB
        )  # the last of it was still in the socket
        rejected = send_large()
        assert (rejected.status_code, rejected.headers["Retry-After"]) == (503, "1")
        server.owner.send_spans(build_simple_turn().spans)
    wait_until(lambda: send_large().status_code == 200)
    assert len(server.owner.get_rows("large")) == len(server.owner.get_rows()) == 1


def test_stalled_sender_times_out(server: AppHarness, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(bodies, "_READ_TIMEOUT_SECONDS", 0.05)
    with start_unfinished_upload(server, 100) as sender:
        assert sender.getresponse().status == 503


def test_ingest_continues_while_webhook_hangs(server: AppHarness, receiver: MockReceiver) -> None:
    owner, released = server.owner, threading.Event()
    waiting: list[ReceivedRequest] = []

    def block_request(call: ReceivedRequest) -> MockReply:
        waiting.append(call)
        released.wait(60)
        return MockReply()

    receiver.reply = block_request
    owner.send_spans(build_simple_turn().spans)
    owner.call("PATCH", "/agents/support/settings", {"webhook_url": receiver.url})
    fork_id = owner.call("POST", f"{build_conversation_path('conv')}/fork")["conversation"]["id"]
    path, question = f"{build_conversation_path(fork_id)}/messages", {"text": "again"}
    with ThreadPoolExecutor(45) as pool:
        futures = []
        for count in range(1, 46):
            futures.append(pool.submit(owner.request, "POST", path, json=question))
            wait_until(lambda count=count: len(waiting) == count)  # type: ignore[misc]
        owner.send_spans(build_simple_turn("other").spans)
        assert not any(future.done() for future in futures)
        released.set()
    assert {future.result().status_code for future in futures} == {202}


def test_deletion_does_not_wait_for_external_reader(local: AppHarness) -> None:
    def is_on_disk() -> bool:
        # Read by another process: closing a file here would drop the server's locks on it.
        files = subprocess.check_output(["cat", *local.data_directory.glob("turnlog.db*")])
        return b"marmalade" in files

    local.owner.send_spans(build_simple_turn(question="marmalade").spans)
    with closing(
        sqlite3.connect(local.data_directory / "turnlog.db", isolation_level=None)
    ) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT count(*) FROM items").fetchall()
        assert local.owner.request("DELETE", build_conversation_path("conv")).status_code == 204
        local.owner.send_spans(build_simple_turn("other").spans)
        assert is_on_disk()
    wait_until(lambda: not is_on_disk())
