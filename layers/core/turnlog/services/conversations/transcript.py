"""A conversation's user and assistant messages, without steps."""

import operator
from collections.abc import Iterator
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from turnlog.guardrails import Scrubber
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.pagination import Count, CursorCodec, PageRequest, RowSortKey
from turnlog.services.conversations.pagination import (
    PageStart,
    find_sort_key_at,
    find_start_sort_key,
    get_row_range,
)
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.redaction.turns import read_exchange
from turnlog.services.turn_store.conversation_ids import is_random_id
from turnlog.services.turn_store.conversation_reader import ConversationReader, find_conversation
from turnlog.services.turn_store.details import get_sort_key, walk_turns
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.services.turn_store.records import Conversation
from turnlog.storage.table import KeyRange
from turnlog.traces.models import AgentSettings

Speaker = Literal["user", "assistant"]

_TURNS_PER_BATCH = 16


class TranscriptMessage(Struct):
    turn_index: int
    role: Speaker
    text: str
    created_at: str
    copied: bool  # inherited from the fork's source conversation


class Transcript(Struct):
    messages: list[TranscriptMessage]
    next_cursor: str | None
    previous_cursor: str | None


class _MessageCursor(Struct, array_like=True):
    part_index: Count  # a fork has one part per source conversation, then a part for its own turns
    sort_key: RowSortKey
    role: Speaker
    is_descending: bool = False

    def get_order_key(self) -> tuple[int, str, bool]:
        return self.part_index, self.sort_key, self.role == "assistant"


class _TranscriptPart(Struct):
    index: int
    reader: ConversationReader
    end_sort_key: str  # exclusive end of a source's copied turns; empty for the conversation itself


_MessageIterator = Iterator[tuple[_MessageCursor, TranscriptMessage]]


def get_transcript(
    context: Context, conversation_id: str, page: PageRequest, start: PageStart
) -> Transcript:
    conversation = find_conversation(context, conversation_id)
    parts, scrubber = (
        _load_parts(context, conversation),
        load_conversation_scrubber(context, conversation),
    )
    cursors = CursorCodec(_MessageCursor, "transcript", conversation_id, start.reverse)
    position = cursors.decode(page)
    origin = position or _find_start_position(parts, start)
    is_descending = origin.is_descending if origin else start.reverse
    entries = _walk_messages(
        parts, scrubber, origin, is_descending=is_descending, inclusive=not position
    )
    page_entries = list(islice(entries, page.limit + 1))
    forward_cursor = backward_cursor = None
    if len(page_entries) > page.limit:
        page_entries.pop()
        forward_cursor = cursors.encode(replace(page_entries[-1][0], is_descending=is_descending))
    if origin:
        boundary = replace(
            page_entries[0][0] if page_entries else origin, is_descending=not is_descending
        )
        if position or any(
            _walk_messages(parts, scrubber, boundary, is_descending=boundary.is_descending)
        ):
            backward_cursor = cursors.encode(boundary)
    messages = [message for _, message in page_entries]
    if is_descending == start.reverse:
        return Transcript(messages, forward_cursor, backward_cursor)
    return Transcript(messages[::-1], backward_cursor, forward_cursor)


def iter_messages(
    context: Context, conversation: Conversation, scrubber: Scrubber | None
) -> Iterator[TranscriptMessage]:
    return (
        message for _, message in _walk_messages(_load_parts(context, conversation), scrubber, None)
    )


def iter_located_messages(
    context: Context, conversation: Conversation
) -> Iterator[tuple[str, str, TranscriptMessage]]:
    """Yield (conversation id, turn sort key, message) for each message, unscrubbed."""
    parts = _load_parts(context, conversation)
    conversation_ids = {part.index: part.reader.conversation.id for part in parts}
    return (
        (conversation_ids[position.part_index], position.sort_key, message)
        for position, message in _walk_messages(parts, None, None)
    )


def _load_parts(context: Context, conversation: Conversation) -> list[_TranscriptPart]:
    keys = [
        storage_keys.get_conversation_key(context.tenant, source_id)
        for source_id, _ in conversation.inherited
    ]
    sources = context.store.get_many(keys, Conversation)
    lineage = [*map(sources.get, keys), conversation]
    bounds = [*(end_sort_key for _, end_sort_key in conversation.inherited), ""]
    return [
        _TranscriptPart(
            part_index, ConversationReader(context, source, AgentSettings()), end_sort_key
        )
        for part_index, (source, end_sort_key) in enumerate(zip(lineage, bounds, strict=True))
        if source
    ]


def _find_start_position(parts: list[_TranscriptPart], start: PageStart) -> _MessageCursor | None:
    part, index = parts[-1], start.index
    if index is None:
        sort_key = find_start_sort_key(part.reader, start)
    else:
        sort_key = None
        for part in reversed(parts):
            first_index = part.reader.conversation.inherited_turns
            if (index >= first_index or part is parts[0]) and (
                sort_key := find_sort_key_at(part.reader, index)
            ):
                break
            index = min(index, first_index - 1)
    role: Speaker = "assistant" if start.reverse else "user"
    return _MessageCursor(part.index, sort_key, role, start.reverse) if sort_key else None


def _walk_messages(
    parts: list[_TranscriptPart],
    scrubber: Scrubber | None,
    origin: _MessageCursor | None,
    *,
    is_descending: bool = False,
    inclusive: bool = False,
) -> _MessageIterator:
    """Yield the messages after `origin`, or before it if `is_descending`, nearest first."""
    precedes = operator.gt if is_descending else operator.lt
    for part in reversed(parts) if is_descending else parts:
        if origin and precedes(part.index, origin.part_index):
            continue
        sort_key = origin.sort_key if origin and origin.part_index == part.index else ""
        key_range = get_row_range(
            part.reader, *(("", sort_key) if is_descending else (sort_key, ""))
        )
        if part.end_sort_key:
            key_range = replace(key_range, before=min(key_range.before, part.end_sort_key))
        if key_range.after >= key_range.before:
            continue
        if is_descending:
            entries = _iter_newest_first(part, key_range, scrubber)
        else:
            starts_at_first_turn = not sort_key and part.reader.has_all_turns
            index = part.reader.conversation.inherited_turns if starts_at_first_turn else None
            entries = _iter_oldest_first(part, key_range, scrubber, index)
        for position, message in entries:
            is_origin = origin is not None and origin.get_order_key() == position.get_order_key()
            if (
                not origin
                or precedes(origin.get_order_key(), position.get_order_key())
                or (inclusive and is_origin)
            ):
                yield position, message


def _iter_oldest_first(
    part: _TranscriptPart, key_range: KeyRange, scrubber: Scrubber | None, index: int | None
) -> _MessageIterator:
    """Yield the messages in `key_range`. `index` is its first turn's index, if known."""
    reader, is_copied = part.reader, bool(part.end_sort_key)
    for turn in walk_turns(reader.context, key_range):
        sort_key = get_sort_key(turn)
        if index is None:
            index = reader.get_turn_index(sort_key)
        if not _is_user_unconfirmed(turn, reader.conversation):
            question, answer, created_at = read_exchange(reader, turn, scrubber)
            texts_by_role: dict[Speaker, str | None] = {"user": question, "assistant": answer}
            for role, text in texts_by_role.items():
                if text:
                    message = TranscriptMessage(index, role, text, created_at, is_copied)
                    yield _MessageCursor(part.index, sort_key, role), message
        index += 1


def _iter_newest_first(
    part: _TranscriptPart, key_range: KeyRange, scrubber: Scrubber | None
) -> _MessageIterator:
    reader = part.reader
    sort_keys = (
        sort_key for sort_key, _ in reader.context.store.iter_range(key_range, 100, descending=True)
    )
    # The first batch is small, because an existence check needs only one earlier message.
    index, batch_size = None, 2
    while group := list(islice(sort_keys, batch_size)):
        index = reader.get_turn_index(group[-1]) if index is None else index - len(group)
        key_range = get_row_range(reader, group[-1], group[0])
        yield from reversed(list(_iter_oldest_first(part, key_range, scrubber, index)))
        batch_size = _TURNS_PER_BATCH


def _is_user_unconfirmed(turn: StoredTurn, conversation: Conversation) -> bool:
    """Return whether `turn` is a running turn of a non-owner agent that has no user id yet.

    A later span may still assign the turn to a different user.
    """
    if turn.manifest.has_ended or turn.manifest.pinned_conversation_id:
        return False
    if not conversation.user_id and is_random_id(conversation.id):
        return False
    summary = turn.summarize_spans(turn.load_span_summaries().values())[1]
    return not summary.user_id and summary.row.agent_id != conversation.owner_id
