"""No page runs a framework agent's unguarded refund tool without consent."""

from playwright.sync_api import expect

from tests.browser.forks.test_what_if import confirm_dialog, fork_from_first_turn
from tests.frameworks.test_consent import agent, bench  # noqa: F401


def test_fork_page_requires_consent(visitor, agent):  # noqa: F811
    fork_from_first_turn(visitor)
    visitor.click_button("Run what-if")
    expect(visitor.page.get_by_role("dialog").get_by_role("listitem")).to_contain_text("Unknown")
    confirm_dialog(visitor, "Some tools may run for real", "Cancel")
    assert agent.webhook.calls == []

    visitor.page.wait_for_timeout(650)
    visitor.click_button("Run what-if")
    confirm_dialog(visitor, "Some tools may run for real", "Run anyway")
    expect(visitor.page.get_by_text("Not guarded: ran for real")).to_be_visible()
    assert agent.refunds == ["A-1"]


def test_replay_dialog_requires_consent(server, visitor, agent):  # noqa: F811
    page = visitor.open("/agents/support/search")
    visitor.click_button("Replay these turns")
    confirm_dialog(visitor, "Replay these turns", "Replay 1 turn")
    assert server.owner.get("/agents/support/replays")["replays"] == []

    page.get_by_role("checkbox", name="Let them run for real").check()
    visitor.click_button("Replay 1 turn")
    expect(page.get_by_role("list", name="Summary")).to_contain_text(
        "refund is not guarded, and ran for real"
    )
    assert agent.refunds == ["A-1"]
