"""Reduces the state that a framework passes between its steps to the fields shown in a preview."""

import re
from itertools import islice
from typing import Any

from turnlog.traces.conventions.messages import Message, get_first_value, read_message
from turnlog.traces.json_values import as_text, parse_structured

_MAX_DEPTH = 4
_MAX_ITEM_COUNT = 8
_MAX_TEXT_LENGTH = 2000
_MESSAGE_TYPES = ("human", "ai", "tool", "system")
_OBJECT_ADDRESS_PATTERN = re.compile(r"<[\w.]+ object(?: at 0x[0-9a-f]+)?>")
_CONSTRUCTOR_REPR_PATTERN = re.compile(r"([A-Z]\w*)\((?:\)$|\w+=)")


def simplify_state(value: Any) -> Any:
    """Return the newest message or the tool calls in `value`, or else a flattened `value`.

    The result is None, a scalar, or a dict of scalars.
    """
    activity = _find_activity(value, _MAX_DEPTH)
    return _flatten_value(value, _MAX_DEPTH) if activity is None else activity


def format_field(value: Any) -> str:
    """Return `value` as text, but only the length of a list of lists or objects."""
    if type(value) is list and value and type(value[0]) in (dict, list):
        return _format_length(value)
    return as_text(value)


def _format_length(items: list[Any]) -> str:
    return "1 item" if len(items) == 1 else f"{len(items):,} items"


def _find_activity(value: Any, depth: int) -> Any:
    if type(value) is dict:
        if type(messages := value.get("messages")) is list and messages:
            return _describe_message(messages[-1])
        if "content" in value and ("role" in value or value.get("type") in _MESSAGE_TYPES):
            return _describe_message(value)
        arguments = get_first_value(value, "args", "arguments")
        if type(name := value.get("name")) is str and arguments is not None:
            return _describe_call(name, arguments)
        children = list(islice(value.values(), _MAX_ITEM_COUNT))
    elif type(value) is list:
        children = value[: -_MAX_ITEM_COUNT - 1 : -1]
    else:
        return None
    activities = (_find_activity(child, depth - 1) for child in children if depth)
    return next((activity for activity in activities if activity is not None), None)


def _describe_message(raw_message: Any) -> Any:
    messages = [raw_message] if type(raw_message) is Message else read_message(raw_message, "user")
    if not messages:
        return None
    message = messages[-1]
    if calls := message.tool_calls:
        return ", ".join(
            _describe_call(call.name, call.arguments) for call in calls[:_MAX_ITEM_COUNT]
        )
    content = message.content
    if message.role == "tool" and type(content) is str and len(content) <= _MAX_TEXT_LENGTH:
        content = parse_structured(content)
    return _flatten_value(content, _MAX_DEPTH)


def _describe_call(name: str, arguments: Any) -> str:
    flattened = _flatten_value(arguments, _MAX_DEPTH)
    values = flattened.values() if type(flattened) is dict else [flattened]
    texts = (as_text(value)[:_MAX_TEXT_LENGTH] for value in values if value is not None)
    return f"{name}({', '.join(texts)})"


def _flatten_value(value: Any, depth: int) -> Any:
    """Drop the empty fields and object addresses of `value`, and unwrap a single text field."""
    if type(value) is str:
        if value in ("", "null", "None") or _OBJECT_ADDRESS_PATTERN.fullmatch(value):
            return None
        constructor = _CONSTRUCTOR_REPR_PATTERN.match(value)
        return constructor[1] if constructor else value
    if type(value) is list:
        if len(value) == 1 and depth:
            return _flatten_value(value[0], depth - 1)
        return _format_length(value) if value else None
    if type(value) is not dict:
        return value
    if not depth:
        return "…" if value else None
    fields = {
        name: flattened
        for name, child in islice(value.items(), _MAX_ITEM_COUNT)
        if (flattened := _flatten_value(child, depth - 1)) is not None
    }
    if len(fields) == 1 and type(only_value := next(iter(fields.values()))) in (str, dict):
        return only_value
    return {name: "…" if type(child) is dict else child for name, child in fields.items()} or None
