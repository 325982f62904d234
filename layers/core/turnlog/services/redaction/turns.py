"""Builds scrubbed turns, rows and spans for exports and for roles without debug access."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from turnlog.guardrails import Part, Scrubber
from turnlog.guardrails.otlp_spans import SpanRemoval, review_spans
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.redaction.turn_scans import load_scan, load_scrubbed_spans
from turnlog.services.turn_store.conversation_reader import ConversationReader, find_conversation
from turnlog.services.turn_store.details import (
    build_turn,
    find_turn,
    iter_turn_json,
    locate_turn,
    read_turn,
)
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.services.turn_store.records import Conversation
from turnlog.traces.analysis.history import TurnSpans
from turnlog.traces.analysis.span_summary import summarise_span
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.formats.export_json import ExportedConversation
from turnlog.traces.models import Row, Turn
from turnlog.traces.otlp.span import Span

_LABEL_FIELDS = ("user_id", "release", "environment", "prompt_version", "tags", "metadata")


class Redactions(Struct):
    """The turn with each redaction marked `[redacted: rule]`, and the list of redactions."""

    turn: Turn
    removals: list[SpanRemoval]


def build_scrubbed_turn(
    reader: ConversationReader, turn: StoredTurn, index: int, scrubber: Scrubber
) -> Turn:
    """Build the API view of `turn`, scrubbed with `scrubber`."""
    turn_view = build_turn(reader, turn, index, load_scrubbed_spans(turn, scrubber))
    scrub_manifest_fields(turn_view, turn, scrubber)
    return turn_view


def iter_exported_json(
    reader: ConversationReader, turn: StoredTurn, index: int, scrubber: Scrubber | None
) -> Iterator[bytes]:
    """Encode `turn` with full histories, scrubbed unless `scrubber` is None."""
    if scrubber is None:
        return iter_turn_json(reader, turn, index)
    content = load_scrubbed_spans(turn, scrubber)
    return iter_turn_json(
        reader, turn, index, content, lambda row: scrub_manifest_fields(row, turn, scrubber)
    )


def scrub_manifest_fields(row: Row, turn: StoredTurn, scrubber: Scrubber) -> None:
    """Scrub the fields of `row` that are derived from `turn.manifest` instead of from spans."""
    row.conversation_id = scrub_id(row.conversation_id, scrubber)
    if turn.manifest.what_if.request:
        row.user_message = scrubber.scrub(row.user_message)
    if turn.manifest.session.context:
        _scrub_labels(row, scrubber)


def read_exchange(
    reader: ConversationReader, turn: StoredTurn, scrubber: Scrubber | None
) -> tuple[str | None, str | None, str]:
    """Return the user message, the assistant response and the creation time of `turn`."""
    if scrubber and (scan := load_scan(reader.context, turn)):
        return scrubber.scrub(scan.message), scrubber.scrub(scan.answer), scan.row.created_at
    content = load_scrubbed_spans(turn, scrubber) if scrubber else None
    detail, row = read_turn(reader, turn, 0, content.get_delta_spans() if content else None)
    message, answer = detail.get_transcript_exchange(row)
    if scrubber and turn.manifest.what_if.request:
        message = scrubber.scrub(message)
    return message, answer, row.created_at


def load_scrubbers(context: Context, rows: Iterable[Row]) -> dict[str, Scrubber]:
    """Return a scrubber for each conversation in `rows`, by conversation id."""
    return {
        conversation_id: load_conversation_scrubber(
            context, find_conversation(context, conversation_id)
        )
        for conversation_id in {row.conversation_id for row in rows}
    }


def scrub_rows(
    context: Context, rows: list[Row], scrubbers: dict[str, Scrubber] | None = None
) -> None:
    """Scrub `rows` in place.

    Each row is rebuilt from its spans, because a secret may be undetectable in a preview alone.
    """
    scrubbers = scrubbers or load_scrubbers(context, rows)
    for row in rows:
        scrubber = scrubbers[row.conversation_id]
        turn = find_turn(context, row.conversation_id, row.id)
        if scrubbed_row := _build_scrubbed_row(context, turn, scrubber):
            row.user_message = scrubber.scrub(scrubbed_row.user_message)
            row.model, row.agent_id = scrubbed_row.model, scrubbed_row.agent_id
            row.unpriced_models = scrubber.scrub(row.unpriced_models, Part.IDENTIFIER)
            for name in (*_LABEL_FIELDS, "answer_preview"):
                setattr(row, name, getattr(scrubbed_row, name))
        if turn.manifest.session.context:
            _scrub_labels(row, scrubber)


def _build_scrubbed_row(context: Context, turn: StoredTurn, scrubber: Scrubber) -> Row | None:
    """Return the scrubbed row of `turn`, or None if the stored row needs no scrubbing."""
    # A truncated preview may contain part of a secret that is detected only in another turn.
    if (scan := load_scan(context, turn)) and all(
        scrubber.scrub(text) == text for text in (scan.message, scan.answer)
    ):
        row = msgspec.convert(scan.row, Row, from_attributes=True)
        _scrub_labels(row, scrubber)
        return row
    content = load_scrubbed_spans(turn, scrubber)
    if content is None and not turn.manifest.what_if.request:
        return None
    spans = (content or turn.load_spans()).get_delta_spans()
    turn.clear_span_cache()
    return turn.summarize_spans(summarise_span(SpanReader(span)) for span in spans)[1].row


def _scrub_labels(row: Row, scrubber: Scrubber) -> None:
    """Scrub the labels of `row`, which a turn inherits from its session's spans."""
    for name in _LABEL_FIELDS:
        setattr(row, name, scrubber.scrub(getattr(row, name)))


def scrub_id(identifier: str, scrubber: Scrubber | None, part: Part = Part.IDENTIFIER) -> str:
    """Return `identifier`, or a stable pseudonym if it is a secret or personal data."""
    if scrubber is None or scrubber.scrub(identifier, part) == identifier:
        return identifier
    return storage_keys.build_pseudonym(identifier)


def build_exported_conversation(
    conversation: Conversation, scrubber: Scrubber | None
) -> ExportedConversation:
    user_id, source_id = conversation.user_id, conversation.forked_from
    return ExportedConversation(
        scrub_id(conversation.id, scrubber),
        scrub_id(conversation.agent_id, scrubber),
        user_id and scrub_id(user_id, scrubber, Part.PAYLOAD),
        source_id and scrub_id(source_id, scrubber),
    )


def review_redactions(context: Context, conversation_id: str, turn_id: str) -> Redactions:
    reader, turn, index = locate_turn(context, conversation_id, turn_id)
    scrubber, delta_spans = (
        load_conversation_scrubber(context, reader.conversation),
        turn.get_delta_spans(),
    )
    marked_spans, removals = review_spans(scrubber, delta_spans)
    return Redactions(build_turn(reader, turn, index, TurnSpans(marked_spans, [], {})), removals)


def iter_exported_spans(turn: StoredTurn, scrubber: Scrubber | None) -> Iterator[Span]:
    content = load_scrubbed_spans(turn, scrubber) if scrubber else None
    return (content or turn.load_spans()).iter_full_spans()
