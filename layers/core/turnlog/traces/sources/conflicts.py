"""Detects similar statements with different numbers in two texts."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from turnlog.traces.sources.context_texts import Citation, ContextText
from turnlog.traces.sources.tokenizer import extract_stems, find_words
from turnlog.traces.sources.value_extraction import ExtractedValue, extract_values

_CONTEXT_CHARACTERS = 120  # on each side of a number
_CLAUSE_END_PATTERN = re.compile(r"[.,;!?](?!\d)|[\n。，、；؛،।]")
_SENTENCE_END_PATTERN = re.compile(r"[.!?]\s|[\n。]")
# German capitalizes every noun, so capitals do not indicate names there.
_GERMAN_WORD_PATTERN = re.compile(r"\b(?:der|das|und|ist|sind|wird|werden|innerhalb|nach|fur)\b")
_MIN_SIMILARITY = 0.6
_MIN_SHARED_WORDS = 3
_MAX_STATEMENTS = 2000
_MAX_VALUES_PER_TEXT = 300
_COMPARABLE_KINDS = ("amount", "figure", "date", "time")


class NumericStatement(NamedTuple):
    """A numeric value and the other words of its clause."""

    value: ExtractedValue
    stems: list[str]
    names: set[str]  # the subject: the leading words and the capitalized ones
    other_numbers: set[str]

    def is_similar_to(self, other: NumericStatement) -> bool:
        stem_set, other_stem_set = set(self.stems), set(other.stems)
        shared_count = len(stem_set & other_stem_set)
        return (
            self.value.kind == other.value.kind
            and self.value.unit[:3] == other.value.unit[:3]
            and shared_count >= _MIN_SHARED_WORDS
            and 2 * shared_count / (len(stem_set) + len(other_stem_set)) >= _MIN_SIMILARITY
            # Values for different years or sizes do not conflict.
            and not (
                self.other_numbers - other.other_numbers
                and other.other_numbers - self.other_numbers
            )
        )


def extract_statement(text: str, folded: str, value: ExtractedValue) -> NumericStatement:
    start, end = (
        max(0, value.start - _CONTEXT_CHARACTERS),
        min(len(folded), value.end + _CONTEXT_CHARACTERS),
    )
    start = max(
        (stop.end() for stop in _CLAUSE_END_PATTERN.finditer(folded, start, value.start)),
        default=start,
    )
    end = stop.start() if (stop := _CLAUSE_END_PATTERN.search(folded, value.end, end)) else end
    clause_words = find_words(folded, start, value.start) + find_words(folded, value.end, end)
    non_numeric = [word for word in clause_words if not word[1].isdigit()]
    # The subject may be in an earlier clause.
    search_start = max(0, value.start - 2 * _CONTEXT_CHARACTERS)
    stops = _SENTENCE_END_PATTERN.finditer(folded, search_start, start)
    leading_words = find_words(
        folded, max((stop.end() for stop in stops), default=search_start), start
    )
    capitals = [
        w for w in (*leading_words[1:], *non_numeric) if len(w[0]) > 3 and text[w.start()].isupper()
    ]
    if _GERMAN_WORD_PATTERN.search(folded, search_start, end):
        capitals = []
    first = [w for w in non_numeric[:2] if len(w[0]) > 3 or (len(w[0]) == 1 and not w[0].isascii())]
    names = {word[1] for word in (*first, *capitals)}
    numbers = {word[1] for word in clause_words if word[1].isdigit()}
    return NumericStatement(
        value, [word[1] for word in non_numeric] + extract_stems(value.unit), names, numbers
    )


class StatementIndex:
    """The numeric values of each text, extracted lazily."""

    def __init__(self) -> None:
        self._values: dict[ContextText, list[ExtractedValue]] = {}
        self._remaining_count = _MAX_STATEMENTS

    def _get_values(self, context_text: ContextText) -> list[ExtractedValue]:
        if context_text not in self._values:
            numbers = (
                value
                for value in extract_values(context_text.folded)
                if value.kind in _COMPARABLE_KINDS
            )
            self._values[context_text] = list(islice(numbers, _MAX_VALUES_PER_TEXT))
        return self._values[context_text] if self._remaining_count > 0 else []

    def _iter_statements(
        self, context_text: ContextText, values: Iterable[ExtractedValue]
    ) -> Iterator[NumericStatement]:
        for value in values:
            self._remaining_count -= 1
            if self._remaining_count < 0:
                return
            yield extract_statement(context_text.text, context_text.folded, value)

    def find_agreeing(
        self, context_text: ContextText, reference: NumericStatement
    ) -> NumericStatement | None:
        """Return the statement in `context_text` with the value of `reference` and the closest
        words.
        """
        same = (
            value
            for value in self._get_values(context_text)
            if _is_same_value(value, reference.value)
        )
        reference_stems = set(reference.stems)
        return max(
            self._iter_statements(context_text, same),
            key=lambda s: len(reference_stems & set(s.stems)),
            default=None,
        )

    def find_conflicting(
        self, context_text: ContextText, reference: NumericStatement
    ) -> NumericStatement | None:
        """Return a statement in `context_text` that is similar to `reference` but has another
        value.

        Return None if there is none, or if a similar statement has the same value.
        """
        same_kind = (
            value for value in self._get_values(context_text) if value.kind == reference.value.kind
        )
        similar = [
            other
            for other in self._iter_statements(context_text, same_kind)
            if other.is_similar_to(reference)
        ]
        if any(_is_same_value(other.value, reference.value) for other in similar):
            return None
        return next(iter(similar), None)


def has_different_subject(
    followed: NumericStatement,
    source: ContextText,
    other: NumericStatement,
    other_source: ContextText,
) -> bool:
    """Return True if `followed` and `other` each have a name that the opposite source text lacks.

    For example, standard and express shipping may have different prices.
    """
    return bool(
        followed.names.difference(extract_stems(other_source.folded))
        and other.names.difference(extract_stems(source.folded))
    )


def build_citation(context_text: ContextText, statement_match: NumericStatement) -> Citation:
    return Citation(context_text, [(statement_match.value.start, statement_match.value.end)])


def _is_same_value(value: ExtractedValue, other: ExtractedValue) -> bool:
    if value.numbers:
        return not set(value.numbers).isdisjoint(other.numbers)
    return value.kind == other.kind and not set(value.lookup_keys).isdisjoint(other.lookup_keys)
