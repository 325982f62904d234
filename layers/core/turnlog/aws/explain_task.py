"""The Lambda task of the state machine that calls the model, for explanations and evaluators."""

import os

import msgspec
from aws_lambda_powertools.utilities.typing import LambdaContext
from pydantic import SecretStr

from turnlog.aws.resources import open_deployment, read_secret
from turnlog.aws.telemetry import (
    Event,
    Handler,
    logger,
    redact_error,
    report_job_error,
    with_lambda_logging,
)
from turnlog.services.common import jobs
from turnlog.services.common.concurrency_leases import LeasePurpose, acquire_concurrency_lease
from turnlog.services.common.job_types import Job
from turnlog.services.explain import explanations
from turnlog.services.job_handlers import run_job

_LEASE_SECONDS = 200  # exceeds the function's timeout


class Busy(Exception):
    """No concurrency slot is free. The state machine's retry policy matches this class's name."""


def create_explain_handler() -> Handler:
    """Create the task's handler. The state machine schedules retries, so a job need not be due."""
    deployment = open_deployment()

    def explain(event: Event, context: LambdaContext) -> None:
        job = msgspec.convert(event["job"], Job)
        logger.append_keys(**msgspec.structs.asdict(job))
        try:
            if event.get("give_up"):
                # An evaluator's queue needs no fallback: the scheduler starts its job again.
                if job.kind == "explain":
                    jobs.run(deployment, job, explanations.run_fallback_explanation, "regardless")
                return
            if secret := os.environ.get("TURNLOG_LLM_API_KEY_SECRET"):
                deployment.settings.llm_api_key = SecretStr(read_secret(secret))
            purpose: LeasePurpose = "explanation" if job.kind == "explain" else "evaluation"
            with acquire_concurrency_lease(deployment, purpose, _LEASE_SECONDS) as may_run:
                if may_run:
                    run_job(deployment, job, "unleased")
        except Exception as error:
            report_job_error(error)
            raise redact_error(error) from None
        if not may_run:
            raise Busy("All concurrency slots are in use.")

    return with_lambda_logging(explain)
