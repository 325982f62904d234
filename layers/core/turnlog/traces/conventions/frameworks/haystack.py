"""Haystack's own tracer, which records agents, pipelines and components in `haystack.*`."""

from typing import Any

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.json_values import parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_KIND_BY_SPAN_NAME: dict[str, StepKind] = {
    "haystack.agent.run": "agent",
    "haystack.agent.step.llm": "model",
    "haystack.agent.step.tool": "tool",
    "haystack.pipeline.run": "agent",
    "haystack.async_pipeline.run": "agent",
}
_KIND_BY_CLASS_SUFFIX: dict[str, StepKind] = {
    "Generator": "model",
    "Retriever": "retrieval",
    "Ranker": "retrieval",
    "WebSearch": "retrieval",
    "Embedder": "embedding",
}
_PAYLOAD_PREFIXES = (
    "haystack.agent.step.llm",
    "haystack.agent.step.tool",
    "haystack.agent",
    "haystack.component",
)


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    attributes = span.attributes
    class_name = str(attributes.get("haystack.component.type"))
    kind = (
        kind
        or _KIND_BY_SPAN_NAME.get(span.name)
        or next((k for end, k in _KIND_BY_CLASS_SUFFIX.items() if class_name.endswith(end)), None)
    )
    if "haystack.pipeline.input_data" in attributes:
        fields.setdefault(
            "input", {"data": parse_structured(attributes["haystack.pipeline.input_data"])}
        )
    if (
        kind in ("model", "embedding")
        and type(output := parse_structured(fields.get("output"))) is dict
    ):
        _read_replies(output, fields)
    if (
        class_name.endswith("Ranker")
        and type(request := parse_structured(fields.get("input"))) is dict
    ):
        fields.setdefault("candidates", request.get("documents"))
    return kind


def _read_replies(output: dict[str, Any], fields: SpanFields) -> None:
    """Read the model and its usage, which are in the `meta` of a chat reply or of `output`."""
    meta = output.get("meta")
    if type(replies := output.get("replies")) is list and replies:
        fields.setdefault("output_messages", replies)
        if type(replies[0]) is dict:
            meta = replies[0].get("meta")
    if type(meta) is list and meta:
        meta = meta[0]
    if type(meta) is dict:
        fields.setdefault("response_model", meta.get("model"))
        fields.setdefault("usage_record", meta.get("usage"))


CONVENTION = Convention(
    names={
        "tool_name": ("haystack.tool.name",),
        "input": tuple(f"{prefix}.input" for prefix in _PAYLOAD_PREFIXES),
        "output": tuple(f"{prefix}.output" for prefix in _PAYLOAD_PREFIXES),
    },
    marker_pattern=r"haystack\.",
    refine=_refine_span,
)
