"""Reads the numeric fields of records that an answer names by id, such as flight prices."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from turnlog.traces.sources.context_texts import Citation, ContextText
from turnlog.traces.sources.models import TextRange

_MAX_RECORD_CHARACTERS = 600
_FIELD_PATTERN = re.compile(r'"(\w{1,40})": (\d{1,12}(?:\.\d{1,12})?)(?=[,}])|([{}])')

Term = tuple[float, Citation]


def iter_sum_terms(id_locations: Sequence[tuple[ContextText, TextRange]]) -> Iterator[list[Term]]:
    """Yield the terms of each numeric field shared by the last N records at `id_locations`, for
    each N.
    """
    fields = [
        _read_numeric_fields(context_text, text_range[1])
        for context_text, text_range in id_locations
    ]
    for first in reversed(range(len(fields))):
        for name in fields[first]:
            if all(name in record for record in fields[first:]):
                yield [record[name] for record in fields[first:]]


def _read_numeric_fields(context_text: ContextText, start: int) -> dict[tuple[str, int], Term]:
    """Return the numeric fields from `start` to the end of its JSON object.

    Keys include an occurrence number, since nested objects can repeat a name.
    """
    fields: dict[tuple[str, int], Term] = {}
    seen, depth = Counter[str](), 0
    for match in _FIELD_PATTERN.finditer(
        context_text.folded, start, start + _MAX_RECORD_CHARACTERS
    ):
        if match[3]:
            if (depth := depth + (1 if match[3] == "{" else -1)) < 0:
                break
        else:
            seen[match[1]] += 1
            fields[match[1], seen[match[1]]] = (
                float(match[2]),
                Citation(context_text, [match.span(2)]),
            )
    return fields
