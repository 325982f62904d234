"""Checks the status codes with which a stack rejects requests. This may fire alarms."""

import time
from functools import partial

from turnlog.cli.doctor.raw_requests import PROTOBUF_MEDIA_TYPE, send_raw_request
from turnlog.cli.doctor.report import (
    CheckResult,
    DoctorReport,
    build_failure,
    build_ok,
    build_warning,
)
from turnlog.cli.doctor.stack import StackChecks, run_aws_check
from turnlog.storage.aws_clients import get_aws_client

_RETRYABLE_STATUSES = (429, 502, 503, 504)
_TOO_LARGE_BYTES = 7 << 20  # exceeds Lambda's payload limit, but not the gateway's
_THROTTLE_SECONDS = 10
_GATEWAY_RESPONSES_FIX = (
    "Deploy the stack again, so that the API has the template's GatewayResponses."
)


def check_client_errors(report: DoctorReport, stack: StackChecks, url: str, key: str) -> None:
    headers = {"Authorization": f"Bearer {key}", "Content-Type": PROTOBUF_MEDIA_TYPE}
    report.run("unknown path", partial(_check_unknown_path, url, headers))
    report.run("large request", partial(_check_large_request, url, headers))
    report.run("throttling", partial(run_aws_check, partial(_check_throttling, stack, url)))


def _check_unknown_path(url: str, headers: dict[str, str]) -> CheckResult:
    status = send_raw_request("POST", f"{url}/v1/no-such-route", headers).status_code
    if status == 404:
        return build_ok("It is answered 404.")
    return build_warning(f"It is answered {status}, and not 404.", _GATEWAY_RESPONSES_FIX)


def _check_large_request(url: str, headers: dict[str, str]) -> CheckResult:
    # Valid protobuf without spans: a repeated unknown field.
    body = (b"\x7a\x7e" + bytes(126)) * (_TOO_LARGE_BYTES // 128)
    status = send_raw_request("POST", f"{url}/v1/traces", headers, body).status_code
    if status in (200, 413):
        return build_ok(f"One of 7 MB is answered {status}.")
    return build_warning(
        f"One of 7 MB is answered {status}, and not 413, so its sender is not told the cause.",
        "Send through turnlog's own exporter, which splits batches, or keep them under 4 MB.",
    )


def _check_throttling(stack: StackChecks, url: str) -> CheckResult:
    """Check the status code of a throttled request.

    Throttling is the same on every route, so the check uses the stateless function.
    """
    function = {"FunctionName": stack.list_resources("Lambda::Function")["SiteFunction"]}
    client, member = get_aws_client("lambda"), "ReservedConcurrentExecutions"
    before = client.get_function_concurrency(**function).get(member)
    try:
        client.put_function_concurrency(**function, **{member: 0})
        status = _wait_for_error_status(url)
    finally:
        if before is None:
            client.delete_function_concurrency(**function)
        else:
            client.put_function_concurrency(**function, **{member: before})
    if status is None:
        return build_warning("The function was not throttled in time to see.", "Run this again.")
    if status in _RETRYABLE_STATUSES:
        return build_ok(f"A throttled request is answered {status}, so exporters send it again.")
    return build_failure(
        f"A throttled request is answered {status}, so exporters drop its spans.",
        _GATEWAY_RESPONSES_FIX,
    )


def _wait_for_error_status(url: str) -> int | None:
    deadline = time.monotonic() + _THROTTLE_SECONDS
    while (response := send_raw_request("GET", f"{url}/healthz")).is_success:
        if time.monotonic() > deadline:
            return None
        time.sleep(0.5)
    return response.status_code
