"""Formats the sources of a turn's answer and values."""

from collections.abc import Iterator
from typing import Any

_MAX_LINES = 12
_MAX_QUOTE_LENGTH = 70
_BRIEF_FIELDS = ("kind", "hit", "turn_index", "step_id", "name", "text")
_KIND_LABELS = {
    "retrieval": "a hit",
    "tool": "a tool's result",
    "user": "the user's message",
    "instructions": "the instructions",
}


def format_sources(turn: dict[str, Any], sources: dict[str, Any], *, full: bool) -> Iterator[str]:
    def describe_source(source: dict[str, Any]) -> str:
        name = source["name"] or _KIND_LABELS[source["kind"]]
        is_same_turn = source["turn_id"] == turn["id"]
        return str(name) if is_same_turn else f"{name} in turn {source['turn_index']}"

    def shorten(text: str) -> str:
        line = " ".join(text.split())
        return line if full or len(line) <= _MAX_QUOTE_LENGTH else f"{line[:_MAX_QUOTE_LENGTH]}…"

    def describe_origin(value: dict[str, Any]) -> str:
        if value["status"] == "found":
            return f"from {describe_source(value['from'][0])}"
        return f"computed as {value['formula']}" if value["formula"] else str(value["status"])

    answer = turn["assistant_response"] or ""
    conflicts = [
        f"Conflict: {item['text']} from {describe_source(item['followed'])},"
        f" but {item['other']['text']} in {describe_source(item['other'])}"
        for item in sources["conflicts"]
    ]
    passages = [
        f'"{shorten(answer[item["start"] : item["end"]])}" from {describe_source(item["from"][0])}'
        for item in sources["passages"]
        if item["from"]
    ]
    values = [
        f"{shorten(value['text'])} in {value['tool'] or 'the answer'}: {describe_origin(value)}"
        for value in sorted(sources["values"], key=lambda value: value["status"] != "unsourced")
    ]
    if not (passages or values):
        return
    yield "\nSources"
    for lines in (conflicts, passages, values):
        visible_lines = lines if full else lines[:_MAX_LINES]
        yield from (f"  {line}" for line in visible_lines)
        if omitted_count := len(lines) - len(visible_lines):
            yield f"  … {omitted_count:,} more; --full shows all"
    if sources["unknown"]:
        yield f"  Some sources are unknown. {sources['unknown']}"


def summarize_sources(sources: dict[str, Any]) -> dict[str, Any]:
    """Reduce `sources` to the best source of each item, with unsourced values first."""

    def trim_source(source: dict[str, Any]) -> dict[str, Any]:
        return {name: source[name] for name in _BRIEF_FIELDS if source[name] is not None}

    def summarize_item(item: dict[str, Any]) -> dict[str, Any]:
        cited = item["from"] if item.get("formula") else item["from"][:1]
        return {k: v for k, v in item.items() if v is not None} | {
            "from": list(map(trim_source, cited))
        }

    values = sorted(sources["values"], key=lambda value: value["status"] != "unsourced")
    return sources | {
        "conflicts": [
            item | {"followed": trim_source(item["followed"]), "other": trim_source(item["other"])}
            for item in sources["conflicts"]
        ],
        "values": list(map(summarize_item, values)),
        "passages": list(map(summarize_item, sources["passages"])),
    }
