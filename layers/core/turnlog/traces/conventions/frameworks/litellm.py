"""LiteLLM's `otel` callback, in the SDK and in the proxy."""

import re

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.conventions.messages import get_first_value
from turnlog.traces.json_values import parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_CALL_TYPES: dict[str, StepKind] = {
    "completion": "model",
    "text_completion": "model",
    "responses": "model",
    "anthropic_messages": "model",
    "generate_content": "model",
    "generate_content_stream": "model",
    "embedding": "embedding",
    "rerank": "retrieval",
    "vector_store_search": "retrieval",
    "call_mcp_tool": "tool",
}
_KIND_BY_CALL_TYPE = _CALL_TYPES | {f"a{name}": kind for name, kind in _CALL_TYPES.items()}
_RAW_SPAN = "raw_gen_ai_request"
_FUNCTION_CALL_PATTERN = re.compile(r"gen_ai\.completion\.(\d+)\.function_call\.name")
_RESPONSE_KEYS = ("choices", "candidates", "output", "content", "usage", "usageMetadata")


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    if span.name == _RAW_SPAN:
        return _read_raw_call(span, fields)
    # On the caller's span, these attributes may be stale values from an earlier call.
    if kind == "model" and span.origin.scope_name == "litellm":
        _read_function_calls(span, fields)
    return kind


def _read_raw_call(span: Span, fields: SpanFields) -> StepKind:
    """Read a raw request span, the only per-call record if LiteLLM reuses the caller's span."""
    raw_fields = {}
    for key, value in span.attributes.items():
        if len(segments := key.split(".", 2)) == 3 and segments[0] == "llm":
            fields["provider"], raw_fields[segments[2]] = segments[1], value
    response = {
        key: parse_structured(raw_fields[key]) for key in _RESPONSE_KEYS if key in raw_fields
    }
    request_messages = get_first_value(raw_fields, "messages", "contents", "input")
    if request_messages is None or response.keys() <= {"usage"}:
        return "other"  # a stream or an embedding; the parent span has more detail
    if "content" in response:
        response["role"] = "assistant"
    fields["input_messages"], fields["output"] = request_messages, response
    fields["response_model"] = get_first_value(raw_fields, "model", "modelVersion")
    fields["response_id"] = get_first_value(raw_fields, "id", "responseId")
    return "model"


def _read_function_calls(span: Span, fields: SpanFields) -> None:
    """Add the requested function calls, which LiteLLM's output messages omit."""
    attributes = span.attributes
    calls = [
        {"name": attributes[key], "arguments": attributes.get(f"{key[:-4]}arguments")}
        for key in attributes
        if _FUNCTION_CALL_PATTERN.fullmatch(key)
    ]
    if not calls:
        return
    outputs = parse_structured(attributes.get("gen_ai.output.messages"))
    first = outputs[0] if type(outputs) is list and outputs else None
    message = first if type(first) is dict else {"role": "assistant"}
    fields["output_messages"] = [{**message, "tool_calls": calls}]


CONVENTION = Convention(
    kinds={"gen_ai.operation.name": _KIND_BY_CALL_TYPE, "llm.request.type": _KIND_BY_CALL_TYPE},
    names={
        "user": ("llm.user", "litellm.end_user.id", "metadata.user_api_key_end_user_id"),
        "metadata": ("metadata.requester_metadata",),
        "usage_record": ("metadata.usage_object",),
        "cost_usd": ("litellm.cost.total",),
    },
    metadata_prefixes=("litellm.metadata.",),
    marker_pattern=r"gen_ai\.completion\.0\.function_call\.|llm\.\w+\.(?:messages|contents|input)$",
    refine=_refine_span,
    internal_metadata=("user_api_key",),
)
