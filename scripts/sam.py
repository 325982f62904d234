"""`sam build`, and `sam deploy` onto the emulator."""

import json
import os
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import boto3
import yaml

from scripts.emulator import Emulator
from scripts.tools import ROOT, get_tool_bin

STACK_NAME = "turnlog"

_PARAMETERS = {
    # The emulator cannot include the route in its cache key, and then rejects every call.
    "AuthorizerCacheSeconds": "0",
    # Its user pools name the real Cognito as their issuer.
    "SignIn": "keys-only",
    "AllowedPrivateHosts": "127.0.0.1,localhost",
}
# The emulator checks an IAM action named after the API call, where AWS checks another.
_EMULATOR_ACTIONS = {
    "bedrock:InvokeModel": "bedrock:Converse",
    "lambda:GetEventSourceMapping": "lambda:ListEventSourceMappings",
    "sqs:SendMessage": "sqs:SendMessageBatch",
}
# Fixed, so that events/env.json can name them.
_RESOURCE_NAMES = {
    "Table": {"TableName": "turnlog"},
    "Bucket": {"BucketName": "turnlog-files"},
    "EncryptionSecret": {"Name": "turnlog-encryption"},
    "FingerprintSecret": {"Name": "turnlog-fingerprints"},
    "PushQueue": {"QueueName": "turnlog-push"},
    "HousekeepingQueue": {"QueueName": "turnlog-housekeeping"},
    "ReplayQueue": {"QueueName": "turnlog-replay"},
    "IndexQueue": {"QueueName": "turnlog-index"},
    "FailedBatches": {"BucketName": "turnlog-failed-batches"},
    "ExplainMachine": {"Name": "turnlog-explain"},
}


def build(home: Path) -> None:
    """Build for this machine's architecture, because the emulator runs the functions here."""
    build_directory = home / "build"
    environment = os.environ | {"LAYER_PLATFORM": "", "AWS_EC2_METADATA_DISABLED": "true"}
    _run_sam(
        environment,
        "build",
        "--build-dir",
        str(build_directory),
        "--no-cached",
        "--region",
        "us-east-1",
    )


def deploy(emulator: Emulator, parameters: Mapping[str, str] = {}) -> str:
    """Deploy the built template to `emulator`, and return the API's URL."""
    build_directory = emulator.home / "build"
    template = yaml.safe_load((build_directory / "template.yaml").read_text())
    # As defaults, because the emulator's SAM transform does not see overrides.
    for parameter, value in (_PARAMETERS | dict(parameters)).items():
        template["Parameters"][parameter]["Default"] = value
    resources = template["Resources"]
    for resource, name in _RESOURCE_NAMES.items():
        resources[resource]["Properties"] |= name
    api = resources["Api"]["Properties"]
    api["BinaryMediaTypes"] = ["*/*"]  # the emulator does not unescape `*~1*`
    del resources["BucketPolicy"], resources["FailedBatchesPolicy"]  # they require TLS
    del resources["RefusedTracesAlarm"]  # the emulator has no alarm on a sum of metrics
    adapted_template = build_directory / "emulator.json"
    text = json.dumps(template)
    for aws_action, emulator_action in _EMULATOR_ACTIONS.items():
        text = text.replace(f'"{aws_action}"', f'"{emulator_action}"')
    adapted_template.write_text(text)

    _create_client(emulator, "s3").create_bucket(Bucket="artifacts")
    _run_sam(
        emulator.get_process_environment(),
        *("deploy", "--template-file", str(adapted_template), "--stack-name", STACK_NAME),
        *("--s3-bucket", "artifacts", "--capabilities", "CAPABILITY_IAM"),
        "--no-confirm-changeset",
    )
    gateway = _create_client(emulator, "apigateway")
    (api_id,) = (item["id"] for item in gateway.get_rest_apis()["items"])
    _put_gateway_responses(gateway, api_id, api)
    # Not the endpoint's host name, so that a download is on another origin, as on AWS.
    return f"http://localhost:{emulator.port}/_aws/execute-api/{api_id}/{api['StageName']}"


def _put_gateway_responses(gateway: Any, api_id: str, api: dict[str, Any]) -> None:
    """Create the gateway responses, which the emulator ignores in the API definition."""
    for kind, response in api["GatewayResponses"].items():
        headers = response["ResponseParameters"]["Headers"]
        gateway.put_gateway_response(
            restApiId=api_id,
            responseType=kind,
            responseParameters={
                f"gatewayresponse.header.{name}": headers[name] for name in headers
            },
            responseTemplates=response["ResponseTemplates"],
            **({"statusCode": response["StatusCode"]} if "StatusCode" in response else {}),
        )
    gateway.create_deployment(restApiId=api_id, stageName=api["StageName"])


def _create_client(emulator: Emulator, service: Any) -> Any:
    session = boto3.Session("test", "test", region_name="us-east-1")
    return session.client(service, endpoint_url=emulator.endpoint)


def prepare_sam_environment() -> dict[str, str]:
    """Return variables that turn off SAM's telemetry and its check for a newer version."""
    settings = get_tool_bin("sam").parent
    (settings / "metadata.json").write_text(json.dumps({"lastVersionCheck": time.time()}))
    return {"__SAM_CLI_APP_DIR": str(settings), "SAM_CLI_TELEMETRY": "0"}


def _run_sam(environment: dict[str, str], *arguments: str) -> None:
    sam = get_tool_bin("sam") / "sam"
    print(f"sam {arguments[0]}", flush=True)
    result = subprocess.run(
        # A samconfig.toml from a real deployment names a profile and a bucket, so none is read.
        [sam, *arguments, "--config-env", "emulator"],
        cwd=ROOT,
        env=environment | prepare_sam_environment() | {"SAM_CLI_POLL_DELAY": "0.5"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if result.returncode:
        raise SystemExit(f"{result.stdout}\nsam {arguments[0]} failed.")
