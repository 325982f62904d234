"""The process that indexes a large backlog."""

import signal
import subprocess

import psutil
import pytest

from tests.support.process import create_owner_key, run_server_process
from tests.support.spans import build_simple_turn
from tests.support.waiting import wait_until

TURN_COUNT = 400


def send_backlog(server, client):
    """Send enough turns to start the worker process, and return that process."""
    client.send_spans(
        [span for minute in range(TURN_COUNT) for span in build_simple_turn(minute=minute).spans]
    )

    def find_workers():
        children = psutil.Process(server.pid).children()
        return [child for child in children if "--multiprocessing-fork" in child.cmdline()]

    return wait_until(find_workers, 60)[0]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_worker_exits_after_indexing_backlog(tmp_path):
    with run_server_process(tmp_path, create_owner_key(tmp_path)) as (server, client):
        worker = send_backlog(server, client)
        wait_until(lambda: has_exited(worker), 120)
        stats = client.get("/agents/support/stats")
    assert (stats["groups"][0]["turns"], stats["pending"]) == (TURN_COUNT, 0)


def test_worker_exits_when_server_is_killed(tmp_path):
    with run_server_process(tmp_path, create_owner_key(tmp_path)) as (server, client):
        worker = send_backlog(server, client)
    wait_until(lambda: has_exited(worker), 60)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_shutdown_during_indexing_logs_nothing(tmp_path, signal_number):
    with run_server_process(tmp_path, create_owner_key(tmp_path), stderr=subprocess.PIPE) as (
        server,
        client,
    ):
        worker = send_backlog(server, client)
        if signal_number == signal.SIGINT:
            worker.send_signal(signal_number)  # Ctrl-C reaches the whole process group
        server.send_signal(signal_number)
        assert server.communicate(timeout=60)[1].strip() == ""
        assert has_exited(worker)


def test_backlog_is_indexed_after_worker_is_killed(tmp_path):
    with run_server_process(tmp_path, create_owner_key(tmp_path)) as (server, client):
        send_backlog(server, client).kill()
        wait_until(lambda: client.get("/agents/support/turns")["pending"] == 0, 60)
        assert len(client.get_all_pages("/agents/support/turns", "turns")) == TURN_COUNT


def test_worker_ignores_modules_in_working_directory(tmp_path):
    (tmp_path / "signal.py").write_text("raise SystemExit('imported from the working directory')")
    data, options = tmp_path / "data", {"cwd": tmp_path, "stderr": subprocess.PIPE}
    with run_server_process(data, create_owner_key(data), **options) as (server, client):
        send_backlog(server, client)
        wait_until(lambda: client.get("/agents/support/turns")["pending"] == 0, 60)
        server.terminate()
        assert server.communicate(timeout=60)[1] == ""
