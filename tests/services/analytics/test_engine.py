"""Failure modes that DuckDB documents."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import duckdb
import pytest

from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn
from turnlog.services.analytics import engine, outlier_queries

STATS_PATH = "/agents/support/stats"


def test_engine_recovers_from_invalidated_database(
    local: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    local.owner.send_spans(build_simple_turn().spans)
    before = local.owner.get(STATS_PATH)
    invalidated = mock.MagicMock()
    invalidated.cursor().execute.side_effect = duckdb.FatalException("It has been invalidated.")
    monkeypatch.setattr(engine, "_databases", [invalidated])
    assert local.owner.request("GET", STATS_PATH).status_code == 503
    assert local.owner.get(STATS_PATH) == before


def test_queries_over_combined_memory_limit_all_succeed(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(engine, "_databases", [])
    monkeypatch.setitem(engine._DUCKDB_SETTINGS, "memory_limit", "40MB")
    sql = "SELECT len(list(n)) FROM range(1000000) numbers(n)"
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: engine.execute_query(tmp_path, sql, {}), range(8)))
    assert answers == [[(1_000_000,)]] * 8


def test_findings_are_equal_when_computed_in_partitions(
    local: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    traces = [TraceBuilder(f"c{number // 10}", number) for number in range(60)]
    for number, trace in enumerate(traces):
        trace.add_model_call(tokens=(90_000 if number % 10 == 7 else 1000, 100)), trace.add_agent()
    local.owner.send_spans([span for trace in traces for span in trace.spans])
    monkeypatch.setattr(outlier_queries, "_MAX_ROWS_PER_PARTITION", 15)
    result = local.owner.get("/agents/support/turns", finding="cost_spike")["turns"]
    assert {row["id"] for row in result} == {trace.id for trace in traces[7::10]}
