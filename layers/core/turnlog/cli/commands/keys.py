"""`turnlog keys`. Accesses the store directly, so it needs no API key or running server."""

__lazy_modules__ = [
    "turnlog",
    "turnlog.cli.output.tables",
    "turnlog.services.auth",
    "turnlog.services.common.context",
    "turnlog.services.common.pagination",
    "turnlog.services.common.roles",
]

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from turnlog import ids
from turnlog.cli.options import (
    Data,
    Json,
    Profile,
    Region,
    Stack,
    open_local_deployment,
    open_stack,
)
from turnlog.cli.output.connection_lines import format_exporter_settings
from turnlog.cli.output.tables import print_json, print_table
from turnlog.errors import InvalidInputError
from turnlog.services.auth import api_keys
from turnlog.services.common.context import Context
from turnlog.services.common.pagination import PageRequest
from turnlog.services.common.roles import create_system_caller

app = typer.Typer(
    help="Make, list and revoke API keys.", no_args_is_help=True, rich_markup_mode=None
)


class RoleName(StrEnum):
    OWNER = "owner"
    ADMIN = "admin"
    DEVELOPER = "developer"
    SUPERVISOR = "supervisor"
    MEMBER = "member"
    AGENT = "agent"


Tenant = Annotated[str, typer.Option(metavar="T", help="The tenant whose keys these are.")]


@app.command()
def create(
    role: Annotated[RoleName, typer.Option(help="What the key may do.")],
    tenant: Tenant = "default",
    name: Annotated[str | None, typer.Option(help="A label for the key.")] = None,
    data: Data = None,
    stack: Stack = None,
    region: Region = None,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Print a new key. It cannot be shown again."""

    role_name: Any = role.value
    new_key = api_keys.create_key(
        _open_context(tenant, data, stack, region, profile), role_name, name
    )
    print_json(new_key) if as_json else print(new_key.key)
    # Only on a terminal, so that a script that captures stdout receives only the key.
    if role is RoleName.AGENT and not as_json and sys.stdout.isatty():
        url = os.getenv("TURNLOG_URL") or ("YOUR_API_URL" if stack else "http://127.0.0.1:4318")
        lines = format_exporter_settings(url.rstrip("/"), new_key.key, is_aws=bool(stack))
        typer.echo(f"\n{lines}", err=True, nl=False)


@app.command("list")
def list_keys(
    tenant: Tenant = "default",
    data: Data = None,
    stack: Stack = None,
    region: Region = None,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """List a tenant's keys."""

    keys = api_keys.list_keys(
        _open_context(tenant, data, stack, region, profile), PageRequest(10**6)
    ).keys
    if as_json:
        print_json({"keys": keys})
    else:
        rows = [(key.id, key.role, key.name, f"…{key.ends_with}", key.created_at) for key in keys]
        print_table(("id", "role", "name", "key", "created"), rows)


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="As `keys list` shows it.")],
    tenant: Tenant = "default",
    data: Data = None,
    stack: Stack = None,
    region: Region = None,
    profile: Profile = None,
) -> None:
    """Revoke a key. On AWS it remains valid for up to a minute."""

    context = _open_context(tenant, data, stack, region, profile)
    owners = [
        key.id
        for key in api_keys.list_keys(context, PageRequest(10**6)).keys
        if key.role == "owner"
    ]
    api_keys.revoke_key(context, key_id)
    if owners == [key_id]:
        remedy = "Make another with `turnlog keys create --role owner`."
        typer.echo(f"Warning: that was the tenant's last owner key. {remedy}", err=True)


def _open_context(
    tenant: str, data: Path | None, stack: str | None, region: str | None, profile: str | None
) -> Context:

    if not tenant or ids.is_too_long(tenant):
        raise InvalidInputError(f"--tenant must be 1 to {ids.MAX_ID_BYTES} bytes.")
    if stack and data:
        raise InvalidInputError("Give --data or --stack, not both.")
    if stack is None and (region or profile):
        raise InvalidInputError(
            "--region and --profile say where a stack is, so they need --stack."
        )
    caller = create_system_caller(tenant, "command line")
    if stack is None:
        return Context(open_local_deployment(data), caller)
    return Context(open_stack(stack, region, profile), caller)
