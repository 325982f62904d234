"""A change in a named score is one problem, with its cause, turns, alert and recovery."""

import pytest

from tests.services.alerts.test_alerts import (
    SECRET,
    advance_time,
    configure_alert,
    get_delivered_messages,
    get_message_types,
)
from tests.services.replay.test_stored_turns import export_cases
from tests.support.incidents import PROBLEMS_PATH, post_scores, send_release_turns


def send_releases(client):
    return (
        send_release_turns(client, range(200, 240), "1.0"),
        send_release_turns(client, range(240, 280), "1.1"),
    )


def list_problems(client):
    return client.get(PROBLEMS_PATH)["problems"]


def test_release_that_lowers_score_raises_one_problem_and_one_alert(product, receiver):
    owner = product.owner
    configure_alert(owner, receiver, rule=None)
    before, after = send_releases(owner)
    advance_time(product, 20, 3600)
    assert list_problems(owner) == []

    # No turn and no read of the problems follows the scores, so they alone trigger detection.
    post_scores(product.create_client("agent"), before, "correct", [1, 1, 0, 1, 1])
    post_scores(product.create_client("agent"), after, "correct", [0, 0, 0, 0, 1])
    advance_time(product, 20, 20, 20, 600)
    (message,) = get_delivered_messages(receiver)
    (problem,) = list_problems(owner)
    assert message["title"] == "Score correct changed from 0.80 to 0.20 on release 1.1"
    assert message["data"]["problem"]["id"] == problem["id"]
    assert (problem["metric"], problem["cause"]) == ("score.correct", {"release": "1.1"})
    assert (problem["before"], problem["after"], problem["turn_count"]) == (0.8, 0.2, 32)
    assert problem["onset"] == owner.get_rows("c240")[0]["created_at"]

    post_scores(owner, send_release_turns(owner, range(280, 320), "1.2"), "correct", [1, 1, 1, 0])
    advance_time(product, 20, 20, 20)
    (recovered,) = list_problems(owner)
    assert (recovered["id"], recovered["ongoing"]) == (problem["id"], False)
    assert get_message_types(receiver) == ["firing", "recovered"]


def test_problem_detail_filter_and_examples_use_score(local):
    before, after = send_releases(local.owner)
    post_scores(local.owner, before, "stars", [5, 4, 5, 4])
    post_scores(local.owner, after, "stars", [2, 1, 2, 5])
    post_scores(local.owner, before, "grounded", [0.9, 0.8, 0.95])
    post_scores(local.owner, after, "grounded", [0.6, 0.85, 0.5, 0.9])
    send_release_turns(local.owner, [281, 282], "1.1")  # not scored yet
    (problem,) = list_problems(local.owner)
    assert problem["title"] == (
        "Score stars changed from 4.5 to 2.5 on release 1.1; 1 other score also changed"
    )
    assert [effect["metric"] for effect in problem["effects"]] == ["score.grounded"]
    turns = local.owner.get("/agents/support/turns", problem=problem["id"], limit=100)["turns"]
    assert sorted(turn["score_values"]["stars"] for turn in turns) == [1] * 10 + [2] * 20
    detail = local.owner.get(f"{PROBLEMS_PATH}/{problem['id']}")
    stars = {turn["id"]: turn["score_values"]["stars"] for turn in turns}
    assert [stars[example["turn_id"]] for example in detail["examples"]] == [1] * 5
    assert min(point["others"] for point in detail["trend"] if point["others"]) >= 4
    assert 0 < min(point["value"] for point in detail["trend"] if point["value"]) < 3


def test_label_shift_is_one_problem_with_scrubbed_label(local):
    before, after = send_releases(local.owner)
    post_scores(local.owner, before, "tone", ["warm", "flat"])
    post_scores(local.owner, after, "tone", [f"leak {SECRET}"] * 3 + ["warm"])
    (problem,) = list_problems(local.owner)
    assert (problem["metric"], problem["after"], problem["turn_count"]) == ("score.tone", 0.75, 30)
    assert problem["title"].endswith("in score tone changed from 0% to 75% on release 1.1")
    assert problem["score_label"].startswith("leak ")
    assert SECRET not in str(problem)


@pytest.mark.parametrize(
    ("role", "values", "expected_titles"),
    [
        ("owner", (1, 0), ["Share of right verdicts fell from 100% to 0% on release 1.1"]),
        ("owner", (0, 1), []),
        ("agent", (0, 1), ["Score verdict changed from 0.0 to 1.0 on release 1.1"]),
    ],
)
def test_only_operator_verdicts_have_known_direction(local, role, values, expected_titles):
    for traces, value in zip(send_releases(local.owner), values, strict=True):
        post_scores(local.create_client(role), traces[::3], "verdict", [value])
    assert [problem["title"] for problem in list_problems(local.owner)] == expected_titles


def test_ignored_increase_does_not_mute_later_decrease(local):
    owner = local.owner
    for first_minute, value in ((100, 5), (140, 9)):
        traces = send_release_turns(owner, range(first_minute, first_minute + 40), "1.0")
        post_scores(owner, traces, "stars", [value, value - 1, value + 1])
    (increase,) = list_problems(owner)
    owner.call("PATCH", f"{PROBLEMS_PATH}/{increase['id']}", {"status": "ignored"})
    post_scores(owner, send_release_turns(owner, range(180, 220), "1.0"), "stars", [0, 1, 2])
    decrease = list_problems(owner)[0]
    assert (decrease["status"], decrease["after"] < decrease["before"]) == ("open", True)


def test_sparse_score_is_sampled_apart_from_turns(local, monkeypatch):
    monkeypatch.setattr("turnlog.services.problems.sample._MAX_RECENT_TURNS", 5)
    monkeypatch.setattr("turnlog.services.problems.sample._MAX_SAMPLED_TURNS", 5)
    monkeypatch.setattr("turnlog.services.problems.score_sample._MAX_ROWS_PER_SCORE", 72)
    for traces, value in zip(send_releases(local.owner), (-1e200, -2e200), strict=True):
        post_scores(local.owner, traces, "huge", [value])
        post_scores(local.owner, traces, "it's", [value / 1e200])
    (problem,) = list_problems(local.owner)
    assert (problem["metric"], problem["before"], problem["after"]) == ("score.it's", -1, -2)


def save_rule_evaluator(product, phrase):
    definition = {"type": "rule", "checks": {"contains": [phrase]}}
    product.owner.call("PUT", "/agents/support/evaluators/polite", definition)


def test_evaluator_regression_proposes_min_scores(local):
    save_rule_evaluator(local, "regards")
    send_release_turns(local.owner, range(200, 230), "1.0", answer="Sent. Kind regards.")
    send_release_turns(local.owner, range(230, 260), "1.1", answer="Sent.")
    (problem,) = list_problems(local.owner)
    assert problem["title"] == "Score polite fell from 1.0 to 0.0 on release 1.1"
    (case,) = export_cases(local, problem=problem["id"], limit=1)
    assert case["checks"] == {"min_scores": {"polite": 0.5}}


def test_new_evaluator_version_is_no_regression(local):
    for first_minute, phrase in ((200, "regards"), (230, "sincerely")):
        save_rule_evaluator(local, phrase)
        minutes = range(first_minute, first_minute + 30)
        send_release_turns(local.owner, minutes, phrase, answer="Sent. Kind regards.")
        assert list_problems(local.owner) == []
    groups = local.owner.get("/agents/support/stats", group_by="release")["groups"]
    assert sorted(group["scores"]["polite"]["mean"] for group in groups) == [0, 1]
