from urllib.parse import quote

from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.browser.support_turns import send_in_batches, send_support_conversation
from tests.support.client import build_agent_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_message, build_simple_turn

MARKUP = '<img src=x onerror="alert(1)"><b>a/b ?#%</b>'


def test_markup_is_shown_as_text_on_every_page(server: AppHarness, visitor: DashboardPage) -> None:
    trace = TraceBuilder(MARKUP)
    metadata = {"source": MARKUP, "url": "javascript:alert(1)"}
    hit = {"id": MARKUP, "content": MARKUP, "metadata": metadata}
    retrieval = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": [hit]}
    trace.add_span(MARKUP, 0, 50, retrieval)
    trace.add_model_call(
        name=MARKUP, attributes={"gen_ai.input.messages": [build_message("user", MARKUP)]}
    )
    trace.add_tool_call(
        MARKUP, arguments={MARKUP: MARKUP}, error=MARKUP, attributes={MARKUP: MARKUP}
    )
    trace.add_agent(MARKUP, MARKUP, attributes={"user.id": MARKUP})
    server.owner.send_spans(trace.spans, service=MARKUP)
    injected = visitor.page.locator("main :is(img, b, a[href^='javascript'])")

    page = visitor.open("/")
    page.get_by_role("link", name=MARKUP).click()
    for dimension in ("Model", "Tool", "Document", "User"):
        visitor.click_button(dimension)
        expect(page.get_by_role("columnheader", name=dimension, exact=True)).to_be_visible()
        expect(page.get_by_role("table")).to_contain_text(MARKUP)
        expect(injected).to_have_count(0)
    page.get_by_role("link", name="Conversations").click()
    page.get_by_role("table").get_by_role("link", name=MARKUP).click()
    card = visitor.open_card(0)
    expect(card.locator(".step-row")).to_have_count(4)
    card.locator(".step-row[data-kind=model]").click()
    card.locator(".step-pane").get_by_text("attributes").click()
    parts = (".hit h4", ".hit .text", ".call h4", ".call .erred", ".chat", ".pairs", ".model")
    for part in (*parts, ".step-row[data-kind=tool]"):
        expect(card.locator(part).first).to_contain_text(MARKUP)
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(card.get_by_role("link", name="Open in knowledge base")).to_have_count(0)
    expect(injected).to_have_count(0)

    for path in (build_agent_path(MARKUP, MARKUP), f"/agents/{quote(MARKUP, safe='')}/search"):
        visitor.open(path)
        expect(page.locator(".thread, table")).to_contain_text(MARKUP)
        expect(injected).to_have_count(0)


def test_integer_beyond_javascript_precision_keeps_digits(
    server: AppHarness, visitor: DashboardPage
) -> None:
    trace = build_simple_turn()
    trace.add_tool_call(arguments={"order": 9007199254740993})
    server.owner.send_spans(trace.spans)
    visitor.open_debug_view()
    expect(visitor.open_card(0).locator(".call")).to_contain_text('"order": 9007199254740993')


def test_3_mb_output_is_collapsed_and_expands_fully(
    server: AppHarness, visitor: DashboardPage
) -> None:
    output = "a line of the report\n" * 75_000 + "🙂x" * 500_000 + "the end"
    trace = build_simple_turn()
    trace.add_tool_call(result=output)
    server.owner.send_spans(trace.spans)
    visitor.open_debug_view()

    shown = visitor.open_card(0).locator(".call .text")
    assert len(shown.text_content() or "") < 1100
    visitor.click_button("Show all")
    expect(visitor.page.get_by_role("button", name="Show less")).to_be_visible()
    assert shown.text_content() == output


def test_turn_of_10_000_steps_renders_only_visible_rows(
    server: AppHarness, visitor: DashboardPage
) -> None:
    trace, parent = TraceBuilder(), None
    for number in range(9_999):
        parent = trace.add_span(f"step {number}", number, number + 1, parent=parent)
    trace.add_agent(end=10_000)
    server.owner.send_spans(trace.spans)
    page = visitor.open_debug_view(
        query=f"?turn={trace.id}&step={trace.spans[9_000].span_id.hex()}"
    )

    selected_row = page.locator(".step-row[aria-expanded=true]")
    expect(selected_row).to_contain_text("step 9000")
    expect(selected_row).to_be_in_viewport()
    assert page.locator(".step-row").count() < 100
    page.locator(".steps").evaluate("(list) => list.scrollTo(0, list.scrollHeight / 2)")
    expect(page.locator(".step-row", has_text="step 5005")).to_be_in_viewport()
    page.keyboard.press("End")
    expect(selected_row).to_contain_text("step 9998")
    expect(selected_row).to_be_in_viewport()
    page.get_by_label("Search this run").fill("step 9998")
    expect(page.locator(".step-row")).to_have_count(1)


def test_last_of_5_000_turns_is_one_click_away(server: AppHarness, visitor: DashboardPage) -> None:
    traces = [build_simple_turn(minute=index / 20) for index in range(5_000)]
    traces[-1].add_model_call(tokens=(50_000, 100))
    send_in_batches(server.owner, traces)
    page = visitor.open_debug_view()

    expect(page.locator(".badge")).to_have_text("100 of 5,000 turns")
    page.get_by_role("slider", name="Cost by turn").locator(".flagged").click()
    expect(visitor.get_card(4_999).locator(".step-row")).to_have_count(3)
    expect(visitor.cards).to_have_count(100)


def test_first_screen_of_500_turns_is_under_200_kb(
    server: AppHarness, visitor: DashboardPage
) -> None:
    send_support_conversation(server.owner, 500)
    page = visitor.open_debug_view()
    expect(visitor.cards).to_have_count(100)

    loaded = page.evaluate("performance.getEntries().map((entry) => entry.transferSize ?? 0)")
    assert 20_000 < sum(loaded) < 200_000
    assert all(url.startswith(server.url) for url in visitor.requested_urls)
