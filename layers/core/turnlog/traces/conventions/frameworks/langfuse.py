"""Conventions of Langfuse's SDKs, and Langfuse attributes that applications set manually."""

from typing import Any

from turnlog.traces.conventions.base import Convention, FieldName, SpanFields
from turnlog.traces.conventions.envelopes import unwrap_call_arguments
from turnlog.traces.conventions.frameworks.langchain import unwrap_tool_message
from turnlog.traces.conventions.messages import get_first_value
from turnlog.traces.conventions.recorded_calls import (
    decode_metadata,
    read_model_call,
)
from turnlog.traces.json_values import as_count, as_number, as_text, parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_OBSERVATION_PREFIX = "langfuse.observation"
_KIND_BY_TYPE: dict[str, StepKind] = {
    "agent": "agent",
    "generation": "model",
    "tool": "tool",
    "retriever": "retrieval",
    "embedding": "embedding",
    "chain": "other",
    "event": "other",
    "guardrail": "other",
    "evaluator": "other",
}
_USAGE_KEYS_BY_FIELD: dict[FieldName, tuple[str, ...]] = {
    "cache_read_tokens": (
        *("input_cache_read", "input_cached_tokens", "cache_read_input_tokens"),
        *("input_priority_cache_read", "input_flex_cache_read", "cached_content_token_count"),
    ),
    "cache_write_tokens": ("input_cache_creation", "cache_creation_input_tokens"),
    "cache_write_1h_tokens": ("input_ephemeral_1h_input_tokens", "input_cache_creation_1h"),
    "reasoning_tokens": ("output_reasoning", "output_reasoning_tokens", "reasoning_tokens"),
    "input_audio_tokens": ("input_audio", "input_audio_tokens"),
    "output_audio_tokens": ("output_audio", "output_audio_tokens"),
}


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    attributes = span.attributes
    observation_type = str(attributes.get(f"{_OBSERVATION_PREFIX}.type")).lower()
    if observation_type in ("guardrail", "evaluator"):
        fields["checks"] = True
    if kind is None and "response_model" in fields and "operation" not in fields:
        kind = "model"
    if kind == "model":
        read_model_call(fields)
    elif kind not in ("tool", "retrieval"):
        for direction in ("input", "output"):
            if trace_value := attributes.get(f"langfuse.trace.{direction}"):
                fields[direction] = trace_value
    if str(attributes.get(f"{_OBSERVATION_PREFIX}.level")).upper() == "ERROR":
        message = as_text(attributes.get(f"{_OBSERVATION_PREFIX}.status_message") or "")
        if not span.events:  # an exception event distinguishes an interrupt from a failure
            fields["failure"] = ("", message)
    _read_usage(parse_structured(attributes.get(f"{_OBSERVATION_PREFIX}.usage_details")), fields)
    _read_cost(parse_structured(attributes.get(f"{_OBSERVATION_PREFIX}.cost_details")), fields)
    if kind == "agent" or not span.parent_id or attributes.get("langfuse.internal.is_app_root"):
        _add_observation_metadata(span, fields)
    decode_metadata(fields)
    return kind


def _read_usage(usage: Any, fields: SpanFields) -> None:
    """Read `usage`: a provider's usage object, or Langfuse's mutually exclusive buckets."""
    if type(usage) is not dict or "input_tokens" in fields:
        return
    if "input" not in usage and "output" not in usage:
        fields.setdefault("usage_record", usage)
        fields.setdefault("total_tokens", usage.get("total") or usage.get("total_tokens"))
        return
    counts = {key: count for key, value in usage.items() if (count := as_count(value))}
    inputs, outputs = counts.get("input", 0), counts.get("output", 0)
    total = counts.get("total")
    # Older SDKs also count a sub-bucket in its parent bucket, which the total reveals.
    if total != inputs + outputs:
        outputs, inputs = _sum_token_buckets(counts, "output"), _sum_token_buckets(counts, "input")
        if total and outputs <= total < inputs + outputs:
            inputs = total - outputs
    fields["input_tokens"], fields["output_tokens"] = inputs, outputs
    if total and total > inputs + outputs:
        fields["total_tokens"] = total
    for field_name, names in _USAGE_KEYS_BY_FIELD.items():
        if count := get_first_value(counts, *names):
            fields[field_name] = count


def _sum_token_buckets(counts: dict[str, int], direction: str) -> int:
    tiers = (f"{direction}_priority", f"{direction}_flex")  # they duplicate the direction's total
    return sum(
        count
        for key, count in counts.items()
        if direction in key and key not in tiers and "ephemeral" not in key
    )


def _read_cost(cost: Any, fields: SpanFields) -> None:
    if type(cost) is dict and cost:
        parts = (as_number(dollars) or 0 for dollars in cost.values())
        fields.setdefault("cost_usd", cost["total"] if "total" in cost else sum(parts))


def _add_observation_metadata(span: Span, fields: SpanFields) -> None:
    """Add the metadata of a root or agent `span`. Other observations' metadata is per step."""
    prefix = f"{_OBSERVATION_PREFIX}.metadata"
    encoded = parse_structured(span.attributes.get(prefix))
    metadata = dict(encoded) if type(encoded) is dict else {}
    for key, value in span.attributes.items():
        if key.startswith(f"{prefix}."):
            metadata[key[len(prefix) + 1 :]] = value
    if metadata.pop("is_langchain_root", None):
        metadata.pop("tags", None)  # Langfuse's LangChain handler duplicates the tags in metadata
    if metadata:
        fields["metadata_fields"] = [*fields.get("metadata_fields", ()), metadata]


CONVENTION = Convention(
    kinds={f"{_OBSERVATION_PREFIX}.type": _KIND_BY_TYPE},
    names={
        "conversation": ("langfuse.session.id", "langfuse.trace.metadata.langfuse_session_id"),
        "user": ("langfuse.user.id", "langfuse.trace.metadata.langfuse_user_id"),
        "release": ("langfuse.release",),
        "environment": ("langfuse.environment",),
        "prompt_version": (f"{_OBSERVATION_PREFIX}.prompt.version", "langfuse.prompt.version"),
        "tags": ("langfuse.trace.tags", "langfuse.tags"),
        "metadata": ("langfuse.trace.metadata", "langfuse.metadata"),
        # Langfuse's wrappers overwrite the requested model name with the response model name.
        "response_model": (f"{_OBSERVATION_PREFIX}.model.name", f"{_OBSERVATION_PREFIX}.model"),
        "parameters": (f"{_OBSERVATION_PREFIX}.model.parameters",),
        "first_token_time": (f"{_OBSERVATION_PREFIX}.completion_start_time",),
        "input": (f"{_OBSERVATION_PREFIX}.input",),
        "output": (f"{_OBSERVATION_PREFIX}.output",),
    },
    metadata_prefixes=("langfuse.trace.metadata.", "langfuse.metadata."),
    marker_pattern=r"langfuse\.(?:trace|observation)\.",
    refine=_refine_span,
    tool_envelopes={
        f"{_OBSERVATION_PREFIX}.input": unwrap_call_arguments,
        f"{_OBSERVATION_PREFIX}.output": unwrap_tool_message,
    },
    internal_metadata=("langfuse_",),
)
