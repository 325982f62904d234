"""Deduplicates the chat history that each model call of a long run repeats.

A stripped span has had its history extracted. From stripped spans and one copy of each message,
this module restores full spans, byte for byte, or delta spans, with only their new messages.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from msgspec import Raw, Struct
from msgspec.structs import replace
from opentelemetry.proto.trace.v1 import trace_pb2

from turnlog.traces.conventions.registry import CONVENTIONS
from turnlog.traces.otlp.span import Span, SpanOrigin, read_span

# Replaces the messages of a JSON list. It is whitespace, so the JSON stays valid.
_MESSAGES_MARKER = b"\t\r\t\r\r\t"
_PLACEHOLDER_PREFIX = "turnlog.history."
_MIN_LIST_CHARACTERS = 1000
_MAX_LIST_DEPTH = 4
_TAIL_MESSAGE_COUNT = 3  # a delta span keeps its last messages, even if they are not new
_INPUT_MESSAGE_PREFIXES = tuple(
    p for c in CONVENTIONS for p, field in c.flattened.items() if field == "input_messages"
)
_INDEXED_KEY_PATTERN = re.compile(rf"(?:{'|'.join(map(re.escape, _INPUT_MESSAGE_PREFIXES))})\d+\.")
_MESSAGE_KEY_PATTERN = re.compile(rb'"(?:role|content|parts|type)"')

_decode_items = msgspec.json.Decoder(list[Raw] | dict[str, Raw]).decode


class History(Struct, array_like=True, gc=False):
    """References to the messages extracted from one attribute of a span."""

    key: str
    # Separates the items of a JSON list. None if the messages are flattened, indexed attributes.
    separator: bytes | None
    ranges: list[tuple[int, int]]  # half-open ranges of message indexes

    def iter_indexes(self) -> Iterator[int]:
        return chain.from_iterable(range(*run) for run in self.ranges)

    def get_tail(self) -> History:
        last = [
            n
            for start, end in self.ranges[-_TAIL_MESSAGE_COUNT:]
            for n in range(max(start, end - _TAIL_MESSAGE_COUNT), end)
        ]
        return replace(self, ranges=to_ranges(last[-_TAIL_MESSAGE_COUNT:]))


# Messages are indexed per attribute, so that an append-only history is a single range.
Messages = dict[str, dict[int, bytes]]
ExtractedHistory = tuple[
    str, bytes | None, list[bytes]
]  # a history's key and separator, and its messages


def to_ranges(message_indexes: Sequence[int]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    start = end = -1
    for message_index in (*message_indexes, -2):
        if message_index != end:
            ranges += [(start, end)] if start >= 0 else []
            start = message_index
        end = message_index + 1
    return ranges


def extract_history(span: Span) -> tuple[Span, list[ExtractedHistory]]:
    """Return `span` without its history, and the extracted messages.

    `span` is returned unchanged if it could not be restored byte for byte.
    """
    encoded, extracted = span.encoded, list[ExtractedHistory]()
    for key, value in span.attributes.items():
        if type(value) is str and len(value) >= _MIN_LIST_CHARACTERS and value[0] in "[{":
            text = value.encode()
            if extraction := _extract_json_messages(text):
                remainder, separator, messages = extraction
                encoded = encoded.replace(
                    _encode_attribute(key, text), _encode_attribute(key, remainder), 1
                )
                extracted.append((key, separator, messages))
    for messages in _iter_flattened_messages(span):
        key = f"{_PLACEHOLDER_PREFIX}{len(extracted)}"
        encoded = encoded.replace(b"".join(messages), _encode_attribute(key, None), 1)
        extracted.append((key, None, messages))
    if not extracted:
        return span, []
    try:
        stripped_span = _decode_span_copy(span, encoded)
        is_exact = _restore_history(stripped_span, extracted) == span.encoded and all(
            c[0] in stripped_span.attributes for c in extracted
        )
    except DecodeError:
        is_exact = False
    return (stripped_span, extracted) if is_exact else (span, [])


def _extract_json_messages(text: bytes) -> tuple[bytes, bytes, list[bytes]] | None:
    """Return the JSON `text` without its longest message list, the separator, and the messages."""
    inner: Any = text
    try:
        for _ in range(_MAX_LIST_DEPTH):
            items: Any = _decode_items(inner)
            if type(items) is list and len(items) != 1:
                break
            inner = max(items.values() if type(items) is dict else items, key=len)
        else:
            return None
    except ValueError, RecursionError:
        return None
    messages = [bytes(item) for item in items]
    if len(messages) < 2 or not _MESSAGE_KEY_PATTERN.search(messages[-1]):
        return None
    start = text.find(messages[0], text.find(bytes(inner)) if inner is not text else 0)
    first_end = start + len(messages[0])
    separator = text[first_end : text.find(messages[1], first_end)]
    joined = separator.join(messages)
    if not text.startswith(joined, start):
        return None
    return text[:start] + _MESSAGES_MARKER + text[start + len(joined) :], separator, messages


def _iter_flattened_messages(span: Span) -> Iterator[list[bytes]]:
    """Yield the encoded messages of each contiguous group of `llm.input_messages.N.*` keys."""
    if not any(key.startswith(_INPUT_MESSAGE_PREFIXES) for key in span.attributes):
        return
    pairs = trace_pb2.Span.FromString(span.encoded).attributes
    by_message = groupby(
        pairs, lambda pair: (match := _INDEXED_KEY_PATTERN.match(pair.key)) and match[0]
    )
    records = (
        prefix and trace_pb2.Span(attributes=group).SerializeToString()
        for prefix, group in by_message
    )
    for is_history, messages in groupby(records, bool):
        if is_history:
            yield [message for message in messages if message]


def _encode_attribute(key: str, text: bytes | None) -> bytes:
    """Encode one span attribute as protobuf. The results can be concatenated."""
    span = trace_pb2.Span()
    value = span.attributes.add(key=key).value
    if text is None:
        value.SetInParent()
    else:
        value.string_value = text.decode()
    return span.SerializeToString()


def _restore_history(stripped_span: Span, extracted: Sequence[ExtractedHistory]) -> bytes:
    encoded = stripped_span.encoded
    for key, separator, messages in extracted:
        if separator is None:
            encoded = encoded.replace(_encode_attribute(key, None), b"".join(messages), 1)
        elif type(value := stripped_span.attributes.get(key)) is str:
            remainder = value.encode()
            text = remainder.replace(_MESSAGES_MARKER, separator.join(messages), 1)
            encoded = encoded.replace(
                _encode_attribute(key, remainder), _encode_attribute(key, text), 1
            )
    return encoded


def _decode_span_copy(span: Span, encoded: bytes) -> Span:
    decoded = read_span(encoded, span.origin)
    decoded.trusted = span.trusted
    return decoded


_EMPTY_ORIGIN = SpanOrigin.from_attributes({}, "")


class TurnSpans:
    """A turn's spans, some stripped of their history, and the extracted messages."""

    __slots__ = ("histories", "messages", "stripped_spans")

    def __init__(
        self, stripped_spans: list[Span], histories: list[list[History]], messages: Messages
    ) -> None:
        """Store the spans. `histories` has one entry per span, or is empty if none is stripped."""
        self.stripped_spans, self.histories, self.messages = stripped_spans, histories, messages

    def select_spans(self, indexes: Sequence[int]) -> TurnSpans:
        histories = [self.histories[n] for n in indexes] if self.histories else []
        return TurnSpans([self.stripped_spans[n] for n in indexes], histories, self.messages)

    def iter_full_spans(self) -> Iterator[Span]:
        """Yield the full spans lazily: together they can be hundreds of times the stored size."""
        if not self.histories:
            return iter(self.stripped_spans)
        return (
            self._restore_span(index, histories) for index, histories in enumerate(self.histories)
        )

    def get_delta_spans(self) -> list[Span]:
        """Return the spans with each attribute's messages only at their first occurrence."""
        if not self.histories:
            return self.stripped_spans
        spans, seen = list(self.stripped_spans), self._create_seen_flags()
        for index in sorted(range(len(spans)), key=lambda n: (spans[n].start_ns, spans[n].id)):
            new_histories = [
                _select_unseen(history, seen[history.key]) for history in self.histories[index]
            ]
            spans[index] = self._restore_span(index, new_histories)
        return spans

    def _restore_span(self, index: int, histories: list[History]) -> Span:
        span = self.stripped_spans[index]
        if not histories:
            return span
        # Skip messages that are missing from storage.
        extracted = [
            (
                h.key,
                h.separator,
                list(filter(None, map(self.messages[h.key].get, h.iter_indexes()))),
            )
            for h in histories
        ]
        return _decode_span_copy(span, _restore_history(span, extracted))

    def list_parts(self) -> list[Span]:
        """Return all of the turn's text, each message once, as spans that can be scrubbed."""
        if not self.histories:
            return self.stripped_spans
        encoded = (
            _encode_attribute(key, b"[%b]" % self.messages[key][message_index])
            if is_json
            else self.messages[key][message_index]
            for (key, message_index), is_json in self._collect_used_messages().items()
        )
        return self.stripped_spans + [read_span(attribute, _EMPTY_ORIGIN) for attribute in encoded]

    def with_parts(self, parts: Sequence[Span]) -> TurnSpans:
        """Return a copy built from `parts`, which must be in the order of `list_parts`."""
        count = len(self.stripped_spans)
        messages: Messages = {key: {} for key in self.messages}
        for ((key, message_index), is_json), part in zip(
            self._collect_used_messages().items(), parts[count:], strict=True
        ):
            if not is_json:
                messages[key][message_index] = part.encoded
            elif (text := str(next(iter(part.attributes.values())))).startswith(("[{", '["', "[[")):
                messages[key][message_index] = text[1:-1].encode()
        return TurnSpans(list(parts[:count]), self.histories, messages)

    def _collect_used_messages(self) -> dict[tuple[str, int], bool]:
        """Map each referenced message to whether it is an item of a JSON list."""
        seen = self._create_seen_flags()
        return {
            (history.key, message_index): history.separator is not None
            for history in chain.from_iterable(self.histories)
            for message_index in _select_unseen(history, seen[history.key]).iter_indexes()
            if message_index in self.messages[history.key]
        }

    def _create_seen_flags(self) -> dict[str, bytearray]:
        return {
            key: bytearray(max(messages, default=0) + 1) for key, messages in self.messages.items()
        }


def _select_unseen(history: History, seen: bytearray) -> History:
    """Return the messages of `history` not in `seen`, plus its tail, and mark all as seen."""
    tail_indexes = {
        message_index
        for message_index in history.get_tail().iter_indexes()
        if message_index < len(seen)
    }
    for message_index in tail_indexes:
        seen[message_index] = False
    message_indexes = []
    for start, end in history.ranges:
        while (start := seen.find(0, start, end)) >= 0:
            message_indexes.append(start)
            seen[start] = start not in tail_indexes
            start += 1
    for message_index in tail_indexes:
        seen[message_index] = True
    return replace(history, ranges=to_ranges(message_indexes))
