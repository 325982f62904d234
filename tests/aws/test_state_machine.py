"""The template's state machine, interpreted by moto, running the real task against a model."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

import pytest
from moto.awslambda_simple.models import LambdaSimpleBackend

from tests.aws.support.lambdas import (
    ACCOUNT_ID,
    LambdaHarness,
    build_function_arn,
    run_lambdas_on_moto,
)
from tests.aws.support.model import COMPLETION, SUMMARY
from tests.aws.support.permissions import is_allowed, record_requests
from tests.aws.support.template import get_properties
from tests.support.client import build_conversation_path
from tests.support.judge import AGENT, DEFINITION, EVALUATOR, build_judge_reply
from tests.support.receiver import MockReceiver, MockReply
from tests.support.spans import TraceBuilder, build_simple_turn
from tests.support.waiting import wait_until
from turnlog.services.evaluators import llm_job
from turnlog.services.explain import explanations
from turnlog.storage.aws_clients import get_aws_client


@pytest.fixture
def lambdas(receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch) -> Iterator[LambdaHarness]:
    def invoke(_: Any, name: str, qualifier: Any, body: Any, headers: Any, told: Any) -> bytes:
        try:
            return json.dumps(created.invoke("explain_task", json.loads(body))).encode()
        except Exception as error:
            told["x-amz-function-error"] = "Unhandled"
            failure = {"errorType": type(error).__name__, "errorMessage": str(error)}
            return json.dumps(failure).encode()

    monkeypatch.setenv("TURNLOG_LLM_MODEL", "narrator")
    monkeypatch.setenv("TURNLOG_LLM_BASE_URL", f"{receiver.url}/v1")
    monkeypatch.setattr(LambdaSimpleBackend, "invoke", invoke)
    definition = json.dumps(get_properties("ExplainMachine")["Definition"])
    definition = definition.replace("${Task}", build_function_arn("explain_task"))
    config = {"stepfunctions": {"execute_state_machine": True}, "lambda": {"use_docker": False}}
    with run_lambdas_on_moto(**config) as created:
        get_aws_client("stepfunctions").create_state_machine(
            name="explain",
            definition=re.sub(r'("IntervalSeconds"|"BackoffRate"): \d+', r"\1: 1", definition),
            roleArn=f"arn:aws:iam::{ACCOUNT_ID}:role/explain",
        )
        yield created


def _run_explanation(lambdas: LambdaHarness) -> tuple[Any, str, str]:
    """Return the explanation, the execution's status and its history."""
    trace = TraceBuilder()
    trace.add_tool_call(arguments={"pet": "otter"}, error="timed out")
    trace.add_agent(question="Where is my otter?", answer=None, error="timed out")
    lambdas.owner.send_spans(trace.spans)
    path = f"{build_conversation_path('conv')}/debug-log/{trace.id}/explanation"
    assert lambdas.owner.request("POST", path).status_code == 202
    status, history = _wait_for_execution()
    return lambdas.owner.get(path)["explanation"], status, history


def _wait_for_execution() -> tuple[str, str]:
    """Return the status and the history of the only execution."""
    states = get_aws_client("stepfunctions")

    def get_finished_execution() -> Any:
        machine = os.environ["TURNLOG_EXPLAIN_MACHINE"]
        (execution,) = states.list_executions(stateMachineArn=machine)["executions"]
        return execution if execution["status"] != "RUNNING" else None

    execution = wait_until(get_finished_execution)
    history = states.get_execution_history(executionArn=execution["executionArn"])["events"]
    return execution["status"], repr(history)


def test_throttled_llm_call_is_retried(lambdas: LambdaHarness, receiver: MockReceiver) -> None:
    receiver.set_replies(MockReply(429), COMPLETION)
    explanation, status, history = _run_explanation(lambdas)
    assert (explanation["source"], explanation["summary"]) == ("model", SUMMARY)
    assert (status, len(receiver.calls)) == ("SUCCEEDED", 2)
    assert "otter" not in history
    assert SUMMARY not in history


def test_retries_stop_after_third_throttling(
    lambdas: LambdaHarness, receiver: MockReceiver
) -> None:
    receiver.set_replies(MockReply(429))
    explanation, status, _ = _run_explanation(lambdas)
    assert (explanation["status"], explanation["source"]) == ("ready", "rules")
    assert (status, len(receiver.calls)) == ("SUCCEEDED", 3)


def test_exception_is_caught_and_message_is_not_in_history(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    def raise_with_trace(settings: Any, instructions: str, trace: str) -> str:
        raise ValueError(trace)

    monkeypatch.setattr(explanations, "generate_completion", raise_with_trace)
    explanation, status, history = _run_explanation(lambdas)
    assert (explanation["status"], explanation["source"], status) == ("ready", "rules", "FAILED")
    assert "ValueError" in history
    assert "otter" not in history


def _grade_live_turn(lambdas: LambdaHarness) -> tuple[list[Any], str, str]:
    """Return the turn's scores, the execution's status and its history."""
    lambdas.owner.call("PUT", EVALUATOR, DEFINITION)
    trace = build_simple_turn(question="Where is my otter?")
    lambdas.owner.send_spans(trace.spans)
    lambdas.invoke_indexer()
    lambdas.invoke("schedule", {})
    status, history = _wait_for_execution()
    return lambdas.owner.get_turn(trace.id)["scores"], status, history


def test_evaluator_grades_live_turn(lambdas: LambdaHarness, receiver: MockReceiver) -> None:
    requests = record_requests(lambdas)
    receiver.set_replies(build_judge_reply(reason="The otter was found."))
    (score,), status, history = _grade_live_turn(lambdas)
    assert (score["value"], status, len(receiver.calls)) == (0.75, "SUCCEEDED", 1)
    assert "otter" not in history
    lambdas.invoke_indexer()
    assert lambdas.owner.get(f"{AGENT}/turns")["turns"][0]["score_values"] == {"helpful": 0.75}
    assert lambdas.owner.get(EVALUATOR)["evaluator"]["pending"] == 0
    lambdas.owner.call("POST", f"{EVALUATOR}/runs", {})
    lambdas.owner.call("DELETE", EVALUATOR)
    assert lambdas.drain_queue("TURNLOG_INDEX_QUEUE", "index_worker") == []
    assert [request for request in requests if not is_allowed(request)] == []


def test_failed_execution_keeps_turn_pending(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    def raise_with_trace(settings: Any, instructions: str, trace: str) -> str:
        raise ValueError(trace)

    monkeypatch.setattr(llm_job, "generate_completion", raise_with_trace)
    scores, status, history = _grade_live_turn(lambdas)
    assert (scores, status, "otter" in history) == ([], "FAILED", False)
    assert lambdas.owner.get(EVALUATOR)["evaluator"]["pending"] == 1


def test_evaluator_trial_runs_in_state_machine(
    lambdas: LambdaHarness, receiver: MockReceiver
) -> None:
    requests = record_requests(lambdas)
    receiver.set_replies(build_judge_reply())
    lambdas.owner.send_spans(build_simple_turn().spans)
    lambdas.invoke_indexer()
    trial = lambdas.owner.call("POST", f"{AGENT}/evaluator-trials", DEFINITION)["trial"]
    assert _wait_for_execution()[0] == "SUCCEEDED"
    trial = lambdas.owner.get(f"{AGENT}/evaluator-trials/{trial['id']}")["trial"]
    assert (trial["status"], trial["results"][0]["value"]) == ("done", 0.75)
    assert [request for request in requests if not is_allowed(request)] == []
