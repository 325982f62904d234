import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.support.waiting import wait_until
from turnlog.recorder import Decision, Hit, Recorder

CONVERSATION_ID = "a/b c"


def wait_for_pending_approval(server) -> Any:
    [approval] = wait_until(lambda: server.owner.get("/approvals")["approvals"])
    return approval


def decide_approval(server, decision: str) -> None:
    body = {"decision": decision, "reason": "Because."}
    server.owner.call(
        "POST", f"/approvals/{wait_for_pending_approval(server)['id']}/decision", body
    )


def get_only_turn(server) -> Any:
    [row] = server.owner.get_rows(CONVERSATION_ID)
    return server.owner.get_turn(row["id"], CONVERSATION_ID)


def request_refund(recorder: Recorder, **options: Any) -> Decision:
    with recorder.turn(CONVERSATION_ID, "Refund me"), recorder.tool("refund", {"usd": 9}) as call:
        call.cost_cents = 3
        return call.ask_approval(**options)


def request_refund_async(recorder: Recorder) -> Decision:
    async def run() -> Decision:
        async with (
            recorder.turn(CONVERSATION_ID, "Refund me"),
            recorder.tool("refund", {"usd": 9}) as call,
        ):
            call.cost_cents = 3
            return await call.ask_approval_async()

    return asyncio.run(run())


@pytest.mark.parametrize("agent", [request_refund, request_refund_async])
@pytest.mark.parametrize(
    ("choice", "decided", "call_status", "cents"),
    [("approve", "approved", "ok", 3), ("reject", "rejected", "rejected", None)],
)
def test_run_pauses_until_person_decides(
    server,
    recorder: Recorder,
    agent: Callable[[Recorder], Decision],
    choice: str,
    decided: Any,
    call_status: str,
    cents: float | None,
) -> None:
    with ThreadPoolExecutor() as threads:
        run = threads.submit(agent, recorder)
        approval_request, paused = wait_for_pending_approval(server), get_only_turn(server)
        decide_approval(server, choice)
        assert run.result() == Decision(decided, "Because.")
    assert (approval_request["tool"], approval_request["input"]) == ("refund", {"usd": 9})
    assert (paused["status"], paused["user_message"]) == ("awaiting_approval", "Refund me")
    turn = get_only_turn(server)
    assert (turn["status"], turn["tool_error_count"], turn["cost_cents"]) == ("succeeded", 0, cents)
    assert [(c["status"], c["approval_id"]) for c in turn["tool_calls"]] == [
        (call_status, approval_request["id"])
    ]


def test_if_required_waits_only_for_gated_tool(server, recorder: Recorder) -> None:
    assert request_refund(recorder, if_required=True) == Decision("approved")
    gate = {"tools": {"refund": {"requires_approval": True, "price_cents": 5}}}
    server.owner.call("PATCH", "/agents/support/settings", gate)
    assert request_refund(recorder, if_required=True, timeout=0.05).status == "unavailable"
    assert [row["cost_cents"] for row in server.owner.get_rows(CONVERSATION_ID)] == [3, 0]


def test_approval_outside_turn_is_unavailable(recorder: Recorder) -> None:
    assert recorder.ask_approval("refund", if_required=True).status == "unavailable"


def test_hits_and_approvals_join_another_instrumentations_trace(server, recorder: Recorder) -> None:
    headers = {"Authorization": f"Bearer {server.create_client('agent').key}"}
    provider = TracerProvider(shutdown_on_exit=False)
    exporter = OTLPSpanExporter(f"{server.url}/v1/traces", headers=headers)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    span = provider.get_tracer("framework").start_as_current_span
    attributes = {"session.id": CONVERSATION_ID}
    with (
        ThreadPoolExecutor() as threads,
        span("agent", attributes={"openinference.span.kind": "AGENT", **attributes}),
        span("tool", attributes={"tool.name": "refund", **attributes}),
    ):
        with recorder.retrieval("refunds") as search:
            search.hits = [Hit("In full.", "refunds.md")]
        threads.submit(decide_approval, server, "approve")
        assert recorder.ask_approval("refund", {"usd": 9})
    provider.shutdown()

    turn = get_only_turn(server)
    assert turn["status"] == "succeeded"
    assert [hit["documentName"] for hit in turn["retrievals"]] == ["refunds.md"]
    [call] = turn["tool_calls"]
    nested_kinds = [step["kind"] for step in turn["steps"] if step["parent_id"] == call["step_id"]]
    assert nested_kinds == ["retrieval", "approval"]
