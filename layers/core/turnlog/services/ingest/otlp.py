"""Handles one OTLP export request, from HTTP or gRPC."""

from collections.abc import Callable
from typing import Literal

from google.protobuf.message import Message
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from turnlog.errors import MalformedInput, PayloadTooLarge, UnsupportedMediaType
from turnlog.services.common.context import Context
from turnlog.services.ingest.diagnostic_events import record_rejections
from turnlog.services.ingest.spans import ingest_log_records, ingest_spans
from turnlog.services.turn_store.writer import UNINDEXED_SCORE_EVENT
from turnlog.traces.json_values import load_json
from turnlog.traces.otlp import from_json, logs, protobuf
from turnlog.traces.otlp.protobuf import RejectionCounts

Signal = Literal["traces", "logs", "metrics"]

_MAX_REPORTED_REASONS = 5
_METRICS_REJECTED_MESSAGE = (
    "turnlog stores no metrics. To stop sending them, set OTEL_METRICS_EXPORTER=none."
)
_REASON_BY_ERROR: dict[type[Exception], str] = {
    PayloadTooLarge: "the request is too large",
    MalformedInput: "the body is not OTLP of the type that it was sent as",
    UnsupportedMediaType: "the Content-Type or Content-Encoding is not one that turnlog takes",
}


def handle_export_request(
    context: Context, signal: Signal, body: bytes, *, as_json: bool = False
) -> Message:
    """Ingest `body` and return the OTLP response. All acknowledged data is durable."""
    return _RECEIVER_BY_SIGNAL[signal](context, body, as_json and bool(body), RejectionCounts())


def record_bad_request(context: Context, signal: Signal, error: Exception) -> None:
    """Record `error` with a fixed reason, because its own message can quote the body."""
    if reason := _REASON_BY_ERROR.get(type(error)):
        record_rejections(context, "requests", RejectionCounts({f"{signal}: {reason}": 1}))


def _receive_traces(
    context: Context, body: bytes, as_json: bool, rejections: RejectionCounts
) -> Message:
    if as_json:
        body = from_json.to_protobuf(load_json(body), rejections)
    ingest_spans(context, protobuf.decode_request(body, rejections), rejections)
    response = ExportTraceServiceResponse()
    if rejections.total():
        record_rejections(context, "spans", rejections)
        response.partial_success.rejected_spans = _count_rejected(rejections)
        response.partial_success.error_message = _format_reasons(rejections)
    return response


def _receive_logs(
    context: Context, body: bytes, as_json: bool, rejections: RejectionCounts
) -> Message:
    # Imported lazily, to shorten cold starts: most senders send only traces.
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

    if as_json:
        body = from_json.to_protobuf(load_json(body), rejections, from_json.LOGS_LAYOUT)
    ingest_log_records(context, logs.decode_request(body, rejections), rejections)
    response = ExportLogsServiceResponse()
    if rejections.total():
        record_rejections(context, "log_records", rejections)
        response.partial_success.rejected_log_records = _count_rejected(rejections)
        response.partial_success.error_message = _format_reasons(rejections)
    return response


def _receive_metrics(
    context: Context, body: bytes, as_json: bool, rejections: RejectionCounts
) -> Message:
    from turnlog.traces.otlp import metrics

    point_count = (
        metrics.count_json_points(load_json(body))
        if as_json
        else metrics.count_protobuf_points(body)
    )
    return metrics.build_rejection_response(point_count, _METRICS_REJECTED_MESSAGE)


def _count_rejected(rejections: RejectionCounts) -> int:
    return rejections.total() - rejections[UNINDEXED_SCORE_EVENT]


def _format_reasons(rejections: RejectionCounts) -> str:
    top_reasons = (+rejections).most_common(_MAX_REPORTED_REASONS)
    return "; ".join(
        reason if reason == UNINDEXED_SCORE_EVENT else f"{count} refused: {reason}"
        for reason, count in top_reasons
    )


_RECEIVER_BY_SIGNAL: dict[Signal, Callable[[Context, bytes, bool, RejectionCounts], Message]] = {
    "traces": _receive_traces,
    "logs": _receive_logs,
    "metrics": _receive_metrics,
}
