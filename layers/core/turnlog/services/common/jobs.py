"""Background jobs. A job is stored in the commit that causes it, and leased while it runs."""

import logging
import secrets
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from turnlog.errors import Unavailable
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context, Deployment
from turnlog.services.common.job_types import Job
from turnlog.services.common.roles import create_system_caller
from turnlog.storage.store import Transaction, unpack

RunCondition = Literal["due", "unleased", "regardless"]

# Exceeds Lambda's maximum timeout, so an expired lease means that the runner has terminated.
LEASE_SECONDS = 16 * 60
_CLOCK_SLACK_SECONDS = 0.1
_MAX_CLOCK_SKEW_SECONDS = 30

_logger = logging.getLogger(__name__)


class _JobRecord(Struct):
    job: Job
    due_at: float
    attempts: int = 0  # consecutive runs that raised or never finished
    lease: str | None = None  # set while the job runs
    enqueued_at: float | None = None  # set while the job has a queued message
    written_at: float = 0


# Receives the job's subject and consecutive failure count. Returns the next due time, if any.
Handler = Callable[[Context, str, int], float | None]


def schedule(txn: Transaction, job: Job, due_at: float) -> None:
    _put_record(txn, _JobRecord(job, due_at))


def start(context: Context, txn: Transaction, job: Job) -> None:
    """Schedule `job` for now, and dispatch it after `txn` commits."""
    _put_record(txn, _JobRecord(job, txn.now, enqueued_at=txn.now))
    txn.after_commit.append(partial(_dispatch_job, context.deployment, job))


def schedule_within(context: Context, job: Job, max_delay_seconds: float) -> None:
    """Schedule `job` within `max_delay_seconds`. Keep an earlier due time or a retry backoff."""

    def write(txn: Transaction) -> None:
        stored = txn.get(storage_keys.get_job_key(job.tenant, job.kind, job.subject), _JobRecord)
        if (
            not stored
            or stored.lease
            or (stored.due_at > txn.now + max_delay_seconds and not stored.attempts)
        ):
            schedule(txn, job, txn.now + max_delay_seconds)

    context.store.transact(write)


def cancel(txn: Transaction, job: Job) -> None:
    txn.delete(storage_keys.get_job_key(job.tenant, job.kind, job.subject))


def list_due(deployment: Deployment, limit: int | None = None) -> list[Job]:
    """Return up to `limit` due jobs, most overdue first."""
    _adjust_to_clock(deployment)
    return [stored.job for stored in islice(_iter_due_within(deployment, 0), limit)]


def get_enqueue_times(
    deployment: Deployment, oldest_count: int, recent_seconds: float
) -> dict[Job, float | None]:
    """Return the send time of each due job's pending message, or None if it has no message.

    Only the `oldest_count` most overdue jobs and the jobs that became due in the last
    `recent_seconds` are read, so a backlog neither makes the read unbounded nor hides new jobs.
    """
    records = list(islice(_iter_due_within(deployment, 0), oldest_count))
    if len(records) == oldest_count:
        after = storage_keys.encode_sortable_int(
            int((deployment.store.now() - recent_seconds) * 1000)
        )
        records += _iter_due_within(deployment, 0, after)
    return {stored.job: stored.enqueued_at for stored in records}


def mark_enqueued(deployment: Deployment, jobs: Sequence[Job], resend_before: float) -> list[Job]:
    """Mark as enqueued and return the due `jobs` with no message sent since `resend_before`.

    The caller must send a message for each returned job, or else call `clear_enqueued`.
    """

    def mark(txn: Transaction) -> list[Job]:
        records = [
            stored
            for stored in _read_records(txn, jobs)
            if stored.due_at <= txn.now + _CLOCK_SLACK_SECONDS
            and (stored.enqueued_at is None or stored.enqueued_at < resend_before)
        ]
        for stored in records:
            _put_record(txn, replace(stored, enqueued_at=txn.now))
        return [stored.job for stored in records]

    return deployment.store.transact(mark)


def clear_enqueued(deployment: Deployment, jobs: Sequence[Job]) -> None:
    """Record that `jobs` have no pending message, so that the next scheduler run enqueues them."""

    def clear(txn: Transaction) -> None:
        for stored in _read_records(txn, jobs):
            if stored.enqueued_at is not None:
                _put_record(txn, replace(stored, enqueued_at=None))

    with suppress(Unavailable):  # the scheduler also detects lost messages, after a delay
        deployment.store.transact(clear)


def _read_records(txn: Transaction, jobs: Sequence[Job]) -> list[_JobRecord]:
    keys = [storage_keys.get_job_key(job.tenant, job.kind, job.subject) for job in jobs]
    txn.prefetch(keys)
    return [stored for key in keys if (stored := txn.get(key, _JobRecord))]


def get_overdue_seconds(deployment: Deployment) -> float:
    """Return the seconds since the most overdue job became due, or 0 if no job is due."""
    oldest = next(_iter_due_within(deployment, 0), None)
    return max(0.0, deployment.store.now() - oldest.due_at) if oldest else 0.0


def release_leases(deployment: Deployment, running: Container[Job] = ()) -> None:
    """Release the lease of each job that is not in `running`. Only for a single-runner host."""
    for stored in [
        stored
        for stored in _iter_due_within(deployment, LEASE_SECONDS)
        if stored.lease and stored.job not in running
    ]:
        released = _JobRecord(stored.job, deployment.store.now(), stored.attempts)
        deployment.store.transact(partial(_put_record, stored=released))


def _adjust_to_clock(deployment: Deployment) -> None:
    """Reschedule jobs that were stored before a clock rollback, preserving their delays.

    The jobs are scanned on the first call in a process, and when the current time is earlier than
    the time of the previous call.
    """
    store, now = deployment.store, deployment.store.now()

    def reschedule(job: Job, txn: Transaction) -> None:
        stored = txn.get(storage_keys.get_job_key(job.tenant, job.kind, job.subject), _JobRecord)
        if stored and stored.written_at > txn.now:
            stored.due_at -= stored.written_at - txn.now
            _put_record(txn, stored)

    if now < deployment.jobs_polled_at - _MAX_CLOCK_SKEW_SECONDS:
        after = storage_keys.encode_sortable_int(int(now * 1000))
        entries = store.iter_index(storage_keys.DUE_INDEX, 200, after=after, descending=False)
        for stored in [unpack(data, _JobRecord) for _, data in entries]:
            if stored.written_at > store.now() + _MAX_CLOCK_SKEW_SECONDS:
                store.transact(partial(reschedule, stored.job))
    deployment.jobs_polled_at = now


def _iter_due_within(
    deployment: Deployment, seconds: float, after: str = ""
) -> Iterator[_JobRecord]:
    before = storage_keys.encode_sortable_int(int((deployment.store.now() + seconds) * 1000) + 1)
    entries = deployment.store.iter_index(
        storage_keys.DUE_INDEX, 200, after=after, before=before, descending=False
    )
    return (unpack(data, _JobRecord) for _, data in entries)


def run(deployment: Deployment, job: Job, handler: Handler, when: RunCondition = "due") -> bool:
    """Run `job` with `handler` if the condition `when` is met. Return whether it is due again.

    If `handler` raises, reschedule `job` with exponential backoff and re-raise.
    """
    store, key = deployment.store, storage_keys.get_job_key(job.tenant, job.kind, job.subject)

    def claim(txn: Transaction) -> _JobRecord | None:
        stored = txn.get(key, _JobRecord)
        if stored is None:
            return None
        may_be_early = when == "regardless" or (when == "unleased" and not stored.lease)
        if stored.due_at > txn.now + _CLOCK_SLACK_SECONDS and not may_be_early:
            return None
        leased = _JobRecord(job, txn.now + LEASE_SECONDS, stored.attempts + 1, secrets.token_hex(8))
        _put_record(txn, leased)
        return leased

    def release(txn: Transaction, next_due_at: float | None, attempts: int) -> None:
        if txn.get(key, _JobRecord) != leased:
            return  # rescheduled during the run
        if next_due_at is None:
            txn.delete(key)
        else:
            _put_record(txn, _JobRecord(job, next_due_at, attempts))

    if (leased := store.transact(claim)) is None:
        return False
    attempts = leased.attempts
    try:
        context = Context(deployment, create_system_caller(job.tenant, "worker"))
        next_due_at = handler(context, job.subject, attempts - 1)
    except Exception:
        retry_at = store.now() + min(2 ** min(attempts, 12), 3600)
        store.transact(lambda txn: release(txn, retry_at, attempts))
        raise
    store.transact(lambda txn: release(txn, next_due_at, 0))
    return next_due_at is not None and next_due_at <= store.now()


def _put_record(txn: Transaction, stored: _JobRecord) -> None:
    job, stored.written_at = stored.job, txn.now
    key = storage_keys.get_job_key(job.tenant, job.kind, job.subject)
    name = storage_keys.hash_text(repr(key))
    index = txn.store.build_index_key(
        storage_keys.DUE_INDEX,
        storage_keys.encode_sortable_int(int(stored.due_at * 1000)) + name,
        name,
    )
    txn.put(key, stored, None, index)


def _dispatch_job(deployment: Deployment, job: Job) -> None:
    try:
        deployment.start_job(job)
    except Unavailable:
        _logger.warning("Dispatching a %s job failed; the scheduler will retry", job.kind)
        clear_enqueued(deployment, [job])


def is_backfill_pending(context: Context) -> bool:
    scheduler_key = storage_keys.get_job_key("", "find_backfills", "backfill")
    backfill_key = storage_keys.get_job_key(context.tenant, "backfill", "all")
    return bool(context.store.get_packed([scheduler_key, backfill_key]))
