"""Extracts numbers, dates, ids and addresses from text, with their comparison keys."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from turnlog.traces.sources import vocabulary
from turnlog.traces.sources.models import TextRange, ValueKind
from turnlog.traces.sources.vocabulary import MONTH_BY_NAME, SCALE_BY_WORD

# A number, an id or address, or a tagged part: ("date", year, month, day), ("part", number), …
Key = float | str | tuple[str | float, ...]

_MONTH_REGEX = f"(?:{'|'.join(sorted(MONTH_BY_NAME, key=len, reverse=True))})"
_SCALE_REGEX = "|".join(name + r"\b" * (len(name) > 1 or name == "k") for name in SCALE_BY_WORD)
_PATTERN_BY_KIND = {
    "address": r"https?://[!#-&*-;=?-Z_a-z~]{1,500}(?<![.,;:!?*_])"
    r"|[a-z0-9][a-z0-9._+-]{0,63}+@[a-z0-9-]{1,63}(?:\.[a-z0-9-]{1,63}){1,5}",
    "date": r"(?=\d)(?:(?:19|20)\d\d(?P<a>[-/.])\d\d?(?P=a)\d\d?(?:t(?=\d\d:)|(?![\d_a-z]|-\d))"
    r"|\d\d?(?P<b>[-/.])\d\d?(?P=b)(?:19|20)\d\d(?!\d)|\d\d?/\d\d?/\d\d(?!\d)"
    r"|(?:\d{4} ?[年년] ?)?\d\d? ?[月월] ?\d\d? ?[日号일]"
    rf"|\d\d?(?:st|nd|rd|th|er|\.)? (?:of |de "
    rf")?{_MONTH_REGEX}\b(?:,? (?:de )?(?:19|20)\d\d(?!\d))?)"
    rf"|(?=[a-z]{{3,9}}+\.? \d){_MONTH_REGEX}\.? \d\d?(?:st|nd|rd|th)?\b(?![:.,]\d)"
    r"(?:,? (?:19|20)\d\d(?!\d))?",
    "time": r"\d\d?:\d\d(?::\d\d)?(?!\d)(?: ?[ap]m\b)?",
    "id": r"(?:[a-z][a-z_-]{0,63}+\d"
    r"|\d{1,64}+(?:[a-z_]{1,64}+-?\d|-\d++-\d|-[a-z]{1,8}+\d|[a-z]{5}))"
    r"[a-z0-9_]{0,200}+(?:-[a-z0-9_]{1,64}+){0,10}",
    "figure": r"(?:\d{1,3}(?:[ ']\d{3}(?!\d)){1,6}(?:[.,]\d{1,20})?"
    r"|\d{1,200}+(?:[.,]\d{1,20}+){0,6})"
    rf"(?: ?(?:{_SCALE_REGEX}))?",
}
_TOKEN_START_REGEX = r"(?=[a-z0-9])(?:(?<![a-z0-9])|(?<=\dt)(?=\d\d:))"
# Skip words quickly if no digit or address character follows them.
_PREFILTER_REGEX = r"(?![a-z]++(?:[,;\"\n]|[.:]? (?!\d)))"
_VALUE_PATTERN = re.compile(
    _TOKEN_START_REGEX
    + _PREFILTER_REGEX
    + f"(?:{'|'.join(f'(?P<{k}>{form})' for k, form in _PATTERN_BY_KIND.items())})"
)
_DIGITS_PATTERN = re.compile(r"\d+")
_LETTERS_PATTERN = re.compile(r"[^\W\d_]+")
_NUMBER_PATTERN = re.compile(r"[\d.,' ]*\d")
_DECIMAL_PATTERN = re.compile(
    r"\d+\.(?:\d\d?|\d{4,6})"
)  # the most common form, which is unambiguous
_GROUPED_PATTERN = re.compile(r"[1-9]\d{0,2}(?:([.,' ])\d{2,3})*([.,' ])\d{3}")
_CURRENCY_BEFORE_PATTERN = re.compile(
    rf"(?:[{vocabulary.CURRENCY_SIGNS}] ?|\b(?:usd|eur|gbp|chf|jpy|inr|rs\.?) )$"
)
_CURRENCY_AFTER_PATTERN = re.compile(
    rf" ?(?:[{vocabulary.CURRENCY_SIGNS}](?!\d)|(?:{vocabulary.CURRENCY_REGEX})\b"
    rf"|{vocabulary.UNSPACED_CURRENCIES})"
)
_UNIT_PATTERN = re.compile(
    rf"[ -]?(?:{vocabulary.UNSPACED_UNITS}|(?:{vocabulary.UNIT_REGEX})(?!\w))"
)
_LIST_MARK_PATTERN = re.compile(
    r"(?m)^[ \t>#*|-]*+(\d{1,3})(?:[.)][ *]|、)|\[\^?(\d{1,2})\]|【(\d+)"
)
_CODE_BLOCK_PATTERN = re.compile(r"(?ms)^ *```.*?(?:^ *```|\Z)")
_MIN_ID_DIGITS = 7  # a unitless number this long is an id
_NO_YEAR = 0


class ParsedValue(NamedTuple):
    numbers: tuple[float, ...]  # all interpretations; `1,250` has two
    lookup_keys: tuple[Key, ...]  # a text contains the value if it has any of these index keys
    index_keys: tuple[Key, ...]


class ExtractedValue(Struct, gc=False):
    kind: ValueKind
    start: int  # the range includes the currency or unit
    end: int
    normalized: str  # folded, without the currency or unit
    unit: str
    numbers: tuple[float, ...]
    lookup_keys: tuple[Key, ...]


def index_values(folded: str) -> dict[Key, TextRange]:
    """Map each index key in `folded` to the range of its first occurrence."""
    first_matches: dict[str, re.Match[str]] = {}
    for match in _VALUE_PATTERN.finditer(folded):
        first_matches.setdefault(match[0], match)
    ranges_by_key: dict[Key, TextRange] = {}
    for normalized, match in reversed(first_matches.items()):
        text_range = match.span()
        for key in _parse_value(match.lastgroup, normalized).index_keys:
            ranges_by_key[key] = text_range
    return ranges_by_key


def extract_values(folded: str, start: int = 0, end: int | None = None) -> Iterator[ExtractedValue]:
    for match in _VALUE_PATTERN.finditer(folded, start, len(folded) if end is None else end):
        yield _build_extracted_value(folded, match)


def extract_prose_values(folded: str) -> Iterator[ExtractedValue]:
    """Extract the values in `folded`, except list numbers, footnote markers and code blocks."""
    marker_offsets = {
        match.start(match.lastindex or 0) for match in _LIST_MARK_PATTERN.finditer(folded)
    }
    if "```" in folded:
        folded = _CODE_BLOCK_PATTERN.sub(lambda block: " " * len(block[0]), folded)
    return (value for value in extract_values(folded) if value.start not in marker_offsets)


def _build_extracted_value(folded: str, match: re.Match[str]) -> ExtractedValue:
    kind: ValueKind = match.lastgroup  # type: ignore[assignment]
    normalized, (start, end), unit = match[0], match.span(), ""
    numbers, lookup_keys, _ = _parse_value(kind, normalized)
    if kind == "date" and normalized[-1] == "t" and normalized[-2].isdigit():
        end -= 1
    elif kind == "figure":
        if sign := _CURRENCY_BEFORE_PATTERN.search(folded, max(0, start - 4), start):
            kind, start, unit = "amount", sign.start(), sign[0]
        elif sign := _CURRENCY_AFTER_PATTERN.match(folded, end):
            kind, end, unit = "amount", sign.end(), sign[0]
        elif measure := _UNIT_PATTERN.match(folded, end):
            end, unit = measure.end(), measure[0]
        elif normalized.isdigit() and len(normalized) >= _MIN_ID_DIGITS:
            kind, numbers = "id", ()
        if not unit:
            # A unitless number may be the day of a date, or the last digits of a card.
            lookup_keys += tuple(("part", number) for number in numbers)
        elif unit in ("年", "日"):
            lookup_keys += (("part", numbers[0]),) if numbers else ()
    return ExtractedValue(kind, start, end, normalized, unit.strip(" -"), numbers, lookup_keys)


@lru_cache(maxsize=4096)
def _parse_value(kind: str, normalized: str) -> ParsedValue:
    if kind == "figure":
        return _parse_numeric_value(normalized)
    if kind == "address":
        key = normalized.removeprefix("https://").removeprefix("http://").rstrip("/")
        inner = (k for part in re.split("[/?=&@.#]", key) for k in index_values(part))
        return ParsedValue((), (key,), (key, key.partition("?")[0], key.partition("/")[0], *inner))
    digits = _DIGITS_PATTERN.findall(normalized)
    parts: list[Key] = [("part", float(part)) for part in digits if len(part) < 16]
    if kind == "date":
        return _parse_date(normalized, [int(part) for part in digits], parts)
    if kind == "time":
        hour, minute = int(digits[0]), int(digits[1])
        time = ("time", hour % 12, minute)
        on_the_hour = () if minute else (float(hour % 12 or 12), float(hour))
        return ParsedValue(
            (), (time, *on_the_hour), (time, *parts, ("part", float(hour % 12 or 12)))
        )
    key = normalize_id(normalized)
    tails = [("part", float(part[-4:])) for part in digits if len(part) > 4]
    segments = [segment for segment in re.split("[-_]", normalized) if len(segment) > 3]
    long_numbers = [part for part in digits if len(part) > 4]
    # A model may restore a letter prefix that the user omitted from an order number.
    unprefixed = long_numbers if len(digits) == 1 and len(key) - len(digits[0]) <= 1 else []
    return ParsedValue(
        (),
        (key, *(("bare", n) for n in unprefixed)),
        (key, *segments, *long_numbers, *parts, *tails),
    )


def normalize_id(folded: str) -> str:
    return folded.replace("-", "").replace("_", "").lstrip("#")


def _parse_numeric_value(normalized: str) -> ParsedValue:
    if normalized.isdigit():
        if len(normalized) > 15:
            return ParsedValue((), (normalized,), (normalized, ("part", float(normalized[-4:]))))
        number = float(normalized)
        if len(normalized) < 5:
            return ParsedValue((number,), (number,), (number,))
        index_keys = (number, normalized, ("bare", normalized), ("part", float(normalized[-4:])))
        return ParsedValue((number,), (number, normalized), index_keys)
    if _DECIMAL_PATTERN.fullmatch(normalized):
        number = float(normalized)
        return ParsedValue((number,), (number,), (number, round(number, 2)))
    match = _NUMBER_PATTERN.match(normalized)
    assert match
    number_text, scale = match[0], SCALE_BY_WORD.get(normalized[match.end() :].strip())
    unscaled_numbers = _parse_numbers(number_text)
    numbers = tuple(round(number * (scale or 1), 6) for number in unscaled_numbers)
    lookup_keys: tuple[Key, ...] = numbers or (number_text,)
    # Commas and spaces also separate list items.
    items = re.split("[, ]", number_text) if "." not in number_text or not unscaled_numbers else []
    item_keys = [("part", float(item)) for item in items if item.isdigit()]
    unscaled = [("part", number) for number in unscaled_numbers if scale]
    rounded = [round(number, 2) for number in numbers]
    return ParsedValue(numbers, lookup_keys, (*lookup_keys, *rounded, *item_keys, *unscaled))


def _parse_numbers(number_text: str) -> list[float]:
    """Return each numeric interpretation of `number_text`, most likely first.

    The list is empty for text such as `1.2.3`.
    """
    numbers = []
    if _GROUPED_PATTERN.fullmatch(number_text) and len(set(number_text) - set("0123456789")) == 1:
        numbers.append(float("".join(_DIGITS_PATTERN.findall(number_text))))
    point = max(number_text.rfind("."), number_text.rfind(","))
    integer_part = number_text[:point]
    if point < 0:
        return numbers or ([float(number_text)] if number_text.isdigit() else [])
    if integer_part.isdigit() or (
        _GROUPED_PATTERN.fullmatch(integer_part) and number_text[point] not in integer_part
    ):
        numbers.append(
            float(f"{''.join(_DIGITS_PATTERN.findall(integer_part))}.{number_text[point + 1 :]}")
        )
    return numbers


def _parse_date(normalized: str, numbers: list[int], parts: list[Key]) -> ParsedValue:
    if month := next(
        (
            MONTH_BY_NAME[name]
            for name in _LETTERS_PATTERN.findall(normalized)
            if name in MONTH_BY_NAME
        ),
        None,
    ):
        dates = [(numbers[1] if len(numbers) > 1 else _NO_YEAR, month, numbers[0])]
    elif len(numbers) == 2:
        dates = [(_NO_YEAR, numbers[0], numbers[1])]
    elif numbers[0] > 99:
        dates = [(numbers[0], numbers[1], numbers[2])]
    else:
        first, second, year = numbers
        year += 2000 * (year < 100)
        dates = [(year, second, first), (year, first, second)]
    lookup_keys: list[Key] = []
    index_keys = list(parts)
    for year, month, day in dates:
        index_keys += [("date", year, month, day), ("day", month, day)]
        exact, yearless = ("date", year, month, day), ("date", _NO_YEAR, month, day)
        lookup_keys += [exact, yearless] if year else [("day", month, day)]
    return ParsedValue((), tuple(lookup_keys), tuple(index_keys))


def list_number_spellings(number: float) -> list[str]:
    """Return the words for a small integer `number` in several languages."""
    if number != int(number) or not 0 < number <= 1000:
        return []
    integer_part, han = int(number), "一二三四五六七八九"
    spellings = list(vocabulary.NUMBER_WORDS.get(integer_part, ()))
    if integer_part < 100:
        tens, ones = divmod(integer_part, 10)
        tens_part = ("" if tens == 1 else han[tens - 1]) + "十" if tens else ""
        spellings.append(tens_part + (han[ones - 1] if ones else ""))
        if tens > 1 and ones:
            words = vocabulary.NUMBER_WORDS
            spellings += [f"{words[tens * 10][0]}{separator}{words[ones][0]}" for separator in "- "]
    return spellings
