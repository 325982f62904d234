"""A range of text to remove, and its replacement."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

REDACTED = "[redacted]"
MARK_PREFIX = "[redacted"
_REDACTION_MARKER_REGEX = r"\[redacted(?:: [a-z0-9 -]{1,40})?\]"


def is_tenant_rule(rule: str) -> bool:
    return rule.startswith("tenant ")


class Match(NamedTuple):
    start: int
    end: int
    rule: str
    # A redacted JSON number becomes a string, so its marker needs quotes, escaped for its nesting
    # depth.
    quote: str = ""

    @property
    def has_tenant_rule(self) -> bool:
        return is_tenant_rule(self.rule)

    def shift(self, offset: int) -> Match:
        return Match(self.start + offset, self.end + offset, self.rule, self.quote)


def merge_matches(matches: Iterable[Match]) -> list[Match]:
    """Return `matches` sorted, with overlapping matches merged under the rule of the first."""
    result: list[Match] = []
    for match in sorted(matches, key=lambda item: (item.start, -item.end)):
        if not result or match.start >= result[-1].end:
            result.append(match)
        elif match.end > result[-1].end:
            result[-1] = result[-1]._replace(end=match.end)
    return result


def exclude_markers(text: str, matches: list[Match]) -> list[Match]:
    """Return `matches` minus the redaction markers in `text`, so that scrubbing is idempotent."""
    if not matches or MARK_PREFIX not in text:
        return matches
    markers = [mark.span() for mark in re.finditer(_REDACTION_MARKER_REGEX, text)]
    ends = [end for _, end in markers]

    def split_at_markers(match: Match) -> Iterator[Match]:
        start, index = match.start, bisect_right(ends, match.start)
        while index < len(markers) and markers[index][0] < match.end:
            yield match._replace(start=start, end=markers[index][0])
            start, index = markers[index][1], index + 1
        yield match._replace(start=start)

    return [
        part
        for original in matches
        for part in split_at_markers(original)
        if text[part.start : part.end].strip()
    ]


def format_marker(rule: str, *, named: bool) -> str:
    return f"[redacted: {rule}]" if named else REDACTED


def replace_matches(text: str, matches: list[Match], *, named: bool) -> str:
    """Return `text` with a marker for each of `matches`, which must not overlap."""
    parts, position = [], 0
    for start, end, rule, quote in matches:
        parts += [text[position:start], quote, format_marker(rule, named=named), quote]
        position = end
    return "".join([*parts, text[position:]])
