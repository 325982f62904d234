"""Deletes a conversation: writes a tombstone, then sweeps its data.

If the sweep times out during the request, a background job resumes it.
"""

from functools import partial
from itertools import batched

from turnlog.services.common import audit_log, jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.conversations.archive_erasure import ArchiveEraser
from turnlog.services.turn_store.conversation_reader import build_not_found_error
from turnlog.services.turn_store.records import Conversation, TurnManifest
from turnlog.services.turn_store.writer import build_tombstone
from turnlog.storage.store import Transaction
from turnlog.traces.analysis.span_summary import RULES_VERSION

_MAX_TURNS_PER_COMMIT = 45
# Analytics queries exclude a deleted conversation for the maximum lag of the change feed.
_DELETION_MARKER_TTL_SECONDS = 86_400
_REQUEST_SWEEP_TIMEOUT_SECONDS = 15
_JOB_SWEEP_TIMEOUT_SECONDS = 120


def delete_conversation(
    context: Context, conversation_id: str, *, erase_archives: bool = False
) -> None:
    key = storage_keys.get_conversation_key(context.tenant, conversation_id)
    if erase_archives and not _is_deletable(context.store.get(key, Conversation)):
        _erase_archives_only(context, conversation_id)
        return

    def write_tombstone(txn: Transaction) -> None:
        stored = txn.get(key, Conversation)
        if stored is None or not _is_deletable(stored):
            raise build_not_found_error()
        if stored.exists:
            _mark_deleted(context, txn, stored)
            audit_log.record_action(context, txn, "conversation.delete", conversation_id)
        if erase_archives:
            _request_archive_erasure(context, txn, conversation_id)
            audit_log.record_action(context, txn, "archive.erase", conversation_id)

    context.store.transact(write_tombstone)
    context.deployment.changes.notify(
        [storage_keys.get_conversation_partition(context.tenant, conversation_id)]
    )
    _sweep_conversation(
        context, conversation_id, context.store.now() + _REQUEST_SWEEP_TIMEOUT_SECONDS
    )


def _is_deletable(stored: Conversation | None) -> bool:
    return stored is not None and (stored.exists or stored.sweeping)


def _erase_archives_only(context: Context, conversation_id: str) -> None:
    """Erase the archives of `conversation_id`, which has already expired or been deleted."""
    eraser = ArchiveEraser(context)
    if not eraser.has_files(conversation_id):
        raise build_not_found_error()
    context.store.transact(
        lambda txn: audit_log.record_action(context, txn, "archive.erase", conversation_id)
    )
    eraser.erase_conversation(conversation_id)


def _request_archive_erasure(context: Context, txn: Transaction, conversation_id: str) -> None:
    """Persist the erasure request for `conversation_id`, so that a resumed sweep applies it.

    The sweep deletes the request last.
    """
    key = storage_keys.get_archive_erasure_key(context.tenant, conversation_id)
    txn.put(key, True, context.get_retention_expiry())


def run_sweep(context: Context, conversation_id: str, attempts: int) -> float | None:
    is_done = _sweep_conversation(
        context, conversation_id, context.store.now() + _JOB_SWEEP_TIMEOUT_SECONDS
    )
    return None if is_done else context.store.now()


def run_turn_sweep(context: Context, trace_hex: str, attempts: int) -> None:
    context.store.table.clear(
        [storage_keys.get_turn_partition(context.tenant, bytes.fromhex(trace_hex))],
        storage_keys.MANIFEST_SORT_KEY,
    )
    context.store.table.purge(context.store.now())


def _mark_deleted(context: Context, txn: Transaction, conversation: Conversation) -> None:
    conversation_id = conversation.id
    txn.put(
        storage_keys.get_deletion_key(context.tenant, conversation.agent_id, conversation_id),
        (conversation_id, txn.now),
        int(txn.now) + _DELETION_MARKER_TTL_SECONDS,
    )
    marker = Conversation(conversation_id, "", context.get_retention_expiry(), RULES_VERSION)
    marker.deleted_at_ns, marker.sweeping = int(txn.now * 1e9), True
    marker.deleted_agent_ids = conversation.deleted_agent_ids | conversation.get_agent_ids()
    txn.put(
        storage_keys.get_conversation_key(context.tenant, conversation_id),
        marker,
        marker.expires_at,
    )
    jobs.schedule(
        txn,
        Job(context.tenant, "sweep", conversation_id),
        txn.now + _REQUEST_SWEEP_TIMEOUT_SECONDS,
    )


def _sweep_conversation(
    context: Context, conversation_id: str, deadline: float, eraser: ArchiveEraser | None = None
) -> bool:
    """Delete the data of `conversation_id`, and return whether it finished before `deadline`.

    Each step is idempotent, and a row is deleted only after the data that it references.
    """
    store, tenant = context.store, context.tenant
    key = storage_keys.get_conversation_key(tenant, conversation_id)
    stored = store.get(key, Conversation)
    if stored is None or not stored.sweeping:
        return True
    if eraser is None and store.get(
        storage_keys.get_archive_erasure_key(tenant, conversation_id), bool
    ):
        eraser = ArchiveEraser(context)
    fork_ids = [
        sort_key[1:]
        for sort_key, _ in store.iter_range(storage_keys.get_forks_range(tenant, conversation_id))
    ]
    for fork_id in fork_ids:
        store.transact(partial(_mark_fork_deleted, context, fork_id, eraser is not None))
    if not all(_sweep_conversation(context, fork_id, deadline, eraser) for fork_id in fork_ids):
        return False
    for key_range in (
        storage_keys.get_rows_range(tenant, conversation_id),
        storage_keys.get_unlisted_range(tenant, conversation_id),
    ):
        sort_keys = (sort_key for sort_key, _ in store.iter_range(key_range))
        for batch in batched(sort_keys, _MAX_TURNS_PER_COMMIT, strict=False):
            if store.now() > deadline:
                return False
            partitions = store.transact(
                partial(_write_turn_tombstones, context, conversation_id, batch)
            )
            store.table.clear(partitions, storage_keys.MANIFEST_SORT_KEY)
            if eraser:
                eraser.erase_unassigned_turns(map(storage_keys.parse_trace_id, batch))
            store.transact(partial(_delete_rows, key_range.partition, batch))
            context.deployment.changes.notify(partitions)
    if eraser:
        eraser.erase_conversation(conversation_id)
    checks_partition = storage_keys.get_checks_range(tenant, conversation_id).partition
    store.table.clear([key[0], checks_partition], storage_keys.CONVERSATION_SORT_KEY)
    # Downloads that span conversations, such as a turn table, may also contain its text.
    for owner in (conversation_id, ""):
        context.deployment.files.delete_directory(storage_keys.get_download_prefix(tenant, owner))
    store.table.purge(store.now())

    def finish_sweep(txn: Transaction) -> None:
        if (marker := txn.get(key, Conversation)) and marker.sweeping:
            marker.sweeping = False
            txn.put(key, marker, marker.expires_at)
            jobs.cancel(txn, Job(tenant, "sweep", conversation_id))

    store.transact(finish_sweep)
    return True


def _mark_fork_deleted(
    context: Context, fork_id: str, erase_archives: bool, txn: Transaction
) -> None:
    fork = txn.get(storage_keys.get_conversation_key(context.tenant, fork_id), Conversation)
    if fork and fork.exists:
        _mark_deleted(context, txn, fork)
        if erase_archives:
            _request_archive_erasure(context, txn, fork_id)


def _write_turn_tombstones(
    context: Context, conversation_id: str, sort_keys: tuple[str, ...], txn: Transaction
) -> list[str]:
    manifest_keys = [
        storage_keys.get_manifest_key(context.tenant, storage_keys.parse_trace_id(sort_key))
        for sort_key in sort_keys
    ]
    txn.prefetch(manifest_keys)
    partitions = []
    for key in manifest_keys:
        manifest = txn.get(key, TurnManifest)
        if (
            manifest
            and manifest.row_location
            and manifest.row_location.conversation_id != conversation_id
        ):
            continue  # a late root span has moved the turn to another conversation
        marker = build_tombstone(context, manifest)
        txn.put(key, marker, marker.expires_at)
        partitions.append(key[0])
    return partitions


def _delete_rows(partition: str, sort_keys: tuple[str, ...], txn: Transaction) -> None:
    for sort_key in sort_keys:
        txn.delete((partition, sort_key))
