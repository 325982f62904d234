"""`turnlog log`."""

__lazy_modules__ = ["turnlog.cli.client", "turnlog.cli.output.tables"]

from enum import StrEnum
from itertools import islice
from typing import Annotated

import typer

from turnlog.cli.client import Client, build_conversation_path
from turnlog.cli.options import Conversation, Json
from turnlog.cli.output import turn_text
from turnlog.cli.output.escape import escape_control_characters
from turnlog.cli.output.tables import print_json, print_table


class SortOrder(StrEnum):
    COST_CENTS = "cost_cents"
    LATENCY_MS = "latency_ms"
    TOKENS_USED = "tokens_used"


def log(
    conversation: Conversation,
    sort: Annotated[
        SortOrder | None, typer.Option(help="Sort by this, descending. [default: oldest]")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop after N turns.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List a conversation's turns, and their findings."""

    client, path = Client(), build_conversation_path(conversation)
    all_rows = client.iter_items(
        f"{path}/debug-log", "turns", sort=sort and sort.value, limit=min(limit or 500, 500)
    )
    rows = list(islice(all_rows, limit))
    if as_json:
        print_json({"turns": rows})
        return
    print_table(
        (
            ">turn",
            "status",
            ">ms",
            ">prep",
            ">graph",
            ">tokens",
            ">cost",
            ">tools",
            ">hits",
            "model",
            "message",
        ),
        [
            (
                *(
                    row[name]
                    for name in (
                        "turn_index",
                        "status",
                        "latency_ms",
                        "prep_latency_ms",
                        "graph_latency_ms",
                        "tokens_used",
                    )
                ),
                turn_text.format_cost(row),
                *(
                    row[name]
                    for name in ("tool_call_count", "retrieval_count", "model", "user_message")
                ),
            )
            for row in rows
        ],
    )
    if findings := client.get(f"{path}/findings")["findings"]:
        print(
            "",
            *(escape_control_characters(finding["message"], one_line=True) for finding in findings),
            sep="\n",
        )
