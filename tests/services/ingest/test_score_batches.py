"""Batches of scores, and the limit on an agent's score names."""

from typing import Any

import pytest

from tests.services.ingest.test_scores import add_event, post_score
from tests.support.client import build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.scores import SCORES, build_entry, post_scores
from tests.support.spans import TraceBuilder, build_simple_turn
from turnlog.services.turn_store import writer
from turnlog.services.turn_store.score_names import MAX_SCORE_NAMES, TOO_MANY_NAMES


def list_names(app: AppHarness) -> set[str]:
    return {score["name"] for score in app.owner.get(SCORES)["scores"]}


def post_batch(app: AppHarness, entries: list[Any]) -> dict[int, str]:
    result = app.create_client("agent").call("POST", SCORES, {"scores": entries})
    assert result["accepted"] + len(result["errors"]) == len(entries)
    return {error["index"]: error["detail"] for error in result["errors"]}


def fill_names(app: AppHarness) -> TraceBuilder:
    app.owner.send_spans((trace := build_simple_turn()).spans)
    entries = [build_entry(trace, f"n{n}", value=1) for n in range(MAX_SCORE_NAMES + 1)]
    assert post_batch(app, entries) == {
        MAX_SCORE_NAMES: f"The score was not stored: {TOO_MANY_NAMES}."
    }
    return trace


def test_invalid_entry_does_not_affect_others(product: AppHarness) -> None:
    trace, deleted, foreign = (build_simple_turn(name) for name in ("conv", "deleted", "foreign"))
    product.owner.send_spans(trace.spans + deleted.spans)
    product.owner.send_spans(foreign.spans, "billing")
    product.owner.call("DELETE", build_conversation_path("deleted"))
    valid = build_entry(trace, "quality", value=1)
    cases = [
        (valid, None),
        (7, "JSON object"),
        (valid | {"value": "high"}, "value:"),
        (valid | {"value": None}, "needs a value"),
        (valid | {"name": ""}, "name:"),
        (valid | {"turn_id": None}, "turn_id:"),
        (valid | {"source": "operator"}, "source:"),
        (valid | {"conversation_id": "é" * 200}, "conversation_id:"),
        (valid | {"conversation_id": "other"}, "another agent or conversation"),
        (build_entry(foreign, "quality", value=1), "another agent or conversation"),
        (build_entry(deleted, "quality", value=1), "was deleted"),
        (valid | {"conversation_id": trace.id, "name": "moved"}, None),
    ]
    errors = post_batch(product, [entry for entry, _ in cases])
    assert list(errors) == [index for index, (_, reason) in enumerate(cases) if reason]
    for index, detail in errors.items():
        assert cases[index][1] in detail
    stored = product.owner.get_turn(trace.id)["scores"]
    assert [(s["name"], s["source"]) for s in stored] == [("quality", "agent"), ("moved", "agent")]


def test_oversized_batch_is_rejected(local: AppHarness) -> None:
    response = local.owner.request("POST", SCORES, json={"scores": [{}] * 1001})
    assert (response.status_code, "at most 1000" in response.json()["detail"]) == (422, True)


def test_full_turn_rejects_only_excess_scores(local: AppHarness, monkeypatch) -> None:
    monkeypatch.setattr(writer, "MAX_SCORES", 4)
    local.owner.send_spans((trace := build_simple_turn()).spans)
    assert list(post_batch(local, [build_entry(trace, "q", value=n) for n in range(3)])) == [2]


def test_batch_shares_reads_and_commits(product: AppHarness, monkeypatch) -> None:
    traces = [build_simple_turn(f"c{n}") for n in range(18)]
    product.owner.send_spans([span for trace in traces for span in trace.spans])
    table, calls = product.deployment.store.table, []
    for name in ("get_many", "commit", "query"):
        method = getattr(table, name)
        monkeypatch.setattr(
            table, name, lambda *a, method=method, **k: calls.append(method) or method(*a, **k)
        )
    post_scores(product.owner, *(build_entry(t, name, value=1) for t in traces for name in "abc"))
    assert len(calls) <= 14


def test_score_waits_for_its_turn(product: AppHarness) -> None:
    trace = build_simple_turn()
    post_scores(product.create_client("agent"), build_entry(trace, "early", value=1))
    product.owner.send_spans(trace.spans)
    assert list_names(product) == {"early"}


def test_name_limit_applies_on_every_route(product: AppHarness) -> None:
    trace, agent = fill_names(product), product.create_client("agent")
    excess = {"name": "excess", "value": 1}
    posted = {"id": "t", "user_message": "Hi", "scores": [excess, {"name": "n1", "value": 0}]}
    for response in (
        post_score(agent, trace.id, **excess),
        post_score(agent, "not-arrived", **excess),
        agent.request("POST", "/api/public/scores", json=excess | {"traceId": trace.id}),
        agent.request("POST", f"{build_agent_path('posted')}/turns", json=posted),
    ):
        assert (response.is_client_error, TOO_MANY_NAMES in response.text) == (True, True)
    assert [s["name"] for s in product.owner.get_turn("t", "posted")["scores"]] == ["n1"]

    with_event = build_simple_turn("event")
    add_event(with_event.spans[-1], "excess", 1)
    warning = agent.send_spans(with_event.spans)
    assert (warning.rejected_spans, TOO_MANY_NAMES in warning.error_message) == (0, True)

    # No agent is known yet, so the indexer applies the limit.
    late = build_simple_turn("late")
    agent.call("POST", "/api/public/scores", excess | {"traceId": late.id})
    agent.send_spans(late.spans)

    post_scores(product.owner, *(build_entry(trace, n, value=1) for n in ("n0", "verdict")))
    assert list_names(product) == {"verdict", *(f"n{n}" for n in range(MAX_SCORE_NAMES))}
    other = build_simple_turn("other")
    add_event(other.spans[-1], "excess", 1)
    assert not agent.send_spans(other.spans, "billing").error_message


@pytest.mark.parametrize("cause", ["expiry", "rebuild"])
def test_unused_names_are_released(local: AppHarness, cause: str) -> None:
    fill_names(local)
    local.owner.send_spans(build_simple_turn("kept").spans)
    if cause == "expiry":
        local.advance_clock(days=32)
    else:
        local.owner.call("DELETE", build_conversation_path("conv"))
        local.owner.call("POST", "/agents/support/index/rebuild")
        local.run_jobs()
    assert post_batch(local, [build_entry(build_simple_turn("new"), "fresh", value=1)]) == {}


@pytest.mark.parametrize("name", ["verdict", "note"])
def test_agent_key_may_send_any_name_on_every_route(local: AppHarness, name: str) -> None:
    agent, trace, score = (
        local.create_client("agent"),
        build_simple_turn(),
        {"name": name, "value": 0},
    )
    add_event(trace.spans[-1], name, 0)
    assert not agent.send_spans(trace.spans).error_message
    post_scores(agent, build_entry(trace, **score))
    assert post_score(agent, trace.id, **score).is_success
    agent.call("POST", "/api/public/scores", score | {"traceId": trace.id})
    posted = {"id": "t", "user_message": "Hi", "scores": [score | {"source": "operator"}]}
    agent.call("POST", f"{build_agent_path('conv')}/turns", posted)
    scores = [s for turn_id in (trace.id, "t") for s in local.owner.get_turn(turn_id)["scores"]]
    assert [s["source"] for s in scores] == ["agent"] * 5
    assert local.owner.get("/agents/support/turns", verdict="none")["total"] == 2
