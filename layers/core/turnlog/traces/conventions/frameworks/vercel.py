"""The Vercel AI SDK's `ai.*` attributes. Version 7 and later mostly use GenAI attributes."""

from turnlog.traces.conventions.base import Convention
from turnlog.traces.models import StepKind

# The SDK has no conversation or user id attributes, so applications pass ids as metadata.
_METADATA_PREFIXES = ("ai.telemetry.metadata", "ai.settings.context")
_CONVERSATION_KEYS = ("conversation", "session", "thread", "chat")

_KIND_BY_OPERATION: dict[str, StepKind] = {
    "ai.generateText": "agent",
    "ai.streamText": "agent",
    "ai.generateObject": "agent",
    "ai.streamObject": "agent",
    "ai.generateText.doGenerate": "model",
    "ai.streamText.doStream": "model",
    "ai.generateObject.doGenerate": "model",
    "ai.streamObject.doStream": "model",
    "ai.toolCall": "tool",
    "ai.embed": "embedding",
    "ai.embed.doEmbed": "embedding",
    "ai.embedMany": "embedding",
    "ai.embedMany.doEmbed": "embedding",
    "ai.rerank": "retrieval",
    "ai.rerank.doRerank": "retrieval",
}


def _build_metadata_keys(*subjects: str) -> tuple[str, ...]:
    return tuple(
        f"{prefix}.{subject}{suffix}"
        for subject in subjects
        for prefix in _METADATA_PREFIXES
        for suffix in ("Id", "_id")
    )


CONVENTION = Convention(
    kinds={"ai.operationId": _KIND_BY_OPERATION},
    names={
        "conversation": _build_metadata_keys(*_CONVERSATION_KEYS),
        "user": _build_metadata_keys("user"),
        "tags": tuple(f"{prefix}.tags" for prefix in _METADATA_PREFIXES),
        "first_token_ms": ("ai.response.msToFirstChunk", "ai.stream.msToFirstChunk"),
        "agent_name": ("ai.telemetry.functionId",),
        "model": ("ai.model.id",),
        "response_model": ("ai.response.model",),
        "response_id": ("ai.response.id",),
        "provider": ("ai.model.provider",),
        "input_messages": ("ai.prompt.messages",),
        "input": ("ai.prompt", "ai.value", "ai.values"),
        "output_text": ("ai.response.text", "ai.response.object", "ai.result.text"),
        "requested_calls": ("ai.response.toolCalls", "ai.result.toolCalls"),
        "input_tokens": ("ai.usage.inputTokens", "ai.usage.promptTokens"),
        "output_tokens": ("ai.usage.outputTokens", "ai.usage.completionTokens"),
        "total_tokens": ("ai.usage.totalTokens",),
        "cache_read_tokens": (
            "ai.usage.inputTokenDetails.cacheReadTokens",
            "ai.usage.cachedInputTokens",
        ),
        "cache_write_tokens": ("ai.usage.inputTokenDetails.cacheWriteTokens",),
        "reasoning_tokens": (
            "ai.usage.outputTokenDetails.reasoningTokens",
            "ai.usage.reasoningTokens",
        ),
        "candidates": ("ai.documents",),
        "documents": ("ai.ranking",),
        "tool_name": ("ai.toolCall.name",),
        "call_id": ("ai.toolCall.id",),
        "arguments": ("ai.toolCall.args", "ai.toolCall.input"),
        "result": ("ai.toolCall.result", "ai.toolCall.output"),
    },
    metadata_prefixes=tuple(f"{prefix}." for prefix in _METADATA_PREFIXES),
)
