"""Tests a simulated full disk. `test_crash_recovery.py` fills a real file system."""

import errno
import logging
import os
import shutil
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.support.client import PROTOBUF_HEADERS, build_agent_path
from tests.support.spans import build_simple_turn, encode_request
from tests.support.waiting import wait_until
from turnlog.errors import DiskFull
from turnlog.local import backoff, outbox, worker
from turnlog.services import job_handlers
from turnlog.services.common import error_logging, jobs, storage_keys
from turnlog.services.common.job_types import Job


def set_free_bytes(monkeypatch, free_bytes):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_bytes))


def test_health_check_reports_full_disk_before_any_write(local, monkeypatch):
    set_free_bytes(monkeypatch, 0)
    response = local.http.get("/healthz")
    assert (response.status_code, "disk is full" in response.json()["detail"]) == (503, True)

    set_free_bytes(monkeypatch, 1 << 30)
    assert local.http.get("/healthz").status_code == 200


def test_rejected_writes_name_cause_and_are_logged_once(local, monkeypatch, caplog):
    monkeypatch.setattr(error_logging, "_next_log_at", {})
    connection = local.deployment.store.table._writer
    connection.execute("PRAGMA max_page_count = 1")
    body = encode_request(build_simple_turn(answer=os.urandom(50_000).hex()).spans)

    with caplog.at_level(logging.WARNING):
        for _ in range(10):
            response = local.owner.request(
                "POST", "/v1/traces", content=body, headers=PROTOBUF_HEADERS
            )
            assert (response.status_code, b"disk is full" in response.content) == (503, True)
        assert local.http.get("/healthz").status_code == 503
    assert len(caplog.records) == 1

    connection.execute("PRAGMA max_page_count = 1000000")
    local.owner.call("POST", f"{build_agent_path('conv')}/turns", {"user_message": "Hi"})
    assert local.http.get("/healthz").status_code == 200


def test_queries_do_not_repeat_failed_indexing(local, monkeypatch):
    monkeypatch.setattr(backoff, "time", SimpleNamespace(monotonic=lambda: 1.0))
    local.owner.send_spans(build_simple_turn().spans)
    set_free_bytes(monkeypatch, 0)
    error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with mock.patch("os.fsync", side_effect=error) as fsync:
        assert [local.owner.get("/agents/support/stats")["pending"] for _ in range(5)] == [1] * 5
    assert fsync.call_count == 1

    set_free_bytes(monkeypatch, 1 << 30)
    assert local.owner.get("/agents/support/stats")["pending"] == 0


@pytest.mark.parametrize("loop_name", ["jobs", "indexer"])
def test_worker_backs_off_exponentially(local, monkeypatch, loop_name):
    """Run a worker's loop in this thread for 300 ticks of a fake clock."""
    clock, attempt_times = SimpleNamespace(now=0), []
    monkeypatch.setattr(backoff, "time", SimpleNamespace(monotonic=lambda: clock.now))
    for index in range(20):
        job = Job("acme", "index_secrets", f"c{index}")
        local.deployment.store.transact(lambda txn, job=job: jobs.schedule(txn, job, txn.now))

    def fail_write(*_):
        attempt_times.append(clock.now)
        raise DiskFull

    def advance_clock(_):
        clock.now += 1
        return clock.now >= 300

    def run_inline(target, args, daemon):
        return SimpleNamespace(start=lambda: target(*args))

    runner = worker.BackgroundWorker(local.deployment)
    if loop_name == "jobs":
        monkeypatch.setattr(worker, "run_job", fail_write)
        monkeypatch.setattr(worker, "threading", SimpleNamespace(Thread=run_inline))
        runner._wake = mock.Mock(wait=advance_clock)
        runner._stopping = mock.Mock(is_set=lambda: clock.now >= 300)
        runner.idle_detector = mock.Mock()
        runner._run_job_loop()
    else:
        monkeypatch.setattr(outbox.Outbox, "index_if_due", fail_write)
        runner._stopping = mock.Mock(wait=advance_clock, is_set=lambda: False)
        runner._run_indexer_loop(local.deployment.feed)

    offsets = [attempt_time - attempt_times[0] for attempt_time in attempt_times]
    assert offsets == [0, 1, 3, 7, 15, 31, 63, 123, 183, 243]


def test_job_is_retried_after_disk_filled_while_it_held_its_lease(server, monkeypatch):
    table, attempts = server.deployment.store.table, []
    commit = table.commit

    def fail_release(writes, *arguments):
        if any(write.key == job_key for write in writes):
            table.commit = commit
            raise DiskFull
        commit(writes, *arguments)

    def handle_job(context, subject, failure_count):
        attempts.append(subject)
        if len(attempts) == 1:
            table.commit = fail_release

    job = Job("acme", "sweep", "conv")
    job_key = storage_keys.get_job_key(job.tenant, job.kind, job.subject)
    load_handler = job_handlers.load_handler
    monkeypatch.setattr(
        job_handlers,
        "load_handler",
        lambda kind: handle_job if kind == job.kind else load_handler(kind),
    )
    server.deployment.store.transact(lambda txn: jobs.schedule(txn, job, txn.now))
    wait_until(lambda: len(attempts) == 2)
