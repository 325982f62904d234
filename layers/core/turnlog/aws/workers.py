"""The functions that run jobs from an SQS queue."""

import time
from functools import partial

import msgspec

# Imported before anything loads pydantic, or it also builds every event model of its parser.
from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.typing import LambdaContext

from turnlog.aws.blob_expiry import remove_expired_blobs
from turnlog.aws.resources import open_bucket, open_deployment
from turnlog.aws.telemetry import (
    Event,
    Handler,
    logger,
    redact_error,
    report_job_error,
    with_lambda_logging,
)
from turnlog.services.common import jobs
from turnlog.services.common.concurrency_leases import acquire_concurrency_lease
from turnlog.services.common.context import Deployment
from turnlog.services.common.job_types import Job
from turnlog.services.job_handlers import run_job


def create_queue_handler() -> Handler:
    deployment = open_deployment()

    def handle(event: Event, context: LambdaContext) -> Event:
        if event.get("remove_expired_blobs"):  # from housekeeping's schedule, not its queue
            _remove_expired_blobs(deployment)
            return {}
        return run_queued_jobs(deployment, event)

    return with_lambda_logging(handle)


def run_queued_jobs(deployment: Deployment, event: Event, repeat_seconds: float = 0) -> Event:
    """Run the job of each SQS record in `event`, and return the partial batch response.

    A job that is immediately due again repeats for up to `repeat_seconds`, then awaits the
    scheduler.
    """
    # A batch has one record, and an invocation error would make Lambda scale the poller down.
    processor = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
    handle_record = partial(_run_queued_job, deployment, time.monotonic() + repeat_seconds)
    return dict(process_partial_response(event, handle_record, processor))


def _run_queued_job(deployment: Deployment, deadline: float, record: SQSRecord) -> None:
    try:
        logger.remove_keys(Job.__struct_fields__)
        logger.append_keys(message_id=record.message_id)
        job = msgspec.json.decode(record.body, type=Job)
        logger.append_keys(**msgspec.structs.asdict(job))
        with acquire_concurrency_lease(deployment, "job", jobs.LEASE_SECONDS) as may_run:
            if not may_run:
                logger.info("Job deferred to the scheduler: all concurrency slots are in use")
                jobs.clear_enqueued(deployment, [job])
            while may_run and run_job(deployment, job) and time.monotonic() < deadline:
                pass
    except Exception as error:
        report_job_error(error)
        raise redact_error(error) from None


def _remove_expired_blobs(deployment: Deployment) -> None:
    try:
        with acquire_concurrency_lease(deployment, "job", jobs.LEASE_SECONDS) as may_run:
            if may_run:
                remove_expired_blobs(deployment, open_bucket())
    except Exception as error:
        report_job_error(error)  # the next run resumes from the stored cursor
