"""`turnlog problems`."""

__lazy_modules__ = ["turnlog.cli.client", "turnlog.cli.output.tables"]

import sys
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any

import typer

from turnlog.cli.client import Client, build_agent_path, build_problem_path
from turnlog.cli.commands.search import Agent
from turnlog.cli.filters import Query, with_filters
from turnlog.cli.options import Json
from turnlog.cli.output.escape import escape_control_characters
from turnlog.cli.output.tables import print_json


class Status(StrEnum):
    OPEN = "open"
    RESOLVED = "resolved"
    IGNORED = "ignored"


@with_filters
def problems(
    filters: Query,
    agent: Agent,
    problem_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Show this problem in full.")
    ] = None,
    mark: Annotated[Status | None, typer.Option(help="Give the problem this status.")] = None,
    as_json: Json = False,
) -> None:
    """List problems by descending impact, with their onset and cause."""

    if mark and not problem_id:
        raise typer.BadParameter("it needs a problem's id.", param_hint="--mark")
    client = Client()
    if problem_id and mark:
        client.call("PATCH", build_problem_path(agent, problem_id), json={"status": mark.value})
    if problem_id:
        response = client.get(build_problem_path(agent, problem_id))
    else:
        response = client.get(f"{build_agent_path(agent)}/problems", **filters)
    if as_json:
        print_json(response)
        return
    for line in _format_detail(response) if problem_id else _format_list(response):
        print(escape_control_characters(line, one_line=True))
    if response["pending"]:
        print(f"About {response['pending']:,} turns are not yet analyzed.", file=sys.stderr)


def _format_list(response: Any) -> Iterator[str]:
    for problem in response["problems"]:
        yield from _format_problem(problem)
    if not response["problems"]:
        yield f"No problems in {response['turns']:,} turns."
    if response["too_little_traffic"]:
        yield "There is too little traffic to tell most changes from chance."


def _format_problem(problem: Any) -> Iterator[str]:
    period = f"recurring, last at {_format_minute(problem['last_seen'])}"
    if problem["onset"]:
        until = f" until {_format_minute(problem['ended'])}" if problem["ended"] else ""
        period = f"since {_format_minute(problem['onset'])}{until}"
    counts = f"turns: {problem['turn_count']:,}, users: {problem['user_count']:,}"
    yield problem["title"]
    yield f"- {problem['id']}: {problem['status']}, {period} UTC, {counts}"


def _format_detail(response: Any) -> Iterator[str]:
    yield from _format_problem(response["problem"])
    for trait in response["traits"]:
        shares = f"{trait['share']:.0%} of its turns, {trait['others_share']:.0%} of the others"
        yield f"Has {trait['dimension']} {trait['value']}: {shares}"
    for example in response["examples"]:
        yield f"Example: conversation {example['conversation_id']}, turn {example['turn_id']}"
        if location := example["at_fault"]:
            yield (
                f"- step {location['step_id']}, {location['name']}: {location['text'] or ''}"
            ).rstrip(": ")


def _format_minute(timestamp: str) -> str:
    return timestamp[:16].replace("T", " ")
