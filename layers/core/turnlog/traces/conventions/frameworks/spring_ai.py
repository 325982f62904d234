"""Spring AI's observations."""

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    attributes = span.attributes
    if attributes["spring.ai.kind"] == "vector_store":
        return "retrieval" if attributes.get("db.operation.name") == "query" else "other"
    return kind


CONVENTION = Convention(
    kinds={
        "spring.ai.kind": {"chat_client": "agent", "advisor": "other", "tool_call": "tool"},
        "gen_ai.operation.name": {"embedding": "embedding"},
    },
    names={
        "conversation": ("spring.ai.chat.client.conversation.id",),
        "input_text": ("spring.ai.chat.client.user.text", "db.vector.query.content"),
        "tool_name": ("spring.ai.tool.definition.name",),
        "call_id": ("spring.ai.tool.call.id",),
        "arguments": ("spring.ai.tool.call.arguments",),
        "result": ("spring.ai.tool.call.result",),
        "documents": ("db.vector.query.response.documents",),
    },
    markers=("spring.ai.kind",),
    refine=_refine_span,
    tool_span_prefixes=("tool_call ",),
    placeholder_names=("spring_ai chat_client",),
)
