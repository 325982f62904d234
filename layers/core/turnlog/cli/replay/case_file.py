"""Reads a file of test cases. The server validates each case's fields."""

import json
import re
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec import Struct

from turnlog.cli.json_documents import iter_documents
from turnlog.errors import InvalidInputError
from turnlog.traces.json_values import is_nested_too_deep

MAX_REQUEST_BYTES = 4_000_000  # Lambda's body limit is about 4.5 MB

_NEXT_CASE_PATTERN = re.compile(r"[\r\n](?=[^\s}\]]|[ \t]*\{\s*\"input\")")
_UNDECODED_PATTERN = re.compile("[\udc80-\udcff]")
_UNUSED_FIELDS = ("retrieval_context", "context")  # these are most of a case's size


class _DuplicateKeyObject(dict[str, Any]):
    """A JSON object with a duplicate key, of which a parser keeps only the last value."""

    name = ""


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(pairs)) == len(pairs):
        return unique
    repeated, names = _DuplicateKeyObject(unique), sorted(name for name, _ in pairs)
    repeated.name = next(a for a, b in pairwise(names) if a == b)
    return repeated


_JSON_DECODER = json.JSONDecoder(object_pairs_hook=_build_object, parse_constant=str)


class Entry(Struct):
    location: str  # such as "line 3"
    case: bytes = b""  # as JSON
    error: str | None = None


def read_cases(path: Path) -> list[Entry]:
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        text = data.decode(json.detect_encoding(data), errors="surrogateescape")
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"{path} is not text. Save it as UTF-8.") from error
    entries = []
    for document in iter_documents(text, _JSON_DECODER, _NEXT_CASE_PATTERN):
        location = f"line {document.line}"
        if _UNDECODED_PATTERN.search(document.source):
            entries.append(Entry(location, error="It is not UTF-8. Save the file as UTF-8."))
        elif document.error:
            entries.append(Entry(location, error=f"It is {document.error}."))
        elif type(cases := document.value) is list:
            entries += [
                _build_entry(f"{location}, case {n}", case) for n, case in enumerate(cases, 1)
            ]
        else:
            entries.append(_build_entry(location, document.value))
    if not entries:
        raise InvalidInputError(f"{path} holds no cases, so it proves nothing.")
    return entries


def _build_entry(location: str, case: Any) -> Entry:
    if isinstance(case, dict):
        for part in (case, case.get("checks")):
            if isinstance(part, _DuplicateKeyObject):
                return Entry(location, error=f"It gives {part.name} twice, and one would be lost.")
        case = {name: value for name, value in case.items() if name not in _UNUSED_FIELDS}
    encoded = json.dumps(case, ensure_ascii=False).encode(errors="replace")
    if len(encoded) > MAX_REQUEST_BYTES:
        return Entry(location, error=f"A case may be {MAX_REQUEST_BYTES // 10**6} MB at most.")
    if is_nested_too_deep(b"[[%b]]" % encoded):
        return Entry(location, error="It nests too deeply.")
    return Entry(location, encoded)
