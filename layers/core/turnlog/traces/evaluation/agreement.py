"""Measures how well scores agree with labels."""

from collections.abc import Sequence
from itertools import groupby

from msgspec import Struct

PASS_THRESHOLD = 0.5  # a lower score predicts a failure
MIN_LABELS_PER_CLASS = 3
MIN_LABEL_COUNT = 10


class Agreement(Struct):
    """`precision` and `recall` are of the failures. `precision` is 0 if none was predicted."""

    label_count: int
    auroc: float
    precision: float
    recall: float


def compute_agreement(pairs: Sequence[tuple[float, bool]]) -> Agreement | None:
    """Return the agreement of (score, is_right) `pairs`, or None if there are too few."""
    right_count = sum(is_right for _, is_right in pairs)
    wrong_count = len(pairs) - right_count
    if len(pairs) < MIN_LABEL_COUNT or min(right_count, wrong_count) < MIN_LABELS_PER_CLASS:
        return None
    ordered_pair_count, lower_wrong_count = 0.0, 0
    for _, group in groupby(sorted(pairs), lambda pair: pair[0]):
        labels = [is_right for _, is_right in group]
        tied_wrong_count = labels.count(False)
        ordered_pair_count += labels.count(True) * (lower_wrong_count + tied_wrong_count / 2)
        lower_wrong_count += tied_wrong_count
    flagged = [is_right for score, is_right in pairs if score < PASS_THRESHOLD]
    return Agreement(
        len(pairs),
        round(ordered_pair_count / (right_count * wrong_count), 4),
        round(flagged.count(False) / max(len(flagged), 1), 4),
        round(flagged.count(False) / wrong_count, 4),
    )
