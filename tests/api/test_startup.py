"""A server returns the same responses before and after its lazy route imports."""

import pytest
from starlette.testclient import TestClient

from turnlog.local.server import create_local_app


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/healthz", 200),
        ("POST", "/v1/traces", 401),
        ("GET", "/v1/traces", 405),
        ("GET", "/agents", 401),
        ("GET", "/", 200),
        ("GET", "/no/such/path", 404),
    ],
)
def test_first_request_may_be_for_any_route(local, method, path, status):
    assert (
        TestClient(create_local_app(local.deployment)).request(method, path).status_code == status
    )
