"""Serializes any Python value to a string that is valid as a span attribute."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from enum import Enum
from itertools import accumulate
from typing import Any

_MAX_DEPTH = 100  # the server's JSON depth limit is 128
_MAX_INT_BITS = 4096
_DEPTH_DELTAS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NON_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def to_text(value: object) -> str:
    try:
        text = str(value)
    except Exception:
        return f"<unprintable {type(value).__name__}>"
    # Protobuf rejects a lone surrogate.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def to_json(value: object) -> str:
    """Serialize `value` as JSON. Parts that JSON cannot represent become strings."""
    with suppress(Exception):
        text = _encode_json(value)
        if _estimate_depth(text.encode()) <= _MAX_DEPTH:
            return text
    try:
        return _encode_json(_sanitize_value(value, ()))
    except Exception:
        return _encode_json(to_text(value))


def _estimate_depth(document: bytes) -> int:
    """Return the maximum bracket depth of `document`, counting brackets inside strings too."""
    deltas = memoryview(document.translate(_DEPTH_DELTAS, _NON_BRACKETS)).cast("b")
    return max(accumulate(deltas), default=0)


def _to_builtin(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset | deque):
        return list(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date):
        return value.isoformat()
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):  # Pydantic models, as in most provider SDKs
        return value.model_dump()
    return to_text(value)


_encode_json = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_to_builtin
).encode


def _sanitize_value(value: object, ancestors: tuple[int, ...]) -> object:
    if value is None:
        return None
    if isinstance(value, str):
        return to_text(value)
    if isinstance(value, int):
        return value if value.bit_length() <= _MAX_INT_BITS else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if id(value) in ancestors:
        return "<cycle>"
    if len(ancestors) >= _MAX_DEPTH:
        return "<too deep>"
    ancestors = (*ancestors, id(value))
    if isinstance(value, dict):
        return {to_text(key): _sanitize_value(item, ancestors) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_sanitize_value(item, ancestors) for item in value]
    try:
        builtin = _to_builtin(value)
    except Exception:
        return to_text(value)
    return _sanitize_value(builtin, ancestors)
