"""Google's Agent Development Kit: GenAI attributes, plus content in Gemini's own shapes."""

from typing import Any

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.conventions.messages import is_reasoning_part
from turnlog.traces.json_values import as_count, parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_ATTRIBUTE_PREFIX = "gcp.vertex.agent"
_MIN_TOKENS_FOR_ESTIMATE = 100
_BYTES_PER_TOKEN_RANGE = (2, 6)
_CONFIRMATION_REQUIRED_RESULT = {
    "error": "This tool call requires confirmation, please approve or reject."
}


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    if kind != "tool":
        if kind == "model" and "gen_ai.output.messages" in span.attributes:
            _mark_reasoning_parts(fields)
        is_adk_scope = span.origin.scope_name == _ATTRIBUTE_PREFIX
        if is_adk_scope and "gen_ai.usage.reasoning.output_tokens" in span.attributes:
            # unlike Gemini, ADK includes them in output tokens
            fields.pop("reasoning_tokens", None)
        return kind
    if fields.get("tool_name") == "(merged tools)":
        return "other"  # duplicates parallel calls that have their own spans
    result = parse_structured(fields.get("result"))
    if isinstance(result, dict) and result.keys() == {"result"}:
        fields["result"] = result["result"]  # ADK wraps non-dict results
    elif result == _CONFIRMATION_REQUIRED_RESULT:
        fields.update({"pauses": True, "result": None})
    return kind


def _mark_reasoning_parts(fields: SpanFields) -> None:
    """Mark the reasoning parts in `fields`, which ADK records as text parts before the answer."""
    reasoning_tokens = as_count(fields.get("reasoning_tokens"))
    # Gemini always reports reasoning tokens. Other models' adapters may not.
    if not reasoning_tokens and "output_tokens" in fields and "gemini" in str(fields.get("model")):
        return
    messages = parse_structured(fields["output_messages"])
    if type(messages) is not list or len(messages) != 1 or type(message := messages[0]) is not dict:
        return
    parts = message.get("parts")
    if type(parts) is not list or any(
        type(part) is not dict or is_reasoning_part(part) for part in parts
    ):
        return
    texts = {index: part["content"] for index, part in enumerate(parts) if _is_text(part)}
    output_tokens = as_count(fields.get("output_tokens"))
    answer_tokens = (output_tokens or 0) - reasoning_tokens if reasoning_tokens else 0
    has_no_answer = reasoning_tokens and (
        reasoning_tokens == output_tokens
        or (len(texts) == 1 and message.get("finish_reason") == "length")
    )
    start = len(texts) if has_no_answer else _find_answer_start(list(texts.values()), answer_tokens)
    reasoning_indexes = set(list(texts)[:start])
    marked = [
        {**p, "type": "reasoning"} if index in reasoning_indexes else p
        for index, p in enumerate(parts)
    ]
    fields["output_messages"] = [{**message, "parts": marked}]


def _is_text(part: dict[str, Any]) -> bool:
    content = part.get("content")
    return part.get("type") == "text" and type(content) is str and bool(content.strip())


def _find_answer_start(texts: list[str], answer_tokens: int) -> int:
    """Return the index of the first answer part in `texts`.

    Parts before the last are included only if they cannot be reasoning.
    """
    start = max(0, len(texts) - 1)
    while start > 1 and _is_continuation(texts[start - 1], texts[start]):
        start -= 1
    if answer_tokens >= _MIN_TOKENS_FOR_ESTIMATE:
        min_bytes, max_bytes = (answer_tokens * rate for rate in _BYTES_PER_TOKEN_RANGE)
        sizes = [len(text.encode()) for text in texts]
        size = sum(sizes[start:])
        # Gemini begins each thought with a title in bold.
        while start and size < min_bytes and not texts[start - 1].startswith("**"):
            size += sizes[start - 1]
            if size > max_bytes or sum(sizes) < min_bytes:
                break
            start -= 1
    return start


def _is_continuation(text: str, next_text: str) -> bool:
    return text.rstrip(" ")[-1] not in ".!?\n" and (text[-1] == " " or next_text[0] in " ,.!?")


CONVENTION = Convention(
    names={
        "conversation": (f"{_ATTRIBUTE_PREFIX}.session_id",),
        "input_messages": (f"{_ATTRIBUTE_PREFIX}.llm_request",),
        "output_messages": (f"{_ATTRIBUTE_PREFIX}.llm_response",),
        "arguments": (f"{_ATTRIBUTE_PREFIX}.tool_call_args",),
        "result": (f"{_ATTRIBUTE_PREFIX}.tool_response",),
    },
    markers=(f"{_ATTRIBUTE_PREFIX}.event_id",),
    refine=_refine_span,
    handoff_prefixes=("transfer_to_",),
    tool_types={
        "agenttool": "subagent",
        "transfertoagenttool": "subagent",
        "mcptool": "mcp",
        "restapitool": "api_call",
    },
    # The tags that `PlanReActPlanner` instructs the model to emit.
    reasoning_prefixes=("/*PLANNING*/", "/*REPLANNING*/", "/*REASONING*/", "/*ACTION*/"),
    answer_markers=("/*FINAL_ANSWER*/",),
)
