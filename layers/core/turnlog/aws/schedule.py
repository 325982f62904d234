"""The function that runs each minute: it starts due jobs and checks the stream's trigger."""

import math
import os
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

from aws_lambda_powertools.metrics import MetricUnit
from aws_lambda_powertools.utilities.typing import LambdaContext

from turnlog.aws.dispatch import get_runner, has_backlog, start_jobs
from turnlog.aws.resources import open_deployment
from turnlog.aws.telemetry import Event, Handler, emit_metric, logger, with_lambda_logging
from turnlog.errors import Unavailable
from turnlog.services.backfill.scheduler import start_after_upgrade
from turnlog.services.common import jobs
from turnlog.services.common.context import Deployment
from turnlog.services.common.job_types import Job
from turnlog.storage.aws_clients import get_aws_client, translate_aws_errors

_OLDEST_JOB_COUNT = 10_000
_RECENT_SECONDS = 70  # the schedule's period, plus jitter
_THREAD_COUNT = 8
_JOBS_PER_TRANSACTION = 100
# No batch starts after this, so the function cannot time out between marking and sending jobs.
_DISPATCH_TIMEOUT_SECONDS = 40
# The age at which an unclaimed job's message is considered lost, for an empty and a non-empty
# queue.
_LOST_AFTER_SECONDS = 50
_LOST_IN_BACKLOG_AFTER_SECONDS = 6 * 3600


def create_schedule_handler() -> Handler:
    deployment = open_deployment()

    def handle(event: Event, context: LambdaContext) -> Event:
        deadline = time.monotonic() + _DISPATCH_TIMEOUT_SECONDS
        start_after_upgrade(deployment)
        emit_metric("OverdueSeconds", jobs.get_overdue_seconds(deployment), MetricUnit.Seconds)
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            trigger_check = pool.submit(_check_stream_trigger)
            futures = [
                pool.submit(_dispatch_batch, deployment, batch, resend_before, deadline)
                for batch, resend_before in _plan_batches(deployment)
            ]
        trigger_check.result()
        return {"started": sum(future.result() for future in futures)}

    return with_lambda_logging(handle)


def _plan_batches(deployment: Deployment) -> list[tuple[tuple[Job, ...], float]]:
    """Group the due jobs that need a message into batches by runner, with a `resend_before`
    time.
    """
    by_runner: defaultdict[str, dict[Job, float]] = defaultdict(dict)
    enqueue_times = jobs.get_enqueue_times(deployment, _OLDEST_JOB_COUNT, _RECENT_SECONDS)
    for job, enqueued_at in enqueue_times.items():
        by_runner[get_runner(job)][job] = -math.inf if enqueued_at is None else enqueued_at
    batches = []
    now = deployment.store.now()
    for runner, times in by_runner.items():
        resend_before = now - _LOST_AFTER_SECONDS
        has_old_messages = any(-math.inf < sent_at < resend_before for sent_at in times.values())
        if has_old_messages and not _is_queue_empty(runner):
            resend_before = now - _LOST_IN_BACKLOG_AFTER_SECONDS
        unsent = (job for job, sent_at in times.items() if sent_at < resend_before)
        batches += [
            (batch, resend_before) for batch in batched(unsent, _JOBS_PER_TRANSACTION, strict=False)
        ]
    return batches


def _is_queue_empty(runner: str) -> bool:
    try:
        return not has_backlog(runner)
    except Unavailable as error:  # one queue's outage must not stop the other runners' jobs
        logger.warning("The queue depth is unknown", runner=runner, reason=str(error))
        return False


def _dispatch_batch(
    deployment: Deployment, batch: tuple[Job, ...], resend_before: float, deadline: float
) -> int:
    """Send the jobs of `batch` and return the number sent.

    After `deadline`, defer them to the next invocation.
    """
    if time.monotonic() > deadline:
        return 0
    marked = jobs.mark_enqueued(deployment, batch, resend_before)
    try:
        start_jobs(marked)
    except Unavailable:
        jobs.clear_enqueued(deployment, marked)
        raise
    return len(marked)


def _check_stream_trigger() -> None:
    """Emit `StreamTriggerFaults` unless the event source mapping is reading the table's stream.

    A mapping that is disabled, deleted or denied access invokes nothing, so Lambda emits neither
    `Errors` nor `IteratorAge` while the stream's 24-hour retention runs out.
    """
    if not (uuid := os.environ.get("TURNLOG_STREAM_TRIGGER")):
        return  # a local invocation
    try:
        with translate_aws_errors("The event source mapping"):
            mapping = get_aws_client("lambda").get_event_source_mapping(UUID=uuid)
    except Unavailable as error:
        reason = str(error)
    else:
        state, result = mapping["State"], mapping.get("LastProcessingResult") or ""
        if state == "Enabled" and not result.startswith("PROBLEM"):
            return
        reason = f"State is {state!r} and LastProcessingResult is {result!r}."
    logger.warning("The stream trigger is not running", uuid=uuid, reason=reason)
    emit_metric("StreamTriggerFaults")
