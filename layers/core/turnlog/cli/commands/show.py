"""`turnlog show`."""

__lazy_modules__ = ["turnlog.cli.client", "turnlog.cli.output.tables"]

from typing import Annotated

import typer

from turnlog.cli.client import Client, build_step_path, build_turn_path
from turnlog.cli.options import Conversation, Json, TurnName
from turnlog.cli.output import source_text, turn_text
from turnlog.cli.output.escape import escape_control_characters
from turnlog.cli.output.tables import print_json


def show(
    conversation: Conversation,
    turn: TurnName = None,
    full: Annotated[bool, typer.Option("--full", help="Do not cut long payloads.")] = False,
    step: Annotated[
        str | None, typer.Option("--step", help="Show only the step with this id.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show one turn: its answer, sources, scores, retrieval hits, tool calls and steps."""

    client = Client()
    path = build_turn_path(conversation, client.resolve_turn_id(conversation, turn))
    if as_json:
        print_json(client.get(build_step_path(path, step) if step else path))
        return
    if step:
        lines = turn_text.format_step(
            client.get(build_step_path(path, step), view="all" if full else "new")
        )
    else:
        outline = client.get(path, steps="outline")["turn"]
        if full:
            outline["tool_calls"] = client.get(path, steps="none")["turn"]["tool_calls"]
        outline |= client.get(f"{path}/evaluations")
        sources = source_text.format_sources(outline, client.get(f"{path}/sources"), full=full)
        lines = turn_text.format_turn(outline, full=full, sources=sources)
    print(escape_control_characters("\n".join(lines)))
