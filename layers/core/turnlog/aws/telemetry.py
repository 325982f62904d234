"""Structured logs and metrics. They contain ids and counts, never a payload."""

from collections.abc import Callable
from typing import Any

from aws_lambda_powertools import Logger, single_metric
from aws_lambda_powertools.metrics import MetricUnit

from turnlog.api import access
from turnlog.errors import Unavailable
from turnlog.services.common.error_logging import log_unexpected_error

Event = dict[str, Any]
Handler = Callable[[Event, Any], Any]

_TRACE_ROUTES = {*access.OTLP_PATHS, f"{access.AGENT_CONVERSATION}/turns"}
_MAX_LOGGED_PATH_LENGTH = 200

# Its name makes it the parent of every module's logger.
logger = Logger(service="turnlog")


def with_lambda_logging(handler: Handler) -> Handler:
    """Wrap `handler` to add the Lambda request id to each log line."""

    def handle(event: Event, context: Any) -> Any:
        # `turnlog doctor` sends this event to check that the function starts.
        return event if event == {"doctor": True} else handler(event, context)

    return logger.inject_lambda_context(handle, log_event=False, clear_state=True)


def emit_metric(name: str, value: float = 1, unit: MetricUnit = MetricUnit.Count) -> None:
    """Emit a CloudWatch metric. The template sets its `service` dimension to the stack name."""
    with single_metric(name, unit, value, namespace="turnlog"):
        pass


def record_rejected_traces(event: Event, status: int) -> None:
    """Emit a metric if `status` rejects the trace export in `event`.

    Exporters drop traces after a 4xx response, often silently.
    """
    route, path = event["resource"], event["path"]
    # Anyone can request an unknown path, so count only those that look like an exporter's.
    is_misrouted = (event["httpMethod"], route) not in access.ROLES_BY_ROUTE and (
        route == "/" or path.rstrip("/").endswith(("/traces", "/logs"))
    )
    if event["httpMethod"] == "POST" and (route in _TRACE_ROUTES or is_misrouted):
        logger.warning("Traces were refused", status=status, path=path[:_MAX_LOGGED_PATH_LENGTH])
        emit_metric("RefusedTraces")


def report_job_error(error: Exception) -> None:
    """Log `error` as a warning if it is transient; otherwise log it as a fault and emit a
    metric.
    """
    if isinstance(error, Unavailable):
        logger.warning("The job will be tried again", reason=str(error))
    else:
        log_unexpected_error(error)
        emit_metric("JobFaults")


def redact_error(error: Exception) -> Exception:
    """Return a substitute for `error` without its message, which may quote a payload.

    Lambda, Powertools and Step Functions all record the message of an exception that they catch.
    """
    error_type = Unavailable if isinstance(error, Unavailable) else RuntimeError
    return error_type(f"{type(error).__name__}; the function's log has the details.")
