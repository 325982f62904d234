"""The template's guarantees, and its consistency with the code."""

import json
import re
import subprocess
import sys

import pytest

from tests.aws.support.template import (
    API_EVENTS,
    FUNCTION_BY_ROUTE,
    FUNCTIONS,
    PUBLIC_ROUTES,
    RESOURCES,
    ROOT,
    TEMPLATE,
    get_properties,
)
from turnlog.api.access import ROLES_BY_ROUTE
from turnlog.services.common.jobs import LEASE_SECONDS
from turnlog.services.common.settings import Settings


def test_template_routes_match_app_routes() -> None:
    assert FUNCTION_BY_ROUTE.keys() == ROLES_BY_ROUTE.keys()
    assert len(API_EVENTS) == len(ROLES_BY_ROUTE)
    assert {route for route, roles in ROLES_BY_ROUTE.items() if roles is None} == PUBLIC_ROUTES


def test_sibling_path_parameters_have_one_name() -> None:
    """API Gateway rejects a template with both `/a/{x}` and `/a/{y}/b`."""
    names: dict[str, str] = {}
    for _, route in FUNCTION_BY_ROUTE:
        for result in re.finditer(r"{\w+}", route):
            assert names.setdefault(route[: result.start()], result[0]) == result[0]


def test_every_function_has_code_and_event() -> None:
    assert {path.parent.name for path in ROOT.glob("functions/*/app.py")} == FUNCTIONS.keys()
    assert {path.stem for path in ROOT.glob("events/*.json")} == FUNCTIONS.keys() | {"env"}


def test_every_environment_variable_is_read_by_code() -> None:
    declared = set(TEMPLATE["Globals"]["Function"]["Environment"]["Variables"]).union(
        *(function.get("Environment", {}).get("Variables", ()) for function in FUNCTIONS.values())
    )
    source = "".join(path.read_text() for path in ROOT.glob("layers/core/turnlog/[as]*/*.py"))
    settings = {f"TURNLOG_{name.upper()}" for name in Settings.model_fields}
    used = settings | set(re.findall(r'"(TURNLOG_\w+)"', source)) | {"POWERTOOLS_SERVICE_NAME"}
    assert declared <= used
    # `sam local` ignores undeclared variables.
    assert json.loads((ROOT / "events/env.json").read_text())["Parameters"].keys() <= declared


def test_authorization_is_cached_per_route_for_one_minute() -> None:
    identity = get_properties("Api")["Auth"]["Authorizers"]["Bearer"]["Identity"]
    assert identity["Headers"] == ["Authorization"]
    assert identity["Context"] == ["httpMethod", "resourcePath"]
    assert TEMPLATE["Parameters"][identity["ReauthorizeEvery"]["Ref"]]["Default"] == 60


@pytest.mark.parametrize("kind", ["THROTTLED", "DEFAULT_5XX"])
def test_gateway_failure_statuses_are_retryable(kind: str) -> None:
    response = get_properties("Api")["GatewayResponses"][kind]
    assert response["StatusCode"] == "503"
    assert "Retry-After" in response["ResponseParameters"]["Headers"]
    assert json.loads(response["ResponseTemplates"]["application/json"])["status"] == 503


def test_users_can_neither_sign_up_nor_choose_their_role() -> None:
    assert get_properties("UserPool")["AdminCreateUserConfig"]["AllowAdminCreateUserOnly"]
    client = get_properties("UserPoolClient")
    assert client["WriteAttributes"] == ["email"]
    assert (client["GenerateSecret"], client["AllowedOAuthFlows"]) == (False, ["code"])


@pytest.mark.parametrize(
    "resource", ["Table", "Bucket", "EncryptionSecret", "FingerprintSecret", "UserPool"]
)
def test_data_is_retained_on_stack_deletion(resource: str) -> None:
    assert RESOURCES[resource]["DeletionPolicy"].startswith("Retain")
    assert RESOURCES[resource]["UpdateReplacePolicy"] == "Retain"


def test_only_downloads_expire_by_their_age() -> None:
    rules = get_properties("Bucket")["LifecycleConfiguration"]["Rules"]
    expiring = {
        rule.get("Prefix"): rule["ExpirationInDays"] for rule in rules if "ExpirationInDays" in rule
    }
    assert expiring == {"downloads/": 1}


def test_no_function_timeout_exceeds_job_lease() -> None:
    assert all(function.get("Timeout", 0) < LEASE_SECONDS for function in FUNCTIONS.values())


def test_readers_cannot_write_and_public_function_cannot_read() -> None:
    for name in ("list", "turn", "watch"):
        assert FUNCTIONS[name]["Policies"] == [{"Ref": "ReadRecords"}, {"Ref": "OfferDownloads"}]
    # Langfuse's SDKs upload with no Authorization header, so the handler verifies a signed URL.
    assert {route for route in PUBLIC_ROUTES if FUNCTION_BY_ROUTE[route] != "site"} == {
        ("PUT", "/api/public/media/{id}")
    }
    assert "Policies" not in FUNCTIONS["site"]


def test_parameters_and_outputs_are_described_and_documented() -> None:
    documentation = (ROOT / "docs/operations/deploying.md").read_text()
    for name, entry in (TEMPLATE["Parameters"] | TEMPLATE["Outputs"]).items():
        assert entry["Description"]
        assert f"`{name}`" in documentation


def test_authorizer_starts_without_web_framework() -> None:
    program = (
        "import sys, turnlog.aws.authorizer;"
        "print(list(sys.modules.keys() & {'fastapi', 'pydantic', 'starlette', 'jwt'}))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
