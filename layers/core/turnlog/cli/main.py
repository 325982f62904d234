"""The entry point of the `turnlog` command."""

import sys
from typing import Annotated

import typer

from turnlog.cli.commands import (
    arrivals,
    backup,
    demo,
    doctor,
    evaluators,
    explain,
    export,
    import_,
    keys,
    log,
    mcp,
    problems,
    push,
    replay,
    search,
    serve,
    show,
    tail,
)
from turnlog.cli.output.encoding import configure_streams
from turnlog.cli.output.escape import escape_control_characters
from turnlog.errors import TurnlogError

app = typer.Typer(
    help="Why your AI agent answered as it did, turn by turn.",
    epilog="Commands that call the server read TURNLOG_URL (default http://127.0.0.1:4318) and"
    " TURNLOG_KEY. The exit code is 0 for success, 1 for a failure and 2 for wrong usage.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(serve.serve)
app.command()(demo.demo)
app.add_typer(keys.app, name="keys")
app.command()(doctor.doctor)
app.command()(backup.backup)
app.command("import")(import_.import_files)
for command in (
    arrivals.arrivals,
    problems.problems,
    evaluators.evaluators,
    search.search,
    search.stats,
    search.scores,
    replay.replay,
    replay.cases,
    replay.webhook,
    log.log,
    show.show,
    tail.tail,
    explain.explain,
    export.export,
    push.push,
    mcp.mcp,
):
    app.command()(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"turnlog {version('turnlog')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    configure_streams()
    try:
        app(prog_name="turnlog")
    except TurnlogError as error:
        sys.exit(f"turnlog: {escape_control_characters(str(error), one_line=True)}")
