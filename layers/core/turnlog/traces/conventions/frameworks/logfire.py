"""Logfire's OpenAI and Anthropic instrumentation, before it adopted the GenAI attributes."""

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.conventions.messages import get_first_value
from turnlog.traces.json_values import parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    request = parse_structured(span.attributes["request_data"])
    if type(request) is not dict or "model" not in request or "messages" not in request:
        return kind
    fields.setdefault("model", request["model"])
    fields.setdefault("input_messages", request["messages"])
    if type(response := parse_structured(span.attributes.get("response_data"))) is dict:
        if message := get_first_value(response, "message", "combined_chunk_content"):
            fields.setdefault("output_messages", [message])
        if usage := response.get("usage"):
            fields.setdefault("usage_record", usage)
    return kind or "model"


CONVENTION = Convention(markers=("request_data",), refine=_refine_span)
