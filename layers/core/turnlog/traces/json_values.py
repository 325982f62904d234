"""Lenient parsing and coercion of the JSON values in spans."""

import ast
import json
import unicodedata
from array import array
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import accumulate
from typing import Any

import msgspec

from turnlog.errors import MalformedInput

MAX_NESTING = 128

_MAX_REPR_CHARACTERS = 200_000
_SCAN_CHUNK_BYTES = 1 << 20
_BRACKET_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}'))
_QUOTE_TRANSLATION = {
    **dict.fromkeys(map(ord, "‘’‚‛ʼ′"), "'"),
    **dict.fromkeys(map(ord, "“”„‟«»"), '"'),
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def is_nested_too_deep(document: bytes) -> bool:
    """Return True if `document` exceeds `MAX_NESTING`, without running a recursive parser."""
    if len(document) <= MAX_NESTING or document.count(b"[") + document.count(b"{") <= MAX_NESTING:
        return False
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_BRACKET_STEPS, _NON_STRUCTURAL_BYTES).replace(b'""', b"")
    depth = in_string = 0
    for offset in range(0, len(structure), _SCAN_CHUNK_BYTES):
        segments = structure[offset : offset + _SCAN_CHUNK_BYTES].split(b'"')
        steps = array("b", b"".join(segments[in_string::2]))
        if max(accumulate(steps, initial=depth)) > MAX_NESTING:
            return True
        depth += sum(steps)
        in_string = (in_string + len(segments) - 1) % 2
    return False


def load_json(document: bytes) -> Any:
    if is_nested_too_deep(document):
        raise MalformedInput(f"The JSON nests deeper than {MAX_NESTING} levels.")
    try:
        return msgspec.json.decode(document)
    except msgspec.DecodeError, UnicodeDecodeError:
        pass
    try:
        # Python emits bare NaN and JavaScript splits surrogate pairs. Strict parsers reject both.
        lenient = json.dumps(json.loads(document), ensure_ascii=False)
        return json.loads(lenient.encode(errors="replace"))
    except ValueError as error:
        raise MalformedInput(f"Not valid JSON: {error}.") from error


def parse_structured(value: Any) -> Any:
    """Decode `value` if it is a JSON string or a Python repr, or else return it unchanged."""
    while type(value) is str and value.lstrip()[:1] in ("{", "[", '"'):
        try:
            value = load_json(value.encode())
        except MalformedInput:
            return _from_repr(value)
    return value


def parse_payload(value: Any) -> Any:
    """Decode a tool's `value` like `parse_structured`, including JSON numbers and literals."""
    if type(value) is str and len(value) < 17 and value[:1] in "-0123456789tfn":
        try:
            scalar = msgspec.json.decode(value)
        except msgspec.DecodeError:
            return value
        return scalar if msgspec.json.encode(scalar).decode() == value else value
    return parse_structured(value)


def _from_repr(text: str) -> Any:
    if len(text) > _MAX_REPR_CHARACTERS or not text.startswith(("{'", "[{'", "['")):
        return text
    try:
        return load_json(json.dumps(ast.literal_eval(text)).encode())
    except ValueError, TypeError, SyntaxError, MemoryError, RecursionError, MalformedInput:
        return text


def as_text(value: Any) -> str:
    return value if type(value) is str else msgspec.json.encode(value).decode()


def as_name(value: Any) -> str | None:
    """Return `value` as a string if it is a non-empty string or an integer, or else None."""
    if type(value) is str:
        return value or None
    return str(value) if type(value) is int else None


def as_number(value: Any, limit: float = 1e10) -> float | None:
    """Return `value` as a number within ±`limit`, parsing a numeric string, or else None."""
    if type(value) is str:
        try:
            value = float(value)
        except ValueError:
            return None
    return value if type(value) in (int, float) and -limit <= value <= limit else None


def as_count(value: Any) -> int | None:
    number = as_number(value)
    return int(number) if number is not None and number >= 0 else None


def format_iso_time(timestamp_ns: int) -> str:
    seconds, microseconds = divmod(timestamp_ns // 1000, 1_000_000)
    return (
        f"{_format_iso_second(seconds)}.{microseconds:06}Z"
        if microseconds
        else f"{_format_iso_second(seconds)}Z"
    )


@lru_cache(maxsize=64)
def _format_iso_second(seconds: int) -> str:
    return (_EPOCH + timedelta(0, seconds)).isoformat()[:-6]


def normalize_text(text: str) -> str:
    """Apply NFKC to `text`, replace typographic quotation marks, and collapse whitespace."""
    if not text.isascii():
        text = text.encode(errors="replace").decode()
        text = unicodedata.normalize("NFKC", text.translate(_QUOTE_TRANSLATION))
    return " ".join(text.split())


def to_unix_ns(timestamp: datetime) -> int:
    """Convert `timestamp` to Unix nanoseconds. A naive `timestamp` is treated as UTC."""
    aware = timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    return (aware - _EPOCH) // timedelta(microseconds=1) * 1000
