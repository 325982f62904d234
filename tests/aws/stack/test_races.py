"""Concurrent function invocations, which moto does not support."""

import json
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from tests.support.client import (
    PROTOBUF_HEADERS,
    ApiClient,
    build_agent_path,
    build_conversation_path,
)
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn, encode_request


def _send_with_retry(client: ApiClient, body: bytes) -> None:
    for _ in range(20):
        response = client.request("POST", "/v1/traces", content=body, headers=PROTOBUF_HEADERS)
        if response.status_code != 503:
            break
    assert response.status_code == 200


def test_concurrent_shuffled_duplicate_batches_store_each_span_once(
    owner: ApiClient, local: AppHarness
) -> None:
    traces = [build_simple_turn(minute=minute) for minute in range(12)]
    for trace in traces:
        trace.add_tool_call()
        trace.add_retrieval([("returns.pdf", 4, 0.91, "30 days")])
    spans = [span for trace in traces for span in trace.spans]

    def send(seed: int) -> None:
        shuffled = random.Random(seed).sample(spans, len(spans))
        for offset in range(0, len(shuffled), 6):
            _send_with_retry(owner, encode_request(shuffled[offset : offset + 6]))

    with ThreadPoolExecutor(8) as senders:
        list(senders.map(send, range(8)))

    local.owner.send_spans(spans)
    assert owner.get_rows() == local.owner.get_rows()
    assert [len(owner.get_turn(trace.id)["steps"]) for trace in traces] == [4] * 12
    totals = owner.get_conversation()
    assert (totals["turn_count"], totals["tokens_used"]) == (12, 12 * 1100)
    listed = owner.get("/agents/support/conversations")["conversations"]
    assert [conversation["id"] for conversation in listed] == ["conv"]


def test_exactly_one_of_six_concurrent_decisions_wins(owner: ApiClient) -> None:
    choices, barrier = ["approve", "reject"] * 3, Barrier(6)

    def decide(path: str, decision: str) -> int:
        barrier.wait()
        return owner.request("POST", f"{path}/decision", json={"decision": decision}).status_code

    # The first round starts six function instances, so later rounds race more closely.
    for minute in range(4):
        asked = {"turn_id": TraceBuilder(minute=minute).id, "tool": "refund"}
        approval = owner.call("POST", f"{build_agent_path('conv')}/approvals", asked)["approval"]
        path = f"/approvals/{approval['id']}"
        with ThreadPoolExecutor(6) as deciders:
            statuses = list(deciders.map(decide, [path] * 6, choices))
        assert sorted(statuses) == [200] + [409] * 5
        expected = {"approve": "approved", "reject": "rejected"}[choices[statuses.index(200)]]
        assert owner.get(path)["approval"]["status"] == expected


def _iter_stream_events(
    client: ApiClient, trace: TraceBuilder, after: str
) -> Iterator[dict[str, str]]:
    path = f"{build_conversation_path('conv')}/debug-log/{trace.id}/stream"
    response = client.request("GET", path, headers={"Last-Event-ID": after} if after else {})
    assert response.status_code == 200
    for block in response.text.split("\n\n"):
        fields = dict(line.split(": ", 1) for line in block.splitlines())
        if "event" in fields:
            yield fields


def test_randomly_dropped_stream_delivers_each_event_once(owner: ApiClient) -> None:
    trace, attributes = TraceBuilder(), {"gen_ai.conversation.id": "conv"}
    for number in range(24):
        trace.add_tool_call(f"tool_{number}", number, number + 1, attributes=attributes)
    trace.add_agent()
    owner.send_spans(trace.spans[:1])

    def watch(seed: int) -> list[str]:
        rng, after, seen = random.Random(seed), "", []
        while True:
            for event in _iter_stream_events(owner, trace, after):
                if rng.random() < 0.25:
                    break  # the connection dropped before this event
                if event["event"] == "end":
                    return seen
                after = event["id"]
                if event["event"] == "step":
                    seen.append(json.loads(event["data"])["id"])

    with ThreadPoolExecutor(2) as viewers:
        watched = viewers.map(watch, range(2))
        for offset in range(1, len(trace.spans), 3):
            time.sleep(0.3)
            owner.send_spans(trace.spans[offset : offset + 3])
        assert list(watched) == [[span.span_id.hex() for span in trace.spans]] * 2
