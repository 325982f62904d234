"""Loads turns with their steps and payloads."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched, chain

import msgspec

from turnlog import ids
from turnlog.errors import NotFound
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store.conversation_reader import ConversationReader, decode_facts
from turnlog.services.turn_store.reader import (
    StoredTurn,
    iter_loaded_turns,
    load_turns,
    load_turns_following_merges,
)
from turnlog.services.turn_store.records import StoredRow
from turnlog.storage.store import unpack
from turnlog.storage.table import KeyRange
from turnlog.traces.analysis.history import TurnSpans
from turnlog.traces.analysis.interrupts import list_paused_calls, resolve_paused_calls
from turnlog.traces.analysis.span_summary import RULES_VERSION, summarise_span
from turnlog.traces.analysis.status import compute_outcome
from turnlog.traces.analysis.turn_detail import TurnDetailBuilder
from turnlog.traces.analysis.turn_summary import TurnAnalysis
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.models import Row, Turn
from turnlog.traces.otlp.span import Span

_MAX_TURNS_PER_READ = 20
# This byte cannot occur in JSON, so it can mark the position of the steps.
_STEPS_PLACEHOLDER = msgspec.Raw(b"\0")

_encode = msgspec.json.Encoder().encode


def find_turn(context: Context, conversation_id: str, turn_id: str) -> StoredTurn:
    for turn in load_turns_following_merges(
        context, ids.get_candidate_trace_ids(conversation_id, turn_id)
    ):
        location = turn.manifest.row_location
        if (
            location
            and location.conversation_id == conversation_id
            and storage_keys.is_row(location.sort_key)
        ):
            return turn
    raise NotFound("No such turn.")


def get_sort_key(turn: StoredTurn) -> str:
    assert turn.manifest.row_location
    return turn.manifest.row_location.sort_key


def locate_turn(
    context: Context, conversation_id: str, turn_id: str
) -> tuple[ConversationReader, StoredTurn, int]:
    """Return the conversation reader, turn and turn index for `turn_id`, without loading spans."""
    reader = ConversationReader.load(context, conversation_id)
    turn = find_turn(context, conversation_id, turn_id)
    return reader, turn, reader.get_turn_index(get_sort_key(turn))


def get_turn(context: Context, conversation_id: str, turn_id: str) -> Turn:
    return build_turn(*locate_turn(context, conversation_id, turn_id))


def build_turn(
    reader: ConversationReader, turn: StoredTurn, index: int, content: TurnSpans | None = None
) -> Turn:
    """Build the API view of `turn`. A long run's steps omit repeated history and are `abridged`.

    `content`, if given, is a scrubbed replacement for the stored spans.
    """
    return _build_delta_turn(reader, turn, index, content)[0]


def iter_turn_json(
    reader: ConversationReader,
    turn: StoredTurn,
    index: int,
    content: TurnSpans | None = None,
    update_row: Callable[[Row], None] | None = None,
) -> Iterator[bytes]:
    """Yield the JSON of `turn` with full histories, one step at a time.

    `update_row`, if given, can modify the row fields before encoding.
    """
    turn_view, detail, spans = _build_delta_turn(reader, turn, index, content)
    if update_row:
        update_row(turn_view)
    if not spans.histories:
        return iter([_encode(turn_view)])
    steps, positions = (
        turn_view.steps,
        {span.id.hex(): n for n, span in enumerate(spans.stripped_spans)},
    )
    turn_view.steps = [_STEPS_PLACEHOLDER]  # type: ignore[list-item]
    prefix, _, suffix = _encode(turn_view).partition(bytes(_STEPS_PLACEHOLDER))
    full_spans = spans.select_spans([positions[step.id] for step in steps]).iter_full_spans()
    encoded = (
        b"," * (number > 0) + _encode(detail.build_uncached_step(SpanReader(span)))
        for number, span in enumerate(full_spans)
    )
    return chain([prefix], encoded, [suffix])


def _build_delta_turn(
    reader: ConversationReader, turn: StoredTurn, index: int, content: TurnSpans | None
) -> tuple[Turn, TurnDetailBuilder, TurnSpans]:
    spans = content or turn.load_spans()
    detail, row = _build_detail(
        reader, turn, index, spans.get_delta_spans(), is_stored=content is None
    )
    turn_view = detail.build_turn(row, steps_truncated=turn.manifest.is_truncated)
    if spans.histories:
        abridged_ids = {
            s.id.hex()
            for s, histories in zip(spans.stripped_spans, spans.histories, strict=True)
            if histories
        }
        for step in turn_view.steps:
            step.abridged = step.id in abridged_ids
    return turn_view, detail, spans


def read_turn(
    reader: ConversationReader, turn: StoredTurn, index: int, spans: Sequence[Span] | None = None
) -> tuple[TurnDetailBuilder, Row]:
    """Return the detail and row of `turn`, from its delta spans or the scrubbed `spans`."""
    delta_spans = turn.get_delta_spans() if spans is None else spans
    return _build_detail(reader, turn, index, delta_spans, is_stored=spans is None)


def _build_detail(
    reader: ConversationReader,
    turn: StoredTurn,
    index: int,
    spans: Sequence[Span],
    *,
    is_stored: bool,
) -> tuple[TurnDetailBuilder, Row]:
    readers = [SpanReader(span) for span in spans]
    replacement_spans = None if is_stored and not turn.has_lost_spans else readers
    analysis, row = analyze_turn(reader, turn, index, replacement_spans)
    if list_paused_calls(analysis.calls) and compute_outcome(analysis.tree).interrupted:
        _resolve_from_next_turn(reader, turn, analysis)
    return TurnDetailBuilder(analysis, readers, reader.settings), row


def _resolve_from_next_turn(
    reader: ConversationReader, turn: StoredTurn, analysis: TurnAnalysis
) -> None:
    """Resolve the paused calls in `analysis` from the turn after `turn`, if that turn exists."""
    context = reader.context
    later_rows = storage_keys.get_rows_range(
        context.tenant, reader.conversation.id, get_sort_key(turn)
    )
    trace_ids = [
        storage_keys.parse_trace_id(sort_key) for sort_key, _ in context.store.query(later_rows, 1)
    ]
    for next_turn in load_turns(context, trace_ids):
        next_analysis = next_turn.analyze_spans(next_turn.load_span_summaries().values())
        resolve_paused_calls(analysis.calls, next_analysis.tree, next_analysis.calls)


def analyze_turn(
    reader: ConversationReader,
    turn: StoredTurn,
    index: int,
    replacement_spans: Sequence[SpanReader] | None = None,
) -> tuple[TurnAnalysis, Row]:
    """Analyze the stored span summaries of `turn`, or `replacement_spans` if given."""
    span_summaries = (
        turn.load_span_summaries().values()
        if replacement_spans is None
        else map(summarise_span, replacement_spans)
    )
    if cached_row := turn.cached_row if replacement_spans is None else None:
        analysis, row, facts = (
            turn.analyze_spans(span_summaries),
            cached_row.to_row(),
            decode_facts(cached_row.facts),
        )
    else:
        analysis, summary = turn.summarize_spans(span_summaries)
        row, facts = summary.row, summary.facts
    row.conversation_id, row.turn_index = reader.conversation.id, index
    reader.update_status_and_cost(row, facts, get_sort_key(turn), turn.manifest.idle_since)
    return analysis, row


def walk_turns(context: Context, key_range: KeyRange) -> Iterator[StoredTurn]:
    """Yield the turns in `key_range` with their spans loaded, with bounded memory use."""
    for turns in iter_turn_batches(context, key_range, _MAX_TURNS_PER_READ):
        yield from iter_loaded_turns(context, turns)


def iter_turn_batches(
    context: Context, key_range: KeyRange, batch_size: int
) -> Iterator[list[StoredTurn]]:
    """Yield the turns in `key_range` in lists of `batch_size`, without loading spans."""
    entries = context.store.iter_range(key_range, 200)
    for batch in batched(entries, batch_size, strict=False):
        rows_by_trace_id = {
            storage_keys.parse_trace_id(sort_key): unpack(data, StoredRow)
            for sort_key, data in batch
        }
        turns = [
            turn
            for turn in load_turns(context, list(rows_by_trace_id))
            if turn.manifest.row_location
        ]
        for turn in turns:
            row, manifest = rows_by_trace_id[turn.trace_id], turn.manifest
            is_current = (row.rules_version, row.idle_since) == (RULES_VERSION, manifest.idle_since)
            turn.cached_row = row if manifest.span_count and is_current else None
        yield turns
