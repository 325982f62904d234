"""The state machine, the queues and the schedule."""

import json
from typing import Any

import boto3
import httpx

from scripts.sam import STACK_NAME
from tests.aws.support.deployed import DeployedStack
from tests.aws.support.model import SUMMARY
from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.receiver import MockReceiver
from tests.support.spans import TraceBuilder, build_simple_turn
from tests.support.waiting import wait_until
from turnlog.storage.aws_clients import get_aws_client


def _wait_for_completion(client: ApiClient, path: str, name: str) -> Any:
    def get_completed() -> Any:
        result = client.get(path)[name]
        return result["status"] != "pending" and result

    return wait_until(get_completed)


def test_failed_turn_is_explained_through_state_machine(
    stack: DeployedStack, owner: ApiClient, tenant: str
) -> None:
    trace = TraceBuilder()
    trace.add_tool_call("fetch_parcel", arguments={"password": "otter-4Lq9z"}, error="timed out")
    trace.add_agent(answer=None, error="timed out")
    owner.send_spans(trace.spans)
    path = f"{build_conversation_path('conv')}/debug-log/{trace.id}/explanation"
    assert owner.request("POST", path).status_code == 202

    explanation = _wait_for_completion(owner, path, "explanation")
    assert (explanation["source"], explanation["summary"]) == ("model", SUMMARY), explanation
    (prompt,) = (call.body for call in stack.model.calls if b"fetch_parcel" in call.body)
    assert b"otter-4Lq9z" not in prompt

    states = get_aws_client("stepfunctions")
    (machine,) = states.list_state_machines()["stateMachines"]
    executions = states.list_executions(stateMachineArn=machine["stateMachineArn"])["executions"]
    inputs = [
        states.describe_execution(executionArn=e["executionArn"])["input"] for e in executions
    ]
    job = {"tenant": tenant, "kind": "explain", "subject": trace.id}
    assert {"job": job} in map(json.loads, inputs)


def test_push_reaches_archive(owner: ApiClient) -> None:
    owner.send_spans(build_simple_turn().spans)
    owner.call("PUT", "/destinations/kept", {"type": "archive"})
    pushed = owner.call("POST", f"{build_agent_path('conv')}/execution-trace/push")["delivery"]
    delivery = _wait_for_completion(owner, f"/deliveries/{pushed['id']}", "delivery")
    assert (delivery["status"], delivery["spans_sent"]) == ("delivered", 2)


def test_export_function_completes_download_asynchronously(
    stack: DeployedStack, owner: ApiClient
) -> None:
    """Only the first attempt's timeout is shortened; invocation and policies are unmodified."""
    functions = boto3.client("lambda")  # waits while the emulator stops the old processes
    result = get_aws_client("cloudformation").describe_stack_resource(
        StackName=STACK_NAME, LogicalResourceId="ExportFunction"
    )
    name = result["StackResourceDetail"]["PhysicalResourceId"]
    configuration = functions.get_function_configuration(FunctionName=name)["Environment"]
    short_timeout = {
        "Variables": configuration["Variables"] | {"TURNLOG_EXPORT_FIRST_TRY_SECONDS": "0"}
    }
    trace = build_simple_turn()
    owner.send_spans(trace.spans)

    functions.update_function_configuration(FunctionName=name, Environment=short_timeout)
    try:
        response = owner.request("GET", f"{build_agent_path('conv')}/execution-trace/export")
    finally:
        functions.update_function_configuration(FunctionName=name, Environment=configuration)
    assert "download" in httpx.URL(response.history[-1].url).params
    assert [turn["id"] for turn in response.json()["turns"]] == [trace.id]


def test_schedule_delivers_turn(owner: ApiClient, receiver: MockReceiver) -> None:
    destination = {"type": "otlp", "url": f"{receiver.url}/v1/traces", "scheduled": True}
    owner.call("PUT", "/destinations/monitor", destination | {"headers": {"x-team": "blue"}})
    trace = build_simple_turn()
    owner.send_spans(trace.spans)

    # the stream's batching window plus the schedule's interval
    arrived = wait_until(receiver.get_spans, 200)
    assert {span.span_id for span in arrived} == {span.span_id for span in trace.spans}
    assert receiver.calls[0].headers["x-team"] == "blue"
