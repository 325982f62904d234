"""Derives a number in an answer from other numbers by simple arithmetic.

With enough terms and operations, any number can be derived by chance, so the term lists are short.
A target with cents is 100 times less likely to match by chance, and may use more terms.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations
from typing import NamedTuple

_MAX_MULTIPLIER = 6
_MAX_SUM_TERMS = 8
_MAX_NEAREST_TERMS = 6
_MAX_DISTANT_TERMS, _MAX_DISTANT_TERMS_WITH_CENTS = 6, 30
_TOLERANCE = 0.00501
_MULTIPLICATION_SIGN = "×"

_Candidate = tuple[float, str, tuple[float, ...]]  # result, formula, terms


class Derivation(NamedTuple):
    formula: str  # with `{}` for each term
    terms: tuple[float, ...]

    def __str__(self) -> str:
        return self.formula.format(*(f"{term:.12g}" for term in self.terms))


def format_product(formula: str, count: float) -> str:
    if count == 1:
        return formula
    return f"{formula if formula == '{}' else f'({formula})'} {_MULTIPLICATION_SIGN} {count:g}"


def derive_from_nearby(
    target: float, nearby: Sequence[float], counts: Sequence[float], percents: Sequence[float]
) -> Derivation | None:
    """Derive `target` from the `nearby` numbers (nearest last), `counts` and `percents`."""
    return _find_derivation(target, _iter_nearby_candidates(target, nearby, counts, percents))


def derive_from_distant(
    target: float, terms: Sequence[float], counts: Sequence[float], percents: Sequence[float]
) -> Derivation | None:
    """Derive `target` from distant `terms` (nearest first), with simple formulas only."""
    terms = terms[: _MAX_DISTANT_TERMS if target == int(target) else _MAX_DISTANT_TERMS_WITH_CENTS]
    return _find_derivation(
        target,
        chain(
            _iter_pair_candidates(target, terms),
            _iter_multiples(terms[:_MAX_NEAREST_TERMS], counts, percents),
        ),
    )


def _find_derivation(target: float, candidates: Iterable[_Candidate]) -> Derivation | None:
    matching = (candidate for candidate in candidates if abs(candidate[0] - target) < _TOLERANCE)
    return next((Derivation(formula, terms) for _, formula, terms in matching), None)


def _iter_nearby_candidates(
    target: float, nearby: Sequence[float], counts: Sequence[float], percents: Sequence[float]
) -> Iterator[_Candidate]:
    distinct, has_cents = list(dict.fromkeys(reversed(nearby))), target != int(target)
    yield from _iter_pair_candidates(
        target, distinct if has_cents else distinct[:_MAX_NEAREST_TERMS]
    )
    for first in range(len(nearby)):
        for last in range(first + 2, min(first + _MAX_SUM_TERMS, len(nearby)) + 1):
            terms = tuple(nearby[first:last])
            yield sum(terms), " + ".join(["{}"] * len(terms)), terms
    yield from _iter_multiples(distinct[:_MAX_NEAREST_TERMS], counts, percents)
    # A count may be written in words, or not at all.
    yield from _iter_multiples(
        distinct[: _MAX_NEAREST_TERMS if has_cents else 2], range(2, _MAX_MULTIPLIER + 1), ()
    )
    for count in counts:
        for term in distinct[:2]:
            yield term / count, f"{{}} / {count:g}", (term,)
        for a, b in combinations(distinct[:3], 2):
            yield (a + b) * count, format_product("{} + {}", count), (a, b)
            yield abs(a - b) * count, format_product("{} - {}", count), (max(a, b), min(a, b))
            yield a * count + b, f"{format_product('{}', count)} + {{}}", (a, b)
            yield b * count + a, f"{format_product('{}', count)} + {{}}", (b, a)
    for a, b, c in combinations(distinct[: 5 if has_cents else 3], 3):
        yield a + b + c, "{} + {} + {}", (a, b, c)
        for plus, other, minus in ((a, b, c), (a, c, b), (b, c, a)):
            yield plus + other - minus, "{} + {} - {}", (plus, other, minus)
            yield minus - plus - other, "{} - {} - {}", (minus, plus, other)
    for a, b, c, d in combinations(distinct[: 6 if has_cents else 4], 4):
        for terms in ((a, b, c, d), (a, c, b, d), (a, d, b, c)):
            difference = terms[0] + terms[1] - terms[2] - terms[3]
            yield abs(difference), "{} + {} - {} - {}", terms if difference > 0 else terms[::-1]


def _iter_multiples(
    terms: Sequence[float], counts: Sequence[float], percents: Sequence[float]
) -> Iterator[_Candidate]:
    for term in terms:
        for count in counts:
            yield term * count, format_product("{}", count), (term,)
        for percent in percents:
            portion = term * percent / 100
            yield portion, f"{{}} {_MULTIPLICATION_SIGN} {percent:g}%", (term,)
            yield term + portion, f"{{}} + {percent:g}%", (term,)
            yield term - portion, f"{{}} - {percent:g}%", (term,)


def _iter_pair_candidates(target: float, terms: Sequence[float]) -> Iterator[_Candidate]:
    terms_by_value = {round(term, 2): term for term in terms}
    for term in terms:
        if (other := terms_by_value.get(round(target - term, 2))) and other != term:
            yield other + term, "{} + {}", (other, term)
        if other := terms_by_value.get(round(target + term, 2)):
            yield other - term, "{} - {}", (other, term)
