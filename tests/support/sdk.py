"""Spans built as protobuf, replayed through the real OpenTelemetry SDK."""

from collections.abc import Iterable

from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import SpanContext, TraceFlags

_RESOURCE = Resource({"service.name": "support"})


def to_readable_span(span: Span) -> ReadableSpan:
    def build_context(span_id: bytes) -> SpanContext:
        trace_id, sampled = int.from_bytes(span.trace_id), TraceFlags(TraceFlags.SAMPLED)
        return SpanContext(trace_id, int.from_bytes(span_id), False, sampled)

    return ReadableSpan(
        span.name,
        build_context(span.span_id),
        build_context(span.parent_span_id) if span.parent_span_id else None,
        _RESOURCE,
        {item.key: item.value.ListFields()[0][1] for item in span.attributes},
        start_time=span.start_time_unix_nano,
        end_time=span.end_time_unix_nano,
    )


def export_spans(spans: Iterable[Span], exporter: SpanExporter, batch_size: int = 512) -> None:
    processor = BatchSpanProcessor(exporter, max_export_batch_size=batch_size)
    for span in spans:
        processor.on_end(to_readable_span(span))
    processor.force_flush()
    processor.shutdown()
