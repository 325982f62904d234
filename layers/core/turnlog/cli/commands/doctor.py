"""`turnlog doctor`."""

__lazy_modules__ = ["turnlog.cli.client", "turnlog.cli.doctor.report", "turnlog.cli.doctor.server"]

import os
import signal
import sys
from typing import Annotated

import typer

from turnlog.cli.client import get_server_url
from turnlog.cli.doctor.report import DoctorReport, build_failure
from turnlog.cli.doctor.server import check_public_routes, check_with_key
from turnlog.cli.options import Json, Profile, Region, Stack, open_stack
from turnlog.errors import TurnlogError

_ACCOUNT_FIX = (
    "Check the stack's name, --profile and --region. `aws login` renews your credentials, and"
    " `aws cloudformation list-stacks` shows what they reach."
)


def doctor(
    stack: Stack = None,
    region: Region = None,
    profile: Profile = None,
    tenant: Annotated[
        str | None,
        typer.Option(metavar="T", help="With --stack, the tenant to check. [default: default]"),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="Overrides TURNLOG_URL or the stack's URL."),
    ] = None,
    refusals: Annotated[
        bool,
        typer.Option(
            "--refusals",
            help="With --stack, also trigger rejections to check their status. The dashboard is"
            " down for a few seconds, and alarms may fire.",
        ),
    ] = False,
    wait: Annotated[
        float,
        typer.Option(
            min=0, max=3600, metavar="SECONDS", help="Timeout for the model and the index."
        ),
    ] = 180,
    as_json: Json = False,
) -> None:
    """Check a server or a stack end to end, and print a fix for each failure."""

    if not stack and (region or profile or tenant or refusals):
        raise typer.BadParameter("--region, --profile, --tenant and --refusals need --stack.")
    # SIGTERM then removes the test turns and the temporary key, as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    report, url = DoctorReport(as_json=as_json), url and url.rstrip("/")
    if stack:
        try:
            deployment = open_stack(stack, region, profile)
        except TurnlogError as error:
            report.add("credentials", build_failure(str(error), _ACCOUNT_FIX))
        else:
            from turnlog.cli.doctor.account import check_stack

            check_stack(
                report, stack, deployment, tenant or "default", url, wait, refusals=refusals
            )
    elif check_public_routes(report, url := url or get_server_url()):
        check_with_key(report, url, os.environ.get("TURNLOG_KEY", "").strip(), wait)
    if not report.print_summary():
        raise typer.Exit(1)
