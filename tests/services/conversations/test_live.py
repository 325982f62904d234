"""Streams, approvals and forks."""

import json
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import Any

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from standardwebhooks import Webhook

from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply
from tests.support.spans import TraceBuilder, build_simple_turn

PATH = build_conversation_path("conv")


def iter_stream_events(
    client: ApiClient, turn_id: str, after: str = ""
) -> Iterator[dict[str, Any]]:
    """Yield the server-sent events of one connection."""
    headers = {"Authorization": f"Bearer {client.key}", "Last-Event-ID": after}
    with client.http.stream(
        "GET", f"{PATH}/debug-log/{turn_id}/stream", headers=headers
    ) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        event: dict[str, Any] = {}
        for line in response.iter_lines():
            name, _, value = line.partition(": ")
            if line:
                event[name] = json.loads(value) if name == "data" else value
            else:
                yield from [event] if "data" in event else []
                event = {}


def request_approval(client: ApiClient, trace: TraceBuilder, **more: Any) -> Any:
    body = {"turn_id": trace.id, "tool": "refund", "input": {"cents": 4999}, **more}
    return client.call("POST", f"{build_agent_path('conv')}/approvals", body)["approval"]


def test_finished_turn_stream_replays_events_and_closes(product: AppHarness) -> None:
    trace = build_simple_turn()
    trace.add_tool_call(result="x" * 300_000)
    product.owner.send_spans(trace.spans)
    model, agent, tool, turn, end = iter_stream_events(product.owner, trace.id)
    assert [agent["data"], model["data"]] == product.owner.get_turn(trace.id)["steps"][:2]
    assert (tool["data"]["abridged"], tool["data"]["output"]) == (True, None)
    assert (turn["data"], end["event"]) == (product.owner.get_rows()[0], "end")
    assert [
        event["event"] for event in iter_stream_events(product.owner, trace.id, agent["id"])
    ] == [
        "step",
        "turn",
        "end",
    ]


def test_randomly_reconnecting_viewers_get_each_event_once(server: AppHarness) -> None:
    trace = TraceBuilder()
    server.owner.send_spans([trace.add_agent(answer=None, end=None)])
    steps = [trace.add_tool_call(f"tool{n}", n, n + 1) for n in range(300)]

    def watch(seed: int) -> list[str]:
        rng, seen, last = random.Random(seed), [], ""
        while True:
            with closing(iter_stream_events(server.owner, trace.id, last)) as stream:
                for event in islice(stream, rng.randint(1, 60)):
                    if event["event"] == "end":
                        return seen
                    last = event["id"]
                    seen += [event["data"]["id"]] if event["event"] == "step" else []

    with ThreadPoolExecutor() as pool:
        viewers = [pool.submit(watch, seed) for seed in range(2)]
        for offset in range(0, 300, 6):
            server.owner.send_spans(steps[offset : offset + 6])
        server.owner.send_spans([trace.add_agent()])
    expected = [trace.root_id.hex(), *(span.span_id.hex() for span in steps), trace.root_id.hex()]
    assert [viewer.result() for viewer in viewers] == [expected, expected]


def test_long_poll_returns_on_change(server: AppHarness) -> None:
    trace, agent = build_simple_turn(), server.create_client("agent")
    agent.send_spans(trace.spans)
    approval = request_approval(agent, trace)
    revision = server.owner.get_conversation()["revision"]
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(agent.get, f"/approvals/{approval['id']}", wait=20)
        change = pool.submit(server.owner.get, f"{PATH}/revision", known=revision, wait=20)
        server.owner.call("POST", f"/approvals/{approval['id']}/decision", {"decision": "approve"})
    assert answer.result()["approval"]["status"] == "approved"
    assert change.result()["revision"] > revision


@pytest.mark.parametrize(
    ("decision", "status", "cents"), [("approve", "ok", 5), ("reject", "rejected", None)]
)
def test_approval_pauses_turn_and_is_excluded_from_latency(
    product: AppHarness, decision: str, status: str, cents: int | None
) -> None:
    owner, agent, trace = product.owner, product.create_client("agent"), TraceBuilder()
    owner.call("PATCH", "/agents/support/settings", {"tools": {"refund": {"price_cents": 5}}})
    product.deployment.store.now = lambda: (trace.start_ns + 200 * 10**6) / 1e9
    agent.send_spans([trace.add_agent(answer=None, end=None)])
    approval = request_approval(agent, trace, call_id="c1")
    assert request_approval(agent, trace, call_id="c1") == approval
    turn = owner.get_turn(trace.id)
    assert turn["status"] == "awaiting_approval"
    assert [(c["tool"], c["input"], c["status"], c["approval_id"]) for c in turn["tool_calls"]] == [
        ("refund", {"cents": 4999}, "pending", approval["id"])
    ]
    assert [
        (a["id"], a["input"]) for a in owner.get("/approvals", status="pending")["approvals"]
    ] == [(approval["id"], {"cents": 4999})]

    product.deployment.store.now = lambda: (trace.start_ns + 60_200 * 10**6) / 1e9
    path = f"/approvals/{approval['id']}/decision"
    assert [
        owner.request("POST", path, json={"decision": d}).status_code for d in (decision, "approve")
    ] == [200, 409]
    agent.send_spans(
        [
            trace.add_tool_call("refund", 100, 60_300, attributes={"gen_ai.tool.call.id": "c1"}),
            trace.add_agent(end=60_500),
        ]
    )
    turn = owner.get_turn(trace.id)
    assert (turn["status"], turn["latency_ms"], turn["tool_ms"], turn["cost_cents"]) == (
        "succeeded",
        500,
        200,
        cents,
    )
    assert [call["status"] for call in turn["tool_calls"]] == [status]
    assert owner.get("/approvals")["approvals"] == []
    assert f"approval.{decision}" in [entry["action"] for entry in owner.get("/audit")["entries"]]


def test_if_required_waits_only_for_gated_tool(product: AppHarness) -> None:
    trace = TraceBuilder()
    assert request_approval(product.owner, trace, if_required=True)["status"] == "approved"
    product.owner.call(
        "PATCH", "/agents/support/settings", {"tools": {"refund": {"requires_approval": True}}}
    )
    assert request_approval(product.owner, trace, if_required=True)["status"] == "pending"
    assert [(row["id"], row["agent_id"], row["status"]) for row in product.owner.get_rows()] == [
        (trace.id, "support", "awaiting_approval")
    ]


def test_undecided_approval_expires(product: AppHarness) -> None:
    trace, owner = build_simple_turn(), product.owner
    owner.send_spans(trace.spans)
    path = f"/approvals/{request_approval(owner, trace)['id']}"
    product.advance_clock(days=1.001)
    assert owner.get(path)["approval"]["status"] == "expired"
    assert (
        owner.request("POST", f"{path}/decision", json={"decision": "approve"}).status_code == 409
    )
    product.run_jobs()
    assert (owner.get_rows()[0]["status"], owner.get_conversation()["pending_approval_count"]) == (
        "succeeded",
        0,
    )


def test_one_of_six_concurrent_decisions_wins(server: AppHarness) -> None:
    path = f"/approvals/{request_approval(server.owner, TraceBuilder())['id']}/decision"
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(
            lambda d: server.owner.request("POST", path, json={"decision": d}),
            ["approve", "reject"] * 3,
        )
    assert sorted(answer.status_code for answer in answers) == [200, *[409] * 5]


def test_fork_runs_message_and_leaves_original_unchanged(
    product: AppHarness, receiver: MockReceiver
) -> None:
    owner, turns = product.owner, [build_simple_turn(minute=n, question=f"q{n}") for n in range(3)]
    owner.send_spans([span for turn in turns for span in turn.spans])
    before = owner.get_rows(), owner.get_conversation()
    secret = owner.call("PATCH", "/agents/support/settings", {"webhook_url": receiver.url})[
        "webhook_secret"
    ]
    assert "webhook_secret" not in owner.get("/agents/support/settings")
    fork = owner.call("POST", f"{PATH}/fork", {"before_turn_id": turns[1].id})["conversation"]
    assert (fork["forked_from"], fork["turn_count"], fork["cost_cents"]) == ("conv", 0, None)

    turn_id = owner.call(
        "POST", f"{build_conversation_path(fork['id'])}/messages", {"text": "again"}
    )["turn_id"]
    (call,) = receiver.calls
    payload = Webhook(secret).verify(call.body, call.headers)
    assert [(m["role"], m["text"]) for m in payload.pop("history")] == [
        ("user", "q0"),
        ("assistant", "On its way."),
    ]
    assert payload == {
        "conversation_id": fork["id"],
        "turn_id": turn_id,
        "text": "again",
        "what_if": True,
        "agent_id": "support",
        "user_id": None,
        "tags": [],
        "metadata": {},
        "replay_id": None,
        "recorded_calls": [],
        "safe_tools": [],
    }
    waiting = owner.get_turn(turn_id, fork["id"])
    assert (waiting["status"], waiting["user_message"], waiting["steps"]) == (
        "running",
        "again",
        [],
    )

    _, trace_hex, parent_hex, _ = call.headers["traceparent"].split("-")
    run = TraceBuilder("conv", 9)
    run.trace_id = bytes.fromhex(trace_hex)
    spans: list[Span] = [run.add_agent("again", "Different.", parent=bytes.fromhex(parent_hex))]
    owner.send_spans(spans)
    transcript = owner.get_all_pages(
        f"{build_conversation_path(fork['id'])}/transcript", "messages", limit=1
    )
    assert [(m["turn_index"], m["text"], m["copied"]) for m in transcript] == [
        (0, "q0", True),
        (0, "On its way.", True),
        (1, "again", False),
        (1, "Different.", False),
    ]
    assert [row["status"] for row in owner.get_rows(fork["id"])] == ["succeeded"]
    assert (owner.get_rows(), owner.get_conversation()) == before
    assert len(owner.get("/agents/support/turns", q="q0")["turns"]) == 1

    second = owner.call("POST", f"{build_conversation_path(fork['id'])}/fork")["conversation"]
    assert len(owner.get(f"{build_conversation_path(second['id'])}/transcript")["messages"]) == 4


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (MockReply(500, b"no thanks"), "500: no thanks"),
        (MockReply(302), "Redirects"),
        (MockReply(None), "dropped"),
    ],
)
def test_webhook_failure_is_reported_and_stores_no_turn(
    local: AppHarness, receiver: MockReceiver, reply: MockReply, words: str
) -> None:
    owner = local.owner
    owner.send_spans(build_simple_turn().spans)
    fork_id = owner.call("POST", f"{PATH}/fork")["conversation"]["id"]

    def send(path: str) -> Any:
        return owner.request("POST", f"{path}/messages", json={"text": "again"}).json()

    assert send(PATH)["status"] == 409
    assert "webhook_url" in send(build_conversation_path(fork_id))["detail"]
    owner.call("PATCH", "/agents/support/settings", {"webhook_url": receiver.url})
    receiver.set_replies(reply)
    problem = send(build_conversation_path(fork_id))
    assert (problem["status"], words in problem["detail"], owner.get_rows(fork_id)) == (
        502,
        True,
        [],
    )
