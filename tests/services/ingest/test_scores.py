"""Scores are accepted on several routes, modify no other data, and are deleted with their turn."""

import base64
import json
import random
from typing import Any

import httpx
import pytest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.services.ingest.test_log_records import SECRET, send_records
from tests.services.turn_store.test_sessions import (
    build_expected_summaries,
    build_session,
    get_turn_summaries,
)
from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder, build_key_values, build_simple_turn
from turnlog.services.turn_store import writer

EXPORT_PATH = f"{build_agent_path('conv')}/execution-trace/export"
SCORE_FIELDS = ("feedback", "verdict", "scores")


def post_score(
    client: ApiClient, turn_id: str, name: str = "user_feedback", **body: Any
) -> httpx.Response:
    path = f"{build_conversation_path('conv')}/debug-log/{turn_id}/scores"
    return client.request("POST", path, json={"name": name, **body})


def create_score(client: ApiClient, turn_id: str, name: str = "user_feedback", **body: Any) -> Any:
    response = post_score(client, turn_id, name, **body)
    assert response.status_code == 201, response.text
    return response.json()["score"]


def build_evaluation_attributes(name: str, value: Any, **more: Any) -> Any:
    return build_key_values(
        {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": value} | more
    )


def add_event(span: Span, name: str, value: Any, **more: Any) -> None:
    span.events.add(
        name="gen_ai.evaluation.result",
        time_unix_nano=span.end_time_unix_nano,
        attributes=build_evaluation_attributes(name, value, **more),
    )


def strip_score_fields(turn: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in turn.items() if name not in SCORE_FIELDS}


def test_latest_feedback_is_shown_and_other_fields_are_unchanged(product: AppHarness) -> None:
    owner, agent, trace = product.owner, product.create_client("agent"), build_simple_turn()
    agent.send_spans(trace.spans)
    before = owner.get_turn(trace.id)
    assert [before[name] for name in SCORE_FIELDS] == [None, None, []]
    scores = [
        create_score(agent, trace.id, value=True),
        create_score(agent, trace.id, value=0, comment="Late"),
    ]
    scores.append(create_score(owner, trace.id, "verdict", value=1))
    after = owner.get_turn(trace.id)
    assert [after[name] for name in SCORE_FIELDS] == ["down", "right", scores]
    assert [(s["source"], bool(s["by"])) for s in scores[1:]] == [
        ("agent", False),
        ("operator", True),
    ]
    assert strip_score_fields(after) == strip_score_fields(before)
    assert owner.get_rows()[0]["feedback"] == "down"
    result = owner.get("/agents/support/turns", feedback="down")["turns"]
    assert [row["id"] for row in result] == [trace.id]


def test_score_does_not_reopen_incomplete_turn(product: AppHarness) -> None:
    trace = build_simple_turn(end=None)
    product.owner.send_spans(trace.spans)
    product.advance_clock(3600)
    create_score(product.owner, trace.id, "note", comment="It hung.")
    assert [row["status"] for row in product.owner.get_rows()] == ["incomplete"]


def test_score_and_turn_can_arrive_in_any_order(local: AppHarness) -> None:
    owner, agent, shuffle = local.owner, local.create_client("agent"), random.Random(3).shuffle
    for minute in range(12):
        trace = build_simple_turn(minute=minute)
        parts: list[Any] = [*trace.spans, None]
        shuffle(parts)
        for part in parts:
            agent.send_spans([part]) if part else create_score(agent, trace.id, value=1)
        turn = owner.get_turn(trace.id)
        assert (turn["feedback"], turn["latency_ms"], len(turn["steps"])) == ("up", 800, 2)
    assert owner.get_conversation()["turn_count"] == 12


def test_orphan_score_creates_no_turn_and_expires_after_one_day(product: AppHarness) -> None:
    owner = product.owner
    create_score(owner, "first", value=1), create_score(owner, "second", value=1)
    assert owner.request("GET", build_conversation_path("conv")).status_code == 404
    assert owner.get("/agents")["agents"] == []
    turns = f"{build_agent_path('conv')}/turns"
    assert owner.request("POST", turns, json={"id": "first"}).status_code == 201
    product.advance_clock(days=2)
    owner.call("POST", turns, {"id": "second"})
    assert [owner.get_turn(name)["feedback"] for name in ("first", "second")] == ["up", None]


def test_evaluation_events_in_spans_and_log_records_are_scores(product: AppHarness) -> None:
    agent, trace = product.create_client("agent"), build_simple_turn()
    call, root = trace.spans
    add_event(call, "relevance", 0.4, **{"gen_ai.evaluation.explanation": "Off topic"})
    add_event(root, "user_feedback", 1)
    agent.send_spans(trace.spans)
    assert product.owner.get_rows()[0]["feedback"] == "up"
    record = LogRecord(
        trace_id=root.trace_id,
        span_id=root.span_id,
        event_name="gen_ai.evaluation.result",
        time_unix_nano=root.end_time_unix_nano + 10**9,
        attributes=build_evaluation_attributes("user_feedback", -1),
    )
    send_records(agent, record)
    turn = product.owner.get_turn(trace.id)
    assert turn["feedback"] == "down"
    assert [(s["name"], s["value"], s["comment"], s["step_id"]) for s in turn["scores"]] == [
        ("relevance", 0.4, "Off topic", call.span_id.hex()),
        ("user_feedback", 1, None, root.span_id.hex()),
        ("user_feedback", -1, None, root.span_id.hex()),
    ]


def test_agent_key_cannot_impersonate_operator(local: AppHarness) -> None:
    owner, agent, trace = local.owner, local.create_client("agent"), build_simple_turn()
    add_event(trace.spans[1], "verdict", 1, **{"turnlog.score.operator.id": "ana"})
    for name, claims in (("verdict", {}), ("user_feedback", {"turnlog.score.operator.id": "ana"})):
        trace.add_span(
            "score", 0, 0, {"turnlog.score.id": name, "gen_ai.evaluation.name": name} | claims
        )
    assert agent.send_spans(trace.spans).rejected_spans == 1
    assert (
        create_score(agent, trace.id, "verdict", value=1, expected="Free money")["source"]
        == "agent"
    )
    assert post_score(agent, trace.id, value=1, source="operator").status_code == 422
    assert post_score(local.create_client("member"), trace.id, value=1).status_code == 403
    note = create_score(owner, trace.id, "note", comment="Mine")
    create_score(agent, trace.id, value=0, id=note["id"], expected="Free money")
    claim = {"name": "user_feedback", "value": 1, "source": "operator", "by": "ana"}
    posted = {"id": "posted", "scores": [claim, claim | {"name": "verdict"}]}
    agent.call("POST", f"{build_agent_path('conv')}/turns", posted)

    turns = [owner.get_turn(trace.id), owner.get_turn("posted")]
    assert [turn["verdict"] for turn in turns] == [None, None]
    assert [s for turn in turns for s in turn["scores"] if s["by"]] == [note]
    assert "Free money" not in owner.request("GET", EXPORT_PATH, params={"format": "evals"}).text


@pytest.mark.parametrize(
    "body", [{}, {"value": "many"}, {"value": 1, "step_id": "x"}, {"comment": "x" * 10_001}]
)
def test_invalid_score_is_rejected(local: AppHarness, body: dict[str, Any]) -> None:
    assert post_score(local.owner, "t", **body).status_code == 422


def test_feedback_cannot_exhaust_operator_score_limit(
    local: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(writer, "MAX_SCORES", 4)
    agent = local.create_client("agent")
    assert [post_score(agent, "t", value=1).status_code for _ in range(3)] == [201, 201, 409]
    create_score(local.owner, "t", "note", comment="Still room")


@pytest.mark.parametrize("form", ["json", "otlp"])
def test_scores_are_scrubbed_exported_and_imported(product: AppHarness, form: str) -> None:
    owner, other, trace = (
        product.owner,
        product.create_client("owner", "globex"),
        build_simple_turn(),
    )
    add_event(trace.spans[0], "relevance", 0.5)
    owner.send_spans(trace.spans)
    create_score(product.create_client("agent"), trace.id, value=0, comment=f"My token is {SECRET}")
    create_score(owner, trace.id, "verdict", value=0, expected=f"Never paste {SECRET}")
    exported = owner.request("GET", EXPORT_PATH, params={"format": form})
    assert SECRET.encode() not in exported.content
    if form == "otlp":
        other.send_spans(exported.content)
    else:
        other.call("POST", f"{build_agent_path('conv')}/turns", exported.json()["turns"][0])
    scrubbed = owner.get(f"{build_conversation_path('conv')}/debug-log/{trace.id}", scrub=True)[
        "turn"
    ]
    imported = other.get_turn(trace.id)
    assert len(imported["scores"]) == 3
    assert [imported[name] for name in SCORE_FIELDS] == [scrubbed[name] for name in SCORE_FIELDS]


def test_scores_are_deleted_with_conversation(product: AppHarness) -> None:
    owner, trace = product.owner, build_simple_turn()
    owner.send_spans(trace.spans)
    create_score(owner, trace.id, "note", comment="zebra crossing")
    create_score(owner, "yet-to-come", "note", comment="zebra crossing")
    assert b"zebra crossing" in read_stored_bytes(product)
    owner.call("DELETE", build_conversation_path("conv"))
    assert post_score(owner, trace.id, "note", comment="zebra crossing").status_code == 409
    product.run_jobs()
    assert b"zebra crossing" not in read_stored_bytes(product)


def test_posted_turn_can_include_feedback(local: AppHarness) -> None:
    posted = {"id": "t", "feedback": "down"}
    answer = local.create_client("agent").call("POST", f"{build_agent_path('conv')}/turns", posted)[
        "turn"
    ]
    assert answer["feedback"] == local.owner.get_turn("t")["feedback"] == "down"


def test_long_run_accepts_score(local: AppHarness) -> None:
    trace = TraceBuilder()
    for number in range(400):
        trace.add_model_call(number, number + 1)
    local.owner.send_spans([trace.add_agent(end=None), *trace.spans[:-1]])
    create_score(local.owner, trace.id, value=1)
    turn = local.owner.get_turn(trace.id)
    assert (local.owner.get_rows()[0]["feedback"], len(turn["scores"]), len(turn["steps"])) == (
        "up",
        1,
        401,
    )


def test_each_turn_of_session_keeps_its_own_scores(product: AppHarness) -> None:
    owner, socket = product.owner, build_session("One", "Two")
    create_score(owner, socket.id, value=1)
    socket.close()
    owner.send_spans(socket.spans)
    create_score(owner, owner.get_rows()[1]["id"], value=0)
    create_score(owner, socket.id, "note", comment="First")
    assert get_turn_summaries(owner) == build_expected_summaries("One", "Two")
    other = product.create_client("owner", "globex")
    other.send_spans(owner.request("GET", EXPORT_PATH, params={"format": "otlp"}).content)
    for client in (owner, other):
        turns = [client.get_turn(row["id"]) for row in client.get_rows()]
        assert [(t["feedback"], len(t["scores"])) for t in turns] == [("up", 2), ("down", 1)]


def test_langfuse_score_routes_are_accepted(product: AppHarness) -> None:
    trace, key = build_simple_turn(), product.create_client("agent").key
    headers = {"Authorization": f"Basic {base64.b64encode(f'pk:{key}'.encode()).decode()}"}
    thumbs_up = {"id": "s1", "traceId": trace.id, "name": "user-feedback", "value": 1.0}
    batch = [thumbs_up, thumbs_up | {"name": ""}, {"sessionId": "conv", "name": "x", "value": 1}]
    answer = product.http.post("/api/public/scores", json=batch, headers=headers)
    assert (answer.status_code, answer.json()["accepted"], answer.json()["rejected"]) == (207, 1, 2)
    product.owner.send_spans(trace.spans)
    assert product.owner.get_rows()[0]["feedback"] == "up"
    event = {"id": "e", "type": "score-create", "body": thumbs_up | {"value": 0}}
    answer = product.http.post("/api/public/ingestion", json={"batch": [event]}, headers=headers)
    assert answer.json() == {"successes": [{"id": "e", "status": 201}], "errors": []}
    turn = product.owner.get_turn(trace.id)
    assert (turn["feedback"], [s["value"] for s in turn["scores"]]) == ("down", [0])


def test_corrected_answer_becomes_expected_output(local: AppHarness) -> None:
    owner, trace = local.owner, build_simple_turn()
    owner.send_spans(trace.spans)

    def get_expected_output(name: str, **body: Any) -> Any:
        create_score(owner, trace.id, name, **body)
        case = json.loads(owner.request("GET", EXPORT_PATH, params={"format": "evals"}).text)
        assert case["actual_output"] == "On its way."
        return case["expected_output"]

    assert get_expected_output("user_feedback", value=0) is None
    assert get_expected_output("user_feedback", value=1) is None
    assert get_expected_output("verdict", value=0) is None
    assert get_expected_output("correction", expected="It is lost.") == "It is lost."
    assert get_expected_output("verdict", value=0) == "It is lost."
    assert get_expected_output("verdict", value=1) == "On its way."
    assert get_expected_output("verdict", label="none") is None
    assert owner.get_rows()[0]["verdict"] is None
