"""Options that several commands share."""

__lazy_modules__ = [
    "platformdirs",
    "pydantic",
    "turnlog.local.data",
    "turnlog.services.common.context",
    "turnlog.services.common.settings",
]

from pathlib import Path
from typing import Annotated

import platformdirs
import typer
from pydantic import ValidationError

from turnlog.errors import InvalidInputError
from turnlog.local.data import open_deployment
from turnlog.services.common.context import Deployment
from turnlog.services.common.settings import Settings

Data = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The data directory. [default: your user data directory]"),
]
Stack = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="An AWS stack, reached with your AWS credentials."),
]
Region = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The stack's region. [default: AWS_REGION, or the profile's]"
    ),
]
Profile = Annotated[
    str | None, typer.Option(metavar="NAME", help="The AWS profile to use. [default: AWS_PROFILE]")
]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")]
Conversation = Annotated[str, typer.Argument(help="The conversation's id.")]
TurnName = Annotated[
    str | None, typer.Argument(help="The turn's index or id. [default: the latest]")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]


def resolve_data_directory(data: Path | None) -> Path:

    return data.expanduser() if data else platformdirs.user_data_path("turnlog")


def open_stack(stack: str, region: str | None, profile: str | None) -> Deployment:
    try:
        from turnlog.aws.stack import open_stack_deployment
        from turnlog.storage.aws_clients import configure_session
    except ModuleNotFoundError as error:
        raise InvalidInputError(
            "--stack needs turnlog's aws extra: pip install '.[aws]' in its source directory."
        ) from error
    configure_session(region, profile)
    return open_stack_deployment(stack)


def open_local_deployment(data: Path | None) -> Deployment:

    try:
        settings = Settings()
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidInputError(
            f"TURNLOG_{str(problem['loc'][0]).upper()}: {problem['msg']}."
        ) from error
    return open_deployment(resolve_data_directory(data), settings)
