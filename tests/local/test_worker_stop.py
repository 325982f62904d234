"""Stopping the local server's background worker."""

import threading
import time

from turnlog.local import worker
from turnlog.services.common import jobs
from turnlog.services.common.job_types import Job


def test_stop_waits_for_running_index_job(local, monkeypatch):
    job = Job("acme", "run_evaluator", "evaluator/support")
    started, finished = threading.Event(), threading.Event()

    def run_slow_job(deployment, due_job):
        if due_job == job:
            started.set()
            time.sleep(0.5)
            finished.set()

    monkeypatch.setattr(worker, "run_job", run_slow_job)
    local.deployment.store.transact(lambda txn: jobs.schedule(txn, job, txn.now))
    runner = worker.BackgroundWorker(local.deployment)
    runner.start()
    has_started = started.wait(30)
    runner.stop()

    assert has_started
    assert finished.is_set()
