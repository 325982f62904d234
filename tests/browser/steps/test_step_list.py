import base64

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.coding_run import SYSTEM_PROMPT, CodingRun
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_message

TRACEBACK = "Traceback (most recent call last):\n  File a.py\nKeyError: 'name'"


def test_keyboard_and_search_navigate_run(server: AppHarness, visitor: DashboardPage) -> None:
    run = CodingRun()
    run.read_files(10)
    run.history[0] = build_message("system", f"{SYSTEM_PROMPT}\nBe brief.")
    for attempt in range(4):
        run.add_round(f"Attempt {attempt}.", "python a.py", TRACEBACK, exit_code=1)
    run.finish()
    server.owner.send_spans(run.spans)
    page = visitor.open_debug_view()
    rows = visitor.open_card(0).locator(".step-row")
    selected_row, pane = page.locator(".step-row[aria-expanded=true]"), page.locator(".step-pane")

    expect(page.locator(".repeat-row")).to_contain_text("The 2 steps above, 2 more times")
    assert not [url for url in visitor.requested_urls if "/steps/" in url]
    page.keyboard.press("e")
    expect(selected_row).to_contain_text("exit 1: KeyError: 'name'")
    expect(pane).to_contain_text("File a.py")
    page.keyboard.press("k")
    expect(pane.locator(".diff ins")).to_have_text("Be brief.")
    expect(pane.locator(".role")).to_have_text(["Tool", "Assistant"])
    visitor.click_button("Show the whole prompt (21 more messages)")
    expect(pane.locator(".role").first).to_have_text("System")
    selected_row.click()
    page.keyboard.press("E")
    expect(rows).to_have_count(25)
    page.keyboard.press("E")
    expect(rows).to_have_count(29)
    page.keyboard.press("Escape")
    expect(pane).to_be_hidden()

    page.keyboard.press("/")
    page.keyboard.type("line 79 of part_4.py")
    expect(rows).to_have_count(1)
    page.keyboard.press("Enter")
    expect(pane.locator("mark")).to_have_text("line 79 of part_4.py")


def test_live_run_is_fetched_once_and_stays_expanded(
    server: AppHarness, visitor: DashboardPage
) -> None:
    run = CodingRun()
    run.read_files(12)
    run.add_agent("Fix the parser.", None, end=None)
    server.owner.send_spans(run.spans)
    page = visitor.open_debug_view()
    card = visitor.open_card(0)
    card.locator(".many-calls > summary").click()
    visitor.click_button("Show more tool calls (2 left)")

    for count in range(13, 16):
        run.read_files(1)
        server.owner.send_spans(run.spans[-2:])
        expect(card.locator(".call")).to_have_count(count)
    server.owner.send_spans([run.finish("It is **fixed**.")])
    expect(card.locator(".markdown strong")).to_have_text("fixed")
    expect(card.locator(".turn-summary")).not_to_contain_text("Running")
    expect(card.locator(".call").last).to_be_visible()
    expect(page.locator(".step-row")).to_have_count(31)
    assert len([url for url in visitor.requested_urls if f"/debug-log/{run.id}?" in url]) == 1


def test_markdown_and_media_run_nothing_and_load_nothing(
    server: AppHarness, visitor: DashboardPage
) -> None:
    leak_url = f"{server.url}/healthz?leak"
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="40" onload="alert(1)">'
        f'<image href="{leak_url}"/><script>alert(1)</script></svg>'
    )
    images = [("image/svg+xml", base64.b64encode(svg.encode()).decode()), ("image/png", "AAAA")]
    parts = [{"type": "blob", "mime_type": kind, "content": data} for kind, data in images]
    markdown = f"**Done** <img src={leak_url}> ![chart]({leak_url}) [go](javascript:alert(1))"
    trace = TraceBuilder()
    messages = {
        "gen_ai.input.messages": [{"role": "user", "parts": parts}],
        "gen_ai.output.messages": [build_message("assistant", markdown)],
    }
    model_span = trace.add_model_call(attributes=messages)
    trace.add_agent(attributes={"user.id": "user-7", "tag.tags": ["beta"]})
    server.owner.send_spans(trace.spans)
    page = visitor.open_debug_view(query=f"?turn={trace.id}&step={model_span.span_id.hex()}")
    pane = page.locator(".step-pane")

    expect(pane.locator(".markdown strong")).to_have_text("Done")
    expect(pane.get_by_role("link")).to_have_text(["Image, not loaded: chart"])
    expect(pane.locator(".broken")).to_contain_text("This image is broken")
    expect(pane.locator("img")).to_have_js_property("naturalWidth", 40)
    visitor.click_button("Raw", pane)
    expect(pane).to_contain_text(markdown)
    expect(page.locator(".labels dd")).to_have_text(["user-7", "beta"])
    assert leak_url not in visitor.requested_urls


def test_long_json_is_a_tree(server: AppHarness, visitor: DashboardPage) -> None:
    trace = TraceBuilder()
    orders = [{"id": number, "note": "late " * 30} for number in range(20)]
    tool_span = trace.add_tool_call(result={"count": 20, "orders": orders})
    trace.add_agent()
    server.owner.send_spans(trace.spans)
    tree = visitor.open_debug_view(
        query=f"?turn={trace.id}&step={tool_span.span_id.hex()}"
    ).locator(".step-pane .tree")
    tree.get_by_text("20 items").click()
    expect(tree.locator("details details")).to_have_count(20)


def test_enter_in_run_search_cycles_through_matches(server, visitor):
    trace = TraceBuilder()
    for index, result in enumerate(["parcel one", "nothing", "parcel two", "parcel three"]):
        trace.add_tool_call(f"tool_{index}", index * 10, index * 10 + 5, result=result)
    trace.add_agent()
    server.owner.send_spans(trace.spans)
    page = visitor.open_debug_view()
    search_box = visitor.open_card(0).get_by_label("Search this run")
    search_box.fill("parcel")
    expect(page.locator(".step-row .excerpt")).to_have_count(3)

    for key, index in [("Enter", 0), ("Enter", 2), ("Enter", 3), ("Enter", 0), ("Shift+Enter", 3)]:
        page.keyboard.press(key)
        expect(page.locator(".step-pane h4")).to_have_text(f"tool_{index}")
        expect(page.locator(".step-pane mark")).to_have_text("parcel")
    expect(search_box).to_be_focused()
