"""Refetching after a request has failed at the network level."""

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage


def test_unreachable_url_is_retried_with_backoff(visitor: DashboardPage) -> None:
    page = visitor.open("/admin/audit")
    expect(page.locator("#main .page h1")).to_be_visible()
    keys_url = f"{visitor.url}/keys*"
    page.route(keys_url, lambda route: route.abort())

    page.get_by_role("link", name="Keys").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.wait_for_timeout(3000)
    assert 2 <= sum(url.startswith(keys_url[:-1]) for url in visitor.requested_urls) <= 6

    page.unroute(keys_url)
    expect(page.get_by_role("table")).to_be_visible()
