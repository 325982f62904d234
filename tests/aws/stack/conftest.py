"""One deployment of the real template, shared by all stack tests. Each test has its own tenant."""

import os
from collections.abc import Iterator
from unittest import mock

import httpx
import pytest

from scripts.sam import STACK_NAME
from scripts.stack import run_temporary_stack
from tests.aws.support.deployed import DeployedStack
from tests.aws.support.model import COMPLETION
from tests.support.client import ApiClient
from tests.support.receiver import run_receiver
from turnlog.aws.stack import open_stack_deployment
from turnlog.storage.aws_clients import get_aws_client


@pytest.fixture(scope="package")
def stack() -> Iterator[DeployedStack]:
    parameters = {
        "LlmModel": "us.anthropic.claude-haiku-4-5-20251001-v1:0",
        "PushQuietSeconds": "0",
    }
    with (
        run_receiver() as model,
        run_temporary_stack(parameters, {"MINISTACK_BEDROCK_PROXY_URL": model.url}) as (
            emulator,
            url,
        ),
        mock.patch.dict(os.environ, emulator.get_client_environment()),
        httpx.Client(base_url=url, timeout=120, trust_env=False, follow_redirects=True) as http,
    ):
        model.set_replies(COMPLETION)
        get_aws_client.cache_clear()
        yield DeployedStack(emulator, url, http, open_stack_deployment(STACK_NAME), model)
        get_aws_client.cache_clear()


@pytest.fixture
def tenant(request: pytest.FixtureRequest) -> str:
    return str(request.node.name)


@pytest.fixture
def owner(stack: DeployedStack, tenant: str) -> ApiClient:
    return stack.create_client("owner", tenant)
