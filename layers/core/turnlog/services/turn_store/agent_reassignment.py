"""Reindexes a conversation's turns when its agent changes. The first turn determines the agent."""

from functools import partial
from itertools import batched

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store.records import Conversation
from turnlog.services.turn_store.writer import MAX_WRITES_PER_TURN, TurnWriter
from turnlog.storage.store import Transaction

_MAX_TURNS_PER_COMMIT = 20


def reassign_conversation_agent(context: Context, conversation_id: str, attempts: int) -> None:
    store = context.store

    def reassign_batch(trace_ids: tuple[bytes, ...], txn: Transaction) -> None:
        key = storage_keys.get_conversation_key(context.tenant, conversation_id)
        conversation, writer = txn.get(key, Conversation), TurnWriter(context, txn)
        writer.prefetch(trace_ids)
        for turn in map(writer.open_turn, trace_ids):
            partitions = turn.manifest.feed.index_partitions
            if (
                conversation
                and turn.manifest.row_location
                and partitions
                and partitions[-1][0] != conversation.agent_id
            ):
                writer.recompute_row(turn)
        writer.flush()

    rows = store.iter_range(storage_keys.get_rows_range(context.tenant, conversation_id))
    trace_ids = (storage_keys.parse_trace_id(sort_key) for sort_key, _ in rows)
    batch_size = min(_MAX_TURNS_PER_COMMIT, store.table.commit_limit // MAX_WRITES_PER_TURN)
    for batch in batched(trace_ids, batch_size, strict=False):
        store.transact(partial(reassign_batch, batch))
