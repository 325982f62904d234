"""Conventions of Pipecat, which records a voice call as one trace with unprefixed attributes."""

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.conventions.messages import get_first_value
from turnlog.traces.json_values import as_name
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    if not span.origin.scope_name.startswith("pipecat"):
        return kind
    attributes = span.attributes
    if "turn.number" in attributes or span.name == "conversation":
        fields["session_role"] = "exchange" if "turn.number" in attributes else "session"
        return "other"
    fields["session_role"] = "speech"
    if kind == "tool":
        return kind
    if kind == "model" or "input_tokens" in fields or fields.get("operation") == "llm_response":
        _read_model_call(span, fields)
        return "model"
    # Speech-to-text and text-to-speech spans also set a model, which does not generate the answer.
    fields.pop("model", None)
    is_user_transcript = attributes.get("transcript.is_input", True) and attributes.get(
        "is_final", True
    )
    if is_user_transcript and "transcript" in attributes:
        fields["input_text"] = attributes["transcript"]
    return "other"


def _read_model_call(span: Span, fields: SpanFields) -> None:
    attributes = span.attributes
    fields["omits_calls"] = True
    if raw_input := attributes.get("input"):
        fields.setdefault("input_messages", raw_input)
    if raw_output := get_first_value(attributes, "output", "text_output"):
        fields["output_text"] = raw_output
    if "metrics.ttfb" in attributes:
        fields.setdefault("first_token_seconds", attributes["metrics.ttfb"])
    # After the first response, the service reports the dated response model name.
    if requested_model := as_name(attributes.get("param.model")):
        fields.setdefault("response_model", fields.get("model"))
        fields["model"] = requested_model


CONVENTION = Convention(
    markers=(
        *("conversation.type", "turn.number", "service.operation", "metrics.ttfb"),
        *("input", "output", "stream", "transcript", "voice_id", "vad_enabled"),
    ),
    refine=_refine_span,
)
