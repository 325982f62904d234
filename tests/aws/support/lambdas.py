"""The real handlers on moto, behind a mock API Gateway that follows the template."""

import asyncio
import base64
import json
import os
import re
import runpy
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock
from uuid import uuid4

import httpx

from tests.aws.support.template import FUNCTION_BY_ROUTE, PUBLIC_ROUTES, ROOT
from tests.support.client import ApiClient
from tests.support.moto_patches import mock_aws_services
from tests.support.product import BUCKET, TABLE, create_aws_resources
from tests.support.table_stream import TableStream
from turnlog.aws import resources
from turnlog.services.auth import api_keys
from turnlog.services.common.context import Context
from turnlog.services.common.roles import create_system_caller
from turnlog.storage.aws_clients import get_aws_client
from turnlog.storage.dynamodb import DynamoTable

LAMBDA_PAYLOAD_LIMIT = 6 << 20
FAILED_BATCHES = "failed-batches"
ACCOUNT_ID = "123456789012"
API_HOST = "abc123.execute-api.us-east-1.amazonaws.com"


def build_function_arn(name: str) -> str:
    return f"arn:aws:lambda:us-east-1:{ACCOUNT_ID}:function:{name}"


def build_gateway_event(request: httpx.Request, route: str, base_path: str = "") -> dict[str, Any]:
    """Build a REST API event: the path stays percent-encoded, and the body is base64."""
    raw_path = request.url.raw_path.partition(b"?")[0].decode()
    path, query = raw_path.removeprefix("/Prod") or "/", request.url.params
    parameters = zip(route.split("/"), path.split("/"), strict=False)
    headers = {name.decode(): value.decode() for name, value in request.headers.raw}
    return {
        "resource": route,
        "path": base_path + path,
        "httpMethod": request.method,
        "headers": headers,
        "multiValueHeaders": {name: [value] for name, value in headers.items()},
        "queryStringParameters": dict(query) or None,
        "multiValueQueryStringParameters": {name: query.get_list(name) for name in query} or None,
        "pathParameters": {name[1:-1]: value for name, value in parameters if "{" in name} or None,
        "stageVariables": None,
        "requestContext": {
            "accountId": ACCOUNT_ID,
            "apiId": "abc123",
            "stage": "Prod",
            "requestId": "c6af9ac6-7b61-11e6-9a41-93e8deadbeef",
            "httpMethod": request.method,
            "resourcePath": route,
            "path": base_path + path if base_path else raw_path,
            "identity": {"sourceIp": "192.0.2.1"},
        },
        "body": base64.b64encode(request.read()).decode() or None,
        "isBase64Encoded": bool(request.read()),
    }


def build_authorizer_event(event: Mapping[str, Any]) -> dict[str, Any]:
    arn = f"arn:aws:execute-api:us-east-1:{ACCOUNT_ID}:abc123/Prod/{event['httpMethod']}"
    request = {name: event[name] for name in event if name not in ("body", "isBase64Encoded")}
    return {"type": "REQUEST", "methodArn": arn + event["path"], **request}


def match_route(request: httpx.Request) -> str:
    path = request.url.raw_path.partition(b"?")[0].decode().removeprefix("/Prod")
    path = path.rstrip("/") or "/"  # the gateway ignores a trailing slash when routing
    # A literal segment sorts before `{`, and also has precedence at the gateway.
    matches = (
        route
        for method, route in FUNCTION_BY_ROUTE
        if method == request.method and re.fullmatch(re.sub(r"{\w+}", "[^/]+", route), path)
    )
    return min(matches, default="/" if path == "/" else "/{proxy+}")


class LambdaHarness(httpx.BaseTransport):
    def __init__(self, thread: ThreadPoolExecutor) -> None:
        self._thread = thread
        self._handlers: dict[str, Any] = {}
        self._stream = TableStream(TABLE)
        self.running: str | None = None
        self.base_path = ""
        self.stage_variables: dict[str, str] | None = None
        self.deployment = resources.open_deployment()
        self.http = httpx.Client(
            transport=self, base_url=f"https://{API_HOST}/Prod", follow_redirects=True
        )
        self.owner = self.create_client("owner")

    def create_client(self, role: Any, tenant: str = "acme") -> ApiClient:
        context = Context(self.deployment, create_system_caller(tenant, "test"))
        return ApiClient(self.http, api_keys.create_key(context, role).key)

    def invoke(self, name: str, event: Any) -> Any:
        return self._thread.submit(self._invoke, name, json.loads(json.dumps(event))).result()

    def _invoke(self, name: str, event: Any) -> Any:
        if name not in self._handlers:
            self._handlers[name] = runpy.run_path(f"{ROOT}/functions/{name}/app.py")["handler"]
        context = SimpleNamespace(
            function_name=name,
            memory_limit_in_mb=1024,
            invoked_function_arn=build_function_arn(name),
            aws_request_id="52fdfc07-2182-154f-163f-5f0f9a621d72",
        )
        self.running = name
        try:
            result = self._handlers[name](event, context)
        finally:
            self.running = None
        assert len(json.dumps(result)) <= LAMBDA_PAYLOAD_LIMIT
        return result

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if request.url.host != API_HOST:
            return _download(request)
        route = match_route(request)
        event = build_gateway_event(request, route, self.base_path)
        event["stageVariables"] = self.stage_variables
        if (request.method, route) not in FUNCTION_BY_ROUTE:
            return to_response(self.invoke("site", event))
        if (request.method, route) not in PUBLIC_ROUTES and (
            error_status := self._authorize(event)
        ):
            return httpx.Response(error_status, json={"refused_by": "authorizer"})
        return to_response(self.invoke(FUNCTION_BY_ROUTE[request.method, route], event))

    def _authorize(self, event: dict[str, Any]) -> int | None:
        request_event = build_authorizer_event(event)
        try:
            authorization = self.invoke("authorizer", request_event)
        except Exception as error:
            return 401 if str(error) == "Unauthorized" else 503
        (statement,) = authorization["policyDocument"]["Statement"]
        assert fnmatchcase(request_event["methodArn"], statement["Resource"])
        event["requestContext"]["authorizer"] = {
            **authorization["context"],
            "principalId": authorization["principalId"],
            "integrationLatency": 12,
        }
        return None if statement["Effect"] == "Allow" else 403

    def drain_queue(self, queue: str, function: str) -> list[Any]:
        """Invoke `function` with each message in `queue`. Return the failed messages."""
        sqs, url, failed = get_aws_client("sqs"), os.environ[queue], []
        while messages := sqs.receive_message(QueueUrl=url).get("Messages"):
            (message,) = messages
            record = {"messageId": message["MessageId"], "body": message["Body"]}
            failed += self.invoke(function, {"Records": [record]})["batchItemFailures"]
            sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        return failed

    def read_stream_batch(self) -> dict[str, Any]:
        """Return the stream records since the last call, as the indexer's event."""
        changes = [
            {"dynamodb": {"Keys": keys, "SequenceNumber": str(index)}}
            for index, keys in enumerate(self._stream.read_changed_keys())
        ]
        return {"Records": changes}

    def invoke_indexer(self) -> None:
        self.invoke("indexer", self.read_stream_batch())

    def store_failed_batch(self, batch: Mapping[str, Any]) -> None:
        """Write `batch` to the on-failure destination, as Lambda does after its last retry."""
        record = {"version": "1.0", "DDBStreamBatchInfo": {}, "payload": json.dumps(batch)}
        name = f"aws/lambda/mapping/shard/2026/09/08/2026-09-08T14.23.00-{uuid4()}"
        get_aws_client("s3").put_object(Bucket=FAILED_BATCHES, Key=name, Body=json.dumps(record))

    def restart(self) -> None:
        """Force a cold start of each function, with an empty temporary directory."""
        self._handlers.clear()

    def list_object_keys(self, prefix: str) -> list[str]:
        listed = get_aws_client("s3").list_objects_v2(Bucket=BUCKET, Prefix=prefix)
        return [item["Key"] for item in listed.get("Contents", ())]


def to_response(result: Mapping[str, Any]) -> httpx.Response:
    body = result["body"]
    content = base64.b64decode(body) if result["isBase64Encoded"] else body.encode()
    return httpx.Response(result["statusCode"], headers=result["headers"], content=content)


def _download(request: httpx.Request) -> httpx.Response:
    assert "X-Amz-Signature" in request.url.params
    result = get_aws_client("s3").get_object(Bucket=BUCKET, Key=request.url.path[1:])
    headers = {
        "Content-Type": result["ContentType"],
        "Content-Disposition": result.get("ContentDisposition", ""),
        "Content-Encoding": result.get("ContentEncoding", ""),
    }
    return httpx.Response(200, headers=headers, content=result["Body"].read())


@contextmanager
def run_lambdas_on_moto(**moto_config: Any) -> Iterator[LambdaHarness]:
    with (
        mock_aws_services(**moto_config),
        # moto is not thread-safe.
        mock.patch.object(resources, "DynamoTable", partial(DynamoTable, threads=1)),
        # Mangum needs exclusive use of its thread's event loop, as on Lambda.
        closing(asyncio.new_event_loop()) as event_loop,
        ThreadPoolExecutor(1, initializer=asyncio.set_event_loop, initargs=[event_loop]) as thread,
    ):
        get_aws_client.cache_clear()
        resources._get_secrets_provider.cache_clear()
        create_aws_resources()
        get_aws_client("s3").create_bucket(Bucket=FAILED_BATCHES)
        secret = get_aws_client("secretsmanager").create_secret
        queue = get_aws_client("sqs").create_queue
        environment = {
            "TURNLOG_TABLE": TABLE,
            "TURNLOG_BUCKET": BUCKET,
            "TURNLOG_ENCRYPTION_SECRET": secret(Name="key", SecretString="s" * 64)["ARN"],
            "TURNLOG_FINGERPRINT_SECRET": secret(Name="fingerprints", SecretString="f" * 64)["ARN"],
            "TURNLOG_PUSH_QUEUE": queue(QueueName="push")["QueueUrl"],
            "TURNLOG_HOUSEKEEPING_QUEUE": queue(QueueName="housekeeping")["QueueUrl"],
            "TURNLOG_REPLAY_QUEUE": queue(QueueName="replay")["QueueUrl"],
            "TURNLOG_INDEX_QUEUE": queue(QueueName="index")["QueueUrl"],
            "TURNLOG_FAILED_BATCHES_BUCKET": FAILED_BATCHES,
            "TURNLOG_EXPLAIN_MACHINE": (
                f"arn:aws:states:us-east-1:{ACCOUNT_ID}:stateMachine:explain"
            ),
            "TURNLOG_ALLOWED_PRIVATE_HOSTS": "127.0.0.1",
            "TURNLOG_PUSH_QUIET_SECONDS": "0",
            "TURNLOG_LAMBDA_CONCURRENCY": "10",
        }
        with mock.patch.dict(os.environ, environment):
            yield LambdaHarness(thread)
