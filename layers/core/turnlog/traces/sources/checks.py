"""Findings about the model's output in one turn. They need no baseline."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Literal

from msgspec import Struct

from turnlog.traces.models import Turn
from turnlog.traces.sources.attribution import SourceAttribution
from turnlog.traces.sources.conflicts import extract_statement
from turnlog.traces.sources.context_texts import ContextText, has_prompt
from turnlog.traces.sources.models import Severity
from turnlog.traces.sources.values import Claim, is_distinctive_id
from turnlog.traces.views.prompts import filter_messages

_MAX_FINDINGS_PER_KIND = 3
_MAX_CLAIMS_FOR_SCAN = 20  # up to this many, scanning the texts is faster than indexing them
_TOKEN_CONTINUATION_PATTERN = re.compile(r"\w|[-.,:/@' ]\d|[-.@]\w")
_DIGITS_PATTERN = re.compile(r"\d+")
_MAX_QUOTE_CHARACTERS = 80
_MAX_TRIVIAL_COUNT = 12  # a model can count this many items without a source


class AnswerFinding(Struct, array_like=True, gc=False):
    """A stored finding. Add new fields at the end, with a default."""

    kind: Literal["unsourced_value", "conflicting_sources"]
    severity: Severity
    message: str
    culprit: str | None
    culprit_kind: Literal["tool", "document"] | None
    step_id: str | None


def collect_answer_findings(attribution: SourceAttribution) -> list[AnswerFinding]:
    unsourced = sorted(
        _iter_unsourced_findings(attribution), key=lambda finding: finding.severity != "warning"
    )
    return [
        *islice(_iter_conflict_findings(attribution), _MAX_FINDINGS_PER_KIND),
        *unsourced[:_MAX_FINDINGS_PER_KIND],
    ]


def _iter_conflict_findings(attribution: SourceAttribution) -> Iterator[AnswerFinding]:
    for disagreement in attribution.disagreements:
        followed, other = disagreement.followed.context_text, disagreement.other.context_text
        assert followed.hit is not None
        assert other.hit is not None
        hit, other_hit = (attribution.turn.retrievals[index] for index in (followed.hit, other.hit))
        title, other_title = (
            retrieval.document_name or retrieval.document_id for retrieval in (hit, other_hit)
        )
        message = (
            f"The answer says {disagreement.claim.text}, from {_get_hit_name(followed)};"
            f" {other_title if other_title and other_title != title else _get_hit_name(other)}"
            f" says {disagreement.other.to_source().text}."
        )
        kind: Literal["document"] | None = "document" if title else None
        yield AnswerFinding("conflicting_sources", "warning", message, title, kind, hit.step_id)


def _get_hit_name(context_text: ContextText) -> str:
    return context_text.name or f"hit {(context_text.hit or 0) + 1}"


def _iter_unsourced_findings(attribution: SourceAttribution) -> Iterator[AnswerFinding]:
    # A model may generate a word or an airport code itself, so `text` values are never findings.
    claims = [
        claim
        for claim in attribution.claims
        if not claim.call or (claim.is_entire_argument and claim.value.kind != "text")
    ]
    if len(claims) <= _MAX_CLAIMS_FOR_SCAN:
        claims = [claim for claim in claims if not _is_quoted(claim, attribution.texts)]
    if not claims or attribution.unknown_reason:
        return
    reported_values: set[str] = set()
    is_recorded = has_prompt(attribution.turn)
    scope_clause = "that the model was given" if is_recorded else "that the turn recorded"
    # Check arguments first, since the answer may only repeat a call's argument.
    for claim in sorted(claims, key=lambda claim: not claim.call):
        if claim.value.normalized in reported_values:
            continue
        if not _is_absent(claim, attribution.texts):
            attribution.tracer.resolve_claim(claim)
        # A value from the model's earlier output was reported in that turn.
        if (
            claim.citations
            or claim.is_from_earlier_output
            or not (severity := _get_severity(attribution, claim))
        ):
            continue
        if claim.call and _is_set_by_agent_code(claim, attribution.turn):
            continue
        attribution.search_earlier_turns(claim)
        if attribution.get_value_status(claim) != "unsourced":
            continue
        reported_values.add(claim.value.normalized)
        text = (
            claim.text if len(claim.text) <= _MAX_QUOTE_CHARACTERS else f"a long {claim.value.kind}"
        )
        call = claim.call
        subject = f"{call.tool} was called with" if call else "The answer says"
        yield AnswerFinding(
            "unsourced_value",
            severity,
            f"{subject} {text}, which appears in nothing {scope_clause}.",
            call.tool if call else None,
            "tool" if call else None,
            call.step_id if call else None,
        )
        if len(reported_values) > 4 * _MAX_FINDINGS_PER_KIND:
            return


def _is_quoted(claim: Claim, texts: list[ContextText]) -> bool:
    """Return True if the value of `claim` occurs as a complete token in one of `texts`."""
    normalized = claim.value.normalized
    for context_text in texts:
        text = context_text.folded
        if (
            context_text.kind != "model"
            and context_text.available_at_ns <= claim.generated_at_ns
            and (start := text.find(normalized)) >= 0
        ):
            before = text[max(0, start - 2) : start][::-1]
            is_joined = _TOKEN_CONTINUATION_PATTERN.match(
                before
            ) or _TOKEN_CONTINUATION_PATTERN.match(text, start + len(normalized))
            if not is_joined and normalized not in context_text.failed_with:
                return True
    return False


def _is_absent(claim: Claim, texts: list[ContextText]) -> bool:
    """Return True if the digits of the id in `claim` occur in none of `texts`, by a substring
    scan.
    """
    digits = max(_DIGITS_PATTERN.findall(claim.value.normalized), key=len, default="")
    if claim.value.kind != "id" or not digits or digits == claim.value.normalized:
        return False
    others = (
        context_text
        for context_text in texts
        if context_text.kind != "model" or context_text.is_history
    )
    # An id may have separators anywhere, so only three consecutive digits are matched.
    ends = (digits[:3], digits[-3:])
    return not any(
        end in context_text.folded
        for context_text in others
        if context_text.available_at_ns <= claim.generated_at_ns
        for end in ends
    )


def _is_set_by_agent_code(claim: Claim, turn: Turn) -> bool:
    """Return True if `claim.call` precedes every model call in `turn`, or code added the
    argument.
    """
    assert claim.call
    models = [step for step in turn.steps if step.kind == "model"]
    if models and all(int(step.otel.start_unix_nano) > claim.generated_at_ns for step in models):
        return True
    name = (claim.path or "").partition(".")[0].partition("[")[0]
    requests = [
        request.arguments
        for step in models
        for message in filter_messages(step.output)
        for request in message.tool_calls or ()
        if request.name == claim.call.tool
    ]
    return bool(name and requests) and all(type(r) is dict and name not in r for r in requests)


def _get_severity(attribution: SourceAttribution, claim: Claim) -> Severity | None:
    """Return the severity of an unsourced `claim`, or None if a model may generate the value.

    A page size, a count or a year is acceptable, but a price is not.
    """
    value = claim.value
    if value.kind == "amount":
        return "warning" if any(value.numbers) else None
    if value.kind == "id":
        is_named_id = (claim.path or "").lower().rstrip("[]0123456789s").endswith("id")
        return (
            "warning"
            if is_distinctive_id(value) or (is_named_id and len(value.normalized) > 3)
            else None
        )
    if value.kind == "address":
        return "warning" if "@" in value.normalized else "note"
    if claim.call:
        return "note" if value.kind == "date" else None
    if not any(context_text.kind in ("retrieval", "tool") for context_text in attribution.texts):
        return None  # the model answered without retrievals or tool results
    answer_statement = extract_statement(attribution.answer, attribution.folded, value)
    for citation in attribution.get_passage_match(claim).citations[:1]:
        if citation.context_text.kind != "user" and attribution.statements.find_conflicting(
            citation.context_text, answer_statement
        ):
            return "warning"  # its source has the same statement with a different number
    is_count = value.kind == "figure" and all(n <= _MAX_TRIVIAL_COUNT for n in value.numbers)
    return None if is_count else "warning" if value.unit and attribution.followed_hits else "note"
