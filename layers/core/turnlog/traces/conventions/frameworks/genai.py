"""OpenTelemetry's GenAI conventions, as attributes and as events, and their dialects."""

import re
from typing import Any

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.conventions.messages import is_tool_result_part, unwrap_text_blocks
from turnlog.traces.conventions.truncated_json import parse_truncated_json
from turnlog.traces.conventions.usage_details import ATTRIBUTES_BY_FIELD as DETAIL_ATTRIBUTES
from turnlog.traces.json_values import as_count, parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import LOG_BODY, Attributes, Span, SpanEvent

_KIND_BY_OPERATION: dict[str, StepKind] = {
    "chat": "model",
    "text_completion": "model",
    "generate_content": "model",
    "embeddings": "embedding",
    "retrieval": "retrieval",
    "retrieve": "retrieval",
    "vector_db_retrieve": "retrieval",
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
    "invoke_graph": "agent",
    "invoke_swarm": "agent",
    "create_agent": "other",
}
_EVENT_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_MESSAGE_INDEX_KEY = "CHAT_MESSAGE_INDEX"
_ELIDED_MARKER = "<elided>"  # Google's instrumentation sends this if content capture is disabled
_EARLY_STOP_PATTERN = re.compile(r'"finish_reason": ?"(interrupt|tool_call)"\}\]$')
_APPROVAL_REQUEST_PATTERN = re.compile(r'"type": ?"\w+_approval_request"')


def _build_usage_keys(*names: str) -> tuple[str, ...]:
    prefixes = ("gen_ai.usage", "gen_ai.aggregated_usage")
    return tuple(f"{prefix}.{name}" for prefix in prefixes for name in names)


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    if span.attributes.get("mcp.method.name") == "tools/call":
        fields["tool_type"] = "mcp"
        kind = "tool"
        fields.setdefault("tool_name", span.name.rpartition("tools/call ")[2])
    elif kind == "model" and "embed" in str(fields.get("model")):
        return "embedding"  # Bedrock's instrumentation labels every `InvokeModel` as a chat
    if span.events:
        _read_events(span, fields, kind)
    if kind == "tool" and fields.get("provider") == "strands-agents" and "result" in fields:
        fields["result"] = unwrap_text_blocks(parse_structured(fields["result"]))
    elif kind == "agent" and type(output := fields.get("output_messages")) is str:
        _read_finish_reason(output, fields)
    return kind


def _read_finish_reason(output: str, fields: SpanFields) -> None:
    """Detect a pause in `output`, and drop the output if the run stopped before its answer."""
    stop = _EARLY_STOP_PATTERN.search(output[-40:])
    awaits_approval = (
        _APPROVAL_REQUEST_PATTERN.search(output) and '_approval_response"' not in output
    )
    if awaits_approval or (stop and stop[1] == "interrupt"):
        fields["pauses"] = True
    if awaits_approval or stop:
        del fields["output_messages"]


def _read_events(span: Span, fields: SpanFields, kind: StepKind | None) -> None:
    inputs: list[dict[str, Any]] = []
    outputs = []
    for event in _sort_events(span.events):
        body = _read_event_fields(event)
        if role := _EVENT_ROLES.get(event.name):
            message = {"role": role, **read_event_message(body)}
            if role == "user":
                _drop_repeated_results(inputs, message.get("content"))
            inputs.append(message)
        elif event.name == "gen_ai.choice" and body.get("finish_reason") == "interrupt":
            fields["pauses"] = True
        elif event.name == "gen_ai.choice":
            outputs.append({"role": "assistant", **read_event_message(body)})
        elif event.name.startswith("gen_ai.") and kind != "tool":
            for field_name in ("system_prompt", "input_messages", "output_messages"):
                for name in CONVENTION.names[field_name]:
                    if name in body:
                        fields.setdefault(field_name, body[name])
    if kind == "tool":
        if inputs:
            fields.setdefault("arguments", inputs[-1].get("content"))
        if outputs:
            fields.setdefault("result", outputs[-1].get("content"))
        return
    if inputs:
        fields.setdefault("input_messages", inputs)
    if outputs:
        fields.setdefault("output_messages", outputs)


def _sort_events(events: list[SpanEvent]) -> list[SpanEvent]:
    """Sort `events` by Semantic Kernel's message index, since their timestamps can be equal."""
    if not any(_MESSAGE_INDEX_KEY in event.attributes for event in events):
        return events
    return sorted(events, key=lambda event: as_count(event.attributes.get(_MESSAGE_INDEX_KEY)) or 0)


def _read_event_fields(event: SpanEvent) -> Attributes:
    """Return the attributes of `event`, merged with its body if it is a log record."""
    if not (raw_body := event.attributes.get(LOG_BODY)):
        return event.attributes
    body = parse_structured(raw_body)
    if type(body) is str:
        body = parse_truncated_json(body)
    return {**event.attributes, **(body if type(body) is dict else {"content": raw_body})}


def _drop_repeated_results(earlier: list[dict[str, Any]], content: Any) -> None:
    """Drop tool results from `earlier` that Bedrock's instrumentation repeats in `content`."""
    for _ in filter(is_tool_result_part, content if type(content) is list else ()):
        if earlier and earlier[-1]["role"] == "tool":
            earlier.pop()


def read_event_message(body: Attributes) -> dict[str, Any]:
    if isinstance(event_content := parse_structured(body.get("gen_ai.event.content")), dict):
        body = event_content
    content = body.get("message", body.get("content"))
    parsed = parse_structured(content)
    if isinstance(parsed, dict) and "message" in body and parsed.keys() & {"content", "tool_calls"}:
        return {"tool_calls": body.get("tool_calls"), **parsed}
    if type(content) is dict and ("message" in body or "parts" in content):  # Gemini's has parts
        return content
    is_blocks = isinstance(parsed, list) and all(isinstance(block, dict) for block in parsed)
    return {
        "content": parsed if is_blocks else None if content == _ELIDED_MARKER else content,
        "tool_calls": body.get("tool_calls"),
        "tool_call_id": body.get("id", body.get("tool_call_id")),
    }


CONVENTION = Convention(
    kinds={"gen_ai.operation.name": _KIND_BY_OPERATION},
    names={
        # A pydantic-ai subagent generates a conversation id, and has the root's separately.
        "conversation": ("pydantic_ai.root_conversation_id", "gen_ai.conversation.id"),
        "user": ("user.id", "enduser.id", "gen_ai.user.id", "gen_ai.request.user"),
        "agent_name": ("gen_ai.agent.name", "gen_ai.workflow.name"),
        "model": ("gen_ai.request.model",),
        "response_model": ("gen_ai.response.model",),
        "response_id": ("gen_ai.response.id",),
        "provider": ("gen_ai.provider.name", "gen_ai.system"),
        "system_prompt": ("gen_ai.system_instructions",),
        "input_messages": ("gen_ai.input.messages", "gen_ai.prompt"),
        "output_messages": ("gen_ai.output.messages", "gen_ai.completion"),
        "input_text": ("gen_ai.retrieval.query.text",),
        "input_tokens": _build_usage_keys("input_tokens", "prompt_tokens"),
        "output_tokens": _build_usage_keys("output_tokens", "completion_tokens"),
        "total_tokens": _build_usage_keys("total_tokens"),
        "cache_read_tokens": _build_usage_keys(
            "cache_read.input_tokens",
            "cache_read_input_tokens",
            "cache_read_tokens",
            "cached_tokens",
            "cached_input_tokens",
            "input_tokens.cached",
            "input_tokens_details.cached_tokens",
            "details.cache_read_tokens",
            "details.cache_read_input_tokens",
        ),
        "cache_write_tokens": _build_usage_keys(
            "cache_creation.input_tokens",
            "cache_write.input_tokens",
            "cache_creation_input_tokens",
            "cache_write_input_tokens",
            "cache_write_tokens",
            "cache_creation_tokens",
            "input_tokens.cache_write",
            "details.cache_write_tokens",
            "details.cache_creation_input_tokens",
        ),
        "reasoning_tokens": _build_usage_keys(
            "reasoning.output_tokens", "reasoning_tokens", "experimental.reasoning_tokens"
        ),
        **DETAIL_ATTRIBUTES,
        "cost_usd": (
            "operation.cost",
            "gen_ai.usage.cost",
            "gen_ai.usage.total_cost",
            "gen_ai.cost.total_cost",
        ),
        "tool_name": ("gen_ai.tool.name",),
        "tool_type": ("gen_ai.tool.type",),
        "call_id": ("gen_ai.tool.call.id",),
        "arguments": ("gen_ai.tool.call.arguments", "tool_arguments"),
        "result": ("gen_ai.tool.call.result", "tool_response"),
        "documents": ("gen_ai.retrieval.documents",),
        "source": ("gen_ai.data_source.id",),
        "error_type": ("error.type",),
        "operation": ("gen_ai.operation.name",),
    },
    markers=(
        "gen_ai.operation.name",
        "gen_ai.system",
        "gen_ai.provider.name",
        "gen_ai.request.model",
        "mcp.method.name",
    ),
    refine=_refine_span,
    conversation_resources=("gen_ai.conversation.id",),
    tool_span_prefixes=("execute_tool ",),
    tool_types={
        "agent": "subagent",
        "extension": "api_call",
        "datastore": "knowledge_search",
        "code_interpreter": "code_execution",
    },
)
