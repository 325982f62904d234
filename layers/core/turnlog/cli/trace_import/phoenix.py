"""Reads spans from Arize Phoenix's REST API, JSONL download or exported DataFrame."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, ValidationError, convert

from turnlog.traces.json_values import parse_structured, to_unix_ns
from turnlog.traces.otlp.protobuf import RejectionCounts
from turnlog.traces.otlp.span import STATUS_ERROR, Span, SpanOrigin, make_span, write_attributes

_ORIGIN = SpanOrigin.from_attributes({}, "phoenix")
_STATUS_CODES = {"OK": 1, "ERROR": STATUS_ERROR}
# OpenInference sends these as one JSON string, which Phoenix parses.
_JSON_ATTRIBUTE_SUFFIXES = ("metadata", "parameters", ".variables", ".value", ".arguments")

type _Timestamp = datetime | int  # a DataFrame writes Unix milliseconds


class _PhoenixContext(Struct):
    trace_id: str
    span_id: str


class _PhoenixEvent(Struct):
    name: str
    timestamp: _Timestamp
    attributes: dict[str, Any] | None = None


class _PhoenixSpan(Struct):
    context: _PhoenixContext
    start_time: _Timestamp
    end_time: _Timestamp | None = None
    name: str | None = None
    span_kind: str | None = None
    parent_id: str | None = None
    status_code: str | None = None
    status_message: str | None = None
    attributes: dict[str, Any] | None = None
    events: list[_PhoenixEvent] | None = None


def is_span(document: dict[str, Any]) -> bool:
    # OpenTelemetry's console exporter has these keys too, and `kind` in place of `span_kind`.
    return document.keys() >= {"start_time", "span_kind"} and bool(
        document.keys() & {"context", "context.span_id"}
    )


def read_spans(document: dict[str, Any], rejections: RejectionCounts) -> Iterator[Span]:
    try:
        yield _build_span(convert(_nest_columns(document), _PhoenixSpan))
    except (ValueError, ValidationError, OverflowError) as error:
        rejections[f"it is not a Phoenix span ({str(error)[:120]})"] += 1


def _nest_columns(document: dict[str, Any]) -> dict[str, Any]:
    """Move a DataFrame's `context.*` and `attributes.*` columns into those two objects."""
    nested = dict(document)
    for name in ("context", "attributes"):
        columns = {
            key.removeprefix(f"{name}."): value
            for key, value in document.items()
            if key.startswith(f"{name}.")
        }
        nested[name] = columns or parse_structured(document.get(name))
    return nested


def _build_span(span: _PhoenixSpan) -> Span:
    attributes = {
        name: leaf
        for key, value in (span.attributes or {}).items()
        for name, leaf in _flatten_attribute(key, value)
    }
    if span.span_kind and span.span_kind != "UNKNOWN":
        attributes.setdefault("openinference.span.kind", span.span_kind)
    return make_span(
        _ORIGIN,
        attributes,
        trace_id=_parse_id(span.context.trace_id, 16),
        span_id=_parse_id(span.context.span_id, 8),
        parent_span_id=_parse_id(span.parent_id, 8) if span.parent_id else b"",
        name=span.name or "",
        start_time_unix_nano=_to_unix_ns(span.start_time),
        end_time_unix_nano=_to_unix_ns(span.end_time or span.start_time),
        status={
            "code": _STATUS_CODES.get(span.status_code or "", 0),
            "message": span.status_message or "",
        },
        events=[
            {
                "name": event.name,
                "time_unix_nano": _to_unix_ns(event.timestamp),
                "attributes": write_attributes(event.attributes or {}),
            }
            for event in span.events or ()
        ],
    )


def _flatten_attribute(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the dotted OpenInference attributes that Phoenix nested into `value`."""
    if type(value) in (dict, list) and key.endswith(_JSON_ATTRIBUTE_SUFFIXES):
        yield key, json.dumps(value, ensure_ascii=False)
    elif type(value) is dict:
        for name, inner in value.items():
            yield from _flatten_attribute(f"{key}.{name}", inner)
    elif type(value) is list and any(type(item) is dict for item in value):
        for index, item in enumerate(value):
            yield from _flatten_attribute(f"{key}.{index}", item)
    elif value is not None:
        yield key, value


def _parse_id(digits: str, byte_count: int) -> bytes:
    parsed = bytes.fromhex(digits.removeprefix("0x"))
    if len(parsed) != byte_count:
        raise ValueError(f"an id must have {byte_count * 2} hexadecimal digits")
    return parsed


def _to_unix_ns(timestamp: _Timestamp) -> int:
    if isinstance(timestamp, int):
        return timestamp * 10**6
    return to_unix_ns(timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC))
