"""The indexer and its worker, and the template's Lambda and Athena configuration for the index."""

import json
import re
import traceback
from datetime import UTC, datetime
from typing import Any

import pytest

from tests.aws.support.lambdas import FAILED_BATCHES, LambdaHarness
from tests.aws.support.template import FUNCTIONS, ROOT, get_properties
from tests.support.spans import build_simple_turn
from turnlog.services.analytics import indexer, rebuild
from turnlog.services.analytics.turn_record import COLUMNS
from turnlog.storage.s3 import Bucket
from turnlog.storage.table import CHANGE_FEED_PREFIX

RETRY_EVENT = {"retry_failed_batches": True}


def _get_search_counts(lambdas: LambdaHarness) -> tuple[int, int]:
    page = lambdas.owner.get("/agents/support/turns")
    return page["total"], page["pending"]


def _read_filtered_batch(lambdas: LambdaHarness) -> dict[str, Any]:
    """Return the stream's new records that pass the event source mapping's filter."""
    records = lambdas.read_stream_batch()["Records"]
    return {
        "Records": [
            record
            for record in records
            if record["dynamodb"]["Keys"]["sk"]["S"].startswith(CHANGE_FEED_PREFIX)
        ]
    }


def _list_failed_batches() -> list[str]:
    return Bucket(FAILED_BATCHES).list_files("aws/lambda")


def test_turn_is_pending_until_stream_delivers_it(lambdas: LambdaHarness) -> None:
    lambdas.owner.send_spans(build_simple_turn().spans)
    assert _get_search_counts(lambdas) == (0, 1)
    batch = lambdas.read_stream_batch()
    for _ in range(2):  # Lambda may deliver it twice
        lambdas.invoke("indexer", batch)
        assert _get_search_counts(lambdas) == (1, 0)


def test_batch_in_failure_destination_is_indexed_later(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    def fail(*_: object) -> None:
        raise ValueError("otter-4Lq9z")

    lambdas.owner.send_spans(build_simple_turn().spans)
    batch = _read_filtered_batch(lambdas)
    with monkeypatch.context() as outage:
        outage.setattr("turnlog.services.analytics.indexer.write_segment", fail)
        with pytest.raises(RuntimeError) as raised:
            lambdas.invoke("indexer", batch)
        assert "otter" not in str(raised.value)
        lambdas.store_failed_batch(batch)
        assert lambdas.invoke("index_worker", RETRY_EVENT) == {"indexed": 0}
    assert "JobFaults" in capsys.readouterr().out
    assert (_get_search_counts(lambdas), len(_list_failed_batches())) == ((0, 1), 1)

    assert lambdas.invoke("index_worker", RETRY_EVENT) == {"indexed": 1}
    assert (_get_search_counts(lambdas), _list_failed_batches()) == ((1, 0), [])


def test_stream_failure_is_isolated_to_its_tenant(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    write_segment = indexer.write_segment

    def fail_for_globex(context: Any, *arguments: Any) -> Any:
        if context.tenant == "globex":
            raise ValueError(payload)
        return write_segment(context, *arguments)

    payload, initech = "otter-4Lq9z", lambdas.create_client("owner", "initech")
    for client in (lambdas.owner, lambdas.create_client("owner", "globex"), initech):
        client.send_spans(build_simple_turn().spans)
    records = _read_filtered_batch(lambdas)["Records"]
    failing = [r for r in records if r["dynamodb"]["Keys"]["pk"]["S"].startswith("globex#")]
    monkeypatch.setattr(indexer, "write_segment", fail_for_globex)

    assert lambdas.invoke("indexer", {"Records": records}) == {
        "batchItemFailures": [{"itemIdentifier": r["dynamodb"]["SequenceNumber"]} for r in failing]
    }
    assert (_get_search_counts(lambdas), initech.get("/agents/support/turns")["total"]) == (
        (1, 0),
        1,
    )
    assert "ReportBatchItemFailures" in get_properties("ChangedRows")["FunctionResponseTypes"]

    # Lambda's retry starts at the first failed record, and only an error makes it bisect.
    with pytest.raises(RuntimeError) as raised:
        lambdas.invoke("indexer", {"Records": records[records.index(failing[0]) :]})
    assert payload not in "".join(traceback.format_exception(raised.value))
    assert payload not in capsys.readouterr().out


def test_unreadable_batch_is_kept_and_blocks_no_other(lambdas: LambdaHarness) -> None:
    lambdas.owner.send_spans(build_simple_turn().spans)
    lambdas.store_failed_batch(lambdas.read_stream_batch())
    Bucket(FAILED_BATCHES).write("aws/lambda/without-payload", [b"{}"])
    assert lambdas.invoke("index_worker", RETRY_EVENT) == {"indexed": 1}
    assert (_get_search_counts(lambdas), _list_failed_batches()) == (
        (1, 0),
        ["aws/lambda/without-payload"],
    )


def test_ttl_removal_record_is_skipped(lambdas: LambdaHarness) -> None:
    lambdas.owner.send_spans(build_simple_turn().spans)
    identity = {"userIdentity": {"type": "Service", "principalId": "dynamodb.amazonaws.com"}}
    lambdas.invoke(
        "indexer", {"Records": [r | identity for r in lambdas.read_stream_batch()["Records"]]}
    )
    assert lambdas.list_object_keys("index/") == []


def test_rebuild_continues_without_waiting_for_schedule(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(rebuild, "_MAX_TURNS_PER_STEP", 2)
    lambdas.owner.send_spans(
        [span for minute in range(5) for span in build_simple_turn("c", minute).spans]
    )
    lambdas.owner.call("POST", "/agents/support/index/rebuild")
    assert lambdas.drain_queue("TURNLOG_INDEX_QUEUE", "index_worker") == []
    assert _get_search_counts(lambdas) == (5, 0)


def test_stream_mapping_filters_rows_and_limits_delay() -> None:
    mapping = get_properties("ChangedRows")
    (stream_filter,) = mapping["FilterCriteria"]["Filters"]
    rows = {"dynamodb": {"Keys": {"sk": {"S": [{"prefix": CHANGE_FEED_PREFIX}]}}}}
    assert json.loads(stream_filter["Pattern"]) == rows
    assert get_properties("Table")["StreamSpecification"] == {"StreamViewType": "KEYS_ONLY"}
    assert mapping["MaximumBatchingWindowInSeconds"] < 120
    assert 0 < mapping["MaximumRecordAgeInSeconds"] < 24 * 3600
    assert (
        json.loads(FUNCTIONS["index_worker"]["Events"]["FailedBatches"]["Properties"]["Input"])
        == RETRY_EVENT
    )


def _to_athena_type(duckdb_type: str) -> str:
    if duckdb_type.endswith("[]"):
        return f"array<{_to_athena_type(duckdb_type[:-2])}>"
    if result := re.fullmatch(r"(MAP|STRUCT)\((.*)\)", duckdb_type):
        parts = (part.rpartition(" ") for part in result[2].split(", "))
        inner = (f"{name}:{_to_athena_type(kind)}".removeprefix(":") for name, _, kind in parts)
        return f"{result[1].lower()}<{','.join(inner)}>"
    return {"VARCHAR": "string", "INTEGER": "int"}.get(duckdb_type, duckdb_type.lower())


def test_athena_columns_match_index_schema() -> None:
    columns = get_properties("AthenaTurns")["TableInput"]["StorageDescriptor"]["Columns"]
    assert {column["Name"]: column["Type"] for column in columns} == {
        name: _to_athena_type(kind) for name, kind in COLUMNS.items()
    }


def test_athena_location_matches_file_paths(lambdas: LambdaHarness) -> None:
    lambdas.owner.send_spans((trace := build_simple_turn()).spans)
    lambdas.invoke_indexer()
    table: Any = get_properties("AthenaTurns")["TableInput"]
    location = table["Parameters"]["storage.location.template"]["Fn::Sub"]
    prefix = location.removeprefix("s3://${Bucket}/").replace("${!", "{")
    day = datetime.fromtimestamp(trace.start_ns / 1e9, UTC).date()
    (file,) = lambdas.list_object_keys("index/turns/")
    assert file.rpartition("/")[0] + "/" == prefix.format(tenant="acme", agent="support", day=day)


def test_duckdb_layer_pins_tested_version() -> None:
    core, analytics, tested = (
        set((ROOT / f"requirements/{name}.txt").read_text().splitlines())
        for name in ("layer", "analytics-layer", "tools")
    )
    assert {pin.partition("==")[0] for pin in analytics} == {"duckdb", "tzdata"}
    assert analytics <= tested - core
