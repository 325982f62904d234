"""Dispatches a job to the handler for its kind, on AWS or on the local server."""

from pkgutil import resolve_name

from turnlog.services.common import jobs
from turnlog.services.common.context import Deployment
from turnlog.services.common.job_types import JOB_TYPES, Job, JobKind


def load_handler(kind: JobKind) -> jobs.Handler:
    handler: jobs.Handler = resolve_name(f"turnlog.services.{JOB_TYPES[kind].handler}")
    return handler


def run_job(deployment: Deployment, job: Job, when: jobs.RunCondition = "due") -> bool:
    """Run `job`, and return True if it ran and is already due again."""
    return jobs.run(deployment, job, load_handler(job.kind), when)
