"""`turnlog replay`, `turnlog cases` and `turnlog webhook`."""

__lazy_modules__ = [
    "turnlog.cli.client",
    "turnlog.cli.output.files",
    "turnlog.cli.output.tables",
    "turnlog.cli.replay.case_file",
    "turnlog.cli.replay.report",
    "turnlog.cli.replay.run",
    "turnlog.traces.pricing.money",
]

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from turnlog.cli.client import Client, build_agent_path
from turnlog.cli.commands.search import Agent
from turnlog.cli.filters import Query, with_filters
from turnlog.cli.options import Json
from turnlog.cli.output.escape import escape_control_characters
from turnlog.cli.output.files import save_or_print
from turnlog.cli.output.tables import print_json
from turnlog.cli.replay.case_file import read_cases
from turnlog.cli.replay.report import format_report, is_success, write_junit
from turnlog.cli.replay.run import ReplayResult, ReplayRunner
from turnlog.errors import Conflict, TurnlogError
from turnlog.traces.pricing.money import format_money

_WARNING_BY_REASON = {
    "unguarded": "These tools are not guarded, and will run for real",
    "no_trace_context": "These tools were called without trace context, and may run for real",
    "unknown": "It is unknown whether these tools are guarded, so they may run for real",
}


def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A case on each line, or -.")],
    agent: Annotated[str, typer.Option(metavar="AGENT", help="The agent to run.")],
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML here.")
    ] = None,
    concurrency: Annotated[
        int, typer.Option(min=1, max=32, metavar="N", help="How many cases run at once.")
    ] = 4,
    timeout: Annotated[
        float,
        typer.Option(min=0.1, max=3600, metavar="SECONDS", help="The timeout of each case."),
    ] = 120,
    wait_for_approvals: Annotated[
        bool,
        typer.Option(
            "--wait-for-approvals", help="Leave tool calls to the inbox, and do not reject them."
        ),
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Allow unguarded tools to run for real.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Replay a file of test cases. Exits with 1 if any fails, or if none has a check."""

    options = {
        "concurrency": concurrency,
        "timeout_seconds": timeout,
        "unattended": not wait_for_approvals,
    }

    def write_error(message: str) -> None:
        case = {"place": file.name, "status": "error", "passed": False, "error": message}
        if junit:
            write_junit(junit, file.name, ReplayResult([case], [], [], 0))

    # Overwrite an earlier run's report, and fail on a bad path before the replay starts.
    write_error("The replay did not finish.")
    try:
        replayer = ReplayRunner(agent, read_cases(file), options)
        has_consent = _request_consent(agent, replayer.fetch_estimates(), assume_yes=yes)
        outcome = replayer.run(allow_unguarded_tools=has_consent)
    except TurnlogError as error:
        write_error(str(error))
        raise
    if junit:
        write_junit(junit, file.name, outcome)
    if as_json:
        print_json(outcome)
    else:
        print("\n".join(format_report(outcome)))
    if not is_success(outcome):
        raise typer.Exit(1)


def _request_consent(agent: str, estimates: Sequence[Any], *, assume_yes: bool) -> bool:
    """Print the cost and the unguarded tools, and return whether those tools may run."""
    if not all(estimate["has_webhook"] for estimate in estimates):
        raise Conflict(f"{agent} has no webhook. Set one with: turnlog webhook {agent} URL")
    if cents := sum(estimate["cost_cents"] or 0 for estimate in estimates):
        qualifier = (
            "at least" if any(estimate["unpriced_cases"] for estimate in estimates) else "about"
        )
        print(f"This should cost {qualifier} {format_money(cents)}.", file=sys.stderr)
    tools = {
        tool["tool"]: tool["reason"]
        for estimate in estimates
        for tool in estimate["unguarded_tools"]
    }
    for reason, warning in _WARNING_BY_REASON.items():
        if names := [name for name in tools if tools[name] == reason]:
            print(
                escape_control_characters(f"{warning}: {', '.join(names)}", one_line=True),
                file=sys.stderr,
            )
    if assume_yes or not tools:
        return assume_yes
    if not sys.stdin.isatty():
        raise Conflict("No case was run. Guard these tools, mark them as safe, or pass --yes.")
    return typer.confirm("Let them run for real?", abort=True, err=True)


@with_filters
def cases(
    filters: Query,
    agent: Agent,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="[default: standard output]"),
    ] = None,
    limit: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="How many of the newest matches.")
    ] = 50,
) -> None:
    """Save the matching turns as test cases, with proposed checks."""

    with Client().download(
        f"{build_agent_path(agent)}/turns/cases", limit=limit, **filters
    ) as chunks:
        save_or_print(chunks, output)


def webhook(
    agent: Agent,
    url: Annotated[str, typer.Argument(metavar="URL", help="The agent's webhook.")],
    safe: Annotated[
        list[str] | None,
        typer.Option(metavar="TOOL", help="Mark this tool as safe for what-if runs. Repeat it."),
    ] = None,
) -> None:
    """Set an agent's webhook, and print its new secret."""

    settings = {
        "webhook_url": url,
        "tools": {name: {"safe_in_what_if": True} for name in safe or ()},
    }
    print(
        Client().call("PATCH", f"{build_agent_path(agent)}/settings", json=settings)[
            "webhook_secret"
        ]
    )
