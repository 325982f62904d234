"""Conventions of Claude Code and the Claude Agent SDK, which export most text as log records."""

import re
from typing import Any

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.conventions.messages import get_first_value, unwrap_text_blocks
from turnlog.traces.json_values import as_count, as_name, as_text, parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_KIND_BY_SPAN_NAME: dict[str, StepKind] = {
    "claude_code.interaction": "agent",
    "claude_code.llm_request": "model",
    "claude_code.tool": "tool",
    "claude_code.tool.execution": "tool",
}
_PROMPT_EVENT = "claude_code.user_prompt"
_RESPONSE_EVENT = "claude_code.assistant_response"
_TOOL_RESULT = "claude_code.tool_result"
_REDACTED_MARKER = "<REDACTED>"
_HEADING_PATTERN = re.compile(r"\[TOOL (?:INPUT|RESULT): .*\]\n")
_MCP_PREFIX_PATTERN = re.compile(r"mcp__.+?__")
_TOOL_ARGUMENTS = ("full_command", "file_path", "skill_name", "subagent_type")


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    if not span.name.startswith("claude_code."):
        return kind
    attributes, kind = span.attributes, _KIND_BY_SPAN_NAME.get(span.name, "other")
    if attributes.get("success") in (False, "false") and kind != "other":
        fields["failure"] = ("", as_text(attributes.get("error") or ""))
    if kind == "agent":
        _read_interaction(span, fields)
    elif kind == "model":
        _read_request(span, fields)
    elif kind == "tool":
        _read_tool(span, fields)
        if span.name.endswith(".execution"):
            fields["repeats_call"] = True  # only this span has the error
    return kind


def _read_interaction(span: Span, fields: SpanFields) -> None:
    prompt, response, arguments = span.attributes.get("user_prompt"), None, {}
    for event in span.events:
        event_fields = event.attributes
        if event.name == _PROMPT_EVENT and prompt in (None, _REDACTED_MARKER):
            prompt = event_fields.get("prompt")
        elif event.name == _RESPONSE_EVENT:
            response = event_fields.get("response")
        elif event.name == _TOOL_RESULT:
            arguments[as_name(event_fields.get("tool_use_id"))] = event_fields.get("tool_input")
    if prompt and prompt != _REDACTED_MARKER:
        fields["input_text"] = prompt
    if response and response != _REDACTED_MARKER:
        fields["output_text"] = response
    fields["arguments_by_call"] = arguments


def _read_request(span: Span, fields: SpanFields) -> None:
    attributes = span.attributes
    fields.setdefault("model", attributes.get("model"))
    fields.setdefault("first_token_ms", attributes.get("ttft_ms"))
    fields.setdefault("speed", attributes.get("speed"))
    if "cost_usd" in attributes:
        fields.setdefault("cost_usd", attributes["cost_usd"])
    if "input_tokens" not in fields and "input_tokens" in attributes:
        uncached, read, written = (
            as_count(attributes.get(f"{part}_tokens")) or 0
            for part in ("input", "cache_read", "cache_creation")
        )
        fields["input_tokens"] = uncached + read + written
        fields["output_tokens"] = attributes.get("output_tokens")
        fields["cache_read_tokens"], fields["cache_write_tokens"] = read, written
    if attributes.get("cache_ttl") == "1h":
        fields.setdefault("cache_write_1h_tokens", fields.get("cache_write_tokens"))
    output = attributes.get("response.model_output")
    if output and not attributes.get("response.has_tool_call"):
        fields["output_text"] = output


def _read_tool(span: Span, fields: SpanFields) -> None:
    attributes = span.attributes
    if name := as_name(attributes.get("tool_name")):
        fields.setdefault("tool_name", _MCP_PREFIX_PATTERN.sub("", name, 1))
        if _MCP_PREFIX_PATTERN.match(name):
            fields["tool_type"] = "mcp"
    fields.setdefault("call_id", attributes.get("tool_use_id"))
    argument_attributes = {key: attributes[key] for key in _TOOL_ARGUMENTS if key in attributes}
    if arguments := _strip_heading(attributes.get("tool_input")) or argument_attributes:
        fields.setdefault("arguments", arguments)
    for event in span.events:
        if event.name == "tool.output":
            event_fields = event.attributes
            fields.setdefault(
                "result", get_first_value(event_fields, "output", "content", "diff") or event_fields
            )
    if result := _strip_heading(attributes.get("new_context")):
        fields.setdefault("result", unwrap_text_blocks(parse_structured(result)))


def _strip_heading(text: Any) -> Any:
    heading = _HEADING_PATTERN.match(text) if type(text) is str else None
    return text[heading.end() :] if heading else text


CONVENTION = Convention(
    markers=("span.type",),
    refine=_refine_span,
    placeholder_names=("claude_code.interaction",),
)
