"""The application under test, accessed through HTTP with an API key."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx
from fastapi.testclient import TestClient

from tests.support.client import ApiClient
from tests.support.moto_patches import mock_aws_services
from tests.support.stream_feed import StreamFeed
from turnlog.local.data import open_deployment
from turnlog.local.server import LocalServer, create_local_app
from turnlog.services.auth import api_keys
from turnlog.services.common import jobs
from turnlog.services.common.context import Context, Deployment
from turnlog.services.common.roles import create_system_caller
from turnlog.services.common.settings import Settings
from turnlog.services.job_handlers import run_job
from turnlog.services.push.destinations import load_destinations
from turnlog.storage.store import Store

TABLE, BUCKET = "turnlog", "turnlog-files"


class OffsetClock:
    def __init__(self) -> None:
        self.offset_seconds = 0.0

    def __call__(self) -> float:
        return time.time() + self.offset_seconds


class AppHarness:
    def __init__(self, deployment: Deployment, http: httpx.Client, data_directory: Path) -> None:
        self.deployment, self.http, self.data_directory = deployment, http, data_directory
        self.url = str(http.base_url)
        self.clock = deployment.store.now = OffsetClock()
        self.owner = self.create_client("owner")

    def create_client(self, role: Any, tenant: str = "acme") -> ApiClient:
        context = Context(self.deployment, create_system_caller(tenant, "test"))
        return ApiClient(self.http, api_keys.create_key(context, role).key)

    def advance_clock(self, seconds: float = 0, days: float = 0) -> None:
        self.clock.offset_seconds += seconds + days * 86_400

    def run_jobs(self) -> None:
        destinations = load_destinations(
            Context(self.deployment, create_system_caller("acme", "test"))
        )
        if any(destination.scheduled for destination in destinations):
            self.deployment.feed.drain_changes(
                "acme", 60
            )  # the change feed notifies the push schedule
        while due := jobs.list_due(self.deployment, 100):
            for job in due:
                run_job(self.deployment, job)


def create_aws_resources() -> None:
    """Create the table and the bucket in the emulator that boto3 is configured for."""
    import boto3

    def build_key_schema(partition: str, sort: str) -> Any:
        return [
            {"AttributeName": partition, "KeyType": "HASH"},
            {"AttributeName": sort, "KeyType": "RANGE"},
        ]

    boto3.client("s3").create_bucket(Bucket=BUCKET)
    boto3.client("dynamodb").create_table(
        TableName=TABLE,
        BillingMode="PAY_PER_REQUEST",
        KeySchema=build_key_schema("pk", "sk"),
        StreamSpecification={"StreamEnabled": True, "StreamViewType": "KEYS_ONLY"},
        AttributeDefinitions=[
            {"AttributeName": name, "AttributeType": "S"} for name in ("pk", "sk", "ipk", "isk")
        ],
        GlobalSecondaryIndexes=[
            {
                "IndexName": "by_index",
                "KeySchema": build_key_schema("ipk", "isk"),
                "Projection": {"ProjectionType": "ALL"},
            }
        ],
    )


def create_dynamodb_deployment(threads: int = 1) -> Deployment:
    """Create a DynamoDB deployment. `threads` defaults to one, because moto is not thread-safe."""
    from turnlog.storage.aws_clients import get_aws_client
    from turnlog.storage.dynamodb import DynamoTable
    from turnlog.storage.s3 import Bucket

    get_aws_client.cache_clear()
    bucket = Bucket(BUCKET)
    store = Store(DynamoTable(TABLE, bucket, threads=threads))
    return Deployment(
        store, bucket, _create_settings(), lambda: bytes(32), lambda job: None, is_metered=True
    )


def _create_settings() -> Settings:
    return Settings(allowed_private_hosts="127.0.0.1")


@contextmanager
def run_in_process(store: str, data_directory: Path) -> Iterator[AppHarness]:
    with ExitStack() as stack:
        if store == "dynamodb":
            stack.enter_context(mock_aws_services())
            create_aws_resources()
            deployment = create_dynamodb_deployment()
            deployment.feed = StreamFeed(deployment, TABLE)
        else:
            deployment = open_deployment(data_directory, _create_settings())
        http: Any = stack.enter_context(TestClient(create_local_app(deployment)))
        yield AppHarness(deployment, http, data_directory)


@contextmanager
def run_http_server(
    data_directory: Path, deployment: Deployment | None = None
) -> Iterator[AppHarness]:
    deployment = deployment or open_deployment(data_directory, _create_settings())
    server = LocalServer(deployment, "127.0.0.1", 0)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        with httpx.Client(base_url=server.url, timeout=30, trust_env=False) as http:
            yield AppHarness(deployment, http, data_directory)
    finally:
        server.stop()
        thread.join()
