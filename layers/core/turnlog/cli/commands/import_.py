"""`turnlog import`."""

__lazy_modules__ = ["turnlog.cli.output.tables", "turnlog.cli.trace_import.upload"]

from pathlib import Path
from typing import Annotated

import typer

from turnlog.cli.options import Json
from turnlog.cli.output.escape import escape_control_characters
from turnlog.cli.output.tables import print_json
from turnlog.cli.trace_import.upload import Importer


def import_files(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="- is standard input.", allow_dash=True)
    ],
    as_json: Json = False,
) -> None:
    """Send trace files to the server.

    OTLP, turnlog exports, or downloads from Tempo, Jaeger or Langfuse.
    Protobuf, JSON or JSON lines, gzipped or not. Importing twice doubles nothing.
    """

    report = Importer().run(files)
    for problem in report.problems:
        typer.echo(f"turnlog: {escape_control_characters(problem, one_line=True)}", err=True)
    if dropped := report.settled_costs_dropped:
        typer.echo(
            f"turnlog: the settled cost of {dropped:,} {'turn' if dropped == 1 else 'turns'} was"
            " left out. Import again with an owner's or admin's key to add it.",
            err=True,
        )
    if as_json:
        print_json(report)
    elif report.spans or report.log_records or not report.problems:
        records = f", and {report.log_records:,} log records" if report.log_records else ""
        print(f"Imported {report.spans:,} spans of {report.traces:,} traces{records}.")
    raise typer.Exit(1 if report.problems else 0)
