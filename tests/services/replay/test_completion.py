"""A case is evaluated when its run ends, which may be after the first root span ends."""

import json
import threading
from collections.abc import Callable
from typing import Any

import pytest

from tests.support.client import build_agent_path
from tests.support.incidents import send_traces
from tests.support.policy_agent import (
    QUESTION,
    REPLAYS_PATH,
    PolicyAgent,
    build_policy_turn,
    wait_for_replay,
)
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply, ReceivedRequest
from tests.support.spans import TraceBuilder, build_message
from tests.support.waiting import wait_until

CHECKS = {"contains": ["14 days"], "not_calls": ["issue_refund"]}
Part = Callable[[TraceBuilder, bytes], object]


def add_request_span(trace: TraceBuilder, root_options: bytes) -> None:
    trace.add_span(
        "POST /turnlog", -5, -1, {"http.request.method": "POST"}, parent=root_options, kind=2
    )


def add_first_steps(trace: TraceBuilder, root_options: bytes) -> None:
    add_request_span(trace, root_options)
    trace.add_model_call(0, 50)


def add_model_call(trace: TraceBuilder, root_options: bytes) -> None:
    output_attributes = {"gen_ai.output.messages": [build_message("assistant", "returns")]}
    trace.add_model_call(-50, -1, attributes=output_attributes, parent=root_options)


def run_in_two_parts(
    server: AppHarness,
    agent: PolicyAgent,
    first: Part,
    second_part: Part,
    delay_seconds: float,
    **body: Any,
) -> Any:
    requests: list[ReceivedRequest] = []
    agent.run = lambda message, call: requests.append(call)
    body = body or {"cases": [{"input": QUESTION, "checks": CHECKS}]}
    replay_id = server.owner.call("POST", REPLAYS_PATH, body | {"allow_unguarded_tools": True})[
        "replay"
    ]["id"]
    trace, root_options = agent.create_trace(wait_until(lambda: requests)[0])
    first(trace, root_options["parent"])
    agent.send_trace(trace)
    server.advance_clock(delay_seconds)
    threading.Event().wait(1.2)  # longer than the job's poll interval
    trace.spans = []
    second_part(trace, root_options["parent"])
    server.owner.send_spans(trace.spans, "billing")
    return wait_for_replay(server.owner, replay_id)["cases"][0]


@pytest.mark.parametrize(
    ("first", "pause"), [(add_request_span, 70), (add_first_steps, 70), (add_model_call, 0)]
)
def test_early_root_span_does_not_complete_case(
    server: AppHarness, receiver: MockReceiver, first: Part, pause: float
) -> None:
    def run(trace: TraceBuilder, root_options: bytes) -> None:
        trace.add_tool_call("issue_refund")
        build_policy_turn(trace, is_fixed=True, parent=root_options, span_id=trace.root_id)

    case = run_in_two_parts(server, PolicyAgent(server, receiver), first, run, pause)
    assert [check["passed"] for check in case["checks"]] == [True, False]


def test_request_without_agent_run_does_not_pass(local_agent: PolicyAgent) -> None:
    def run(message: Any, call: ReceivedRequest) -> None:
        trace, root_options = local_agent.create_trace(call)
        add_request_span(trace, root_options["parent"])
        local_agent.send_trace(trace)

    local_agent.run = run
    (case,) = local_agent.run_replay(cases=[{"input": QUESTION}], timeout_seconds=0.3)["cases"]
    assert (case["status"], "0.3 seconds" in case["error"]) == ("failed", True)


def test_saved_case_waits_for_each_service_of_original(
    server: AppHarness, receiver: MockReceiver
) -> None:
    original = build_policy_turn(TraceBuilder(), is_fixed=False)
    send_traces(server.owner, [original])
    server.owner.send_spans([original.add_tool_call("issue_refund")], "billing")
    case = json.loads(server.owner.request("GET", "/agents/support/turns/cases").text)
    del case["additional_metadata"]["turn_id"]  # simulates a server without the original turn

    def run(trace: TraceBuilder, root_options: bytes) -> None:
        build_policy_turn(trace, is_fixed=True, parent=root_options, span_id=trace.root_id)

    def refund(trace: TraceBuilder, root_options: bytes) -> None:
        trace.add_tool_call("issue_refund")

    agent, cases = PolicyAgent(server, receiver), [case | {"checks": CHECKS}]
    result = run_in_two_parts(server, agent, run, refund, 0, cases=cases)
    assert [check["passed"] for check in result["checks"]] == [True, False]


@pytest.mark.parametrize(
    ("conversation", "turn_id"),
    [(None, "asked"), (None, "turn_1"), (None, None), ("conv_own", "asked")],
)
def test_posted_turn_is_matched_by_fork_or_turn_id(
    product: AppHarness, agent: PolicyAgent, conversation: str | None, turn_id: str | None
) -> None:
    key, statuses = product.create_client("agent"), []

    def run(message: Any, call: ReceivedRequest) -> MockReply:
        turn = {"id": message["turn_id"] if turn_id == "asked" else turn_id}
        turn |= {"user_message": message["text"], "assistant_response": "14 days."}
        path = f"{build_agent_path(conversation or message['conversation_id'])}/turns"
        for _ in range(2 if turn_id and not conversation else 1):
            statuses.append(key.request("POST", path, json=turn).status_code)
        return MockReply(202)

    agent.run = run
    cases = [{"input": QUESTION, "checks": CHECKS}]
    (case,) = agent.run_replay(cases=cases, timeout_seconds=5)["cases"]

    assert (case["status"], statuses) == ("passed", [201, 200][: len(statuses)])
    assert len(product.owner.get_rows(case["conversation_id"])) == 1
    assert product.owner.get("/agents/support/turns")["turns"] == []
