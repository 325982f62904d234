"""Converts GenAI log records to events of the spans that they reference."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from google.protobuf.message import DecodeError
from msgspec.structs import replace
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1 import trace_pb2

from turnlog.errors import MalformedInput
from turnlog.traces.otlp.protobuf import Envelope, RejectionCounts
from turnlog.traces.otlp.span import LOG_BODY, Span, SpanOrigin, make_span, read_span

_ORIGIN = SpanOrigin.from_attributes({}, "")
_GENAI_PREFIX = "gen_ai."
CLAUDE_CODE_EVENTS = tuple(
    f"claude_code.{name}" for name in ("user_prompt", "assistant_response", "tool_result")
)
_NO_SPAN_MESSAGE = "a GenAI record needs the trace id and span id of its call"


def _iter_encoded_records(body: bytes) -> Iterator[bytes]:
    try:
        request = Envelope.FromString(body)  # log and trace requests have the same field numbers
    except DecodeError as error:
        raise MalformedInput("The body is not an OTLP ExportLogsServiceRequest.") from error
    return (r for group in request.resource_spans for s in group.scope_spans for r in s.spans)


def filter_genai_records(body: bytes) -> Iterator[bytes]:
    """Yield the GenAI records in `body`, still encoded, for `encode_request`."""
    for encoded in _iter_encoded_records(body):
        with suppress(DecodeError):
            if _to_event(LogRecord.FromString(encoded)):
                yield encoded


def encode_request(records: Iterable[bytes]) -> bytes:
    request = Envelope()
    request.resource_spans.add().scope_spans.add(spans=records)
    encoded: bytes = request.SerializeToString()
    return encoded


def decode_request(body: bytes, rejections: RejectionCounts) -> Iterator[Span]:
    """Yield a placeholder span, with the records as events, for each span that `body`
    references.
    """
    events: defaultdict[tuple[bytes, bytes], list[trace_pb2.Span.Event]] = defaultdict(list)
    for encoded in _iter_encoded_records(body):
        try:
            record = LogRecord.FromString(encoded)
            event = _to_event(record)
        except DecodeError:
            rejections["the record is corrupt, nests too deep or holds invalid UTF-8"] += 1
            continue
        trace_id, span_id = record.trace_id, record.span_id
        if event is None:
            continue
        if (len(trace_id), len(span_id)) == (16, 8) and any(trace_id) and any(span_id):
            events[trace_id, span_id].append(event)
        else:
            rejections[_NO_SPAN_MESSAGE] += 1
    for (trace_id, span_id), span_events in events.items():
        start_ns = min(event.time_unix_nano for event in span_events) or 1
        yield make_span(
            _ORIGIN,
            {},
            trace_id=trace_id,
            span_id=span_id,
            start_time_unix_nano=start_ns,
            events=span_events,
        )


def _to_event(record: LogRecord) -> trace_pb2.Span.Event | None:
    """Convert `record` to a span event, or return None if it is not a GenAI record."""
    event_names = (
        pair.value.string_value for pair in record.attributes if pair.key == "event.name"
    )
    name = record.event_name or next(event_names, "")
    if record.body.string_value in CLAUDE_CODE_EVENTS:  # only the body has the full name
        name = record.body.string_value
    if not (
        name.startswith(_GENAI_PREFIX) or name in CLAUDE_CODE_EVENTS or _has_messages(record.body)
    ):
        return None
    body = KeyValue(key=LOG_BODY, value=record.body if record.HasField("body") else AnyValue())
    event = trace_pb2.Span.Event(
        name=name,
        time_unix_nano=record.time_unix_nano or record.observed_time_unix_nano,
        attributes=[*(pair for pair in record.attributes if pair.key != LOG_BODY), body],
    )
    # A span adds nesting depth. Decode now, so that excess depth rejects only this record.
    trace_pb2.Span.FromString(trace_pb2.Span(events=[event]).SerializeToString())
    return event


def _has_messages(body: AnyValue) -> bool:
    """Return True if `body` has `input.messages` or `output.messages`, as ADOT records do."""
    return any(
        inner.key == "messages"
        for pair in body.kvlist_value.values
        if pair.key in ("input", "output")
        for inner in pair.value.kvlist_value.values
    )


def with_records(span: Span, placeholders: Iterable[Span]) -> Span:
    """Return `span` with the records of `placeholders` as events, deduplicated and sorted by
    time.
    """
    message = trace_pb2.Span.FromString(span.encoded)
    span_events = [event for event in message.events if not _is_record(event)]
    records = [event for event in message.events if _is_record(event)]
    for placeholder in placeholders:
        # Equal records within one request are kept, but a retried request adds nothing.
        seen = {event.SerializeToString() for event in records}
        incoming = trace_pb2.Span.FromString(placeholder.encoded).events
        records += [event for event in incoming if event.SerializeToString() not in seen]
    records.sort(key=lambda event: event.time_unix_nano)
    events = trace_pb2.Span(events=span_events + records).SerializeToString()
    message.ClearField("events")
    merged = read_span(message.SerializeToString() + events, span.origin)
    return replace(merged, trusted=span.trusted)


def _is_record(event: trace_pb2.Span.Event) -> bool:
    return any(pair.key == LOG_BODY for pair in event.attributes)
