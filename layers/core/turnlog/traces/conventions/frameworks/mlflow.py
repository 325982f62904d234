"""MLflow Tracing, which writes the value of every attribute as JSON."""

from turnlog.traces.conventions.base import Convention, FieldName, SpanFields
from turnlog.traces.conventions.envelopes import unwrap_call_arguments
from turnlog.traces.conventions.frameworks.langchain import unwrap_tool_message
from turnlog.traces.conventions.messages import get_first_value
from turnlog.traces.conventions.recorded_calls import (
    decode_metadata,
    read_model_call,
)
from turnlog.traces.json_values import parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_KIND_BY_TYPE: dict[str, StepKind] = {
    "agent": "agent",
    "workflow": "agent",
    "llm": "model",
    "chat_model": "model",
    "tool": "tool",
    "retriever": "retrieval",
    "reranker": "retrieval",
    "embedding": "embedding",
    **dict.fromkeys(("chain", "parser", "memory", "task", "guardrail", "evaluator"), "other"),
}
_FIELD_NAMES: tuple[FieldName, ...] = (
    *("conversation", "user", "model", "response_model", "provider"),
    *("release", "environment", "prompt_version", "call_id"),
)


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    attributes = span.attributes
    span_type = attributes.get("mlflow.spanType")
    if span_type is None and not span.origin.scope_name.startswith("mlflow"):
        return kind
    if kind in ("model", "embedding") and "model" in attributes:
        fields["model"] = attributes["model"]  # the other attributes contain the response model
    if kind == "tool" and "tool_call_id" in attributes:
        fields.setdefault("call_id", attributes["tool_call_id"])
    for field_name in _FIELD_NAMES:
        if field_name in fields:
            fields[field_name] = parse_structured(fields[field_name])
    if kind == "model":
        read_model_call(fields)
    elif str(parse_structured(span_type)).lower() in ("guardrail", "evaluator"):
        fields["checks"] = True
    if type(cost := parse_structured(attributes.get("mlflow.llm.cost"))) is dict:
        fields.setdefault("cost_usd", cost.get("total_cost"))
    linked = get_first_value(
        attributes, "mlflow.linkedPrompts", "mlflow.traceTag.mlflow.linkedPrompts"
    )
    if type(prompts := parse_structured(linked)) is list and prompts and type(prompts[0]) is dict:
        fields.setdefault("prompt_version", prompts[0].get("version"))
    decode_metadata(fields)
    return kind


CONVENTION = Convention(
    kinds={
        "mlflow.spanType": _KIND_BY_TYPE
        | {f'"{name}"': kind for name, kind in _KIND_BY_TYPE.items()}
    },
    names={
        "conversation": ("mlflow.trace.session",),
        "user": ("mlflow.trace.user",),
        "response_model": ("mlflow.llm.model",),
        "provider": ("mlflow.llm.provider",),
        "usage_record": ("mlflow.chat.tokenUsage",),
        "input": ("mlflow.spanInputs",),
        "output": ("mlflow.spanOutputs",),
    },
    metadata_prefixes=("mlflow.traceTag.",),
    # With its GenAI setting enabled, `model` is the only MLflow attribute that remains.
    markers=("mlflow.spanType", "mlflow.traceRequestId", "model"),
    refine=_refine_span,
    tool_envelopes={
        "mlflow.spanInputs": unwrap_call_arguments,
        "mlflow.spanOutputs": unwrap_tool_message,
    },
    internal_metadata=("mlflow.",),
    first_token_events=("mlflow.chunk.item.0", "new_token"),
)
