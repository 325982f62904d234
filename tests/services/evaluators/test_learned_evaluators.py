"""Learned evaluators, through the API."""

import subprocess
import sys

import pytest

from tests.support.evaluators import EVALUATORS, get_evaluator, post_verdict, run_evaluator
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder
from turnlog.services.evaluators import learned_training

QUALITY = f"{EVALUATORS}/quality"
SECRET = "sk-ant-api03-" + "Zq7xKp2Lw9" * 9


def build_turn(conversation, index, is_right, *, minute=0, suffix=""):
    """Return a turn whose tool call and answer depend on `is_right`."""
    trace = TraceBuilder(conversation, index + minute)
    order = {"order": f"A{index}"}
    if is_right:
        trace.add_tool_call("track_parcel", arguments=order, result={"state": "shipped"})
    else:
        trace.add_tool_call("cancel_order", arguments=order, result={"state": f"void{suffix}"})
    question = f"Where is my {('lamp', 'desk', 'chair')[index % 3]}?"
    trace.add_agent(question, "It has shipped." if is_right else f"I cancelled it.{suffix}")
    return trace


def send_turns(product, indexes, **options):
    """Send one conversation for each of `indexes`. Even indexes have correct answers."""
    traces = [build_turn(f"c{index}", index, index % 2 == 0, **options) for index in indexes]
    product.owner.send_spans([span for trace in traces for span in trace.spans])
    return traces


def post_verdicts(product, traces, get_value=lambda index: 1 - index % 2):
    for trace in traces:
        post_verdict(product, trace, trace.conversation, get_value(int(trace.conversation[1:])))


def put_learned(product, **fields):
    product.owner.call("PUT", QUALITY, {"type": "learned", **fields})
    product.run_jobs()
    return get_evaluator(product, "quality")


def get_scores(product, traces):
    turns = product.owner.get_all_pages("/agents/support/turns", "turns")
    scores = {turn["id"]: turn["score_values"].get("quality") for turn in turns}
    return [scores[trace.id] for trace in traces]


def get_turn_path(trace):
    return f"/agents/conversations/{trace.conversation}/debug-log/{trace.id}"


def run_label_check(product):
    get_evaluator(product, "quality")  # indexes the new labels
    product.advance_clock(30)
    product.run_jobs()
    return get_evaluator(product, "quality")


def test_verdicts_train_model_that_grades_stored_and_new_turns(product):
    stored = send_turns(product, range(16))
    post_verdicts(product, stored[:12])

    evaluator = put_learned(product)
    new = send_turns(product, range(16, 18))

    assert (evaluator["pending"], evaluator["error"]) == (0, None)
    assert evaluator["agreement"] == {"label_count": 12, "auroc": 1, "precision": 1, "recall": 1}
    assert [score > 0.5 for score in get_scores(product, stored[12:] + new)] == [True, False] * 3
    (evaluation,) = product.owner.get(f"{get_turn_path(new[1])}/evaluations")["evaluations"]
    lowering = {
        (item["kind"], item["name"]) for item in evaluation["features"] if item["weight"] < 0
    }
    assert ("tool", "cancel_order") in lowering


def test_conversation_scope_uses_label_on_any_turn_and_scores_last_turn(local):
    first_turns = send_turns(local, range(14))
    last_turns = [build_turn(f"c{index}", index, True, minute=0.5) for index in range(14)]
    local.owner.send_spans([span for trace in last_turns for span in trace.spans])
    post_verdicts(local, first_turns[:12])
    post_verdicts(local, last_turns[:12], lambda index: 1)  # one wrong turn still fails it

    evaluator = put_learned(local, scope="conversation")

    assert evaluator["training"]["right_count"] == evaluator["training"]["wrong_count"] == 6
    assert get_scores(local, first_turns) == [None] * 14
    assert [score > 0.5 for score in get_scores(local, last_turns[12:])] == [True, False]


@pytest.mark.parametrize(
    ("label_count", "get_value", "expected"),
    [
        (0, None, "found 0 right and 0 wrong"),
        (8, lambda index: index % 2, "found 4 right and 4 wrong"),
        (12, lambda index: 1, "found 12 right and 0 wrong"),
        (12, lambda index: int(index < 6), "No better than chance"),
    ],
)
def test_unusable_labels_give_message_and_no_scores(local, label_count, get_value, expected):
    traces = send_turns(local, range(14))
    post_verdicts(local, traces[:label_count], get_value)

    evaluator = put_learned(local)

    assert expected in evaluator["error"]
    assert evaluator["pending"] == 0
    assert get_scores(local, traces) == [None] * 14


def test_run_removes_scores_when_labels_become_unusable(local):
    traces = send_turns(local, range(14))
    post_verdicts(local, traces[:12])
    assert put_learned(local)["coverage"]["scored"] == 14

    post_verdicts(local, traces[:12], lambda index: 1)
    run_evaluator(local, "quality")

    assert get_scores(local, traces) == [None] * 14


@pytest.mark.parametrize(
    ("label_score", "name", "wrong", "right"),
    [
        ("user_feedback", "thumbs", {"value": 0}, {"value": 1}),
        ("resolved", "resolved", {"value": 0.2}, {"value": 0.9}),
        ("stars", "stars", {"value": 2}, {"value": 5}),
        ("it's", "it's", {"label": "FAIL"}, {"label": "Pass"}),
    ],
)
def test_label_score_selects_labels(local, label_score, name, wrong, right):
    traces = send_turns(local, range(14))
    for index, trace in enumerate(traces[:12]):
        body = {"name": name, **(wrong if index % 2 else right)}
        local.owner.call("POST", f"{get_turn_path(trace)}/scores", body)

    put_learned(local, label_score=label_score)

    assert [score > 0.5 for score in get_scores(local, traces[12:])] == [True, False]


def test_own_name_as_label_score_is_rejected(local):
    body = {"type": "learned", "label_score": "quality"}
    response = local.owner.request("PUT", QUALITY, json=body)

    assert response.status_code == 422
    assert "label_score" in response.text


def test_new_labels_retrain_without_request(product):
    traces = send_turns(product, range(18))
    assert put_learned(product)["agreement"] is None

    post_verdicts(product, traces[:10])
    assert run_label_check(product)["coverage"]["scored"] == 18
    post_verdicts(product, traces[10:14])
    assert run_label_check(product)["agreement"]["label_count"] == 10
    post_verdicts(product, traces[14:15])
    assert run_label_check(product)["agreement"]["label_count"] == 15


def test_pending_counts_first_training_that_new_labels_trigger(local):
    traces = send_turns(local, range(14))
    put_learned(local)

    post_verdicts(local, traces[:4])
    assert get_evaluator(local, "quality")["pending"] == 0
    post_verdicts(local, traces[4:12])
    assert get_evaluator(local, "quality")["pending"] > 0

    evaluator = run_label_check(local)
    assert (evaluator["pending"], evaluator["coverage"]["scored"]) == (0, 14)


def test_scheduled_label_check_is_not_counted_as_pending_turn(local):
    traces = send_turns(local, range(2))
    put_learned(local)

    post_verdicts(local, traces)

    assert local.owner.get("/agents/support/stats")["pending"] == 0


def test_disagreements_use_cross_validated_scores(local):
    traces = send_turns(local, range(20))
    # Only this pair has these words, so the fitted model can reproduce its label.
    mislabelled = send_turns(local, [21], suffix=" zebra quartz")
    send_turns(local, [23], suffix=" zebra quartz")
    post_verdicts(local, traces)
    post_verdicts(local, mislabelled, lambda index: 1)
    put_learned(local)

    (turn,) = local.owner.get(f"{QUALITY}/disagreements")["turns"]

    assert (turn["turn_id"], turn["verdict"]) == (mislabelled[0].id, "right")
    assert turn["score"] < 0.5 < get_scores(local, mislabelled)[0]


def test_review_queue_mixes_uncertain_and_random_turns(local):
    traces = send_turns(local, range(32)) + send_turns(local, range(32, 52), suffix="ed")
    post_verdicts(local, traces[:12])
    unlike_any = TraceBuilder("odd", 60)
    unlike_any.add_agent("Hello", "Hi")
    local.owner.send_spans(unlike_any.spans)
    put_learned(local)

    turns = local.owner.get(f"{QUALITY}/review-queue")["turns"]

    assert turns[0]["turn_id"] == unlike_any.id
    assert {turn["turn_id"] for turn in turns[1:]} == {trace.id for trace in traces[12:]}
    distances = [abs(turn["score"] - 0.5) for turn in turns]
    assert distances != sorted(distances)


def test_scrubbed_features_omit_secrets(local):
    traces = send_turns(local, range(12), suffix=f" {SECRET}")
    post_verdicts(local, traces)
    put_learned(local)
    path = f"{get_turn_path(traces[1])}/evaluations"

    raw, scrubbed = (str(local.owner.get(path, scrub=scrub)).lower() for scrub in (False, True))

    assert "zq7xkp2lw9" in raw
    assert "cancel_order" in scrubbed
    assert "zq7xkp2lw9" not in scrubbed


def test_model_keeps_no_text_of_deleted_conversations(local):
    traces = send_turns(local, range(12), suffix=" xylophonist")
    post_verdicts(local, traces)
    put_learned(local)
    assert run_label_check(local)["error"] is None
    assert b"xylophonist" in read_stored_bytes(local)

    for trace in traces[1::2]:
        local.owner.call("DELETE", f"/agents/conversations/{trace.conversation}")
    for _ in range(2):  # the sweep, then the compaction of the index
        get_evaluator(local, "quality")
        local.advance_clock(days=1)
        local.run_jobs()

    assert get_evaluator(local, "quality")["error"] is None  # the model is still stored
    assert b"xylophonist" not in read_stored_bytes(local)


def test_grading_does_not_import_numpy():
    code = "import sys, turnlog.services.evaluators.learned; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_training_process_failure_is_reported_and_keeps_previous_model(local, monkeypatch):
    traces = send_turns(local, range(14))
    post_verdicts(local, traces[:12])
    with monkeypatch.context() as patch:
        patch.setattr(learned_training, "_TRAINING_MODULE", "missing_module")
        evaluator = put_learned(local)
    assert (evaluator["pending"], "training process failed" in evaluator["error"]) == (0, True)

    run_evaluator(local, "quality")
    assert get_evaluator(local, "quality")["error"] is None
    scores = get_scores(local, traces)
    assert None not in scores

    monkeypatch.setattr(learned_training, "_TRAINING_MODULE", "missing_module")
    run_evaluator(local, "quality")
    assert "training process failed" in get_evaluator(local, "quality")["error"]
    assert get_scores(local, traces) == scores
