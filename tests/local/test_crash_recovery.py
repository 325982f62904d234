"""SIGKILL and a full disk, while every feature and its background jobs are active."""

import os
import random
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import httpx
import pytest

from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.corruption import build_small_disk_prefix
from tests.support.log_records import build_log_record, get_logged_contents, send_records
from tests.support.process import create_owner_key, run_server_process
from tests.support.receiver import MockReceiver
from tests.support.spans import TraceBuilder, build_simple_turn
from tests.support.waiting import wait_until

ROUND_COUNT = int(os.environ.get("CRASH_ROUNDS", "2"))
AGENT_PATH = "/agents/support"


@dataclass
class AcknowledgedWrites:
    turns: dict[str, str] = field(default_factory=dict)  # with the conversation of each
    scored: set[str] = field(default_factory=set)
    logged: set[str] = field(default_factory=set)
    withdrawn: set[str] = field(default_factory=set)
    erased: set[str] = field(default_factory=set)


@pytest.fixture(autouse=True)
def _push_at_once(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TURNLOG_PUSH_QUIET_SECONDS", "0")


def configure_features(client: ApiClient, receiver: MockReceiver) -> None:
    client.call("PUT", "/destinations/box", {"type": "archive", "scheduled": True})
    client.call("PUT", "/destinations/hook", {"type": "webhook", "url": receiver.url})
    rule = {"metric": "turns", "above": 0, "window_minutes": 1440}
    client.send_spans(build_simple_turn("first").spans)
    client.call("PUT", "/alerts/busy", {"agent_id": "support", "destination": "hook", "rule": rule})


def use_all_features(client: ApiClient, name: str, acknowledged: AcknowledgedWrites) -> None:
    trace = TraceBuilder(name)
    trace.add_model_call(), trace.add_tool_call("track", error="timed out"), trace.add_agent()
    send_records(client, build_log_record(trace.spans[0], "early"))
    client.send_spans(trace.spans)
    acknowledged.turns[trace.id] = name
    acknowledged.logged.add(trace.id)
    score = {"name": "user_feedback", "value": 1}
    client.call("POST", f"{build_conversation_path(name)}/debug-log/{trace.id}/scores", score)
    acknowledged.scored.add(trace.id)
    asked = {"turn_id": trace.id, "tool": "refund"}
    approval = client.call("POST", f"{build_agent_path(name)}/approvals", asked)["approval"]["id"]
    client.call("POST", f"/approvals/{approval}/withdraw")
    acknowledged.withdrawn.add(approval)
    client.send_spans(build_simple_turn(f"doomed-{name}").spans)
    client.get(f"{AGENT_PATH}/problems")
    client.call("DELETE", build_conversation_path(f"doomed-{name}"), erase_archives=True)
    acknowledged.erased.add(f"doomed-{name}")


def assert_acknowledged_data_present(
    client: ApiClient, data: Path, receiver: MockReceiver, acknowledged: AcknowledgedWrites
) -> None:
    wait_until(lambda: not client.get(f"{AGENT_PATH}/turns")["pending"])
    names = [
        item["id"] for item in client.get_all_pages(f"{AGENT_PATH}/conversations", "conversations")
    ]
    rows = {row["id"]: row for name in names for row in client.get_rows(name)}
    result = client.get_all_pages(f"{AGENT_PATH}/turns", "turns", text="order")
    assert sorted(row["id"] for row in result) == sorted(rows)
    assert rows.keys() >= acknowledged.turns.keys()
    assert acknowledged.erased.isdisjoint(names)
    thumbs_up_ids = {
        row["id"] for row in client.get_all_pages(f"{AGENT_PATH}/turns", "turns", feedback="up")
    }
    assert thumbs_up_ids >= acknowledged.scored
    assert all(
        get_logged_contents(client, item, acknowledged.turns[item]) == ["early"]
        for item in acknowledged.logged
    )
    statuses = {
        client.get(f"/approvals/{item}")["approval"]["status"] for item in acknowledged.withdrawn
    }
    assert statuses == {"withdrawn"}
    wait_until(
        lambda: {path.stem for path in data.glob("archive/**/*.json")} >= acknowledged.turns.keys()
    )
    wait_until(
        lambda: acknowledged.erased.isdisjoint(
            p.parent.name for p in data.glob("archive/**/*.json")
        )
    )
    wait_until(lambda: receiver.calls)
    assert len({call.headers["webhook-id"] for call in receiver.calls}) == 1
    assert client.get("/healthz") == {"status": "ok"}


def test_sigkill_loses_no_acknowledged_write(tmp_path: Path, receiver: MockReceiver) -> None:
    key, acknowledged, rng = create_owner_key(tmp_path), AcknowledgedWrites(), random.Random(19)

    def use_continuously(name: str) -> None:
        with suppress(httpx.TransportError):
            for number in count():
                use_all_features(client, f"{name}-{number}", acknowledged)
                progress.release()

    for round_number in range(ROUND_COUNT):
        progress = threading.Semaphore(0)
        with run_server_process(tmp_path, key) as (process, client), ThreadPoolExecutor(3) as pool:
            if not round_number:
                configure_features(client, receiver)
            users = [pool.submit(use_continuously, f"c{round_number}-{n}") for n in range(3)]
            has_run = all(progress.acquire(timeout=60) for _ in range(rng.randint(2, 8)))
            if round_number % 2:
                client.call("POST", f"{AGENT_PATH}/index/rebuild")
            threading.Event().wait(rng.random() / 4)
            process.kill()
            [user.result() for user in users]
            assert has_run
    with run_server_process(tmp_path, key) as (_, client):
        assert_acknowledged_data_present(client, tmp_path, receiver, acknowledged)


def test_full_disk_keeps_reads_working_and_recovers_when_space_is_freed(
    tmp_path: Path, receiver: MockReceiver
) -> None:
    disk, acknowledged, log = tmp_path / "disk", AcknowledgedWrites(), tmp_path / "log"
    prefix = build_small_disk_prefix(disk, 16_000)
    with (
        log.open("w") as errors,
        run_server_process(disk, "", prefix, stderr=errors) as (process, client),
    ):
        matches = (re.search(r"#key=(\w+)", line) for line in process.stdout)
        client.key, data = next(filter(None, matches))[1], Path(f"/proc/{process.pid}/root{disk}")
        configure_features(client, receiver)
        for number in range(3):
            use_all_features(client, f"before{number}", acknowledged)
        client.send_spans((waiting := build_simple_turn("unindexed")).spans)
        acknowledged.turns[waiting.id] = "unindexed"

        subprocess.run(["cp", "/dev/zero", data / "filler"], capture_output=True)
        for number in range(200):  # until the write-ahead log, which reuses its space, is full too
            late = build_simple_turn(f"late{number}")
            rejected = client.request(
                "POST",
                f"{build_agent_path(late.conversation)}/turns",
                json={"user_message": "order"},
            )
            if not rejected.is_success:
                break
        for answer in (rejected, client.request("GET", "/healthz")):
            assert (answer.status_code, "disk is full" in answer.json()["detail"]) == (503, True)
        turn = f"{build_conversation_path('unindexed')}/debug-log/{waiting.id}"
        reads = (
            *(f"{AGENT_PATH}/{name}" for name in ("turns?text=order", "stats?group_by=finding")),
            *(f"{AGENT_PATH}/problems", f"/find?id={waiting.id}", "/arrivals", "/alerts"),
            *(
                f"{turn}/sources",
                f"{turn}?steps=outline",
                f"{build_conversation_path('first')}/findings",
            ),
        )
        assert {path: client.request("GET", path).status_code for path in reads} == dict.fromkeys(
            reads, 200
        )
        assert client.get(f"{AGENT_PATH}/turns")["pending"]
        for export_format in ("csv", "parquet"):  # a table export needs temporary disk space
            answer = client.request("GET", f"{AGENT_PATH}/turns/export?format={export_format}")
            assert (answer.status_code, "disk is full" in answer.json()["detail"]) == (503, True)

        (data / "filler").unlink()
        use_all_features(client, "after", acknowledged)
        assert client.get("/healthz") == {"status": "ok"}
        assert_acknowledged_data_present(client, data, receiver, acknowledged)
    assert "Unexpected" not in log.read_text()
