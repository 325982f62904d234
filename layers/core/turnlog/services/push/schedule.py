"""Pushes a turn's unsent spans to each scheduled destination after its quiet period."""

from collections.abc import Container

from turnlog import ids
from turnlog.services.backfill.push_migration import migrate_push_claims
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.push import deliveries
from turnlog.services.push.backlog import Backlog, generate_round_id
from turnlog.services.push.batches import Position
from turnlog.services.push.records import Destination, StoredDelivery
from turnlog.services.turn_store.details import get_sort_key
from turnlog.services.turn_store.reader import StoredTurn, load_turns
from turnlog.storage.store import Transaction
from turnlog.storage.table import Key

# On AWS, each run is a billed invocation. With the 60 s scheduler, this allows one run per 120 s.
_MIN_PUSH_INTERVAL_SECONDS = 90

# For one turn and destination: each delivery's id, and the end index of its claimed spans.
_Claims = list[tuple[str, int]]


def run_backlog(context: Context, subject: str, attempts: int) -> float | None:
    store, key = context.store, storage_keys.get_push_backlog_key(context.tenant, subject)
    if (backlog := store.get(key, Backlog)) is None:
        return None
    now, quiet_seconds = store.now(), context.deployment.settings.push_quiet_seconds
    destination = store.get(
        storage_keys.get_destination_key(context.tenant, backlog.destination), Destination
    )
    due_entries = {
        trace_id: entry for trace_id, entry in backlog.pending_turns.items() if entry[0] <= now
    }
    postponed: dict[bytes, float] = {}
    delivery, next_attempt_at = None, None
    if destination and destination.scheduled:
        # An interrupted run may have claimed spans of a turn that was postponed since.
        loaded_turns = load_turns(context, list(backlog.pending_turns if attempts else due_entries))
        turns = [turn for turn in loaded_turns if _should_push(turn, destination)]
        if attempts:  # the failed run may have read a turn that is not yet backfilled
            migrate_push_claims(context, turns)
        quiet_at = {
            turn.trace_id: turn.manifest.feed.push_requested_at + quiet_seconds for turn in turns
        }
        postponed = {
            trace_id: timestamp for trace_id, timestamp in quiet_at.items() if timestamp > now
        }
        turns = [turn for turn in turns if attempts or turn.trace_id not in postponed]
        if delivery := _claim_turns(
            context, destination, f"dlv_{backlog.round_id}", turns, postponed
        ):
            next_attempt_at = deliveries.attempt_delivery(context, delivery, destination, turns)

    def update_backlog(txn: Transaction) -> float | None:
        current = txn.get(key, Backlog)
        if current is None or current.round_id != backlog.round_id:
            return txn.now if current else None
        for trace_id, entry in due_entries.items():
            if current.pending_turns[trace_id] != entry:
                continue
            if trace_id in postponed:
                current.pending_turns[trace_id] = (postponed[trace_id], entry[1])
            else:
                del current.pending_turns[trace_id]
        if delivery:
            deliveries.save_and_schedule(context, txn, delivery, next_attempt_at)
        if not current.pending_turns:
            txn.delete(key)
            return None
        current.round_id = generate_round_id()
        txn.put(key, current, None)
        interval_seconds = (
            _MIN_PUSH_INTERVAL_SECONDS if delivery and context.deployment.is_metered else 0
        )
        return max(
            txn.now + interval_seconds, min(due_at for due_at, _ in current.pending_turns.values())
        )

    return store.transact(update_backlog)


def _should_push(turn: StoredTurn, destination: Destination) -> bool:
    """Return whether to push `turn` to `destination`.

    A turn that is in the change feed only because it was repriced or backfilled is not pushed.
    """
    manifest = turn.manifest
    # A replay's turn has no index partition.
    agent_id = manifest.feed.index_partitions[-1][0] if manifest.feed.index_partitions else None
    return (
        _is_listed(turn)
        and manifest.feed.push_requested_at > destination.scheduled_since
        and agent_id not in (None, ids.DOCTOR_AGENT)
    )


def _is_listed(turn: StoredTurn) -> bool:
    return bool(
        turn.manifest.row_location and storage_keys.is_row(turn.manifest.row_location.sort_key)
    )


def _claim_turns(
    context: Context,
    destination: Destination,
    delivery_id: str,
    turns: list[StoredTurn],
    active_trace_ids: Container[bytes],
) -> StoredDelivery | None:
    """Return an unsaved delivery of the spans of `turns` that no other delivery has claimed."""
    turns_by_key = {_get_claims_key(context, turn, destination): turn for turn in turns}

    def claim_turn(key: Key, txn: Transaction) -> Position | None:
        turn = turns_by_key[key]
        return _claim_spans(
            delivery_id, turn, key, txn, is_quiet=turn.trace_id not in active_trace_ids
        )

    positions = context.store.transact_each(list(turns_by_key), claim_turn)
    claimed = [
        (turn, position) for turn, position in zip(turns, positions, strict=True) if position
    ]
    return (
        deliveries.build_scheduled_delivery(context, delivery_id, destination.name, claimed)
        if claimed
        else None
    )


def _get_claims_key(context: Context, turn: StoredTurn, destination: Destination) -> Key:
    return storage_keys.get_push_progress_key(context.tenant, turn.trace_id, destination.name)


def _claim_spans(
    delivery_id: str, turn: StoredTurn, key: Key, txn: Transaction, *, is_quiet: bool = True
) -> Position | None:
    """Claim the unclaimed spans of `turn` for `delivery_id`, and return their range or None.

    The call is idempotent per `delivery_id`, so a crash loses no spans.
    """
    claims, span_count = txn.get(key, _Claims) or [("", 0)], turn.manifest.span_count
    if is_quiet and claims[-1][1] < span_count:
        claims.append((delivery_id, span_count))
        txn.put(key, claims, turn.manifest.expires_at)
    owned_indexes = [index for index, (owner, _) in enumerate(claims) if owner == delivery_id]
    return (
        Position(get_sort_key(turn), claims[owned_indexes[0] - 1][1], claims[owned_indexes[-1]][1])
        if owned_indexes
        else None
    )
