"""Regular expressions that are compiled on first use and search in linear time."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from re import Pattern
from typing import Any

from turnlog.guardrails.engine.match import Match
from turnlog.traces.patterns import build_options, compile_pattern, compile_tenant_pattern

Offsets = tuple[int, int]

_UNWINDOWED_MATCHES = 64
_WINDOW_BYTES = 2048


def encode_utf8(text: str) -> bytes:
    # A lone surrogate becomes one "?", so character offsets remain valid.
    return text.encode(errors="replace")


def join_alternatives(sources: Iterable[str]) -> str:
    # RE2 factors out common prefixes only of adjacent alternatives, which makes states cheaper.
    return "|".join(sorted(sources))


def check_pattern(source: str) -> str:
    """Return the tenant's pattern `source`, or raise `ValueError` if it is unusable."""
    compiled = compile_tenant_pattern(source)
    # `\b` matches nothing in an empty text, and the empty string in any other.
    probes = (match for probe in (b"", b"a", b" a ") for match in compiled.finditer(probe))
    if any(match.start() == match.end() for match in probes):
        raise ValueError("the pattern matches the empty string")
    return source


class AnchoredPattern:
    """A Python regex for matching at a known offset. It must not backtrack."""

    def __init__(self, source: str) -> None:
        self._source = source

    @cached_property
    def re(self) -> Pattern[str]:
        return re.compile(self._source)

    def find_end(self, text: str, start: int) -> int:
        """Return the end of the match at `start` in `text`, or `start` if there is none."""
        match = self.re.match(text, start)
        return match.end() if match else start


class SearchPattern:
    """An RE2 pattern, for searching text of any size."""

    def __init__(self, source: str) -> None:
        self.source = source

    @cached_property
    def _compiled(self) -> Any:
        return compile_pattern(self.source)

    def has_match(self, text: str) -> bool:
        return self._compiled.search(encode_utf8(text)) is not None

    def find_matches(self, text: str) -> Iterator[list[Offsets]]:
        """Yield, for each match in `text`, its offsets followed by those of its matched groups."""
        data = encode_utf8(text)
        groups = range(self._compiled.groups + 1)
        counted_bytes = counted_characters = 0
        for match in self._iter_byte_matches(data):
            spans = [span for group in groups if (span := match.span(group))[0] >= 0]
            if len(data) != len(text):
                characters = {}
                for offset in sorted({offset for span in spans for offset in span}):
                    counted_characters += len(data[counted_bytes:offset].decode(errors="ignore"))
                    counted_bytes, characters[offset] = offset, counted_characters
                spans = [(characters[start], characters[end]) for start, end in spans]
            yield spans

    def _iter_byte_matches(self, data: bytes) -> Iterator[Any]:
        # A single search is linear, but `a.*b|a` scans to the end of the text for every match.
        # After many matches, each search is therefore limited to the necessary range.
        position = count = 0
        while position < len(data):
            window = len(data) if count < _UNWINDOWED_MATCHES else _WINDOW_BYTES
            while True:
                limit = position + window
                match = self._compiled.search(data, position, limit)
                if limit >= len(data) or (match and match.end() <= limit - window // 2):
                    break
                window *= 2
            if match is None:
                return
            yield match
            position, count = max(match.end(), position + 1), count + 1


@dataclass(frozen=True, eq=False)
class Detector:
    """A function that finds secrets, run only on texts that match `trigger`."""

    trigger: str
    find: Callable[[str], Iterable[Match]] = field(default=lambda _: ())


class DetectorSet:
    """A prefilter that selects, in one pass over a text, the detectors to run on it."""

    def __init__(self, detectors: Sequence[Detector]) -> None:
        import re2

        self._detectors = list(detectors)
        self._set = re2.Set.SearchSet(build_options(16))
        for detector in detectors:
            self._set.Add(detector.trigger)
        # RE2 reports memory exhaustion as "no match". A pattern that always matches detects that
        # case.
        self._set.Add(r"\z")
        self._set.Compile()

    def select_triggered(self, data: bytes) -> Sequence[Detector]:
        indexes = self._set.Match(data)
        if indexes is None:
            return self._detectors
        return (
            [self._detectors[index] for index in sorted(indexes)[:-1]] if len(indexes) > 1 else ()
        )


def build_pattern_detector(
    rule: str, source: str, check: Callable[[str], bool] = bool, *, trigger: str = ""
) -> Detector:
    """Return a detector of `rule` for the groups of the pattern `source` that pass `check`.

    A pattern whose prefix matches ordinary words multiplies the states of its `DetectorSet`, and
    needs a `trigger`: a pattern that occurs in every match but not in ordinary text.
    """
    search = SearchPattern(source)

    def find(text: str) -> Iterator[Match]:
        for spans in search.find_matches(text):
            for start, end in spans[1:]:
                if start < end and check(text[start:end]):
                    yield Match(start, end, rule)

    return Detector(trigger or source, find)
