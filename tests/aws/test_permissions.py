"""Each function's policy covers its routes and jobs, and it has the DuckDB layer only if needed."""

import json
import random
import subprocess
import time
from functools import partial
from typing import Any
from unittest import mock

import pytest
from msgspec.structs import asdict

from tests.aws.support.feature_scenario import Send, call_every_route
from tests.aws.support.lambdas import LambdaHarness
from tests.aws.support.permissions import IamRequest, is_allowed, record_requests
from tests.aws.support.template import FUNCTIONS
from tests.support.client import build_conversation_path
from tests.support.evaluators import EVALUATORS, get_evaluator, post_verdict, send_answer
from tests.support.receiver import MockReceiver
from tests.support.spans import build_simple_turn
from turnlog.services.analytics import engine
from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.common.roles import create_system_caller
from turnlog.services.findings.answer_findings import CheckedTurn, store_findings
from turnlog.services.turn_store.conversation_writer import MAX_UNINDEXED_TURNS
from turnlog.storage import dynamodb

QUEUES = {
    "TURNLOG_PUSH_QUEUE": "push_worker",
    "TURNLOG_HOUSEKEEPING_QUEUE": "housekeeping",
    "TURNLOG_REPLAY_QUEUE": "replay_worker",
    "TURNLOG_INDEX_QUEUE": "index_worker",
}


def _run_background_work(lambdas: LambdaHarness) -> None:
    """Run all background jobs, including those that are not due."""
    deployment = lambdas.deployment
    lambdas.invoke_indexer()
    with mock.patch.object(deployment.store, "now", return_value=time.time() + 3600):
        waiting = jobs.list_due(deployment)
    for job in waiting:
        deployment.store.transact(partial(jobs.schedule, job=job, due_at=0))
        if job.kind == "explain":
            lambdas.invoke("explain_task", {"job": asdict(job)})
    lambdas.invoke("schedule", {})
    for queue, function in QUEUES.items():
        assert lambdas.drain_queue(queue, function) == []


def _spill_expiring_records(monkeypatch: pytest.MonkeyPatch) -> None:
    """Make every record spill to S3, except a revoked key's, whose fields have a maximum length."""
    serialize_item = dynamodb.DynamoTable._encode_item

    def serialize(table: Any, write: Any) -> Any:
        limit = 1024 if write.key[0].endswith("#keys#") else 0
        with mock.patch.multiple(
            dynamodb, _MAX_INLINE_BYTES=limit, _MAX_INLINE_INDEX_RECORD_BYTES=0
        ):
            return serialize_item(table, write)

    monkeypatch.setattr(dynamodb.DynamoTable, "_encode_item", serialize)


def test_function_policies_and_layers_match_usage(
    lambdas: LambdaHarness, receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch
) -> None:
    _spill_expiring_records(monkeypatch)
    requests, owner = record_requests(lambdas), lambdas.owner
    queriers, ran, run_sql, run_job = set(), set(), engine.execute_query, jobs.run

    def record_query(*arguments: Any) -> Any:
        queriers.add(lambdas.running)
        return run_sql(*arguments)

    def record_job(deployment: Any, job: Job, *arguments: Any) -> Any:
        ran.add(job.kind)
        return run_job(deployment, job, *arguments)

    monkeypatch.setattr(engine, "execute_query", record_query)
    monkeypatch.setattr(jobs, "run", record_job)
    monkeypatch.setattr(
        "turnlog.aws.dispatch._start_executions", lambda *_: None
    )  # there is no machine

    turns = [build_simple_turn("long", minute) for minute in range(MAX_UNINDEXED_TURNS + 2)]
    owner.send_spans([span for turn in turns for span in turn.spans])
    owner.call("PUT", "/destinations/each", {"type": "archive", "scheduled": True})

    def before(method: str, route: str, send: Send) -> None:
        if method == "DELETE":
            _run_background_work(lambdas)

    call_every_route(owner, receiver.url, before, lambdas.invoke_indexer)

    # Whichever function meets a lost file starts the repair.
    for trigger_repair in (
        lambda: owner.get("/agents/support/turns"),
        lambda: owner.request("GET", "/agents/support/turns/export").raise_for_status(),
        lambda: owner.send_spans(build_simple_turn("long", 100).spans),
    ):
        lambdas.deployment.files.delete(lambdas.list_object_keys("index/turns/"))
        lambdas.restart()
        trigger_repair()
        _run_background_work(lambdas)
    owner.call("DELETE", build_conversation_path("long"))
    _run_background_work(lambdas)
    lambdas.invoke("housekeeping", {"remove_expired_blobs": True})
    lambdas.store_failed_batch({"Records": []})
    lambdas.invoke("index_worker", {"retry_failed_batches": True})

    assert [request for request in requests if not is_allowed(request)] == []
    blob_writes = {
        (request.function, request.resource.split("/")[2])
        for request in requests
        if request.action == "s3:PutObject" and "/blobs/" in request.resource
    }
    assert blob_writes >= {
        *(("indexer", "checks"), ("indexer", "index"), ("index_worker", "checks")),
        *(("index_worker", "index"), ("query", "index"), ("query", "audit")),
        *(("export", "audit"), ("admin", "audit"), ("admin", "copy")),
    }
    assert {request.function for request in requests} == FUNCTIONS.keys() - {"site"}
    assert ran >= {"backfill", "find_backfills", "index_secrets", "compact", "rebuild_index"}
    with_layer = {name for name, item in FUNCTIONS.items() if "AnalyticsLayer" in json.dumps(item)}
    assert queriers == with_layer


def test_learned_evaluator_trains_in_function_with_numpy_layer(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    requests, trainers, run_process = record_requests(lambdas), set(), subprocess.run

    def record_process(*arguments: Any, **options: Any) -> Any:
        trainers.add(lambdas.running)
        return run_process(*arguments, **options)

    monkeypatch.setattr(subprocess, "run", record_process)
    lambdas.owner.call("PUT", f"{EVALUATORS}/quality", {"type": "learned"})
    _run_background_work(lambdas)
    for index in range(10):
        trace = send_answer(lambdas, ("Sorry, no.", "All done.")[index % 2], f"c{index}", index)
        post_verdict(lambdas, trace, f"c{index}", index % 2)
    for _ in range(2):  # the check of the labels, then the run that it queues
        _run_background_work(lambdas)

    assert get_evaluator(lambdas, "quality")["coverage"]["scored"] == 10
    assert [request for request in requests if not is_allowed(request)] == []
    with_layer = {name for name, each in FUNCTIONS.items() if "TrainingLayer" in json.dumps(each)}
    assert trainers == with_layer


def test_indexer_may_write_checked_turn_record_of_4200_turns(lambdas: LambdaHarness) -> None:
    turns = [build_simple_turn("long", index / 100) for index in range(10)]
    lambdas.owner.send_spans([span for turn in turns for span in turn.spans])
    sort_key = storage_keys.build_row_sort_key(turns[0].start_ns, bytes(16))
    expires_at, rng = int(time.time()) + 3600, random.Random(0)
    earlier_turns = [
        CheckedTurn("long", sort_key, f"turn-{index}", rng.uniform(0, 1e7), expires_at, [], True)
        for index in range(4200)
    ]
    store_findings(Context(lambdas.deployment, create_system_caller("acme", "test")), earlier_turns)

    requests = record_requests(lambdas)
    lambdas.invoke_indexer()
    assert any(item.action == "s3:PutObject" and "/blobs/" in item.resource for item in requests)
    assert [request for request in requests if not is_allowed(request)] == []

    lambdas.owner.call("DELETE", build_conversation_path("long"))
    assert lambdas.drain_queue("TURNLOG_HOUSEKEEPING_QUEUE", "housekeeping") == []
    assert lambdas.list_object_keys("blobs/") == []


def test_large_index_record_leaves_no_superseded_blob(lambdas: LambdaHarness) -> None:
    store, key = lambdas.deployment.store, storage_keys.get_index_baselines_key("acme", "support")
    value = random.Random(0).randbytes(300_000)
    store.transact(lambda txn: txn.put(key, value, int(time.time()) + 3600))
    assert (store.get(key, bytes), lambdas.list_object_keys("blobs/")) == (value, [])


@pytest.mark.parametrize("function", ["query", "indexer", "index_worker"])
def test_index_functions_cannot_modify_source_records(function: str) -> None:
    for action in ("PutItem", "DeleteItem", "BatchWriteItem"):
        for partition in ("acme#t#1f", "acme#c#conv", "acme#policy#", "#key#1f"):
            iam_request = IamRequest(
                function, f"dynamodb:{action}", "${Table.Arn}", frozenset([partition])
            )
            assert not is_allowed(iam_request)
    for action in ("s3:PutObject", "s3:DeleteObject"):
        for prefix in ("blobs", "archive"):
            assert not is_allowed(IamRequest(function, action, f"${{Bucket.Arn}}/{prefix}/1"))


def test_only_authorizer_reads_keys_and_only_admin_creates_them() -> None:
    def get_allowed_functions(action: str) -> set[str]:
        key = frozenset(["#key#1f"])
        return {
            name for name in FUNCTIONS if is_allowed(IamRequest(name, action, "${Table.Arn}", key))
        }

    assert get_allowed_functions("dynamodb:BatchGetItem") | get_allowed_functions(
        "dynamodb:Query"
    ) == {"authorizer"}
    assert get_allowed_functions("dynamodb:PutItem") | get_allowed_functions(
        "dynamodb:BatchWriteItem"
    ) == {"admin"}
