"""`turnlog explain`."""

__lazy_modules__ = ["turnlog.cli.client", "turnlog.cli.output.tables"]

import time

from turnlog.cli.client import Client, build_turn_path
from turnlog.cli.options import Conversation, Json, TurnName
from turnlog.cli.output.escape import escape_control_characters
from turnlog.cli.output.tables import print_json
from turnlog.errors import TurnlogError

_POLL_SECONDS = 0.3


def explain(conversation: Conversation, turn: TurnName = None, as_json: Json = False) -> None:
    """Explain a turn in plain language, with the cause and a fix if it failed."""

    client = Client()
    path = (
        f"{build_turn_path(conversation, client.resolve_turn_id(conversation, turn))}/explanation"
    )
    response = client.call("POST", path)
    while response["explanation"]["status"] == "pending":
        time.sleep(_POLL_SECONDS)
        response = client.get(path)
    explanation = response["explanation"]
    if as_json:
        print_json(response)
    if explanation["status"] == "failed":
        raise TurnlogError(explanation["error"])
    if not as_json:
        author = (
            f"Written by {explanation['model']}."
            if explanation["source"] == "model"
            else "Written by rules, not by a model."
        )
        paragraphs = (
            explanation["summary"],
            explanation["diagnosis"] and f"Diagnosis: {explanation['diagnosis']}",
            explanation["suggested_fix"] and f"Suggested fix: {explanation['suggested_fix']}",
            f"{author} {explanation['error'] or ''}".strip(),
        )
        print(escape_control_characters("\n\n".join(filter(None, paragraphs))))
