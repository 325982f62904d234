"""Runs a stack's checks in order, with a temporary key."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from turnlog.cli.doctor.client_errors import check_client_errors
from turnlog.cli.doctor.report import CheckResult, DoctorReport, build_failure, build_ok
from turnlog.cli.doctor.server import check_public_routes, check_with_key
from turnlog.cli.doctor.stack import StackChecks
from turnlog.errors import TurnlogError
from turnlog.services.auth import api_keys
from turnlog.services.common.context import Context, Deployment
from turnlog.services.common.roles import create_system_caller


def check_stack(
    report: DoctorReport,
    name: str,
    deployment: Deployment,
    tenant: str,
    url: str | None,
    wait_seconds: float,
    *,
    refusals: bool,
) -> None:
    context, stack = (
        Context(deployment, create_system_caller(tenant, "turnlog doctor")),
        StackChecks(name),
    )
    stack.check(report)
    url = url or stack.values["Url"].rstrip("/")
    if not check_public_routes(report, url):
        return
    with _create_temporary_key(report, context) as key:
        if key and check_with_key(report, url, key, wait_seconds) and refusals:
            check_client_errors(report, stack, url, key)


@contextmanager
def _create_temporary_key(report: DoctorReport, context: Context) -> Iterator[str | None]:
    try:
        new_key = api_keys.create_key(context, "admin", "turnlog doctor")
    except TurnlogError as error:
        fix = "Use credentials that may read and write the stack's table, as `turnlog keys` does."
        report.add("key", build_failure(f"A temporary key could not be made. {error}", fix))
        yield None
        return
    try:
        yield new_key.key
    finally:
        revoke = f"Run `turnlog keys revoke {new_key.id}`, with the same --stack and --tenant."
        report.run("temporary key", partial(_revoke, context, new_key.id), revoke)


def _revoke(context: Context, key_id: str) -> CheckResult:
    api_keys.revoke_key(context, key_id)
    return build_ok("It is revoked.")
