"""Braintrust's SDKs and its `braintrust.*` attributes, as JSON or as flattened keys."""

from typing import Any

from turnlog.traces.conventions.base import Convention, FieldName, SpanFields
from turnlog.traces.conventions.envelopes import unwrap_call_arguments
from turnlog.traces.conventions.recorded_calls import (
    read_model_call,
)
from turnlog.traces.json_values import parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_KIND_BY_TYPE: dict[str, StepKind] = {"llm": "model", "tool": "tool"}
_METRIC_NAMES: dict[FieldName, str] = {
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "total_tokens": "tokens",
    "cache_read_tokens": "prompt_cached_tokens",
    "cache_write_tokens": "prompt_cache_creation_tokens",
    "cache_write_1h_tokens": "prompt_cache_creation_1h_tokens",
    "reasoning_tokens": "completion_reasoning_tokens",
    "input_audio_tokens": "prompt_audio_tokens",
    "output_audio_tokens": "completion_audio_tokens",
    "first_token_seconds": "time_to_first_token",
    "cost_usd": "estimated_cost",
}
_METADATA_NAMES: dict[FieldName, str] = {
    "user": "user_id",
    "conversation": "session_id",
    "release": "release",
    "environment": "environment",
}


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    span_attributes, metadata = (
        _read_object_attribute(span, "span_attributes"),
        _read_object_attribute(span, "metadata"),
    )
    span_type = str(span_attributes.get("type"))
    _copy_fields(_read_object_attribute(span, "metrics"), _METRIC_NAMES, fields)
    _copy_fields(metadata, _METADATA_NAMES, fields)
    kind = kind or _KIND_BY_TYPE.get(span_type)
    if kind is None and "type" not in span_attributes and "model" in metadata:
        kind = "model"
    if kind == "model":
        _copy_fields(metadata, {"model": "model", "provider": "provider"}, fields)
        # a model call's metadata contains the request parameters
        fields["inherits_metadata"] = True
        read_model_call(fields)
        return "embedding" if "embed" in span.name.lower() else kind
    if kind == "tool":
        _copy_fields(span_attributes, {"tool_name": "name"}, fields)
    elif span_type in ("score", "review"):
        fields["checks"] = True
    return kind


def _read_object_attribute(span: Span, name: str) -> dict[str, Any]:
    encoded, prefix = (
        parse_structured(span.attributes.get(f"braintrust.{name}")),
        f"braintrust.{name}.",
    )
    flattened = {
        k.removeprefix(prefix): v for k, v in span.attributes.items() if k.startswith(prefix)
    }
    return encoded | flattened if type(encoded) is dict else flattened


def _copy_fields(source: dict[str, Any], names: dict[FieldName, str], fields: SpanFields) -> None:
    for field_name, name in names.items():
        if source.get(name) is not None:
            fields.setdefault(field_name, source[name])


CONVENTION = Convention(
    names={
        "tags": ("braintrust.tags",),
        "metadata": ("braintrust.metadata",),
        "input_messages": ("gen_ai.prompt_json",),
        "output_messages": ("gen_ai.completion_json",),
        "input": ("braintrust.input_json", "braintrust.input"),
        "output": ("braintrust.output_json", "braintrust.output"),
    },
    flattened={"braintrust.input.": "input_messages", "braintrust.output.": "output_messages"},
    metadata_prefixes=("braintrust.metadata.",),
    marker_pattern=r"braintrust\.(?:span_attributes|metrics|metadata)",
    refine=_refine_span,
    tool_envelopes={"braintrust.input_json": unwrap_call_arguments},
)
