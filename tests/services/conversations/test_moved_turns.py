"""A turn whose conversation id arrives last stays reachable under its provisional id."""

import asyncio
import json
from contextlib import nullcontext

import pytest

from tests.support.client import build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn


def test_provisional_id_resolves_to_conversation(product: AppHarness) -> None:
    owner, trace = product.owner, TraceBuilder(minute=1)
    owner.send_spans([*build_simple_turn().spans, trace.add_model_call()])
    provisional_path = build_conversation_path(trace.id)
    revision = owner.get(f"{provisional_path}/revision")["revision"]
    owner.send_spans([trace.add_agent()])

    assert owner.get_conversation(trace.id) == owner.get_conversation()
    assert owner.get_rows(trace.id) == owner.get_rows()
    assert owner.get_turn(trace.id, trace.id) == owner.get_turn(trace.id)
    assert owner.get(f"{provisional_path}/revision")["revision"] != revision
    assert owner.call("POST", f"{provisional_path}/debug-log/{trace.id}/explanation")
    stream = owner.request("GET", f"{provisional_path}/debug-log/{trace.id}/stream").text
    assert '"conversation_id":"conv"' in stream
    assert "event: end" in stream
    assert owner.get(f"{build_agent_path(trace.id)}/execution-trace/export")


def test_provisional_id_cannot_modify_conversation(product: AppHarness) -> None:
    owner, trace = product.owner, TraceBuilder()
    owner.send_spans([trace.add_model_call()])
    owner.send_spans([trace.add_agent()])
    provisional_path = build_conversation_path(trace.id)

    assert owner.request("DELETE", provisional_path).status_code == 404
    assert (
        product.create_client("owner", "globex").request("GET", provisional_path).status_code == 404
    )
    owner.call("DELETE", build_conversation_path("conv"))
    assert owner.request("GET", provisional_path).status_code == 404


@pytest.mark.parametrize("end", [None, 800])
def test_open_stream_reports_new_conversation_id(server: AppHarness, end: int | None) -> None:
    owner, trace = server.owner, TraceBuilder()
    owner.send_spans([trace.add_model_call()])
    path = f"{build_conversation_path(trace.id)}/debug-log/{trace.id}/stream"
    with server.http.stream("GET", path, headers={"Authorization": f"Bearer {owner.key}"}) as sse:
        events = (json.loads(line[5:]) for line in sse.iter_lines() if line.startswith("data:"))
        conversation_ids = (
            event["conversation_id"] for event in events if "conversation_id" in event
        )
        assert next(conversation_ids) == trace.id
        owner.send_spans([trace.add_agent(end=end)])
        assert next(conversation_ids) == "conv"


def test_long_poll_follows_turn_that_moves_while_waiting(local: AppHarness, monkeypatch) -> None:
    owner, trace = local.owner, TraceBuilder()
    owner.send_spans([trace.add_model_call()])
    path = f"{build_conversation_path(trace.id)}/revision"
    revision = owner.get(path)["revision"]
    pending_spans = [trace.add_agent()]

    async def move_turn(timeout_seconds):
        if pending_spans:
            await asyncio.to_thread(owner.send_spans, [pending_spans.pop()])

    monkeypatch.setattr(local.deployment.changes, "watch", lambda *_: nullcontext(move_turn))
    response = owner.get(path, known=revision, wait=1)
    assert not pending_spans
    assert response == owner.get(f"{build_conversation_path('conv')}/revision")


def test_existing_conversation_takes_precedence_over_moved_turn(local: AppHarness) -> None:
    owner, trace = local.owner, TraceBuilder()
    owner.send_spans([trace.add_model_call()])
    owner.send_spans([trace.add_agent(), *build_simple_turn(trace.id, minute=1).spans])
    assert owner.get_conversation(trace.id)["id"] == trace.id
    assert owner.get_turn(trace.id, trace.id) == owner.get_turn(trace.id)
