"""Rule evaluators on live traffic and in runs, with both scopes."""

from typing import Any

import pytest

from tests.support.evaluators import (
    EVALUATORS,
    get_evaluator,
    list_score_values,
    post_verdict,
    put_rule,
    run_evaluator,
    send_answer,
)
from tests.support.product import AppHarness
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder
from turnlog.services.evaluators import runs
from turnlog.services.grading.subjects import IDLE_SECONDS

POLITE = {"contains": ["kind regards"]}


def test_rule_scores_new_turns_and_survives_rebuild(product: AppHarness) -> None:
    put_rule(product, "polite", POLITE | {"not_calls": ["delete_account"]})
    send_answer(product, "Done. Kind regards", minute=0)
    send_answer(product, "Done.", minute=1)
    trace = TraceBuilder("conv", 2)
    trace.add_tool_call("delete_account"), trace.add_agent(answer="Kind regards")
    product.owner.send_spans(trace.spans)
    assert list_score_values(product, "polite") == [1, 0, 0]
    product.owner.call("POST", "/agents/support/index/rebuild")
    product.run_jobs()
    assert list_score_values(product, "polite") == [1, 0, 0]
    path = f"/agents/conversations/conv/debug-log/{trace.id}/evaluations"
    (evaluation,) = product.owner.get(path, scrub=True)["evaluations"]
    assert (evaluation["value"], evaluation["reason"]) == (0, "It called delete_account.")
    assert evaluation["version"] == get_evaluator(product, "polite")["version"]


@pytest.mark.parametrize(
    "checks",
    [
        POLITE,
        {"not_matches": ["x"]},
        {"min_length": 1},
        {"json_schema": {}},
        {"documents": ["a.pdf"]},
        {"not_findings": ["unsourced_value"]},
    ],
)
def test_trace_without_content_gets_no_score(local: AppHarness, checks: Any) -> None:
    put_rule(local, "rule", checks)
    trace = TraceBuilder()
    trace.add_agent(question=None, answer=None)
    local.owner.send_spans(trace.spans)
    assert list_score_values(local, "rule") == [None]


def test_run_grades_stored_turns_within_filter_and_limit(product: AppHarness) -> None:
    for minute, answer in enumerate(["Kind regards", "No", "Kind regards", "No"]):
        send_answer(product, answer, f"c{minute}", minute)
    assert put_rule(product, "polite", POLITE)["pending"] == 0
    assert list_score_values(product, "polite") == [None] * 4
    response = product.owner.request("POST", f"{EVALUATORS}/polite/runs", json={"limit": 2})
    assert (response.status_code, get_evaluator(product, "polite")["pending"]) == (202, 2)
    product.run_jobs()
    assert list_score_values(product, "polite") == [None, None, 1, 0]
    run_evaluator(product, "polite", filter={"id": "c0"})
    assert list_score_values(product, "polite") == [1, None, 1, 0]
    evaluator = get_evaluator(product, "polite")
    assert evaluator["pending"] == 0
    assert evaluator["coverage"] == {"scored": 3, "total": 4, "mean": 0.6667}


def test_run_resumes_after_crash(product: AppHarness, monkeypatch: pytest.MonkeyPatch) -> None:
    for minute in range(5):
        send_answer(product, "No", minute=minute)
    put_rule(product, "polite", POLITE)
    index_turns, batch_sizes = runs.index_turns, []

    def crash_on_second_page(context: Any, trace_ids: Any) -> None:
        batch_sizes.append(len(trace_ids))
        if len(batch_sizes) == 2:
            raise OSError("crash")
        index_turns(context, trace_ids)

    monkeypatch.setitem(runs._SUBJECTS_PER_STEP, "turn", 2)
    monkeypatch.setattr(runs, "index_turns", crash_on_second_page)
    with pytest.raises(OSError, match="crash"):
        run_evaluator(product, "polite")
    assert get_evaluator(product, "polite")["pending"] == 3
    product.advance_clock(10)
    product.run_jobs()
    assert (list_score_values(product, "polite"), batch_sizes) == ([0] * 5, [2, 2, 2, 1])


@pytest.mark.parametrize(
    "turn_filter",
    [
        {"id": "b"},
        {"text": "invoice"},
        {"meta.plan": "pro", "status": "succeeded", "min_cost_cents": 0.1, "missing": "tag"},
    ],
)
def test_filter_selects_live_turns(local: AppHarness, turn_filter: Any) -> None:
    put_rule(local, "polite", POLITE, filter=turn_filter)
    put_rule(local, "other", POLITE, filter={"tool": "absent"})
    send_answer(local, "No", "a", 0)
    send_answer(local, "No invoice", "b", 1, attributes={"turnlog.metadata": {"plan": "pro"}})
    assert list_score_values(local, "polite") == [None, 0]
    assert list_score_values(local, "other") == [None, None]


def test_run_after_edit_replaces_and_removes_scores(local: AppHarness) -> None:
    first = put_rule(local, "polite", POLITE)
    send_answer(local, "No", "a", 0), send_answer(local, "No", "b", 1)
    second = put_rule(local, "polite", {"contains": ["no"]}, filter={"id": "b"})
    assert first["version"] != second["version"]
    run_evaluator(local, "polite")
    assert list_score_values(local, "polite") == [None, 1]


def test_cost_check_uses_prices_from_settings(local: AppHarness) -> None:
    put_rule(local, "cheap", {"max_cost_cents": 5})
    local.owner.call("PATCH", "/agents/support/settings", {"tools": {"sms": {"price_cents": 9}}})
    trace = TraceBuilder()
    trace.add_tool_call("sms"), trace.add_model_call(), trace.add_agent()
    local.owner.send_spans(trace.spans)
    assert list_score_values(local, "cheap") == [0]


def test_conversation_score_follows_last_turn(product: AppHarness) -> None:
    put_rule(product, "polite", POLITE | {"not_contains": ["idiot"]}, scope="conversation")
    send_answer(product, "Kind regards", minute=0), send_answer(product, "Bye", minute=1)
    assert list_score_values(product, "polite") == [None, None]
    product.advance_clock(IDLE_SECONDS + 1)
    product.run_jobs()
    assert list_score_values(product, "polite") == [None, 1]
    send_answer(product, "Idiot", minute=2)
    assert list_score_values(product, "polite") == [None, None, None]
    run_evaluator(product, "polite")
    assert list_score_values(product, "polite") == [None, None, 0]
    product.owner.call("POST", "/agents/support/index/rebuild")
    product.run_jobs()
    assert list_score_values(product, "polite") == [None, None, 0]


def test_agreement_uses_verdict_on_any_turn_of_conversation(local: AppHarness) -> None:
    put_rule(local, "polite", POLITE, scope="conversation")
    # (answer, verdict): 5 true passes, 3 true failures, 1 false alarm, 1 miss, 1 without a verdict.
    cases = [("Kind regards", 1)] * 5 + [("No", 0)] * 3
    cases += [("No", 1), ("Kind regards", 0), ("No", None)]
    for index, (answer, verdict) in enumerate(cases):
        first = send_answer(local, "Hello", f"c{index}", 2 * index)
        send_answer(local, answer, f"c{index}", 2 * index + 1)
        if index == 8:
            run_evaluator(local, "polite")
            assert get_evaluator(local, "polite")["agreement"] is None
        if verdict is not None:
            post_verdict(local, first, f"c{index}", verdict)
    run_evaluator(local, "polite")
    expected = {"label_count": 10, "auroc": 0.7917, "precision": 0.75, "recall": 0.75}
    assert get_evaluator(local, "polite")["agreement"] == expected
    turns = local.owner.get(f"{EVALUATORS}/polite/disagreements", scrub=True)["turns"]
    assert [(turn["conversation_id"], turn["score"], turn["verdict"]) for turn in turns] == [
        ("c9", 1, "wrong"),
        ("c8", 0, "right"),
    ]
    queue = local.owner.get(f"{EVALUATORS}/polite/review-queue")
    assert [turn["conversation_id"] for turn in queue["turns"]] == ["c10"]


def test_deleting_evaluator_removes_its_scores(product: AppHarness) -> None:
    put_rule(product, "polite", POLITE), put_rule(product, "short", {"max_length": 10})
    send_answer(product, "No")
    assert list_score_values(product, "polite") == [0]
    product.owner.call("DELETE", f"{EVALUATORS}/polite")
    product.run_jobs()
    assert list_score_values(product, "polite") == [None]
    assert list_score_values(product, "short") == [1]
    assert product.owner.request("GET", f"{EVALUATORS}/polite").status_code == 404


def test_deleted_conversation_leaves_no_text(product: AppHarness) -> None:
    put_rule(product, "polite", POLITE, scope="conversation")
    send_answer(product, "Zanzibar quokka")
    run_evaluator(product, "polite")
    assert b"quokka" in read_stored_bytes(product)
    product.owner.call("DELETE", "/agents/conversations/conv")
    for _ in range(2):
        product.run_jobs()
        assert get_evaluator(product, "polite")["coverage"]["total"] == 0
        product.advance_clock(600)
    product.run_jobs()
    assert b"quokka" not in read_stored_bytes(product)


def test_trial_and_estimate_save_nothing(local: AppHarness) -> None:
    for minute in range(6):
        send_answer(local, "Kind regards" if minute % 2 else "No", minute=minute)
    body = {"type": "rule", "checks": POLITE}
    trial = local.owner.call("POST", "/agents/support/evaluator-trials", body)["trial"]
    assert [result["value"] for result in trial["results"]] == [1, 0, 1, 0, 1]
    estimate = local.owner.call("POST", "/agents/support/evaluator-estimate", body)["estimate"]
    assert (estimate["stored_count"], estimate["run_cents"]) == (6, 0)
    assert local.owner.get(EVALUATORS)["evaluators"] == []
