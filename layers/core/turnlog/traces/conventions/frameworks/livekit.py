"""Conventions of LiveKit Agents, which records a whole session as one trace."""

from typing import Any

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.conventions.messages import get_first_value
from turnlog.traces.json_values import as_text, parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_MODEL_CALLS = ("llm_request", "realtime_inference", "realtime_metrics")


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    name, attributes = span.name, span.attributes
    if name == "agent_session":
        fields["session_role"] = "session"
        return "other"
    if name in ("agent_turn", "assistant_turn"):
        # A turn without a message is a greeting, or continues after a tool call.
        fields["session_role"] = "exchange" if fields.get("input_text") else "speech"
        if response_text := get_first_value(attributes, *_build_attribute_keys("response.text")):
            fields["output_text"] = response_text
        return "agent"
    if name == "function_tool":
        if attributes.get("lk.function_tool.is_error") is True:
            fields["failure"] = ("", as_text(fields.get("result") or ""))
        return "tool"
    if name in _MODEL_CALLS or kind == "model":
        _read_metrics(parse_structured(attributes.get("lk.llm_metrics")), fields)
        return "model"
    if name == "user_turn":
        fields["session_role"] = "exchange"
    elif name in ("judge_evaluation", "amd"):
        fields["checks"] = True
    if span.origin.scope_name.startswith("livekit") and "input_tokens" not in fields:
        # Every stage names its model: speech to text, text to speech, and each attempt.
        fields.pop("model", None)
        fields.pop("response_model", None)
    return kind


def _read_metrics(metrics: Any, fields: SpanFields) -> None:
    """Read the fields that older versions report only in `metrics`."""
    if type(metrics) is dict:
        fields.setdefault("cache_read_tokens", metrics.get("prompt_cached_tokens"))
        fields.setdefault("first_token_seconds", metrics.get("ttft"))


def _build_attribute_keys(*names: str) -> tuple[str, ...]:
    """Return `names` with both prefixes. Newer versions use `lk.pii` for personal data."""
    return tuple(f"{prefix}.{name}" for name in names for prefix in ("lk.pii", "lk"))


CONVENTION = Convention(
    names={
        "user": _build_attribute_keys("participant_identity"),
        "agent_name": ("lk.agent_label",),
        "input_text": _build_attribute_keys("user_input", "user_transcript"),
        "cache_read_tokens": ("gen_ai.usage.input_cached_tokens",),
        "tool_name": ("lk.function_tool.name",),
        "call_id": ("lk.function_tool.id",),
        "arguments": _build_attribute_keys("function_tool.arguments"),
        "result": _build_attribute_keys("function_tool.output"),
    },
    marker_pattern=r"lk\.",
    refine=_refine_span,
)
