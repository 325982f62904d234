"""Splits text into JSON documents: a single document, JSON Lines, or concatenated documents."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_BETWEEN_DOCUMENTS_PATTERN = re.compile(r"[\s\ufeff\x1a\x1e]*")
_LINE_END_PATTERN = re.compile(r"\r\n?|\n")


class Document(NamedTuple):
    line: int  # the line of the document's start, or of its syntax error
    source: str
    value: Any = None
    error: str | None = None


def iter_documents(
    text: str, decoder: json.JSONDecoder, start_pattern: re.Pattern[str]
) -> Iterator[Document]:
    """Yield each document in `text`. After a syntax error, resume at `start_pattern`."""
    line, counted_to, position = 1, 0, 0
    while (position := _skip_separators(text, position)) < len(text):
        line, counted_to = (
            line + len(_LINE_END_PATTERN.findall(text, counted_to, position)),
            position,
        )
        try:
            value, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            next_start = start_pattern.search(text, position)
            end = next_start.end() if next_start else len(text)
            source = text[position:end].rstrip()
            error_offset = min(getattr(error, "pos", position) - position, len(source))
            cause = f"not valid JSON ({getattr(error, 'msg', 'too deep or too long')})"
            yield Document(
                line + len(_LINE_END_PATTERN.findall(source, 0, error_offset)), source, error=cause
            )
        else:
            yield Document(line, text[position:end], value)
        position = end


def _skip_separators(text: str, position: int) -> int:
    match = _BETWEEN_DOCUMENTS_PATTERN.match(text, position)
    return match.end() if match else position
