"""Encodes a conversation's turns as JSON."""

from collections.abc import Iterable, Iterator
from itertools import count

from turnlog.guardrails import Scrubber
from turnlog.services.common import storage_keys
from turnlog.services.redaction.turns import iter_exported_json
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.details import iter_turn_batches
from turnlog.services.turn_store.reader import iter_loaded_turns

_TURNS_PER_BATCH = 50


def iter_turns_json(
    reader: ConversationReader, first_index: int, scrubber: Scrubber | None
) -> Iterator[Iterable[bytes]]:
    """Yield each turn's JSON as an iterable of chunks, oldest first."""
    context, indexes = reader.context, count(first_index)
    key_range = storage_keys.get_rows_range(context.tenant, reader.conversation.id)
    for turns in iter_turn_batches(context, key_range, _TURNS_PER_BATCH):
        for turn in iter_loaded_turns(context, turns):
            yield iter_exported_json(reader, turn, next(indexes), scrubber)
