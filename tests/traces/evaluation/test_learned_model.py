"""The training and scoring of learned evaluators."""

import random

import pytest

from turnlog.traces.evaluation.agreement import compute_agreement
from turnlog.traces.evaluation.learned.examples import Example, is_better_than_chance
from turnlog.traces.evaluation.learned.features import TurnContent, extract_features
from turnlog.traces.evaluation.learned.model import Scorer
from turnlog.traces.evaluation.learned.training import train_model


def build_example(key, is_right, message="", tool_payloads="", conversation_key=None):
    turn = TurnContent(message, "", tool_payloads, "", [], [], [])
    return Example(key, key if conversation_key is None else conversation_key, [turn], is_right)


def compute_scores(model, examples):
    scorer = Scorer(model)
    return [scorer.compute_score(extract_features(example.turns)) for example in examples]


def build_task_examples(labels_by_task, *, is_one_conversation=False):
    """Return four examples per task in `labels_by_task`, whose text identifies only the task."""
    return [
        build_example(
            4 * task + index,
            label,
            f"alpha{task} beta{task}",
            conversation_key=task if is_one_conversation else None,
        )
        for task, label in labels_by_task.items()
        for index in range(4)
    ]


def test_cross_validation_holds_out_whole_conversations():
    labels = {task: task % 2 == 0 for task in range(20)}

    separate = train_model(build_task_examples(labels))
    grouped = train_model(build_task_examples(labels, is_one_conversation=True))

    assert separate.agreement.auroc == 1
    assert not is_better_than_chance(grouped.agreement.auroc, 40, 40)


def test_agreement_reflects_unlabelled_subjects_unlike_the_labelled():
    labels = {task: task % 2 == 0 for task in range(20)} | dict.fromkeys(range(20, 40))

    assert not is_better_than_chance(
        train_model(build_task_examples(labels)).agreement.auroc, 40, 40
    )


def test_agreement_predicts_auroc_on_unlabelled_subjects():
    rng, examples = random.Random(0), []
    for key in range(900):
        is_right = rng.random() < 0.7
        words = [f"word{rng.randrange(60)}" for _ in range(8)]
        words += ["sorry"] * (rng.random() < (0.15 if is_right else 0.8))
        examples.append(build_example(key, is_right, " ".join(words)))
    labels = [example.is_right for example in examples[300:]]
    for example in examples[300:]:
        example.is_right = None

    result = train_model(examples)

    scores = compute_scores(result.model, examples[300:])
    actual = compute_agreement(list(zip(scores, labels, strict=True)))
    assert actual.auroc > 0.7
    assert result.agreement.auroc == pytest.approx(actual.auroc, abs=0.08)


def test_rare_tool_payload_lowers_score_of_unlabelled_task():
    examples = [
        build_example(
            6 * task + index,
            index > 0 if task < 8 else None,
            tool_payloads=f"refund-{task}-{'usual' if index else 'other'}",
        )
        for task in range(9)
        for index in range(6)
    ]

    rare_score, usual_score = compute_scores(train_model(examples).model, examples[48:50])

    assert rare_score < 0.5 < usual_score


def test_text_without_spaces_is_learned():
    examples = [
        build_example(key, key % 2 == 0, f"订单{key}" + ("还是不对" if key % 2 else "谢谢帮忙"))
        for key in range(12)
    ]
    new = [build_example(0, None, message) for message in ("这不对啊", "好的谢谢")]

    wrong_score, right_score = compute_scores(train_model(examples).model, new)

    assert wrong_score < 0.5 < right_score


def test_empty_turns_train_without_error():
    result = train_model([build_example(key, key % 2 == 0) for key in range(12)])

    assert not is_better_than_chance(result.agreement.auroc, 6, 6)
