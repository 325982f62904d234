"""Runs due jobs and the indexer, and purges expired items."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial

from turnlog.errors import Unavailable, WriteFailed
from turnlog.local.backoff import Backoff
from turnlog.local.idle_detector import IdleDetector
from turnlog.local.outbox import Outbox
from turnlog.services.backfill.scheduler import start_after_upgrade
from turnlog.services.common import jobs
from turnlog.services.common.context import Deployment
from turnlog.services.common.error_logging import log_retryable, log_unexpected_error
from turnlog.services.common.job_types import JOB_TYPES, ConcurrencyGroup, Job
from turnlog.services.job_handlers import run_job
from turnlog.storage.files import SCRATCH_DIRECTORY
from turnlog.storage.sqlite import SqliteTable

_TICK_SECONDS = 1.0
_PURGE_INTERVAL_SECONDS = 60.0
_STOP_TIMEOUT_SECONDS = 5.0
# Each concurrency group has its own threads, so an unreachable destination blocks no other job.
_THREADS_PER_GROUP = 4

_logger = logging.getLogger(__name__)


class BackgroundWorker:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self.idle_detector = IdleDetector()
        self._running: set[Job] = set()
        self._may_have_stale_leases = True
        self._waiting: dict[ConcurrencyGroup, deque[Job]] = {}
        self._queue_lock = threading.Lock()
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run_job_loop, name="worker", daemon=True)
        self._index_threads: list[threading.Thread] = []  # they write files in the data directory
        deployment.start_job = lambda job: self._wake.set()
        table = deployment.store.table
        directory = table.path.parent if isinstance(table, SqliteTable) else None
        # A job's own backoff is stored with it, which is impossible while the store rejects writes.
        self._job_backoff, self._index_backoff = Backoff(directory), Backoff(directory)

    def start(self) -> None:
        self._thread.start()
        if isinstance(feed := self._deployment.feed, Outbox):
            feed.has_worker = True
            # Scratch files left by a crash may contain turn text.
            self._deployment.files.delete_directory(SCRATCH_DIRECTORY)
            indexer = threading.Thread(
                target=self._run_indexer_loop, args=[feed], name="indexer", daemon=True
            )
            indexer.start()
            self._track_index_thread(indexer)

    def _track_index_thread(self, thread: threading.Thread) -> None:
        with self._queue_lock:
            self._index_threads = [*filter(threading.Thread.is_alive, self._index_threads), thread]

    def _run_indexer_loop(self, feed: Outbox) -> None:
        def index_if_due() -> None:
            try:
                feed.index_if_due()
            except Unavailable:
                if not self._stopping.is_set():  # `stop` interrupts the current batch
                    raise

        while not self._stopping.wait(_TICK_SECONDS):
            if self._index_backoff.is_waiting():
                continue
            if _run_and_log_errors(index_if_due):
                self._index_backoff.record_success()
            else:
                self._index_backoff.record_failure()

    def stop(self) -> None:
        """Stop, waiting only for the index's writers. Unfinished jobs resume at the next start."""
        self._stopping.set()
        self._wake.set()
        self._thread.join()
        if isinstance(feed := self._deployment.feed, Outbox):
            feed.stop()
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        for thread in self._index_threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _run_job_loop(self) -> None:
        store = self._deployment.store
        retention_seconds = self._deployment.settings.retention_days * 86_400
        purge_interval_seconds = min(
            _PURGE_INTERVAL_SECONDS, max(_TICK_SECONDS, retention_seconds / 10)
        )
        next_purge = 0.0
        _run_and_log_errors(partial(start_after_upgrade, self._deployment))
        while not self._stopping.is_set():
            self._wake.clear()
            if not self._job_backoff.is_waiting():
                self._release_stale_leases()
                _run_and_log_errors(self._start_due_jobs)
            if time.monotonic() >= next_purge:
                _run_and_log_errors(partial(store.table.purge, store.now()))
                next_purge = time.monotonic() + purge_interval_seconds
            self._wake.wait(_TICK_SECONDS)
        _run_and_log_errors(partial(store.table.purge, store.now()))

    def _release_stale_leases(self) -> None:
        """Release the leases left by a crash, or by a job that failed while the disk was full."""
        if self._may_have_stale_leases:
            self._may_have_stale_leases = False
            release = partial(jobs.release_leases, self._deployment, self._running)
            if not _run_and_log_errors(release):
                self._may_have_stale_leases = True

    def _start_due_jobs(self) -> None:
        started_at = time.monotonic()
        waiting: defaultdict[ConcurrencyGroup, deque[Job]] = defaultdict(deque)
        for job in jobs.list_due(self._deployment):
            waiting[job.concurrency_group].append(job)
        with self._queue_lock:
            self._waiting = waiting
        for group in list(waiting):
            while claimed_job := self._claim_next_job(group):
                thread = threading.Thread(target=self._drain_group, args=[claimed_job], daemon=True)
                thread.start()
                if JOB_TYPES[claimed_job.kind].queue == "index":
                    self._track_index_thread(thread)
        # limit polling of a backlog to 50% of the time
        self._stopping.wait(time.monotonic() - started_at)

    def _claim_next_job(self, group: ConcurrencyGroup) -> Job | None:
        if self._job_backoff.is_waiting():
            return None
        with self._queue_lock:
            queue = self._waiting.get(group)
            max_threads = (
                1 if queue and JOB_TYPES[queue[0].kind].is_low_priority else _THREADS_PER_GROUP
            )
            while (
                queue and sum(job.concurrency_group == group for job in self._running) < max_threads
            ):
                if (job := queue.popleft()) not in self._running:
                    self._running.add(job)
                    return job
        return None

    def _drain_group(self, job: Job | None) -> None:
        while job and not self._stopping.is_set():
            if JOB_TYPES[job.kind].is_low_priority:
                self.idle_detector.wait_until_idle()
            succeeded = _run_and_log_errors(partial(self._run_job, job))
            with self._queue_lock:
                self._running.discard(job)
            if not succeeded:
                self._may_have_stale_leases = True
            job = self._claim_next_job(job.concurrency_group)
            if succeeded and not job:
                self._wake.set()  # the job may have rescheduled itself

    def _run_job(self, job: Job) -> None:
        try:
            run_job(self._deployment, job)
        except WriteFailed:
            self._job_backoff.record_failure()
            raise
        self._job_backoff.record_success()


def _run_and_log_errors(function: Callable[[], object]) -> bool:
    try:
        function()
    except Unavailable as error:
        log_retryable(_logger, "Background work will be tried again", error)
    except Exception as error:
        log_unexpected_error(error)
    else:
        return True
    return False
