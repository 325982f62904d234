"""The input and the result of training."""

import math

from msgspec import Struct

from turnlog.traces.evaluation.agreement import MIN_LABEL_COUNT, MIN_LABELS_PER_CLASS, Agreement
from turnlog.traces.evaluation.learned.features import TurnContent
from turnlog.traces.evaluation.learned.model import Model

_MIN_Z_SCORE = 2


class Example(Struct, array_like=True, gc=False):
    """A turn or conversation for training.

    Unlabelled examples contribute only feature frequencies.
    """

    key: int
    conversation_key: int
    turns: list[TurnContent]
    is_right: bool | None


class TrainingResult(Struct):
    model: Model
    agreement: Agreement  # agreement of `held_out_scores` with the labels
    held_out_scores: list[float]  # cross-validated score of each labelled example, in order


def describe_label_shortage(right_count: int, wrong_count: int) -> str | None:
    """Return why the label counts are too low for training, or None if they suffice."""
    has_both_classes = min(right_count, wrong_count) >= MIN_LABELS_PER_CLASS
    if has_both_classes and right_count + wrong_count >= MIN_LABEL_COUNT:
        return None
    return (
        f"Too few labels: found {right_count} right and {wrong_count} wrong. Training needs"
        f" {MIN_LABEL_COUNT} labels, with at least {MIN_LABELS_PER_CLASS} of each class."
    )


def is_better_than_chance(auroc: float, right_count: int, wrong_count: int) -> bool:
    """Return True if `auroc` exceeds 0.5 significantly, by the Mann-Whitney test."""
    variance = (right_count + wrong_count + 1) / (12 * right_count * wrong_count)
    return auroc - 0.5 >= _MIN_Z_SCORE * math.sqrt(variance)
