"""Splits scrubbed turns into the items from which a destination's batches are packed."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from turnlog.guardrails import Scrubber
from turnlog.guardrails.otlp_spans import scrub_spans
from turnlog.services.common import storage_keys
from turnlog.services.redaction.turn_scans import is_known_clean
from turnlog.services.redaction.turns import build_scrubbed_turn, iter_exported_json, scrub_id
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.details import get_sort_key
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.traces.formats import export_json
from turnlog.traces.formats.vendor_attributes import add_vendor_attributes
from turnlog.traces.otlp import protobuf


class Position(Struct, array_like=True, frozen=True):
    """A checkpoint: the rows before `sort`, and the first `spans` spans of that row, are sent.

    Do not rename the class or its fields: its repr is hashed into the batch ids that receivers use
    for deduplication.
    """

    sort: str = ""
    spans: int = 0
    # The end of a scheduled delivery. Later spans of the turn belong to a later delivery.
    last_span: int | None = None


class BatchItem(Struct, gc=False):
    data: bytes
    end_cursor: Position
    span_count: int
    ends_turn: bool
    name: str


class Batch(Struct):
    id: str  # stable across retries
    body: bytes
    end_cursor: Position
    span_count: int
    turn_count: int
    path: tuple[str, ...]  # agent, conversation and last turn id, for an archive
    conversation_id: str | None = None  # unscrubbed; must not be sent

    @classmethod
    def from_body(cls, batch_id: str, body: bytes) -> Batch:
        """Return a batch without turns, for a test request or an alert."""
        return cls(batch_id, body, Position(), 0, 0, ("test",))


def iter_span_items(
    reader: ConversationReader, turns: Iterable[StoredTurn], scrubber: Scrubber, cursor: Position
) -> Iterator[BatchItem]:
    conversation_id = scrub_id(reader.conversation.id, scrubber)
    for turn in turns:
        sort_key = get_sort_key(turn)
        turn_spans = turn.load_batch_spans(turn.load_batches())
        # A cached scan result covers only the latest version of each span.
        if turn.manifest.span_count != turn.manifest.step_count or not is_known_clean(
            turn, scrubber
        ):
            turn_spans = turn_spans.with_parts(scrub_spans(scrubber, turn_spans.list_parts()))
        sent_count = (
            cursor.spans
            if cursor.sort and storage_keys.parse_trace_id(cursor.sort) == turn.trace_id
            else 0
        )
        # Other tracing back ends ignore later versions of a span, so unended spans are not sent.
        latest = {
            span.id: n for n, span in enumerate(turn_spans.stripped_spans[: cursor.last_span])
        }
        unsent_indexes = [
            n
            for span_id, n in sorted(latest.items(), key=lambda item: item[1])
            if n >= sent_count
            and turn_spans.stripped_spans[n].end_ns
            and span_id not in turn.manifest.session.moved_span_ids
        ]
        steps = turn.load_span_summaries().values()
        spans = add_vendor_attributes(
            turn_spans.select_spans(unsent_indexes).iter_full_spans(), steps, conversation_id
        )
        for position, span in zip(unsent_indexes, spans, strict=True):
            end_cursor = Position(sort_key, position + 1, cursor.last_span)
            yield BatchItem(
                protobuf.encode_request([span]), end_cursor, 1, position == unsent_indexes[-1], ""
            )


def iter_turn_items(
    reader: ConversationReader,
    turns: Iterable[StoredTurn],
    scrubber: Scrubber,
    cursor: Position,
    max_full_turn_bytes: int,
) -> Iterator[BatchItem]:
    index = None
    for turn in turns:
        end_cursor = Position(get_sort_key(turn), turn.manifest.span_count, cursor.last_span)
        index = reader.get_turn_index(end_cursor.sort) if index is None else index + 1
        if end_cursor != cursor:
            data = bytearray()
            for part in iter_exported_json(reader, turn, index, scrubber):
                data += part
                if len(data) > max_full_turn_bytes and turn.is_long:
                    data[:] = export_json.encode(build_scrubbed_turn(reader, turn, index, scrubber))
                    break
            yield BatchItem(
                bytes(data), end_cursor, turn.manifest.step_count, True, turn.trace_id.hex()
            )
