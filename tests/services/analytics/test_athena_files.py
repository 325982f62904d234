"""The files in Athena's directory contain metrics and labels, but no messages or payloads."""

import duckdb

from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder
from turnlog.services.analytics.turn_record import COLUMNS


def test_turns_files_contain_no_text_before_or_after_compaction(product: AppHarness) -> None:
    for minute in range(2):
        trace = TraceBuilder(f"conv-{minute}", minute)
        trace.add_retrieval([("policy.md", 0, 0.9, "PRIVATE chunk")])
        trace.add_tool_call(arguments={"query": "PRIVATE argument"}, result="PRIVATE result")
        trace.add_tool_call("refund", error="PRIVATE error")
        trace.add_agent("PRIVATE question", "PRIVATE answer")
        product.owner.send_spans(trace.spans)
        assert product.owner.get("/agents/support/turns", text="private")["total"] == minute + 1

    files = product.deployment.files
    for expected_file_count in (2, 1):
        day = product.owner.get_rows("conv-0")[0]["created_at"][:10]
        names = list(files.list_files(f"index/turns/tenant=acme/agent=support/day={day}"))
        assert len(names) == expected_file_count
        for path in files.get_local_paths(names):
            with duckdb.connect() as database:
                table = database.read_parquet(str(path), hive_partitioning=False)
                assert table.columns == list(COLUMNS)
                assert "private" not in repr(table.fetchall()).lower()
        product.advance_clock(seconds=1000)
        product.run_jobs()
    assert product.owner.get("/agents/support/turns", text="private result")["total"] == 2
