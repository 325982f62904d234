"""Cross-conversation queries, against MLflow at 20,000 turns and plain DuckDB at a million."""

import argparse
import random
import tempfile
import time
from functools import partial
from pathlib import Path
from urllib.parse import quote

import duckdb

from benchmarks import workload
from benchmarks.products import BenchmarkServer, Mlflow, Turnlog, run_product
from benchmarks.scale import AGENT, build_fetch, get_peak_mib
from benchmarks.timing import measure_median_ms, measure_ms
from turnlog.local.data import open_deployment
from turnlog.services.analytics import segments
from turnlog.services.analytics.manifest import DayManifest, Segment, load_day_manifests
from turnlog.services.analytics.turn_record import INDEX_VERSION
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.roles import create_system_caller
from turnlog.services.common.settings import Settings

SEED = random.randrange(10**6)
DAY_NS = 86_400 * 10**9
NOW_NS = time.time_ns()
PHRASE = "returns window"  # occurs in one user message per conversation


def build_week_requests(conversations: int) -> list[bytes]:
    starts = (
        NOW_NS - DAY_NS - number * 6 * DAY_NS // conversations for number in range(conversations)
    )
    return workload.encode_batches(
        [
            s
            for n, start in enumerate(starts)
            for s in workload.generate_conversation(SEED, f"c{n}", 20, start)
        ]
    )


def send_requests(product: BenchmarkServer, bodies: list[bytes]) -> None:
    for body in bodies:
        product.send(body)


def wait_for_index(product: Turnlog) -> None:
    while product.call(f"{AGENT}/stats")["pending"]:
        pass


def compare_with_mlflow() -> None:
    bodies = build_week_requests(1000)
    with run_product(Turnlog) as product:
        # The indexer yields to an ingest burst, so most of its work is still pending.
        ingest_ms = measure_ms(partial(send_requests, product, bodies))
        waiting = product.call(f"{AGENT}/stats")["pending"]
        started_at = time.perf_counter()
        wait_for_index(product)
        rate = waiting / (time.perf_counter() - started_at)
        search = f"{AGENT}/turns?limit=50&text={quote(PHRASE)}"
        assert product.call(search)["total"] == 1000
        turnlog_ms = [
            measure_median_ms(
                partial(product.call, f"{AGENT}/stats?group_by=time,status&interval=hour")
            ),
            measure_median_ms(partial(product.call, search)),
        ]
    print(f"Turns a second: {20_000 / ingest_ms * 1000:,.0f} ingested, {rate:,.0f} indexed")
    # MLflow groups latency only by a name that OTLP traces lack, so its series has no groups.
    series = {
        "experiment_ids": ["0"],
        "view_type": "TRACES",
        "metric_name": "latency",
        "aggregations": [
            {"aggregation_type": "PERCENTILE", "percentile_value": p} for p in (50, 95)
        ],
        "time_interval_seconds": 3600,
        "start_time_ms": (NOW_NS - 8 * DAY_NS) // 10**6,
        "end_time_ms": NOW_NS // 10**6,
    }
    search = {
        "locations": [{"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": "0"}}],
        "filter": f"trace.text ILIKE '%{PHRASE}%'",
        "max_results": 50,
    }
    with run_product(Mlflow) as peer:
        send_requests(peer, bodies)
        query_series = partial(peer.call, "/api/3.0/mlflow/traces/metrics", series)
        assert query_series()["data_points"]

        def query_search() -> None:
            assert len(peer.call("/api/3.0/mlflow/traces/search", search)["traces"]) == 50

        # A search takes half a minute, first or repeated, so it is timed once.
        mlflow_ms = [measure_median_ms(query_series), measure_ms(query_search)]
    print("\n| 20,000 turns, ms | turnlog | MLflow | Ratio |\n|---|--:|--:|--:|")
    for label, turnlog_value, peer_value in zip(
        ("A grouped time series", "A text search"), turnlog_ms, mlflow_ms, strict=True
    ):
        print(
            f"| {label} | {turnlog_value:,.1f} | {peer_value:,.0f} "
            f"| {peer_value / turnlog_value:,.1f} |"
        )


def multiply_index(data: Path, copies: int) -> None:
    """Add 20 days to the index alone, each with copies of its 1,000 turns under new ids."""
    context = Context(
        open_deployment(data, Settings()), create_system_caller("default", "benchmark")
    )
    seed = [
        (day, segment_entry)
        for day in load_day_manifests(context, workload.AGENT)
        for segment_entry in day.segments
    ]
    for number in range(20):
        start_ns, query = (NOW_NS // DAY_NS - 29 + number) * DAY_NS, segments.create_query(context)
        day, copy = (
            DayManifest(workload.AGENT, storage_keys.format_day(start_ns)),
            f"copy + {number * copies}",
        )

        def build_key_sql(column: str, copy: str = copy) -> str:
            return f"(hash({column}, {copy}) >> 1)::BIGINT"

        files = {
            kind: f"{segments.build_table_sql(context, query, seed, kind)}, range({copies}) r(copy)"
            for kind in ("turns", "text")
        }
        turns = f"""(SELECT * REPLACE (
            {build_key_sql("record")} AS record, {build_key_sql("turn_key")} AS turn_key,
            {build_key_sql("conversation_key")}
                AS conversation_key, {build_key_sql("record")} % 50000 AS user_key,
            'u' || {build_key_sql("record")} % 50000 AS user_id, 'r' || copy % 5 AS release,
            {start_ns} + {build_key_sql("record")} % {DAY_NS} AS start_ns) FROM {files["turns"]})"""
        text = f"""(SELECT * REPLACE (
            {build_key_sql("record")} AS record, hits_text[:60] AS hits_text,
            'order: B-' || {build_key_sql("record")} % 10000000000 || ' ' || tools_text[-120:]
                AS tools_text
        ) FROM {files["text"]})"""
        model = seed[0][1]
        bases = {basis for _, segment_entry in seed for basis in segment_entry.bases}
        segment = Segment(
            f"{int(time.time())}-{number}",
            {},
            1000 * copies,
            1 << 27,
            model.first_expiry,
            model.last_expiry,
            bases,
            version=INDEX_VERSION,
        )
        with tempfile.TemporaryDirectory() as directory:
            segments._write_files(context, query, Path(directory), day, segment, turns, text)
        day.segments.append(segment)
        key = storage_keys.get_index_day_key("default", day.agent_id, day.day)
        context.store.transact(lambda txn, key=key, day=day: txn.put(key, day, None))


def compare_with_duckdb() -> None:
    metrics_sql = (
        "count(*), count(DISTINCT conversation_key), count(DISTINCT user_key), sum(input_tokens),"
        " sum(output_tokens), sum(cost_cents), quantile_cont(latency_ms, [0.5, 0.95])"
    )
    with run_product(Turnlog) as product, duckdb.connect() as database:
        send_requests(product, build_week_requests(50))
        wait_for_index(product)
        multiply_index(product.data_directory, 50)
        product.stop()
        product.start()  # so that its peak memory is that of querying
        files = "read_parquet('{}/index/{}/*/*/*/*.parquet', hive_partitioning = false)"
        turns, text = (files.format(product.data_directory, kind) for kind in ("turns", "text"))
        ((rare,),) = database.execute(
            f"SELECT split_part(tools_text, ' ', 2) FROM {text} LIMIT 1 OFFSET 500000"
        ).fetchall()
        assert product.call(f"{AGENT}/stats")["groups"][0]["turns"] == 1_001_000
        assert product.call(f"{AGENT}/turns?text={rare}")["total"] == 1
        all_text_sql = (
            "lower(concat_ws(' ', message_text, answer_text, tools_text, errors_text, hits_text))"
        )
        grouped = f"SELECT {{}}, {metrics_sql} FROM {turns} GROUP BY ALL"
        with_tool = f"(SELECT *, unnest(tools).name AS name FROM {turns})"
        by_tool = f"SELECT name, {metrics_sql} FROM {with_tool} GROUP BY ALL"
        queries = {
            "Totals": ("stats", f"SELECT {metrics_sql} FROM {turns}"),
            "By day and release": (
                "stats?group_by=time,release",
                grouped.format(f"start_ns // {DAY_NS}, release"),
            ),
            "By tool": ("stats?group_by=tool", by_tool),
            "By user, of 50,000": (
                "stats?group_by=user",
                grouped.format("user_id") + " ORDER BY 2 DESC LIMIT 1000",
            ),
            "A rare id, with its total": (
                f"turns?text={rare}",
                f"SELECT count(*) FROM {text} WHERE contains({all_text_sql}, '{rare.lower()}')",
            ),
        }
        print("\n| A million turns, ms | turnlog, through HTTP | Bare DuckDB |\n|---|--:|--:|")
        for label, (path, sql) in queries.items():
            turnlog_value = measure_median_ms(build_fetch(product, f"{AGENT}/{path}"), 5)
            peer_value = measure_median_ms(lambda sql=sql: database.execute(sql).fetchall(), 5)
            print(f"| {label} | {turnlog_value:,.0f} | {peer_value:,.0f} |", flush=True)
        print(f"| The server's peak memory, MiB | {get_peak_mib(product):,.0f} | |")


def main() -> None:
    parts = {part.__name__: part for part in (compare_with_mlflow, compare_with_duckdb)}
    parser = argparse.ArgumentParser(description=f"{__doc__} Run benchmarks.compare first.")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
