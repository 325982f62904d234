"""`turnlog push`."""

__lazy_modules__ = ["turnlog.cli.client", "turnlog.cli.output.tables"]

import time
from typing import Annotated

import typer

from turnlog.cli.client import Client
from turnlog.cli.options import Conversation, Json
from turnlog.cli.output.escape import escape_control_characters
from turnlog.cli.output.tables import print_json
from turnlog.errors import TurnlogError

_POLL_SECONDS = 0.3


def push(
    conversation: Conversation,
    destination: Annotated[
        str | None,
        typer.Option("--destination", "-d", metavar="NAME", help="Needed if there are several."),
    ] = None,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for it to end.")
    ] = 60,
    as_json: Json = False,
) -> None:
    """Send a conversation, scrubbed, to a destination."""

    client, deadline = Client(), time.monotonic() + wait
    path = f"{client.resolve_agent_path(conversation)}/execution-trace/push"
    delivery = client.call("POST", path, json={"destination": destination})["delivery"]
    while delivery["status"] == "pending" and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        delivery = client.get(f"/deliveries/{delivery['id']}")["delivery"]
    if as_json:
        print_json({"delivery": delivery})
    if delivery["status"] == "failed":
        raise TurnlogError(f"The push failed. {delivery['error']}")
    if delivery["status"] == "pending" and wait:
        raise TurnlogError(
            f"{delivery['id']} is not done; the server keeps trying. {delivery['error'] or ''}"
        )
    if not as_json:
        sent = f"{delivery['turns_sent']} turns ({delivery['spans_sent']} spans) sent"
        print(
            escape_control_characters(
                f"{delivery['id']} to {delivery['destination']}: {delivery['status']}, {sent}."
            )
        )
