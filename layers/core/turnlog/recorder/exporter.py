"""An OpenTelemetry exporter for the spans of any framework."""

import threading
import time
from collections.abc import Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from turnlog.recorder.connection import Connection, TransientError, compute_backoff, logger
from turnlog.recorder.upload import split_spans, upload_spans


class Exporter(SpanExporter):
    """A replacement for `OTLPSpanExporter`, which drops an entire batch that is too large.

    This exporter splits each batch by size in bytes. With `opentelemetry-instrument`, set
    `OTEL_TRACES_EXPORTER=turnlog`.

    `url` defaults to `TURNLOG_URL` and `key` to `TURNLOG_KEY`; without both, the `OTEL_*` variables
    that `turnlog serve` prints apply. `retry_seconds` limits the retries of one request.
    """

    def __init__(
        self, *, url: str | None = None, key: str | None = None, retry_seconds: float = 20
    ) -> None:
        self._connection, self._retry_seconds = Connection(url, key), retry_seconds
        self._closed = threading.Event()
        if not self._connection.key:
            logger.warning("TURNLOG_KEY is not set: no span is sent.")
            self._closed.set()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if self._closed.is_set():
            return SpanExportResult.FAILURE
        try:
            errors = [
                message for batch in split_spans(spans) if (message := self._send_with_retry(batch))
            ]
        except TransientError as error:
            errors = [f"turnlog cannot be reached ({error})"]
        if errors:
            logger.warning("Spans were dropped: %s.", errors[0])
        return SpanExportResult.FAILURE if errors else SpanExportResult.SUCCESS

    def _send_with_retry(self, spans: Sequence[ReadableSpan]) -> str | None:
        deadline, backoff_seconds = time.monotonic() + self._retry_seconds, 0.0
        while True:
            try:
                return upload_spans(self._connection, spans)
            except TransientError:
                backoff_seconds = compute_backoff(backoff_seconds)
                if time.monotonic() + backoff_seconds > deadline or self._closed.wait(
                    backoff_seconds
                ):
                    raise

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True  # nothing is buffered between calls

    def shutdown(self) -> None:
        self._closed.set()
        self._connection.close()
