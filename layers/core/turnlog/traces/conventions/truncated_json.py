"""Parses JSON that an attribute length limit has truncated."""

import json
import re
from typing import Any

from turnlog.traces.json_values import is_nested_too_deep

_JSON_START_PATTERN = re.compile(r'\[?\s*\[?\s*\{\s*"')
_TEXT_KEYS = ("content", "text", "page_content", "document.content")


def parse_truncated_json(value: Any) -> Any:
    """Parse the truncated JSON in `value`, or return None.

    An ellipsis is appended to truncated text.
    """
    if type(value) is not str or not _JSON_START_PATTERN.match(value):
        return None
    from pydantic_core import from_json  # lazy: truncated values are rare

    document = value.encode()
    if is_nested_too_deep(document) or _is_quoted(value):
        return None
    try:
        complete_strings = from_json(document, allow_partial=True)
        with_partial_string = from_json(document, allow_partial="trailing-strings")
    except ValueError:
        return None
    if complete_strings == with_partial_string:
        return complete_strings
    container, key = _find_last_entry(with_partial_string)
    if key not in _TEXT_KEYS:
        return complete_strings  # a partial role or id would be misleading
    container[key] += "…"
    return with_partial_string


def _is_quoted(text: str) -> bool:
    """Return True if `text` starts with complete JSON, as a message that quotes JSON does."""
    try:
        json.JSONDecoder().raw_decode(text)
    except ValueError:
        return False
    return True


def _find_last_entry(value: Any) -> tuple[Any, Any]:
    container = key = None
    while value and type(value) in (dict, list):
        container, key = value, next(reversed(value)) if type(value) is dict else -1
        value = container[key]
    return container, key
