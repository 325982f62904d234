"""Scrubs every field of a turn's spans."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2

from turnlog.guardrails.engine.fingerprints import KeySource
from turnlog.guardrails.engine.repeated_secrets import compute_fingerprints
from turnlog.guardrails.scrubber import Scrubber
from turnlog.guardrails.structure import Part
from turnlog.traces.otlp.span import Span, SpanOrigin, read_attributes, read_span, write_attributes


class SpanRemoval(Struct):
    step_id: str
    rule: str
    place: str


def scrub_spans(scrubber: Scrubber, spans: Sequence[Span]) -> Sequence[Span]:
    """Scrub one turn's `spans` together. Return `spans` itself if nothing was removed."""
    documents = _build_documents(spans)
    scrubbed = scrubber.scrub(documents, Part.SPAN)
    return spans if scrubbed is documents else _rewrite_spans(spans, documents, scrubbed)


def find_span_secrets(scrubber: Scrubber, spans: Sequence[Span]) -> list[str] | None:
    return scrubber.find_secrets(_build_documents(spans), Part.SPAN)


def mask_spans(scrubber: Scrubber, spans: Sequence[Span], key: KeySource) -> Sequence[Span]:
    """Scrub `spans` irreversibly, adding fingerprints under `key` to detect later repeats."""
    if (secrets := find_span_secrets(scrubber, spans)) is None:
        return spans
    fingerprints = tuple(compute_fingerprints(secrets, key))
    return [replace(span, masked=fingerprints) for span in scrub_spans(scrubber, spans)]


def review_spans(scrubber: Scrubber, spans: Sequence[Span]) -> tuple[list[Span], list[SpanRemoval]]:
    """Scrub `spans` as `scrub_spans` does, naming the rule in each marker, and list the
    removals.
    """
    documents = _build_documents(spans)
    marked, removals = scrubber.review(documents, Part.SPAN)
    # A removal from a resource or scope is attributed to the last span that has it.
    owners = [*spans, *{span.origin: span for span in spans}.values()]
    return _rewrite_spans(spans, documents, marked), [
        SpanRemoval(
            owners[int(removal.path[0])].id.hex(),
            removal.rule,
            " › ".join(map(str, removal.path[1:])),
        )
        for removal in removals
    ]


def _list_origins(spans: Sequence[Span]) -> list[SpanOrigin]:
    return list(dict.fromkeys(span.origin for span in spans))


def _build_documents(spans: Sequence[Span]) -> list[dict[str, Any]]:
    """Return the sender-controlled fields of each of `spans`, then those of each origin."""
    return [*map(_build_span_document, spans), *map(_build_origin_document, _list_origins(spans))]


def _build_span_document(span: Span) -> dict[str, Any]:
    document: dict[str, Any] = {"name": span.name, "attributes": span.attributes}
    if span.status_message:
        document["status_message"] = span.status_message
    if span.events:
        document["events"] = [{"name": e.name, "attributes": e.attributes} for e in span.events]
    if not span.has_unparsed_fields:
        return document
    message = trace_pb2.Span.FromString(span.encoded)
    if message.trace_state:
        document["trace_state"] = message.trace_state
    if message.links:
        document["links"] = [
            {"trace_state": link.trace_state, "attributes": read_attributes(link.attributes)}
            for link in message.links
        ]
    if len(message.attributes) != len(span.attributes):  # a duplicate key
        document["shadowed"] = [read_attributes([pair]) for pair in message.attributes]
    return document


def _build_origin_document(origin: SpanOrigin) -> dict[str, Any]:
    scope = InstrumentationScope.FromString(origin.scope_bytes)
    return {
        "resource": origin.resource,
        "scope": [scope.name, scope.version, origin.resource_schema_url, origin.scope_schema_url],
        "scope_attributes": read_attributes(scope.attributes),
    }


def _rewrite_spans(spans: Sequence[Span], before: list[Any], after: list[Any]) -> list[Span]:
    # A secret can equal a document's field name, so fields are matched by position.
    changed = [
        None if new is old else dict(zip(old, new.values(), strict=True))
        for old, new in zip(before, after, strict=True)
    ]
    origins = {
        origin: _rewrite_origin(fields) if fields else origin
        for origin, fields in zip(_list_origins(spans), changed[len(spans) :], strict=True)
    }
    return [
        replace(
            read_span(_rewrite_span(span, fields), span.origin) if fields else span,
            origin=origins[span.origin],
            trusted=span.trusted,
        )
        for span, fields in zip(spans, changed, strict=False)
    ]


def _rewrite_span(span: Span, fields: dict[str, Any]) -> bytes:
    message = trace_pb2.Span.FromString(span.encoded)
    message.DiscardUnknownFields()
    message.name, message.trace_state = fields["name"], fields.get("trace_state", "")
    if "status_message" in fields:
        message.status.message = fields["status_message"]
    _set_attributes(message, fields["attributes"])
    for event, document in zip(message.events, fields.get("events", ()), strict=True):
        event.name, attributes = document.values()
        _set_attributes(event, attributes)
    for link, document in zip(message.links, fields.get("links", ()), strict=True):
        link.trace_state, attributes = document.values()
        _set_attributes(link, attributes)
    return message.SerializeToString()


def _rewrite_origin(fields: dict[str, Any]) -> SpanOrigin:
    name, version, resource_schema, scope_schema = fields["scope"]
    attributes = fields["scope_attributes"]
    scope = InstrumentationScope(
        name=name, version=version, attributes=write_attributes(attributes)
    )
    resource = Resource(attributes=write_attributes(fields["resource"])).SerializeToString()
    return SpanOrigin(
        fields["resource"], name, resource, scope.SerializeToString(), resource_schema, scope_schema
    )


def _set_attributes(message: Any, attributes: dict[str, Any]) -> None:
    del message.attributes[:]
    message.attributes.extend(write_attributes(attributes))
