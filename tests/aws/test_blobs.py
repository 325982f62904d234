"""Large items spill to S3.

A blob expires with its item, and a missing blob affects no other item.
"""

import json
import random
import time
from typing import Any

import pytest

from tests.aws.support.lambdas import LambdaHarness
from tests.aws.support.template import FUNCTIONS, get_properties
from tests.support.client import build_agent_path, build_conversation_path
from tests.support.spans import TraceBuilder, build_simple_turn
from turnlog.aws import blob_expiry
from turnlog.aws.resources import open_bucket
from turnlog.services.turn_store.placeholder_spans import MISSING_TEXT

DAY = 86_400
SECRET = "Kp7vQ2xm9Lw4"
EXPORT_PATH = f"{build_agent_path('conv')}/execution-trace/export"


def build_large_turn(minute: int = 0, **options: Any) -> TraceBuilder:
    trace = build_simple_turn(minute=minute, **options)
    noise = random.Random(minute).randbytes(60_000).hex()
    trace.add_tool_call(result={"password": SECRET, "noise": noise})
    return trace


def run_expiry(lambdas: LambdaHarness, days_ahead: float, retention_days: int) -> list[str]:
    lambdas.deployment.store.now = lambda: time.time() + days_ahead * DAY
    lambdas.deployment.settings.retention_days = retention_days
    blob_expiry.remove_expired_blobs(lambdas.deployment, open_bucket())
    return lambdas.list_object_keys("blobs/")


def test_lowering_retention_keeps_blobs_of_unexpired_turns(lambdas: LambdaHarness) -> None:
    lambdas.owner.send_spans(build_large_turn().spans)
    open_bucket().write("blobs/0123/named-by-the-first-release", [b"data"])
    both = run_expiry(lambdas, 0, 30)
    assert (len(both), run_expiry(lambdas, 29, 7), run_expiry(lambdas, 30.1, 7)) == (2, both, [])


def test_timed_out_expiry_pass_is_resumed(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    lambdas.owner.send_spans(build_large_turn().spans)
    with monkeypatch.context() as patch:
        patch.setattr(blob_expiry, "_MAX_RUN_SECONDS", 0)
        assert len(run_expiry(lambdas, 31, 30)) == 1
    assert run_expiry(lambdas, 31.01, 30) == []


def test_housekeepings_timer_removes_expired_objects(lambdas: LambdaHarness) -> None:
    open_bucket().write(f"blobs/0123/abcd.{int(time.time()) - 5}", [b"data"])
    timer = FUNCTIONS["housekeeping"]["Events"]["ExpiredBlobs"]["Properties"]
    lambdas.invoke("housekeeping", json.loads(timer["Input"]))
    assert lambdas.list_object_keys("blobs/") == []


def test_readers_can_list_bucket_so_missing_object_is_404() -> None:
    statements = get_properties("ReadRecords")["PolicyDocument"]["Statement"]
    assert "s3:ListBucket" in [statement["Action"] for statement in statements]


def test_missing_blob_loses_only_its_own_text(lambdas: LambdaHarness) -> None:
    owner, lost = lambdas.owner, build_large_turn(question=f"Is {SECRET} right?")
    owner.send_spans(lost.spans + build_simple_turn(minute=1, question="Still here?").spans)
    before = owner.get_turn(lost.id)
    lambdas.deployment.files.delete_directory("blobs")

    after = owner.get_turn(lost.id)
    fields = ("status", "tokens_used", "cost_cents", "latency_ms", "tool_call_count")
    assert [after[name] for name in fields] == [before[name] for name in fields]
    assert (after["user_message"], after["tool_calls"][0]["output"]) == (MISSING_TEXT, MISSING_TEXT)
    for path in (
        f"{build_conversation_path('conv')}/transcript",
        f"{build_conversation_path('conv')}/export?format=json",
        *(f"{EXPORT_PATH}?format={export_format}" for export_format in ("json", "otlp", "evals")),
    ):
        response = owner.request("GET", path)
        result = [text in response.text for text in (MISSING_TEXT, "Still here?", SECRET)]
        assert (response.status_code, result) == (200, [True, True, False]), path
    owner.send_spans([lost.add_tool_call("late", result="It arrived.")])
    assert "It arrived." in [call["output"] for call in owner.get_turn(lost.id)["tool_calls"]]


def test_long_turn_opens_without_its_list_of_steps(lambdas: LambdaHarness) -> None:
    trace, names = build_simple_turn(), random.Random(1)
    for _ in range(400):
        trace.add_span(names.randbytes(120).hex(), 1, 2, {})
    lambdas.owner.send_spans(trace.spans)
    assert len(lambdas.list_object_keys("blobs/")) == 2
    lambdas.deployment.files.delete_directory("blobs")
    assert lambdas.owner.get_turn(trace.id)["user_message"] == MISSING_TEXT
    assert [turn["id"] for turn in lambdas.owner.get(EXPORT_PATH)["turns"]] == [trace.id]
