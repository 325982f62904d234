"""Attributes a turn's answer and tool arguments to their sources."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice

from msgspec import Struct

from turnlog.traces.models import Turn
from turnlog.traces.sources import conflicts
from turnlog.traces.sources.conflicts import StatementIndex, extract_statement
from turnlog.traces.sources.context_texts import (
    Citation,
    ContextText,
    collect_context_texts,
    find_context_gap,
    has_prompt,
)
from turnlog.traces.sources.models import Conflict, Passage, Sources, Value, ValueStatus
from turnlog.traces.sources.passages import Match, match_passages
from turnlog.traces.sources.tokenizer import fold_text
from turnlog.traces.sources.values import (
    Claim,
    ValueTracer,
    extract_answer_claims,
    extract_argument_claims,
)

_MAX_PASSAGE_LOOKBACK_TURNS = 3
_MAX_VALUES = 2000  # per answer, and separately for tool arguments
_MAX_NUMBERS_COMPARED = 100
_MAX_CONFLICTS = 10


class Disagreement(Struct, gc=False):
    claim: Claim
    followed: Citation
    other: Citation


class SourceAttribution:
    """A turn's source attribution, computed lazily, since findings rarely need all of it."""

    def __init__(
        self,
        turn: Turn,
        earlier: Iterable[Turn | None] = (),
        has_dropped_attributes: Callable[[], bool] = bool,
    ) -> None:
        """Initialize the attribution of `turn`.

        `earlier` yields the preceding turns, newest first, with None for each unavailable turn.
        """
        self.turn, self._lost_attributes = turn, has_dropped_attributes
        self.answer = turn.assistant_response or ""
        self.folded = fold_text(self.answer)
        self._unread = iter(earlier)
        self._has_lost_turns = False
        self._earlier: list[list[ContextText]] = []
        self._earlier_tracers: list[ValueTracer] = []
        self._with_excerpts = False
        self.statements = StatementIndex()

    @cached_property
    def texts(self) -> list[ContextText]:
        return collect_context_texts(self.turn)

    @cached_property
    def unknown_reason(self) -> str | None:
        if self._lost_attributes():
            return "The sender dropped some of a model call's attributes."
        return find_context_gap(self.turn)

    @cached_property
    def has_history(self) -> bool:
        return any(context_text.is_history for context_text in self.texts)

    @cached_property
    def claims(self) -> list[Claim]:
        in_arguments = islice(extract_argument_claims(self.turn), _MAX_VALUES)
        return [*self._answer_claims, *in_arguments]

    @cached_property
    def _answer_claims(self) -> list[Claim]:
        return extract_answer_claims(self.answer, self.folded, _MAX_VALUES)

    @cached_property
    def tracer(self) -> ValueTracer:
        return ValueTracer(self.texts)

    @cached_property
    def matches(self) -> list[Match]:
        if not self.answer:
            return []
        excerpts = self._with_excerpts
        return match_passages(self.answer, self.folded, self.texts, with_excerpts=excerpts)

    def get_passage_match(self, claim: Claim) -> Match:
        index = bisect_right(self.matches, claim.value.start, key=lambda match: match.start)
        return self.matches[max(0, index - 1)]

    @cached_property
    def followed_hits(self) -> list[int]:
        if not any(hit.content for hit in self.turn.retrievals):
            return []
        best = (match.citations[0].context_text for match in self.matches if match.citations)
        return sorted({context_text.hit for context_text in best if context_text.hit is not None})

    @cached_property
    def disagreements(self) -> list[Disagreement]:
        if sum(bool(hit.content) for hit in self.turn.retrievals) < 2:
            return []
        return list(islice(self._iter_disagreements(), _MAX_CONFLICTS))

    def _iter_disagreements(self) -> Iterator[Disagreement]:
        claims = [c for c in self._answer_claims if c.value.kind not in ("id", "address")]
        hits = (
            [context_text for context_text in self.texts if context_text.hit is not None]
            if claims
            else []
        )
        answer_keys = {key for claim in claims for key in claim.value.lookup_keys[:1]}
        reported_values: set[str] = set()
        for claim in claims[:_MAX_NUMBERS_COMPARED]:
            if claim.value.normalized in reported_values or not (
                source_match := self._find_source_hit(claim, hits)
            ):
                continue
            source, followed = source_match
            for other_hit in hits:
                other = other_hit is not source and self.statements.find_conflicting(
                    other_hit, followed
                )
                if (
                    other
                    and answer_keys.isdisjoint(
                        other.value.lookup_keys[:1]
                    )  # an answer may contain both values
                    and not conflicts.has_different_subject(followed, source, other, other_hit)
                ):
                    reported_values.add(claim.value.normalized)
                    cited = (
                        conflicts.build_citation(source, followed),
                        conflicts.build_citation(other_hit, other),
                    )
                    yield Disagreement(claim, *cited)
                    break

    def _find_source_hit(
        self, claim: Claim, hits: list[ContextText]
    ) -> tuple[ContextText, conflicts.NumericStatement] | None:
        """Return the hit in `hits` that supplied `claim`, unless a tool or the user supplied it."""
        matched = [citation.context_text for citation in self.get_passage_match(claim).citations]
        if not matched or matched[0].hit is None:
            citations = self.tracer.find_citations(claim.value, claim.generated_at_ns)
            if any(citation.context_text.kind in ("tool", "user") for citation in citations):
                return None
        answer_statement = extract_statement(self.answer, self.folded, claim.value)
        for context_text in (*matched, *hits):
            if context_text.hit is not None and (
                source_statement := self.statements.find_agreeing(context_text, answer_statement)
            ):
                return context_text, source_statement
        return None

    def _iter_earlier_turns(self) -> Iterator[list[ContextText]]:
        yield from self._earlier
        for turn in self._unread:
            if turn is None:
                self._has_lost_turns = True
            else:
                self._earlier.append(collect_context_texts(turn, with_prompts=False))
                yield self._earlier[-1]

    def search_earlier_turns(self, claim: Claim) -> None:
        """Cite earlier turns for a `claim` that the prompt's history does not explain."""
        if claim.citations or (self.has_history and not claim.is_from_earlier_output):
            return
        for index, texts in enumerate(self._iter_earlier_turns()):
            if index == len(self._earlier_tracers):
                self._earlier_tracers.append(ValueTracer(texts))
            if citations := self._earlier_tracers[index].find_citations(
                claim.value, claim.generated_at_ns
            ):
                claim.citations = citations
                if claim.value.kind not in ("id", "text"):
                    return  # in older turns, the same number may have another meaning

    def get_value_status(self, claim: Claim) -> ValueStatus:
        if claim.citations:
            return "computed" if claim.derivation else "found"
        is_history_unavailable = self._has_lost_turns and (
            claim.is_from_earlier_output or not has_prompt(self.turn)
        )
        return "unknown" if self.unknown_reason or is_history_unavailable else "unsourced"

    def build_sources(self) -> Sources:
        self._with_excerpts = True
        vars(self).pop("matches", None)  # findings may have matched the passages without excerpts
        followed, disagreements = self.followed_hits, self.disagreements
        for claim in self.claims:
            self.tracer.resolve_claim(claim)
            self.search_earlier_turns(claim)
            if not claim.call and not claim.derivation and claim.value.kind != "id":
                self._prefer_passage_source(claim)
        matches = self.match_with_earlier_turns()
        cited = [citation for match in matches for citation in match.citations]
        cited += [citation for claim in self.claims for citation in claim.citations]
        self._resolve_history_origins({c.context_text for c in cited if c.context_text.is_history})
        return Sources(
            [Passage(m.start, m.end, [c.to_source() for c in m.citations]) for m in matches],
            [self._build_value(claim) for claim in self.claims],
            [_build_conflict(disagreement) for disagreement in disagreements],
            followed,
            self.unknown_reason,
            _MAX_VALUES in (count := len(self._answer_claims), len(self.claims) - count),
        )

    def _prefer_passage_source(self, claim: Claim) -> None:
        """Reorder `claim.citations` so that a text that also matches the claim's sentence is
        first.
        """
        for cited in self.get_passage_match(claim).citations if claim.citations else ():
            if preferred := self.tracer.find_citation_near(claim.value, cited):
                others = [
                    c for c in claim.citations if c.context_text is not preferred.context_text
                ]
                claim.citations = [preferred, *others[:2]]
                return

    def match_with_earlier_turns(self) -> list[Match]:
        """Return the passage matches, also searching earlier turns if needed.

        A prompt's history may omit hits and tool results.
        """
        has_results = any(
            context_text.is_history and context_text.kind == "tool" for context_text in self.texts
        )
        if has_results or all(match.citations for match in self.matches):
            return self.matches
        turns = islice(self._iter_earlier_turns(), _MAX_PASSAGE_LOOKBACK_TURNS)
        texts = [
            context_text for turn in turns for context_text in turn if context_text.kind != "user"
        ]
        earlier_matches = match_passages(self.answer, self.folded, texts) if texts else []
        unmatched = {(m.start, m.end) for m in self.matches if not m.citations}
        matches_by_range = {
            (m.start, m.end): m for m in earlier_matches if (m.start, m.end) in unmatched
        }
        return [matches_by_range.get((match.start, match.end), match) for match in self.matches]

    def _resolve_history_origins(self, repeated: set[ContextText]) -> None:
        """Set the turn and step of each text in `repeated` to those of its first occurrence."""
        unresolved = {
            (context_text.kind, context_text.text.strip()): context_text
            for context_text in repeated
        }
        remaining_counts = {
            key: context_text.occurrence_count for key, context_text in unresolved.items()
        }
        for texts in self._iter_earlier_turns() if unresolved else ():
            for first in texts:
                if context_text := unresolved.get(key := (first.kind, first.text.strip())):
                    remaining_counts[key] -= 1
                    if not remaining_counts[key]:
                        del unresolved[key]
                    context_text.turn_id, context_text.turn_index = first.turn_id, first.turn_index
                    context_text.step_id, context_text.name = first.step_id, first.name
            if not unresolved:
                return

    def _build_value(self, claim: Claim) -> Value:
        call, extracted = claim.call, claim.value
        return Value(
            claim.text,
            extracted.kind,
            call.step_id if call else None,
            claim.path,
            extracted.start,
            extracted.end,
            self.get_value_status(claim),
            [citation.to_source() for citation in claim.citations],
            str(claim.derivation) if claim.derivation else None,
            call.tool if call else None,
        )


def _build_conflict(disagreement: Disagreement) -> Conflict:
    claim = disagreement.claim
    start, end = claim.value.start, claim.value.end
    return Conflict(
        claim.text, start, end, disagreement.followed.to_source(), disagreement.other.to_source()
    )
