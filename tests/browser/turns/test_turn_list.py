"""The debug view's list: keyboard pagination, virtualization, findings and stale states."""

import pytest
from playwright.sync_api import expect

from tests.browser.support_turns import send_in_batches
from tests.support.client import build_agent_path
from tests.support.spans import build_simple_turn


def send_turns(server, turn_count):
    send_in_batches(
        server.owner, [build_simple_turn(minute=index / 20) for index in range(turn_count)]
    )


def test_j_and_k_load_adjacent_pages(server, visitor):
    send_turns(server, 230)
    page = visitor.open_debug_view()
    visitor.get_card(99).locator(".turn-summary").focus()
    page.keyboard.press("j")
    expect(visitor.get_card(100).locator(".turn-summary")).to_be_focused()
    expect(visitor.get_card(100)).to_be_in_viewport()

    visitor.click_button("Last turn")
    expect(visitor.get_card(229).locator(".detail")).to_be_visible()
    visitor.get_card(130).locator(".turn-summary").focus()
    page.keyboard.press("k")
    expect(visitor.get_card(129).locator(".turn-summary")).to_be_focused()
    expect(visitor.get_card(129)).to_be_in_viewport()


def test_long_list_is_virtualized_and_keeps_open_cards(server, visitor):
    send_turns(server, 700)
    page = visitor.open_debug_view(query="?index=699")
    detail = visitor.get_card(699).locator(".detail")
    detail.evaluate("element => { element.dataset.mounted = 'once' }")

    for first_index in range(600, 0, -100):
        button = page.get_by_role("button", name="Load previous")
        button.scroll_into_view_if_needed()
        expect(visitor.get_card(first_index)).to_be_in_viewport()
        top = visitor.get_card(first_index).bounding_box()["y"]
        button.evaluate("button => button.click()")
        expect(page.locator(".badge")).to_have_text(f"{800 - first_index} of 700 turns")
        expect(visitor.get_card(first_index - 1).locator(".turn-summary")).to_be_focused()
        assert visitor.get_card(first_index).bounding_box()["y"] == pytest.approx(top, abs=3)

    assert visitor.cards.count() < 60
    page.evaluate("scrollTo(0, 0)")
    expect(visitor.get_card(0)).to_be_in_viewport()
    page.keyboard.press("j")
    expect(visitor.get_card(100).locator(".turn-summary")).to_be_focused()
    expect(visitor.get_card(100)).to_be_in_viewport()
    expect(detail).to_have_attribute("data-mounted", "once")


def test_findings_show_largest_cost_spike_without_click(server, visitor):
    traces = [build_simple_turn(minute=index / 20) for index in range(60)]
    for index in range(10, 16):
        traces[index].add_model_call(tokens=(20_000, 100))
    traces[50].add_model_call(tokens=(100_000, 100))
    send_in_batches(server.owner, traces)
    findings = visitor.open_debug_view().get_by_role("region", name="Findings")

    expect(findings.get_by_role("button", name="Show more findings")).to_be_visible()
    expect(findings.get_by_role("button", name="Cost spike Turn 50 cost")).to_be_visible()


@pytest.mark.parametrize("subpath", ["", "/debug"])
def test_open_page_reports_deletion(server, visitor, subpath):
    send_turns(server, 1)
    page = visitor.open(build_agent_path("conv") + subpath)
    expect(page.get_by_text("Where is my order?")).to_be_visible()

    server.owner.request("DELETE", "/agents/conversations/conv").raise_for_status()
    # The list's own 404 may be shown briefly, before the conversation's arrives.
    alerts = page.get_by_role("alert")
    expect(alerts.filter(has_text="This conversation was deleted")).to_be_visible()
    expect(alerts).to_have_count(1)
    expect(page.get_by_text("Where is my order?")).to_have_count(0)


def test_debug_view_reports_lost_connection_and_recovers(server, visitor):
    send_turns(server, 1)
    page = visitor.open_debug_view()
    expect(page.locator(".live")).to_have_text("Live")

    page.context.set_offline(True)
    server.owner.send_spans(build_simple_turn(minute=1).spans)
    expect(page.locator(".live")).to_have_text("Reconnecting…")
    expect(page.get_by_text("Connection lost.")).to_be_visible()
    page.context.set_offline(False)
    expect(visitor.cards).to_have_count(2)
    expect(page.locator(".live")).to_have_text("Live")


def test_transcript_shows_new_turn_without_reload(server, visitor):
    send_turns(server, 1)
    page = visitor.open(build_agent_path("conv"))
    expect(page.locator(".said")).to_have_count(2)
    server.owner.send_spans(build_simple_turn(minute=1).spans)
    expect(page.locator(".said")).to_have_count(4)
