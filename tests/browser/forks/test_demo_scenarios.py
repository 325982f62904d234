"""Tests diagnosing a wrong answer of the demo agent and verifying the fix in a fork."""

import re
from collections.abc import Iterator

import pytest
from playwright.sync_api import Locator, expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.product import AppHarness
from turnlog.demo.run import Demo, run_demo


@pytest.fixture
def demo(server: AppHarness) -> Iterator[Demo]:
    with run_demo(server.url, server.owner.key, server.create_client("agent").key) as running:
        yield running


def run_in_fork(visitor: DashboardPage, question: str) -> Locator:
    """Fork, send `question`, and return the new turn's card."""
    visitor.click_button("Fork conversation")
    visitor.page.get_by_label("Question").fill(question)
    visitor.click_button("Run what-if")
    return visitor.get_card(14)


def get_comparison_cells(card: Locator, row_name: str) -> Locator:
    """Return the original, fork and change cells of the row `row_name`."""
    rows = card.get_by_role("region", name="What changed").get_by_role("row")
    return rows.filter(has=card.page.get_by_role("rowheader", name=row_name)).get_by_role("cell")


def test_retagging_wrong_chunk_fixes_answer_in_fork(
    server: AppHarness, demo: Demo, visitor: DashboardPage
) -> None:
    before = server.owner.get_rows(demo.conversation_id)
    page = visitor.open(demo.debug_path)
    with page.expect_popup() as opened:
        visitor.open_card(11).get_by_role("link", name="Open in knowledge base").first.click()
    knowledge_base = opened.value
    expect(knowledge_base.locator("#chunk-4")).to_contain_text("30 days")
    expect(knowledge_base.get_by_label("Tag")).to_have_value("policy-2024")
    knowledge_base.get_by_label("Tag").fill("policy-2024-deprecated")
    knowledge_base.get_by_role("button", name="Save tag").click()
    expect(knowledge_base.get_by_role("status")).to_contain_text("Saved")
    knowledge_base.close()

    visitor.click_button("Fork conversation")
    expect(page.get_by_label("Question")).to_have_value("What is your returns window?")
    visitor.click_button("Run what-if")
    card = visitor.get_card(14)
    expect(get_comparison_cells(card, "Answer")).to_contain_text(["30 days", "14 days", "Changed"])
    expect(get_comparison_cells(card, "Chunks").first.locator("del").first).to_contain_text(
        "chunk 4"
    )
    expect(card.locator(".hit").first).to_contain_text("14 days")

    new = server.owner.get_turn(card.get_attribute("data-turn"), page.locator("h1").inner_text())
    old = server.owner.get_turn(before[11]["id"], demo.conversation_id)
    assert new["retrievals"][0]["score"] == pytest.approx(old["retrievals"][0]["score"], abs=0.1)
    assert server.owner.get_rows(demo.conversation_id) == before


def test_without_retag_fork_gives_old_answer(demo: Demo, visitor: DashboardPage) -> None:
    page = visitor.open(demo.debug_path)
    visitor.click_button("Fork from here", visitor.open_card(11))
    expect(page.get_by_label("Question")).to_have_value("What is your returns window?")
    page.get_by_label("Question").press("Enter")

    expect(get_comparison_cells(visitor.get_card(11), "Answer")).to_contain_text(
        ["30 days", "30 days", "Same"]
    )
    page.get_by_role("link", name="11 copied turns").click()
    expect(page.locator(".said.copied")).to_have_count(22)


@pytest.mark.parametrize("decision", ["Approve", "Reject"])
def test_tool_gated_from_its_finding_pauses_next_run(
    demo: Demo, visitor: DashboardPage, decision: str
) -> None:
    page = visitor.open(demo.debug_path)
    visitor.click_button("Require approval for search_web")
    expect(
        page.get_by_role("button", name="Stop requiring approval for search_web")
    ).to_be_visible()

    card = run_in_fork(visitor, "Is there anything better out there?")
    expect(card.locator(".turn-summary")).to_contain_text("Awaiting approval")
    request = card.get_by_role("group", name="Approval of search_web")
    expect(request).to_contain_text("query")
    visitor.click_button(decision, request)

    expect(card).to_have_attribute("data-status", "succeeded")
    expect(request).to_be_hidden()
    outcome = "Rejected" if decision == "Reject" else "Output"
    expect(card.locator(".call").filter(has_text="search_web").first).to_contain_text(outcome)


def test_one_click_lists_every_turn_that_used_wrong_chunk(
    server: AppHarness, demo: Demo, visitor: DashboardPage
) -> None:
    page = visitor.open(demo.debug_path)
    visitor.open_card(11).get_by_role("link", name="Other turns that used this chunk").first.click()

    expect(page.get_by_role("list", name="Filters")).to_contain_text("Document doc_71")
    chunk = {"document": "returns-policy.pdf", "chunk": 4}
    users = server.owner.get_all_pages(f"/agents/{demo.agent_id}/turns", "turns", **chunk)
    listed = [f"{row['conversation_id']} · turn {row['turn_index']}" for row in users]
    assert {"conv_returns · turn 11", "conv_gift · turn 1"} <= set(listed)
    expect(page.locator("tbody .preview")).to_have_text(listed)

    page.get_by_label("Search the turns").fill("FOR A GIFT")
    visitor.click_button("Search")
    expect(page).to_have_url(re.compile("document=doc_71&chunk=4&text=FOR.A.GIFT$"))
    expect(page.locator("tbody tr")).to_have_count(1)
    page.locator("tbody a").click()
    expect(visitor.get_card(1).locator(".hit").first).to_contain_text("30 days")


def test_inbox_decides_waiting_run(server: AppHarness, demo: Demo, visitor: DashboardPage) -> None:
    page = visitor.open(f"/agents/{demo.agent_id}")
    expect(page.get_by_role("row", name="conv_refund")).to_contain_text("1 awaiting approval")
    expect(page.get_by_role("row", name="conv_tracking")).to_contain_text("1 failed")

    page.get_by_role("link", name="Inbox 1 pending").click()
    expect(page.get_by_role("article")).to_contain_text("A-10533")
    page.get_by_label("Reason").fill("Photos first")
    visitor.click_button("Reject")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    (decided,) = server.owner.get("/approvals", status="rejected")["approvals"]
    assert decided["reason"] == "Photos first"
