"""The search filters as command-line options."""

import functools
import inspect
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

Query = dict[str, Any]

_RELATIVE_TIME_PATTERN = re.compile(r"(\d{1,4})([mhdw])")
_DURATION_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_TIME_HELP = "An ISO 8601 date or time, or a relative time: 30m, 12h, 7d or 2w."

# Each option's name, type and help.
_FILTER_OPTIONS: dict[str, tuple[Any, str]] = {
    "since": (str, _TIME_HELP),
    "until": (str, _TIME_HELP),
    "status": (list[str], "Such as failed. Repeat an option to match any of its values."),
    "user": (list[str], "A user's id."),
    "release": (list[str], "The agent's version."),
    "environment": (list[str], "Such as production."),
    "prompt_version": (list[str], "The prompt's version."),
    "model": (list[str], "A model that the turn called."),
    "tool": (list[str], "A tool that the turn called."),
    "failed_tool": (list[str], "A tool that had a failed call in the turn."),
    "tag": (list[str], "One of the turn's tags."),
    "meta": (list[str], "KEY=VALUE, of the turn's metadata."),
    "missing": (list[str], "A dimension that the turn has no value for."),
    "finding": (list[str], "Such as tool_error."),
    "feedback": (list[str], "up or down."),
    "verdict": (list[str], "An operator's: right, wrong or none."),
    "score": (list[str], "NAME=LABEL, or NAME for any score of that name, such as note."),
    "min_score": (list[str], "NAME=NUMBER, inclusive."),
    "max_score": (list[str], "NAME=NUMBER, inclusive."),
    "problem": (str, "A problem's id."),
    "document": (str, "A retrieved document's name or id."),
    "chunk": (str, "A retrieved chunk's index or id."),
    "followed": (bool, "Only turns whose answer followed that document or chunk."),
    "id": (str, "The id of a turn, a conversation or a user."),
    "q": (str, "Any part of the user's message."),
    "text": (str, "A word or phrase, anywhere in the turn."),
    "in_": (list[str], "Where to look for the text: message, answer, tools, errors or hits."),
    "min_cost_cents": (float, "The minimum cost, in cents."),
    "min_latency_ms": (float, "The minimum latency, in milliseconds."),
    "min_tool_errors": (int, "The minimum number of failed tool calls."),
}
_SYNTAX_BY_KEYED_OPTION = {
    "meta": "KEY=VALUE",
    "score": "NAME or NAME=LABEL",
    "min_score": "NAME=NUMBER",
    "max_score": "NAME=NUMBER",
}


def resolve_relative_time(value: str | None) -> str | None:
    """Convert a duration such as "7d" to an ISO 8601 timestamp. Return other values unchanged."""
    if match := _RELATIVE_TIME_PATTERN.fullmatch(value or ""):
        return (
            datetime.now(UTC) - timedelta(**{_DURATION_UNITS[match[2]]: int(match[1])})
        ).isoformat()
    return value


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Add an option for each filter to `command`, and pass their values as `filters`."""
    command_parameters = inspect.signature(command).parameters
    options = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                option_type | None,
                typer.Option(f"--{name.strip('_').replace('_', '-')}", help=help_text),
            ],
        )
        for name, (option_type, help_text) in _FILTER_OPTIONS.items()
        if name not in command_parameters
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        filters = {option.name.strip("_"): arguments.pop(option.name) for option in options}
        for name, syntax in _SYNTAX_BY_KEYED_OPTION.items():
            for pair in filters.pop(name) or ():
                key, separator, value = pair.partition("=")
                if name == "score" and key and not separator:
                    filters.setdefault(name, []).append(key)
                elif key and value:
                    filters.setdefault(f"{name}.{key}", []).append(value)
                else:
                    hint = f"--{name.replace('_', '-')}"
                    raise typer.BadParameter(f"write it as {syntax}.", param_hint=hint)
        filters |= {name: resolve_relative_time(filters[name]) for name in ("since", "until")}
        command(filters=filters, **arguments)

    parameters = [
        *(parameter for name, parameter in command_parameters.items() if name != "filters"),
        *options,
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
