"""The queue of turns that await an LLM evaluator, and the result that is stored with each turn.

Each saved evaluator and each trial has one queue, which one job drains.
"""

from collections.abc import Iterable
from enum import IntEnum
from functools import partial
from itertools import batched

from msgspec import Struct

from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.grading.records import Evaluator, Target
from turnlog.storage.store import Transaction, unpack
from turnlog.storage.table import Key
from turnlog.traces.evaluation.grades import Grade

_ENTRIES_PER_COMMIT = 90


class Priority(IntEnum):
    INTERACTIVE = 0  # a replay or a trial is waiting for the score
    LIVE = 1
    RUN = 2


class Trial(Struct):
    draft: Evaluator
    targets: list[Target]


class QueueHead(Struct):
    agent_id: str
    evaluator_name: str
    expires_at: int
    trial: Trial | None = None
    # Scheduling a job again would drop its lease, and two runners would pay for the same turn.
    has_job: bool = False


class QueueEntry(Struct):
    target: Target
    priority: Priority
    expires_at: int
    attempt_count: int = 0  # model calls that were started, except throttled ones


class StoredGrade(Struct):
    """A saved evaluator's reason is not in `grade`, but in the score, where masking applies."""

    version: str
    grade: Grade


def get_score_version(context: Context, evaluator: Evaluator) -> str:
    """Return the version of the scores of `evaluator`, which also changes with the model."""
    model = context.deployment.settings.llm_model or ""
    return f"{evaluator.version}-{storage_keys.hash_text(model)[:6]}"


def get_entry_key(context: Context, queue_id: str, entry: QueueEntry) -> Key:
    return storage_keys.get_judge_entry_key(
        context.tenant, queue_id, entry.priority, entry.target.trace_id
    )


def get_grade_key(context: Context, queue_id: str, target: Target) -> Key:
    return storage_keys.get_judge_grade_key(
        context.tenant, bytes.fromhex(target.trace_id), queue_id
    )


def load_head(context: Context, queue_id: str) -> QueueHead | None:
    return context.store.get(storage_keys.get_judge_head_key(context.tenant, queue_id), QueueHead)


def add_entries(
    context: Context, queue_id: str, head: QueueHead, entries: Iterable[QueueEntry]
) -> None:
    """Add the `entries` that are not queued yet, and ensure that the queue has a job."""
    head_key = storage_keys.get_judge_head_key(context.tenant, queue_id)
    job, head.has_job = Job(context.tenant, "judge", queue_id), True

    def write(batch: Iterable[QueueEntry], txn: Transaction) -> None:
        by_key = {get_entry_key(context, queue_id, entry): entry for entry in batch}
        txn.prefetch([head_key, *by_key])
        if not (new_keys := [key for key in by_key if not txn.get(key, QueueEntry)]):
            return
        for key in new_keys:
            txn.put(key, by_key[key], by_key[key].expires_at)
        if head.trial:
            jobs.start(context, txn, job)
        elif not (stored_head := txn.get(head_key, QueueHead)) or not stored_head.has_job:
            jobs.schedule(txn, job, txn.now)
        # This write conflicts with a concurrent `close_if_empty`.
        txn.put(head_key, head, head.expires_at)

    for batch in batched(entries, _ENTRIES_PER_COMMIT, strict=False):
        context.store.transact(partial(write, batch))


def get_next_entry(context: Context, queue_id: str) -> QueueEntry | None:
    entries = context.store.query(storage_keys.get_judge_entries_range(context.tenant, queue_id), 1)
    return unpack(entries[0][1], QueueEntry) if entries else None


def close_if_empty(context: Context, queue_id: str) -> bool:
    """Cancel the queue's job and return True, unless the queue has an entry."""
    head_key = storage_keys.get_judge_head_key(context.tenant, queue_id)

    def write(txn: Transaction) -> bool:
        head = txn.get(head_key, QueueHead)
        if head and get_next_entry(context, queue_id):
            return False
        if head:
            head.has_job = False
            txn.put(head_key, head, head.expires_at)
        jobs.cancel(txn, Job(context.tenant, "judge", queue_id))
        return True

    return context.store.transact(write)


def delete_queue(context: Context, queue_id: str) -> None:
    key_range = storage_keys.get_judge_entries_range(context.tenant, queue_id)
    store, tenant = context.store, context.tenant
    store.delete_all((key_range.partition, key) for key, _ in store.iter_range(key_range))
    store.delete_all(
        [
            storage_keys.get_judge_head_key(tenant, queue_id),
            storage_keys.get_judge_usage_key(tenant, queue_id),
        ]
    )


def needs_regrading(stored: StoredGrade, version: str, priority: Priority) -> bool:
    """Only a run pays for a turn again: after an error, or for a new `version`."""
    return priority == Priority.RUN and (stored.version != version or bool(stored.grade.error))
