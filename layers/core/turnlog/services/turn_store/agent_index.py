"""Lists an agent's conversations by last activity, and their latest rows."""

from collections.abc import Callable, Iterator
from functools import partial
from heapq import nlargest
from itertools import batched, chain, islice

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store.conversation_writer import get_last_active_ns
from turnlog.services.turn_store.records import Agent, Conversation
from turnlog.storage.store import unpack
from turnlog.storage.table import MAX_SORT_KEY, Entry, Key, KeyRange

_MAX_CONCURRENT_QUERIES = 8


def get_shard_ranges(context: Context, agent_id: str) -> list[KeyRange]:
    index = storage_keys.get_conversations_index(context.tenant, agent_id)
    return [
        KeyRange(f"{index}#{n}", in_index=True) for n in range(_get_shard_count(context, agent_id))
    ]


def _get_shard_count(context: Context, agent_id: str) -> int:
    default_count = context.store.table.shards
    if default_count == 1:
        return default_count
    agent = context.store.get(storage_keys.get_agent_key(context.tenant, agent_id), Agent)
    return max(default_count, agent.shard_count if agent else 0)


def walk_conversations(
    context: Context,
    agent_id: str,
    page_size: int,
    *,
    after: str = "",
    before: str = MAX_SORT_KEY,
    descending: bool = True,
) -> Iterator[tuple[str, Conversation]]:
    """Yield the conversations of `agent_id`, each with its index sort key."""
    entries = context.store.iter_index(
        storage_keys.get_conversations_index(context.tenant, agent_id),
        page_size,
        after=after,
        before=before,
        descending=descending,
        shards=_get_shard_count(context, agent_id),
    )
    return ((sort_key, unpack(data, Conversation)) for sort_key, data in entries)


def list_latest_conversations(context: Context, agent_id: str, limit: int) -> list[Conversation]:
    """Return the latest `limit` conversations of `agent_id`.

    Forks that have only inherited turns are omitted.
    """
    conversations = (
        conversation
        for _, conversation in walk_conversations(context, agent_id, limit)
        if conversation.last_sort
    )
    return list(islice(conversations, limit))


def get_last_row_key(context: Context, conversation: Conversation) -> Key:
    partition = storage_keys.get_conversation_partition(context.tenant, conversation.id)
    return partition, conversation.last_sort


def load_latest_rows(
    context: Context, conversations: list[Conversation], limit: int
) -> list[Entry]:
    """Return the newest `limit` rows of `conversations`, which are sorted by last activity."""

    def query_rows(after: str, conversation: Conversation) -> list[Entry]:
        key_range = storage_keys.get_rows_range(context.tenant, conversation.id, after)
        return context.store.query(key_range, limit, descending=True)

    rows: list[Entry] = []
    for group in batched(conversations, _MAX_CONCURRENT_QUERIES, strict=False):
        oldest_key = rows[-1][0] if len(rows) == limit else ""
        if oldest_key and get_last_active_ns(group[0]) < storage_keys.parse_start_ns(oldest_key):
            break
        rows = nlargest(
            limit,
            chain(rows, *context.store.table.map_reads(partial(query_rows, oldest_key), group)),
        )
    return rows


def load_latest_agent_rows(context: Context, agent_id: str, limit: int) -> list[Entry]:
    return load_latest_rows(context, list_latest_conversations(context, agent_id, limit), limit)


def find_unseen_rows(
    context: Context, agent_id: str, limit: int, filter_unseen: Callable[[list[Entry]], list[str]]
) -> list[str]:
    """Return the sort keys that `filter_unseen` selects from the newest `limit` rows of `agent_id`.

    Only conversations whose last row is selected are queried, so an empty result requires few
    reads.
    """
    conversations = list_latest_conversations(context, agent_id, limit)
    keys = [get_last_row_key(context, conversation) for conversation in conversations]
    last_rows = [(sort_key, data) for (_, sort_key), data in context.store.get_packed(keys).items()]
    unseen_keys = set(filter_unseen(last_rows))
    return filter_unseen(
        load_latest_rows(context, [c for c in conversations if c.last_sort in unseen_keys], limit)
    )
