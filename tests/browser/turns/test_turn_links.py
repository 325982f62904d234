"""A link to a turn loads that turn in parallel with the list, and only once."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.spans import build_simple_turn


@pytest.mark.parametrize("failures", [0, 1])
def test_linked_turn_opens(server, visitor, failures):
    trace = build_simple_turn()
    server.owner.send_spans(trace.spans)
    if failures:
        visitor.page.route(re.compile("steps=outline"), lambda route: route.abort(), times=1)
    visitor.open_debug_view(query=f"?turn={trace.id}")
    expect(visitor.get_card(0).locator(".step-row").first).to_be_visible()
    assert sum("steps=outline" in url for url in visitor.requested_urls) == 1 + failures
