"""Query cost grows linearly, and one tenant's queries do not block another tenant's."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import duckdb
import pytest

from tests.support.client import build_agent_path, build_conversation_path
from tests.support.spans import build_simple_turn
from tests.support.waiting import wait_until
from turnlog.services.analytics import engine, id_hashes
from turnlog.services.search import ids

STATS_PATH = "/agents/support/stats"

# In a process of its own, because DuckDB's profiler does not count the memory of list values.
PRINT_PEAK_MEMORY = r"""
import re, sys
from pathlib import Path
from turnlog.local.data import open_deployment
from turnlog.services.analytics import outlier_queries, segments
from turnlog.services.common.context import Context
from turnlog.services.common.roles import create_system_caller
from turnlog.services.common.settings import Settings

caller = create_system_caller("acme", "test")
context = Context(open_deployment(Path(sys.argv[1]), Settings()), caller)
for turn_count in (200, 5000):
    turns = f'''(
        SELECT n AS record, 1 AS conversation_key, 1 AS likeness, n AS start_ns, 1 AS cents,
            if(n < 100, 1000, 20000)::BIGINT AS prompt_tokens, 'succeeded' AS status,
            1 AS prep_latency_ms, 1 AS graph_latency_ms, 1 AS top_score
        FROM range({turn_count}) numbers(n))'''
    kinds = outlier_queries.OUTLIER_KINDS
    query = segments.create_query(context)
    flagged = outlier_queries.find_outliers(query, turns, turn_count, kinds, {})
    assert flagged == {"context_growth": [100]}, flagged
    print(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_findings_memory_is_linear_in_conversation_length(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", PRINT_PEAK_MEMORY, tmp_path])
    short_kib, long_kib = map(int, output.split())
    assert long_kib - short_kib < 50 * 1024


def test_search_counts_each_row_of_conversation_once(product, monkeypatch):
    turns = [build_simple_turn(minute=i, question="needle" if i % 3 else "hay") for i in range(30)]
    product.owner.send_spans([span for turn in turns for span in turn.spans])
    product.owner.get(STATS_PATH)
    store, row_counts = product.deployment.store, []
    count_rows = store.count

    def record_count(span):
        row_counts.append(count_rows(span))
        return row_counts[-1]

    monkeypatch.setattr(store, "count", record_count)
    rows = product.owner.get("/agents/support/turns", text="needle")["turns"]

    assert [row["turn_index"] for row in rows] == [i for i in reversed(range(30)) if i % 3]
    assert sum(row_counts) <= len(turns)


def test_find_query_count_is_independent_of_agent_count(product, monkeypatch):
    monkeypatch.setattr(ids, "_SAMPLED_AGENT_COUNT", 1)
    owner, agent_ids = product.owner, [f"agent-{index}" for index in range(8)]
    for agent_id in agent_ids:
        owner.send_spans(
            build_simple_turn(agent_id, attributes={"user.id": "maria"}).spans, agent_id
        )
    owner.get("/find", id="maria")
    monkeypatch.setattr(product.deployment.feed, "drain_changes", lambda *_: None)
    owner.call("DELETE", build_conversation_path(agent_ids.pop(3)))
    monkeypatch.setattr(engine, "execute_query", run_sql := mock.Mock(wraps=engine.execute_query))

    matches = owner.get("/find", id="maria")["matches"]

    assert [match["agent_id"] for match in matches] == agent_ids
    assert run_sql.call_count <= 3


@pytest.mark.parametrize(("max_hash_count", "opened_for_unknown_id"), [(256, 0), (2, 1)])
def test_find_skips_small_segments_without_id(
    local, monkeypatch, max_hash_count, opened_for_unknown_id
):
    monkeypatch.setattr(id_hashes, "_MAX_HASH_COUNT", max_hash_count)
    for user_id in ("maria", "josé"):
        turn = {"id": f"turn-{user_id}", "user_message": "Hi", "user_id": user_id}
        local.owner.call("POST", f"{build_agent_path(user_id)}/turns", turn)
        local.owner.get(STATS_PATH)
    local.advance_clock(3600)
    local.run_jobs()  # merges the two segments
    files = local.deployment.files
    monkeypatch.setattr(
        files, "get_local_paths", open_files := mock.Mock(wraps=files.get_local_paths)
    )

    assert local.owner.get("/find", id="unknown")["matches"] == []
    assert sum(len(call.args[0]) for call in open_files.call_args_list) == opened_for_unknown_id
    for identifier, kind in (("josé", "user"), ("maria", "user"), ("turn-josé", "turn")):
        assert local.owner.get("/find", id=identifier)["matches"][-1]["kind"] == kind


class BlockingDatabase:
    """A DuckDB connection on which queries of the tenant `acme` run until `release` is set."""

    def __init__(self, connection, started, release, fails_on_memory):
        self.connection, self.started, self.release = connection, started, release
        self.fails_on_memory, self.has_failed = fails_on_memory, False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def cursor(self):
        cursor = BlockingDatabase(self.connection.cursor(), self.started, self.release, False)
        cursor.fails_on_memory, cursor.is_shared = self.fails_on_memory, True
        return cursor

    def execute(self, sql, parameters=None):
        if "tenant=acme" in str(parameters):
            if self.fails_on_memory and hasattr(self, "is_shared") and not self.has_failed:
                self.has_failed = True
                raise duckdb.OutOfMemoryException
            self.started.append(sql)
            self.release.wait(60)
        return self.connection.execute(sql, parameters)


@pytest.mark.parametrize("fails_on_memory", [False, True])
def test_slow_queries_do_not_block_other_tenant(server, monkeypatch, fails_on_memory):
    other = server.create_client("owner", "globex")
    for client in (server.owner, other):
        client.send_spans(build_simple_turn().spans)
        expected = client.get(STATS_PATH)
    started, release, connect = [], threading.Event(), duckdb.connect
    monkeypatch.setattr(engine, "_databases", [])
    monkeypatch.setattr(
        duckdb,
        "connect",
        lambda **options: BlockingDatabase(connect(**options), started, release, fails_on_memory),
    )
    request_count, sent = 45, []  # more than the server has request threads
    server.http.event_hooks["request"].append(sent.append)

    with ThreadPoolExecutor(request_count) as pool:
        try:
            blocked = [pool.submit(server.owner.get, STATS_PATH) for _ in range(request_count)]
            wait_until(lambda: started and len(sent) == request_count)
            for _ in range(3):
                assert other.get(STATS_PATH) == expected
            assert not any(future.done() for future in blocked)
        finally:
            release.set()
    assert [future.result() for future in blocked] == [expected] * request_count
