"""The job that runs a replay's cases at its configured concurrency."""

import threading
import time
from collections import deque

from turnlog.errors import Unavailable
from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.replay.case_run import CaseRun
from turnlog.services.replay.judging import recheck_case
from turnlog.services.replay.records import (
    ACTIVE_STATUSES,
    CaseProgress,
    Replay,
    count_statuses,
    derive_trace_id,
    load_progress,
    put_replay,
)
from turnlog.services.replay.turn_reader import TurnReader
from turnlog.storage.store import Transaction

# The Lambda function times out at 300 s. Agent runs continue between runs of this job.
_MAX_RUN_SECONDS = 120
# On Lambda, waiting occupies a function, so the job is rescheduled after this wait for approval.
_APPROVAL_WAIT_SECONDS = 30
_SETTLE_POLL_SECONDS = 0.1


def run_replay(context: Context, replay_id: str, attempts: int) -> float | None:
    store, key = context.store, storage_keys.get_replay_key(context.tenant, replay_id)
    if (replay := store.get(key, Replay)) is None:
        return None
    indexed_progress = list(enumerate(load_progress(context, replay)))
    cases = [entry for entry in indexed_progress if entry[1].status in ACTIVE_STATUSES]
    for _, progress in cases if attempts else ():
        # Server downtime does not count towards a case's timeout.
        progress.deadline = progress.deadline and store.now() + replay.options.timeout_seconds
    cases += [entry for entry in indexed_progress if entry[1].status == "pending"]
    pool = _WorkerPool(context, replay, cases)
    pool.run()
    _wait_for_late_steps(context, replay)
    if _finish_replay(context, replay_id):
        return None
    if context.deployment.changes.is_closing:
        raise Unavailable("The server is stopping.")  # the next run then extends the deadlines
    if pool.is_idle:
        return store.now() + _APPROVAL_WAIT_SECONDS
    store.transact(lambda txn: jobs.start(context, txn, Job(context.tenant, "replay", replay_id)))
    return None


class _WorkerPool:
    def __init__(
        self, context: Context, replay: Replay, cases: list[tuple[int, CaseProgress]]
    ) -> None:
        reader = TurnReader(context, replay.agent_id)
        self._context = context
        self._cases = deque(CaseRun(context, replay, reader, *case) for case in cases)
        self._ends_at = time.monotonic() + _MAX_RUN_SECONDS
        self._lock = threading.Lock()
        self._worker_count = min(replay.options.concurrency, len(cases))
        self._unprepared = deque(list(self._cases)[self._worker_count :])
        self._paused_threads: set[int] = set()
        self._busy_at = -float("inf")
        self._failure: Exception | None = None
        self.is_idle = False

    def run(self) -> None:
        # Daemon threads, because an executor's threads would block the server's shutdown.
        threads = [
            threading.Thread(target=self._run_worker, daemon=True)
            for _ in range(self._worker_count)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if self._failure:
            raise self._failure

    def _run_worker(self) -> None:
        try:
            while not self._should_stop() and (case := self._pop_case(self._cases)):
                if not case.run(self._prefetch_next_case, self._should_yield):
                    break
        except Exception as error:
            self._failure = error
        with self._lock:
            self._worker_count -= 1
            self._paused_threads.discard(threading.get_ident())

    def _pop_case(self, cases: deque[CaseRun]) -> CaseRun | None:
        with self._lock:
            return cases.popleft() if cases else None

    def _prefetch_next_case(self) -> None:
        """Prepare the next case while the agent runs, to reduce the delay between cases."""
        if case := self._pop_case(self._unprepared):
            case.prepare()

    def _should_stop(self) -> bool:
        is_closing = self._context.deployment.changes.is_closing
        return bool(self.is_idle or self._failure or is_closing or time.monotonic() > self._ends_at)

    def _should_yield(self, is_paused: bool) -> bool:
        with self._lock:
            (self._paused_threads.add if is_paused else self._paused_threads.discard)(
                threading.get_ident()
            )
            if not is_paused:
                self._busy_at = time.monotonic()
            self.is_idle |= (
                len(self._paused_threads) == self._worker_count
                and time.monotonic() - self._busy_at > _APPROVAL_WAIT_SECONDS
                and not self._context.deployment.changes.supports_streaming
            )
        return self._should_stop()


def _wait_for_late_steps(context: Context, replay: Replay) -> None:
    """Wait until the latest `settles_at` of `replay`, then recheck the unsettled cases.

    Return immediately if any case has no result yet.
    """
    cases, now = load_progress(context, replay), context.store.now()
    unsettled = {index: c.settles_at for index, c in enumerate(cases) if c.settles_at > now}
    if not unsettled or any(case.status in ("pending", *ACTIVE_STATUSES) for case in cases):
        return
    settles_at = max(unsettled.values())
    while context.store.now() < settles_at and not context.deployment.changes.is_closing:
        time.sleep(_SETTLE_POLL_SECONDS)
    for index in unsettled:
        recheck_case(context, derive_trace_id(replay.id, index))


def _finish_replay(context: Context, replay_id: str) -> bool:
    """Store the final counts of `replay_id`. Return False if a case has not ended."""
    store, key = context.store, storage_keys.get_replay_key(context.tenant, replay_id)
    if (replay := store.get(key, Replay)) is None:
        return True
    progress_records = load_progress(context, replay)
    if any(
        progress.status in ("pending", *ACTIVE_STATUSES) or progress.settles_at > store.now()
        for progress in progress_records
    ):
        return False
    unsent_case_keys = [
        storage_keys.get_replay_case_key(context.tenant, derive_trace_id(replay_id, case_index))
        for case_index, progress in enumerate(progress_records)
        if progress.status == "cancelled" and not progress.original
    ]
    store.delete_all(unsent_case_keys)

    def write(txn: Transaction) -> None:
        if current := txn.get(key, Replay):
            # Read after `current`, which every recheck rewrites, so the counts include every
            # recheck.
            current.counts = count_statuses(load_progress(context, current))
            if current.status == "running":
                current.status, current.ended_ns = "finished", int(txn.now * 1e9)
            put_replay(context, txn, current)

    store.transact(write)
    return True
