"""`turnlog doctor --stack` on moto, with the real handlers, and each fault that it can report."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import boto3
import botocore.handlers
import httpx
import pytest
from botocore.validate import ParamValidator
from msgspec.structs import asdict

from tests.aws.support.lambdas import LambdaHarness
from tests.aws.support.template import FUNCTIONS, TEMPLATE
from tests.support.doctor import Diagnosis, run_doctor, run_proxy
from tests.support.product import BUCKET, TABLE
from turnlog.storage.aws_clients import configure_session

RESERVED_CONCURRENCY_KEY = "ReservedConcurrentExecutions"


class MockAccount:
    """Mocks the gateway, CloudFormation, Lambda and Cognito. Other services are moto."""

    def __init__(self, lambdas: LambdaHarness) -> None:
        self.lambdas, self.quota, self.status = lambdas, 100, "CREATE_COMPLETE"
        self.statuses = {"throttled": 503, "too large": 413, "unknown": 404}
        self.errors: dict[str, str] = {}  # by operation
        self.reserved: dict[str, int] = {}
        self.trigger = {"State": "Enabled", "LastProcessingResult": "OK"}
        self.flows, self.users = ["ALLOW_USER_SRP_AUTH"], [{"Username": "maria"}]
        self.explanations: list[Any] = []
        self.outputs = {
            "TableName": TABLE,
            "BucketName": BUCKET,
            "EncryptionSecretArn": "key",
            "UserPoolId": "pool",
            "RetentionDays": "30",
            "LambdaConcurrency": "100",
            "AlarmTopicArn": boto3.client("sns").create_topic(Name="alarms")["TopicArn"],
        }

    def handle_gateway_request(self, request: httpx.Request) -> httpx.Response:
        while self.explanations:
            self.lambdas.invoke("explain_task", {"job": asdict(self.explanations.pop())})
        if request.url.path.endswith("/turns"):
            self.lambdas.invoke_indexer()
        for rejection, applies in {
            "throttled": request.url.path.endswith("/healthz") and self.reserved.get("site") == 0,
            "too large": len(request.content) > 6 << 20,
            "unknown": "no-such" in request.url.path,
        }.items():
            if applies:
                return httpx.Response(self.statuses[rejection])
        return self.lambdas.http.send(request)

    def intercept_call(self, model: Any, params: Any, **_: Any) -> Any:
        function = params["url_path"].rpartition("/functions/")[2].partition("/")[0]
        code = self.errors.get(model.name)
        if model.name == "Invoke" and self.reserved.get(function) == 0:
            code = "TooManyRequestsException"
        if code:
            return SimpleNamespace(status_code=400), {"Error": {"Code": code, "Message": "No."}}
        answer = self._build_response(model.name, function, params["body"])
        if answer is None:
            return None
        if model.output_shape:  # validates the mock response against AWS's service model
            assert not ParamValidator().validate(answer, model.output_shape).has_errors()
        return SimpleNamespace(status_code=200), answer

    def _build_response(self, operation: str, function: str, body: Any) -> Any:
        match operation:
            case "DescribeStacks":
                outputs = [{"OutputKey": k, "OutputValue": v} for k, v in self.outputs.items()]
                stack = {"StackName": "demo", "CreationTime": 0, "StackStatus": self.status}
                return {"Stacks": [stack | {"Outputs": outputs}]}
            case "ListStackResources":
                return {"StackResourceSummaries": list(iter_stack_resources())}
            case "GetAccountSettings":
                return {"AccountLimit": {"UnreservedConcurrentExecutions": self.quota}}
            case "GetEventSourceMapping":
                return self.trigger
            case "Invoke":
                return self._invoke(function, json.loads(body))
            case "PutFunctionConcurrency":
                self.reserved[function] = json.loads(body)[RESERVED_CONCURRENCY_KEY]
                return {}
            case "DeleteFunctionConcurrency":
                del self.reserved[function]
                return {}
            case "GetFunctionConcurrency":
                return (
                    {RESERVED_CONCURRENCY_KEY: self.reserved[function]}
                    if function in self.reserved
                    else {}
                )
            case "DescribeUserPoolClient":
                return {"UserPoolClient": {"ExplicitAuthFlows": self.flows}}
            case "ListUsers":
                return {"Users": self.users}
        return None

    def _invoke(self, function: str, event: Any) -> Any:
        try:
            return {"Payload": json.dumps(self.lambdas.invoke(function, event)).encode()}
        except Exception as error:
            payload = json.dumps({"errorType": type(error).__name__, "errorMessage": str(error)})
            return {"FunctionError": "Unhandled", "Payload": io.BytesIO(payload.encode())}


def iter_stack_resources() -> Iterator[dict[str, Any]]:
    for name, resource in TEMPLATE["Resources"].items():
        code_directory = (
            resource.get("Properties", {}).get("CodeUri", "").removeprefix("functions/")
        )
        yield {
            "LogicalResourceId": name,
            "PhysicalResourceId": code_directory or f"demo-{name}".ljust(36, "0"),
            "ResourceType": resource["Type"].replace("Serverless", "Lambda"),
            "ResourceStatus": "CREATE_COMPLETE",
            "LastUpdatedTimestamp": 0,
        }


@pytest.fixture
def account(lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch) -> Iterator[MockAccount]:
    created = MockAccount(lambdas)
    topic = created.outputs["AlarmTopicArn"]
    boto3.client("sns").subscribe(TopicArn=topic, Protocol="email", Endpoint="maria@example.com")
    monkeypatch.setattr(
        "turnlog.aws.dispatch._start_executions", lambda _, jobs: created.explanations.extend(jobs)
    )
    botocore.handlers.BUILTIN_HANDLERS.append(hook := ("before-call", created.intercept_call))
    with run_proxy(str(lambdas.http.base_url), created.handle_gateway_request) as created.outputs[
        "Url"
    ]:
        yield created
    botocore.handlers.BUILTIN_HANDLERS.remove(hook)
    configure_session(None, None)


def run_stack_doctor(*arguments: object) -> Diagnosis:
    return run_doctor("--stack", "demo", "--tenant", "acme", *arguments)


def run_aws_checks() -> Diagnosis:
    """Run with an invalid URL, which skips the checks that use the API."""
    result = run_stack_doctor("--url", "none")
    assert result.pop("server")["status"] == "failed"
    return result


def test_healthy_stack_passes_and_is_unchanged(account: MockAccount) -> None:
    owner = account.lambdas.owner
    owner.call("PUT", "/destinations/box", {"type": "archive"})
    keys = owner.get("/keys")
    result = run_stack_doctor("--refusals")
    assert result.filter_by_status("failed", "warning") == {}
    assert result.filter_by_status("skipped").keys() == {"sign-in", "model"}
    assert {"gzip", "index", "destination box", "throttling"} < result.keys()
    assert result["functions"]["detail"] == f"All {len(FUNCTIONS)} start."
    assert (owner.get("/keys"), owner.get("/agents")["agents"]) == (keys, [])
    assert (account.reserved, account.lambdas.list_object_keys("archive/")) == ({}, [])


def test_reports_rejections_with_wrong_status(account: MockAccount) -> None:
    account.reserved = {"site": 7}
    account.statuses = {"throttled": 500, "too large": 503, "unknown": 403}
    result = run_stack_doctor("--refusals")
    assert "drop its spans" in result.filter_by_status("failed")["throttling"]
    assert result.filter_by_status("warning").keys() == {"large request", "unknown path"}
    assert account.reserved == {"site": 7}


def test_reports_credentials_without_stack_access(
    account: MockAccount, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    assert (
        "in eu-west-1"
        in run_stack_doctor("--region", "eu-west-1", "--url", "none")["credentials"]["detail"]
    )
    run_stack_doctor("--profile", "absent").assert_only(
        "credentials", "failed", "absent", "--profile"
    )
    del account.outputs["TableName"]
    run_stack_doctor().assert_only("credentials", "failed", "not a turnlog stack")
    account.errors = {"DescribeStacks": "ExpiredToken"}
    run_stack_doctor().assert_only("credentials", "failed", "ExpiredToken", "aws login")


def test_reports_credentials_that_cannot_create_key(account: MockAccount) -> None:
    account.errors = {"TransactWriteItems": "AccessDeniedException"}
    run_stack_doctor().assert_only("key", "failed", "temporary key", "write the stack's table")


def test_reports_each_account_misconfiguration(account: MockAccount) -> None:
    disabled = {"State": "Disabled"}
    failing = {"State": "Enabled", "LastProcessingResult": "PROBLEM: Function call failed"}
    for name, value, *payload in (
        ("quota", 50, "quota", "failed", "Deploy with LambdaConcurrency=10."),
        ("quota", 5, "quota", "failed", "Service Quotas"),
        ("errors", {"GetAccountSettings": "AccessDenied"}, "quota", "warning", "not checked"),
        ("errors", {"Invoke": "TooManyRequestsException"}, "functions", "failed", "Service Quotas"),
        ("errors", {"Invoke": "ResourceNotFoundException"}, "functions", "failed", "deploy"),
        ("reserved", {"ingest": 0}, "functions", "failed", "concurrency --function-name ingest"),
        ("status", "UPDATE_IN_PROGRESS", "deployment", "warning", "once that has ended"),
        ("status", "UPDATE_FAILED", "deployment", "failed", "describe-stack-events"),
        ("trigger", disabled, "triggers", "failed", "is switched off", "--enabled"),
        ("trigger", failing, "triggers", "failed", "Function call failed"),
        ("flows", ["ALLOW_REFRESH_TOKEN_AUTH"], "passwords", "failed", "sam deploy"),
        ("users", [], "passwords", "warning", "admin-create-user"),
    ):
        with mock.patch.object(account, name, value):
            run_aws_checks().assert_only(*payload)
    account.quota = 1000
    assert "LambdaConcurrency=1000" in run_aws_checks().filter_by_status("ok")["quota"]


def test_reports_functions_that_fail_to_start(
    account: MockAccount, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delenv("TURNLOG_BUCKET")
    run_aws_checks().assert_only("functions", "failed", "IngestFunction", "KeyError", "arm64")


def test_reports_firing_or_unsubscribed_alarms(account: MockAccount) -> None:
    cloudwatch, sns = boto3.client("cloudwatch"), boto3.client("sns")
    (subscription,) = sns.list_subscriptions()["Subscriptions"]
    sns.unsubscribe(SubscriptionArn=subscription["SubscriptionArn"])
    physical_ids = {
        item["LogicalResourceId"]: item["PhysicalResourceId"] for item in iter_stack_resources()
    }
    for name in ("of another stack", physical_ids["IndexerLagAlarm"]):
        cloudwatch.put_metric_alarm(
            AlarmName=name,
            AlarmDescription="It is behind.",
            EvaluationPeriods=1,
            ComparisonOperator="GreaterThanThreshold",
        )
        cloudwatch.set_alarm_state(AlarmName=name, StateValue="ALARM", StateReason="A test")
    warnings = run_aws_checks().filter_by_status("warning")
    assert warnings["alarms"].startswith("Firing: IndexerLagAlarm (It is behind). ")
    assert "AlarmEmail" in warnings["alarm topic"]
