"""The start position and direction of a list of a conversation's turns."""

from itertools import islice

from msgspec import Struct

from turnlog.errors import InvalidInputError
from turnlog.services.common import storage_keys
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.details import find_turn, get_sort_key
from turnlog.storage.table import KeyRange


class PageStart(Struct, frozen=True):
    """The first turn of a page, by `index` or `turn_id`.

    If both are None, the page starts at the first turn of the list.
    """

    index: int | None = None
    turn_id: str | None = None
    reverse: bool = False

    def __post_init__(self) -> None:
        if self.index is not None and self.turn_id is not None:
            raise InvalidInputError("start_id: cannot be combined with start.")


def find_start_sort_key(reader: ConversationReader, start: PageStart) -> str | None:
    """Return the sort key of the turn that `start` identifies, if any."""
    if start.turn_id is not None:
        return get_sort_key(find_turn(reader.context, reader.conversation.id, start.turn_id))
    return None if start.index is None else find_sort_key_at(reader, start.index)


def find_sort_key_at(reader: ConversationReader, index: int) -> str | None:
    """Return the sort key of the turn nearest to `index`, counting rows from the nearer end."""
    total = reader.count_turns()
    earlier_count = max(0, min(index - reader.get_first_index(total), total - 1))
    later_count = max(0, total - 1 - earlier_count)
    skip_count = min(earlier_count, later_count)
    entries = reader.context.store.iter_range(
        storage_keys.get_rows_range(reader.context.tenant, reader.conversation.id),
        min(skip_count + 1, 2000),
        descending=later_count < earlier_count,
    )
    return next((sort_key for sort_key, _ in islice(entries, skip_count, None)), None)


def get_row_range(reader: ConversationReader, first_key: str = "", last_key: str = "") -> KeyRange:
    """Return the inclusive range from `first_key` to `last_key`. An empty key is unbounded."""
    after, before = storage_keys.get_preceding_sort_key(first_key), last_key and f"{last_key}0"
    return storage_keys.get_rows_range(reader.context.tenant, reader.conversation.id, after, before)
