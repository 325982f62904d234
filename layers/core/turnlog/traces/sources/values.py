"""Traces each value in an answer or a tool argument to the text that supplied it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from msgspec import Struct

from turnlog.traces.models import ToolCall, Turn
from turnlog.traces.sources import records
from turnlog.traces.sources.arithmetic import (
    Derivation,
    derive_from_distant,
    derive_from_nearby,
    format_product,
)
from turnlog.traces.sources.context_texts import Citation, ContextText, get_request_time_ns
from turnlog.traces.sources.models import TextRange
from turnlog.traces.sources.tokenizer import fold_text
from turnlog.traces.sources.value_extraction import (
    ExtractedValue,
    Key,
    extract_prose_values,
    extract_values,
    index_values,
    list_number_spellings,
    normalize_id,
)

END_OF_TURN = 2**64

_MAX_SOURCES = 3
_MAX_TERMS_BEFORE, _MAX_TERMS_AFTER = 12, 6  # neighboring numbers that may be terms of a derivation
_MAX_SHORT_RESULT_NUMBERS = 10
_MAX_RECENT_TEXTS = 6
_MAX_COUNT = 31
_MAX_NON_AMOUNT_INTEGER = 4  # in tool data, an integer up to this is a count, not an amount
_MAX_RECORDS = 4
_MAX_TRACE_DEPTH = 4
_MAX_PHRASE_CHARACTERS = 200
_MAX_SEARCHES = 100  # full scans, for spellings that the value index lacks
_ID_NAME_PATTERN = re.compile(
    r"(?:\b|_)(?i:ids?|code|number|ref|sku)(?:\[\d+\])?$|[a-z]Ids?(?:\[\d+\])?$"
)
_AMOUNT_NAME_PATTERN = re.compile(
    r"(?i)(?:amount|price|cost|fee|refund|balance|cents|usd|total)(?:_?usd)?$"
)
_DISTINCTIVE_ID_PATTERN = re.compile(r"\d\D*\d\D*\d|^(?=[a-z0-9]{6,}$).*\d[a-z]")
_CODE_PATTERN = re.compile(r"#?[A-Z]{5,12}")
# A code, a name or an option: up to four words with no digits.
_SHORT_TEXT_PATTERN = re.compile(r"[^\W\d]{2,40}(?:(?:,? |\. |['/-])[^\W\d]{1,40}){0,3}")
_FREE_TEXT_NAME_PATTERN = re.compile(r"(?i)(?:^|[._])(?:command|cmd|script|thought|reasoning)$")

_Result = tuple[Derivation, list[Citation]]


class Claim(Struct, gc=False, eq=False):
    """A value that the model generated, and the result of tracing it."""

    value: ExtractedValue
    text: str
    generated_at_ns: int
    sibling_values: list[ExtractedValue]  # all the values of its text, or of its call
    sibling_index: int  # index of `value` in `sibling_values`
    call: ToolCall | None = None
    path: str | None = None
    is_entire_argument: bool = False
    citations: list[Citation] = []
    derivation: Derivation | None = None
    is_from_earlier_output: bool = False  # the model generated the value in an earlier turn


def extract_answer_claims(answer: str, folded: str, limit: int) -> list[Claim]:
    values = list(islice(extract_prose_values(folded), limit))
    return [Claim(v, answer[v.start : v.end], END_OF_TURN, values, n) for n, v in enumerate(values)]


def extract_argument_claims(turn: Turn) -> Iterator[Claim]:
    steps = {step.id: step for step in turn.steps}
    for call in turn.tool_calls:
        timestamp_ns, sibling_values = (
            get_request_time_ns(steps[call.step_id]),
            list[ExtractedValue](),
        )
        for path, text in _iter_leaves(call.input, ""):
            for value in _extract_argument_values(path, text):
                is_entire = len(text.strip().lstrip("#-")) <= value.end - value.start
                sibling_values.append(value)
                value_text = text[value.start : value.end]
                yield Claim(
                    value,
                    value_text,
                    timestamp_ns,
                    sibling_values,
                    len(sibling_values) - 1,
                    call,
                    path,
                    is_entire,
                )


def _iter_leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if type(value) is dict:
        for name, inner in value.items():
            yield from _iter_leaves(inner, f"{path}.{name}" if path else name)
    elif type(value) is list:
        for index, inner in enumerate(value):
            yield from _iter_leaves(inner, f"{path}[{index}]")
    elif type(value) in (str, int, float):
        yield path, str(value)


def _extract_argument_values(path: str, text: str) -> Iterator[ExtractedValue]:
    folded = fold_text(text)
    if _CODE_PATTERN.fullmatch(text) and _ID_NAME_PATTERN.search(path):
        yield ExtractedValue("id", 0, len(text), folded, "", (), (normalize_id(folded),))
        return
    if _SHORT_TEXT_PATTERN.fullmatch(text) and not _FREE_TEXT_NAME_PATTERN.search(path):
        yield ExtractedValue("text", 0, len(text), folded, "", (), ())
        return
    # Code and other long text is model-authored, including its unitless numbers.
    is_phrase = len(text) <= _MAX_PHRASE_CHARACTERS and "\n" not in text
    for value in extract_values(folded):
        if value.kind == "id" and text[: value.start] == "#":
            value.start = 0
        if value.kind == "figure" and len(value.normalized) >= len(text.lstrip("#-")):
            if _AMOUNT_NAME_PATTERN.search(path):
                value.kind, value.lookup_keys = "amount", value.numbers
            elif _ID_NAME_PATTERN.search(path):
                value.kind, value.numbers = "id", ()
        if is_phrase or value.kind in ("amount", "date", "address") or is_distinctive_id(value):
            yield value


def is_distinctive_id(value: ExtractedValue) -> bool:
    """Return True if `value` is an id, and not a common term such as `utf8` or `v2`."""
    return value.kind == "id" and bool(_DISTINCTIVE_ID_PATTERN.search(value.normalized))


class ValueTracer:
    """Traces claims through an index of the values in `texts`."""

    def __init__(self, texts: Sequence[ContextText]) -> None:
        self._texts = texts
        self._occurrences_by_key: defaultdict[Key, list[tuple[ContextText, TextRange]]] = (
            defaultdict(list)
        )
        self._model_texts = [context_text for context_text in texts if context_text.kind == "model"]
        self._values_by_text: dict[ContextText, list[ExtractedValue]] = {}
        self._computed: dict[float, _Result] = {}
        self._retraced: set[ContextText] = set()
        self._searches = 0
        self._occurrences_by_text: dict[str, list[tuple[ContextText, TextRange]]] = {}
        for context_text in texts:
            if context_text.kind != "model":
                for key, text_range in index_values(context_text.folded).items():
                    self._occurrences_by_key[key].append((context_text, text_range))

    def resolve_claim(self, claim: Claim, depth: int = 0) -> None:
        value = claim.value
        if value.kind == "text":
            claim.citations = self.find_citations(value, claim.generated_at_ns)
            return
        claim.citations = self.find_citations(
            value, claim.generated_at_ns
        ) or self._search_spellings(value, claim.generated_at_ns)
        if claim.citations or self._apply_derivation(claim):
            return
        earlier = self._find_first_model_mention(value, claim.generated_at_ns)
        claim.is_from_earlier_output = bool(earlier and earlier.is_history)
        if earlier and value.numbers and depth < _MAX_TRACE_DEPTH and earlier not in self._retraced:
            self._retraced.add(earlier)
            sibling_values = self._get_values(earlier)
            for index, other in enumerate(sibling_values):
                if other.numbers:
                    self.resolve_claim(
                        Claim(other, "", earlier.available_at_ns, sibling_values, index), depth + 1
                    )
            self._apply_derivation(claim)

    def find_citations(
        self, value: ExtractedValue, timestamp_ns: int, limit: int = _MAX_SOURCES
    ) -> list[Citation]:
        """Cite up to `limit` texts that contain `value` at `timestamp_ns`, earliest first.

        A partial date or id match is used only if there is no full match.
        """
        ranges_by_text: dict[ContextText, TextRange] = {}
        if value.kind == "text":
            ranges_by_text = {
                context_text: span
                for context_text, span in self._find_text(value.normalized)
                if context_text.available_at_ns <= timestamp_ns
            }
        for key in value.lookup_keys:
            if ranges_by_text and _is_partial_key(key):
                break
            for context_text, text_range in self._occurrences_by_key.get(key, ())[: limit + 5]:
                is_echo = value.kind == "id" and value.normalized in context_text.failed_with
                if context_text.available_at_ns <= timestamp_ns and not is_echo:
                    ranges_by_text.setdefault(context_text, text_range)
        # Instructions are in every prompt, so they are the least specific source.
        ordered = sorted(
            ranges_by_text,
            key=lambda context_text: (
                context_text.kind == "instructions",
                context_text.available_at_ns,
            ),
        )
        return [
            Citation(context_text, [ranges_by_text[context_text]])
            for context_text in ordered[:limit]
        ]

    def _find_text(self, folded: str) -> list[tuple[ContextText, TextRange]]:
        """Return each text that contains the words of `folded`, with any separators, and the match
        range.
        """
        if folded not in self._occurrences_by_text:
            parts = re.findall(r"[^\W_]+", folded) or [folded]
            pattern = re.compile(
                rf"(?<![a-z0-9]){r'[\W_]{1,2}'.join(map(re.escape, parts))}(?![a-z0-9])"
            )
            occurrences = self._occurrences_by_text[folded] = []
            for context_text in self._texts:
                if context_text.kind == "model" or parts[0] not in context_text.folded:
                    continue
                # In lower case, a code such as `US` or `IT` is a common word.
                spans = (match.span() for match in pattern.finditer(context_text.folded))
                is_exact = (s for s in spans if len(folded) > 2 or _is_code(context_text, s))
                if folded not in context_text.failed_with and (span := next(is_exact, None)):
                    occurrences.append((context_text, span))
                if (
                    sum(source_text.kind != "instructions" for source_text, _ in occurrences)
                    == _MAX_SOURCES
                ):
                    break
        return self._occurrences_by_text[folded]

    def find_citation_near(self, value: ExtractedValue, citation: Citation) -> Citation | None:
        """Locate `value` in the text of `citation`, preferring a match within its excerpt."""
        context_text, lookup_keys = (
            citation.context_text,
            {key for key in value.lookup_keys if not _is_partial_key(key)},
        )
        start, end = citation.matches[0][0], citation.matches[-1][1]
        for other in extract_values(context_text.folded, max(0, start - 20), end + 20):
            if (
                not lookup_keys.isdisjoint(other.lookup_keys)
                and start - 20 < other.start < other.end < end + 20
            ):
                return Citation(context_text, [(other.start, other.end)])
        occurrences = (
            occurrence
            for key in lookup_keys
            for occurrence in self._occurrences_by_key.get(key, ())[:_MAX_SEARCHES]
        )
        return next(
            (
                Citation(context_text, [text_range])
                for source_text, text_range in occurrences
                if source_text is context_text
            ),
            None,
        )

    def _search_spellings(self, value: ExtractedValue, timestamp_ns: int) -> list[Citation]:
        """Scan the texts for spellings of `value` that the index does not contain."""
        self._searches += 1
        if self._searches > _MAX_SEARCHES:
            return []
        spellings = [value.normalized] if value.kind in ("id", "address") else []
        spellings += [
            word for number in value.numbers[:1] for word in list_number_spellings(number)
        ]
        for context_text in self._texts:
            if (
                context_text.kind == "model"
                or context_text.available_at_ns > timestamp_ns
                or value.normalized in context_text.failed_with
            ):
                continue
            for spelling in spellings:
                if spelling in context_text.folded and (
                    match := _compile_token_pattern(spelling).search(context_text.folded)
                ):
                    return [Citation(context_text, [match.span()])]
        if value.kind == "id" and (split := re.fullmatch(r"([a-z]+)[-_]?(\d+)", value.normalized)):
            spaced = ExtractedValue("id", 0, 0, f"{split[1]} {split[2]}", "", (), ())
            return self._search_spellings(spaced, timestamp_ns)
        return []

    def _get_values(self, context_text: ContextText) -> list[ExtractedValue]:
        if context_text not in self._values_by_text:
            self._values_by_text[context_text] = list(
                islice(extract_prose_values(context_text.folded), 300)
            )
        return self._values_by_text[context_text]

    def _find_first_model_mention(
        self, value: ExtractedValue, timestamp_ns: int
    ) -> ContextText | None:
        lookup_keys = {key for key in value.lookup_keys if not _is_partial_key(key)}
        for context_text in self._model_texts if self._searches <= _MAX_SEARCHES else ():
            is_candidate = value.normalized in context_text.folded or value.kind in (
                "date",
                "amount",
            )
            others = (
                self._get_values(context_text)
                if context_text.available_at_ns < timestamp_ns and is_candidate
                else ()
            )
            if any(not lookup_keys.isdisjoint(other.lookup_keys) for other in others):
                return context_text
        return None

    def _find_term_citations(self, value: ExtractedValue, timestamp_ns: int) -> list[Citation]:
        computed = self._computed.get(value.numbers[0])
        return self.find_citations(value, timestamp_ns, 1) or (computed[1] if computed else [])

    def _apply_derivation(self, claim: Claim) -> bool:
        value = claim.value
        if not value.numbers:
            return False
        target = value.numbers[0]
        if target not in self._computed and (result := self._derive_value(claim, target)):
            self._computed[target] = result
        if target in self._computed:
            claim.derivation, claim.citations = self._computed[target]
        return bool(claim.citations)

    def _derive_value(self, claim: Claim, target: float) -> _Result | None:
        value, timestamp_ns, index = claim.value, claim.generated_at_ns, claim.sibling_index
        citations_by_term: dict[float, list[Citation]] = {}

        def iter_terms(
            values: Iterable[ExtractedValue], *, any_kind: bool = False
        ) -> Iterator[float]:
            for other in values:
                is_same_kind = any_kind or claim.call or other.kind == value.kind
                is_term = other.numbers and other.numbers[0] and is_same_kind and other.unit != "%"
                if is_term and (attach_citations := self._find_term_citations(other, timestamp_ns)):
                    citations_by_term[other.numbers[0]] = attach_citations
                    yield other.numbers[0]

        def attach_citations(derivation: Derivation | None) -> _Result | None:
            return derivation and (
                derivation,
                [c for term in derivation.terms for c in citations_by_term[term]][:8],
            )

        before = claim.sibling_values[max(0, index - 3 * _MAX_TERMS_BEFORE) : index]
        after = claim.sibling_values[index + 1 : index + 1 + _MAX_TERMS_AFTER]
        nearby = [*list(iter_terms(after))[::-1], *list(iter_terms(before))[-_MAX_TERMS_BEFORE:]]
        recent = [
            context_text
            for context_text in self._texts
            if context_text.available_at_ns < timestamp_ns
        ][::-1][:_MAX_RECENT_TEXTS]
        user_values = [
            v
            for context_text in recent
            if context_text.kind == "user"
            for v in self._get_values(context_text)[:10]
        ]
        counts = _select_counts([*before[-_MAX_TERMS_BEFORE:][::-1], *after, *user_values])
        context_values = chain(before[::-1], after, *map(self._get_values, recent))
        percents = list(
            {v.numbers[0]: None for v in context_values if v.unit == "%" and v.numbers}
        )[:3]
        if result := (
            attach_citations(derive_from_nearby(target, nearby, counts, percents))
            or self._derive_by_conversion(value, target, timestamp_ns)
            or self._derive_from_records(target, before, timestamp_ns, counts)
        ):
            return result
        distant = nearby[-2:]
        for context_text in recent:
            values = self._get_values(context_text)[::-1]
            if context_text.kind != "tool":
                distant += iter_terms(values)
                continue
            # Tool data has no currency symbols. All numbers are candidates only in a short result.
            numeric_values = [v for v in values if v.numbers]
            if len(numeric_values) <= _MAX_SHORT_RESULT_NUMBERS:
                counts = [*counts, *_select_counts(numeric_values)[:2]]
            if target != int(target) and len(numeric_values) > _MAX_SHORT_RESULT_NUMBERS:
                numeric_values = [v for v in numeric_values if "." in v.normalized]
            elif len(numeric_values) > _MAX_SHORT_RESULT_NUMBERS:
                numeric_values = []
            if value.kind == "amount":
                numeric_values = [
                    v
                    for v in numeric_values
                    if v.numbers[0] > _MAX_NON_AMOUNT_INTEGER or "." in v.normalized
                ]
            distant += iter_terms(numeric_values, any_kind=True)
        return attach_citations(
            derive_from_distant(target, list(dict.fromkeys(distant)), counts[:5], percents)
        )

    def _derive_from_records(
        self,
        target: float,
        before: Sequence[ExtractedValue],
        timestamp_ns: int,
        counts: Sequence[float],
    ) -> _Result | None:
        """Derive `target` as the sum of one field of the records whose ids are in `before`."""
        id_values = [value for value in before if value.kind == "id"][-_MAX_RECORDS:]
        id_locations = [
            occurrences[-1]
            for value in id_values
            if (
                occurrences := [
                    h
                    for h in self._occurrences_by_key.get(value.lookup_keys[0], ())
                    if h[0].kind == "tool" and h[0].available_at_ns <= timestamp_ns
                ]
            )
        ]
        for terms in records.iter_sum_terms(id_locations):
            total, formula = sum(number for number, _ in terms), " + ".join(["{}"] * len(terms))
            for count in (1, *counts, 2):
                if abs(total * count - target) < 0.005 and (len(terms) > 1 or count > 1):
                    derivation = Derivation(
                        format_product(formula, count), tuple(n for n, _ in terms)
                    )
                    return derivation, [citation for _, citation in terms]
        return None

    def _derive_by_conversion(
        self, value: ExtractedValue, target: float, timestamp_ns: int
    ) -> _Result | None:
        """Derive `target` by converting cents, converting a fraction to a percentage, or
        rounding.
        """
        options = []
        if value.unit == "%":
            options.append((round(target / 100, 6), "{} as a percentage"))
        elif value.kind == "amount":
            options.append((round(target * 100, 6), "{} cents"))
            if target >= 100 and not value.unit:
                options.append((round(target / 100, 6), "{} in cents"))
        if value.kind == "figure" and target >= 10:
            step = 0.1 if target != int(target) else 1
            nearby = (round(target + step * n / 100, 2) for n in range(-50, 50))
            options += [(number, "{}, rounded") for number in nearby]
        for number, formula in options:
            for context_text, text_range in self._occurrences_by_key.get(number, ())[:1]:
                if context_text.available_at_ns <= timestamp_ns:
                    return Derivation(formula, (number,)), [Citation(context_text, [text_range])]
        return None


def _select_counts(values: Iterable[ExtractedValue]) -> list[float]:
    numbers = (v.numbers[0] for v in values if v.kind == "figure" and v.numbers and v.unit != "%")
    return list({n: None for n in numbers if 1 < n <= _MAX_COUNT and n == int(n)})[:3]


def _is_code(context_text: ContextText, span: TextRange) -> bool:
    """Return True if the text at `span` is uppercase, caseless, or a complete JSON string."""
    start, end = span
    return not context_text.text[start:end].islower() or context_text.text[start - 1 : start] == '"'


def _is_partial_key(key: Key) -> bool:
    return type(key) is tuple and key[0] == "part"


def _compile_token_pattern(spelling: str) -> re.Pattern[str]:
    boundary_characters = "a-z0-9" if spelling.isascii() else "一二三四五六七八九十百千"
    return re.compile(
        rf"(?<![{boundary_characters}]){re.escape(spelling)}(?![{boundary_characters}])"
    )
