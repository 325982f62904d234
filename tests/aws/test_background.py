"""Tests the queue workers and the schedule function."""

import json
import time

import pytest

from tests.aws.support.lambdas import LambdaHarness
from tests.support.client import build_agent_path
from tests.support.receiver import MockReceiver
from tests.support.spans import build_simple_turn
from turnlog.aws.dispatch import start_jobs
from turnlog.services.common import jobs
from turnlog.services.common.job_types import Job
from turnlog.storage.aws_clients import get_aws_client

PUSH = ("TURNLOG_PUSH_QUEUE", "push_worker")
HOUSEKEEPING_QUEUE = ("TURNLOG_HOUSEKEEPING_QUEUE", "housekeeping")


@pytest.fixture(autouse=True)
def upgraded(lambdas: LambdaHarness) -> None:
    """Run the upgrade job that the schedule's first run starts."""
    assert lambdas.invoke("schedule", {}) == {"started": 1}
    assert lambdas.drain_queue(*HOUSEKEEPING_QUEUE) == []


def _start_push(lambdas: LambdaHarness, destination: dict[str, str]) -> str:
    lambdas.owner.send_spans(build_simple_turn().spans)
    lambdas.owner.call("PUT", "/destinations/out", destination)
    pushed = lambdas.owner.call("POST", f"{build_agent_path('conv')}/execution-trace/push")
    return f"/deliveries/{pushed['delivery']['id']}"


def _schedule_job(lambdas: LambdaHarness, job: Job, due_at: float) -> None:
    lambdas.deployment.store.transact(lambda txn: jobs.schedule(txn, job, due_at))


def test_push_goes_through_its_queue_to_archive(lambdas: LambdaHarness) -> None:
    delivery = _start_push(lambdas, {"type": "archive"})
    assert lambdas.drain_queue(*PUSH) == []
    assert lambdas.owner.get(delivery)["delivery"]["status"] == "delivered"
    assert len(lambdas.list_object_keys("archive/")) == 1


def test_schedule_starts_push_that_queue_rejected(
    lambdas: LambdaHarness, receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch
) -> None:
    with monkeypatch.context() as outage:
        failure = {"Failed": [{"Id": "0", "Code": "InternalError"}]}
        outage.setattr(get_aws_client("sqs"), "send_message_batch", lambda **_: failure)
        delivery = _start_push(lambdas, {"type": "otlp", "url": f"{receiver.url}/v1/traces"})
    lambdas.drain_queue(*PUSH)
    assert receiver.calls == []

    assert lambdas.invoke("schedule", {}) == {"started": 1}
    lambdas.drain_queue(*PUSH)
    assert lambdas.owner.get(delivery)["delivery"]["status"] == "delivered"
    assert len(receiver.calls) == 1


def test_job_queued_twice_runs_once(lambdas: LambdaHarness, receiver: MockReceiver) -> None:
    destination = {"type": "webhook", "url": receiver.url, "scheduled": True}
    lambdas.owner.call("PUT", "/destinations/out", destination)
    lambdas.owner.send_spans(build_simple_turn().spans)
    lambdas.invoke_indexer()
    start_jobs(jobs_due := [job for job in jobs.list_due(lambdas.deployment) if "push" in job.kind])
    assert len(jobs_due) == 1
    assert lambdas.invoke("schedule", {}) == {"started": 1}
    assert lambdas.drain_queue(*PUSH) == []
    assert len(receiver.calls) == 1


def test_schedule_reports_job_lag_and_continues_after_failure(
    lambdas: LambdaHarness, capsys: pytest.CaptureFixture[str]
) -> None:
    # No state machine exists here, so the oldest job cannot be started.
    _schedule_job(lambdas, Job("acme", "explain", "00" * 16), time.time() - 700)
    for number in range(12):
        _schedule_job(lambdas, Job("acme", "sweep", f"conv {number}"), time.time() - 5)
    _schedule_job(lambdas, Job("acme", "sweep", "later"), time.time() + 600)

    with pytest.raises(Exception, match="state machine is unavailable"):
        lambdas.invoke("schedule", {})
    (metric,) = (
        json.loads(line) for line in capsys.readouterr().out.splitlines() if "_aws" in line
    )
    assert metric["OverdueSeconds"] == [pytest.approx(700, abs=30)]

    assert lambdas.drain_queue(*HOUSEKEEPING_QUEUE) == []
    assert [job.kind for job in jobs.list_due(lambdas.deployment, 100)] == ["explain"]


def test_failed_message_is_left_for_dead_letter_queue(lambdas: LambdaHarness) -> None:
    valid_body = json.dumps({"tenant": "acme", "kind": "sweep", "subject": "conv"})
    records = [{"messageId": "bad", "body": "not a job"}, {"messageId": "fine", "body": valid_body}]
    answer = lambdas.invoke("housekeeping", {"Records": records})
    assert answer == {"batchItemFailures": [{"itemIdentifier": "bad"}]}


def test_schedule_starts_new_jobs_despite_older_backlog(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("turnlog.aws.schedule._OLDEST_JOB_COUNT", 3)
    for number in range(10):
        age = 600 + number if number < 4 else 5
        _schedule_job(lambdas, Job("acme", "sweep", f"conv {number}"), time.time() - age)
    assert lambdas.invoke("schedule", {}) == {"started": 9}
    assert lambdas.drain_queue(*HOUSEKEEPING_QUEUE) == []
    assert [job.subject for job in jobs.list_due(lambdas.deployment)] == ["conv 0"]
