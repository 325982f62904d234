import re

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.browser.support_turns import (
    COSTLY_TURN,
    OBSOLETE_POLICY,
    SLOW_TURN,
    build_support_turn,
    send_in_batches,
    send_support_conversation,
)
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn


def test_one_click_leads_from_slow_turn_to_wrong_chunk(
    server: AppHarness, visitor: DashboardPage
) -> None:
    send_support_conversation(server.owner)
    pattern = server.url + "/healthz?document={documentId}#{chunkIndex}"
    server.owner.call("PATCH", "/agents/support/settings", {"knowledge_base_url": pattern})
    page = visitor.open_debug_view()

    expect(visitor.get_card(SLOW_TURN)).to_contain_text(
        re.compile("1,840 ms.*612 prep.*1,228 graph")
    )
    expect(page.locator(".turn.flagged .index")).to_have_text(["Turn 11", "Turn 12"])
    assert not [url for url in visitor.requested_urls if "/debug-log/" in url]

    hits = visitor.open_card(SLOW_TURN).locator(".hit")
    expect(hits).to_have_count(3)
    expect(hits.last).to_be_in_viewport(ratio=1)
    for expected_text in ("returns-policy.pdf", "chunk 4", "0.91", OBSOLETE_POLICY):
        expect(hits.first).to_contain_text(expected_text)
    with page.expect_popup() as opened:
        hits.first.get_by_role("link", name="Open in knowledge base").click()
    expect(opened.value).to_have_url(f"{server.url}/healthz?document=doc-returns-policy.pdf#4")


def test_cost_spike_names_its_tool_without_click(
    server: AppHarness, visitor: DashboardPage
) -> None:
    send_support_conversation(server.owner)
    page = visitor.open_debug_view()

    finding_text = "3.94¢ against a usual 0.63¢; search_web accounts for 3.30¢."
    expect(page.get_by_role("region", name="Findings")).to_contain_text(
        f"Turn 12 cost {finding_text}"
    )
    expect(visitor.get_card(COSTLY_TURN)).to_contain_text(finding_text)

    visitor.click_button("Sort by cost")
    expect(visitor.cards.first).to_have_accessible_name("Turn 12")
    expect(page).to_have_url(re.compile("sort=cost_cents"))
    page.reload()
    expect(visitor.cards.first).to_have_accessible_name("Turn 12")


def test_long_conversation_loads_in_pages_of_100(
    server: AppHarness, visitor: DashboardPage
) -> None:
    traces = [build_simple_turn(minute=index) for index in range(230)]
    traces[210].add_tool_call(error="no such order")
    send_in_batches(server.owner, traces)
    page = visitor.open_debug_view()
    expect(page.locator(".badge")).to_have_text("100 of 230 turns")

    page.get_by_role("button", name="Turn 210 got an error").click()
    expect(visitor.get_card(210).locator(".call")).to_contain_text("no such order")

    visitor.click_button("Load previous")
    expect(page.locator(".badge")).to_have_text("200 of 230 turns")
    visitor.click_button("Load previous")
    expect(visitor.cards.locator(".index")).to_have_text([f"Turn {n}" for n in range(230)])
    expect(visitor.get_card(210).locator(".call")).to_be_visible()
    expect(page.get_by_role("button", name="Load more")).to_be_hidden()
    expect(visitor.get_card(210).get_by_role("button", name="Explain this run")).to_be_visible()


def test_failed_sort_keeps_order(server: AppHarness, visitor: DashboardPage) -> None:
    send_in_batches(server.owner, [build_simple_turn(minute=index) for index in range(101)])
    page = visitor.open_debug_view()
    page.route(re.compile("sort="), lambda route: route.abort(), times=1)

    visitor.click_button("Sort by cost")
    expect(page.get_by_text("turnlog cannot be reached.")).to_be_visible()
    visitor.click_button("Load more")
    expect(visitor.cards.last).to_have_accessible_name("Turn 100")


def test_second_visit_downloads_no_file(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    page = visitor.open_debug_view()
    expect(visitor.open_card(0).locator(".step-row").first).to_be_visible()

    page.reload()
    expect(visitor.get_card(0).locator(".step-row").first).to_be_visible()
    loaded = page.evaluate("performance.getEntriesByType('resource').map((e) => e.toJSON())")
    assert {entry["transferSize"] for entry in loaded if "/static/" in entry["name"]} == {0}


def test_failure_count_cycles_through_failed_turns(
    server: AppHarness, visitor: DashboardPage
) -> None:
    errors = {1: "first fault", 104: "second fault"}
    send_in_batches(
        server.owner, [build_simple_turn(minute=n, error=errors.get(n)) for n in range(105)]
    )
    page = visitor.open_debug_view()

    for index, error in errors.items():
        page.get_by_title("Open the next failed turn").click()
        expect(visitor.get_card(index).locator(".failure")).to_contain_text(error)


def test_step_has_url_and_renders_messages(server: AppHarness, visitor: DashboardPage) -> None:
    trace = build_support_turn(0)
    server.owner.send_spans(trace.spans)
    page = visitor.open_debug_view()
    visitor.open_card(0).locator(".step-row").last.click()
    expect(page).to_have_url(re.compile(f"turn={trace.id}&step={trace.spans[3].span_id.hex()}$"))

    page.reload()
    expect(page.locator(".chat .role")).to_have_text(["System", "User", "Assistant"])
    expect(page.locator(".chat").last).to_contain_text("It left our warehouse on Tuesday.")


def test_card_shows_estimate_and_what_was_billed(
    server: AppHarness, visitor: DashboardPage
) -> None:
    trace = build_simple_turn()
    server.owner.send_spans(trace.spans)
    event = {"event_id": "e", "conversation_id": "conv", "turn_id": trace.id, "cost_cents": 0.5}
    server.owner.call("POST", "/agents/support/usage-callback", event)
    page = visitor.open_debug_view()

    expect(visitor.get_card(0).locator(".cost")).to_have_text("0.50¢ billed 0.35¢ est.")
    expect(page.get_by_role("region", name="Totals").locator("dd").first).to_have_text("0.50¢")


def test_view_is_keyboard_operable(server: AppHarness, visitor: DashboardPage) -> None:
    send_support_conversation(server.owner)
    server.owner.send_spans(build_simple_turn("older", minute=-5).spans)
    page = visitor.open_debug_view()
    expect(visitor.cards).to_have_count(20)

    for key in ("j", "j", "ArrowDown", "k", "Enter"):
        page.keyboard.press(key)
    expect(visitor.get_card(1).locator(".hit")).to_have_count(3)
    page.keyboard.press("Escape")
    expect(page.locator(".turn.open")).to_have_count(0)

    page.keyboard.press("n")
    expect(visitor.get_card(SLOW_TURN)).to_contain_text(OBSOLETE_POLICY)
    page.get_by_role("slider", name="Cost by turn").press("Enter")
    expect(visitor.get_card(COSTLY_TURN).locator(".call")).to_contain_text("best kettles")

    page.keyboard.press("]")
    expect(page.get_by_role("heading", level=1)).to_have_text("older")


def test_run_appears_step_by_step_without_reload(
    server: AppHarness, visitor: DashboardPage
) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    page = visitor.open_debug_view()
    expect(visitor.cards).to_have_count(1)

    run = TraceBuilder(minute=1)
    server.owner.send_spans([run.add_agent("Still there?", None, end=None)])
    expect(visitor.get_card(1)).to_contain_text("Running")
    steps = visitor.open_card(1).locator(".step-row")
    expect(steps).to_have_count(1)

    server.owner.send_spans([run.add_tool_call(result={"found": True})])
    expect(steps).to_have_count(2)
    expect(visitor.get_card(1).locator(".call")).to_contain_text('"found": true')

    server.owner.send_spans([run.add_agent("Still there?", "Yes, right here.")])
    expect(visitor.get_card(1)).to_contain_text("Yes, right here.")
    expect(visitor.get_card(1)).not_to_contain_text("Running")
    expect(steps).to_have_count(2)
    expect(page.locator(".badge")).to_have_text("2 of 2 turns")


def test_idle_tab_stops_polling_and_resumes(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    visitor.page.clock.install()
    page = visitor.open_debug_view()
    expect(page.locator(".live")).to_have_text("Live")

    page.clock.fast_forward("11:00")
    expect(page.locator(".live")).to_have_text("Paused while idle")
    server.owner.send_spans(build_simple_turn(minute=1).spans)
    expect(visitor.cards).to_have_count(1)

    page.mouse.move(5, 5)
    expect(visitor.cards).to_have_count(2)


def test_failed_load_shows_cause_and_can_be_retried(
    server: AppHarness, visitor: DashboardPage
) -> None:
    page = visitor.open_debug_view("absent")
    expect(page.get_by_role("alert")).to_contain_text("Not found")

    server.owner.send_spans(build_simple_turn().spans)
    failure = {"detail": "The store is unavailable."}
    page.route("**/debug-log/*", lambda route: route.fulfill(status=500, json=failure))
    visitor.open_debug_view()
    card = visitor.open_card(0)
    expect(card.get_by_role("alert")).to_contain_text(failure["detail"])
    page.unroute("**/debug-log/*")
    visitor.click_button("Try again")
    expect(card).to_contain_text("On its way.")


def test_narrow_window_has_no_horizontal_scroll(server: AppHarness, visitor: DashboardPage) -> None:
    send_support_conversation(server.owner)
    visitor.page.set_viewport_size({"width": 360, "height": 740})
    page = visitor.open_debug_view()
    visitor.open_card(SLOW_TURN).locator(".step-row").last.click()

    expect(page.locator(".chat")).to_have_count(3)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
