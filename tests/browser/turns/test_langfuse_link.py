"""The link that Langfuse's `get_trace_url()` returns."""

from playwright.sync_api import expect

from tests.support.spans import build_simple_turn


def test_trace_url_opens_turn_and_back_does_not_loop(server, visitor):
    trace = build_simple_turn()
    server.owner.send_spans(trace.spans)
    page = visitor.open(f"/project/acme/traces/{trace.id}")
    page.wait_for_url(f"**/conversations/conv/debug?turn={trace.id}")
    expect(page.get_by_text("Where is my order?").first).to_be_visible()
    page.go_back()
    expect(page.get_by_role("link", name="Turn in support")).to_be_visible()
