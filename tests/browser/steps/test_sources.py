"""Hovering over an answer highlights its source."""

import pytest
from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.product import AppHarness
from tests.support.sourced_turns import ChatBuilder
from turnlog.demo.clock import SimulatedClock
from turnlog.demo.run import run_demo

HIGHLIGHTED_TEXT = "[...CSS.highlights.get('source')].map(String)"


def test_demos_wrong_answer_is_flagged_without_its_delays(
    server: AppHarness, visitor: DashboardPage, monkeypatch: pytest.MonkeyPatch
) -> None:
    spend = SimulatedClock.sleep_ms
    monkeypatch.setattr(SimulatedClock, "sleep_ms", lambda pace, milliseconds: spend(pace, 1))
    with run_demo(server.url, server.owner.key, server.create_client("agent").key) as demo:
        page = visitor.open(demo.debug_path)
        expect(visitor.get_card(11).locator(".flags")).to_have_text(
            "The answer says 30 days, from returns-policy.pdf chunk 4;"
            " returns-and-refunds.md says 14 days."
        )
        expect(visitor.get_card(11).get_by_title("Answered, with a warning")).to_be_visible()
        expect(visitor.get_card(10).get_by_title("Succeeded")).to_be_visible()
        card = visitor.open_card(11)
        expect(card.get_by_role("region", name="Source")).to_contain_text("The sources disagree")
        assert page.evaluate(HIGHLIGHTED_TEXT) == ["30 days", "14 days"]
        expect(card.locator(".hit").first).to_contain_text("Used in the answer")
        expect(card.locator(".hit").nth(1)).to_contain_text("Not used")


def test_hover_and_keyboard_focus_highlight_source(
    server: AppHarness, visitor: DashboardPage
) -> None:
    conversation = ChatBuilder(server)
    conversation.send_turn("Hi.", "Hello.", [("profile", {}, {"card": "card_4421"})])
    hits = [("care.md", 0, 0.9, "🧥 Wash the jacket cold. Never use <b>softener</b> on it.")]
    answer = "🙂🙂 **Wash the jacket cold.**\n\nNever use `<b>softener</b>` on it."
    conversation.send_turn("Pay.", answer, [("pay", {"card": "card_4421"}, "paid")], hits)
    page = visitor.open_debug_view()
    card = visitor.open_card(1)
    card.locator(".traced", has_text="Wash the jacket").hover()
    expect(card.locator(".source-panel mark")).to_have_text("Wash the jacket cold")
    assert page.evaluate(HIGHLIGHTED_TEXT) == ["Wash the jacket cold"]
    card.locator(".traced[tabindex]").first.focus()
    page.keyboard.press("Tab")
    expect(card.locator(".source-panel mark")).to_contain_text("Never use <b>softener</b> on it")
    visitor.click_button("Raw", card)
    expect(card.locator(".traced").first).to_have_text("🙂🙂 **Wash the jacket cold.**")
    card.get_by_role("link", name="The result of profile, turn 0").click()
    expect(visitor.get_card(0).locator(".turn-body")).to_contain_text("card_4421")
    assert f"step={conversation.traces[0].spans[1].span_id.hex()}" in page.url


@pytest.mark.parametrize("is_same_turn", [True, False])
def test_argument_source_link_reveals_value_and_back_returns(server, visitor, is_same_turn):
    conversation = ChatBuilder(server)
    orders = [{"id": f"ord_{7000 + index}", "note": "late " * 30} for index in range(60)]
    lookup = ("list_orders", {}, {"orders": orders})
    refund = ("refund", {"order": "ord_7045"}, "done")
    conversation.send_turn("Hi.", "Hello.", [] if is_same_turn else [lookup])
    trace = conversation.send_turn(
        "Refund it.", "Done.", [lookup, refund] if is_same_turn else [refund]
    )
    page = visitor.open_debug_view()
    link = visitor.open_card(1).locator(".argument-source").get_by_role("link")

    link.click()
    mark = visitor.get_card(int(is_same_turn)).locator(".step-pane mark")
    expect(mark).to_have_text("ord_7045")
    expect(mark).to_be_in_viewport()

    page.go_back()
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()
    expect(visitor.get_card(1).locator(".step-pane")).to_have_count(0)
    assert page.url.endswith(f"?turn={trace.id}")


def test_source_link_reveals_value_in_user_message(server, visitor):
    ChatBuilder(server).send_turn(
        "Refund ord_7045.", "Done.", [("refund", {"order": "ord_7045"}, "done")]
    )
    visitor.open_debug_view()
    card = visitor.open_card(0)

    card.locator(".argument-source").get_by_role("link").click()
    expect(card.locator(".turn-body mark").first).to_have_text("ord_7045")
    expect(card.locator(".turn-body mark").first).to_be_in_viewport()


def test_click_pins_sentence_source(server, visitor):
    sentences = ["Wash the jacket in cold water.", "Store the boots in a dry room."]
    hits = [(f"care-{index}.md", 0, 0.9, text) for index, text in enumerate(sentences)]
    ChatBuilder(server).send_turn("How?", " ".join(sentences), hits=hits)
    visitor.open_debug_view()
    card = visitor.open_card(0)
    first, second = (card.locator(".traced", has_text=text) for text in sentences)
    source_link = card.get_by_role("region", name="Source").get_by_role("link")

    first.click()
    second.hover()
    expect(source_link).to_have_text("care-0.md chunk 0")
    visitor.click_button("Unpin")
    second.hover()
    expect(source_link).to_have_text("care-1.md chunk 0")
