"""Checks that apply to any server and use only its HTTP API."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx2

from turnlog.cli.client import Client
from turnlog.cli.doctor.raw_requests import read_error_detail, send_raw_request
from turnlog.cli.doctor.report import (
    SERVER_LOG_FIX,
    CheckResult,
    DoctorReport,
    build_failure,
    build_ok,
    build_skipped,
    build_warning,
)
from turnlog.cli.doctor.round_trip import RoundTrip
from turnlog.errors import TurnlogError
from turnlog.services.common.roles import MANAGE_ROLES

_URL_FIX = (
    "Start the server with `turnlog serve`, or correct TURNLOG_URL or --url. On AWS the address is"
    " the stack's output Url, with its /Prod."
)
_KEY_FIX = (
    "Set TURNLOG_KEY to an admin's or an owner's key: `turnlog keys create --role admin`, with"
    " the server's --data or --stack."
)


def check_public_routes(report: DoctorReport, url: str) -> bool:
    """Check the routes of `url` that need no key. Return False if the server is unreachable."""
    if not report.run("server", partial(_check_health, url), _URL_FIX):
        return False
    report.run("dashboard", partial(_check_dashboard, url))
    report.run("sign-in", partial(_check_sign_in, url))
    return True


def check_with_key(report: DoctorReport, url: str, key: str, wait_seconds: float) -> bool:
    """Run the checks that need `key`. Return False if the key is unusable."""
    report.add_secret(key)
    if not report.run("key", lambda: _check_key(Client(url, key)), _KEY_FIX):
        return False
    client = Client(url, key)
    RoundTrip(client, key, wait_seconds).check(report)
    _check_destinations(report, client)
    return True


def _check_health(url: str) -> CheckResult:
    response = send_raw_request("GET", f"{url}/healthz")
    status = _parse_json_object(response).get("status")
    if response.is_success and status == "ok":
        return build_ok(f"turnlog answers at {url}.")
    if response.is_success and status == "checking":
        return build_warning(
            f"turnlog answers at {url}, and is still checking its store's integrity.",
            "Run this again in a few minutes.",
        )
    if response.status_code == 503 and (problem := read_error_detail(response)):
        restore = "Restore one: `turnlog backup NEW_DIRECTORY --data BACKUP`, and serve that."
        if "disk is full" in problem:
            return build_failure(
                problem, "Free disk space on the server, or lower its retention window."
            )
        return build_failure(problem, restore if "damaged" in problem else SERVER_LOG_FIX)
    return build_failure(
        f"{url}/healthz answered {response.status_code}, and not as turnlog does.", _URL_FIX
    )


def _check_dashboard(url: str) -> CheckResult:
    response = send_raw_request("GET", f"{url}/", {"Accept": "text/html"})
    if response.is_success and b"<script" in response.content:
        return build_ok("Its page is served.")
    return build_failure(
        f"{url}/ answered {response.status_code}, without the dashboard's page.",
        "Have any proxy in front of turnlog pass on every path, and not only the API's.",
    )


def _check_sign_in(url: str) -> CheckResult:
    response = send_raw_request("GET", f"{url}/sign-in.json")
    if not response.is_success:
        return build_failure(
            read_error_detail(response) or f"{url}/sign-in.json answered {response.status_code}.",
            "Check TURNLOG_OIDC_ISSUER (on AWS, OidcIssuer): the server must be able to read"
            " ISSUER/.well-known/openid-configuration.",
        )
    if response.json()["oidc"]:
        return build_ok("The provider's configuration can be read.")
    return build_skipped("People sign in with keys only.")


def _check_key(client: Client) -> CheckResult:
    caller = client.get("/me")
    description = f"It has the role {caller['role']} in the tenant {caller['tenant']}."
    if caller["role"] in MANAGE_ROLES:
        return build_ok(description)
    return build_failure(
        f"{description} That role could not delete the test turns afterwards.", _KEY_FIX
    )


def _check_destinations(report: DoctorReport, client: Client) -> None:
    destinations: list[Any] = []

    def list_destinations() -> CheckResult:
        destinations.extend(client.get("/destinations")["destinations"])
        return (
            build_ok(f"The tenant has {len(destinations)}.")
            if destinations
            else build_skipped("The tenant has none.")
        )

    report.run("destinations", list_destinations)
    for destination in destinations:
        report.run(
            f"destination {destination['name']}", partial(_check_destination, client, destination)
        )


def _check_destination(client: Client, destination: Mapping[str, Any]) -> CheckResult:
    path = f"/destinations/{quote(destination['name'], safe='')}/test"
    try:
        trial = client.call("POST", path, params={"quiet": True})
    except TurnlogError as error:
        trial = {"ok": False, "detail": str(error)}
    if not trial["ok"]:
        return build_failure(
            trial["detail"],
            "Make room for the archive, and let the server write to it."
            if destination["type"] == "archive"
            else "Correct its address or headers in the dashboard, under Admin, Destinations.",
        )
    if count := destination.get("failed_deliveries"):
        return build_warning(
            f"It answers now, but earlier deliveries to it failed: {count}.",
            "Retry them in the dashboard, under Admin, Destinations.",
        )
    return build_ok(trial["detail"])


def _parse_json_object(response: httpx2.Response) -> dict[str, Any]:
    try:
        return dict(response.json())
    except TypeError, ValueError:
        return {}
