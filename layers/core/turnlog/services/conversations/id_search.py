"""Searches an agent's conversations by conversation or user id. Exact matches rank first."""

from collections.abc import Iterator
from itertools import islice

from turnlog import ids
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.pagination import SortKey
from turnlog.services.turn_store.agent_index import walk_conversations
from turnlog.services.turn_store.records import MAX_OTHER_USER_IDS, Conversation, StoredRow
from turnlog.storage.store import unpack
from turnlog.storage.table import MAX_SORT_KEY

SearchCursor = tuple[int, SortKey]  # a rank, and a sort key in the agent's index

# There is no index by user, so only this many of the latest conversations are ranked.
_MAX_RANKED_CONVERSATIONS = 50_000
_RANK_ID, _RANK_EXACT, _RANK_PARTIAL, _RANK_UNSORTED = range(4)


def iter_user_ids(context: Context, conversation: Conversation) -> Iterator[str]:
    """Yield the user ids of all turns of `conversation`, possibly with repeats."""
    yield from filter(None, (conversation.user_id, *conversation.other_user_ids))
    if len(conversation.other_user_ids) >= MAX_OTHER_USER_IDS:
        for _, data in context.store.iter_range(
            storage_keys.get_rows_range(context.tenant, conversation.id)
        ):
            if user_id := unpack(data, StoredRow).values.user_id:
                yield user_id


def search_conversations(
    context: Context, agent_id: str, text: str, after: SearchCursor | None
) -> Iterator[tuple[SearchCursor, Conversation]]:
    needle, (last_rank, last_sort_key) = text.casefold(), after or (-1, MAX_SORT_KEY)

    def rank_matches(
        entries: Iterator[tuple[str, Conversation]],
    ) -> Iterator[tuple[SearchCursor, Conversation]]:
        for sort_key, conversation in entries:
            folded_ids = {
                identifier.casefold()
                for identifier in (conversation.id, *iter_user_ids(context, conversation))
            }
            if conversation.id != text and any(needle in identifier for identifier in folded_ids):
                yield (
                    (_RANK_EXACT if needle in folded_ids else _RANK_PARTIAL, sort_key),
                    conversation,
                )

    if after is None and not ids.is_too_long(text):
        id_match = context.store.get(
            storage_keys.get_conversation_key(context.tenant, text), Conversation
        )
        if id_match and id_match.exists and id_match.agent_id == agent_id:
            yield (_RANK_ID, "0"), id_match
    entries = walk_conversations(
        context,
        agent_id,
        2000,
        before=last_sort_key if last_rank == _RANK_UNSORTED else MAX_SORT_KEY,
    )
    if last_rank != _RANK_UNSORTED:
        matches = sorted(
            rank_matches(islice(entries, _MAX_RANKED_CONVERSATIONS)), key=lambda item: item[0][0]
        )
        for (rank, sort_key), conversation in matches:
            if rank > last_rank or (rank == last_rank and sort_key < last_sort_key):
                yield (rank, sort_key), conversation
    for (_, sort_key), conversation in rank_matches(entries):
        yield (_RANK_UNSORTED, sort_key), conversation
