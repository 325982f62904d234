"""How the stack handles common mistakes and quota errors on a new account."""

import json
import re
from contextlib import ExitStack
from fnmatch import fnmatchcase
from typing import Any

import httpx
import pytest

from tests.aws.support.lambdas import API_HOST, LambdaHarness, build_gateway_event, to_response
from tests.aws.support.permissions import _iter_statements
from tests.aws.support.template import CATCH_ALLS, FUNCTIONS, TEMPLATE, get_properties
from tests.aws.test_downloads import EXPORT_PATH, SlowExport, slow  # noqa: F401
from tests.support.client import (
    PROTOBUF_HEADERS,
    ApiClient,
    build_agent_path,
    build_conversation_path,
)
from tests.support.receiver import MockReceiver, MockReply
from tests.support.spans import build_simple_turn
from turnlog.aws import async_downloads
from turnlog.aws.explain_task import Busy
from turnlog.services.common.concurrency_leases import MAX_LEASES, acquire_concurrency_lease
from turnlog.storage.aws_clients import get_aws_client


@pytest.fixture(autouse=True)
def ten_functions(monkeypatch: pytest.MonkeyPatch) -> None:
    default = TEMPLATE["Parameters"]["LambdaConcurrency"]["Default"]
    monkeypatch.setenv("TURNLOG_LAMBDA_CONCURRENCY", default)


def count_rejection_metrics(capsys: pytest.CaptureFixture[str]) -> int:
    alarm_metric = get_properties("RefusedTracesAlarm")["Metrics"][-1]["MetricStat"]["Metric"]
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines() if '"_aws"' in line]
    assert all(
        line["_aws"]["CloudWatchMetrics"][0]["Namespace"] == alarm_metric["Namespace"]
        for line in lines
    )
    return sum(alarm_metric["MetricName"] in line for line in lines)


@pytest.mark.parametrize(
    ("method", "path", "route", "counted"),
    [
        ("GET", "/nowhere/healthz", "/{proxy+}", 0),
        ("POST", "/wp-login.php", "/{proxy+}", 0),
        ("POST", "/v1/traces/v1/traces", "/{proxy+}", 1),
        ("POST", "/", "/", 1),
    ],
)
def test_unknown_path_is_not_found(
    lambdas: LambdaHarness,
    capsys: pytest.CaptureFixture[str],
    method: str,
    path: str,
    route: str,
    counted: int,
) -> None:
    request = httpx.Request(method, f"https://{API_HOST}/Prod{path}")
    answer = to_response(lambdas.invoke("site", build_gateway_event(request, route)))
    assert (answer.status_code, answer.json()["detail"]) == (404, "No such route.")
    assert count_rejection_metrics(capsys) == counted


def test_gateway_sends_every_other_path_to_function() -> None:
    events = [event["Properties"] for event in FUNCTIONS["site"]["Events"].values()]
    public_routes = {
        (e["Method"], e["Path"]) for e in events if e["Auth"] == {"Authorizer": "NONE"}
    }
    assert public_routes >= CATCH_ALLS


def test_only_rejected_trace_requests_are_counted(
    lambdas: LambdaHarness, capsys: pytest.CaptureFixture[str]
) -> None:
    unknown_client = ApiClient(lambdas.http, "tlk_" + "x" * 43)
    lambdas.owner.send_spans(build_simple_turn().spans)
    assert unknown_client.request("GET", "/me").status_code == 401
    assert lambdas.owner.request("GET", build_conversation_path("absent")).status_code == 404
    assert count_rejection_metrics(capsys) == 0

    for sender, status in (
        (unknown_client, 401),
        (lambdas.create_client("member"), 403),
        (lambdas.owner, 400),
    ):
        sent = sender.request("POST", "/v1/traces", content=b"\xff", headers=PROTOBUF_HEADERS)
        assert (sent.status_code, count_rejection_metrics(capsys)) == (status, 1)


def test_gateway_emits_metrics_for_route_that_alarm_watches() -> None:
    alarm_metric = get_properties("RefusedTracesAlarm")["Metrics"][1]["MetricStat"]["Metric"]
    dimensions = {item["Name"]: item["Value"] for item in alarm_metric["Dimensions"]}
    api = get_properties("Api")
    (measured,) = (item for item in api["MethodSettings"] if item.get("MetricsEnabled"))
    assert measured["ResourcePath"] == "/" + dimensions["Resource"].replace("/", "~1")
    assert (measured["HttpMethod"], api["StageName"]) == (dimensions["Method"], dimensions["Stage"])


def start_explanation(lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch) -> tuple[Any, str]:
    """Return the task's event and the explanation's path."""
    started: list[Any] = []
    states = get_aws_client("stepfunctions")
    monkeypatch.setattr(states, "start_execution", lambda **call: started.append(call["input"]))
    lambdas.owner.send_spans((trace := build_simple_turn()).spans)
    path = f"{build_conversation_path('conv')}/debug-log/{trace.id}/explanation"
    lambdas.owner.call("POST", path)
    return json.loads(started[0]), path


def test_llm_rejection_logs_line_that_alarm_counts(
    lambdas: LambdaHarness, receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch, caplog: Any
) -> None:
    monkeypatch.setenv("TURNLOG_LLM_MODEL", "narrator")
    monkeypatch.setenv("TURNLOG_LLM_BASE_URL", receiver.url)
    receiver.set_replies(MockReply(403))
    lambdas.invoke("explain_task", start_explanation(lambdas, monkeypatch)[0])
    pattern = get_properties("ModelFailures")["FilterPattern"].split('"')[1]
    assert sum(fnmatchcase(message, pattern) for message in caplog.messages) == 1


def test_explanation_waits_for_concurrency_lease(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    event, path = start_explanation(lambdas, monkeypatch)
    with ExitStack() as others:
        for _ in range(2):
            others.enter_context(acquire_concurrency_lease(lambdas.deployment, "explanation", 3600))
        with pytest.raises(Busy):
            lambdas.invoke("explain_task", event)
    assert lambdas.owner.get(path)["explanation"]["status"] == "pending"
    lambdas.invoke("explain_task", event)
    assert lambdas.owner.get(path)["explanation"]["status"] == "ready"

    states = get_properties("ExplainMachine")["Definition"]["States"]
    first = states["Explain"]["Catch"][0]
    assert first["ErrorEquals"] == [Busy.__name__, "Lambda.TooManyRequestsException"]
    assert states[first["Next"]]["Type"] == "Succeed"


def test_job_without_lease_is_restarted_by_schedule(lambdas: LambdaHarness) -> None:
    owner = lambdas.owner
    owner.send_spans(build_simple_turn().spans)
    owner.call("PUT", "/destinations/box", {"type": "archive"})
    owner.call("POST", f"{build_agent_path('conv')}/execution-trace/push", {"destination": "box"})
    with ExitStack() as others:
        for _ in range(MAX_LEASES):
            others.enter_context(acquire_concurrency_lease(lambdas.deployment, "job", 3600))
        assert lambdas.drain_queue("TURNLOG_PUSH_QUEUE", "push_worker") == []
    assert lambdas.list_object_keys("archive/") == []
    lambdas.invoke("schedule", {})
    lambdas.drain_queue("TURNLOG_PUSH_QUEUE", "push_worker")
    assert len(lambdas.list_object_keys("archive/")) == 1


def test_polling_caller_holds_no_concurrency_during_slow_export(
    lambdas: LambdaHarness,
    slow: SlowExport,  # noqa: F811
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    invocations: list[Any] = []
    monkeypatch.setattr(async_downloads, "WAIT_SECONDS", 3600)
    monkeypatch.setattr(get_aws_client("lambda"), "invoke", lambda **call: invocations.append(call))
    answer = lambdas.owner.request("GET", f"{EXPORT_PATH}&poll=true")
    for _ in range(2):
        assert (answer.status_code, answer.headers["Retry-After"]) == (202, "2")
        later = str(answer.url.join(answer.headers["Location"]))
        answer = lambdas.owner.request("GET", later)
    lambdas.invoke("export", json.loads(invocations[0]["Payload"]))
    saved = lambdas.http.send(lambdas.owner.request("GET", later).next_request)
    assert saved.json()["turns"] == slow.expected.json()["turns"]


def test_cognito_client_allows_password_authentication() -> None:
    assert "ALLOW_USER_PASSWORD_AUTH" in get_properties("UserPoolClient")["ExplicitAuthFlows"]


def resolve_intrinsics(value: Any, names: dict[str, str]) -> Any:
    """Evaluate CloudFormation's `Sub`, `Select` and `Split` in `value`."""
    match value:
        case {"Fn::Sub": str(text)}:
            return re.sub(r"\${(.*?)}", lambda found: names[found[1]], text)
        case {"Fn::Sub": [text, own]}:
            return resolve_intrinsics(
                {"Fn::Sub": text}, {name: resolve_intrinsics(own[name], names) for name in own}
            )
        case {"Fn::Select": [index, items]}:
            return resolve_intrinsics(items, names)[index]
        case {"Fn::Split": [mark, text]}:
            return resolve_intrinsics(text, names).split(mark)


@pytest.mark.parametrize(
    ("model", "resource"),
    [
        (
            "eu.maker.model-v1:0",
            "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.maker.model-v1:0",
        ),
        ("arn:aws:bedrock:us-east-1:1:application-inference-profile/abc",) * 2,
    ],
)
def test_policy_covers_models_id_or_its_arn(model: str, resource: str) -> None:
    (statement,) = FUNCTIONS["explain_task"]["Policies"][-1]["Fn::If"][1]["Statement"]
    names = {"AWS::Partition": "aws", "AWS::Region": "eu-west-1", "AWS::AccountId": "1"}
    assert resource in [
        resolve_intrinsics(item, names | {"LlmModel": model}) for item in statement["Resource"]
    ]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_bucket_reader_may_list_bucket(function: str) -> None:
    """Otherwise S3 reports a missing object as access denied."""
    allowed = [str(item) for item in _iter_statements(function) if item["Effect"] == "Allow"]
    for bucket in ("Bucket", "FailedBatches"):
        reads = any("s3:GetObject" in item and f"{{{bucket}.Arn}}" in item for item in allowed)
        lists = any("s3:ListBucket" in item and f"'{bucket}'" in item for item in allowed)
        assert lists or not reads
