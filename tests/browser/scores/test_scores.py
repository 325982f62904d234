"""Named scores and verdicts in search, the overview, problems and alerts."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.overview.test_overview import (
    OVERVIEW_PATH,
    build_turn_spans,
    get_match_total,
    get_tile,
)
from tests.browser.test_accessibility import find_violations
from tests.support.client import build_conversation_path

SEARCH = "/agents/support/search"
MARKUP_NAME = "<b>A&b=c, 100%</b>" + " long" * 20
RUDE = "<i>Rude</i>"
HAS_OVERFLOW = "document.documentElement.scrollWidth > innerWidth"


def send_scored_turns(server, count_per_release):
    """Send `count_per_release` scored turns for each of two releases.

    Release 2 lowers `correct` from 80% to 20% and `NPS` from 30 to -12, and is labelled rude.
    """
    spans, scores = [], []
    for index in range(2 * count_per_release):
        is_new, name = index >= count_per_release, f"turn{index}"
        hours_ago = 48 - 23 * index / count_per_release
        turn_spans = build_turn_spans(name, hours_ago, release=str(1 + is_new))
        spans += turn_spans
        ids = {"conversation_id": name, "turn_id": turn_spans[0].trace_id.hex()}
        scores += [
            ids | {"name": "correct", "value": int((index % 5 == 0) == is_new)},
            ids | {"name": "NPS", "value": (-14 if is_new else 28) + index % 5},
            ids | {"name": "tone", "label": RUDE if is_new and index % 2 else "polite"},
        ]
    scores += [ids | {"name": name, "value": 0.25} for name in (MARKUP_NAME, "constructor")]
    server.owner.send_spans(spans)
    assert server.owner.call("POST", "/agents/support/scores", {"scores": scores})["errors"] == []
    path = f"{build_conversation_path(name)}/debug-log/{ids['turn_id']}/scores"
    server.owner.call("POST", path, {"name": "verdict", "value": 0, "label": "wrong"})


@pytest.fixture
def traffic(server):
    send_scored_turns(server, 20)


def select_filter(page, label):
    page.locator("summary", has_text="Filter").click()
    page.get_by_label("Filter by").select_option(label=label)


def test_search_filters_and_sorts_by_scores(traffic, visitor):
    page = visitor.open(SEARCH)
    total, first_scores = get_match_total(page), page.locator("td.score-values").first
    select_filter(page, "Max NPS")
    page.get_by_label("Value").fill("-11")
    visitor.click_button("Add filter")
    expect(total).to_have_text("16 turns")
    page.get_by_label("Sort").select_option(label="Lowest NPS first")
    expect(first_scores.get_by_role("listitem").first).to_have_text("NPS -14")
    select_filter(page, "Score tone")
    page.locator(".values").get_by_role("link", name=RUDE).click()
    expect(page.locator(".chip")).to_have_text(["Max NPS -11", f"Score tone {RUDE}"])
    expect(total).to_have_text("8 turns")

    page.go_back()
    expect(total).to_have_text("16 turns")
    page.go_back()
    expect(page.get_by_label("Sort")).to_have_value("")
    page.go_back()
    select_filter(page, "Verdict")
    page.locator(".values").get_by_role("link", name="Wrong").click()
    expect(page.locator("a.cover")).to_have_text(["turn39"])

    select_filter(page, f"Min {MARKUP_NAME}")
    page.get_by_label("Value").fill("0.25")
    visitor.click_button("Add filter")
    expect(first_scores.get_by_role("listitem").first).to_have_text(f"{MARKUP_NAME} 0.25")
    assert find_violations(page) == []
    page.set_viewport_size({"width": 390, "height": 800})
    expect(first_scores).to_be_in_viewport()
    page.wait_for_function(f"() => !({HAS_OVERFLOW})")


def test_overview_charts_scores_and_links_to_their_turns(traffic, visitor):
    page = visitor.open(f"{OVERVIEW_PATH}?period=3d")
    for name, value in {"correct": "50%", "NPS": "9", "Marked right": "0%"}.items():
        expect(get_tile(page, name).locator(".value")).to_have_text(value)
    bar = get_tile(page, "NPS").get_by_role("group").get_by_role("link").last
    turn_count = re.search(r"-[\d.]+ · mean of (\d+) scored", bar.get_attribute("aria-label"))[1]
    bar.click()
    expect(get_match_total(page)).to_have_text(re.compile(f"^{turn_count} turns?$"))
    expect(page.get_by_label("Sort")).to_have_value("asc:score.NPS")

    page.go_back()
    tone = get_tile(page, "tone").locator(".value")
    expect(tone).to_have_text("75%")
    page.get_by_label("Label of tone").select_option(RUDE)
    expect(tone).to_have_text("25%")
    tone.click()
    expect(get_match_total(page)).to_have_text("10 turns")
    page.go_back()
    expect(tone).to_have_text("25%")


def test_breakdown_and_release_comparison_show_scores(traffic, visitor):
    page = visitor.open(f"{OVERVIEW_PATH}?period=3d&compare=1&compare=2")
    comparison = get_tile(page, "2 against 1")
    expected_rows = {
        "correct": ["80%", "20%", "↓ from 80%"],
        "NPS": ["30", "-12", "↓ from 30"],
        f"tone: {RUDE}": ["0%", "50%", "↑ from 0%"],
        "constructor": ["–", "0.25", ""],
    }
    for name, cells in expected_rows.items():
        expect(comparison.get_by_role("row").filter(has_text=name).locator("td")).to_have_text(
            cells
        )
    assert find_violations(page) == []
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function(f"() => !({HAS_OVERFLOW})")

    breakdown = get_tile(page, "Breakdown")
    visitor.click_button(f"Score {MARKUP_NAME}")
    expect(breakdown.locator("a.cover")).to_have_text(["Not set", "0.25"])
    visitor.click_button("Score tone")
    expect(breakdown.locator("a.cover")).to_have_text(["polite", RUDE])
    visitor.click_button("Verdict")
    breakdown.get_by_role("link", name="Not set").click()
    expect(get_match_total(page)).to_have_text("39 turns")


def test_score_problem_shows_values_on_its_own_scale(server, visitor):
    send_scored_turns(server, 150)
    page = visitor.open("/")
    page.get_by_role("list", name="Problems").get_by_role("link", name="changed from").first.click()
    facts = page.locator(".facts")
    expect(facts).to_contain_text("30 → -12")
    expect(facts).to_contain_text("0.8 → 0.2")
    expect(page.locator("#main")).not_to_contain_text("score.")
    page.locator(".time-chart a").last.click()
    expect(page.get_by_role("list", name="Filters")).to_contain_text("Has score")


def test_alert_on_score_is_saved_and_edited(traffic, server, visitor, receiver):
    server.owner.call("PUT", "/destinations/ops", {"type": "webhook", "url": receiver.url})
    page = visitor.open("/admin/alerts")
    visitor.click_button("Add an alert")
    page.get_by_label("Name").fill("quality")
    page.get_by_label("Watch").select_option(label="Mean of a score")
    expect(page.locator("datalist option[value=NPS]")).to_be_attached()
    page.get_by_label("Score", exact=True).fill("NPS")
    page.get_by_label("Below").fill("-5")
    visitor.click_button("Save alert")
    expect(page.get_by_role("article", name="quality")).to_contain_text(re.compile("NPS.* < -5"))

    visitor.click_button("Edit")
    expect(page.get_by_label("Score", exact=True)).to_have_value("NPS")
    expect(page.get_by_label("Below")).to_have_value("-5")
