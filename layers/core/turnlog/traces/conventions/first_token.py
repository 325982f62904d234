"""Reads a model call's time to first token."""

from datetime import datetime

from turnlog.traces.conventions.base import SpanFields
from turnlog.traces.conventions.registry import FIRST_TOKEN_EVENTS
from turnlog.traces.json_values import as_number, to_unix_ns
from turnlog.traces.otlp.span import Span

_CLOCK_TOLERANCE_MS = 100


def read_first_token_ms(span: Span, fields: SpanFields) -> int | None:
    latency_ms = _read_reported_ms(span, fields)
    if latency_ms is None and span.events:
        times = [event.time_ns for event in span.events if event.name in FIRST_TOKEN_EVENTS]
        latency_ms = (min(times) - span.start_ns) / 1e6 if times else None
    return None if latency_ms is None or not 0 < latency_ms < 1e10 else round(latency_ms)


def _read_reported_ms(span: Span, fields: SpanFields) -> float | None:
    if "first_token_ms" in fields:
        return as_number(fields["first_token_ms"])
    if "first_token_seconds" in fields and (seconds := as_number(fields["first_token_seconds"])):
        duration_ms = (span.end_ns - span.start_ns) / 1e6
        # Strands writes milliseconds to an attribute that the standard defines in seconds.
        is_ms = seconds <= duration_ms + 1 and seconds * 1000 > duration_ms + _CLOCK_TOLERANCE_MS
        return seconds if is_ms and type(seconds) is int else seconds * 1000
    if type(timestamp := fields.get("first_token_time")) is str:
        try:
            return (to_unix_ns(datetime.fromisoformat(timestamp.strip('"'))) - span.start_ns) / 1e6
        except ValueError, OverflowError:
            return None
    return None
