"""Sends spans as OTLP requests that are within the size limit of every turnlog host."""

import gzip
from collections.abc import Iterator, Sequence
from itertools import chain

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.trace import ReadableSpan

from turnlog.recorder.connection import Connection, TransientError

# Lambda accepts 6 MiB of base64. The limit ignores gzip, because the gateway may decompress first.
_MAX_REQUEST_BYTES = 4_000_000
_TIMEOUT_SECONDS = 10
_MIN_GZIP_BYTES = 4096
_TRUNCATION_LENGTHS = (100_000, 10_000, 500)
_SPAN_OVERHEAD = 2000
# a larger header value is ignored
_BATCH_DELAYS = {str(seconds): seconds for seconds in range(6)}


def estimate_span_size(span: ReadableSpan) -> int:
    """Estimate the size of `span` in characters, without encoding it."""
    values = span.attributes.values() if span.attributes else ()
    return _SPAN_OVERHEAD + sum(len(value) for value in values if type(value) is str)


def split_spans(spans: Sequence[ReadableSpan]) -> Iterator[Sequence[ReadableSpan]]:
    """Yield batches of `spans` estimated to fit one request.

    `upload_spans` splits oversized batches.
    """
    start = size = 0
    for index, span in enumerate(spans):
        size += (span_size := estimate_span_size(span))
        if size > _MAX_REQUEST_BYTES and index > start:
            yield spans[start:index]
            start, size = index, span_size
    if spans:
        yield spans[start:]


def upload_spans(connection: Connection, spans: Sequence[ReadableSpan]) -> str | None:
    """Upload `spans` and return the server's error message, if any.

    Raise `TransientError` if a retry may succeed.
    """
    request = encode_spans(spans)
    if len(spans) == 1:
        status, body = _post_single_span(connection, request)
    else:
        fits = request.ByteSize() <= _MAX_REQUEST_BYTES
        status, body = _post_request(connection, request) if fits else (413, b"")
        if status == 413:
            middle = len(spans) // 2
            errors = (
                upload_spans(connection, spans[:middle]),
                upload_spans(connection, spans[middle:]),
            )
            return errors[0] or errors[1]
    if status != 200:
        return f"HTTP {status}" + (", check the key" if status in (401, 403) else "")
    return ExportTraceServiceResponse.FromString(body).partial_success.error_message or None


def _post_single_span(
    connection: Connection, request: ExportTraceServiceRequest
) -> tuple[int, bytes]:
    """Post one span, truncating its attributes until it fits, so that its turn can still end."""
    original = request
    for max_length in _TRUNCATION_LENGTHS:
        try:
            status, body = _post_request(connection, request)
        except TransientError as error:
            # The gateway may report Lambda's payload limit as its own 5xx error.
            if not error.by_gateway or request.ByteSize() <= _MAX_REQUEST_BYTES:
                raise
        else:
            if status != 413:
                return status, body
        request = _truncate_attributes(original, max_length)
    return _post_request(connection, request)


def _post_request(connection: Connection, request: ExportTraceServiceRequest) -> tuple[int, bytes]:
    body, headers = request.SerializeToString(), {"Content-Type": "application/x-protobuf"}
    if len(body) >= _MIN_GZIP_BYTES:
        body, headers["Content-Encoding"] = gzip.compress(body, 1), "gzip"
    response = connection.request("POST", "/v1/traces", _TIMEOUT_SECONDS, body, headers)
    delay_header = response.headers.get("Turnlog-Gather-Seconds", "")
    if response.status == 200:
        connection.batch_delay_seconds = _BATCH_DELAYS.get(delay_header, 0)
    return response.status, response.data


def _truncate_attributes(
    original: ExportTraceServiceRequest, max_length: int
) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    request.CopyFrom(original)
    scopes = (scope for resource in request.resource_spans for scope in resource.scope_spans)
    for span in (span for scope in scopes for span in scope.spans):
        for attribute in chain(span.attributes, *(event.attributes for event in span.events)):
            for value in (attribute.value, *attribute.value.array_value.values):
                text = value.string_value
                if (excess := len(text) - max_length) > 0:
                    value.string_value = f"{text[:max_length]}… [{excess:,} characters cut]"
    return request
