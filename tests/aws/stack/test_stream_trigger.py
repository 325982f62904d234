"""The deployed schedule function can read the state of the indexer's trigger."""

import base64

import boto3

from scripts.sam import STACK_NAME
from tests.aws.support.deployed import DeployedStack


def test_disabled_trigger_emits_fault_metric(stack: DeployedStack) -> None:
    functions = boto3.client("lambda")
    resources = boto3.client("cloudformation").describe_stack_resources(StackName=STACK_NAME)
    ids = {r["LogicalResourceId"]: r["PhysicalResourceId"] for r in resources["StackResources"]}

    def invoke_schedule() -> str:
        response = functions.invoke(FunctionName=ids["ScheduleFunction"], LogType="Tail")
        assert "FunctionError" not in response, response["Payload"].read()
        return base64.b64decode(response["LogResult"]).decode()

    assert "StreamTriggerFaults" not in invoke_schedule()
    functions.update_event_source_mapping(UUID=ids["ChangedRows"], Enabled=False)
    try:
        assert "StreamTriggerFaults" in invoke_schedule()
    finally:
        functions.update_event_source_mapping(UUID=ids["ChangedRows"], Enabled=True)
