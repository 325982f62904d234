"""Reindexes every turn of an agent. Progress is checkpointed, so it resumes after a crash.

Conversations are scanned newest first. A conversation updated during the scan changes sort position
and may be skipped, so a second pass indexes the updated conversations.
"""

from collections.abc import Iterator
from itertools import batched, islice

from msgspec.structs import replace

from turnlog.services.analytics.indexer import index_turns
from turnlog.services.analytics.repair import RebuildCheckpoint
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store.agent_index import walk_conversations
from turnlog.services.turn_store.records import Conversation
from turnlog.storage.store import Transaction
from turnlog.storage.table import MAX_SORT_KEY

_MAX_TURNS_PER_STEP = 2000
_CONVERSATION_BATCH_SIZE = 32


def run_rebuild(context: Context, agent_id: str, attempts: int) -> float | None:
    store, key = context.store, storage_keys.get_index_rebuild_key(context.tenant, agent_id)
    if (rebuild := store.get(key, RebuildCheckpoint)) is None:
        return None
    step = list(islice(_iter_remaining_rows(context, agent_id, rebuild), _MAX_TURNS_PER_STEP))
    sort_keys = [sort_key for sort_key, _ in step if sort_key]
    index_turns(context, [storage_keys.parse_trace_id(sort_key) for sort_key in sort_keys])

    def advance(txn: Transaction) -> bool:
        if txn.get(key, RebuildCheckpoint) != rebuild:
            return True  # another file was missing or corrupt, so the rebuild restarted
        if len(step) < _MAX_TURNS_PER_STEP:
            txn.delete(key)
            return False
        txn.put(key, replace(step[-1][1], remaining=rebuild.remaining - len(sort_keys)), None)
        return True

    return store.now() if store.transact(advance) else None


def _iter_remaining_rows(
    context: Context, agent_id: str, checkpoint: RebuildCheckpoint
) -> Iterator[tuple[str, RebuildCheckpoint]]:
    """Yield (sort key, progress) after `checkpoint`. An empty key marks a conversation's end."""

    def list_sort_keys(conversation: Conversation) -> list[str]:
        if checkpoint.after is not None and conversation.expires_at < checkpoint.began_expiry:
            return []
        if conversation.turns_ever == 1:
            return [conversation.last_sort]
        within, before = checkpoint.within
        before = before if within == conversation.id else ""
        key_range = storage_keys.get_rows_range(context.tenant, conversation.id, before=before)
        return [
            sort_key
            for sort_key, _ in context.store.query(key_range, _MAX_TURNS_PER_STEP, descending=True)
        ]

    is_first_pass = checkpoint.after is None
    conversations = walk_conversations(
        context,
        agent_id,
        _MAX_TURNS_PER_STEP,
        before=checkpoint.before,
        after=checkpoint.after or "",
        descending=is_first_pass,
    )
    for group in batched(conversations, _CONVERSATION_BATCH_SIZE, strict=False):
        rows = context.store.table.map_reads(list_sort_keys, [entry for _, entry in group])
        for (position, conversation), sort_keys in zip(group, rows, strict=True):
            for sort_key in sort_keys:
                yield sort_key, replace(checkpoint, within=(conversation.id, sort_key))
            checkpoint = (
                replace(checkpoint, before=position)
                if is_first_pass
                else replace(checkpoint, after=position)
            )
            yield "", checkpoint
    if is_first_pass:
        yield from _iter_remaining_rows(
            context, agent_id, replace(checkpoint, before=MAX_SORT_KEY, after="", within=("", ""))
        )
