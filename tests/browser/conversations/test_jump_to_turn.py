"""Jumping to any turn of a long conversation, in the debug view and the transcript."""

import re

from playwright.sync_api import Page, expect

from tests.browser.dashboard_page import DashboardPage
from tests.browser.support_turns import send_in_batches
from tests.support.client import build_agent_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn


def build_numbered_turn(index: int) -> TraceBuilder:
    return build_simple_turn(
        minute=index / 20, question=f"Question {index}?", answer=f"Answer {index}."
    )


def send_turns(server: AppHarness, count: int) -> None:
    send_in_batches(server.owner, [build_numbered_turn(index) for index in range(count)])


def jump_to_turn(page: Page, index: int) -> None:
    page.get_by_label("Go to turn").fill(str(index))
    page.keyboard.press("Enter")


def expect_cards(visitor: DashboardPage, indexes: range) -> None:
    expect(visitor.cards.locator(".index")).to_have_text([f"Turn {n}" for n in indexes])


def test_card_shows_start_of_its_answer(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.send_spans(build_simple_turn(answer="<b>Soon</b>, we hope.").spans)
    visitor.open_debug_view()
    expect(visitor.get_card(0).locator(".turn-summary")).to_contain_text("<b>Soon</b>, we hope.")


def test_list_jumps_to_any_turn_and_loads_in_both_directions(
    server: AppHarness, visitor: DashboardPage
) -> None:
    send_turns(server, 400)
    page = visitor.open_debug_view()

    visitor.click_button("Last turn")
    expect(visitor.get_card(399)).to_be_in_viewport()
    server.owner.send_spans(build_numbered_turn(400).spans)
    expect_cards(visitor, range(300, 401))

    jump_to_turn(page, 150)
    expect(visitor.get_card(150).locator(".turn-body")).to_be_in_viewport()
    expect_cards(visitor, range(140, 250))
    visitor.click_button("Load previous")
    expect_cards(visitor, range(40, 250))
    expect(visitor.get_card(140)).to_be_in_viewport()
    visitor.click_button("Load more")
    expect_cards(visitor, range(40, 350))

    page.reload()
    expect(visitor.get_card(150).locator(".turn-body")).to_be_in_viewport()
    jump_to_turn(page, 9000)
    expect(page.get_by_text("There is no turn 9000")).to_be_visible()
    expect(visitor.get_card(400)).to_be_in_viewport()


def test_reversed_list_takes_new_turns_at_its_top(
    server: AppHarness, visitor: DashboardPage
) -> None:
    send_turns(server, 120)
    page = visitor.open_debug_view()

    visitor.click_button("Reverse order")
    expect_cards(visitor, range(119, 19, -1))
    server.owner.send_spans(build_numbered_turn(120).spans)
    expect(visitor.cards.first).to_have_accessible_name("Turn 120")
    expect(page).to_have_url(re.compile("reverse=true"))
    page.reload()
    visitor.click_button("Load more")
    expect_cards(visitor, range(120, -1, -1))


def test_transcript_opens_at_current_turn(server: AppHarness, visitor: DashboardPage) -> None:
    send_turns(server, 200)
    page = visitor.open_debug_view(query="?index=130")
    expect(visitor.get_card(130).locator(".turn-body")).to_be_visible()

    page.get_by_role("link", name="Transcript", exact=True).click()
    expect(page.get_by_text("Question 130?")).to_be_in_viewport()
    page.get_by_role("link", name="Debug turn 160").click()
    expect(visitor.get_card(160).locator(".turn-body")).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_text("Question 160?")).to_be_in_viewport()


def test_member_can_jump_to_turn_in_transcript(server: AppHarness, visitor: DashboardPage) -> None:
    send_turns(server, 120)
    page = visitor.open(build_agent_path("conv"), server.create_client("member").key)

    visitor.click_button("Last turn")
    expect(page.get_by_text("Answer 119.")).to_be_in_viewport()
    visitor.click_button("Load previous")
    expect(page.locator(".said")).to_have_count(200)
    expect(page.get_by_text("Question 70?")).to_be_in_viewport()
    visitor.click_button("First turn")
    expect(page.get_by_text("Question 0?")).to_be_in_viewport()
    visitor.click_button("Load more")
    expect(page.get_by_text(re.compile(r"^Turn \d+$"))).to_have_text(
        [f"Turn {n}" for n in range(100)]
    )
    expect(page.get_by_role("button", name="Load previous")).to_be_hidden()
