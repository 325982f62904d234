"""The filter query parameters of the routes that search an agent's turns."""

# FastAPI copies mutable defaults for each request.
# ruff: noqa: B006

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Request
from fastapi.dependencies.models import Dependant
from pydantic import BeforeValidator

from turnlog.api.dependencies import IndexRequestSlot
from turnlog.errors import InvalidInputError
from turnlog.services.analytics.filters import (
    KEYED_FILTERS,
    Filters,
    is_keyed_filter,
    set_keyed_filter,
)
from turnlog.services.analytics.text_search import Field
from turnlog.traces.findings.rules import FindingKind
from turnlog.traces.json_values import to_unix_ns
from turnlog.traces.models import TurnStatus

_MAX_PARAMETERS = 100


def _normalize_timestamp(value: Any) -> Any:
    if value.isdecimal() and 4 <= len(value) <= 8:
        # Pydantic would parse a value such as 20270131 as a Unix timestamp.
        raise ValueError("write a date as 2027-01-31")
    # An unescaped `+` in the URL is decoded as a space.
    return f"{value[:-6]}+{value[-5:]}" if "T" in value and value[-6:-5] == " " else value


def _split_commas(values: list[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",")]


Minimum = Annotated[float | None, Query(ge=0, allow_inf_nan=False)]
Timestamp = Annotated[Annotated[datetime, BeforeValidator(_normalize_timestamp)] | None, Query()]
Values = Annotated[list[str], Query(description="Repeat it to take any of several values.")]


async def _parse_filters(
    request: Request,
    _slot: IndexRequestSlot,
    status: Annotated[list[TurnStatus], Query()] = [],
    user: Values = [],
    release: Values = [],
    environment: Values = [],
    prompt_version: Values = [],
    model: Values = [],
    tool: Values = [],
    failed_tool: Annotated[
        list[str], Query(description="A tool that had a failed call in the turn.")
    ] = [],
    tag: Values = [],
    finding: Annotated[list[FindingKind], Query()] = [],
    feedback: Annotated[list[Literal["up", "down"]], Query()] = [],
    verdict: Annotated[list[Literal["right", "wrong", "none"]], Query()] = [],
    score: Annotated[
        list[str], Query(description="The name of a score that the turn has, such as `note`.")
    ] = [],
    missing: Annotated[
        list[str], Query(description="A dimension that the turn has no value for.")
    ] = [],
    document: Annotated[str | None, Query(description="A document's name or id.")] = None,
    chunk: Annotated[str | None, Query(description="A chunk's index or id.")] = None,
    followed: Annotated[
        bool | None, Query(description="Whether the answer followed that document or chunk.")
    ] = None,
    identifier: Annotated[
        str | None, Query(alias="id", description="The id of a turn, a conversation or a user.")
    ] = None,
    q: Annotated[
        str | None, Query(max_length=1000, description="A part of the user's message.")
    ] = None,
    text: Annotated[
        str | None, Query(max_length=1000, description="A word or phrase, anywhere in the turn.")
    ] = None,
    fields: Annotated[
        list[Field],
        BeforeValidator(_split_commas),
        Query(alias="in", description="Narrows `text`."),
    ] = [],
    min_cost_cents: Minimum = None,
    min_latency_ms: Minimum = None,
    min_tool_errors: Minimum = None,
    since: Timestamp = None,
    until: Timestamp = None,
    ended_since: Timestamp = None,
    ended_until: Timestamp = None,
    problem: Annotated[str | None, Query(description="A problem's id.")] = None,
    what_if: Annotated[bool | None, Query(description="Only the turns of forks, or none.")] = None,
) -> Filters:
    """Parse the filter parameters, including `KEYED_FILTERS`, whose names are not fixed."""
    query_params = request.query_params
    if len(query_params.multi_items()) > _MAX_PARAMETERS:
        raise InvalidInputError(f"A query takes {_MAX_PARAMETERS} filters at most.")
    allowed_names = set(_iter_parameter_names(request.scope["route"].dependant))
    for name in query_params:
        if name not in allowed_names and not is_keyed_filter(name):
            choices = ", ".join([*sorted(allowed_names), *KEYED_FILTERS])
            raise InvalidInputError(
                f"{name[:100]}: there is no such filter. This route takes {choices}."
            )
    filters = Filters(
        status=status,
        user=user,
        release=release,
        environment=environment,
        prompt_version=prompt_version,
        model=model,
        tool=tool,
        failed_tool=failed_tool,
        tag=tag,
        finding=list(finding),
        feedback=list(feedback),
        verdict=list(verdict),
        score=score,
        missing=missing,
        document=document,
        chunk=chunk,
        followed=followed,
        id=identifier and identifier.strip(),
        q=q and q.strip(),
        text=text and text.strip(),
        fields=fields,
        min_cost_cents=min_cost_cents,
        min_latency_ms=min_latency_ms,
        min_tool_errors=min_tool_errors,
        since_ns=to_unix_ns(since) if since else None,
        until_ns=to_unix_ns(until) if until else None,
        ended_since_ns=to_unix_ns(ended_since) if ended_since else None,
        ended_until_ns=to_unix_ns(ended_until) if ended_until else None,
        problem=problem,
        what_if=what_if,
    )
    for name in sorted(query_params.keys() - allowed_names):
        set_keyed_filter(filters, name, query_params.getlist(name))
    return filters


def _iter_parameter_names(dependant: Dependant) -> Iterator[str]:
    yield from (parameter.alias for parameter in dependant.query_params)
    for dependency in dependant.dependencies:
        yield from _iter_parameter_names(dependency)


FilterParams = Annotated[Filters, Depends(_parse_filters)]
