"""Matches each passage of an answer to the text that shares its rarest words and bigrams."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise

from msgspec import Struct

from turnlog.traces.sources.context_texts import Citation, ContextText
from turnlog.traces.sources.models import TextRange
from turnlog.traces.sources.tokenizer import extract_stems, find_words, split_sentences, trim_range

_WINDOW_CHARACTERS = 700  # long texts are matched in windows of this size
_MAX_UNSPLIT_HIT_CHARACTERS = 1500
_MAX_WINDOWS_PER_STEM = 60  # a more frequent stem is scored, but adds no more candidates
_MAX_CACHED_WINDOWS = 200  # later windows are tokenized again on demand
_MAX_CANDIDATES = 6
_MIN_CANDIDATE_SCORE_RATIO = 0.2
_MAX_SOURCES = 3
_MIN_CONTENT_STEM_LENGTH = 4
_MAX_GAP_WORDS = 12  # words between two matches of one excerpt

# A score of 1 is the weight of a word that occurs in only one text.
_MIN_STEM_WEIGHT = 0.15
_BIGRAM_WEIGHT = 0.45
# The penalty for switching source within a sentence, multiplied by the log of the window count:
# with many windows, one always matches a few words by chance.
_SWITCH_PENALTY = 0.9
_SAME_SOURCE_BONUS = 0.3
_LENGTH_PENALTY = 0.15
_MIN_COVERAGE = 0.25
_MIN_SCORE = 1.5
_MIN_RUNNER_UP_RATIO = 0.75
# An answer repeats the question's words regardless of its source, so user text weighs less.
_WEIGHT_BY_KIND = {"retrieval": 1.0, "tool": 1.0, "instructions": 0.9, "user": 0.6}


class Match(Struct, gc=False):
    start: int
    end: int
    citations: list[Citation]  # best first


class _TokenWindow:
    def __init__(self, context_text: ContextText, start: int, end: int) -> None:
        self.context_text, self.start, self.end = context_text, start, end
        self.weight = _WEIGHT_BY_KIND[context_text.kind]

    @cached_property
    def stems(self) -> list[str]:
        return extract_stems(self.context_text.folded[self.start : self.end])

    @cached_property
    def unigrams(self) -> set[str]:
        return set(self.stems)

    @cached_property
    def bigrams(self) -> set[tuple[str, str]]:
        return set(pairwise(self.stems))

    @cached_property
    def words(self) -> list[re.Match[str]]:
        return find_words(self.context_text.folded, self.start, self.end)


def _split_windows(context_text: ContextText) -> Iterator[_TokenWindow]:
    text, start = context_text.folded, 0
    while len(text) - start > (
        _MAX_UNSPLIT_HIT_CHARACTERS if context_text.kind == "retrieval" else _WINDOW_CHARACTERS
    ):
        min_end, max_end = start + _WINDOW_CHARACTERS // 2, start + _WINDOW_CHARACTERS
        breaks = (
            text.rfind(separator, min_end, max_end) for separator in ("\n", "}, ", ". ", "。", " ")
        )
        end = next((offset + 1 for offset in breaks if offset >= 0), max_end)
        yield _TokenWindow(context_text, start, end)
        start = end
    yield _TokenWindow(context_text, start, len(text))


def match_passages(
    answer: str, folded: str, texts: Iterable[ContextText], *, with_excerpts: bool = True
) -> list[Match]:
    matcher = _PassageMatcher(folded, texts, with_excerpts)
    return [
        match
        for text_range in split_sentences(answer)
        for match in matcher.match_sentence(*text_range)
    ]


class _PassageMatcher:
    def __init__(self, folded: str, texts: Iterable[ContextText], with_excerpts: bool) -> None:
        self._folded, self._with_excerpts = folded, with_excerpts
        self._windows_by_stem: defaultdict[str, list[_TokenWindow]] = defaultdict(list)
        self._previous: ContextText | None = None
        answer_stems, count = set(extract_stems(folded)), 0
        for context_text in texts:
            for window in (
                _split_windows(context_text)
                if context_text.kind != "model" and not context_text.is_repeated
                else ()
            ):
                count += 1
                window_stems = extract_stems(context_text.folded[window.start : window.end])
                if count <= _MAX_CACHED_WINDOWS:
                    window.stems = window_stems
                for stem in answer_stems.intersection(window_stems):
                    self._windows_by_stem[stem].append(window)
        scale = math.log(count + 2)
        self._switch_penalty = _SWITCH_PENALTY * scale
        self._weights = {
            stem: max(_MIN_STEM_WEIGHT, math.log((count + 2) / len(windows)) / scale)
            for stem, windows in self._windows_by_stem.items()
        }

    def match_sentence(self, start: int, end: int) -> Iterator[Match]:
        tokens = find_words(self._folded, start, end)
        sentence_stems = [word[1] for word in tokens]
        if not (candidates := self._select_candidates(sentence_stems)):
            yield Match(start, end, [])
            return
        gains = [self._score_words(sentence_stems, window) for window in candidates]
        priors = [self._compute_prior(window) for window in candidates]
        first = 0
        for _, run in groupby(
            _find_best_path(gains, priors, self._switch_penalty),
            lambda n: candidates[n].context_text,
        ):
            last = first + len(list(run))
            stop = (
                end
                if last == len(sentence_stems)
                else self._find_boundary(tokens[last - 1], tokens[last])
            )
            scores = [sum(gain[first:last]) for gain in gains]
            ranked = sorted(range(len(scores)), key=lambda n: -scores[n] - priors[n])
            citations = self._build_citations(
                sentence_stems[first:last], [(candidates[n], scores[n]) for n in ranked]
            )
            if citations and citations[0].context_text.is_tool_definition:
                citations = self._prefer_result(sentence_stems, citations)
            if citations:
                self._previous = citations[0].context_text
            yield Match(*trim_range(self._folded, start, stop), citations)
            first, start = last, stop

    def _prefer_result(
        self, sentence_stems: list[str], citations: list[Citation]
    ) -> list[Citation]:
        """Return `citations`, led by the tool result or hit that best matches `sentence_stems`.

        Stems in the cited tool definition are ignored: a definition shares its wording with any
        answer about the tool's result, but not the facts.
        """
        definition = set(extract_stems(citations[0].context_text.folded))
        scores: defaultdict[_TokenWindow, float] = defaultdict(float)
        for stem in dict.fromkeys(sentence_stems):
            is_content = (
                len(stem) >= _MIN_CONTENT_STEM_LENGTH or not stem.isalpha() or not stem.isascii()
            )
            if is_content and stem not in definition:
                for window in self._windows_by_stem.get(stem, [])[-_MAX_WINDOWS_PER_STEM:]:
                    if window.context_text.kind in ("tool", "retrieval"):
                        scores[window] += self._weights[stem]
        if not scores:
            return citations
        best = max(reversed(scores), key=scores.__getitem__)
        result = Citation(
            best.context_text,
            self._extract_excerpt(sentence_stems, best) if self._with_excerpts else [],
        )
        return [result, *(c for c in citations if c.context_text is not best.context_text)][
            :_MAX_SOURCES
        ]

    def _find_boundary(self, before: re.Match[str], after: re.Match[str]) -> int:
        space = self._folded.rfind(" ", before.end(), after.start())
        return after.start() if space < 0 else space

    def _select_candidates(self, sentence_stems: list[str]) -> list[_TokenWindow]:
        scores: defaultdict[_TokenWindow, float] = defaultdict(float)
        for stem in dict.fromkeys(sentence_stems):
            if weight := self._weights.get(stem):
                for window in self._windows_by_stem[stem][-_MAX_WINDOWS_PER_STEM:]:
                    scores[window] += weight * window.weight
        best = sorted(scores, key=scores.__getitem__, reverse=True)[:_MAX_CANDIDATES]
        return [
            window
            for window in best
            if scores[window] >= _MIN_CANDIDATE_SCORE_RATIO * scores[best[0]]
        ]

    def _score_words(self, sentence_stems: list[str], window: _TokenWindow) -> list[float]:
        """Return the contribution of each of `sentence_stems` to the score of `window`.

        A bigram's weight is split equally between its two words.
        """
        unigrams, bigrams, weights, window_weight = (
            window.unigrams,
            window.bigrams,
            self._weights,
            window.weight,
        )
        gains = [
            weights[stem] * window_weight if stem in unigrams else 0.0 for stem in sentence_stems
        ]
        half = _BIGRAM_WEIGHT * window_weight / 2
        for index, pair in enumerate(pairwise(sentence_stems)):
            if pair in bigrams:
                gains[index] += half
                gains[index + 1] += half
        return gains

    def _compute_prior(self, window: _TokenWindow) -> float:
        """Return the prior score of `window`: a length penalty, plus a bonus for the previous
        source.

        Long windows match by chance more often.
        """
        continuity_bonus = _SAME_SOURCE_BONUS * (window.context_text is self._previous)
        return continuity_bonus - _LENGTH_PENALTY * math.log(len(window.stems) + 1)

    def _build_citations(
        self, sentence_stems: list[str], ranked: list[tuple[_TokenWindow, float]]
    ) -> list[Citation]:
        max_score = sum(
            self._weights.get(stem, 1.0) for stem in sentence_stems
        ) + _BIGRAM_WEIGHT * (len(sentence_stems) - 1)
        best, score = ranked[0]
        # A short answer, such as a name, matches if all of its words do.
        if score < _MIN_COVERAGE * max_score or (
            score < _MIN_SCORE
            and not (best.unigrams.issuperset(sentence_stems) and len("".join(sentence_stems)) > 3)
        ):
            return []
        windows: dict[ContextText, _TokenWindow] = {}
        for window, window_score in ranked:
            if window_score >= score * _MIN_RUNNER_UP_RATIO and len(windows) < _MAX_SOURCES:
                windows.setdefault(window.context_text, window)
        return [
            Citation(
                context_text,
                self._extract_excerpt(sentence_stems, window) if self._with_excerpts else [],
            )
            for context_text, window in windows.items()
        ]

    def _extract_excerpt(self, sentence_stems: list[str], window: _TokenWindow) -> list[TextRange]:
        """Return the ranges of matching words in the densest cluster of `window`."""
        unigrams, bigrams, window_stems = (
            set(sentence_stems),
            set(pairwise(sentence_stems)),
            window.stems,
        )
        clusters: list[list[int]] = []
        paired: set[int] = set()
        for index in [n for n, stem in enumerate(window_stems) if stem in unigrams]:
            if index and (window_stems[index - 1], window_stems[index]) in bigrams:
                paired |= {index - 1, index}
            if clusters and index - clusters[-1][-1] <= _MAX_GAP_WORDS:
                clusters[-1].append(index)
            else:
                clusters.append([index])

        def score_cluster(cluster: list[int]) -> float:
            distinct = {window_stems[index] for index in cluster}
            return sum(map(self._weights.__getitem__, distinct)) + len(paired.intersection(cluster))

        best = max(clusters, key=score_cluster)
        # Omit isolated occurrences of a word that also occurs in a matching bigram.
        bigram_stems = {window_stems[index] for index in best if index in paired}
        significant = [
            n
            for n in best
            if n in paired or (window_stems[n] not in bigram_stems and len(window_stems[n]) > 3)
        ]
        ranges: list[TextRange] = []
        previous = -2
        for index in significant or best:
            start, end = window.words[index].span()
            ranges.append((ranges.pop()[0] if index == previous + 1 else start, end))
            previous = index
        return ranges


def _find_best_path(
    gains: Sequence[list[float]], priors: Sequence[float], switch_penalty: float
) -> list[int]:
    """Return each word's window index, maximizing `gains` minus switch penalties (Viterbi)."""
    totals = [sum(gain) + prior for gain, prior in zip(gains, priors, strict=True)]
    single = max(range(len(totals)), key=totals.__getitem__)
    columns = list(zip(*gains, strict=True))
    if sum(map(max, columns)) - sum(gains[single]) <= switch_penalty:
        return [single] * len(columns)
    scores, steps = list(priors), []
    for column in columns:
        top = max(scores)
        steps.append((scores, scores.index(top), floor := top - switch_penalty))
        scores = [max(score, floor) + gain for score, gain in zip(scores, column, strict=True)]
    state, path = scores.index(max(scores)), []
    for before, leader, floor in reversed(steps):
        path.append(state)
        state = state if before[state] >= floor else leader
    return path[::-1]
