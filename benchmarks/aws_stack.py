"""The real handlers, metered, with a clock that skips ahead and drives the stream and the schedule.

They run in this process, with the emulator in another, so that the CPU counted is their own.
"""

import base64
import json
import os
import runpy
import socket
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import cache, partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest import mock
from urllib.parse import quote

import boto3
from cfnlint.decode import cfn_yaml

from benchmarks import aws_prices as prices
from benchmarks.aws_meter import Meter
from scripts.emulator import Emulator
from scripts.runtime import load_example_environment, load_example_event
from scripts.tools import BUILD, ROOT
from turnlog.aws import resources
from turnlog.services.problems import detection
from turnlog.storage.aws_clients import get_aws_client
from turnlog.storage.store import Store
from turnlog.storage.table import CHANGE_FEED_PREFIX

TEMPLATE: Any = cfn_yaml.load(str(ROOT / "template.yaml"))

_STREAM = TEMPLATE["Resources"]["ChangedRows"]["Properties"]
_WORKERS = {
    "TURNLOG_PUSH_QUEUE": "push_worker",
    "TURNLOG_HOUSEKEEPING_QUEUE": "housekeeping",
    "TURNLOG_INDEX_QUEUE": "index_worker",
}
_PURPOSES = {
    "index_secrets": "ingest",
    "compact": "index",
    "detect_problems": "problems",
    **dict.fromkeys(("push_turns", "deliver"), "push"),
}
_CONTEXT = SimpleNamespace(
    function_name="", memory_limit_in_mb=0, invoked_function_arn="", aws_request_id=""
)

Bill = Counter[str]  # dollars by item


def get_dollars_per_second(function: str) -> tuple[float, float]:
    """Return the function's price per second of waiting, and per CPU second of this machine."""
    properties = TEMPLATE["Resources"][f"{function.title().replace('_', '')}Function"]["Properties"]
    extra_disk = properties.get("EphemeralStorage", {"Size": 512})["Size"] - 512
    megabytes = (TEMPLATE["Globals"]["Function"] | properties)["MemorySize"]
    rate = (megabytes * prices.GB_SECOND + extra_disk * prices.DISK_GB_SECOND) / 1024
    return rate, rate * max(1, prices.MEGABYTES_PER_CPU / megabytes)


@cache
def _load_handler(function: str) -> Callable[[Any, Any], Any]:
    return runpy.run_path(f"{ROOT}/functions/{function}/app.py")["handler"]


class Stack:
    def __init__(self) -> None:
        self.now = float(int(time.time()) // 86_400 * 86_400)  # so that no run spans two days
        self.meter = Meter(*map(get_aws_client, ("dynamodb", "s3", "sqs")))
        self.tenant = "default"
        self.follows_stream = True
        self.detects = False  # whether detection jobs run, which is slow
        self.bills: defaultdict[str, Bill] = defaultdict(Counter)  # by purpose
        self.seconds: Counter[str] = Counter()  # for which each purpose is billed
        self.runs: Counter[str] = Counter()
        self.idle_schedule: Bill = Counter()
        # the wait for a destination since the last call
        self.waited: Callable[[], float] = lambda: 0
        self._shards: list[list[Any]] = [[] for _ in range(prices.SHARDS)]
        self._queues = boto3.client("sqs")  # not metered: it simulates Lambda's pollers

    def begin(self, tenant: str) -> None:
        self.tenant, self.bills = tenant, defaultdict(Counter)
        self.seconds, self.runs = Counter(), Counter()

    def invoke(self, function: str, event: Any, purpose: str) -> Any:
        meter, handler = self.meter, _load_handler(function)
        meter.reset()
        started = time.process_time()
        with redirect_stdout(StringIO()):
            result = handler(event, _CONTEXT)
        cpu, calls = time.process_time() - started, meter.calls.items()
        waited = self.waited() + sum(prices.CALL_SECONDS[call] * count for call, count in calls)
        waiting, working = get_dollars_per_second(function)
        self.seconds[purpose] += waited + cpu * working / waiting
        self.runs[purpose] += 1
        self.bills[purpose].update(
            {
                "Table writes": meter.write_units * prices.WRITE_UNIT,
                "Table reads": meter.read_units * prices.READ_UNIT,
                "Table storage": meter.table_bytes / prices.GB * prices.TABLE_GB_MONTH,
                "Point-in-time recovery": meter.table_bytes / prices.GB * prices.BACKUP_GB_MONTH,
                "Lambda": prices.INVOCATION + waited * waiting + cpu * working,
                "S3": sum(prices.S3_CALL.get(call, 0) * count for call, count in calls)
                + meter.bucket_bytes / prices.GB * prices.S3_GB_MONTH,
                "Logs and queues": prices.LOG_BYTES_PER_INVOCATION / prices.GB * prices.LOG_GB
                + meter.calls["SendMessageBatch"] * prices.QUEUE_REQUEST,
            }
        )
        self._follow_changes()
        return result

    def request(
        self,
        function: str,
        route: str,
        purpose: str,
        body: bytes = b"",
        headers: Mapping[str, str] = {},
        query: Mapping[str, str] = {},
        **names: str,
    ) -> Any:
        """`route` is a method and a path as the template has it, whose `names` are filled in."""
        method, resource = route.split()
        path = resource.format_map({name: quote(value, safe="") for name, value in names.items()})
        event = json.loads(load_example_event("ingest"))
        event["requestContext"] |= {"path": f"/Prod{path}", "resourcePath": resource}
        event["requestContext"]["authorizer"]["tenant"] = self.tenant
        event |= {
            "httpMethod": method,
            "resource": resource,
            "path": path,
            "headers": {"Content-Type": "application/json", **headers},
            "multiValueHeaders": {},
            "multiValueQueryStringParameters": {name: [value] for name, value in query.items()},
            "body": base64.b64encode(body).decode(),
        }
        result = self.invoke(function, event, purpose)
        assert result["statusCode"] < 300, result
        self.bills[purpose]["API Gateway"] += prices.GATEWAY_REQUEST
        return result

    def send(self, body: bytes, headers: Mapping[str, str] = {}) -> Any:
        sent = {"Content-Type": "application/x-protobuf", **headers}
        return self.request("ingest", "POST /v1/traces", "ingest", body, sent)

    def _follow_changes(self) -> None:
        for partition, sort in self.meter.changed if self.follows_stream else ():
            if sort.startswith(CHANGE_FEED_PREFIX):
                keys = {"pk": {"S": partition}, "sk": {"S": sort}}
                record = {"dynamodb": {"Keys": keys, "ApproximateCreationDateTime": int(self.now)}}
                self._shards[zlib.crc32(partition.encode()) % prices.SHARDS].append(record)
        self.meter.changed.clear()

    def wait(self, seconds: float) -> None:
        """Each shard gives its batch once a window, and the schedule runs each minute."""
        end, window = self.now + seconds, _STREAM["MaximumBatchingWindowInSeconds"]
        for second in range(int(self.now) + 1, int(end) + 1):
            self.now = second
            for number, shard in enumerate(self._shards):
                if shard and second % window == number * window // prices.SHARDS:
                    assert len(shard) <= _STREAM["BatchSize"]
                    self._shards[number] = []
                    self.invoke("indexer", {"Records": shard}, "index")
            if second % 60 == 0:
                self._run_jobs()
        self.now = end

    def _run_jobs(self) -> None:
        self.invoke("schedule", {}, "schedule")
        extra, purposes = self.bills.pop("schedule"), []
        extra.subtract(self.idle_schedule)
        for variable, function in _WORKERS.items():
            url = os.environ[variable]
            while response := self._queues.receive_message(QueueUrl=url).get("Messages"):
                (message,) = response
                purpose = _PURPOSES.get(json.loads(message["Body"])["kind"], "other")
                event = {"Records": [{"messageId": "1", "body": message["Body"]}]}
                assert self.invoke(function, event, purpose) == {"batchItemFailures": []}
                self._queues.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
                self.bills[purpose]["Logs and queues"] += 2 * prices.QUEUE_REQUEST
                purposes.append(purpose)
        for purpose in purposes:
            self.bills[purpose].update({k: max(v, 0) / len(purposes) for k, v in extra.items()})


def _create_resources() -> None:
    table = TEMPLATE["Resources"]["Table"]["Properties"]
    layout_fields = ("BillingMode", "AttributeDefinitions", "KeySchema", "GlobalSecondaryIndexes")
    layout = json.loads(json.dumps({name: table[name] for name in layout_fields}))
    boto3.client("dynamodb").create_table(TableName=os.environ["TURNLOG_TABLE"], **layout)
    boto3.client("s3").create_bucket(Bucket=os.environ["TURNLOG_BUCKET"])
    for variable, value in os.environ.items():
        if variable.startswith("TURNLOG_") and variable.endswith("_QUEUE"):
            boto3.client("sqs").create_queue(QueueName=value.rpartition("/")[2])
        elif variable.startswith("TURNLOG_") and variable.endswith("_SECRET") and value:
            boto3.client("secretsmanager").create_secret(Name=value, SecretString="s" * 64)


@contextmanager
def run_metered_stack() -> Iterator[Stack]:
    """With the template's default parameters."""
    BUILD.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="cost-", dir=BUILD) as home:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            emulator = Emulator(Path(home), probe.getsockname()[1])
        try:
            emulator.start({"AUTH": "false"})
            os.environ.update(
                load_example_environment(emulator),
                POWERTOOLS_LOG_LEVEL="WARNING",
                TURNLOG_ALLOWED_PRIVATE_HOSTS="127.0.0.1",
                TURNLOG_LAMBDA_CONCURRENCY=TEMPLATE["Parameters"]["LambdaConcurrency"]["Default"],
            )
            _create_resources()
            stack = Stack()
            detect = detection.run_detection
            with (
                mock.patch.object(resources, "Store", partial(Store, clock=lambda: stack.now)),
                mock.patch.object(
                    detection, "run_detection", lambda *job: detect(*job) if stack.detects else None
                ),
            ):
                yield stack
        finally:
            emulator.stop()
