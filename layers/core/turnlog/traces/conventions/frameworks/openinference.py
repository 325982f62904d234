"""OpenInference, with the envelopes that its LangChain, LlamaIndex and OpenAI Agents parts add."""

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.conventions.envelopes import unwrap_call_arguments
from turnlog.traces.conventions.frameworks.langchain import RESUME_PATTERN
from turnlog.traces.conventions.frameworks.openai_agents import read_handoff
from turnlog.traces.json_values import parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import STATUS_ERROR, Span

_KIND_BY_TYPE: dict[str, StepKind] = {
    "agent": "agent",
    "llm": "model",
    "tool": "tool",
    "retriever": "retrieval",
    "reranker": "retrieval",
    "embedding": "embedding",
    "chain": "other",
    "guardrail": "other",
    "evaluator": "other",
    "prompt": "other",
}
_MODEL_CALL_FIELDS = frozenset(
    ("model", "response_model", "input_messages", "output", "input_tokens", "total_tokens")
)


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    if kind != "model" and '"langgraph_node"' in str(fields.get("metadata")):
        fields["inherits_metadata"] = True
    if kind == "model":
        # `llm.model_name` is often the dated model name from the API response.
        parameters = parse_structured(fields.get("parameters"))
        if isinstance(parameters, dict) and type(parameters.get("model")) is str:
            fields.setdefault("model", parameters["model"])
        if _MODEL_CALL_FIELDS.isdisjoint(fields) and span.status_code != STATUS_ERROR:
            return "other"  # LlamaIndex sets this kind on the thread that consumes a stream
    elif kind == "tool":
        is_handoff = read_handoff(span, fields)
        if not is_handoff and isinstance(
            metadata := parse_structured(fields.get("metadata")), dict
        ):
            fields.setdefault("call_id", metadata.get("lc_tool_call_id"))
    elif kind != "retrieval":
        _read_wrapper(span, fields)
    return kind


def _read_wrapper(span: Span, fields: SpanFields) -> None:
    if str(span.attributes["openinference.span.kind"]).lower() in ("guardrail", "evaluator"):
        fields["checks"] = True
    if "input" in fields:
        # On a LangChain chain, `input_messages` is the conversation's first message, not this
        # turn's.
        fields.pop("input_messages", None)
    if type(raw_input := fields.get("input")) is str and RESUME_PATTERN.match(raw_input):
        fields["resumes"] = True
    if type(raw_output := fields.get("output")) is str and '"structured_response": {' in raw_output:
        fields["structured_answer"] = True


CONVENTION = Convention(
    kinds={"openinference.span.kind": _KIND_BY_TYPE},
    names={
        "conversation": (
            "session.id",
            "conversation.id",
        ),
        "agent_name": ("agent.name",),
        "metadata": ("metadata",),
        "tags": ("tag.tags",),
        "prompt_version": ("llm.prompt_template.version",),
        "model": ("llm.request.model_name", "embedding.model_name", "reranker.model_name"),
        "response_model": ("llm.response.model_name", "llm.model_name"),
        "provider": ("llm.provider", "llm.system"),
        "parameters": ("llm.invocation_parameters",),
        "prompt_template": ("llm.prompt_template.template",),
        "prompt_variables": ("llm.prompt_template.variables",),
        "input_tokens": ("llm.token_count.prompt",),
        "output_tokens": ("llm.token_count.completion",),
        "total_tokens": ("llm.token_count.total",),
        "cache_read_tokens": ("llm.token_count.prompt_details.cache_read",),
        "cache_write_tokens": ("llm.token_count.prompt_details.cache_write",),
        "reasoning_tokens": ("llm.token_count.completion_details.reasoning",),
        "cost_usd": ("llm.cost.total",),
        "tool_name": ("tool.name",),
        "call_id": ("tool.id", "tool_call.id"),
        "documents": ("retrieval.documents", "reranker.output_documents"),
        "candidates": ("reranker.input_documents",),
        "input_text": ("reranker.query",),
        "input": ("input.value",),
        "output": ("output.value",),
        "input_type": ("input.mime_type",),
        "output_type": ("output.mime_type",),
    },
    flattened={
        "llm.input_messages.": "input_messages",
        "llm.output_messages.": "output_messages",
        "retrieval.documents.": "documents",
        "reranker.input_documents.": "candidates",
        "reranker.output_documents.": "documents",
    },
    markers=("openinference.span.kind",),
    refine=_refine_span,
    tool_envelopes={"input.value": unwrap_call_arguments},
    conversation_resources=("session.id",),
    first_token_events=("First Token Stream Event",),
)
