"""Counts OTLP metric data points, so that the response can report them as rejected."""

from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)

from turnlog.errors import MalformedInput
from turnlog.traces.otlp.from_json import get_child_list


def count_protobuf_points(body: bytes) -> int:
    try:
        request = ExportMetricsServiceRequest.FromString(body)
    except DecodeError as error:
        raise MalformedInput("The body is not an OTLP ExportMetricsServiceRequest.") from error
    return sum(
        len(getattr(metric, kind).data_points)
        for group in request.resource_metrics
        for scoped in group.scope_metrics
        for metric in scoped.metrics
        if (kind := metric.WhichOneof("data"))
    )


def count_json_points(document: Any) -> int:
    return sum(
        len(get_child_list(data, "dataPoints"))
        for group in get_child_list(document, "resourceMetrics")
        for scoped in get_child_list(group, "scopeMetrics")
        for metric in get_child_list(scoped, "metrics")
        if isinstance(metric, dict)
        for data in metric.values()
        if isinstance(data, dict)
    )


def build_rejection_response(point_count: int, reason: str) -> ExportMetricsServiceResponse:
    response = ExportMetricsServiceResponse()
    response.partial_success.rejected_data_points = point_count
    response.partial_success.error_message = reason
    return response
