"""`turnlog search`, `turnlog stats` and `turnlog scores`."""

__lazy_modules__ = ["turnlog.cli.client", "turnlog.cli.output.tables"]

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from turnlog.cli.client import Client, build_agent_path
from turnlog.cli.filters import Query, with_filters
from turnlog.cli.options import Json
from turnlog.cli.output import turn_text
from turnlog.cli.output.files import save_atomically
from turnlog.cli.output.tables import print_json, print_table
from turnlog.traces.pricing.money import format_money

Agent = Annotated[str, typer.Argument(help="The agent's id.")]

_TABLE_FORMATS = ("parquet", "csv", "jsonl")
_DEFAULT_LIMIT = 20
_METRIC_COLUMNS = {
    ">turns": "turns",
    ">users": "users",
    ">failed": "failed",
    ">tool calls": "tool_calls",
    ">tool errors": "tool_errors",
    ">p50 ms": "latency_p50_ms",
    ">p95 ms": "latency_p95_ms",
    ">input": "input_tokens",
    ">cached": "cached_input_tokens",
    ">output": "output_tokens",
    ">up": "feedback_up",
    ">down": "feedback_down",
}


@with_filters
def search(
    filters: Query,
    agent: Agent,
    text: Annotated[
        str | None, typer.Argument(help="A word or phrase, anywhere in the turn.")
    ] = None,
    sort: Annotated[
        str | None,
        typer.Option(
            metavar="KEY",
            help="cost_cents, latency_ms, tokens_used or score.NAME, descending. [default: newest]",
        ),
    ] = None,
    ascending: Annotated[bool, typer.Option("--ascending", help="Reverse --sort.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help=f"Stop after N turns. [default: {_DEFAULT_LIMIT}]"),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write every match, scrubbed, to a .parquet, .csv or .jsonl file.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Find turns across an agent's conversations."""

    path, filters = f"{build_agent_path(agent)}/turns", filters | {"text": text}
    if output:
        if sort or ascending or limit or as_json:
            raise typer.BadParameter(
                "it takes no --sort, --ascending, --limit or --json.", param_hint="--output"
            )
        _save_table(path, filters, output)
        return
    client, limit = Client(), limit or _DEFAULT_LIMIT
    filters |= {"sort": sort, "order": "asc" if ascending else None}
    page = client.get(path, **filters, limit=limit)
    rows = page["turns"]
    while len(rows) < limit and page["next_cursor"]:
        page = client.get(path, **filters, limit=limit - len(rows), cursor=page["next_cursor"])
        rows += page["turns"]
    if as_json:
        print_json(page | {"turns": rows})
        return
    headings = ("time (utc)", "conversation", ">turn", "status", ">ms", ">cost", "findings")
    has_scores = any(row["score_values"] for row in rows)
    print_table(
        (*headings, *["scores"] * has_scores, "match" if text else "message"),
        (_build_turn_cells(row, has_scores=has_scores) for row in rows),
    )
    print(f"\n{len(rows):,} of {page['total']:,} turns.")
    _warn_if_pending(page)


def _save_table(path: str, filters: Query, output: Path) -> None:

    if (table_format := output.suffix.lower().removeprefix(".")) not in _TABLE_FORMATS:
        raise typer.BadParameter("it must end in .parquet, .csv or .jsonl.", param_hint="--output")
    client = Client()
    _warn_if_pending(client.get(path, **filters, limit=1))
    with client.download(f"{path}/export", **filters, format=table_format) as chunks:
        save_atomically(chunks, output)


def _build_turn_cells(row: dict[str, Any], *, has_scores: bool) -> list[object]:
    match = row.get("match")
    scores = ",".join(
        f"{name}={turn_text.format_score_value(value)}"
        for name, value in row["score_values"].items()
    )
    return [
        row["created_at"][:19].replace("T", " "),
        *(row[name] for name in ("conversation_id", "turn_index", "status", "latency_ms")),
        turn_text.format_cost(row),
        ",".join(row["findings"]) or None,
        *[scores or None] * has_scores,
        f"{match['field']}: {match['text']}" if match else row["user_message"],
    ]


@with_filters
def stats(
    filters: Query,
    agent: Agent,
    group_by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A[,B]",
            help="One or two of time, release, environment, prompt_version, model, tool,"
            " document, user, tag, status, finding, feedback, verdict, meta.KEY and score.NAME.",
        ),
    ] = None,
    interval: Annotated[str, typer.Option(metavar="minute|hour|day", help="Time bucket.")] = "day",
    tz: Annotated[str | None, typer.Option(help="Such as Europe/Oslo. [default: UTC]")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the N values with the most turns.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Count an agent's turns, failures, tokens, latency and cost, and average its scores."""

    dimensions = [name.strip() for option in group_by or () for name in option.split(",")]
    grouping = {"group_by": ",".join(dimensions), "interval": interval, "tz": tz, "limit": limit}
    response = Client().get(f"{build_agent_path(agent)}/stats", **filters, **grouping)
    if as_json:
        print_json(response)
        return
    groups = response["groups"]
    score_names = sorted({name for group in groups for name in group["scores"]})
    print_table(
        (*dimensions, *_METRIC_COLUMNS, "cost", *(f"score.{name}" for name in score_names)),
        (_build_group_cells(group, score_names) for group in groups),
    )
    if response["more_values"]:
        print(f"\n{response['more_values']:,} more values have fewer turns.")
    _warn_if_pending(response)


def _build_group_cells(group: dict[str, Any], score_names: list[str]) -> list[object]:
    values = (group[name] for name in _METRIC_COLUMNS.values())
    cents, qualifier = group["cost_cents"], "at least " if group["unpriced_turns"] else ""
    return [
        *group["key"].values(),
        *(None if value is None else f"{value:,.0f}" for value in values),
        None if cents is None else qualifier + format_money(cents),
        *(_format_score_stats(group["scores"].get(name)) for name in score_names),
    ]


def _format_score_stats(score: dict[str, Any] | None) -> str | None:
    if score is None:
        return None
    return f"{turn_text.format_score_value(score['mean'])} (n={score['count']:,})"


@with_filters
def scores(filters: Query, agent: Agent, as_json: Json = False) -> None:
    """List an agent's score names, with the kind, range and labels of each."""

    response = Client().get(f"{build_agent_path(agent)}/scores", **filters)
    if as_json:
        print_json(response)
        return
    print_table(
        ("name", "kind", ">turns", ">mean", ">min", ">max", "labels"),
        map(_build_score_name_cells, response["scores"]),
    )
    _warn_if_pending(response)


def _build_score_name_cells(score: dict[str, Any]) -> list[object]:
    return [
        score["name"],
        score["kind"],
        f"{score['count']:,}",
        *(turn_text.format_score_value(score[name]) for name in ("mean", "min", "max")),
        ", ".join(f"{item['label']} ({item['count']:,})" for item in score["labels"]) or None,
    ]


def _warn_if_pending(response: dict[str, Any]) -> None:
    if response["pending"]:
        print(f"About {response['pending']:,} turns are still being indexed.", file=sys.stderr)
