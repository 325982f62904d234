"""Normalizes chat messages from GenAI, OpenAI, Anthropic, Bedrock, Gemini and others."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from turnlog.traces.conventions.provider_tools import (
    GOOGLE_RETRIEVAL,
    GOOGLE_SEARCH,
    RESPONSE_ITEMS,
)
from turnlog.traces.conventions.reprs import from_repr
from turnlog.traces.conventions.returned_errors import extract_returned_error
from turnlog.traces.conventions.truncated_json import parse_truncated_json
from turnlog.traces.json_values import as_name, as_text, parse_payload, parse_structured

_ROLE_ALIASES = {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "aimessagechunk": "assistant",
    "developer": "system",
    "function": "tool",
}
_LIST_KEYS = ("messages", "contents", "choices", "candidates")
_PROVIDER_CALL_TYPES = {"server_tool_use", "server_tool_call", "mcp_tool_use"}
_CALL_TYPES = {
    "tool_call",
    "tool-call",
    "tool_use",
    "function_call",
    "custom_tool_call",
    *_PROVIDER_CALL_TYPES,
}
_CALL_KEYS = ("toolUse", "function_call", "functionCall", "toolRequest", "tool_call")
_RESULT_TYPES = {
    "tool_call_response",
    "tool-result",
    "tool_result",
    "function_call_output",
    "custom_tool_call_output",
    "server_tool_call_response",
    "server_tool_result",
    *(
        f"{tool}_tool_result"
        for tool in ("web_search", "web_fetch", "mcp", "tool_search", "code_execution")
    ),
    "bash_code_execution_tool_result",
    "text_editor_code_execution_tool_result",
}
_RESULT_KEYS = (
    "toolResult",
    "function_response",
    "functionResponse",
    "toolResponse",
    "tool_call_result",
)
_TEXT_TYPES = {None, "text", "input_text", "output_text", "refusal"}
_REASONING_TYPES = {
    "reasoning",
    "reasoning_content",
    "reasoning_text",
    "summary_text",
    "thinking",
    "redacted_thinking",
    "thought",
}
_ITEM_TYPES = _CALL_TYPES | _RESULT_TYPES | _REASONING_TYPES | set(RESPONSE_ITEMS)
_CALL_IDS = ("tool_call_id", "toolCallId", "toolUseId", "tool_use_id", "call_id", "id", "ref")
# Types and keys of parts that control caching, streaming or approval, and have no content.
_CONTROL_PARTS = frozenset(
    (
        *("cachePoint", "cache_control", "cache_point", "cache-point", "step-start"),
        *("thought_signature", "thoughtSignature", "tool-approval-request"),
        *("tool-approval-response", "type", "metadata", "providerOptions"),
    )
)


class RequestedCall(Struct, gc=False, omit_defaults=True):
    id: str | None
    name: str
    arguments: Any
    run_by_provider: bool = False


class Message(Struct, gc=False, omit_defaults=True):
    role: str
    content: Any  # text, but a tool's result may be any JSON
    tool_calls: list[RequestedCall] | None = None
    tool_call_id: str | None = None
    name: str | None = None  # the tool name, for a tool result
    is_error: bool = False
    reasoning: str | None = None
    attachments: list[str] | None = None  # their types; the data stays in the step's attributes


def get_first_value(fields: dict[str, Any], *names: str) -> Any:
    for name in names:
        if (value := fields.get(name)) is not None:
            return value
    return None


def extract_raw_messages(value: Any) -> Any:
    """Return the messages in the attribute `value`, still in the sender's format."""
    value = parse_structured(value)
    if type(value) is str:
        value = (
            from_repr(value)
            if (partial_value := parse_truncated_json(value)) is None
            else _extract_truncated_messages(partial_value)
        )
    if type(value) is dict:
        for key in _LIST_KEYS:
            if type(items := value.get(key)) is list:
                value = items
                break
        else:
            return [value] if value else []
    if type(value) is list:
        return value[0] if value and type(value[0]) is list else value
    if type(value) is str:
        return [value]
    return value if hasattr(value, "__reversed__") else []


def _extract_truncated_messages(partial_value: Any) -> list[Any]:
    """Return the messages in `partial_value`, omitting a truncated last message without a role."""
    messages: list[Any] = extract_raw_messages(partial_value)
    last = messages[-1] if messages else None
    has_role = type(last) is dict and (last.keys() & {"role", "type", "message", "kwargs"})
    return messages if has_role else messages[:-1]


def read_messages(raw_items: Iterable[Any], default_role: str) -> list[Message]:
    messages: list[Message] = []
    for raw in raw_items:
        messages += read_message(raw, default_role)
    return messages


def read_message(raw: Any, default_role: str) -> list[Message]:
    """Normalize `raw` into a list of messages. Each tool result becomes a separate message."""
    if type(raw) is not dict:
        if type(raw) is list and len(raw) == 2 and type(raw[0]) is str:
            return read_message({"role": raw[0], "content": raw[1]}, default_role)
        if type(raw) is not str:
            return []
        if type(parsed := from_repr(raw)) is not dict:
            return [Message(default_role, raw)]
        raw = parsed
    role, content = raw.get("role"), raw.get("content")
    if len(raw) == 2 and type(content) is str and role in ("user", "assistant", "system"):
        return [Message(role, content)]
    if role is None:
        if _get_part_type(raw) in _ITEM_TYPES:
            return _read_parts([raw], "assistant")
        if (
            type(grounding := get_first_value(raw, "grounding_metadata", "groundingMetadata"))
            is dict
        ):
            return _read_grounding(grounding) + read_message(raw.get("content"), default_role)
        for key in ("data", "kwargs", "message", "content"):
            if type(inner := raw.get(key)) is dict:
                return read_message({"type": raw.get("type"), **inner}, default_role)
        role = (
            _get_part_type(raw)
            if _get_part_type(raw) not in ("message", "text", "constructor")
            else None
        )
    role = role.lower() if type(role) is str else default_role
    role = _ROLE_ALIASES.get(role, role)
    parts = get_first_value(raw, "parts", "contents", "blocks")
    if parts is None:
        parts = content if content or "audio" not in raw else _to_audio_parts(raw["audio"])
    if parts is None:
        parts = raw.get("text")  # Dify
    if role == "tool" and not _has_tool_results(parts):
        return [_read_tool_result({**raw, "content": parts})]
    if type(parts) is str and parts.startswith('[{"type"'):
        parts = parse_structured(parts)
    messages = _read_parts(parts if type(parts) is list else [parts], role)
    calls = parse_structured(raw.get("tool_calls"))
    if calls is None and type(raw.get("function_call")) is dict:
        calls = [raw["function_call"]]
    if type(calls) is list and not any(message.tool_calls for message in messages):
        messages = messages or [Message(role, None)]
        messages[-1].tool_calls = read_calls(calls) or None
    return messages


def _to_audio_parts(audio: Any) -> list[Any]:
    return [{**audio, "type": "audio"}] if type(audio) is dict else []


def find_last_user_text(newest_first: Iterable[Any]) -> str | None:
    for raw in newest_first:
        for message in reversed(read_message(raw, "user")):
            if message.role == "user" and message.content:
                return str(message.content)
    return None


def is_reasoning_part(part: Any) -> bool:
    return type(part) is dict and (
        _get_part_type(part) in _REASONING_TYPES
        or part.get("thought") in (True, "true", "True")
        or "reasoningContent" in part
        or ("reasoning" in part and part.keys() <= {"reasoning", "metadata", "custom"})
    )


def is_tool_result_part(part: Any) -> bool:
    return type(part) is dict and bool(
        _get_part_type(part) in _RESULT_TYPES or get_first_value(part, *_RESULT_KEYS)
    )


def read_calls(calls: list[Any]) -> list[RequestedCall]:
    return [_read_call(call) for call in map(parse_structured, calls) if type(call) is dict]


def unwrap_text_blocks(value: Any) -> Any:
    """Return the text of a `value` of the form `[{"text": …}]`, and other values unchanged."""
    if type(value) is not list or not value or any(type(block) is not dict for block in value):
        return value
    if len(value) == 1 and value[0].keys() == {"json"}:
        return value[0]["json"]
    if all(block.keys() - {"type"} == {"text"} for block in value):
        return "\n".join(as_text(block["text"]) for block in value)
    if all(block.keys() == {"type", "content"} and block["type"] == "text" for block in value):
        return "\n".join(as_text(block["content"]) for block in value)
    return value


def _get_part_type(part: dict[str, Any]) -> str | None:
    kind = part.get("type")
    return kind if type(kind) is str else None


def _has_tool_results(parts: Any) -> bool:
    return type(parts) is list and any(map(is_tool_result_part, parts))


def _read_parts(parts: list[Any], role: str) -> list[Message]:
    messages: list[Message] = []
    current, was_cited = None, False
    for part in parts:
        if type(part) is not dict:
            if not part:
                continue
            part = {"text": part}
        kind = _get_part_type(part)
        if (
            type(result := part if kind in _RESULT_TYPES else get_first_value(part, *_RESULT_KEYS))
            is dict
        ):
            messages.append(_read_tool_result(result))
            current = None
            continue
        if provider_messages := _read_provider_tool_part(part, kind):
            messages += provider_messages
            current = None
            continue
        if current is None:
            messages.append(current := Message(role, None))
        if type(guarded := part.get("guardContent")) is dict:  # Bedrock: {"text": {"text": …}}
            part = guarded["text"] if type(guarded.get("text")) is dict else guarded
        text = get_first_value(part, "text", "content", "thinking", "refusal", "reasoning")
        if (
            type(call := part if kind in _CALL_TYPES else get_first_value(part, *_CALL_KEYS))
            is dict
        ):
            current.tool_calls = current.tool_calls or []
            current.tool_calls.append(requested := _read_call(call))
            if requested.run_by_provider:
                current = None  # text that follows it may be the answer
        elif is_reasoning_part(part):
            current.reasoning = _join_text(current.reasoning, text)
        elif kind in _TEXT_TYPES and text is not None:
            # Anthropic splits a sentence into blocks around each cited passage.
            is_cited = bool(part.get("citations"))
            current.content = _join_text(
                current.content, text, "" if is_cited or was_cited else "\n"
            )
            was_cited = is_cited
        elif attachment_type := _get_attachment_type(part, kind):
            current.content = _join_text(current.content, part.get("transcript"))
            current.attachments = current.attachments or []
            current.attachments.append(attachment_type)
    return messages


def _get_attachment_type(part: dict[str, Any], kind: str | None) -> str | None:
    """Return the attachment type of `part`, or None if it is empty or has only control fields."""
    if kind not in _TEXT_TYPES:
        return None if kind in _CONTROL_PARTS else kind
    return next((key for key, value in part.items() if value and key not in _CONTROL_PARTS), None)


def _read_provider_tool_part(part: dict[str, Any], kind: str | None) -> list[Message]:
    """Read `part` as an OpenAI Responses API tool item or a Gemini code execution part."""
    if kind is None:
        if code := get_first_value(part, "executable_code", "executableCode"):
            return [_build_provider_request(None, "code_execution", code)]
        if (
            type(execution := get_first_value(part, "code_execution_result", "codeExecutionResult"))
            is dict
        ):
            failed = execution.get("outcome", "OUTCOME_OK") != "OUTCOME_OK"
            return [
                Message("tool", execution.get("output"), name="code_execution", is_error=failed)
            ]
    if kind not in RESPONSE_ITEMS:
        return []
    arguments_key, result_key = RESPONSE_ITEMS[kind]
    call_id, name = as_name(part.get("id")), as_name(part.get("name")) or kind
    arguments, result = (
        parse_structured(part.get(arguments_key)),
        part.get("error") or part.get(result_key),
    )
    if kind == "web_search_call" and type(arguments) is dict:
        result = result or arguments.get("sources")
        arguments = {key: value for key, value in arguments.items() if key != "sources"}
    elif kind != "mcp_call":
        arguments = {arguments_key: arguments}
    failed = bool(part.get("error")) or part.get("status") == "failed"
    return [
        _build_provider_request(call_id, name, arguments),
        Message("tool", parse_payload(result), tool_call_id=call_id, name=name, is_error=failed),
    ]


def _read_grounding(metadata: dict[str, Any]) -> list[Message]:
    """Convert Gemini's grounding `metadata` to a search call and its result."""
    queries = get_first_value(metadata, "web_search_queries", "webSearchQueries")
    chunks = get_first_value(metadata, "grounding_chunks", "groundingChunks")
    sources = [
        source
        for chunk in (chunks if type(chunks) is list else ())
        if type(chunk) is dict
        if (
            source := get_first_value(chunk, "web", "retrieved_context", "retrievedContext", "maps")
        )
    ]
    if not queries and not sources:
        return []
    name = GOOGLE_SEARCH if queries else GOOGLE_RETRIEVAL
    queries = queries or get_first_value(metadata, "retrieval_queries", "retrievalQueries")
    return [
        _build_provider_request(None, name, {"queries": queries}),
        Message("tool", sources, name=name),
    ]


def _build_provider_request(call_id: str | None, name: str, arguments: Any) -> Message:
    return Message("assistant", None, [RequestedCall(call_id, name, arguments, True)])


def _join_text(text: str | None, addition: Any, separator: str = "\n") -> str | None:
    if not addition:
        return text
    return f"{text}{separator}{as_text(addition)}" if text else as_text(addition)


def _read_call(raw: dict[str, Any]) -> RequestedCall:
    function = raw["function"] if type(raw.get("function")) is dict else raw
    name = as_name(get_first_value(function, "name", "toolName", "tool_name")) or "unknown"
    return RequestedCall(
        as_name(get_first_value(raw, *_CALL_IDS)),
        name,
        parse_structured(
            get_first_value(function, "arguments", "args", "input", "server_tool_call")
        ),
        _get_part_type(raw) in _PROVIDER_CALL_TYPES
        or name in RESPONSE_ITEMS
        or get_first_value(raw, "builtin", "providerExecuted") is True,
    )


def _read_tool_result(raw: dict[str, Any]) -> Message:
    if type(origin := raw.get("origin")) is dict:  # Haystack repeats the call in its result
        call = {"id": origin.get("id"), "name": origin.get("tool_name")}
        raw = raw | call | {"is_error": raw.get("error")}
    value = get_first_value(
        raw, "response", "result", "output", "content", "server_tool_call_response"
    )
    failed = bool(raw.get("is_error") or raw.get("isError")) or raw.get("status") == "error"
    if type(value) is dict and value.keys() == {"type", "value"}:  # the Vercel AI SDK's wrapper
        failed, value = failed or str(value["type"]).startswith("error"), value["value"]
    value = parse_payload(unwrap_text_blocks(value))
    failed = failed or extract_returned_error(value) is not None
    if type(value) is dict:
        failed = failed or (_get_part_type(value) or "").endswith("_tool_result_error")
    call_id, name = (
        as_name(get_first_value(raw, *_CALL_IDS)),
        as_name(get_first_value(raw, "name", "toolName")),
    )
    return Message("tool", value, tool_call_id=call_id, name=name, is_error=failed)
