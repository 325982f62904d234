"""`turnlog backup`. Reads the data directory directly, so it needs no API key or server."""

__lazy_modules__ = ["turnlog.cli.output.tables", "turnlog.local.backup"]

import shlex
from pathlib import Path
from typing import Annotated

import typer

from turnlog.cli.options import Data, Json, resolve_data_directory
from turnlog.cli.output.tables import print_json
from turnlog.local.backup import create_backup


def backup(
    directory: Annotated[
        Path, typer.Argument(metavar="DIRECTORY", help="A new or empty directory for the copy.")
    ],
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Make a consistent copy of the data directory, whether or not the server runs."""

    result = create_backup(resolve_data_directory(data), directory.expanduser())
    if result.index_files_left_out:
        typer.echo(
            f"Files of the index that were lost or damaged: "
            f"{result.index_files_left_out}. No turn is"
            " missing, and a server that starts on this copy makes them again.",
            err=True,
        )
    if as_json:
        print_json(result)
        return
    print(f"Copied {result.bytes / 1e6:,.1f} MB to {result.directory}, and checked it.")
    print(f"To restore: turnlog backup NEW_DIRECTORY --data {shlex.quote(result.directory)}")
    print("and then:   turnlog serve --data NEW_DIRECTORY")
