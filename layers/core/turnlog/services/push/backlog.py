"""Queues the turns that the change feed reports, for each scheduled destination.

Each backlog has one job. Small batches share one backlog per destination, to reduce the job count.
Large batches have separate backlogs, which run in parallel.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import batched

from msgspec import Struct, field

from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Deployment
from turnlog.services.common.job_types import Job
from turnlog.storage.store import Transaction, unpack
from turnlog.storage.table import Key

_MAX_BACKLOG_TURNS = 500
_MAX_SHARED_BATCH_TURNS = 100
_SHARED_BACKLOG_ID = "standing"


def generate_round_id() -> str:
    return secrets.token_hex(10)


class Backlog(Struct, array_like=True):
    destination: str
    # By trace id: the earliest end of its quiet period, and a change counter with which a run
    # detects that the turn changed while it was being sent.
    pending_turns: dict[bytes, tuple[float, int]] = {}
    # Part of the next delivery's id, so a retried run creates the same delivery.
    round_id: str = field(default_factory=generate_round_id)


class _DestinationSchedule(Struct):
    """The fields of a stored destination that the change feed reads."""

    name: str
    scheduled: bool


def get_concurrency_key(destination: str) -> str:
    return storage_keys.hash_text(destination)[:8]


def enqueue_changed_turns(deployment: Deployment, changed: Iterable[tuple[Key, float]]) -> None:
    """Add the `changed` (key, timestamp or 0) pairs to the backlogs. Duplicates are harmless."""
    store, quiet_seconds = deployment.store, deployment.settings.push_quiet_seconds
    now = store.now()
    due_by_tenant: defaultdict[str, dict[bytes, float]] = defaultdict(dict)
    for key, changed_at in changed:
        if tenant := storage_keys.parse_row_tenant(key):
            due_by_tenant[tenant][storage_keys.parse_trace_id(key[1])] = (
                min(changed_at, now) + quiet_seconds
            )
    for tenant, due_times in due_by_tenant.items():
        entries = store.iter_range(storage_keys.get_destinations_range(tenant))
        for destination in [unpack(data, _DestinationSchedule) for _, data in entries]:
            if destination.scheduled:
                for turns in batched(due_times.items(), _MAX_BACKLOG_TURNS, strict=False):
                    store.transact(partial(_add_to_backlog, tenant, destination.name, dict(turns)))


def _add_to_backlog(
    tenant: str, destination: str, due_times: dict[bytes, float], txn: Transaction
) -> None:
    subject = f"{get_concurrency_key(destination)}/{_SHARED_BACKLOG_ID}"
    backlog = txn.get(storage_keys.get_push_backlog_key(tenant, subject), Backlog)
    if len(due_times) > _MAX_SHARED_BATCH_TURNS or (
        backlog and len(backlog.pending_turns) + len(due_times) > _MAX_BACKLOG_TURNS
    ):
        subject = (
            f"{get_concurrency_key(destination)}/"
            f"{storage_keys.hash_text(b''.join(due_times).hex())}"
        )
        backlog = txn.get(storage_keys.get_push_backlog_key(tenant, subject), Backlog)
    if backlog is None:
        backlog = Backlog(destination)
        jobs.schedule(
            txn, Job(tenant, "push_turns", subject), max(txn.now, min(due_times.values()))
        )
    for trace_id, due_at in due_times.items():
        previous_due_at, change_count = backlog.pending_turns.get(trace_id, (0, 0))
        backlog.pending_turns[trace_id] = (max(due_at, previous_due_at), change_count + 1)
    txn.put(storage_keys.get_push_backlog_key(tenant, subject), backlog, None)
