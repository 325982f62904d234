"""Distinguishes the structure of spans and messages from their payloads.

A tenant's rules apply only to payloads: a rule for `name` targets a customer's name in a tool's
arguments, and must not remove the tool's name. The built-in rules apply everywhere.
"""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from turnlog.guardrails.engine.embedded_json import has_literal_prefix
from turnlog.guardrails.heuristics.value_shapes import to_word_set
from turnlog.traces.conventions.registry import CONVENTIONS

# An entry of a container: the container's id, and the key or index.
Location = tuple[int, Any]


class Part(Enum):
    """The role of a value within its span or message."""

    PAYLOAD = auto()  # the application's own data, such as a tool's arguments
    IDENTIFIER = auto()  # a name or classifier: a role, a tool name, a call id
    SPAN = auto()  # a span, event, link or origin, in the format of `otlp_spans`
    ATTRIBUTES = auto()
    MESSAGE = auto()  # a message, one of its parts, or a tool call
    MIXED = auto()  # a payload, except where it has the shape of a message
    RESULT = auto()  # a tool's result, which a framework may have wrapped in a message
    DOCUMENT = auto()  # a retrieval hit
    METADATA = auto()  # a payload, except for the ids and the model that frameworks put in it
    ROW = auto()  # turnlog's own fields in a posted turn


def _map_names(names: str, part: Part) -> dict[str, Part]:
    return dict.fromkeys(names.split(), part)


_SPAN_FIELDS = {
    **_map_names("name scope", Part.IDENTIFIER),
    **_map_names("status_message trace_state", Part.PAYLOAD),
    **_map_names("events links", Part.SPAN),
    **_map_names("attributes resource scope_attributes shadowed", Part.ATTRIBUTES),
}
_MESSAGE_FIELDS = {
    **_map_names(
        """role type id name status index model object finish_reason stop_reason is_error isError
        thought tool_call_id toolCallId toolUseId tool_use_id call_id toolName tool_name lc
        mime_type mimeType media_type mediaType modality format""",
        Part.IDENTIFIER,
    ),
    **_map_names(
        """parts tool_calls function function_call functionCall toolUse toolResult source
        function_response functionResponse image_url input_audio inline_data inlineData""",
        Part.MESSAGE,
    ),
    **_map_names("content contents message messages data kwargs additional_kwargs", Part.MIXED),
    **_map_names(
        "text thinking refusal arguments args input result response output json url description",
        Part.PAYLOAD,
    ),
}
_FIELDS_BY_PART = {
    Part.SPAN: _SPAN_FIELDS,
    Part.MESSAGE: _MESSAGE_FIELDS,
    Part.MIXED: _map_names("messages contents choices candidates", Part.MIXED),
    Part.DOCUMENT: {
        **_map_names("id documentId score distance chunkIndex", Part.IDENTIFIER),
        **_map_names(
            "content page_content contentPreview documentName source metadata", Part.PAYLOAD
        ),
    },
    Part.METADATA: _map_names(
        "thread_id session_id conversation_id lc_tool_call_id model model_name", Part.IDENTIFIER
    ),
}

_ROLE_NAMES = to_word_set("system developer user human assistant ai model tool function")
_BODY_KEYS = to_word_set("content contents parts tool_calls")
_CALL_KEYS = to_word_set(
    "toolUse toolResult function_call functionCall function_response functionResponse"
)
_RESULT_TYPES = to_word_set(
    "tool tool_call_response tool-result tool_result function_call_output server_tool_call_response"
)
# For each message or part type, the keys of which at least one must be present.
_TYPED_SHAPES = {
    **dict.fromkeys(to_word_set("text input_text output_text"), to_word_set("text content")),
    **dict.fromkeys(
        to_word_set("reasoning thinking"), to_word_set("text content thinking summary")
    ),
    **dict.fromkeys(to_word_set("human ai system"), to_word_set("content data")),
    **dict.fromkeys(
        to_word_set("tool_call tool-call tool_use function_call server_tool_use server_tool_call"),
        to_word_set("name toolName"),
    ),
    **dict.fromkeys(_RESULT_TYPES, to_word_set("response result output content data")),
    **dict.fromkeys(
        to_word_set("image image_url input_image input_audio document blob"),
        to_word_set("source image_url input_audio content"),
    ),
    "function": to_word_set("function parameters"),
    "constructor": to_word_set("kwargs"),
}

_PART_BY_MEANING = {
    **_map_names(
        """conversation agent_id agent_name turn_id model response_model response_id provider
        tool_name tool_type call_id source input_type output_type error_type provisional
        cost_usd cost_cents requested_cents input_tokens output_tokens total_tokens
        cache_read_tokens cache_write_tokens reasoning_tokens""",
        Part.IDENTIFIER,
    ),
    **_map_names("input_messages output_messages system_prompt requested_calls", Part.MESSAGE),
    **_map_names("input output", Part.MIXED),
    "documents": Part.DOCUMENT,
    **_map_names("metadata parameters", Part.METADATA),
    "stated_row": Part.ROW,
}
_KIND_ATTRIBUTES = {
    name: kinds for framework in CONVENTIONS for name, kinds in framework.kinds.items()
}
_STANDARD_ATTRIBUTES = {
    **_map_names("id role finish_reason", Part.IDENTIFIER),
    **_map_names("content message tool_calls", Part.MIXED),
    **{
        name: _PART_BY_MEANING.get(meaning, Part.PAYLOAD)
        for convention in CONVENTIONS
        for meaning, names in convention.names.items()
        for name in names
    },
    **dict.fromkeys(_KIND_ATTRIBUTES, Part.IDENTIFIER),
}
_USER_ATTRIBUTES = frozenset(
    name for framework in CONVENTIONS for name in framework.names.get("user", ())
)
_STANDARD_NAMESPACES = (
    *("gen_ai.", "llm.", "ai.", "openinference.", "traceloop.", "turnlog.", "pydantic_ai."),
    *("gcp.vertex.agent.", "logfire.", "mcp.", "graph.", "tool.", "retrieval.", "embedding."),
    *("service.", "telemetry.", "deployment.", "exception.", "db.system", "db.query.result."),
)
# After these segments, the rest of an attribute name is application-defined.
_APPLICATION_SEGMENTS = (".metadata.", ".meta.", ".properties.", ".context.")
_IDENTIFIER_ENDINGS = to_word_set("""name id type role kind status version system model method
    finish_reason finish_reasons tool_call_id environment score distance""")
_PAYLOAD_ENDINGS = to_word_set("arguments metadata")


def _classify_attribute(name: str) -> Part | None:
    return _STANDARD_ATTRIBUTES.get(name) or (
        _classify_namespaced(name[:200]) if name.startswith(_STANDARD_NAMESPACES) else None
    )


@lru_cache(maxsize=4096)
def _classify_namespaced(name: str) -> Part | None:
    if any(segment in name for segment in _APPLICATION_SEGMENTS):
        return None
    ending = name.rpartition(".")[2]
    if ending in _IDENTIFIER_ENDINGS:
        return Part.IDENTIFIER
    return Part.PAYLOAD if ending in _PAYLOAD_ENDINGS else Part.MIXED


def _get_lowercase(entries: dict[Any, Any], key: str) -> str:
    value = entries.get(key)
    return value.lower() if isinstance(value, str) else ""


def _is_message(entries: dict[Any, Any]) -> bool:
    keys = entries.keys()
    return (
        (_get_lowercase(entries, "role") in _ROLE_NAMES and not _BODY_KEYS.isdisjoint(keys))
        or not _TYPED_SHAPES.get(_get_lowercase(entries, "type"), frozenset()).isdisjoint(keys)
        or not _CALL_KEYS.isdisjoint(keys)
        or keys >= {"tool_call_id", "content"}
        or keys >= {"finish_reason", "message"}
        or keys == {"text"}
    )


def _is_result_wrapper(entries: dict[Any, Any]) -> bool:
    """Return whether `entries` is a framework's wrapper around a tool result.

    Stricter than `_is_message`, because a tool may return records with a role or a type.
    """
    keys = entries.keys()
    return (
        keys >= {"tool_call_id", "content"}
        or keys in ({"type", "text"}, {"toolResult"})
        or keys >= {"lc", "type", "kwargs"}
        or (
            _get_lowercase(entries, "type") in _RESULT_TYPES
            and "name" not in keys
            and _is_message(entries)
        )
    )


def _has_tool_result(message: dict[Any, Any]) -> bool:
    return (
        _get_lowercase(message, "role") in ("tool", "function")
        or _get_lowercase(message, "type") in _RESULT_TYPES
        or not message.keys().isdisjoint(("tool_call_id", "toolUseId"))
    )


def _is_free_text(key: str, value: Any) -> bool:
    return isinstance(value, str) and not key.endswith(("id", "status", "model", "_at"))


def _is_tool_span(attributes: dict[Any, Any]) -> bool:
    return any(
        kinds.get(_get_lowercase(attributes, name)) == "tool"
        for name, kinds in _KIND_ATTRIBUTES.items()
    )


class StructureClassifier:
    """Classifies the entries of one value. An unrecognized entry is a payload."""

    def __init__(self, is_tenant_key: Callable[[str], bool]) -> None:
        self._is_tenant_key = is_tenant_key
        self.keys: set[Location] = set()
        self.identifiers: set[Location] = set()
        # Texts that may be JSON with structure inside. They are marked once they are parsed.
        self.embedded: dict[str, Part] = {}

    def mark(self, root: list[Any], part: Part) -> None:
        queue: list[tuple[Any, Part]] = [(root, part)]
        for container, container_part in queue:
            entries: Iterable[tuple[Any, Part]]
            if isinstance(container, dict):
                entries = self._mark_keys(container, container_part)
            else:
                entries = ((index, container_part) for index in range(len(container)))
            for key, entry_part in entries:
                value = container[key]
                if entry_part is Part.PAYLOAD:
                    continue
                if isinstance(value, dict | list | tuple):
                    queue.append((value, entry_part))
                elif isinstance(value, str) and has_literal_prefix(value):
                    if entry_part is not Part.IDENTIFIER:
                        self.embedded.setdefault(value, entry_part)
                elif entry_part is Part.IDENTIFIER:
                    self.identifiers.add((id(container), key))

    def _mark_keys(self, entries: dict[Any, Any], part: Part) -> list[tuple[Any, Part]]:
        if (part is Part.MIXED and _is_message(entries)) or (
            part is Part.RESULT and _is_result_wrapper(entries)
        ):
            part = Part.MESSAGE
        fields = self._classify_fields(entries, part)
        self.keys.update((id(entries), key) for key in fields)
        default_part = Part.MIXED if part in (Part.MIXED, Part.MESSAGE) else Part.PAYLOAD
        return [(key, fields.get(key, default_part)) for key in entries]

    def _classify_fields(self, entries: dict[Any, Any], part: Part) -> dict[Any, Part]:
        """Return the structural keys of `entries`, each with the role of its value."""
        if part is Part.ATTRIBUTES:
            return self._classify_attributes(entries)
        if part is Part.ROW:
            return {
                key: Part.PAYLOAD if _is_free_text(key, value) else Part.IDENTIFIER
                for key, value in entries.items()
            }
        part_by_key = _FIELDS_BY_PART.get(part, {})
        fields = {key: part_by_key[key] for key in entries if key in part_by_key}
        if part is Part.MESSAGE and _get_lowercase(entries, "role") in ("user", "human"):
            fields.pop("name", None)  # the user's name
        if part is Part.MESSAGE and "content" in fields and _has_tool_result(entries):
            fields["content"] = Part.RESULT
        if part is Part.SPAN and not {"/", "="}.isdisjoint(_get_lowercase(entries, "name")):
            fields["name"] = Part.PAYLOAD  # a URL or a query that includes its parameter values
        return fields

    def _classify_attributes(self, attributes: dict[Any, Any]) -> dict[Any, Part]:
        fields = {name: part for name in attributes if (part := _classify_attribute(name))}
        is_tool = _is_tool_span(attributes)
        for name, part in fields.items():
            if part is Part.MIXED and (
                is_tool or attributes.get(f"{name.removesuffix('content')}role") == "tool"
            ):
                fields[name] = Part.RESULT
        if not self._is_tenant_key("id"):
            # A tenant rule such as `user_id` can only refer to these attributes.
            for name in _USER_ATTRIBUTES.intersection(fields):
                del fields[name]
        return fields
