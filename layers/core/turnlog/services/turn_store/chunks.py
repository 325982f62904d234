"""Chunk encodings. A long turn stores each message and each long text only once.

A regular chunk is an OTLP request. A long turn has `DeduplicatedChunk`s, each compressed with the
preceding chunks as a dictionary.
"""

import hashlib
from collections.abc import Sequence
from functools import cache

import msgspec
from msgspec import Struct

from turnlog.services.turn_store.records import SpanBatch
from turnlog.traces.analysis.history import History, extract_history, to_ranges
from turnlog.traces.analysis.span_summary import SpanSummary
from turnlog.traces.otlp import protobuf
from turnlog.traces.otlp.span import Span

HASH_BYTES = 12
OTHER_TEXTS_SERIES = ""  # the series of the long texts that are not messages

# Below these thresholds, deduplication costs more time than it saves.
LONG_TURN_STEPS = 9
_MIN_SPAN_BYTES = 2000
_MIN_EARLY_SPAN_BYTES = 6000
_MIN_TEXT_LENGTH = 300
_MAX_CHAIN_DEPTH = 32
_MAX_CHAINED_CHUNK_BYTES = 32 * 1024  # a larger chunk may be in S3, which is slow to read
_KINDS_WITH_HISTORY = ("model", "agent", "other")


class DeduplicatedChunk(Struct, array_like=True, gc=False):
    """Spans whose texts are replaced by numbers, assigned per turn in order of first use.

    Each history attribute has its own series of numbers, and all other texts share one.
    """

    # parts of an OTLP request without histories; an int references a text
    request: list[bytes | int]
    histories: list[list[History]]  # for each span
    texts: dict[str, list[bytes]]  # by series: the texts that first occur in this chunk


decode_deduplicated_chunk = msgspec.msgpack.Decoder(DeduplicatedChunk).decode


def get_next_chain_depth(previous_batches: Sequence[SpanBatch]) -> int:
    """Return the number of `previous_batches` to use as the next chunk's compression dictionary.

    Live runs send small chunks, which compress poorly in isolation. The chain depth is limited
    because a read loads the entire chain, and a missing chunk makes its successors unreadable.
    """
    last = previous_batches[-1] if previous_batches else None
    if (
        not last
        or not last.is_deduplicated
        or last.size_bytes > _MAX_CHAINED_CHUNK_BYTES
        or last.chain_depth >= _MAX_CHAIN_DEPTH
    ):
        return 0
    return last.chain_depth + 1


def should_deduplicate(spans: Sequence[Span], step_count: int) -> bool:
    max_span_bytes = max(len(span.encoded) for span in spans)
    if step_count >= LONG_TURN_STEPS:
        return max_span_bytes > _MIN_SPAN_BYTES
    # The length of a live run is unknown during its first steps.
    return max_span_bytes > _MIN_EARLY_SPAN_BYTES and all(span.parent_id for span in spans)


def deduplicate_spans(
    incoming: Sequence[tuple[Span, SpanSummary]], previous_batches: Sequence[SpanBatch]
) -> tuple[DeduplicatedChunk, dict[str, bytes]]:
    """Return the chunk for `incoming`, and the hashes of the texts that it adds, by series."""
    chunk = DeduplicatedChunk([], [], {})

    @cache
    def get_numbers_by_hash(series: str) -> dict[bytes, int]:
        hashes = b"".join(batch.text_hashes.get(series, b"") for batch in previous_batches)
        return {
            hashes[n : n + HASH_BYTES]: n // HASH_BYTES for n in range(0, len(hashes), HASH_BYTES)
        }

    @cache
    def intern_text(series: str, text: bytes) -> int:
        numbers, digest = get_numbers_by_hash(series), _hash_text(text)
        if digest not in numbers:
            numbers[digest] = len(numbers)
            chunk.texts.setdefault(series, []).append(text)
        return numbers[digest]

    spans = []
    for span, step in incoming:
        stripped_span, extracted = (
            extract_history(span) if step.kind in _KINDS_WITH_HISTORY else (span, [])
        )
        spans.append(stripped_span)
        chunk.histories.append(
            [
                History(key, gap, to_ranges([intern_text(key, text) for text in texts]))
                for key, gap, texts in extracted
            ]
        )
    request, position = protobuf.encode_request(spans), 0
    for value in (value for span in spans for value in span.attributes.values()):
        if type(value) is str and len(value) >= _MIN_TEXT_LENGTH:
            text = value.encode()
            if (start := request.find(text, position)) >= 0:
                chunk.request += [request[position:start], intern_text(OTHER_TEXTS_SERIES, text)]
                position = start + len(text)
    chunk.request.append(request[position:])
    return chunk, {
        digest: b"".join(map(_hash_text, texts)) for digest, texts in chunk.texts.items()
    }


def _hash_text(text: bytes) -> bytes:
    return hashlib.sha256(text).digest()[:HASH_BYTES]
