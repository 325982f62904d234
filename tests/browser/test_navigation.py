"""Navigation by links and by Back."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.dashboard_page import DashboardPage
from tests.support.client import build_agent_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn


def test_open_page_follows_its_turn(server: AppHarness, visitor: DashboardPage) -> None:
    trace = TraceBuilder(minute=1)
    server.owner.send_spans([*build_simple_turn().spans, trace.add_model_call()])
    page = visitor.open_debug_view(trace.id, f"?turn={trace.id}")
    expect(visitor.get_card(0)).to_contain_text("The agent is working")
    old_link = page.url

    server.owner.send_spans([trace.add_agent(answer="Found it.")])
    for arrive in (lambda: None, lambda: page.goto(old_link)):
        arrive()
        expect(page).to_have_url(re.compile(f"/conversations/conv/debug\\?turn={trace.id}$"))
        expect(visitor.get_card(1)).to_contain_text("Found it.")
        expect(page.locator(".live")).to_have_text("Live")


@pytest.mark.parametrize("path", ["/agents/support/search", "/agents/support"])
def test_back_restores_scroll_position(
    server: AppHarness, visitor: DashboardPage, path: str
) -> None:
    turns = [
        build_simple_turn(f"c{number}", number, question=f"c{number}") for number in range(130)
    ]
    server.owner.send_spans([span for turn in turns for span in turn.spans])
    page = visitor.open(path)
    visitor.click_button("Load more")
    link = page.get_by_role("link", name="c20", exact=True)
    link.scroll_into_view_if_needed()
    top = link.evaluate("link => link.getBoundingClientRect().top")
    link.click()
    expect(visitor.get_card(0)).to_be_visible()

    server.owner.send_spans(build_simple_turn("newer", 200).spans)
    page.go_back()
    expect(link).to_be_focused()
    assert link.evaluate("link => link.getBoundingClientRect().top") == pytest.approx(top, abs=2)


def test_related_turns_link_filters_by_document_id(
    server: AppHarness, visitor: DashboardPage
) -> None:
    hits = {
        "first": ("d1", "faq.md", "intro"),
        "renamed": ("d1", "help.md", "intro"),
        "namesake": ("d2", "faq.md", "intro"),
        "elsewhere": ("d1", "faq.md", "outro"),
    }
    for message, (document, name, chunk) in hits.items():
        hit = {"documentId": document, "documentName": name, "chunkId": chunk}
        posted = {"user_message": message, "retrievals": [hit]}
        server.owner.call("POST", f"{build_agent_path('conv')}/turns", posted)
    page = visitor.open_debug_view()
    visitor.open_card(0).get_by_role("link", name="Other turns that used this chunk").click()

    expect(page.locator("a.cover")).to_have_text(["renamed", "first"])
    expect(page.get_by_role("list", name="Filters")).to_contain_text("Chunk intro")


def test_prep_and_graph_are_explained(server: AppHarness, visitor: DashboardPage) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    page = visitor.open_debug_view()
    for name in ("prep", "graph"):
        for part in (page.locator(".headings"), visitor.get_card(0)):
            hint = re.compile("first model or tool call")
            expect(part.locator(f"span.{name}")).to_have_attribute("title", hint)


def test_related_turns_link_with_chunk_index_filters_by_document_id(
    server: AppHarness, visitor: DashboardPage
) -> None:
    hits = {"first": ("d1", "faq.md"), "renamed": ("d1", "help.md"), "namesake": ("d2", "faq.md")}
    for message, (document, name) in hits.items():
        hit = {"documentId": document, "documentName": name, "chunkIndex": 4}
        posted = {"user_message": message, "retrievals": [hit]}
        server.owner.call("POST", f"{build_agent_path('conv')}/turns", posted)
    page = visitor.open_debug_view()
    visitor.open_card(0).get_by_role("link", name="Other turns that used this chunk").click()

    expect(page.locator("a.cover")).to_have_text(["renamed", "first"])


def test_reload_requests_debug_data_before_page_module_arrives(
    server: AppHarness, visitor: DashboardPage
) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    page = visitor.open_debug_view(query="?sort=latency_ms")
    expect(visitor.get_card(0)).to_be_visible()
    held_routes = []
    page.route("**/static/DebugPage-*", lambda route: held_routes.append(route))

    with page.expect_response("**/debug-log?*"):
        page.reload()
    page.unroute_all()

    expect(visitor.get_card(0)).to_be_visible()
    urls = page.evaluate("performance.getEntriesByType('resource').map(({ name }) => name)")
    assert sum("/debug-log?sort=latency_ms&limit=100" in url for url in urls) == 1
