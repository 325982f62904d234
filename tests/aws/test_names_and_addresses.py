"""Tests user names and trailing slashes in requests through the gateway."""

import time

import jwt
import pytest

from tests.aws.support.lambdas import LambdaHarness
from tests.browser.issuer import CLIENT_ID, run_issuer
from tests.support.client import ApiClient


def test_person_is_named_in_audit_log(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    with run_issuer() as issuer:
        monkeypatch.setenv("TURNLOG_OIDC_ISSUER", issuer.url)
        lambdas.stage_variables = {"TURNLOG_OIDC_CLIENT_ID": CLIENT_ID}
        claims = {"iss": issuer.url, "aud": CLIENT_ID, "sub": "8f3a", "exp": time.time() + 600}
        claims |= {"custom:tenant": "acme", "custom:role": "developer", "email": "m@example.com"}
        person = ApiClient(
            lambdas.http,
            jwt.encode(claims, jwt.Key.load(issuer.key, "ES256"), "ES256", {"kid": "one"}),
        )
        person.call("PATCH", "/agents/support/settings", {"tools": {}})

    entry = lambdas.owner.get("/audit")["entries"][0]
    assert (entry["actor"], entry["actor_name"]) == ("user:8f3a", "m@example.com")


@pytest.mark.parametrize("page", ["/admin", "/admin/keys", "/agents/a%2Fb"])
def test_trailing_slash_redirects_to_page(lambdas: LambdaHarness, page: str) -> None:
    answer = lambdas.http.get(f"{page}/?turn=1")

    assert (answer.status_code, answer.url.raw_path.decode()) == (200, f"/Prod{page}?turn=1")
    assert answer.headers["content-type"].startswith("text/html")
