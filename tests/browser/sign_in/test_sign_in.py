import re
from collections.abc import Iterator

import httpx
import pytest
from playwright.sync_api import Page, expect

from tests.browser.dashboard_page import DashboardPage, MockRequestHandler, run_mock_server
from tests.browser.issuer import CLIENT_ID, MockIssuer, run_issuer
from tests.browser.support_turns import OBSOLETE_POLICY, SLOW_TURN, send_support_conversation
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn

DEBUG_VIEW = "/agents/support/conversations/conv/debug"
STAGE_PREFIX = "/restapis/x/v1/_user_request_"


@pytest.fixture
def issuer(server: AppHarness) -> Iterator[MockIssuer]:
    with run_issuer() as created:
        settings = server.deployment.settings
        settings.oidc_issuer, settings.oidc_client_id = created.url, CLIENT_ID
        yield created


@pytest.fixture
def staged_url(server: AppHarness) -> Iterator[str]:
    """Yield the URL of a gateway to `server` that strips a path prefix and does not forward it."""

    class Gateway(MockRequestHandler):
        def respond(self) -> None:
            if not self.path.startswith(STAGE_PREFIX):
                return self.send_body(403)
            bearer = {"Authorization": self.headers.get("Authorization", "none")}
            url = server.url + self.path.removeprefix(STAGE_PREFIX)
            result = client.get(url, headers=bearer)
            kept = ("content-type", "content-security-policy")
            headers = {name: value for name, value in result.headers.items() if name in kept}
            return self.send_body(result.status_code, result.content, headers)

    with httpx.Client(trust_env=False, timeout=30) as client, run_mock_server(Gateway) as url:
        yield url + STAGE_PREFIX


def test_key_in_url_signs_in_and_is_removed(server: AppHarness, visitor: DashboardPage) -> None:
    page = visitor.open("/")
    expect(page.get_by_role("heading", name="Send your first trace")).to_be_visible()
    expect(page.get_by_text(f"OTEL_EXPORTER_OTLP_ENDPOINT={server.url}")).to_be_visible()
    expect(page).to_have_url(f"{server.url}/")

    server.owner.send_spans(build_simple_turn().spans)
    expect(page.get_by_role("link", name="support")).to_be_visible()

    visitor.click_button("Sign out")
    page.reload()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_revoked_key_leads_to_sign_in_and_back(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    key = server.owner.call("POST", "/keys", {"role": "developer"})
    page = visitor.open(DEBUG_VIEW, key["key"])
    expect(visitor.cards).to_have_count(1)
    page.goto(f"{server.url}/healthz")  # or the open page may be the first to learn of it
    server.owner.call("DELETE", f"/keys/{key['id']}")
    page.goto(server.url + DEBUG_VIEW)
    expect(page.get_by_text("unknown or revoked. Sign in again")).to_be_visible()

    for rejected_key, message in (
        ("tlk_wrong", "unknown"),
        (server.create_client("agent").key, "agent's key"),
    ):
        page.get_by_label("Key").fill(rejected_key)
        visitor.click_button("Sign in")
        expect(page.get_by_role("alert")).to_contain_text(message)
    page.get_by_label("Key").fill(server.owner.key)
    visitor.click_button("Sign in")
    expect(visitor.cards).to_have_count(1)
    expect(page).to_have_url(server.url + DEBUG_VIEW)


@pytest.mark.parametrize("role", ["member", "supervisor"])
def test_other_roles_land_on_transcript_and_make_no_debug_request(
    server: AppHarness, visitor: DashboardPage, role: str
) -> None:
    send_support_conversation(server.owner, 3)
    page = visitor.open(DEBUG_VIEW, server.create_client(role).key)

    expect(page.get_by_role("list", name="Messages")).to_contain_text("Where is my order?")
    expect(page.get_by_role("note")).to_contain_text(f"Your role is {role}")
    expect(page).to_have_url(server.url + DEBUG_VIEW.removesuffix("/debug"))
    expect(page.locator("body")).not_to_contain_text(re.compile("¢|gpt-4o|Inbox|Admin|Delete"))
    requested_paths = {
        url.removeprefix(server.url) for url in visitor.requested_urls if "/static/" not in url
    }
    conversation = "/agents/conversations/conv"
    assert requested_paths == {
        DEBUG_VIEW,
        "/me",
        conversation,
        f"{conversation}/transcript?limit=100",
    }


def test_single_sign_on_returns_to_same_url_also_after_expiry(
    server: AppHarness, issuer: MockIssuer, visitor: DashboardPage
) -> None:
    trace = build_simple_turn()
    server.owner.send_spans(trace.spans)
    page, target_url = visitor.page, f"{server.url}{DEBUG_VIEW}?turn={trace.id}"
    page.goto(target_url)
    visitor.click_button("Continue with single sign-on")
    expect(visitor.get_card(0)).to_contain_text("On its way.")
    expect(page.get_by_role("banner")).to_contain_text("acme · developer")
    assert {
        name: issuer.authorization_requests[0][name]
        for name in ("scope", "redirect_uri", "client_id")
    } == {
        "scope": "openid email profile",
        "redirect_uri": f"{server.url}/",
        "client_id": CLIENT_ID,
    }

    expired = {"credential": issuer.create_token(-60), "tenant": "acme", "role": "developer"}
    page.evaluate("(session) => localStorage['turnlog:/'] = JSON.stringify(session)", expired)
    page.reload()
    expect(page.get_by_text("The token has expired.")).to_be_visible()
    visitor.click_button("Continue with single sign-on")
    expect(visitor.get_card(0)).to_contain_text("On its way.")
    expect(page).to_have_url(target_url)

    visitor.click_button("Sign out")
    page.reload()
    visitor.click_button("Continue with single sign-on")
    expect(visitor.get_card(0)).to_be_visible()
    assert [requested_paths.get("prompt") for requested_paths in issuer.authorization_requests] == [
        None,
        None,
        "login",
    ]


def test_sign_in_started_elsewhere_is_rejected(issuer: MockIssuer, visitor: DashboardPage) -> None:
    visitor.page.goto(f"{visitor.url}/?code=0&state=forged")
    expect(visitor.page.get_by_text("not started in this tab")).to_be_visible()
    assert not [url for url in visitor.requested_urls if url.startswith(issuer.url)]


def test_pages_work_under_stage_prefix(server: AppHarness, staged_url: str, page: Page) -> None:
    send_support_conversation(server.owner)
    visitor = DashboardPage(page, staged_url, server.owner.key)
    visitor.open("/")
    page.get_by_role("link", name="support").click()
    expect(page.get_by_role("region", name="Cost per turn")).to_be_visible()
    page.get_by_role("link", name="Conversations").click()
    page.get_by_role("link", name="conv", exact=True).click()
    expect(visitor.open_card(SLOW_TURN)).to_contain_text(OBSOLETE_POLICY)

    page.reload()
    expect(visitor.get_card(SLOW_TURN)).to_contain_text(OBSOLETE_POLICY)
    assert all(url.startswith(f"{staged_url}/") for url in visitor.requested_urls)


def test_stage_url_works_without_trailing_slash(
    server: AppHarness, staged_url: str, page: Page
) -> None:
    DashboardPage(page, staged_url, server.owner.key).open("")

    expect(page.get_by_role("heading", name="Send your first trace")).to_be_visible()
    expect(page).to_have_url(f"{staged_url}/")
