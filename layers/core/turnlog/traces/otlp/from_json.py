"""Converts OTLP/JSON to protobuf, so that spans have a single decoder.

protobuf's JSON parser is unsuitable: it silently reads OTLP's hex ids as base64.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from turnlog.errors import MalformedInput
from turnlog.traces.base64_text import decode_base64
from turnlog.traces.otlp.protobuf import Envelope, RejectionCounts

Converter = Callable[[Any], Any]

WRONG_TYPE = "a value has the wrong type or range"

_HEX_FIELDS = ("trace_id", "span_id", "parent_span_id")


class _InvalidFieldError(ValueError):
    pass


class SignalLayout(NamedTuple):
    """The JSON keys of a signal's three request levels, and its item's message type."""

    resources: str
    scopes: str
    items: str
    item_type: Any


TRACES_LAYOUT = SignalLayout("resourceSpans", "scopeSpans", "spans", Span)
LOGS_LAYOUT = SignalLayout("resourceLogs", "scopeLogs", "logRecords", LogRecord)


def to_protobuf(
    document: Any, rejections: RejectionCounts, layout: SignalLayout = TRACES_LAYOUT
) -> bytes:
    """Encode `document` as protobuf. Skip invalid items, and count them in `rejections`."""
    request = Envelope()
    for group in get_child_list(document, layout.resources):
        for scoped in get_child_list(group, layout.scopes):
            spans = get_child_list(scoped, layout.items)
            try:
                target = request.resource_spans.add(
                    resource=_encode_message(Resource, group.get("resource") or {}),
                    schema_url=str(group.get("schemaUrl") or ""),
                ).scope_spans.add(
                    scope=_encode_message(InstrumentationScope, scoped.get("scope") or {}),
                    schema_url=str(scoped.get("schemaUrl") or ""),
                )
            except _InvalidFieldError as error:
                rejections[f"in the resource or scope, {error}"] += len(spans)
                continue
            for span in spans:
                try:
                    target.spans.append(_encode_message(layout.item_type, span))
                except _InvalidFieldError as error:
                    rejections[str(error)] += 1
    encoded: bytes = request.SerializeToString()
    return encoded


def get_child_list(parent: Any, name: str) -> list[Any]:
    """Return the list in `parent` under `name` or its snake case form."""
    if not isinstance(parent, dict):
        raise MalformedInput(f"Expected a JSON object that holds {name}.")
    items = parent[name] if name in parent else parent.get(re.sub("(?=[A-Z])", "_", name).lower())
    if not isinstance(items, list | None):
        raise MalformedInput(f"{name} must be a list.")
    return items or []


def _encode_message(message_type: Any, document: Any) -> bytes:
    try:
        encoded: bytes = message_type(
            **_convert_fields(message_type.DESCRIPTOR, document)
        ).SerializeToString()
    except _InvalidFieldError:
        raise
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise _InvalidFieldError(f"{WRONG_TYPE} ({str(error)[:80]})") from error
    return encoded


def _convert_fields(descriptor: Any, document: dict[str, Any]) -> dict[str, Any]:
    converters, fields = _get_converters(descriptor), {}
    for key, value in document.items():
        if value is not None and (entry := converters.get(key)):
            name, convert = entry
            try:
                fields[name] = convert(value)
            except _InvalidFieldError:
                raise
            except (TypeError, ValueError, AttributeError, OverflowError) as error:
                expected = "hex" if name in _HEX_FIELDS else "of the type that OTLP gives it"
                raise _InvalidFieldError(f"{key} is not {expected}") from error
    return fields


@cache
def _get_converters(descriptor: Any) -> dict[str, tuple[str, Converter]]:
    return {
        key: (field.name, _build_converter(field))
        for field in descriptor.fields
        for key in (field.json_name, field.name)
    }


def _build_converter(field: Any) -> Converter:
    if (nested := field.message_type) is not None:
        if field.is_repeated:
            return lambda values: [_convert_fields(nested, value) for value in values]
        return lambda value: _convert_fields(nested, value)
    if field.type == FieldDescriptor.TYPE_BYTES:
        return bytes.fromhex if field.name in _HEX_FIELDS else decode_base64
    if field.type == FieldDescriptor.TYPE_DOUBLE:
        return float
    if field.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BOOL):
        return lambda value: value
    if field.enum_type:  # OTLP requires the number, but protobuf's writers emit the name
        return lambda value: value if value in field.enum_type.values_by_name else int(value)
    return int
