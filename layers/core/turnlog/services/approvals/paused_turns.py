"""Turns paused by a framework's interrupt. The inbox lists them, but cannot resume them."""

from collections.abc import Iterator
from itertools import batched, islice

from msgspec import Struct

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store.records import Conversation, PausedTurnEntry
from turnlog.storage.store import unpack
from turnlog.traces.json_values import format_iso_time


class PausedTurn(Struct):
    agent_id: str
    conversation_id: str
    turn_id: str
    tools: list[str]  # tools with paused calls; empty if the interrupt is not for a tool call
    created_at: str
    what_if: bool


def list_paused_turns(context: Context, limit: int) -> list[PausedTurn]:
    """Return up to `limit` paused turns, newest first."""
    return list(islice(_iter_paused_turns(context, limit), limit))


def _iter_paused_turns(context: Context, page_size: int) -> Iterator[PausedTurn]:
    store, tenant = context.store, context.tenant
    indexed = store.iter_index(storage_keys.get_paused_turns_index(tenant), page_size)
    for page in batched(indexed, page_size, strict=False):
        entries = [unpack(data, PausedTurnEntry) for _, data in page]
        keys = [
            storage_keys.get_conversation_key(tenant, entry.conversation_id) for entry in entries
        ]
        conversations = store.get_many(keys, Conversation)
        for key, entry in zip(keys, entries, strict=True):
            # The index lags, and a turn can move to another conversation or be deleted.
            conversation = conversations.get(key)
            if conversation and conversation.is_paused and conversation.last_sort == entry.sort_key:
                yield PausedTurn(
                    conversation.agent_id,
                    conversation.id,
                    entry.turn_id,
                    entry.tools,
                    format_iso_time(storage_keys.parse_start_ns(entry.sort_key)),
                    bool(conversation.forked_from),
                )
