"""The span that reports to a replay whether the webhook's handler is still running."""

from opentelemetry import trace

from turnlog.recorder.tracing import Tracing


class HandlerSpan:
    """A span for the duration of the webhook handler.

    It is stored with the turn, but is not a step and has no children. `start` and `end` block while
    spans are sent.
    """

    def __init__(self, tracing: Tracing, parent: trace.SpanContext) -> None:
        self._tracing = tracing
        self._span = tracing.tracer.start_span(
            "webhook handler",
            trace.set_span_in_context(trace.NonRecordingSpan(parent)),
            attributes={"turnlog.webhook.handler": True},
            start_time=tracing.clock(),
        )

    def start(self) -> None:
        """Send the unended span, ahead of any span that another exporter sends for the run."""
        self._tracing.send_unended(self._span)
        self._tracing.sender.flush()

    def set_failed(self) -> None:
        self._span.set_status(trace.StatusCode.ERROR)

    def end(self) -> None:
        """Send the ended span, after the spans of the global tracer provider."""
        end_ns = self._tracing.clock()
        try:
            if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
                flush()
        finally:
            self._span.end(end_ns)
            self._tracing.sender.flush()
