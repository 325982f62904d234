"""`/healthz` and the state of the store."""

import sqlite3
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.corruption import overwrite_pages
from tests.support.process import create_owner_key, run_server_process, run_turnlog
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn
from tests.support.waiting import wait_until
from turnlog.local import health


def create_closed_store(data: Path) -> str:
    key = create_owner_key(data)
    with run_server_process(data, key) as (process, client):
        client.send_spans(
            [span for minute in range(100) for span in build_simple_turn(minute=minute).spans]
        )
        assert client.get("/healthz") == {"status": "ok"}
        process.terminate()
        process.wait()
    return key


def test_corrupt_store_never_reports_healthy(tmp_path: Path) -> None:
    key = create_closed_store(tmp_path)
    with closing(sqlite3.connect(tmp_path / "turnlog.db")) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'by_index'")
    with (tmp_path / "turnlog.db").open("r+b") as file:  # a page that start-up does not read
        file.seek((page[0] - 1) * 8192)
        file.write(bytes(8192))
    with run_server_process(tmp_path, key, stderr=subprocess.DEVNULL) as (_, client):
        for path in ("/healthz", "/agents"):
            answer = client.request("GET", path)
            assert (answer.status_code, "backup" in answer.json()["detail"]) == (503, True)
            assert str(tmp_path) not in answer.text


def test_non_database_file_fails_startup_with_advice(tmp_path: Path) -> None:
    (tmp_path / "turnlog.db").write_bytes(b"not a database" * 1000)
    result = run_turnlog("serve", "--data", tmp_path, "--port", 0)
    assert (result.returncode, "start it on a backup" in result.stderr) == (1, True)


@pytest.mark.parametrize("harm", ["overwritten", "removed", "index out of step"])
def test_corruption_of_running_store_is_detected_without_other_requests(
    local: AppHarness, harm: str
) -> None:
    local.owner.send_spans(
        [span for minute in range(100) for span in build_simple_turn(minute=minute).spans]
    )
    local.deployment.store.table.purge(0)
    assert local.http.get("/healthz").json() == {"status": "ok"}
    if harm == "overwritten":
        overwrite_pages(local.data_directory)
    elif harm == "removed":
        (local.data_directory / "turnlog.db").unlink()
    else:
        with closing(sqlite3.connect(local.data_directory / "turnlog.db")) as database:
            database.executescript("""
                PRAGMA writable_schema = ON;
                UPDATE sqlite_schema SET sql = replace(sql, '(expires_at)', '(version)')
                WHERE name = 'by_expiry';""")
    wait_until(lambda: local.http.get("/healthz").status_code == 503)


def test_slow_integrity_check_runs_once_and_blocks_no_probe(
    local: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    checks, may_end = [], threading.Event()
    monkeypatch.setattr(
        health, "check_integrity", lambda path: checks.append(path) or may_end.wait()
    )
    assert [local.http.get("/healthz").json()["status"] for _ in range(5)] == ["checking"] * 5
    may_end.set()
    wait_until(lambda: local.http.get("/healthz").json()["status"] == "ok")
    assert {local.http.get("/healthz").json()["status"] for _ in range(20)} == {"ok"}
    assert len(checks) == 1
