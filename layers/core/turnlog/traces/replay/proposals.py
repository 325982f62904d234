"""Proposes checks for a faulty turn, from its problem and from an operator's review."""

import difflib
import math
import re
from collections.abc import Iterator

from msgspec import Struct

from turnlog.traces.analysis.scores import get_expected_answer
from turnlog.traces.replay.checks import (
    MIN_SCORES,
    Checks,
    build_checks,
    evaluate_check,
    iter_checks,
)
from turnlog.traces.replay.outcomes import Outcome
from turnlog.traces.sources.attribution import SourceAttribution
from turnlog.traces.sources.tokenizer import fold_text
from turnlog.traces.sources.values import extract_answer_claims

Proposal = tuple[str, str | float]

_MAX_PHRASES = 3
_MAX_VALUES = 100
_MAX_WORDS_COMPARED = 400
_MAX_WORDS_PER_PHRASE = 8
_MIN_EDIT_SIMILARITY = 0.6  # share of words that a minor correction keeps
_FIRST_SENTENCE_PATTERN = re.compile(r".{20,200}?[.!?。](?=\s|$)|.{1,200}")


class FixTarget(Struct, omit_defaults=True):
    """The behaviour of the selected turns that a fix should change."""

    findings: list[str] = []
    document: str | None = None  # the document that answers should no longer be based on
    # Each is the ratio of the value before the problem to the value during it.
    usual_latency: float | None = None
    usual_cost: float | None = None
    min_scores: dict[str, float] = {}  # by evaluator; the chosen turns scored less


def propose_checks(target: FixTarget, attribution: SourceAttribution, outcome: Outcome) -> Checks:
    """Return checks for `target` that `outcome` fails, since only failing checks can verify a fix.

    Checks on `target.document` and `target.min_scores` are always included.
    """
    proposals = (
        *_propose_target_checks(target, attribution, outcome),
        *_propose_review_checks(attribution),
    )
    failing = (proposal for proposal in proposals if evaluate_check(*proposal, outcome) is False)
    score_checks = iter_checks({MIN_SCORES: target.min_scores})
    return build_checks([*_propose_document_checks(target, outcome), *score_checks, *failing])


def propose_source_checks(outcome: Outcome) -> Checks:
    """Return checks that fail if a fix removes the sources that `outcome` had.

    The original passes them, so they must never be a case's only checks.
    """
    if any(document.followed for document in outcome.documents or ()):
        return {"min_sources": 1}
    return {"min_documents": 1} if outcome.documents else {}


def _propose_document_checks(target: FixTarget, outcome: Outcome) -> Iterator[Proposal]:
    """Yield a check against `target.document` if `outcome` retrieved it.

    This applies even if the answer was based on another document, since the next run may differ.
    """
    for document in outcome.documents or ():
        if target.document and target.document in (document.name, document.id):
            yield "not_documents" if document.followed is None else "not_follows", document.name


def _propose_target_checks(
    target: FixTarget, attribution: SourceAttribution, outcome: Outcome
) -> Iterator[Proposal]:
    for kind in target.findings:
        if kind != "conflicting_sources" or not target.document:
            yield "not_findings", kind
            continue
        # The finding persists while both documents are retrieved.
        for disagreement in attribution.disagreements[:_MAX_PHRASES]:
            hit = attribution.turn.retrievals[disagreement.followed.context_text.hit or 0]
            if target.document in (hit.document_name, hit.document_id):
                yield "not_contains", disagreement.claim.text
    # The limit is halfway to the baseline, which allows for variance between runs.
    if target.usual_latency and outcome.latency_ms:
        yield "max_latency_ms", round(outcome.latency_ms * math.sqrt(target.usual_latency))
    if target.usual_cost and outcome.cost_cents:
        # Savings vary by turn: a prompt cache, for example, saves less if the answer is long.
        yield "max_cost_cents", float(f"{outcome.cost_cents * (1 + target.usual_cost) / 2:.3g}")


def _propose_review_checks(attribution: SourceAttribution) -> Iterator[Proposal]:
    answer = attribution.answer
    expected = get_expected_answer(attribution.turn.scores, answer)
    if not answer or expected == answer or not (expected or attribution.turn.verdict == "wrong"):
        return
    required, forbidden = _diff_answers(expected, answer) if expected else ([], [])
    if not (required or forbidden) and (
        first := _FIRST_SENTENCE_PATTERN.match(" ".join(answer.split()))
    ):
        # A completely reworded correction shows only that this answer was wrong.
        forbidden = [] if first[0] in " ".join((expected or "").split()) else [first[0]]
    yield from (("contains", phrase) for phrase in required[:_MAX_PHRASES])
    yield from (("not_contains", phrase) for phrase in forbidden[:_MAX_PHRASES])


def _diff_answers(expected: str, answer: str) -> tuple[list[str], list[str]]:
    """Return the phrases only in `expected`, and those only in `answer`.

    Values take precedence over wording, which a model rarely repeats.
    """
    expected_values, actual_values = _index_values(expected), _index_values(answer)
    if expected_values.keys() != actual_values.keys():
        required = [text for key, text in expected_values.items() if key not in actual_values]
        # A shorter correction may omit correct values, so only replaced ones are forbidden.
        return required, [
            text
            for key, text in actual_values.items()
            if key not in expected_values
            and (
                not required
                or any(
                    key[1:] == other[1:] for other in expected_values.keys() - actual_values.keys()
                )
            )
        ]
    new, old = (text.split()[:_MAX_WORDS_COMPARED] for text in (expected, answer))
    matcher = difflib.SequenceMatcher(None, new, old, autojunk=False)
    if matcher.ratio() < _MIN_EDIT_SIMILARITY:
        return [], []
    edits = [opcode[1:] for opcode in matcher.get_opcodes() if opcode[0] != "equal"]
    required = [_extract_phrase(new, start, end) for start, end, _, _ in edits if start < end]
    forbidden = [_extract_phrase(old, start, end) for _, _, start, end in edits if start < end]
    return required, [
        phrase for phrase in forbidden if phrase.casefold() not in expected.casefold()
    ]


def _index_values(text: str) -> dict[tuple[str, str, str], str]:
    claims = extract_answer_claims(text, fold_text(text), _MAX_VALUES)
    return {(c.value.normalized, c.value.kind, c.value.unit): c.text for c in claims}


def _extract_phrase(words: list[str], start: int, end: int) -> str:
    """Join `words[start:end]` and the preceding word, since a word like "not" needs context."""
    phrase = " ".join(words[max(0, start - 1) : end][:_MAX_WORDS_PER_PHRASE])
    return phrase.rstrip(".,;:!?") or phrase
