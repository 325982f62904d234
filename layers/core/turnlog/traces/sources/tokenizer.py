"""Tokenizes words and sentences in any script. Normalization preserves length and offsets."""

import re
import unicodedata
from collections.abc import Iterator

from turnlog.traces.sources.models import TextRange

# Thai, Lao, Burmese, Khmer, kana, Han and Hangul, in which each character counts as a word.
UNSPACED_SCRIPTS = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af"
    r"\U00020000-\U0002ffff"
)
_COMBINING_MARKS = r"\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0971-\u0dff"
_LETTER_REGEX = rf"[^\W\d_{UNSPACED_SCRIPTS}]"
# A word's prefix serves as its stem, which works for most languages.
_STEM_LETTERS = 5
_WORD_PATTERN = re.compile(
    rf"({_LETTER_REGEX}(?:{_LETTER_REGEX}|[{_COMBINING_MARKS}]){{0,"
    rf"{_STEM_LETTERS - 1}}}+|\d++|[{UNSPACED_SCRIPTS}])"
    rf"(?:(?<![\d{UNSPACED_SCRIPTS}])(?:{_LETTER_REGEX}++|[{_COMBINING_MARKS}])*+)?"
)
_ASCII_WORD_PATTERN = re.compile(rf"([a-z]{{1,{_STEM_LETTERS}}}+|\d++)(?:(?<!\d)[a-z]*+)?")
_SENTENCE_END_PATTERN = re.compile(
    r"\n|[。！？؟।۔]+[」』）”\"*_]*|(?<!\b\w)[.!?]++[\"'”’)*_]*+(?=\s)|[!?](?=\s)"
    r"|(?<=[^\n][^\n\d]\d)\.(?=\s)"
)
_LOWER_CASE_NEXT_PATTERN = re.compile(r" +[a-z]")
_LIST_NUMBER_PATTERN = re.compile(r"[\s#*>-]*\d+\.")


def _build_normalization_table() -> dict[int, str]:
    forms = {0x130: "i", 0x66B: ".", 0x66C: ",", 0x66A: "%", 0x2010: "-", 0x2011: "-", 0x3000: " "}
    forms |= dict.fromkeys((0xA0, 0x2009, 0x202F), " ") | {0x2019: "'"}
    for zero in (0x660, 0x6F0, 0x966, 0x9E6, 0xE50, 0x1040):
        forms |= {zero + digit: str(digit) for digit in range(10)}
    # Full-width forms, except the comma, which never occurs inside a number.
    forms |= {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F) if code != 0xFF0C}
    for code in range(0xC0, 0x180):
        if (base := unicodedata.normalize("NFD", chr(code))[0]).isascii():
            forms[code] = base
    return forms


_NORMALIZATION_TABLE = _build_normalization_table()
_NORMALIZABLE_CHARACTER_PATTERN = re.compile(f"[{''.join(map(chr, _NORMALIZATION_TABLE))}]")


def fold_text(text: str) -> str:
    """Lowercase `text`, normalize its digits and spaces, and remove accents from Latin letters."""
    if not text.isascii():
        text = _NORMALIZABLE_CHARACTER_PATTERN.sub(
            lambda match: _NORMALIZATION_TABLE[ord(match[0])], text
        )
    return text.lower()


def _select_word_pattern(folded: str) -> re.Pattern[str]:
    return _ASCII_WORD_PATTERN if folded.isascii() else _WORD_PATTERN


def extract_stems(folded: str) -> list[str]:
    return _select_word_pattern(folded).findall(folded)


def find_words(folded: str, start: int, end: int) -> list[re.Match[str]]:
    """Return the word matches in `folded[start:end]`. Group 1 of each is its stem."""
    return list(_select_word_pattern(folded).finditer(folded, start, end))


def trim_range(text: str, start: int, end: int) -> TextRange:
    part = text[start:end]
    start += len(part) - len(part.lstrip())
    return start, start + len(part.strip())


def split_sentences(text: str) -> Iterator[TextRange]:
    """Yield the sentence ranges of `text`.

    List items, table rows and code lines count as sentences.
    """
    start = 0
    for stop in _SENTENCE_END_PATTERN.finditer(text):
        end = stop.end()
        if stop[0][0] == "." and (
            _LOWER_CASE_NEXT_PATTERN.match(text, end)
            or _LIST_NUMBER_PATTERN.fullmatch(text, start, end)
        ):
            continue
        if text[start:end].strip():
            yield trim_range(text, start, end)
        start = end
    if text[start:].strip():
        yield trim_range(text, start, len(text))
