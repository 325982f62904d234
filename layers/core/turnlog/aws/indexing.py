"""Consumes the DynamoDB stream for the analytics index and scheduled push."""

import json
import os
import random
import time
from collections import defaultdict

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType
from aws_lambda_powertools.utilities.data_classes.dynamo_db_stream_event import (
    DynamoDBRecord,
    DynamoDBStreamEvent,
)
from aws_lambda_powertools.utilities.typing import LambdaContext

from turnlog.aws.resources import open_deployment
from turnlog.aws.telemetry import (
    Event,
    Handler,
    emit_metric,
    logger,
    redact_error,
    with_lambda_logging,
)
from turnlog.aws.workers import run_queued_jobs
from turnlog.errors import Unavailable
from turnlog.services.analytics.indexer import index_changes
from turnlog.services.common import storage_keys
from turnlog.services.common.concurrency_leases import acquire_concurrency_lease
from turnlog.services.common.context import Deployment
from turnlog.services.common.error_logging import log_unexpected_error
from turnlog.services.common.jobs import LEASE_SECONDS
from turnlog.services.push.backlog import enqueue_changed_turns
from turnlog.storage.s3 import Bucket
from turnlog.storage.table import Key

_FAILED_BATCHES_PREFIX = "aws/lambda"  # Lambda chooses the name
_MAX_RUN_SECONDS = 240


def create_stream_handler() -> Handler:
    """Create the DynamoDB stream handler.

    Lambda retries from the first failed record, and writes the batch to a bucket when the retries
    are exhausted.
    """
    deployment = open_deployment()
    processor = BatchProcessor(EventType.DynamoDBStreams, raise_on_entire_batch_failure=False)

    def handle(event: Event, context: LambdaContext) -> Event:
        stream_event = DynamoDBStreamEvent(event)
        # Indexing writes one file per batch, not per record, so it runs before the processor.
        errors = _index_batch(deployment, stream_event)

        def check_record(record: DynamoDBRecord) -> None:
            if error := errors.get(_get_tenant(record)):
                raise error.with_traceback(None)

        if errors:
            # If the first record failed, a partial response would not advance the checkpoint.
            # An invocation error makes Lambda bisect the batch, and counts in its `Errors` metric.
            check_record(next(stream_event.records))
        with processor(event["Records"], check_record):
            processor.process()
        return dict(processor.response())

    return with_lambda_logging(handle)


def create_index_worker_handler() -> Handler:
    deployment = open_deployment()

    def handle(event: Event, context: LambdaContext) -> Event:
        if event.get("retry_failed_batches"):  # from the schedule, not the queue
            with acquire_concurrency_lease(deployment, "job", LEASE_SECONDS) as may_run:
                bucket = os.environ["TURNLOG_FAILED_BATCHES_BUCKET"]
                return {"indexed": _retry_failed_batches(deployment, bucket) if may_run else 0}
        return run_queued_jobs(deployment, event, _MAX_RUN_SECONDS)

    return with_lambda_logging(handle)


def _index_batch(deployment: Deployment, event: DynamoDBStreamEvent) -> dict[str | None, Exception]:
    """Process each tenant's changes in `event` separately. Return the redacted errors by tenant."""
    changes: defaultdict[str, list[tuple[Key, float]]] = defaultdict(list)
    for record in event.records:
        if (tenant := _get_tenant(record)) and record.dynamodb:
            changed_at = record.dynamodb.approximate_creation_date_time or 0
            changes[tenant].append((_get_key(record), changed_at))

    def index_keys(deployment: Deployment, changed: list[tuple[Key, float]]) -> None:
        index_changes(deployment, [key for key, _ in changed])

    errors: dict[str | None, Exception] = {}
    for process in (
        enqueue_changed_turns,
        index_keys,
    ):  # in this order, so no push waits for indexing
        for tenant, changed in changes.items():
            logger.append_keys(tenant=tenant)
            try:
                process(deployment, changed)
            except Exception as error:
                _log_batch_error(error)
                errors[tenant] = redact_error(error)
    logger.remove_keys(["tenant"])
    return errors


def _get_key(record: DynamoDBRecord) -> Key:
    assert record.dynamodb
    keys = record.dynamodb.keys
    return keys["pk"], keys["sk"]


def _get_tenant(record: DynamoDBRecord) -> str | None:
    """Return the tenant whose turn changed, or None if `record` needs no processing."""
    # Only a TTL deletion has a user identity, and the index expires its own rows.
    return None if record.user_identity else storage_keys.parse_row_tenant(_get_key(record))


def _retry_failed_batches(deployment: Deployment, bucket_name: str) -> int:
    """Retry the failed batches in `bucket_name`.

    They contain only keys, so order and repeats are safe.
    """
    bucket, deadline, indexed_count = Bucket(bucket_name), time.monotonic() + _MAX_RUN_SECONDS, 0
    names = bucket.list_files(_FAILED_BATCHES_PREFIX)
    random.shuffle(names)  # so that a batch that crashes the function cannot block the others
    for name in names:
        if time.monotonic() > deadline:
            break
        logger.append_keys(batch=name)
        try:
            if stored := bucket.read(name):
                event = DynamoDBStreamEvent(json.loads(json.loads(stored)["payload"]))
                if _index_batch(deployment, event):
                    emit_metric("JobFaults")
                    continue
            bucket.delete([name])
            indexed_count += 1
        except Exception as error:
            _log_batch_error(error)
            emit_metric("JobFaults")  # the batch has already exhausted Lambda's retries
    return indexed_count


def _log_batch_error(error: Exception) -> None:
    if isinstance(error, Unavailable):
        logger.warning("The batch will be tried again", reason=str(error))
    else:
        log_unexpected_error(error)
