"""An OIDC user's name is shown in addition to the id."""

import time

import jwt
from playwright.sync_api import Route, expect

from tests.browser.dashboard_page import DashboardPage
from tests.browser.issuer import CLIENT_ID, MockIssuer, run_issuer
from tests.support.client import ApiClient
from tests.support.product import AppHarness


def configure_issuer(server: AppHarness, issuer: MockIssuer) -> None:
    settings = server.deployment.settings
    settings.oidc_issuer, settings.oidc_client_id = issuer.url, CLIENT_ID


def test_audit_page_shows_persons_name(server: AppHarness, visitor: DashboardPage) -> None:
    with run_issuer() as issuer:
        configure_issuer(server, issuer)
        claims = {"iss": issuer.url, "aud": CLIENT_ID, "sub": "8f3a", "exp": time.time() + 600}
        claims |= {"custom:tenant": "acme", "custom:role": "admin", "email": 7, "name": "Maria"}
        person = ApiClient(
            server.http,
            jwt.encode(claims, jwt.Key.load(issuer.key, "ES256"), "ES256", {"kid": "one"}),
        )
        person.call("PATCH", "/agents/support/settings", {"tools": {}})
        page = visitor.open("/admin/audit")

        expect(page.get_by_role("row", name="settings.update")).to_contain_text("Maria")


def test_issuer_that_gives_no_name_still_signs_in(
    server: AppHarness, visitor: DashboardPage
) -> None:
    def reject_scope(route: Route) -> None:
        state = route.request.url.partition("state=")[2].partition("&")[0]
        redirect_url = f"{server.url}/?error=invalid_scope&state={state}"
        route.fulfill(status=302, headers={"Location": redirect_url})

    with run_issuer() as issuer:
        configure_issuer(server, issuer)
        visitor.page.route(lambda url: "/authorize?" in url and "profile" in url, reject_scope)
        visitor.page.goto(f"{server.url}/inbox")
        visitor.page.get_by_role("button", name="single sign-on").click()

        expect(visitor.page.get_by_role("heading", name="Inbox")).to_be_visible()
        assert [query["scope"] for query in issuer.authorization_requests] == ["openid"]


def test_audit_page_names_holder_of_revoked_key(server: AppHarness, visitor: DashboardPage) -> None:
    created = server.owner.call("POST", "/keys", {"role": "admin", "name": "Maria"})
    ApiClient(server.http, created["key"]).call("PATCH", "/agents/support/settings", {"tools": {}})
    server.owner.call("DELETE", f"/keys/{created['id']}")
    page = visitor.open("/admin/audit")

    expect(page.get_by_role("row", name="settings.update")).to_contain_text("Maria")
