"""Cosine similarity over TF-IDF."""

import math
import re
from collections import Counter
from collections.abc import Sequence

_HEADING_WEIGHT = 5
_STOP_WORDS_PATTERN = re.compile(
    "a|an|and|any|are|as|at|be|by|can|do|does|for|from|have|how|i|if|in|is|it|its|me|much|my|of|on"
    "|or|our|out|that|the|there|this|to|was|we|what|which|with|you|your"
)


def tokenize_text(text: str) -> list[str]:
    tokens = (
        word for word in re.findall(r"\w+", text.lower()) if not _STOP_WORDS_PATTERN.fullmatch(word)
    )
    return [re.sub(r"(?<=\w{3})(p?ing|ed|s)$", "", word) for word in tokens]


class TfIdfIndex:
    def __init__(self, entries: Sequence[tuple[str, str]]) -> None:
        """Index `entries`, each a `(heading, text)` pair."""
        counts = [
            Counter(tokenize_text(heading) * _HEADING_WEIGHT + tokenize_text(text))
            for heading, text in entries
        ]
        document_frequencies = Counter(word for count in counts for word in count)
        self._idf = {
            word: 1 + math.log(len(counts) / frequency)
            for word, frequency in document_frequencies.items()
        }
        self._vectors = [self._build_unit_vector(count) for count in counts]

    def rank_entries(self, query: str) -> list[tuple[int, float]]:
        """Return `(index, score)` of each entry that shares a token with `query`, by descending
        score.
        """
        query_vector = self._build_unit_vector(Counter(tokenize_text(query)))
        scores = (
            sum(weight * vector.get(word, 0) for word, weight in query_vector.items())
            for vector in self._vectors
        )
        return sorted((pair for pair in enumerate(scores) if pair[1]), key=lambda pair: -pair[1])

    def _build_unit_vector(self, counts: Counter[str]) -> dict[str, float]:
        weights = {
            token: count * self._idf[token] for token, count in counts.items() if token in self._idf
        }
        length = math.hypot(*weights.values())
        return {word: weight / length for word, weight in weights.items()}
