"""`turnlog export`."""

__lazy_modules__ = ["turnlog.cli.client"]

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from turnlog.cli.client import Client, build_conversation_path
from turnlog.cli.options import Conversation
from turnlog.cli.output.files import save_or_print
from turnlog.errors import InvalidInputError


class Format(StrEnum):
    JSON = "json"
    OTLP = "otlp"
    EVALS = "evals"
    MD = "md"
    HTML = "html"
    CSV = "csv"


def export(
    conversation: Conversation,
    form: Annotated[
        Format, typer.Option("--format", "-f", help="md, html and csv hold the transcript alone.")
    ] = Format.JSON,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="[default: standard output]"),
    ] = None,
    turn: Annotated[str | None, typer.Option(help="Only this turn: its index or id.")] = None,
    transcript: Annotated[
        bool, typer.Option("--transcript", help="With json, the transcript instead of the trace.")
    ] = False,
    scrub: Annotated[bool, typer.Option(help="Owners and admins may keep secrets in.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
) -> None:
    """Export a conversation's execution trace, or its transcript."""

    if as_json and form != Format.JSON:
        raise InvalidInputError(f"--json and --format {form} ask for different things.")
    if form == Format.OTLP and output is None and sys.stdout.isatty():
        raise InvalidInputError("otlp is binary: give --output FILE, or redirect it.")
    client = Client()
    if transcript or form in (Format.MD, Format.HTML, Format.CSV):
        if turn or not scrub:
            raise InvalidInputError(
                "A transcript is always whole and scrubbed: drop --turn and --no-scrub."
            )
        download = client.download(
            f"{build_conversation_path(conversation)}/export", format=form.value
        )
    else:
        download = client.download(
            f"{client.resolve_agent_path(conversation)}/execution-trace/export",
            format=form.value,
            turn_id=turn and client.resolve_turn_id(conversation, turn),
            scrub=scrub,
        )
    with download as chunks:
        save_or_print(chunks, output)
