"""A pytest plugin that replaces tests/conftest.py where only `turnlog-recorder` is installed.

One `turnlog serve` process serves the session, and each test gets its own tenant.
"""

import uuid

import pytest

from tests.support.client import ApiClient
from tests.support.process import run_server_process, run_turnlog
from tests.support.receiver import run_receiver


class ExternalServer:
    def __init__(self, http, data_directory):
        self.url = str(http.base_url)
        tenant = uuid.uuid4().hex
        result = run_turnlog(
            "keys", "create", "--tenant", tenant, "--role", "owner", "--data", data_directory
        )
        assert result.returncode == 0, result.stderr
        self.owner = ApiClient(http, result.stdout.strip())

    def create_client(self, role):
        return ApiClient(self.owner.http, self.owner.call("POST", "/keys", {"role": role})["key"])


@pytest.fixture(scope="session")
def server_process(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("data")
    with run_server_process(data_directory, key="") as (_, client):
        yield client.http, data_directory


@pytest.fixture
def server(server_process):
    return ExternalServer(*server_process)


@pytest.fixture
def server_on_each_store(server):
    return server


@pytest.fixture
def receiver():
    with run_receiver() as running_receiver:
        yield running_receiver
