"""Phrase matching, and the terms of the inverted index that selects candidate blocks."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from hashlib import md5
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

from turnlog.services.analytics.engine import SqlQuery
from turnlog.traces.json_values import normalize_text
from turnlog.traces.search_text import strip_markdown, strip_quotes

Field = Literal["message", "answer", "tools", "errors", "hits"]

MAX_SEARCHED_CHARACTERS = 250_000  # per field of a turn

_EXCERPT_BEFORE, _EXCERPT_LENGTH = 60, 200
# Lowercase letters that share an uppercase form, which `lower` alone does not normalize.
_CASE_FOLDS = {"ß": "ss", "ς": "σ", "ı": "i"}
_ENCODED_MEDIA_PATTERN = re.compile(r"[A-Za-z0-9+/_-]{1000,}=*")
# Explicit ranges are equivalent in Python and DuckDB, and compile far faster than Unicode classes.
# These are the letters and digits of scripts that separate words with spaces, without punctuation.
_SPACED_SCRIPTS = (
    "0-9a-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u0588\u0591-\u05bd\u05bf-\u05f2\u0610-\u061a"
    "\u0620-\u0669\u066e-\u06d3\u06d5-\u0963\u0966-\u0dff\u10a0-\u135f\u1e00-\u1fff"
)
# Each character of Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean is a word by itself.
_UNSPACED_SCRIPTS = "\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_WORD_REGEX = f"[{_SPACED_SCRIPTS}]+|[{_UNSPACED_SCRIPTS}]"


class SearchText(NamedTuple):
    text: str
    is_truncated: bool


def build_search_text(payloads: list[Any]) -> SearchText:
    """Return the keys and values in `payloads` as text, with one line per payload.

    A phrase therefore cannot match across payloads. A payload with Markdown produces a second line
    without the markup.
    """
    sources = dict.fromkeys(" ".join(_iter_scalars(payload)) for payload in payloads if payload)
    text = _join_lines(sources)
    stripped_sources, remaining = (
        [],
        2 * MAX_SEARCHED_CHARACTERS,
    )  # white space is not collapsed yet
    for source in sources:
        if len(source) > 10_000:
            source = _ENCODED_MEDIA_PATTERN.sub("…", source)[:remaining]
        if (stripped := strip_markdown(source)) != source:
            stripped_sources.append(stripped)
        if (remaining := remaining - len(source)) <= 0:
            break
    parts = (
        text[:MAX_SEARCHED_CHARACTERS],
        _join_lines(stripped_sources)[:MAX_SEARCHED_CHARACTERS],
    )
    return SearchText("\n".join(filter(None, parts)), len(text) > MAX_SEARCHED_CHARACTERS)


def _join_lines(texts: Iterable[str]) -> str:
    joined = "\n".join(dict.fromkeys(map(normalize_text, texts)))
    return _ENCODED_MEDIA_PATTERN.sub("…", joined) if len(joined) > 10_000 else joined


def _iter_scalars(value: Any) -> Iterator[str]:
    stack = [value]
    while stack:
        item = stack.pop()
        if type(item) is str:
            yield item
        elif type(item) is dict:
            stack += reversed([part for key, child in item.items() for part in (f"{key}:", child)])
        elif type(item) is list:
            stack += reversed(item)
        elif item is not None and type(item) is not bytes:
            yield str(item)


def build_words_sql(text: str) -> str:
    return f"regexp_extract_all({_build_case_fold_sql(text, _CASE_FOLDS)}, '{_WORD_REGEX}')"


def build_bigrams_sql(words: str) -> str:
    return f"list_transform({words}[2:], lambda word, i: {words}[i] || ' ' || word)"


def build_hash_sql(term: str) -> str:
    """Return SQL for a stable hash of `term`. DuckDB's `hash` may change between versions."""
    return f"(md5_number_lower({term}) % 4294967296)::UINTEGER"


def _build_case_fold_sql(text: str, letters: Iterable[str]) -> str:
    folded = f"lower({text})"
    for letter in letters:
        folded = f"replace({folded}, '{letter}', '{_CASE_FOLDS[letter]}')"
    return folded


def _fold_characters(text: str) -> list[str]:
    """Fold each character of `text` as DuckDB does: independently, and to one character."""
    return [_CASE_FOLDS.get(lowercase := letter.lower()[0], lowercase) for letter in text]


def _fold_case(text: str) -> str:
    return text.lower() if text.isascii() else "".join(_fold_characters(text))


class SearchPhrase:
    """A search phrase. It matches at word boundaries where it starts or ends with a word."""

    def __init__(self, search_text: str) -> None:
        self.text = text = _fold_case(strip_quotes(normalize_text(search_text)))
        # Each fold costs a pass over the searched text, so skip folds that cannot affect a match.
        self._folds = [
            letter for letter, replacement in _CASE_FOLDS.items() if replacement[0] in text
        ]
        words = re.findall(_WORD_REGEX, text)
        terms = set(map(" ".join, pairwise(words))) or words
        self.terms = {int.from_bytes(md5(term.encode()).digest()[8:12], "little") for term in terms}
        before = f"(?:^|[^{_SPACED_SCRIPTS}])" if re.match(f"[{_SPACED_SCRIPTS}]", text) else ""
        after = f"(?:$|[^{_SPACED_SCRIPTS}])" if re.match(f"[{_SPACED_SCRIPTS}]", text[-1:]) else ""
        escaped = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)
        self._pattern = f"{before}({escaped}){after}"

    def build_substring_sql(self, query: SqlQuery, column: str) -> str:
        return f"contains({_build_case_fold_sql(column, self._folds)}, {query.bind(self.text)})"

    def build_match_sql(self, query: SqlQuery, columns: Sequence[str]) -> str:
        """Return a SQL condition that any of `columns` contains the phrase.

        A fast substring test precedes the regex.
        """
        substring_sql = " OR ".join(self.build_substring_sql(query, column) for column in columns)
        joined = _build_case_fold_sql(f"concat_ws(chr(10), {', '.join(columns)})", self._folds)
        return f"if({substring_sql}, regexp_matches({joined}, {query.bind(self._pattern)}), false)"

    def extract_excerpt(self, text: str) -> tuple[str, int, int] | None:
        """Return an excerpt of `text` around the first match, and the match's offsets in the
        excerpt.

        Return None if there is no match.
        """
        if not (match := re.search(self._pattern, folded := _fold_case(text))):
            return None
        match_start, match_end = match.span(1)
        if len(folded) != len(text):
            letter_ends = list(accumulate(map(len, _fold_characters(text))))
            match_start, match_end = (
                bisect_right(letter_ends, match_start),
                bisect_left(letter_ends, match_end) + 1,
            )
        start = max(0, match_start - _EXCERPT_BEFORE, text.rfind("\n", 0, match_start) + 1)
        excerpt, _, _ = text[start : max(start + _EXCERPT_LENGTH, match_end)].partition("\n")
        lead = "…" if start and text[start - 1] != "\n" else ""
        trail = "…" if text[start + len(excerpt) :][:1] not in ("", "\n") else ""
        return (
            lead + excerpt + trail,
            match_start - start + len(lead),
            match_end - start + len(lead),
        )
