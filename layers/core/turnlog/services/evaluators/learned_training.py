"""Trains a learned evaluator, and stores the result."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Literal, get_args
from zlib import crc32

import msgspec
from msgspec import Struct

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.error_logging import log_unexpected_error
from turnlog.services.evaluators import runs
from turnlog.services.evaluators.learned_examples import (
    SampledSubject,
    load_examples,
    sample_subjects,
)
from turnlog.services.grading.records import Evaluator
from turnlog.storage.store import Transaction
from turnlog.storage.table import Key
from turnlog.traces.evaluation.agreement import Agreement
from turnlog.traces.evaluation.learned.examples import (
    Example,
    TrainingResult,
    describe_label_shortage,
    is_better_than_chance,
)
from turnlog.traces.evaluation.learned.features import FEATURES_VERSION
from turnlog.traces.evaluation.learned.model import Model

LABEL_CHECK_DELAY_SECONDS = 20

_TRAINING_MODULE = "turnlog.traces.evaluation.learned.training"
_TRAINING_TIMEOUT_SECONDS = 300
_MAX_REGRADED_SUBJECT_COUNT = 10_000  # after a training that nobody requested
_MIN_CHANGED_LABEL_COUNT = 5
_MIN_CHANGED_LABEL_SHARE = 0.1

StateKind = Literal["training", "model", "held_out_scores"]


class TrainingRecord(Struct, kw_only=True):
    """The outcome of the latest training. After a failed process, it has the previous model."""

    run_id: str
    input_version: str
    label_hashes: set[int]
    right_count: int
    wrong_count: int
    trained_at: float | None = None
    agreement: Agreement | None = None
    model_version: str | None = None
    error: str | None = None


class StoredModel(Struct):
    version: str
    model: Model


def get_state_key(context: Context, evaluator: Evaluator, kind: StateKind) -> Key:
    return storage_keys.get_evaluator_state_key(
        context.tenant, evaluator.agent_id, evaluator.id, kind
    )


def load_training(context: Context, evaluator: Evaluator) -> TrainingRecord | None:
    """Return None unless `evaluator` was trained with its current definition and features."""
    training = context.store.get(get_state_key(context, evaluator, "training"), TrainingRecord)
    return training if training and training.input_version == _get_version(evaluator) else None


def retrain_if_needed(context: Context, subject: str, attempts: int) -> float | None:
    """Queue a run of the evaluator that `subject` names, if enough of its labels have changed."""
    if not (evaluator := runs.load_job_evaluator(context, subject)):
        return None
    if runs.load_queue(context, evaluator).runs:  # it may have trained before the latest labels
        return context.store.now() + LABEL_CHECK_DELAY_SECONDS
    if _needs_training(load_training(context, evaluator), sample_subjects(context, evaluator)):
        context.store.transact(
            lambda txn: runs.enqueue_run(context, txn, evaluator, limit=_MAX_REGRADED_SUBJECT_COUNT)
        )
    return None


def has_new_trainable_labels(
    context: Context, evaluator: Evaluator, training: TrainingRecord
) -> bool:
    """Return True if the labels are enough to train on, and have changed since `training`."""
    subjects = sample_subjects(context, evaluator)
    labels = [subject.is_right for subject in subjects]
    shortage = describe_label_shortage(labels.count(True), labels.count(False))
    return not shortage and _needs_training(training, subjects)


def _needs_training(training: TrainingRecord | None, subjects: Sequence[SampledSubject]) -> bool:
    """Return True if enough labels of `subjects` have changed since `training`."""
    if not training:
        return True
    hashes = _hash_labels(subjects)
    changed_count = max(len(hashes - training.label_hashes), len(training.label_hashes - hashes))
    if not training.model_version:
        return changed_count > 0
    return changed_count >= max(
        _MIN_CHANGED_LABEL_COUNT, _MIN_CHANGED_LABEL_SHARE * len(training.label_hashes)
    )


def train_evaluator(
    context: Context, evaluator: Evaluator, subjects: Sequence[SampledSubject], run_id: str
) -> None:
    """Train on `subjects`, and replace the stored model, or delete it if there is no new one."""
    examples = load_examples(context, evaluator, subjects)
    labels = [example.is_right for example in examples]
    counts = labels.count(True), labels.count(False)
    training = TrainingRecord(
        run_id=run_id,
        input_version=_get_version(evaluator),
        label_hashes=_hash_labels(subjects),
        right_count=counts[0],
        wrong_count=counts[1],
        error=describe_label_shortage(*counts),
    )
    state: dict[StateKind, object] = {"training": training}
    if not training.error:
        try:
            result = _train_in_subprocess(examples)
        except (subprocess.SubprocessError, OSError) as error:
            _record_failure(context, evaluator, training, error)
            return
        training.trained_at, training.agreement = context.store.now(), result.agreement
        if is_better_than_chance(result.agreement.auroc, *counts):
            digest = hashlib.sha256(msgspec.msgpack.encode((training.input_version, result.model)))
            training.model_version = digest.hexdigest()[:12]
            state["model"] = StoredModel(training.model_version, result.model)
            keys = (example.key for example in examples if example.is_right is not None)
            state["held_out_scores"] = dict(zip(keys, result.held_out_scores, strict=True))
        else:
            training.error = (
                f"No better than chance: the cross-validated AUROC is {result.agreement.auroc:.2f}"
                f" on {sum(counts)} labels, so no scores are written. More labels may help."
            )

    def write(txn: Transaction) -> None:
        for kind in get_args(StateKind):
            if kind in state:
                txn.put(get_state_key(context, evaluator, kind), state[kind], None)
            else:
                txn.delete(get_state_key(context, evaluator, kind))

    context.store.transact(write)


def _record_failure(
    context: Context, evaluator: Evaluator, training: TrainingRecord, error: Exception
) -> None:
    """Store `training` with `error` as its cause. A previous model stays in use."""
    log_unexpected_error(error)
    if previous := load_training(context, evaluator):
        training.model_version = previous.model_version
        training.trained_at, training.agreement = previous.trained_at, previous.agreement
    training.error = f"The training process failed ({type(error).__name__}). Start a run to retry."
    key = get_state_key(context, evaluator, "training")
    context.store.transact(lambda txn: txn.put(key, training, None))


def _train_in_subprocess(examples: Sequence[Example]) -> TrainingResult:
    """Keep NumPy and the CPU time of training out of the serving process."""
    # Lambda adds its layers to `sys.path` at run time. `-P` keeps the working directory off it.
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "OPENBLAS_NUM_THREADS": "1",
    }
    process = subprocess.run(
        [sys.executable, "-P", "-m", _TRAINING_MODULE],
        input=msgspec.msgpack.encode(examples),
        capture_output=True,
        env=environment,
        timeout=_TRAINING_TIMEOUT_SECONDS,
        check=True,
    )
    return msgspec.msgpack.decode(process.stdout, type=TrainingResult)


def _get_version(evaluator: Evaluator) -> str:
    return f"{evaluator.version}/{FEATURES_VERSION}"


def _hash_labels(subjects: Sequence[SampledSubject]) -> set[int]:
    return {
        crc32(f"{subject.key}/{subject.is_right}".encode())
        for subject in subjects
        if subject.is_right is not None
    }
