"""Tests the dashboard on an AWS account with a Lambda concurrency limit of ten."""

import random
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from tests.aws.support.small_account import (
    CONCURRENCY_LIMIT,
    ObservedRequest,
    SimulatedAccount,
    run_small_account,
)
from tests.browser.dashboard_page import DashboardPage
from tests.browser.support_turns import (
    OBSOLETE_POLICY,
    SLOW_TURN,
    build_support_turn,
    send_support_conversation,
)
from tests.support.client import build_agent_path
from tests.support.spans import build_key_values
from turnlog.cli.output.connection_lines import format_exporter_settings
from turnlog.services.common.concurrency_leases import MAX_LEASES


@pytest.fixture
def account(tmp_path: Path) -> Iterator[SimulatedAccount]:
    with run_small_account(tmp_path) as created:
        yield created


@pytest.fixture
def visitor(account: SimulatedAccount, page: Page) -> DashboardPage:
    return DashboardPage(page, account.product.url, account.product.owner.key)


def follow_debug_link(visitor: DashboardPage, turn_id: str) -> None:
    visitor.open_debug_view(query=f"?turn={turn_id}")
    expect(visitor.get_card(SLOW_TURN).locator(".hit").first).to_contain_text(OBSOLETE_POLICY)
    expect(visitor.page.get_by_role("region", name="Findings")).to_contain_text("search_web")
    assert visitor.page.evaluate("getComputedStyle(document.body).marginLeft") == "0px"


def test_first_trace_page_prints_aws_batch_settings(visitor: DashboardPage) -> None:
    page = visitor.open("/")
    settings = page.get_by_text("OTEL_EXPORTER_OTLP_ENDPOINT=")
    for line in format_exporter_settings("URL", "KEY", is_aws=True).splitlines():
        if "OTEL_BSP" in line:
            expect(settings).to_contain_text(line.strip())
    expect(settings).not_to_contain_text("BATCH_SIZE=64")


def test_first_visit_and_debug_link_load_under_peak_background_work(
    account: SimulatedAccount, visitor: DashboardPage
) -> None:
    traces = send_support_conversation(account.product.owner, 14)
    with ExitStack() as workers:
        for _ in range(MAX_LEASES):
            workers.enter_context(account.acquire_concurrency())
        visitor.page.goto(visitor.url)
        expect(visitor.page.get_by_role("button", name="Sign in", exact=True)).to_be_visible()
        follow_debug_link(visitor, traces[SLOW_TURN].id)

    assert account.throttled == []
    assert account.peak_count < CONCURRENCY_LIMIT  # one unit always remained for ingest
    files = [request.url for request in account.requests if request.url.startswith("/static/")]
    assert len(files) == len(set(files))


def test_debug_link_opens_although_any_request_may_be_throttled(
    account: SimulatedAccount, visitor: DashboardPage
) -> None:
    traces, rng = send_support_conversation(account.product.owner, 14), random.Random(1)
    throttled_urls: set[str] = set()

    def should_throttle(url: str) -> bool:
        is_first = url not in throttled_urls
        throttled_urls.add(url)
        return is_first or rng.random() < 0.1

    expect(visitor.open("/admin/audit").locator("#main .page")).to_be_visible()
    account.should_throttle = lambda request: should_throttle(request.url)
    visitor.page.goto(f"{visitor.url}{build_agent_path('conv')}/debug?turn={traces[SLOW_TURN].id}")
    expect(visitor.get_card(SLOW_TURN).locator(".hit").first).to_contain_text(
        OBSOLETE_POLICY, timeout=60_000
    )
    assert account.throttled[0].startswith(f"{build_agent_path('conv')}/debug?")  # the page itself


def test_open_page_polls_without_holding_concurrency(
    account: SimulatedAccount, visitor: DashboardPage
) -> None:
    owner, running = account.product.owner, build_support_turn(0)
    running.spans[0].attributes.extend(build_key_values({"gen_ai.conversation.id": "conv"}))
    owner.send_spans(running.spans[:2])
    visitor.open_debug_view(query=f"?turn={running.id}")
    expect(visitor.get_card(0).locator(".step-row").first).to_be_visible()
    visitor.page.wait_for_timeout(3000)

    for route in ("/stream?", "/revision?"):
        polls = [request for request in account.requests if route in request.url]
        assert polls[0].status == 200  # although there was no news
        assert all(b.received_at - a.received_at >= 1 for a, b in pairwise(polls))
    owner.send_spans(running.spans[2:] + build_support_turn(1).spans)
    expect(visitor.get_card(0).locator(".step-row")).to_have_count(5)
    expect(visitor.page.locator(".badge")).to_have_text("2 of 2 turns")


def test_page_with_failed_chunk_download_loads_on_retry(
    account: SimulatedAccount, visitor: DashboardPage
) -> None:
    page = visitor.open("/")
    inbox = page.get_by_role("link", name="Inbox")
    expect(page.locator("#main .page")).to_be_visible()
    page.context.set_offline(True)
    inbox.click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    visitor.click_button("Try again")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()


def test_slow_export_is_saved_once_it_is_ready(
    account: SimulatedAccount, visitor: DashboardPage
) -> None:
    send_support_conversation(account.product.owner, 1)
    page = visitor.open_debug_view()
    later = {"Location": "export?download=1&poll=true", "Retry-After": "0"}
    page.route("**/export?format=*", lambda route: route.fulfill(status=202, headers=later))
    page.locator("summary", has_text="Export").click()
    with page.expect_download() as download:
        page.locator(".menu-items button").first.click()
    assert "Where is my order?" in Path(download.value.path()).read_text()
    assert any(
        observed.url.endswith("/export?download=1&poll=true") for observed in account.requests
    )


def test_static_files_respect_concurrency_limit(
    account: SimulatedAccount, visitor: DashboardPage
) -> None:
    """A file that the browser's module loader downloads is neither queued nor retried."""
    send_support_conversation(account.product.owner, 2)
    in_flight_counts: list[int] = []

    def record_in_flight_count(_: ObservedRequest) -> bool:
        pending = [observed.url for observed in account.requests if observed.status is None]
        in_flight_counts.append(sum(url.startswith("/static/") for url in pending))
        return False

    account.should_throttle = record_in_flight_count
    page = visitor.open_debug_view()
    expect(visitor.open_card(0)).to_contain_text("It left our warehouse")
    expect(page.locator(".detail")).to_be_visible()
    for name in ("Transcript", "support", "Overview", "Search", "Replays", "Settings", "Inbox"):
        page.get_by_role("link", name=name, exact=True).first.click()
        expect(page.locator("#main .page h1")).to_be_visible()

    entries = page.evaluate("performance.getEntriesByType('resource').map((e) => e.toJSON())")
    downloads = [
        entry for entry in entries if "/static/" in entry["name"] and entry["transferSize"]
    ]
    assert {entry["initiatorType"] for entry in downloads} == {"fetch"}
    assert len(downloads) == sum(
        observed.url.startswith("/static/") for observed in account.requests
    )
    assert max(in_flight_counts) == 3
