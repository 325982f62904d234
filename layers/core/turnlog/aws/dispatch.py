"""Dispatches jobs to an SQS queue or the state machine."""

import os
import secrets
from itertools import batched

import msgspec

from turnlog.errors import Unavailable
from turnlog.services.common.job_types import JOB_TYPES, Job, Queue
from turnlog.storage.aws_clients import get_aws_client, translate_aws_errors

_STATE_MACHINE = "TURNLOG_EXPLAIN_MACHINE"
_RUNNER_VARIABLES: dict[Queue, str] = {
    "housekeeping": "TURNLOG_HOUSEKEEPING_QUEUE",
    "push": "TURNLOG_PUSH_QUEUE",
    "index": "TURNLOG_INDEX_QUEUE",
    "replay": "TURNLOG_REPLAY_QUEUE",
    "explain": _STATE_MACHINE,
}
_MAX_MESSAGES_PER_BATCH = 10


def get_runner(job: Job) -> str:
    """Return the name of the environment variable with the queue URL or state machine ARN for
    `job`.
    """
    return _RUNNER_VARIABLES[JOB_TYPES[job.kind].queue]


def start_jobs(jobs: list[Job]) -> None:
    """Send `jobs`, which must all have the same runner. Raise `Unavailable` if any send fails."""
    if jobs:
        runner = get_runner(jobs[0])
        (_start_executions if runner == _STATE_MACHINE else _send_messages)(
            os.environ[runner], jobs
        )


def has_backlog(runner: str) -> bool:
    """Return whether the queue of `runner` has pending messages. The state machine has no queue."""
    if runner == _STATE_MACHINE:
        return False
    with translate_aws_errors("The queue"):
        response = get_aws_client("sqs").get_queue_attributes(
            QueueUrl=os.environ[runner], AttributeNames=["ApproximateNumberOfMessages"]
        )
    return int(response["Attributes"]["ApproximateNumberOfMessages"]) > 0


def _start_executions(state_machine_arn: str, jobs: list[Job]) -> None:
    for job in jobs:
        with translate_aws_errors("The state machine"):
            # The name makes a retried call idempotent.
            get_aws_client("stepfunctions").start_execution(
                stateMachineArn=state_machine_arn,
                name=secrets.token_hex(16),
                input=_encode_json({"job": job}),
            )


def _send_messages(queue_url: str, jobs: list[Job]) -> None:
    entries = [
        {"Id": str(index), "MessageBody": _encode_json(job)} for index, job in enumerate(jobs)
    ]
    for batch in batched(entries, _MAX_MESSAGES_PER_BATCH, strict=False):
        with translate_aws_errors("The queue"):
            response = get_aws_client("sqs").send_message_batch(QueueUrl=queue_url, Entries=batch)
        if response.get("Failed"):
            raise Unavailable(
                f"SQS rejected {len(response['Failed'])} of {len(batch)} job messages."
            )


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
