"""Tests the filters that select the turns included in a tool's error count."""

from tests.support.spans import TraceBuilder


def test_failed_tool_matches_only_errors_of_that_tool(product):
    for failing_tools in ("a", "b", "ab", ""):
        trace = TraceBuilder(f"fails-{failing_tools}")
        for name in "ab":
            trace.add_tool_call(name, error="down" if name in failing_tools else None)
        trace.add_agent()
        product.owner.send_spans(trace.spans)

    def search_conversations(**query):
        rows = product.owner.get("/agents/support/turns", **query)["turns"]
        return {row["conversation_id"] for row in rows}

    assert search_conversations(failed_tool="a") == {"fails-a", "fails-ab"}
    assert search_conversations(failed_tool=["a", "b"]) == {"fails-a", "fails-b", "fails-ab"}
    assert search_conversations(failed_tool="c") == set()
    assert search_conversations(min_tool_errors=2) == {"fails-ab"}
