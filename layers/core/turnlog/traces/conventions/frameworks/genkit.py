"""Genkit, which records the input and output of each action as JSON in `genkit:*` attributes."""

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.json_values import as_name, parse_payload
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_KIND_BY_TYPE: dict[str, StepKind] = {
    "flow": "agent",
    "agent": "agent",
    "model": "model",
    "tool": "tool",
    "tool.v2": "tool",
    "retriever": "retrieval",
    "reranker": "retrieval",
    "embedder": "embedding",
}
_PROVIDER_BY_PLUGIN = {"googleai": "google", "vertexai": "google"}


def _refine_action(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    name = as_name(span.attributes.get("genkit:name")) or span.name
    if kind in ("model", "embedding"):
        plugin, _, model = name.partition("/")
        fields.setdefault("model", model or name)
        if model:
            fields.setdefault("provider", _PROVIDER_BY_PLUGIN.get(plugin, plugin))
    elif kind == "tool":
        fields.setdefault("tool_name", name)
        return kind
    elif kind == "agent":
        fields.setdefault("agent_name", name)
    elif span.attributes.get("genkit:metadata:subtype") == "evaluator":
        fields["checks"] = True
    for side in ("input", "output"):
        if side in fields:
            fields[side] = parse_payload(fields[side])
    if kind == "model" and type(output := fields.get("output")) is dict and "message" in output:
        fields["output_messages"] = [output["message"]]
    return kind


CONVENTION = Convention(
    kinds={"genkit:metadata:subtype": _KIND_BY_TYPE},
    names={
        "conversation": ("genkit:sessionId", "genkit:metadata:sessionId"),
        "input": ("genkit:input",),
        "output": ("genkit:output",),
    },
    markers=("genkit:type",),
    refine=_refine_action,
    pause_exceptions=("ToolInterruptError",),
)
