"""Passes the caller's identity from the authorizer to the other functions."""

from typing import Any

import msgspec

from turnlog.errors import Unauthenticated
from turnlog.services.common.roles import Caller


def build_authorizer_context(caller: Caller) -> dict[str, str]:
    return msgspec.structs.asdict(caller)


def get_caller(event: dict[str, Any]) -> Caller:
    try:
        return msgspec.convert(event["requestContext"].get("authorizer"), Caller)
    except msgspec.ValidationError as error:
        raise Unauthenticated("The request did not pass through the authorizer.") from error


def get_oidc_client_id(event: dict[str, Any]) -> str | None:
    """Return the OIDC client id from the stage variables of `event`.

    A function environment variable would create a circular dependency in the template.
    """
    return (event.get("stageVariables") or {}).get("TURNLOG_OIDC_CLIENT_ID")
