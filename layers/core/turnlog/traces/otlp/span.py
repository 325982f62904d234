"""A decoded span, together with its original protobuf bytes."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct
from opentelemetry.proto.common.v1.common_pb2 import (
    AnyValue,
    ArrayValue,
    InstrumentationScope,
    KeyValue,
    KeyValueList,
)
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2

from turnlog import ids

Attributes = dict[str, Any]

STATUS_ERROR = 2
# The attribute that contains the body of the log record from which an event was converted.
LOG_BODY = "turnlog.log.body"

_KIND_SERVER = 2
_KIND_CONSUMER = 5
_FLAG_REMOTE_PARENT = 0x200


class SpanOrigin(Struct, eq=False):
    """The resource and scope that a group of spans shares."""

    resource: Attributes
    scope_name: str
    resource_bytes: bytes
    scope_bytes: bytes
    resource_schema_url: str = ""
    scope_schema_url: str = ""

    @classmethod
    def from_attributes(cls, resource: Attributes, scope_name: str) -> SpanOrigin:
        return cls(
            resource,
            scope_name,
            Resource(attributes=write_attributes(resource)).SerializeToString(),
            InstrumentationScope(name=scope_name).SerializeToString(),
        )


class SpanEvent(Struct, gc=False):
    name: str
    time_ns: int
    attributes: Attributes


class Span(Struct, gc=False):
    trace_id: bytes
    id: bytes
    parent_id: bytes
    name: str
    start_ns: int
    end_ns: int  # 0 while the span runs
    kind: int
    flags: int
    status_code: int
    status_message: str
    attributes: Attributes
    events: list[SpanEvent]
    origin: SpanOrigin
    encoded: bytes
    has_unparsed_fields: bool  # `encoded` also has links, trace state or a duplicate key
    trusted: bool = False  # from the server or a debug role, so it may record an approval
    masked: tuple[str, ...] = ()  # fingerprints of the secrets removed at ingest

    @property
    def is_entry(self) -> bool:
        """True if the span is the entry point of a request into its process."""
        return (
            self.kind in (_KIND_SERVER, _KIND_CONSUMER)
            or self.flags & _FLAG_REMOTE_PARENT != 0
            or self.parent_id == ids.WHAT_IF_PARENT_ID
        )


def read_span(encoded: bytes, origin: SpanOrigin) -> Span:
    span = trace_pb2.Span.FromString(encoded)
    status, events, parent_id = span.status, span.events, span.parent_span_id
    start_ns, end_ns = span.start_time_unix_nano, span.end_time_unix_nano
    attributes = read_attributes(pairs := span.attributes[:])
    return Span(
        span.trace_id,
        span.span_id,
        parent_id if any(parent_id) else b"",
        span.name,
        start_ns or end_ns,
        end_ns and max(start_ns, end_ns),
        span.kind,
        span.flags,
        status.code,
        status.message,
        attributes,
        [SpanEvent(e.name, e.time_unix_nano, read_attributes(e.attributes)) for e in events]
        if events
        else [],
        origin,
        encoded,
        len(attributes) < len(pairs) or bool(span.trace_state or span.links),
    )


def make_span(origin: SpanOrigin, attributes: Attributes, **fields: Any) -> Span:
    """Build a span from the fields of OTLP's `Span` message."""
    message = trace_pb2.Span(attributes=write_attributes(attributes), **fields)
    return read_span(message.SerializeToString(), origin)


def read_attributes(pairs: Iterable[KeyValue]) -> Attributes:
    # Most values are strings or integers, and reading those directly is faster than `WhichOneof`.
    return {
        pair.key: (value := pair.value).string_value or value.int_value or _read_value(value)
        for pair in pairs
    }


def _read_value(value: AnyValue) -> Any:
    field_name = value.WhichOneof("value")
    if field_name == "array_value":
        return [_read_value(item) for item in value.array_value.values]
    if field_name == "kvlist_value":
        return read_attributes(value.kvlist_value.values)
    return getattr(value, field_name) if field_name else None


def write_attributes(attributes: Mapping[str, Any]) -> list[KeyValue]:
    return [KeyValue(key=key, value=write_value(value)) for key, value in attributes.items()]


def write_value(value: Any) -> AnyValue:
    match value:
        case None:
            return AnyValue()
        case bool():
            return AnyValue(bool_value=value)
        case int() if -(2**63) <= value < 2**63:
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case bytes():
            return AnyValue(bytes_value=value)
        case list():
            return AnyValue(array_value=ArrayValue(values=map(write_value, value)))
        case dict():
            return AnyValue(kvlist_value=KeyValueList(values=write_attributes(value)))
    return AnyValue(string_value=str(value))
