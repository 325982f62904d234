"""The trained linear model. It scores without NumPy, and contains hashes but no text."""

import math
from array import array
from collections.abc import Iterator
from itertools import repeat
from operator import attrgetter

from msgspec import Struct

from turnlog.traces.evaluation.grades import Feature
from turnlog.traces.evaluation.learned.features import FeatureKind, FeatureNames, hash_names

_MAX_FEATURES_PER_SIGN = 5
_MAX_NAME_CHARACTERS = 120


class Vocabulary(Struct, array_like=True):
    """The features of one kind, as parallel arrays of 32-bit values."""

    hashes: bytes
    squared_idfs: bytes
    weights: bytes


class Rarity(Struct, array_like=True):
    other_count: int  # the other sampled subjects that have the subject's rarest tool payload
    weight: float


class Model(Struct):
    """A trained linear model. Weights are in log-odds, before each kind's vector is normalized."""

    bias: float
    vocabularies: dict[FeatureKind, Vocabulary]
    rarities: dict[int, Rarity]  # by `hash_payloads`, for the subjects sampled in training


def hash_payloads(features: FeatureNames) -> int:
    """Return an order-independent hash of all tool payloads in `features`."""
    return sum(hash_names(features["tool_payload"]))


class Scorer:
    def __init__(self, model: Model) -> None:
        self._bias, self._rarities = model.bias, model.rarities
        self._tables = {
            kind: tuple(
                dict(zip(array("I", vocabulary.hashes), array("f", values), strict=True))
                for values in (vocabulary.squared_idfs, vocabulary.weights)
            )
            for kind, vocabulary in model.vocabularies.items()
        }

    def compute_score(self, features: FeatureNames) -> float:
        """Return the probability that `features` has the label "right", assuming balanced
        classes.
        """
        log_odds = self._bias
        for kind, (squared_idfs, weights) in self._tables.items():
            hashes = hash_names(features[kind])
            log_odds += _sum_values(weights, hashes) / _compute_norm(squared_idfs, hashes)
        if rarity := self._rarities.get(hash_payloads(features)):
            log_odds += rarity.weight
        return round((1 + math.tanh(log_odds / 2)) / 2, 6)

    def list_top_features(self, features: FeatureNames) -> list[Feature]:
        """Return the `features` that lower and raise the score most, strongest first."""
        ranked = sorted(self._iter_weighted(features), key=attrgetter("weight", "kind", "name"))
        top = [feature for feature in ranked[:_MAX_FEATURES_PER_SIGN] if feature.weight < 0]
        top += (feature for feature in ranked[-_MAX_FEATURES_PER_SIGN:] if feature.weight > 0)
        return sorted(top, key=lambda feature: -abs(feature.weight))

    def _iter_weighted(self, features: FeatureNames) -> Iterator[Feature]:
        for kind, (squared_idfs, weights) in self._tables.items():
            hashes = hash_names(features[kind])
            norm = _compute_norm(squared_idfs, hashes)
            for name, feature_hash in zip(features[kind], hashes, strict=True):
                weight = round(weights.get(feature_hash, 0) / norm, 4)
                yield Feature(kind, name[:_MAX_NAME_CHARACTERS], weight)
        if rarity := self._rarities.get(hash_payloads(features)):
            name = f"other occurrences of the rarest tool payload: {rarity.other_count}"
            yield Feature("rarity", name, round(rarity.weight, 4))


def _sum_values(values: dict[int, float], hashes: list[int]) -> float:
    return math.fsum(map(values.get, hashes, repeat(0.0)))


def _compute_norm(squared_idfs: dict[int, float], hashes: list[int]) -> float:
    return math.sqrt(_sum_values(squared_idfs, hashes)) or 1
