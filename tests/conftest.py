"""Shared fixtures, and an environment with dummy credentials and telemetry disabled."""

import gc
import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from hypothesis import Phase, settings

from tests.support.moto_patches import patch_moto
from tests.support.product import AppHarness, run_http_server, run_in_process
from tests.support.receiver import MockReceiver, run_receiver

for name in [name for name in os.environ if name.startswith(("TURNLOG_", "OTEL_", "AWS_"))]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="true",
    SAM_CLI_TELEMETRY="0",
    # Otherwise Powertools hides turnlog's log records from `caplog`.
    POWERTOOLS_LOG_DEDUPLICATION_DISABLED="true",
)

import turnlog.aws.telemetry  # noqa: E402, F401  Now, so that it does not keep one test's stdout.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, phases=[Phase.generate]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Otherwise each full collection walks every imported framework.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


@pytest.fixture(scope="session", autouse=True)
def _patched_moto() -> Iterator[None]:
    with patch_moto():
        yield


@pytest.fixture(params=["sqlite", "dynamodb"])
def product(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[AppHarness]:
    """Yield the app on each store backend. The test advances its clock and runs its jobs."""
    with run_in_process(request.param, tmp_path) as instance:
        yield instance


@pytest.fixture
def local(tmp_path: Path) -> Iterator[AppHarness]:
    """Yield the app on SQLite only, for behaviour that is independent of the store."""
    with run_in_process("sqlite", tmp_path) as instance:
        yield instance


@pytest.fixture
def server(tmp_path: Path) -> Iterator[AppHarness]:
    """Yield an HTTP server on a loopback port, with its worker running."""
    with run_http_server(tmp_path) as instance:
        yield instance


@pytest.fixture
def server_on_each_store(product):
    """Yield an HTTP server on each store backend: SQLite and DynamoDB."""
    with run_http_server(product.data_directory, product.deployment) as running_server:
        yield running_server


@pytest.fixture
def receiver() -> Iterator[MockReceiver]:
    with run_receiver() as instance:
        yield instance
