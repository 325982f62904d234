"""Normalizes OTLP/JSON variants: base64 ids, legacy field names and API response wrappers."""

import re
from typing import Any

from turnlog.traces.base64_text import decode_base64
from turnlog.traces.otlp import from_json
from turnlog.traces.otlp.from_json import SignalLayout, get_child_list
from turnlog.traces.otlp.protobuf import RejectionCounts

_WRAPPER_KEYS = ("trace", "result")  # in Tempo's and Jaeger's API responses
_TEMPO_KEY = "batches"
_LEGACY_SCOPES_KEY = "instrumentationLibrarySpans"
_HEX_DIGITS = {
    **dict.fromkeys(("traceId", "trace_id"), 32),
    **dict.fromkeys(("spanId", "span_id", "parentSpanId", "parent_span_id"), 16),
}
# Eight or sixteen bytes. Both encodings end in padding, so neither is valid hex.
_BASE64_ID_PATTERN = re.compile(r"[\w+/-]{11}=|[\w+/-]{22}==", re.ASCII)


def find_traces(document: dict[str, Any]) -> dict[str, Any] | None:
    for candidate in (document, *map(document.get, _WRAPPER_KEYS)):
        if type(candidate) is dict and candidate.keys() & {
            "resourceSpans",
            "resource_spans",
            _TEMPO_KEY,
        }:
            return candidate
    return None


def has_logs(document: dict[str, Any]) -> bool:
    return bool(document.keys() & {"resourceLogs", "resource_logs"})


def to_protobuf(
    document: dict[str, Any], rejections: RejectionCounts, layout: SignalLayout
) -> bytes:
    is_tempo = layout is from_json.TRACES_LAYOUT and _TEMPO_KEY in document
    groups = get_child_list(document, _TEMPO_KEY if is_tempo else layout.resources)
    for group in groups:
        if legacy_scopes := get_child_list(group, _LEGACY_SCOPES_KEY):
            group[layout.scopes] = get_child_list(group, layout.scopes) or legacy_scopes
        for scoped in get_child_list(group, layout.scopes):
            for item in get_child_list(scoped, layout.items):
                _normalize_ids(item, is_padded=not is_tempo)
            library = scoped.get("instrumentationLibrary") or scoped.get("instrumentation_library")
            scoped.setdefault("scope", library)
    return from_json.to_protobuf({layout.resources: groups}, rejections, layout)


def _normalize_ids(item: Any, *, is_padded: bool) -> None:
    """Convert the ids of `item` to padded hex. Tempo and Grafana omit leading zeros."""
    links = item.get("links") if type(item) is dict else None
    for container in (item, *(links if type(links) is list else ())):
        for name, digits in _HEX_DIGITS.items() if type(container) is dict else ():
            if type(value := container.get(name)) is not str or not value:
                continue
            if _BASE64_ID_PATTERN.fullmatch(value):
                container[name] = decode_base64(value).hex()
            elif not is_padded:
                container[name] = value.zfill(digits)
