"""HTTP server spans, which show whether a trace is one request or a persistent connection."""

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_SWITCHING_PROTOCOLS = 101


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    if span.is_entry:
        attributes = span.attributes
        scheme = attributes.get("url.scheme") or attributes.get("http.scheme")
        status = attributes.get("http.response.status_code") or attributes.get("http.status_code")
        is_socket = scheme in ("ws", "wss") or status == _SWITCHING_PROTOCOLS
        fields["session_role"] = "session" if is_socket else "request"
    return kind


CONVENTION = Convention(
    markers=("url.scheme", "http.scheme", "http.request.method", "http.method"),
    refine=_refine_span,
    session_role_suffixes={" websocket receive": "receive", " websocket send": "send"},
)
