"""Detects missing or corrupt index files, and starts a rebuild."""

from collections.abc import Sequence

from msgspec import Struct

from turnlog.services.analytics.engine import IndexQueryError
from turnlog.services.analytics.manifest import DayManifest, load_day_manifests
from turnlog.services.analytics.segments import delete_segments, is_intact
from turnlog.services.common import audit_log, jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.turn_store.score_names import reset_score_names
from turnlog.storage.store import Transaction
from turnlog.storage.table import MAX_SORT_KEY

_MAX_REQUEST_SECONDS = 30


class RebuildCheckpoint(Struct):
    """The progress of reindexing an agent's turns, newest first."""

    remaining: int  # an estimate of the turns not yet indexed
    before: str = MAX_SORT_KEY  # the last conversation that the first pass finished
    restarts: int = 0
    after: str | None = None  # the last conversation that the second pass finished, if started
    within: tuple[str, str] = ("", "")  # a partly indexed conversation, and its last row
    began_expiry: int = 0  # a conversation with a later expiry was updated during the rebuild


def repair_index(context: Context, days: Sequence[DayManifest]) -> None:
    """Repair `days` after a failed query. Raise `IndexQueryError` if no cause is found."""
    is_explained = False
    for day in days:
        key = storage_keys.get_index_day_key(context.tenant, day.agent_id, day.day)
        current = context.store.get(key, DayManifest) or DayManifest(day.agent_id, day.day)
        if {segment.name for segment in day.segments} - {
            segment.name for segment in current.segments
        }:
            is_explained = True  # compaction has just replaced a file
        elif corrupt_names := {
            segment.name for segment in day.segments if not is_intact(context, day, segment)
        }:
            _drop_segments(context, day, corrupt_names)
            is_explained = True
    if not is_explained:
        raise IndexQueryError("The index could not be queried. Try again.")


def reset_index(context: Context, agent_id: str) -> None:
    """Delete the index of `agent_id`, and start rebuilding it from the table."""

    def begin(txn: Transaction) -> None:
        audit_log.record_action(context, txn, "index.rebuild", agent_id)
        reset_score_names(txn, context.tenant, agent_id)
        _start_rebuild(context, txn, agent_id, 0)

    context.store.transact(begin)
    for day in load_day_manifests(context, agent_id):
        _drop_segments(context, day, {segment.name for segment in day.segments})


def is_rebuilding(context: Context, agent_id: str) -> bool:
    key = storage_keys.get_index_rebuild_key(context.tenant, agent_id)
    return context.store.get(key, RebuildCheckpoint) is not None


def _drop_segments(context: Context, day: DayManifest, names: set[str]) -> None:
    def write(txn: Transaction) -> None:
        key = storage_keys.get_index_day_key(context.tenant, day.agent_id, day.day)
        current = txn.get(key, DayManifest)
        if current and (lost := [segment for segment in current.segments if segment.name in names]):
            current.segments = [
                segment for segment in current.segments if segment.name not in names
            ]
            txn.put(key, current, None)
            _start_rebuild(context, txn, day.agent_id, sum(segment.live_rows for segment in lost))

    context.store.transact(write)
    delete_segments(context, day, [segment for segment in day.segments if segment.name in names])


def _start_rebuild(context: Context, txn: Transaction, agent_id: str, lost_row_count: int) -> None:
    key = storage_keys.get_index_rebuild_key(context.tenant, agent_id)
    previous = txn.get(key, RebuildCheckpoint) or RebuildCheckpoint(0)
    checkpoint = RebuildCheckpoint(
        previous.remaining + lost_row_count, MAX_SORT_KEY, previous.restarts + 1
    )
    checkpoint.began_expiry = context.get_retention_expiry() - _MAX_REQUEST_SECONDS
    txn.put(key, checkpoint, None)
    jobs.start(context, txn, Job(context.tenant, "rebuild_index", agent_id))
