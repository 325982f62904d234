"""`turnlog arrivals`."""

__lazy_modules__ = ["turnlog.cli.client", "turnlog.cli.output.tables"]

from collections.abc import Iterator
from typing import Any

from turnlog.cli.client import Client
from turnlog.cli.options import Json
from turnlog.cli.output.escape import escape_control_characters
from turnlog.cli.output.tables import print_json

_MISSING_DATA_LABELS = {
    "content": "no text",
    "tokens": "no tokens",
    "conversation_id": "no conversation id",
}


def arrivals(as_json: Json = False) -> None:
    """Show incomplete or rejected telemetry, and how to fix it."""

    report = Client().get("/arrivals")
    if as_json:
        print_json(report)
        return
    sections = {
        "Latest turns": list(_format_agents(report["agents"])),
        "Traces that became no turn": list(_format_unlisted(report["unlisted"])),
        "Rejected": list(_format_rejections(report["refused"])),
    }
    blocks = [
        "\n  ".join([title, *(escape_control_characters(line, one_line=True) for line in lines)])
        for title, lines in sections.items()
        if lines
    ]
    print(
        "\n\n".join(blocks)
        or "Nothing has arrived. Look in your agent's log for a wrong address or key (a 401)."
    )


def _format_agents(agents: list[Any]) -> Iterator[str]:
    for agent in agents:
        suffix = "" if agent["lacking"] else ", nothing missing"
        yield f"{agent['agent_id']}: last turn at {agent['last_turn_at']}{suffix}"
        for turns in agent["lacking"]:
            yield (
                f"- {turns['count']} of {agent['turns_checked']} "
                f"with {_MISSING_DATA_LABELS[turns['lacks']]}"
            )
            yield f"- Fix{' for ' + turns['sender'] if turns['sender'] else ''}: {turns['fix']}"


def _format_unlisted(groups: list[Any]) -> Iterator[str]:
    for group in groups:
        name = " ".join(filter(None, (group["service"], group["span_name"]))) or "Log records"
        count = f"{group['count']:,} or more" if group["count"] else "some"
        yield f"{name}: {count}, last at {group['last_seen']}"
        yield f"- {group['reason']}"
        yield f"- Fix: {group['fix']}"


def _format_rejections(rejections: list[Any]) -> Iterator[str]:
    for rejection in rejections:
        item_type = rejection["what"].replace("_", " ")
        count = f"{rejection['count']:,} or more"
        yield f"{count} {item_type} from {rejection['sent_by']}, last at {rejection['last_seen']}"
        yield f"- Reason: {rejection['reason']}"
        yield f"- Fix: {rejection['fix']}"
