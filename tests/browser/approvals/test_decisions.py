"""A click decides only the displayed call, and a double-click submits one decision."""

from typing import Any

import pytest
from playwright.sync_api import Locator, Page, expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.client import ApiClient, build_agent_path
from tests.support.product import AppHarness
from tests.support.receiver import run_receiver
from tests.support.spans import build_simple_turn

PAGE_PATHS = ["/inbox", f"{build_agent_path('conv')}/debug"]


def request_approval(server: AppHarness, turn_id: str, usd: int) -> Any:
    body = {"turn_id": turn_id, "tool": "refund", "input": {"usd": usd}}
    return server.owner.call("POST", f"{build_agent_path('conv')}/approvals", body)["approval"]


def open_two_refunds(
    server: AppHarness, visitor: DashboardPage, page_path: str
) -> tuple[Page, Any]:
    trace = build_simple_turn()
    server.owner.send_spans(trace.spans)
    small = request_approval(server, trace.id, 5)
    request_approval(server, trace.id, 9000)
    page = visitor.open(f"{page_path}?turn={trace.id}")
    expect(get_approve_buttons(page)).to_have_count(2)
    return page, small


def get_approve_buttons(page: Page) -> Locator:
    return page.get_by_role("button", name="Approve", exact=True)


def get_center(button: Locator) -> tuple[float, float]:
    expect(button).to_be_enabled()
    button.hover()
    box = button.bounding_box()
    assert box
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_twice(button: Locator) -> None:
    page, point = button.page, get_center(button)
    page.mouse.click(*point)
    page.wait_for_timeout(250)
    page.mouse.click(*point, click_count=1)
    page.wait_for_timeout(250)


def double_click_across_response(button: Locator, url_suffix: str) -> None:
    """Double-click `button`, with the second click after the response from `url_suffix`."""
    page, point = button.page, get_center(button)
    with page.expect_response(lambda r: r.request.method == "POST" and r.url.endswith(url_suffix)):
        page.mouse.click(*point)
    expect(page.locator("[aria-busy], #main > .loading")).to_have_count(0)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def list_pending_amounts(server: AppHarness) -> list[int]:
    return [approval["input"]["usd"] for approval in server.owner.get("/approvals")["approvals"]]


@pytest.mark.parametrize("place", PAGE_PATHS)
def test_double_click_approves_one_call(
    server: AppHarness, visitor: DashboardPage, place: str
) -> None:
    page, _ = open_two_refunds(server, visitor, place)
    click_twice(get_approve_buttons(page).first)

    expect(get_approve_buttons(page)).to_have_count(1)
    assert list_pending_amounts(server) == [9000]


@pytest.mark.parametrize("place", PAGE_PATHS)
def test_concurrent_decision_moves_no_call_under_pointer(
    server: AppHarness, visitor: DashboardPage, place: str
) -> None:
    page, small = open_two_refunds(server, visitor, place)
    point = get_center(get_approve_buttons(page).first)
    created = server.owner.call("POST", "/keys", {"role": "developer", "name": "Maria"})
    body = {"decision": "reject", "reason": "Photos first"}
    ApiClient(server.http, created["key"]).call("POST", f"/approvals/{small['id']}/decision", body)
    expect(get_approve_buttons(page)).to_have_count(1)
    expect(get_approve_buttons(page)).to_be_enabled()
    page.mouse.click(*point)

    expect(page.locator(".decision").first).to_have_text("Rejectedby MariaPhotos first")
    assert list_pending_amounts(server) == [9000]


def test_button_ignores_click_immediately_after_moving(
    server: AppHarness, visitor: DashboardPage
) -> None:
    page, _ = open_two_refunds(server, visitor, "/inbox")
    point = get_center(get_approve_buttons(page).first)
    page.get_by_role("article").first.evaluate("card => card.remove()")
    page.mouse.click(*point)

    expect(page.get_by_text("Nothing was decided")).to_be_visible()
    assert list_pending_amounts(server) == [9000, 5]


@pytest.mark.parametrize("place", PAGE_PATHS)
def test_withdrawn_call_is_labelled(server: AppHarness, visitor: DashboardPage, place: str) -> None:
    page, small = open_two_refunds(server, visitor, place)
    server.create_client("agent").call("POST", f"/approvals/{small['id']}/withdraw")

    expect(page.locator(".decision").first).to_contain_text("WithdrawnThe agent stopped waiting")
    expect(get_approve_buttons(page)).to_have_count(1)


def test_double_click_forks_runs_and_pushes_once(
    server: AppHarness, visitor: DashboardPage
) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    server.owner.call("PUT", "/destinations/box", {"type": "archive"})
    with run_receiver() as agent:
        server.owner.call("PATCH", "/agents/support/settings", {"webhook_url": agent.url})
        page = visitor.open_debug_view()
        visitor.click_button("Push")
        push = page.get_by_role("dialog").get_by_role("button", name="Push")
        double_click_across_response(push, "push")
        page.keyboard.press("Escape")
        double_click_across_response(page.get_by_role("button", name="Fork conversation"), "fork")
        page.get_by_label("Question").fill("And now?")
        double_click_across_response(page.get_by_role("button", name="Run what-if"), "messages")
        expect(visitor.cards).to_have_count(1)

    sent = [url.rpartition("/")[2] for url in visitor.requested_urls]
    assert [sent.count(name) for name in ("push", "fork", "messages")] == [1, 1, 1]


def test_double_click_starts_one_what_if_run(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    with run_receiver() as agent:
        server.owner.call("PATCH", "/agents/support/settings", {"webhook_url": agent.url})
        fork = server.owner.call("POST", "/agents/conversations/conv/fork")["conversation"]
        page = visitor.open_debug_view(fork["id"])
        page.get_by_label("Question").fill("And now?")
        double_click_across_response(page.get_by_role("button", name="Run what-if"), "messages")
        page.wait_for_timeout(500)

    assert sum(url.endswith("/messages") for url in visitor.requested_urls) == 1


def test_double_click_or_key_repeat_creates_one_key(
    server: AppHarness, visitor: DashboardPage
) -> None:
    page = visitor.open("/admin/keys")
    page.get_by_label("Name").fill("clicked")
    double_click_across_response(page.get_by_role("button", name="Create key"), "keys")
    expect(page.get_by_role("row", name="clicked")).to_be_visible()
    page.get_by_label("Name").fill("entered")
    page.keyboard.down("Enter")
    expect(page.get_by_role("row", name="entered")).to_be_visible()
    page.keyboard.down("Enter")
    expect(page.locator("[aria-busy]")).to_have_count(0)

    assert [key["name"] for key in server.owner.get("/keys")["keys"]] == [
        None,
        "clicked",
        "entered",
    ]


def test_click_immediately_after_concurrent_decision_approves_nothing(
    server: AppHarness, visitor: DashboardPage
) -> None:
    page, small = open_two_refunds(server, visitor, "/inbox")
    point = get_center(get_approve_buttons(page).first)
    server.owner.call("POST", f"/approvals/{small['id']}/decision", {"decision": "reject"})
    expect(get_approve_buttons(page)).to_have_count(1, timeout=20_000)
    page.mouse.click(*point)
    page.wait_for_timeout(500)

    assert list_pending_amounts(server) == [9000]


def test_call_shows_who_decided_and_why(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.send_spans((trace := build_simple_turn()).spans)
    maria = server.owner.call("POST", "/keys", {"role": "developer", "name": "Maria"})["key"]
    path = f"/approvals/{request_approval(server, trace.id, 5)['id']}/decision"
    ApiClient(server.http, maria).call(
        "POST", path, {"decision": "approve", "reason": "It is small"}
    )
    visitor.open_debug_view(query=f"?turn={trace.id}")

    for text in ("refund", "by Maria", "It is small"):
        expect(visitor.get_card(0)).to_contain_text(text)
