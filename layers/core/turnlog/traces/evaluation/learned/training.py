"""Fits a ridge classifier in its dual form, which gives exact cross-validation without refitting.

It imports NumPy, so the server runs it as a subprocess: a MessagePack list of `Example` on standard
input, and a `TrainingResult` on standard output.
"""

import gc
import sys
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from turnlog.traces.evaluation.agreement import compute_agreement
from turnlog.traces.evaluation.learned.examples import Example, TrainingResult
from turnlog.traces.evaluation.learned.features import extract_features
from turnlog.traces.evaluation.learned.model import Model, Rarity
from turnlog.traces.evaluation.learned.vectors import Floats, Indexes, SubjectVectors

_PENALTIES = (0.1, 0.4, 1.6)  # noisier labels need a higher penalty
_MIN_UNLABELLED_COUNT = 20
_SIMILARITY_MARGIN = 0.03
_MAX_EXCLUDED_NEIGHBOURS = 50
_SHIFT_CORRECTION = 0.9  # below 1, so that the remaining bias is pessimistic
_NEWTON_STEP_COUNT = 25


def train_model(examples: Sequence[Example]) -> TrainingResult:
    """Train on `examples`, whose labels must pass `describe_label_shortage`."""
    return fit_model(
        SubjectVectors(extract_features(example.turns) for example in examples),
        [example.is_right for example in examples],
        [example.conversation_key for example in examples],
    )


def fit_model(
    vectors: SubjectVectors, labels: Sequence[bool | None], conversation_keys: Sequence[int]
) -> TrainingResult:
    """Fit `labels`, which like `conversation_keys` has one item per subject of `vectors`."""
    labelled = np.flatnonzero([label is not None for label in labels])
    is_right = np.array([label for label in labels if label is not None], bool)
    targets, keys = is_right - 0.5, np.array(conversation_keys)[labelled]
    similarities, rarities = vectors.compute_kernel(labelled), vectors.rarity_matrix
    # The constant 1 is the intercept's feature.
    kernel = similarities[labelled] + rarities[labelled] @ rarities[labelled].T + 1
    inverse = min(
        (np.linalg.inv(kernel + penalty * np.eye(len(kernel))) for penalty in _PENALTIES),
        key=lambda inverse: np.square(inverse @ targets / inverse.diagonal()).sum(),
    )
    dual_weights = inverse @ targets
    folds = _list_folds(similarities, labelled, keys)
    # A mean would include each subject's similarity to itself, and so leak its label.
    predictions = _cross_validate(inverse, targets, folds, np.median(similarities, axis=0) + 1)
    slope, intercept = _fit_calibration(predictions, is_right)
    scores = (1 + np.tanh((slope * predictions + intercept) / 2)) / 2
    agreement = compute_agreement(list(zip(scores.tolist(), is_right.tolist(), strict=True)))
    assert agreement

    subject_weights = np.zeros(len(labels))
    subject_weights[labelled] = slope * dual_weights
    rarity_weights = (rarities @ (subject_weights @ rarities)).tolist()
    model = Model(
        float(intercept + subject_weights.sum()),
        {kind: item.build_vocabulary(subject_weights) for kind, item in vectors.kinds.items()},
        {
            payload_hash: Rarity(other_count, weight)
            for payload_hash, other_count, weight in zip(
                vectors.payload_hashes, vectors.other_counts, rarity_weights, strict=True
            )
            if other_count is not None
        },
    )
    return TrainingResult(model, agreement, scores.round(6).tolist())


def _list_folds(similarities: Floats, labelled: Indexes, keys: Indexes) -> list[Indexes]:
    """Return, for each index in `labelled`, the fold to hold out when predicting its label.

    A fold includes all labels with the same conversation key in `keys`. Accuracy is overestimated
    if labelled subjects are more similar to each other than to unlabelled subjects, so a fold also
    includes nearest neighbours, until the distribution of distances to the remaining labels matches
    that of the unlabelled subjects.
    """
    is_held_out = keys[:, None] == keys
    unlabelled_nearest = np.delete(similarities.max(axis=1), labelled)
    if len(unlabelled_nearest) >= _MIN_UNLABELLED_COUNT:
        among_labelled = np.where(is_held_out, 0, similarities[labelled])
        ranks = among_labelled.max(axis=1).argsort().argsort()
        limits = np.quantile(unlabelled_nearest, (ranks + 0.5) / len(ranks)) + _SIMILARITY_MARGIN
        max_count = min(_MAX_EXCLUDED_NEIGHBOURS, len(ranks) // 5)
        limits = np.maximum(limits, np.sort(among_labelled, axis=1)[:, -max_count - 1])
        is_held_out |= among_labelled > limits[:, None]
    return [np.flatnonzero(row) for row in is_held_out]


def _cross_validate(
    inverse: Floats, targets: Floats, folds: Sequence[Indexes], median_row: Floats
) -> Floats:
    """Return the held-out prediction for each of `targets`, excluding its fold in `folds`.

    Holding out a right label lowers all predictions, which biases the AUROC downwards on small
    samples. That shift is measured at `median_row`, a typical subject, and mostly subtracted.
    """
    dual_weights, predictions = inverse @ targets, targets.copy()
    influences = _SHIFT_CORRECTION * inverse @ median_row
    residuals_by_fold: dict[bytes, Floats] = {}  # the turns of a conversation share a fold
    for index, fold in enumerate(folds):
        if (key := fold.tobytes()) not in residuals_by_fold:
            block = inverse[np.ix_(fold, fold)]
            residuals_by_fold[key] = np.linalg.solve(block, dual_weights[fold])
        residuals = residuals_by_fold[key]
        predictions[index] += influences[fold] @ residuals - residuals[np.searchsorted(fold, index)]
    return predictions


def _fit_calibration(predictions: Floats, is_right: NDArray[np.bool_]) -> tuple[float, float]:
    """Return the slope and intercept of class-balanced Platt scaling. The slope is at least 1."""
    class_sizes = np.where(is_right, is_right.sum(), (~is_right).sum())
    # Smoothed targets keep the slope finite if the classes are separable.
    targets = np.where(is_right, class_sizes + 1, 1) / (class_sizes + 2)
    inputs, parameters = np.stack([predictions, np.ones(len(predictions))]), np.zeros(2)
    for _ in range(_NEWTON_STEP_COUNT):
        scores = (1 + np.tanh(parameters @ inputs / 2)) / 2
        hessian = inputs * (scores * (1 - scores) / class_sizes) @ inputs.T + 1e-6 * np.eye(2)
        parameters += np.linalg.solve(hessian, inputs @ ((targets - scores) / class_sizes))
    # A negative slope would turn predictions that are worse than chance into a high AUROC.
    if parameters[0] < 1:
        return 1, -float(np.average(predictions, weights=1 / class_sizes))
    return float(parameters[0]), float(parameters[1])


def main() -> None:
    gc.disable()
    examples = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[Example])
    sys.stdout.buffer.write(msgspec.msgpack.encode(train_model(examples)))


if __name__ == "__main__":
    main()
