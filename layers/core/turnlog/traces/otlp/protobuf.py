"""Decodes and encodes OTLP/protobuf trace requests."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from turnlog.errors import MalformedInput
from turnlog.traces.otlp.span import Span, SpanOrigin, read_attributes, read_span

RejectionCounts = Counter[str]  # rejected spans, by reason

_MAX_CACHED_ORIGIN_BYTES = 8192
_ZERO_TRACE_ID, _ZERO_SPAN_ID = bytes(16), bytes(8)


def _build_envelope_type() -> Any:
    """Build a request message type whose resources, scopes and spans are undecoded bytes.

    A corrupt span can then be rejected individually, and a valid span stored exactly as sent.
    """
    field = FieldDescriptorProto
    optional, repeated = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    raw, text = {"type": field.TYPE_BYTES}, {"type": field.TYPE_STRING}
    messages: dict[str, list[tuple[str, Any, dict[str, Any]]]] = {
        "Request": [("resource_spans", repeated, {"type_name": ".ResourceSpans"})],
        "ResourceSpans": [
            ("resource", optional, raw),
            ("scope_spans", repeated, {"type_name": ".ScopeSpans"}),
            ("schema_url", optional, text),
        ],
        "ScopeSpans": [
            ("scope", optional, raw),
            ("spans", repeated, raw),
            ("schema_url", optional, text),
        ],
    }
    file = FileDescriptorProto(name="envelope.proto", syntax="proto3")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for number, (name, label, kind) in enumerate(fields, start=1):
            message.field.add(name=name, number=number, label=label, **kind)
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Request"))


Envelope = _build_envelope_type()


def _decode_envelope(body: bytes) -> Any:
    try:
        return Envelope.FromString(body)
    except DecodeError as error:
        raise MalformedInput("The body is not an OTLP ExportTraceServiceRequest.") from error


def decode_request(body: bytes, rejections: RejectionCounts) -> Iterator[Span]:
    """Yield the valid spans in `body`, and count the others in `rejections`."""
    for group in _decode_envelope(body).resource_spans:
        for scoped in group.scope_spans:
            try:
                origin = _get_origin(group, scoped)
            except DecodeError:
                rejections["the resource or scope cannot be decoded"] += len(scoped.spans)
                continue
            for encoded in scoped.spans:
                try:
                    span = read_span(encoded, origin)
                except DecodeError:
                    rejections["the span is corrupt, nests too deep or holds invalid UTF-8"] += 1
                    continue
                if reason := _find_validation_error(span):
                    rejections[reason] += 1
                else:
                    yield span


def _get_origin(group: Any, scoped: Any) -> SpanOrigin:
    parts = (group.resource, scoped.scope, group.schema_url, scoped.schema_url)
    return (
        _read_origin_cached if sum(map(len, parts)) < _MAX_CACHED_ORIGIN_BYTES else _read_origin
    )(*parts)


def _read_origin(
    resource: bytes, scope: bytes, resource_schema: str, scope_schema: str
) -> SpanOrigin:
    attributes = read_attributes(Resource.FromString(resource).attributes)
    name = InstrumentationScope.FromString(scope).name
    return SpanOrigin(attributes, name, resource, scope, resource_schema, scope_schema)


# An agent's requests repeat a small set of origins.
_read_origin_cached = lru_cache(maxsize=256)(_read_origin)


def _find_validation_error(span: Span) -> str | None:
    if len(span.trace_id) != 16 or span.trace_id == _ZERO_TRACE_ID:
        return "the trace id must be 16 bytes (32 hex digits), not all zero"
    if len(span.id) != 8 or span.id == _ZERO_SPAN_ID:
        return "the span id must be 8 bytes (16 hex digits), not all zero"
    if len(span.parent_id) not in (0, 8):
        return "the parent span id must be empty or 8 bytes (16 hex digits)"
    return None if span.start_ns else "the span has no start time"


def encode_request(spans: Iterable[Span]) -> bytes:
    """Encode `spans` in order. The concatenation of two results is a valid request."""
    request = Envelope()
    origin = encoded_spans = None
    for span in spans:
        if encoded_spans is None or span.origin is not origin:
            origin = span.origin
            group = request.resource_spans.add(
                resource=origin.resource_bytes, schema_url=origin.resource_schema_url
            )
            encoded_spans = group.scope_spans.add(
                scope=origin.scope_bytes, schema_url=origin.scope_schema_url
            ).spans
        encoded_spans.append(span.encoded)
    encoded: bytes = request.SerializeToString()
    return encoded
