"""An operator reviews turns, and sets up an alert."""

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.services.ingest.test_scores import create_score
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn


def test_turn_is_marked_noted_and_corrected(server: AppHarness, visitor: DashboardPage) -> None:
    trace = build_simple_turn()
    server.owner.send_spans(trace.spans)
    create_score(server.create_client("agent"), trace.id, value=0, comment="<b>Not helpful</b>")
    page = visitor.open_debug_view()
    summary = visitor.get_card(0).locator(".turn-summary")
    expect(summary).to_contain_text("Thumbs down")
    review = visitor.open_card(0).get_by_role("region", name="Review")
    expect(review).to_contain_text("<b>Not helpful</b>")
    review.get_by_role("button", name="Right").dblclick()
    expect(summary).to_contain_text("Marked right")

    visitor.click_button("Add a note")
    page.keyboard.type("Ask Jo")
    create_score(
        server.owner, trace.id, value=1
    )  # a concurrent update must not overwrite the draft
    expect(summary).to_contain_text("Thumbs up")
    page.keyboard.press("Control+Enter")
    expect(review.locator(".remark").first).to_contain_text("Ask Jo")
    visitor.click_button("Correct the answer")
    page.get_by_label("Expected answer").fill("It is lost.")
    visitor.click_button("Save answer")
    expect(summary).to_contain_text("Marked wrong")
    scores = server.owner.get_turn(trace.id)["scores"]
    assert [(s["name"], s["expected"]) for s in scores if s["name"] != "user_feedback"] == [
        ("verdict", None),
        ("note", None),
        ("verdict", "It is lost."),
    ]


def test_results_are_reviewed_by_keyboard(server: AppHarness, visitor: DashboardPage) -> None:
    for number in range(3):
        server.owner.send_spans(
            build_simple_turn(minute=number, question=f"Question {number}").spans
        )
    page = visitor.open("/agents/support/search")
    visitor.click_button("Review one by one")
    dialog = page.get_by_role("dialog")
    for key, number in (("r", 2), ("j", 1), ("k", 0), ("w", 1)):
        expect(dialog).to_contain_text(f"Question {number}")
        page.keyboard.press(key)
    expect(dialog).to_contain_text("3 of 3")
    expect(dialog).to_contain_text("Question 0")
    page.keyboard.press("n")
    page.keyboard.type("wrong, or right?")
    page.keyboard.press("Control+Enter")
    expect(dialog.locator(".remark")).to_contain_text("wrong, or right?")
    page.keyboard.press("j")
    expect(dialog).to_contain_text("That was the last turn")
    page.keyboard.press("Escape")
    expect(page.locator("table .mark")).to_have_text(["Marked right", "Marked wrong"])
    assert [row["verdict"] for row in server.owner.get_rows()] == [None, "wrong", "right"]


def test_queue_saves_typed_note_on_next_and_keeps_it_if_saving_fails(server, visitor):
    traces = [build_simple_turn(minute=index, question=f"Question {index}") for index in range(2)]
    server.owner.send_spans([span for trace in traces for span in trace.spans])
    page = visitor.open("/agents/support/search")
    visitor.click_button("Review one by one")
    visitor.click_button("Add a note")
    page.keyboard.type("Wrong policy")

    page.route("**/scores", lambda route: route.fulfill(status=500, json={"detail": "Disk full."}))
    visitor.click_button("Next turn")
    expect(page.get_by_text("Disk full.")).to_be_visible()
    expect(page.get_by_label("Note", exact=True)).to_have_value("Wrong policy")
    page.unroute("**/scores")
    visitor.click_button("Next turn")

    expect(page.get_by_role("dialog")).to_contain_text("Question 0")
    scores = server.owner.get_turn(traces[1].id)["scores"]
    assert [score["comment"] for score in scores] == ["Wrong policy"]


def test_queue_restores_unsaved_correction(server, visitor):
    for index in range(2):
        server.owner.send_spans(build_simple_turn(minute=index, question=f"Question {index}").spans)
    page = visitor.open("/agents/support/search")
    visitor.click_button("Review one by one")
    visitor.click_button("Correct the answer")
    page.get_by_label("Expected answer").fill("It is lost.")

    visitor.click_button("Next turn")
    expect(page.get_by_role("dialog")).to_contain_text("Question 0")
    visitor.click_button("Previous turn")

    expect(page.get_by_label("Expected answer")).to_have_value("It is lost.")
