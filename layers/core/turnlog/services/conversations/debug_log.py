"""Lists a conversation's turns, with pagination."""

import math
from bisect import bisect_left, bisect_right
from typing import Literal

from msgspec import Struct

from turnlog.services.common import storage_keys
from turnlog.services.common.pagination import Count, CursorCodec, PageRequest, RowSortKey
from turnlog.services.conversations.pagination import PageStart, find_start_sort_key, get_row_range
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.traces.models import Row

SortOrder = Literal["cost_cents", "latency_ms", "tokens_used"]


class DebugLog(Struct):
    turns: list[Row]
    total: int
    next_cursor: str | None
    previous_cursor: str | None


class _TimeCursor(Struct, array_like=True):
    sort_key: RowSortKey
    boundary_index: Count  # index of the first turn after the page boundary
    turn_count: Count  # if it has changed, a turn may have been inserted before the cursor
    is_descending: bool = False


class _MetricCursor(Struct, array_like=True):
    metric: float
    tiebreaker: int
    is_backward: bool = False


def list_turns(
    reader: ConversationReader, page: PageRequest, order: SortOrder | None, start: PageStart
) -> DebugLog:
    return (
        _list_by_metric(reader, page, order, start) if order else _list_by_time(reader, page, start)
    )


def _list_by_time(reader: ConversationReader, page: PageRequest, start: PageStart) -> DebugLog:
    context, conversation = reader.context, reader.conversation
    cursors = CursorCodec(_TimeCursor, "debug-log", conversation.id, start.reverse)
    position = cursors.decode(page)
    is_descending = position.is_descending if position else start.reverse
    if position:
        bound = position.sort_key
        bounds = ("", bound) if is_descending else (bound, "")
        key_range = storage_keys.get_rows_range(context.tenant, conversation.id, *bounds)
    else:
        bound = find_start_sort_key(reader, start) or ""
        key_range = (
            get_row_range(reader, last_key=bound)
            if is_descending
            else get_row_range(reader, first_key=bound)
        )
    entries = context.store.query(key_range, page.limit + 1, descending=is_descending)
    has_more, entries = len(entries) > page.limit, entries[: page.limit]
    total = reader.count_turns()
    if not entries:
        return DebugLog([], total, None, None)
    if is_descending:
        entries.reverse()
    if not bound and not is_descending:
        index = reader.get_first_index(total)
    elif position and position.turn_count == conversation.turns_ever and reader.has_all_turns:
        index = position.boundary_index - (len(entries) if is_descending else 0)
    else:
        index = reader.get_turn_index(entries[0][0])
    end_index, older_cursor, newer_cursor = index + len(entries), None, None
    if has_more if is_descending else index > reader.get_first_index(total):
        older_cursor = cursors.encode(
            _TimeCursor(entries[0][0], index, conversation.turns_ever, True)
        )
    if end_index < reader.get_first_index(0) if is_descending else has_more:
        newer_cursor = cursors.encode(
            _TimeCursor(entries[-1][0], end_index, conversation.turns_ever)
        )
    turns = reader.read_rows(entries, index)
    if start.reverse:
        return DebugLog(turns[::-1], total, older_cursor, newer_cursor)
    return DebugLog(turns, total, newer_cursor, older_cursor)


def _list_by_metric(
    reader: ConversationReader, page: PageRequest, order: SortOrder, start: PageStart
) -> DebugLog:
    sign = 1 if start.reverse else -1

    def get_rank(row: Row) -> tuple[float, int]:
        metric = row.get_billed_cents() if order == "cost_cents" else getattr(row, order)
        return (math.inf if metric is None else sign * metric), -sign * row.turn_index

    cursors = CursorCodec(_MetricCursor, "debug-log", reader.conversation.id, order, start.reverse)
    position = cursors.decode(page)
    ranked = sorted(reader.load_all_rows()[0], key=get_rank)
    if position and position.is_backward:
        end_index = bisect_left(ranked, (position.metric, position.tiebreaker), key=get_rank)
        start_index = max(0, end_index - page.limit)
    else:
        start_index = 0
        if position:
            start_index = bisect_right(ranked, (position.metric, position.tiebreaker), key=get_rank)
        elif sort_key := find_start_sort_key(reader, start):
            index = reader.get_turn_index(sort_key)
            start_index = next((n for n, row in enumerate(ranked) if row.turn_index == index), 0)
        end_index = start_index + page.limit
    turns = ranked[start_index:end_index]
    return DebugLog(
        turns,
        len(ranked),
        cursors.encode(_MetricCursor(*get_rank(turns[-1])))
        if turns and end_index < len(ranked)
        else None,
        cursors.encode(_MetricCursor(*get_rank(turns[0]), True)) if turns and start_index else None,
    )
