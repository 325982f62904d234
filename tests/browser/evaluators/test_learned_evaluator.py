"""An evaluator trained on labels of the demo data detects an unlabelled wrong answer."""

import time

from playwright.sync_api import expect

from tests.support.waiting import wait_until
from turnlog.demo.run import AGENT_ID
from turnlog.demo.week_traces import generate_requests
from turnlog.traces.evaluation.agreement import MIN_LABEL_COUNT, MIN_LABELS_PER_CLASS

AGENT = f"/agents/{AGENT_ID}"
OBSOLETE_POLICY = "within 30 days"


def label_queue_items(page, count):
    """Mark the first `count` items by keyboard: wrong if they quote `OBSOLETE_POLICY`."""
    dialog = page.get_by_role("dialog")
    for index in range(count + 1):
        expect(dialog.locator("span[role=status]")).to_contain_text(f"{index + 1} of")
        expect(dialog.get_by_role("region", name="Review")).to_be_visible()
        if index < count:
            page.keyboard.press("w" if OBSOLETE_POLICY in dialog.inner_text() else "r")
    page.keyboard.press("Escape")


def test_learned_evaluator_finds_unlabelled_wrong_conversation(server, visitor):
    # The week's last 250 conversations, which ended an hour ago.
    for body in list(generate_requests(AGENT_ID, time.time_ns() - 3600 * 10**9))[-2:]:
        server.owner.send_spans(body)
    wait_until(lambda: not server.owner.get(f"{AGENT}/stats")["pending"])
    page = visitor.open(f"{AGENT}/search?text=30+days&in=answer")
    visitor.click_button("Review one by one")
    label_queue_items(page, 8)

    page.get_by_role("link", name="Evaluators").click()
    page.get_by_role("link", name="New learned evaluator").click()
    expect(page.locator(".label-counts")).to_contain_text(f"including {MIN_LABELS_PER_CLASS} right")
    page.get_by_label("Name").fill("quality")
    page.get_by_role("button", name="Save evaluator").dblclick()
    expect(page.get_by_text("Too few labels")).to_be_visible()
    visitor.click_button("Label conversations")
    label_queue_items(page, 16)
    expect(page.locator(".label-counts")).to_contain_text("enough to start")
    visitor.click_button("Retrain with the new labels")

    expect(page.get_by_role("region", name="Agreement", exact=True)).to_contain_text("AUROC")
    expect(page.locator(".page-header .pill")).to_have_text("Active")
    page.get_by_role("link", name="Only those with no verdict").click()
    page.locator(".page-search table a.cover").first.click()
    evaluations = page.get_by_role("region", name="Evaluators")
    expect(evaluations.get_by_role("list", name="Lowered by")).to_contain_text("returns-policy.pdf")
    rows = server.owner.get_rows(page.url.split("/")[-2])
    assert any(OBSOLETE_POLICY in row["answer_preview"] for row in rows)
    assert {row["verdict"] for row in rows} == {None}


def test_form_shows_label_count_that_training_needs(server, visitor):
    page = visitor.open("/agents/support/evals?new=learned")

    expect(page.locator(".label-counts")).to_contain_text(
        f"0 right, 0 wrong. It needs at least {MIN_LABEL_COUNT} more labels,"
        f" including {MIN_LABELS_PER_CLASS} right and {MIN_LABELS_PER_CLASS} wrong."
    )
