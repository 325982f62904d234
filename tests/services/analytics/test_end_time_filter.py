"""`ended_since` and `ended_until` select turns by end time."""

from tests.support.spans import TraceBuilder
from turnlog.traces.json_values import format_iso_time


def test_end_time_filter_finds_turn_that_started_days_earlier(product):
    long_turn, short_turn = TraceBuilder("long", -3 * 1440), TraceBuilder("short", -10)
    long_turn.add_agent(end=3 * 86_400_000)
    short_turn.add_agent()
    product.owner.send_spans(long_turn.spans + short_turn.spans)
    boundary = format_iso_time(TraceBuilder(minute=-5).start_ns)

    def search_ids(**filters):
        return [row["id"] for row in product.owner.get("/agents/support/turns", **filters)["turns"]]

    assert search_ids(ended_since=boundary) == [long_turn.id]
    assert search_ids(ended_until=boundary) == [short_turn.id]
