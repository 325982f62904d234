"""`turnlog tail`."""

__lazy_modules__ = ["turnlog.cli.client", "turnlog.cli.output.tables"]

from threading import Thread
from typing import Annotated, Any

import typer

from turnlog.cli.client import (
    Client,
    build_conversation_path,
    build_turn_path,
    wait_for_retry_after,
)
from turnlog.cli.options import Conversation
from turnlog.cli.output import turn_text
from turnlog.cli.output.escape import escape_control_characters
from turnlog.cli.output.tables import print_json
from turnlog.errors import TurnlogError

_LIVE_STATUSES = ("running", "awaiting_approval")


def tail(
    conversation: Conversation,
    turn: Annotated[
        str | None, typer.Argument(help="Follow this turn (index or id) to its end, and stop.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON event a line.")] = False,
) -> None:
    """Stream steps live, starting at the latest turn, until Ctrl-C."""

    client, path = Client(), build_conversation_path(conversation)
    if turn is not None:
        _print_turn_events(
            client, conversation, client.resolve_turn_id(conversation, turn), as_json
        )
        return

    seen_ids: set[str] | None = None
    revision = None
    while True:
        query = {"known": revision, "wait": 20, "poll": True}
        response = client.request("GET", f"{path}/revision", params=query)
        if (latest := client.parse_json(response)["revision"]) == revision:
            wait_for_retry_after(response)
            continue
        revision = latest
        rows = list(client.iter_items(f"{path}/debug-log", "turns"))
        if seen_ids is None:
            seen_ids = {row["id"] for row in rows[:-1] if row["status"] not in _LIVE_STATUSES}
        for row in rows:
            if row["id"] not in seen_ids:
                seen_ids.add(row["id"])
                # A turn that is waiting for approval must not block the output of later turns.
                thread = Thread(
                    target=_print_turn_or_error,
                    args=(client, conversation, row["id"], as_json),
                    daemon=True,
                )
                thread.start()
                thread.join(None if row["status"] not in _LIVE_STATUSES else 0)


def _print_turn_or_error(client: Client, conversation: str, turn_id: str, as_json: bool) -> None:
    try:
        _print_turn_events(client, conversation, turn_id, as_json)
    except TurnlogError as error:
        typer.echo(f"turnlog: {escape_control_characters(str(error), one_line=True)}", err=True)


def _print_turn_events(client: Client, conversation: str, turn_id: str, as_json: bool) -> None:

    stream = f"{build_turn_path(conversation, turn_id)}/stream"
    printed: dict[str, str] = {}
    for event in client.iter_events(stream, steps="full" if as_json else "outline"):
        data: Any = event.json()
        if as_json:
            print_json({"event": event.event, "turn_id": turn_id, "data": data}, indent=0)
            continue
        if event.event == "change":
            continue
        if event.event == "step":
            # An outline step is resent when a later span changes its metrics.
            if printed.get(data["id"]) == data["status"]:
                continue
            printed[data["id"]] = data["status"]
            line = f"  {turn_text.format_step_line(data)}"
        else:
            metrics = (
                f"{turn_text.format_milliseconds(data['latency_ms'])}, "
                f"{turn_text.format_cost(data)}"
            )
            message = " ".join((data["user_message"] or "").split())
            line = f"Turn {data['turn_index']} {data['status']} ({metrics}): {message}"
        print(escape_control_characters(line), flush=True)
