"""Reads the JSON of Jaeger's UI downloads and query API."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, ValidationError, convert, field

from turnlog.traces.otlp.protobuf import RejectionCounts
from turnlog.traces.otlp.span import STATUS_ERROR, Span, SpanOrigin, make_span, write_attributes

_SPAN_KINDS = {"internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}
_STATUS_CODES = {"OK": 1, "ERROR": STATUS_ERROR}


class _JaegerTag(Struct):
    key: str
    value: Any = None


class _JaegerProcess(Struct, rename="camel"):
    service_name: str = ""
    tags: list[_JaegerTag] | None = None


class _JaegerReference(Struct):
    kind: str = field(name="refType")
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")


class _JaegerLog(Struct):
    timestamp: int
    fields: list[_JaegerTag] | None = None


class _JaegerSpan(Struct):
    """A span in Jaeger's JSON format. Times are in microseconds."""

    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    start: int = field(name="startTime")
    name: str = field(name="operationName", default="")
    duration: int = 0
    parent_id: str = field(name="parentSpanID", default="")
    references: list[_JaegerReference] | None = None
    tags: list[_JaegerTag] | None = None
    logs: list[_JaegerLog] | None = None
    process_id: str = field(name="processID", default="")
    process: _JaegerProcess | None = None


class _JaegerTrace(Struct):
    spans: list[Any]
    processes: dict[str, _JaegerProcess] | None = None


def is_trace(document: dict[str, Any]) -> bool:
    return "traceID" in document and "spans" in document


def read_spans(document: dict[str, Any], rejections: RejectionCounts) -> Iterator[Span]:
    trace = convert(document, _JaegerTrace)
    for item in trace.spans:
        try:
            yield _build_span(convert(item, _JaegerSpan, strict=False), trace.processes or {})
        except (ValueError, ValidationError) as error:
            rejections[f"it is not a Jaeger span ({str(error)[:120]})"] += 1


def _build_span(span: _JaegerSpan, processes: dict[str, _JaegerProcess]) -> Span:
    process, tags = (
        span.process or processes.get(span.process_id, _JaegerProcess()),
        _to_attributes(span.tags),
    )
    resource = {"service.name": process.service_name} | _to_attributes(process.tags)
    scope = tags.pop("otel.scope.name", None) or tags.pop("otel.library.name", "")
    code = _STATUS_CODES.get(str(tags.pop("otel.status_code", "")), 0)
    if tags.get("error") in (True, "true"):
        code = STATUS_ERROR
        del tags["error"]
    message = str(tags.pop("otel.status_description", ""))
    kind = _SPAN_KINDS.get(str(tags.pop("span.kind", "")), 1)
    return make_span(
        SpanOrigin.from_attributes(resource, str(scope)),
        tags,
        trace_id=_parse_id(span.trace_id, 16),
        span_id=_parse_id(span.span_id, 8),
        parent_span_id=_parse_id(_find_parent_id(span), 8),
        name=span.name,
        kind=kind,
        start_time_unix_nano=span.start * 1000,
        end_time_unix_nano=(span.start + span.duration) * 1000,
        status={"code": code, "message": message},
        events=[_build_event(log) for log in span.logs or ()],
    )


def _find_parent_id(span: _JaegerSpan) -> str:
    """Return the parent id of `span`. FOLLOWS_FROM also marks links to other traces."""
    same_trace = [
        reference for reference in span.references or () if reference.trace_id == span.trace_id
    ]
    return (
        min(same_trace, key=lambda reference: reference.kind != "CHILD_OF").span_id
        if same_trace
        else span.parent_id
    )


def _build_event(log: _JaegerLog) -> dict[str, Any]:
    fields = _to_attributes(log.fields)
    name = str(fields.pop("event", "log"))
    attributes = write_attributes(fields)
    return {"name": name, "time_unix_nano": log.timestamp * 1000, "attributes": attributes}


def _to_attributes(tags: list[_JaegerTag] | None) -> dict[str, Any]:
    return {tag.key: tag.value for tag in tags or ()}


def _parse_id(digits: str, byte_count: int) -> bytes:
    """Parse the hex `digits` as an id of `byte_count` bytes. Jaeger may omit leading zeros."""
    return bytes.fromhex(digits.zfill(byte_count * 2)) if digits else b""
