"""Fails each store call in turn. After the client's retry, the state equals a fault-free run."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

import pytest

from tests.support.client import (
    PROTOBUF_HEADERS,
    ApiClient,
    build_agent_path,
    build_conversation_path,
)
from tests.support.faults import FaultInjector
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver
from tests.support.spans import build_simple_turn, encode_request
from turnlog.errors import Unavailable

PATH = build_conversation_path("conv")
OLD_TURN, NEW_TURN = build_simple_turn(), build_simple_turn(minute=1)
_NONDETERMINISTIC_REGEX = re.compile(
    r"fork_\w+|dlv_\w+|key_\w+|\d{4}-\d\d-\d\dT[\d:.]+Z|'revision': \d+"
)


def prepare_operations(client: ApiClient, receiver: MockReceiver) -> dict[str, Callable[[], Any]]:
    client.send_spans(OLD_TURN.spans + NEW_TURN.spans[:1])
    client.call("PUT", "/destinations/main", {"type": "otlp", "url": receiver.url})
    approval = client.call(
        "POST",
        f"{build_agent_path('conv')}/approvals",
        {"turn_id": OLD_TURN.id, "tool": "refund", "call_id": "c"},
    )["approval"]
    return {
        "ingest": lambda: client.request(
            "POST", "/v1/traces", content=encode_request(NEW_TURN.spans), headers=PROTOBUF_HEADERS
        ),
        "decision": lambda: client.request(
            "POST", f"/approvals/{approval['id']}/decision", json={"decision": "approve"}
        ),
        "fork": lambda: client.request("POST", f"{PATH}/fork"),
        "deletion": lambda: client.request("DELETE", PATH),
        "push": lambda: client.request("POST", f"{build_agent_path('conv')}/execution-trace/push"),
    }


def get_visible_state(client: ApiClient, receiver: MockReceiver) -> str:
    state = [
        client.get("/agents/support/conversations"),
        client.get("/agents/support/turns"),
        client.get("/approvals", status="approved"),
        [
            (delivery["status"], delivery["spans_sent"])
            for delivery in client.get("/deliveries")["deliveries"]
        ],
        sorted(entry["action"] for entry in client.get("/audit")["entries"]),
        sorted({span.span_id for span in receiver.get_spans()}),
    ]
    return _NONDETERMINISTIC_REGEX.sub("…", repr(state))


@pytest.mark.parametrize("lands", [False, True], ids=["refused", "answer lost"])
@pytest.mark.parametrize("operation", ["ingest", "decision", "fork", "deletion", "push"])
def test_retry_recovers_from_any_single_failed_call(
    local: AppHarness, receiver: MockReceiver, operation: str, lands: bool
) -> None:
    fault, states = FaultInjector(local.deployment), set()
    for failing_call in count(1):
        client = local.create_client("owner", f"tenant{failing_call}")
        action = prepare_operations(client, receiver)[operation]
        receiver.calls.clear()
        fault.enable(failing_call, fails_after_effect=lands)
        response = action()
        if response.status_code == 503:
            assert response.headers["retry-after"]
            response = action()
        assert response.is_success or (operation, response.status_code) == ("deletion", 404)
        with suppress(Unavailable):
            local.run_jobs()
        ran_clean = len(fault.disable()) < failing_call
        local.advance_clock(1000)
        local.run_jobs()
        states.add(get_visible_state(client, receiver))
        if ran_clean:
            break
    assert failing_call > 4
    assert len(states) == 1
