"""Every route against every role and another tenant, through the real authorizer and handlers."""

import re
import time
from typing import Any, get_args

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.aws.support.feature_scenario import AUTHENTICATED_ROUTES, Send, call_every_route
from tests.aws.support.lambdas import (
    LambdaHarness,
    build_authorizer_event,
    build_gateway_event,
    to_response,
)
from tests.aws.support.template import FUNCTION_BY_ROUTE, PUBLIC_ROUTES
from tests.support.client import ApiClient
from tests.support.dashboard import get_initial_urls
from tests.support.receiver import MockReceiver
from turnlog.api.access import LANGFUSE_MEDIA, LANGFUSE_MEDIA_FILE, LANGFUSE_TRACE_PAGE
from turnlog.services.auth import oidc
from turnlog.services.common.roles import Role

ROLES = get_args(Role)


def _build_path(route: str) -> str:
    return re.sub(r"{\w+}", "absent", route)


def _invoke_without_authorizer(
    lambdas: LambdaHarness, method: str, route: str, context: Any
) -> httpx.Response:
    event = build_gateway_event(lambdas.http.build_request(method, _build_path(route)), route)
    event["requestContext"]["authorizer"] = context
    return to_response(lambdas.invoke(FUNCTION_BY_ROUTE[method, route], event))


def test_authorizer_allows_only_roles_of_route(lambdas: LambdaHarness) -> None:
    for role in ROLES:
        client = lambdas.create_client(role)
        for (method, route), allowed in AUTHENTICATED_ROUTES.items():
            response = client.request(method, _build_path(route))
            if role in allowed:
                assert response.status_code in (200, 202, 204, 404, 415, 422), (role, method, route)
            else:
                outcome = (response.status_code, response.json())
                assert outcome == (403, {"refused_by": "authorizer"}), (role, method, route)


def test_each_route_checks_role_again(lambdas: LambdaHarness) -> None:
    for (method, route), allowed in AUTHENTICATED_ROUTES.items():
        for role in set(ROLES) - allowed:
            context = {"tenant": "acme", "role": role, "actor": "key_1"}
            assert _invoke_without_authorizer(lambdas, method, route, context).status_code == 403, (
                route
            )


@pytest.mark.parametrize("context", [None, {"tenant": "acme", "role": "root", "actor": "a"}])
def test_every_route_is_401_without_authorizer_context(
    lambdas: LambdaHarness, context: Any
) -> None:
    """A function that did not mount its route would return 404."""
    for method, route in AUTHENTICATED_ROUTES:
        assert _invoke_without_authorizer(lambdas, method, route, context).status_code == 401, route


def test_public_routes_need_no_credential(lambdas: LambdaHarness) -> None:
    static_path = get_initial_urls(lambdas.http.get("/").text)[0].removeprefix(".")
    for method, route in PUBLIC_ROUTES:
        path = _build_path(route.replace("/static/{entry}", static_path))
        expected = {LANGFUSE_MEDIA_FILE: 403, LANGFUSE_TRACE_PAGE: 307}.get(route, 200)
        response = lambdas.http.request(method, path, follow_redirects=False)
        assert response.status_code == expected, route


@pytest.mark.parametrize("header", [None, "Bearer", "Basic abc", "Bearer tlk_0", "Bearer a.b.c"])
def test_invalid_credential_is_401(lambdas: LambdaHarness, header: str | None) -> None:
    headers = {"Authorization": header} if header else {}
    assert lambdas.http.get("/me", headers=headers).status_code == 401


def test_revoked_key_is_401(lambdas: LambdaHarness) -> None:
    created = lambdas.owner.call("POST", "/keys", {"role": "member"})
    member = ApiClient(lambdas.http, created["key"])
    assert member.get("/me") == {"tenant": "acme", "role": "member"}
    lambdas.owner.call("DELETE", f"/keys/{created['id']}")
    assert member.request("GET", "/me").status_code == 401


def test_another_tenant_finds_nothing(lambdas: LambdaHarness, receiver: MockReceiver) -> None:
    other_tenant = lambdas.create_client("owner", "globex")
    # These routes create the resource, in the caller's tenant.
    creating_suffixes = (
        "/turns",
        "/approvals",
        "/settings",
        "/usage-callback",
        "/rebuild",
        "/scores",
    )

    def call_as_other_tenant(method: str, route: str, send: Send) -> None:
        if method == "PUT" or (
            method != "GET" and route.endswith((*creating_suffixes, "/traces", "/keys"))
        ):
            return
        if route.startswith(LANGFUSE_MEDIA):
            return  # these look nothing up, and an upload URL is for the caller's own tenant
        response = send(other_tenant)
        if re.search(r"{(conversationId|id|name)}", route):
            assert response.status_code == 404, (method, route)
        elif method == "POST" and route.endswith("/replays"):
            assert re.search("matches no turn|has no webhook", response.json()["detail"])
        elif route.endswith("/cases"):
            assert "no turn to save" in response.json()["detail"]
        else:
            expected = {"ingestion": 207, "evaluator-trials": 202}.get(route.split("/")[-1], 200)
            assert response.status_code == expected, (method, route)
            assert not re.search('toured|acme|"hook"|badge|127.0.0.1', response.text), route

    call_every_route(lambdas.owner, receiver.url, call_as_other_tenant, lambdas.invoke_indexer)


def test_authorizer_policy_fits_size_limit_with_long_ids(lambdas: LambdaHarness) -> None:
    route = "/agents/conversations/{conversationId}"
    request = lambdas.http.build_request(
        "GET",
        route.format(conversationId="%E2%82%AC" * 85),
        headers={"authorization": f"Bearer {lambdas.owner.key}"},
    )
    authorization = lambdas.invoke(
        "authorizer", build_authorizer_event(build_gateway_event(request, route))
    )
    (statement,) = authorization["policyDocument"]["Statement"]
    assert statement["Resource"].endswith(":abc123/Prod/GET/*")


def test_token_audience_must_match_stage_client_id(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    issuer, key = "http://127.0.0.1/pool", rsa.generate_private_key(65537, 2048)
    public = jwt.PyJWK(jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True))
    endpoints = {name: f"{issuer}/{name}" for name in ("authorization_endpoint", "token_endpoint")}
    monkeypatch.setenv("TURNLOG_OIDC_ISSUER", issuer)
    monkeypatch.setattr(
        oidc, "discover_endpoints", lambda _: {"jwks_uri": f"{issuer}/keys", **endpoints}
    )
    monkeypatch.setattr(jwt.PyJWKClient, "get_signing_key_from_jwt", lambda *_: public)
    lambdas.stage_variables = {"TURNLOG_OIDC_CLIENT_ID": "dashboard"}

    def create_token_client(audience: str) -> ApiClient:
        claims = {"iss": issuer, "aud": audience, "sub": "maria", "exp": time.time() + 60}
        claims |= {"custom:tenant": "acme", "custom:role": "developer"}
        return ApiClient(lambdas.http, jwt.encode(claims, jwt.Key.load(key, "RS256"), "RS256"))

    assert lambdas.http.get("/sign-in.json").json()["oidc"]["client_id"] == "dashboard"
    assert create_token_client("dashboard").get("/me") == {"tenant": "acme", "role": "developer"}
    assert create_token_client("another").request("GET", "/me").status_code == 401
