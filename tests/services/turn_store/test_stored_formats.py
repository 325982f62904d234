"""Stores written by released versions. Every later version must open them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
import pytest

from tests.stores import snapshots
from tests.support.client import ApiClient, build_agent_path
from tests.support.product import AppHarness, run_in_process
from turnlog.errors import Unavailable
from turnlog.services.backfill.scheduler import start_after_upgrade
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.jobs import LEASE_SECONDS
from turnlog.services.common.roles import create_system_caller
from turnlog.services.push.destinations import find_destination
from turnlog.services.turn_store import records
from turnlog.services.turn_store.agent_index import load_latest_agent_rows
from turnlog.services.turn_store.conversation_writer import put_conversation
from turnlog.services.turn_store.records import Conversation, StoredRow, TurnManifest
from turnlog.storage.store import Transaction, unpack
from turnlog.traces.analysis.span_summary import RULES_VERSION

STORES = sorted(path.parent for path in Path(__file__).parents[2].glob("stores/*/expected.json"))


def select_recorded_fields(actual: Any, recorded: Any) -> Any:
    """Return `actual` without the fields that `recorded` lacks."""
    if isinstance(recorded, dict):
        return {
            key: select_recorded_fields(actual[key], part)
            for key, part in recorded.items()
            if key != "revision"
        }
    if isinstance(recorded, list):
        return [select_recorded_fields(*pair) for pair in zip(actual, recorded, strict=True)]
    return actual


@pytest.fixture(params=STORES, ids=lambda path: path.name)
def opened(
    request: pytest.FixtureRequest, tmp_path: Path
) -> Iterator[tuple[AppHarness, ApiClient, Any]]:
    record = json.loads((request.param / "expected.json").read_text())
    ((store, snapshot),) = [
        (store, path)
        for store, name in snapshots.FILE_NAMES.items()
        if (path := request.param / name).exists()
    ]
    if store == "sqlite":
        snapshots.restore_sqlite(snapshot, tmp_path)
    with run_in_process(store, tmp_path) as product:
        if store == "dynamodb":
            snapshots.restore_dynamodb(snapshot)
        product.advance_clock(record["written_at"] - product.clock())
        yield product, ApiClient(product.http, record["key"]), record["answers"]


def assert_recorded_responses(client: ApiClient, answers: Any) -> None:
    for path, recorded in answers.items():
        actual = client.get(path)
        if actual.get("pending"):
            continue  # a search of an upgraded store says that it is incomplete until the backfill
        if path == "/keys":
            actual["keys"] = actual["keys"][:1]  # opening the store created another key
        if path == "/alerts":  # the metrics' titles are not stored data
            recorded["metrics"] = {name: actual["metrics"][name] for name in recorded["metrics"]}
        if path == "/audit":
            actual["entries"] = actual["entries"][1:]
        if path.endswith("/turns"):  # the order of turns with equal timestamps is unspecified
            for page in (actual, recorded):
                page["turns"].sort(key=itemgetter("created_at", "id"))
        assert select_recorded_fields(actual, recorded) == select_recorded_fields(
            recorded, recorded
        ), path


def test_released_store_opens_complete_and_accepts_writes(
    opened: tuple[AppHarness, ApiClient, Any],
) -> None:
    product, client, answers = opened
    start_after_upgrade(product.deployment)
    assert_recorded_responses(client, answers)
    product.run_jobs()
    assert client.get("/agents/support/turns")["pending"] == 0
    assert_recorded_responses(client, answers)
    context = Context(product.deployment, create_system_caller("acme", "test"))
    assert find_destination(context, "main").decrypt_secrets(context).headers == {"X-Key": "k"}
    client.call("POST", f"{build_agent_path('conv')}/turns", {"user_message": "One more"})
    assert len(client.get_rows()) == 3
    product.advance_clock(days=2)
    product.run_jobs()
    assert len(client.get("/approvals", status="expired")["approvals"]) == 1


@pytest.mark.parametrize(
    "opened",
    [path for path in STORES if "format-2" in path.name],
    ids=lambda path: path.name,
    indirect=True,
)
def test_released_scores_become_searchable(opened: tuple[AppHarness, ApiClient, Any]) -> None:
    product, client, _ = opened
    start_after_upgrade(product.deployment)
    product.run_jobs()
    (row,) = client.get("/agents/support/turns", verdict="wrong")["turns"]
    assert row["score_values"]["verdict"] == 0


def read_stored_rows(product: AppHarness) -> dict[str, StoredRow]:
    entries = load_latest_agent_rows(
        Context(product.deployment, create_system_caller("acme", "test")), "support", 100
    )
    return {sort: unpack(data, StoredRow) for sort, data in entries}


def corrupt_derived_data(product: AppHarness) -> None:
    """Corrupt the derived data, so that the recorded responses require recomputation."""
    store = product.deployment.store

    def corrupt_row(sort: str, row: StoredRow, txn: Transaction) -> None:
        head_key = storage_keys.get_manifest_key("acme", storage_keys.parse_trace_id(sort))
        head = txn.get(head_key, TurnManifest)
        for arrival in head.recent_batches:
            arrival.span_summaries = msgspec.Raw(msgspec.msgpack.encode("another shape"))
        head.rules_version = row.rules_version = RULES_VERSION - 1
        row.values.user_message, row.values.tokens_used = "misread", 7
        txn.put(head_key, head, head.expires_at)
        name = row.values.conversation_id
        key = (storage_keys.get_conversation_partition("acme", name), sort)
        txn.put(key, row, head.expires_at, compress=False)
        conversation = txn.get(storage_keys.get_conversation_key("acme", name), Conversation)
        conversation.rules = RULES_VERSION - 1
        put_conversation(txn, "acme", conversation, changed=False)

    for sort, row in read_stored_rows(product).items():
        store.transact(partial(corrupt_row, sort, row))
    # A store written under the current rules would skip the backfill.
    for key in (storage_keys.UPGRADE_KEY, storage_keys.get_backfill_key("acme")):
        store.transact(lambda txn, key=key: txn.delete(key))


def test_rows_of_older_rules_are_recomputed_and_backfilled(
    opened: tuple[AppHarness, ApiClient, Any],
) -> None:
    product, client, answers = opened
    corrupt_derived_data(product)
    start_after_upgrade(product.deployment)
    assert_recorded_responses(client, answers)

    product.run_jobs()

    rows = read_stored_rows(product).values()
    assert {row.rules_version for row in rows} == {RULES_VERSION}
    assert "misread" not in {row.values.user_message for row in rows}
    assert_recorded_responses(client, answers)
    progress = client.get("/backfill")["backfill"]
    assert (progress["status"], progress["turns_rewritten"]) == ("done", len(rows))
    assert progress["conversations_done"] == progress["conversations_total"] > 2


def test_interrupted_backfill_resumes(
    opened: tuple[AppHarness, ApiClient, Any], monkeypatch: pytest.MonkeyPatch
) -> None:
    product, client, _ = opened
    corrupt_derived_data(product)
    table, commits = product.deployment.store.table, count(1)
    commit = table.commit

    def fail_every_seventh(*writes: Any) -> None:
        if next(commits) % 7 == 0:
            raise Unavailable("The process stopped here.")
        commit(*writes)

    start_after_upgrade(product.deployment)
    monkeypatch.setattr(table, "commit", fail_every_seventh)
    statuses = []
    for _ in range(30):
        with suppress(Unavailable):
            product.run_jobs()
        statuses.append(client.get("/backfill")["backfill"]["status"])
        product.advance_clock(seconds=LEASE_SECONDS + 1)

    assert "running" in statuses
    assert statuses[-1] == "done"
    assert {row.rules_version for row in read_stored_rows(product).values()} == {RULES_VERSION}


def test_flat_manifest_fields_are_upgraded_by_position() -> None:
    """The sample stores leave some fields at their defaults, so here each has a distinct value."""
    flat = [1, 2.0, 3, [], None, 4, 5, [b"page"], 6.0, "pinned", ("text", "agent", 7)]
    flat += [True, False, True, False, "qualified", [("event", "agent", "conv", 8.0)]]
    flat += [[(b"logs", [], 9)], True, None, None, [b"moved"], b"target", ["fingerprint"]]
    flat += [[("agent", "day")], 10, 11.0]

    manifest = unpack(msgspec.msgpack.encode((2, flat)), TurnManifest)

    assert manifest == TurnManifest(
        1,
        2.0,
        3,
        page_ids=[b"page"],
        pending_logs=[records.PendingLogBatch(b"logs", [], 9)],
        span_count=4,
        step_count=5,
        score_count=10,
        pinned_conversation_id="pinned",
        qualified_conversation_id="qualified",
        is_truncated=True,
        has_ended=True,
        is_short_lived=True,
        billing=records.BillingState(
            6.0, [records.PendingUsageEvent("event", "agent", "conv", 8.0)]
        ),
        session=records.SessionState(moved_span_ids={b"moved"}, merged_into=b"target"),
        masking=records.MaskingState({"fingerprint"}),
        what_if=records.WhatIfState(("text", "agent", 7)),
        feed=records.FeedState([("agent", "day")], 11.0),
    )
