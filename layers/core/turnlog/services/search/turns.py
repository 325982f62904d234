"""Searches the turns of an agent."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType, convert

from turnlog.errors import InvalidInputError
from turnlog.guardrails import Scrubber
from turnlog.services.analytics import score_sql
from turnlog.services.analytics.filters import Filters, parse_score_name
from turnlog.services.analytics.text_search import Field, SearchPhrase
from turnlog.services.analytics.turn_query import TurnSelection, query_index
from turnlog.services.analytics.turn_record import TEXT_FIELDS, extract_search_texts
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.pagination import CursorCodec, PageRequest
from turnlog.services.redaction.scores import scrub_score_values
from turnlog.services.redaction.turns import build_scrubbed_turn, load_scrubbers, scrub_rows
from turnlog.services.turn_store.conversation_reader import ConversationReader, load_agent_settings
from turnlog.services.turn_store.details import locate_turn
from turnlog.services.turn_store.records import Conversation
from turnlog.traces.models import Row

_SORT_COLUMNS = {
    "cost_cents": "cents",
    "latency_ms": "latency_ms",
    "tokens_used": "tokens_used",
}

_MISSING_SORT_VALUE = -1e308  # below every score, so that turns without a value sort last

Position = tuple[float, int, int]  # (sort value, start time, turn key)


class Sort(Struct, frozen=True):
    key: str | None = None  # one of `_SORT_COLUMNS`, or `score.NAME`; None for newest first
    order: Literal["asc", "desc"] = "desc"


class Match(Struct):
    """`start` and `end` are the offsets of the phrase in `text`."""

    field: Field
    text: str
    start: int
    end: int


class FoundTurn(Row, kw_only=True, gc=False):
    findings: list[str] = msgspec.field(default_factory=list)
    # For each score name: the latest value, or the label if there is no value.
    score_values: dict[str, float | str] = msgspec.field(default_factory=dict)
    # Set if `filters.text` is set. Null if scrubbing removed the phrase.
    match: Match | UnsetType | None = UNSET


class TurnPage(Struct):
    turns: list[FoundTurn]
    total: int
    next_cursor: str | None
    pending: int
    # Set if `filters.text` is set: the number of turns whose searchable text is truncated.
    partly_searched: int | UnsetType = UNSET


class SearchHit(Struct):
    """A turn that matched in the index."""

    position: Position
    record: int
    conversation_id: str
    trace_id: str
    findings: list[str]
    score_values: dict[str, float | str]
    match: Match | None = None


def search_turns(
    context: Context,
    agent_id: str,
    filters: Filters,
    page: PageRequest,
    sort: Sort | None = None,
    *,
    scrub: bool = False,
) -> TurnPage:
    """Return a page of matching turns: newest first, or in the order of `sort`."""
    cursors = CursorCodec[Position](Position, "search", agent_id, repr(filters), repr(sort))  # type: ignore[arg-type]
    after = cursors.decode(page)

    def run_query(selection: TurnSelection) -> tuple[list[SearchHit], int, int | UnsetType]:
        hits, total = find_hits(selection, sort, after, page.limit + 1)
        if not filters.text:
            return hits, total, UNSET
        _add_matches(selection, hits)
        return hits, total, selection.count_truncated_turns()

    (hits, total, partly_searched), pending = query_index(context, agent_id, filters, run_query)
    hits, cursor = cursors.paginate(page, ((hit.position, hit) for hit in hits))
    turns = []
    for hit, row in load_hit_rows(context, agent_id, hits):
        turns.append(turn := convert(row, FoundTurn, from_attributes=True))
        turn.findings, turn.match = hit.findings, hit.match if filters.text else UNSET
        turn.score_values = hit.score_values
    if scrub:
        scrubbers = load_scrubbers(context, turns)
        for turn in turns if filters.text else ():
            turn.match = _find_scrubbed_match(
                context, turn, filters, scrubbers[turn.conversation_id]
            )
        for turn in turns:
            turn.score_values = scrub_score_values(
                turn.score_values, scrubbers[turn.conversation_id]
            )
        scrub_rows(context, list(turns), scrubbers)
    return TurnPage(turns, total, cursor, pending, partly_searched)


def find_hits(
    selection: TurnSelection, sort: Sort | None, after: Position | None, limit: int
) -> tuple[list[SearchHit], int]:
    """Return up to `limit` hits that follow the position `after`, and the total count."""
    query, after_condition = selection.query, "true"
    if after:
        sort_value, start_ns, key = map(query.bind, after)
        after_condition = (
            f"(figure, start_ns, turn_key) < ({sort_value}::DOUBLE, "
            f"{start_ns}::BIGINT, {key}::BIGINT)"
        )
    # One pass counts and ranks narrow rows. Only the page's rows are then read in full.
    ((total, ranked),) = query.run(f"""
        SELECT count(*), max_by(
            (figure, start_ns, turn_key, record), (figure, start_ns, turn_key), {limit}
        ) FILTER ({after_condition})
        FROM (
            SELECT *, {_build_sort_sql(selection, sort or Sort())} AS figure
            FROM {selection.turns_sql})""")
    if not ranked:
        return [], total
    page_sql = f"""{selection.build_unfiltered_sql([entry[1] for entry in ranked])}
        WHERE record IN (SELECT
            unnest({query.bind_list((entry[3] for entry in ranked), "BIGINT")}))"""
    conversation_ids = [
        name for (name,) in query.run(f"SELECT DISTINCT conversation_id FROM {page_sql}")
    ]
    findings = selection.build_findings_sql(conversation_ids=conversation_ids)
    rows = query.run(f"""
        SELECT record, conversation_id, trace_id, {findings}, score_values, score_labels
        FROM {page_sql}""")
    details = {
        record: (conversation_id, trace_id, kinds, score_sql.merge_score_values(values, labels))
        for record, conversation_id, trace_id, kinds, values, labels in rows
    }
    return [
        SearchHit((sort_value, start_ns, key), record, *details[record])
        for sort_value, start_ns, key, record in ranked
    ], total


def _build_sort_sql(selection: TurnSelection, sort: Sort) -> str:
    """Return a numeric SQL expression whose descending order implements `sort`."""
    if sort.key is None:
        if sort.order == "asc":
            raise InvalidInputError("order: asc needs sort.")
        return "0::DOUBLE"
    if score_name := parse_score_name(sort.key):
        column = score_sql.build_value_sql(selection.query, score_name)
    elif sort.key in _SORT_COLUMNS:
        column = _SORT_COLUMNS[sort.key]
    else:
        raise InvalidInputError(f"sort: it is one of {', '.join(_SORT_COLUMNS)}, score.NAME.")
    sign = "0 - " if sort.order == "asc" else ""
    return f"coalesce({sign}{column}::DOUBLE, {_MISSING_SORT_VALUE})"


def load_hit_rows(
    context: Context, agent_id: str, hits: Sequence[SearchHit]
) -> list[tuple[SearchHit, Row]]:
    """Return the current row of each of `hits`, omitting turns that moved or were deleted."""
    tenant, store, settings = context.tenant, context.store, load_agent_settings(context, agent_id)
    keys = [
        (
            storage_keys.get_conversation_partition(tenant, hit.conversation_id),
            storage_keys.build_row_sort_key(hit.position[1], bytes.fromhex(hit.trace_id)),
        )
        for hit in hits
    ]
    stored = store.get_packed(keys)
    conversation_keys = list(
        {storage_keys.get_conversation_key(tenant, hit.conversation_id) for hit in hits}
    )
    readers = {
        conversation.id: ConversationReader(context, conversation, settings)
        for conversation in store.get_many(conversation_keys, Conversation).values()
        if conversation.exists
    }

    retained_hits = [
        (hit, key)
        for hit, key in zip(hits, keys, strict=True)
        if key in stored and hit.conversation_id in readers
    ]
    indexes = _get_turn_indexes(
        context, readers, [(h.conversation_id, key[1]) for h, key in retained_hits]
    )

    def build_row(item: tuple[SearchHit, tuple[str, str]]) -> tuple[SearchHit, Row]:
        hit, key = item
        return hit, readers[hit.conversation_id].read_rows(
            [(key[1], stored[key])], indexes[key[1]]
        )[0]

    return store.table.map_reads(build_row, retained_hits)


def _get_turn_indexes(
    context: Context, readers: dict[str, ConversationReader], rows: list[tuple[str, str]]
) -> dict[str, int]:
    """Return `turn_index` by sort key for `rows`, which are (conversation id, sort key) pairs.

    Each index is counted from the previous row, so a page reads a long conversation only once.
    """
    rows = sorted(set(rows))

    def count_offset(position: int) -> tuple[bool, int]:
        conversation_id, sort_key = rows[position]
        if position == 0 or rows[position - 1][0] != conversation_id:
            return False, readers[conversation_id].get_turn_index(sort_key)
        between = storage_keys.get_rows_range(
            context.tenant, conversation_id, rows[position - 1][1], sort_key
        )
        return True, context.store.count(between) + 1

    indexes, index = {}, 0
    offsets = context.store.table.map_reads(count_offset, range(len(rows)))
    for (_, sort_key), (is_relative, offset) in zip(rows, offsets, strict=True):
        indexes[sort_key] = index = index + offset if is_relative else offset
    return indexes


def _add_matches(selection: TurnSelection, hits: list[SearchHit]) -> None:
    query, phrase, fields = (
        selection.query,
        selection.phrase,
        selection.filters.fields or TEXT_FIELDS,
    )
    if not hits or not phrase:
        return
    columns = (f"{field}_text" for field in fields)
    texts = ", ".join(
        f"if({phrase.build_substring_sql(query, column)}, {column}, '')" for column in columns
    )
    records = query.bind_list((hit.record for hit in hits), "BIGINT")
    source = selection.build_text_sql([hit.position[1] for hit in hits])
    rows = query.run(
        f"SELECT record, {texts} FROM {source} WHERE record IN (SELECT unnest({records}))"
    )
    by_record = {
        record: dict(zip(fields, field_texts, strict=True)) for record, *field_texts in rows
    }
    for hit in hits:
        hit.match = _find_match(by_record[hit.record], selection.filters)


def _find_match(texts: dict[Field, str], filters: Filters) -> Match | None:
    phrase = SearchPhrase(filters.text or "")
    for field in filters.fields or TEXT_FIELDS:
        if excerpt := phrase.extract_excerpt(texts[field]):
            return Match(field, *excerpt)
    return None


def _find_scrubbed_match(
    context: Context, row: Row, filters: Filters, scrubber: Scrubber
) -> Match | None:
    rows, turn, index = locate_turn(context, row.conversation_id, row.id)
    texts = extract_search_texts(build_scrubbed_turn(rows, turn, index, scrubber))
    return _find_match({field: search_text.text for field, search_text in texts.items()}, filters)
