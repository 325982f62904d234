"""OpenLLMetry: Traceloop's decorators, its numbered prompts and its vector store spans."""

from typing import Any

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.conventions.envelopes import unwrap_call_arguments
from turnlog.traces.conventions.frameworks.langchain import RESUME_PATTERN
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_PROPERTY_PREFIX = "traceloop.association.properties"
_VECTOR_STORES = {
    "chroma",
    "chromadb",
    "lancedb",
    "marqo",
    "milvus",
    "pinecone",
    "qdrant",
    "weaviate",
}
_HIT_EVENTS = ("db.query.result", "db.search.result", "db.pinecone.query.result")


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    attributes = span.attributes
    entity = attributes.get("traceloop.entity.name")
    if kind == "tool" and entity:
        fields.setdefault("tool_name", entity)
        # OpenLLMetry copies its envelopes to the GenAI attributes, which are not unwrapped.
        if fields.get("arguments") == fields.get("input"):
            fields.pop("arguments", None)
        if fields.get("result") == fields.get("output"):
            fields.pop("result", None)
    elif kind == "agent" and entity:
        fields.setdefault("agent_name", entity)
        if type(raw_input := fields.get("input")) is str and RESUME_PATTERN.match(raw_input):
            fields["resumes"] = True
    hits = [
        {key.rpartition(".")[2]: value for key, value in event.attributes.items()}
        for event in span.events
        if event.name in _HIT_EVENTS
    ]
    if hits:
        fields.setdefault("documents", hits)
    store = str(attributes.get("db.system") or attributes.get("db.system.name")).lower()
    is_search = store in _VECTOR_STORES and ("query" in span.name or "search" in span.name)
    return kind or ("retrieval" if hits or is_search else None)


def _unwrap_arguments(value: dict[str, Any]) -> Any:
    """Return `value` without OpenLLMetry's LangChain envelope or `args`/`kwargs` envelope."""
    return (
        value["inputs"]
        if "input_str" in value and "inputs" in value
        else unwrap_call_arguments(value)
    )


def _unwrap_result(value: dict[str, Any]) -> Any:
    return value["output"] if value.keys() == {"output", "kwargs"} else value


CONVENTION = Convention(
    kinds={
        "traceloop.span.kind": {
            "workflow": "agent",
            "agent": "agent",
            "tool": "tool",
            "task": "other",
        },
        "llm.request.type": {
            "chat": "model",
            "completion": "model",
            "embedding": "embedding",
            "rerank": "retrieval",
        },
    },
    names={
        "conversation": tuple(
            f"{_PROPERTY_PREFIX}.{subject}_id"
            for subject in ("conversation", "session", "thread", "chat")
        ),
        "user": (f"{_PROPERTY_PREFIX}.user_id",),
        "prompt_template": ("traceloop.prompt.template",),
        "prompt_version": ("traceloop.prompt.version_name", "traceloop.prompt.version"),
        "total_tokens": ("llm.usage.total_tokens",),
        "reasoning_tokens": ("llm.usage.reasoning_tokens",),
        "input": ("traceloop.entity.input",),
        "output": ("traceloop.entity.output",),
    },
    flattened={"gen_ai.prompt.": "input_messages", "gen_ai.completion.": "output_messages"},
    metadata_prefixes=(f"{_PROPERTY_PREFIX}.",),
    first_token_events=("llm.content.completion.chunk",),
    markers=("traceloop.span.kind", "db.system", "db.system.name"),
    refine=_refine_span,
    tool_envelopes={
        "traceloop.entity.input": _unwrap_arguments,
        "traceloop.entity.output": _unwrap_result,
    },
)
