"""Summarises an answer's sources for its explanation."""

from msgspec import Struct

from turnlog.traces.sources.attribution import SourceAttribution
from turnlog.traces.sources.checks import AnswerFinding, collect_answer_findings
from turnlog.traces.sources.context_texts import ContextText

_MAX_NAMED_SOURCES = 4
_MAX_NAME_CHARACTERS = 120
_DESCRIPTION_BY_KIND = {
    "retrieval": "a hit",
    "user": "the user's message",
    "instructions": "the instructions",
}


class SourceSummary(Struct):
    followed: list[str] = []  # source names, ordered by their share of the answer
    findings: list[AnswerFinding] = []
    unknown: str | None = None


def summarise_sources(attribution: SourceAttribution) -> SourceSummary:
    lengths: dict[str, int] = {}
    for match in attribution.match_with_earlier_turns():
        if match.citations:
            name = _describe_source(match.citations[0].context_text, attribution.turn.id)
            lengths[name] = lengths.get(name, 0) + match.end - match.start
    main_sources = sorted(lengths, key=lambda name: -lengths[name])[:_MAX_NAMED_SOURCES]
    unknown_reason = attribution.unknown_reason if attribution.answer else None
    return SourceSummary(main_sources, collect_answer_findings(attribution), unknown_reason)


def _describe_source(context_text: ContextText, turn_id: str) -> str:
    name = (context_text.name or "")[:_MAX_NAME_CHARACTERS]
    if context_text.kind == "tool":
        name = f"the result of {name or 'a tool'}"
    elif context_text.kind != "retrieval" or not name:
        name = _DESCRIPTION_BY_KIND[context_text.kind]
    return (
        f"{name} in an earlier turn"
        if context_text.is_history or context_text.turn_id != turn_id
        else name
    )
