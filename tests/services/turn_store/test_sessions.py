"""A trace with several exchanges yields one turn for each."""

import random
from collections import Counter
from typing import Any

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.receiver import decode_spans
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder, build_message
from turnlog.services.backfill.scheduler import start_after_upgrade
from turnlog.services.turn_store import sessions
from turnlog.traces.analysis.span_summary import RULES_VERSION

WEBSOCKET_ATTRIBUTES = {"url.scheme": "wss", "session.id": "conv", "user.id": "u1"}


class WebSocketSession(TraceBuilder):
    """A chat over a WebSocket, with ten seconds between the user's messages."""

    def __init__(self, conversation: str | None = "conv") -> None:
        super().__init__(conversation)
        self.count = 0

    def add_receive_span(self) -> float:
        start, self.count = (self.count + 1) * 10_000, self.count + 1
        self.add_span("HTTP /ws websocket receive", start - 7000, start - 1)
        return start

    def add_agent_run(
        self, start: float, question: str, name: str = "helper", **options: Any
    ) -> Span:
        attributes = {"gen_ai.agent.name": name}
        run = self.add_agent(
            question,
            f"Re: {question}",
            start + 800,
            attributes,
            start=start,
            parent=self.root_id,
            **options,
        )
        self.add_model_call(start + 10, start + 300, (100, 10), parent=run)
        return run

    def add_exchange(self, question: str) -> None:
        start = self.add_receive_span()
        tool = self.add_tool_call(
            start=start + 300, end=start + 700, parent=self.add_agent_run(start, question)
        )
        subagent = self.add_agent(
            "Look it up", "Found", start + 600, start=start + 310, parent=tool
        )
        self.add_model_call(start + 320, start + 500, (20, 2), parent=subagent)
        self.add_span("HTTP /ws websocket send", start + 750, start + 751)

    def close(self, attributes: Any = WEBSOCKET_ATTRIBUTES) -> Span:
        end = (self.count + 1) * 10_000
        return self.add_span(
            "HTTP /ws", 0, end, attributes, parent=b"", span_id=self.root_id, kind=2
        )


def build_session(*questions: str, conversation: str | None = "conv") -> WebSocketSession:
    session = WebSocketSession(conversation)
    for question in questions:
        session.add_exchange(question)
    return session


def get_turn_summaries(client: ApiClient) -> list[tuple[Any, ...]]:
    turns = [client.get_turn(row["id"]) for row in client.get_rows()]
    fields = ("user_message", "assistant_response", "tokens_used", "latency_ms", "status")
    return [tuple(turn[name] for name in fields) for turn in turns]


def build_expected_summaries(*questions: str) -> list[tuple[Any, ...]]:
    return [(question, f"Re: {question}", 132, 800, "succeeded") for question in questions]


def test_each_exchange_is_a_turn_as_soon_as_it_ends(product: AppHarness) -> None:
    owner, session, questions = product.owner, WebSocketSession(), ("One", "Two", "Two", "Four")
    for count, question in enumerate(questions, 1):
        before = len(session.spans)
        session.add_exchange(question)
        for span in sorted(session.spans[before:], key=lambda span: span.end_time_unix_nano):
            owner.send_spans([span])
        assert get_turn_summaries(owner) == build_expected_summaries(*questions[:count])
    turn_ids = [row["id"] for row in owner.get_rows()]
    owner.send_spans([session.close()])

    assert get_turn_summaries(owner) == build_expected_summaries(*questions)
    assert [row["id"] for row in owner.get_rows()] == turn_ids
    assert turn_ids[0] == session.id
    assert (owner.get_conversation()["tokens_used"], owner.get_conversation()["user_id"]) == (
        528,
        "u1",
    )
    export = f"{build_agent_path('conv')}/execution-trace/export?format=otlp&scrub=false"
    exported = decode_spans(owner.request("GET", export).content)
    assert Counter(map(Span.SerializeToString, exported)) == Counter(
        map(Span.SerializeToString, session.spans)
    )


@pytest.mark.parametrize("seed", range(25))
def test_turns_do_not_depend_on_order_of_arrival(local: AppHarness, seed: int) -> None:
    rng, questions = random.Random(seed), ("One", "Two", "Three", "Four", "Five")
    session = build_session(*questions, conversation=rng.choice(["conv", None]))
    session.close()
    reference = local.create_client("owner", "other")
    reference.send_spans(session.spans)
    spans = session.spans + rng.sample(session.spans, 10)
    rng.shuffle(spans)
    while spans:
        local.owner.send_spans([spans.pop() for _ in range(min(len(spans), rng.randint(1, 6)))])

    assert get_turn_summaries(local.owner) == build_expected_summaries(*questions)
    assert local.owner.get_rows() == reference.get_rows()
    listed = local.owner.get("/agents/support/conversations")["conversations"]
    assert [(item["id"], item["tokens_used"]) for item in listed] == [("conv", 660)]


def test_session_larger_than_one_transaction_moves_to_last_conversation_id(
    product: AppHarness,
) -> None:
    questions = [f"Question {number}" for number in range(25)]
    session = build_session(*questions, conversation=None)
    product.owner.send_spans(session.spans)
    assert len(product.owner.get_rows(session.id)) == 25
    product.owner.send_spans([session.close()])
    assert [row["user_message"] for row in product.owner.get_rows()] == questions


def test_retry_and_second_agent_stay_inside_their_turn(local: AppHarness) -> None:
    session = WebSocketSession()
    start = session.add_receive_span()
    session.add_agent_run(start, "One", error="overloaded")
    session.add_agent_run(start + 2000, "One")
    start = session.add_receive_span()
    session.add_agent_run(start, "Two", name="router")
    session.add_agent_run(start + 900, "Answer this: Two")
    local.owner.send_spans([*session.spans, session.close()])
    rows = local.owner.get_rows()
    assert [(r["user_message"], r["tokens_used"], r["status"]) for r in rows] == [
        ("One", 220, "succeeded"),
        ("Two", 220, "succeeded"),
    ]


def test_model_calls_without_agent_span_are_split_at_each_message(local: AppHarness) -> None:
    session = WebSocketSession()
    for question in ("One", "Two"):
        start = session.add_receive_span()
        for offset, prompt in ((0, question), (400, "Now check it")):
            message_attributes = {"gen_ai.input.messages": [build_message("user", prompt)]}
            session.add_model_call(
                start + offset, start + offset + 300, (10, 1), attributes=message_attributes
            )
    local.owner.send_spans([*session.spans, session.close()])
    assert [(r["user_message"], r["tokens_used"]) for r in local.owner.get_rows()] == [
        ("One", 22),
        ("Two", 22),
    ]


@pytest.mark.parametrize(("root", "turns"), [({}, 2), ({"http.request.method": "POST"}, 1)])
def test_separated_runs_are_distinct_turns_unless_in_one_request(
    local: AppHarness, root: Any, turns: int
) -> None:
    session = WebSocketSession()
    session.add_agent_run(100, "One"), session.add_agent_run(5000, "Two")
    local.owner.send_spans(session.spans)
    linked = [row["id"] for row in local.owner.get_rows()]
    local.owner.send_spans([session.close(root)])

    assert (len(local.owner.get_rows()), local.owner.get_conversation()["tokens_used"]) == (
        turns,
        220,
    )
    assert len({local.owner.get_turn(turn_id)["id"] for turn_id in linked}) == turns


def test_approval_pauses_current_exchange(local: AppHarness) -> None:
    session = build_session("One", "Two")
    local.owner.send_spans(session.spans)
    asked = {"turn_id": session.id, "tool": "refund"}
    local.owner.call("POST", f"{build_agent_path('conv')}/approvals", asked)
    assert [row["status"] for row in local.owner.get_rows()] == ["succeeded", "awaiting_approval"]


def test_deleting_conversation_erases_session(product: AppHarness) -> None:
    session = build_session("First zebra", "Second zebra", "Third zebra")
    for span in reversed(session.spans):
        product.owner.send_spans([span])
    product.owner.call("DELETE", build_conversation_path("conv"))
    assert product.owner.send_spans([session.close()]).rejected_spans == 1
    assert b"zebra" not in read_stored_bytes(product)


def test_session_stored_as_one_turn_is_split_by_backfill(
    local: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    session = build_session("One", "Two")
    with monkeypatch.context() as older:
        older.setattr(sessions, "is_session_candidate", lambda steps: False)
        for module in ("writer", "reader", "conversation_writer"):
            older.setattr(f"turnlog.services.turn_store.{module}.RULES_VERSION", RULES_VERSION - 1)
        local.owner.send_spans([*session.spans, session.close()])
    assert len(local.owner.get_rows()) == 1

    start_after_upgrade(local.deployment)
    local.run_jobs()
    assert get_turn_summaries(local.owner) == build_expected_summaries("One", "Two")
    assert local.owner.get_turn(session.id)["user_message"] == "One"
