"""Mastra's OpenTelemetry exporter, which names a span's input and output after its type."""

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_TYPE_ATTRIBUTE = "mastra.span.type"
_RUN_TYPES = ("agent_run", "workflow_run")
_PAYLOAD_TYPES = (
    *_RUN_TYPES,
    *("workflow_step", "model_generation", "model_step", "tool_call", "mcp_tool_call"),
)


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    span_type = span.attributes[_TYPE_ATTRIBUTE]
    if span.parent_id and span_type not in _RUN_TYPES:
        fields["inherits_metadata"] = True  # inherited metadata plus the response headers
    if span_type in ("processor_run", "scorer_run"):
        fields["checks"] = True
    elif span_type == "mcp_tool_call":
        fields["tool_type"] = "mcp"
    return kind


def _build_metadata_keys(*keys: str) -> tuple[str, ...]:
    return tuple(f"mastra.metadata.{key}" for key in keys)


CONVENTION = Convention(
    kinds={
        _TYPE_ATTRIBUTE: {
            "agent_run": "agent",
            "workflow_run": "agent",
            "tool_call": "tool",
            "mcp_tool_call": "tool",
            "rag_embedding": "embedding",
        }
    },
    names={
        "conversation": _build_metadata_keys("threadId", "sessionId"),
        "user": _build_metadata_keys("userId", "resourceId"),
        "environment": _build_metadata_keys("environment"),
        "tags": ("mastra.tags",),
        "first_token_time": ("mastra.completion_start_time",),
        "input": tuple(f"mastra.{span_type}.input" for span_type in _PAYLOAD_TYPES),
        "output": tuple(f"mastra.{span_type}.output" for span_type in _PAYLOAD_TYPES),
    },
    metadata_prefixes=("mastra.metadata.",),
    markers=(_TYPE_ATTRIBUTE,),
    refine=_refine_span,
)
