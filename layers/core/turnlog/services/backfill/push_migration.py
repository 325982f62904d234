"""Converts the scheduled push state of a format 1 store."""

from collections.abc import Sequence

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.ingest.spans import IngestPolicy, store_session
from turnlog.services.turn_store import sessions
from turnlog.services.turn_store.reader import StoredTurn, load_turns
from turnlog.services.turn_store.writer import TurnWriter
from turnlog.storage.store import Transaction, unpack
from turnlog.storage.table import Key


def migrate_push_claims(context: Context, turns: Sequence[StoredTurn]) -> None:
    """Convert each stored count of pushed spans of `turns` to a list with one claim."""
    store = context.store

    def find_counts(turn: StoredTurn) -> dict[Key, int]:
        key_range = storage_keys.get_push_claims_range(context.tenant, turn.trace_id)
        return {
            (key_range.partition, sort_key): turn.manifest.expires_at
            for sort_key, data in store.iter_range(key_range)
            if isinstance(unpack(data, object), int)
        }

    def convert(key: Key, txn: Transaction) -> None:
        if isinstance(span_count := txn.get(key, object), int):
            txn.put(key, [("", span_count)], expiry_by_key[key])

    results = store.table.map_reads(find_counts, turns)
    if expiry_by_key := {key: expiry for result in results for key, expiry in result.items()}:
        store.transact_each(list(expiry_by_key), convert)


def migrate_push_job(context: Context, trace_hex: str, attempts: int) -> None:
    """Replace the per-turn push job of `trace_hex` by rewriting the turn.

    The change feed then adds the turn to a push backlog.
    """
    trace_id = bytes.fromhex(trace_hex)

    def request_push(txn: Transaction) -> None:
        writer = TurnWriter(context, txn)
        if (turn := writer.open_turn(trace_id)).manifest.row_location:
            turn.manifest.feed.push_requested_at = txn.now
            writer.recompute_row(turn)
            writer.flush()

    for turn in load_turns(context, [trace_id]):
        # The backfill skips a rewritten turn, so its migrations are applied here.
        migrate_push_claims(context, [turn])
        if not turn.manifest.session.index and sessions.is_session(turn, ()):
            store_session(IngestPolicy(context), trace_id, ())
        context.store.transact(request_push)
