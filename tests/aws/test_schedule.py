"""The schedule sends one message per job, and checks the stream's trigger."""

import json
import os
import time
from functools import partial
from types import SimpleNamespace

import pytest
from botocore.stub import Stubber

from tests.aws.support.lambdas import LambdaHarness
from tests.aws.support.permissions import is_allowed, record_requests
from tests.aws.support.template import get_properties
from turnlog.aws import resources
from turnlog.services.common import jobs
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.common.roles import create_system_caller
from turnlog.storage.aws_clients import get_aws_client
from turnlog.storage.store import Store

QUEUE_VARIABLE = "TURNLOG_HOUSEKEEPING_QUEUE"
TRIGGER_UUID = "14e0db71-5d35-4eb5-b481-8945cf9d10c2"


@pytest.fixture
def clock(lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch):
    """Return the functions' fake clock. Increase its `offset` to advance it."""
    clock = SimpleNamespace(offset=0)
    monkeypatch.setattr(
        resources, "Store", partial(Store, clock=lambda: time.time() + clock.offset)
    )
    lambdas.invoke("schedule", {})  # its first run starts the upgrade job
    lambdas.drain_queue(QUEUE_VARIABLE, "housekeeping")
    return clock


def schedule_jobs(lambdas: LambdaHarness, job_count: int) -> None:
    for index in range(job_count):
        job = Job("acme", "sweep", f"conv {index}")
        lambdas.deployment.store.transact(partial(jobs.schedule, job=job, due_at=time.time()))


def count_messages() -> int:
    response = get_aws_client("sqs").get_queue_attributes(
        QueueUrl=os.environ[QUEUE_VARIABLE], AttributeNames=["ApproximateNumberOfMessages"]
    )
    return int(response["Attributes"]["ApproximateNumberOfMessages"])


def test_backlog_has_one_message_per_job(lambdas: LambdaHarness, clock) -> None:
    requests = record_requests(lambdas)
    schedule_jobs(lambdas, 11)
    context = Context(lambdas.deployment, create_system_caller("acme", "test"))
    context.store.transact(partial(jobs.start, context, job=Job("acme", "sweep", "immediate")))
    for minute in (0, 1, 2, 20, 120):
        clock.offset = 60 * minute
        lambdas.invoke("schedule", {})
    assert count_messages() == 12
    assert lambdas.drain_queue(QUEUE_VARIABLE, "housekeeping") == []
    assert jobs.list_due(lambdas.deployment) == []
    assert [request for request in requests if not is_allowed(request)] == []


def test_lost_message_is_resent_when_queue_is_empty(lambdas: LambdaHarness, clock) -> None:
    schedule_jobs(lambdas, 1)
    assert lambdas.invoke("schedule", {}) == {"started": 1}
    get_aws_client("sqs").purge_queue(QueueUrl=os.environ[QUEUE_VARIABLE])
    assert lambdas.invoke("schedule", {}) == {"started": 0}  # a worker may just have received it
    clock.offset = 60
    assert lambdas.invoke("schedule", {}) == {"started": 1}
    assert lambdas.drain_queue(QUEUE_VARIABLE, "housekeeping") == []
    assert jobs.list_due(lambdas.deployment) == []


def test_message_is_resent_after_six_hours_of_backlog(lambdas: LambdaHarness, clock) -> None:
    schedule_jobs(lambdas, 1)
    lambdas.invoke("schedule", {})
    clock.offset = 6 * 3600 + 60
    assert lambdas.invoke("schedule", {}) == {"started": 1}


def test_failed_send_is_retried_on_next_run(
    lambdas: LambdaHarness, clock, monkeypatch: pytest.MonkeyPatch
) -> None:
    schedule_jobs(lambdas, 2)
    with monkeypatch.context() as outage:
        outage.setattr(get_aws_client("sqs"), "send_message_batch", lambda **_: {"Failed": [{}]})
        with pytest.raises(Exception, match="SQS rejected"):
            lambdas.invoke("schedule", {})
    assert lambdas.invoke("schedule", {}) == {"started": 2}


@pytest.mark.parametrize(
    ("mapping", "is_fault"),
    [
        ({"State": "Enabled", "LastProcessingResult": "No records processed"}, False),
        ({"State": "Disabled", "LastProcessingResult": "OK"}, True),
        ({"State": "Enabled", "LastProcessingResult": "PROBLEM: Function call failed"}, True),
        (None, True),
    ],
)
def test_stream_trigger_fault_emits_alarm_metric(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch, capsys, mapping, is_fault: bool
) -> None:
    monkeypatch.setenv("TURNLOG_STREAM_TRIGGER", TRIGGER_UUID)
    with Stubber(get_aws_client("lambda")) as stubber:
        if mapping:
            stubber.add_response("get_event_source_mapping", mapping, {"UUID": TRIGGER_UUID})
        else:
            stubber.add_client_error("get_event_source_mapping", "ResourceNotFoundException")
        assert lambdas.invoke("schedule", {}) == {"started": 1}
        stubber.assert_no_pending_responses()
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines() if "_aws" in line]
    metric_name = get_properties("StreamTriggerAlarm")["MetricName"]
    assert [line[metric_name] for line in lines if metric_name in line] == [[1]] * is_fault
