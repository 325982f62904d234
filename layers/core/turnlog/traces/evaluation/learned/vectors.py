"""Converts feature names to TF-IDF vectors. Only training may import it, as it imports NumPy."""

from array import array
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from turnlog.traces.evaluation.learned.features import (
    FeatureKind,
    FeatureNames,
    hash_names,
    list_thresholds,
)
from turnlog.traces.evaluation.learned.model import Vocabulary, hash_payloads

type Floats = NDArray[np.floating]
type Indexes = NDArray[np.integer]

# Each kind's share of the similarity of two subjects, tuned with benchmarks/learned_evaluators.py.
_KIND_WEIGHTS: dict[FeatureKind, float] = {
    "user_word": 0.5,
    "user_phrase": 1,
    "last_message_word": 0.5,
    "answer_word": 2,
    "last_answer_word": 0.75,
    "tool": 1,
    "tool_sequence": 1.5,
    "tool_payload": 2,
    "tool_field": 2.5,
    "last_result_word": 2,
    "error": 0.5,
    "finding": 0.5,
    "document": 1,
    "structure": 1,
}
_TOTAL_WEIGHT = sum(_KIND_WEIGHTS.values())
_RARITY_SCALE = 0.08
_MAX_FEATURES_PER_KIND = 2000  # the most frequent; it bounds a model at about 400 KB
_MIN_OCCURRENCES = 2  # a unique value, such as an id, predicts nothing


class KindVectors:
    """The binary TF-IDF vectors of one feature kind, with one row per subject."""

    def __init__(self, hashes_by_subject: Sequence[Sequence[int]], weight: float) -> None:
        self._subject_count, self._scale = len(hashes_by_subject), np.sqrt(weight / _TOTAL_WEIGHT)
        rows = np.repeat(np.arange(self._subject_count), list(map(len, hashes_by_subject)))
        hashes, columns, counts = np.unique(
            np.fromiter(chain.from_iterable(hashes_by_subject), np.uint32),
            return_inverse=True,
            return_counts=True,
        )
        self.counts_by_subject = np.split(
            counts[columns], np.searchsorted(rows, np.arange(1, self._subject_count))
        )
        kept = np.argsort(-counts, kind="stable")[:_MAX_FEATURES_PER_KIND]
        kept = kept[counts[kept] >= _MIN_OCCURRENCES]
        new_columns = np.full(len(hashes), -1)
        new_columns[kept] = np.arange(len(kept))
        is_kept = new_columns[columns] >= 0
        self._rows, self._columns = rows[is_kept], new_columns[columns][is_kept]
        self._hashes = hashes[kept]
        self._idfs = np.log((1 + self._subject_count) / (1 + counts[kept])) + 1
        idfs = self._idfs[self._columns]
        norms = np.sqrt(np.bincount(self._rows, idfs**2))
        self._values = self._scale * idfs / norms[self._rows]

    def build_matrix(self) -> Floats:
        matrix = np.zeros((self._subject_count, len(self._hashes)), np.float32)
        matrix[self._rows, self._columns] = self._values
        return matrix

    def build_vocabulary(self, subject_weights: Floats) -> Vocabulary:
        """Return the feature weights of the dual solution `subject_weights`."""
        sums = np.bincount(
            self._columns, self._values * subject_weights[self._rows], len(self._hashes)
        )
        return Vocabulary(
            self._hashes.tobytes(),
            (self._idfs**2).astype(np.float32).tobytes(),
            (sums * self._idfs * self._scale).astype(np.float32).tobytes(),
        )


class SubjectVectors:
    """The vectors of all sampled subjects, labelled or not."""

    def __init__(self, subjects: Iterable[FeatureNames]) -> None:
        hashes_by_kind: dict[FeatureKind, list[array[int]]] = {kind: [] for kind in _KIND_WEIGHTS}
        self.payload_hashes: list[int] = []
        for features in subjects:
            self.payload_hashes.append(hash_payloads(features))
            for kind, hashes in hashes_by_kind.items():
                hashes.append(array("I", hash_names(features[kind])))
        self.kinds = {
            kind: KindVectors(hashes, _KIND_WEIGHTS[kind])
            for kind, hashes in hashes_by_kind.items()
        }
        # A tool payload that is rare among the sampled subjects often indicates an error.
        payload_counts = self.kinds["tool_payload"].counts_by_subject
        self.other_counts = [int(c.min()) - 1 if len(c) else None for c in payload_counts]
        self.rarity_matrix = _build_rarity_matrix(payload_counts)

    def compute_kernel(self, labelled: Indexes) -> Floats:
        """Return the dot products of all subjects (rows) with those at the indexes `labelled`."""
        kernel = np.zeros((len(self.payload_hashes), len(labelled)))
        for vectors in self.kinds.values():
            matrix = vectors.build_matrix()
            kernel += matrix @ matrix[labelled].T
        return kernel


def _build_rarity_matrix(counts_by_subject: Sequence[Indexes]) -> Floats:
    """Encode the frequency of each subject's rarest payload, absolute and relative to its median.

    The columns are centred, so a subject of unknown rarity gets the mean contribution.
    """
    thresholds = np.array(sorted(list_thresholds(len(counts_by_subject))))
    matrix = np.zeros((len(counts_by_subject), 2 * len(thresholds)))
    rows = [row for row, counts in enumerate(counts_by_subject) if len(counts)]
    for row in rows:
        counts = np.sort(counts_by_subject[row])
        ratio = counts[len(counts) // 2] // counts[0]
        matrix[row] = np.concatenate([thresholds < counts[0], thresholds <= ratio])
    if rows:
        matrix[rows] -= matrix[rows].mean(axis=0)
    return _RARITY_SCALE * matrix
