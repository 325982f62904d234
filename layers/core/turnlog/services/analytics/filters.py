"""The filters of every query over an agent's turns."""

import math
from collections.abc import Sequence

from msgspec import Struct

from turnlog.errors import InvalidInputError
from turnlog.services.analytics.text_search import Field
from turnlog.traces.analysis.scores import SCORE_PREFIX as SCORE_PREFIX
from turnlog.traces.analysis.scores import parse_score_name as parse_score_name
from turnlog.traces.models import TurnStatus

METADATA_PREFIX = "meta."
KEYED_FILTERS = ("meta.KEY", "score.NAME", "min_score.NAME", "max_score.NAME")
_KEYED_PREFIXES = frozenset(name.partition(".")[0] for name in KEYED_FILTERS)


class Filters(Struct, kw_only=True):
    """A turn must match every filter. A list matches any of its values."""

    status: list[TurnStatus] = []
    user: list[str] = []
    release: list[str] = []
    environment: list[str] = []
    prompt_version: list[str] = []
    model: list[str] = []
    tool: list[str] = []
    failed_tool: list[str] = []  # names of tools with a failed call
    tag: list[str] = []
    finding: list[str] = []
    feedback: list[str] = []
    verdict: list[str] = []  # `none` matches a turn without a verdict
    score: list[str] = []  # score names
    metadata: dict[str, list[str]] = {}
    score_labels: dict[str, list[str]] = {}  # by score name
    min_score: dict[str, float] = {}  # inclusive, by score name
    max_score: dict[str, float] = {}
    missing: list[str] = []  # dimensions that the turn has no value for
    document: str | None = None  # a name or an id
    chunk: str | None = None  # an index or an id
    followed: bool | None = None  # whether the answer followed the selected hit, or any hit
    id: str | None = None  # a turn, conversation or user id
    q: str | None = None  # a substring of the user's message
    text: str | None = None  # a word or phrase
    fields: list[Field] = []  # the fields searched for `text`; all if empty
    min_cost_cents: float | None = None
    min_latency_ms: float | None = None
    min_tool_errors: float | None = None
    since_ns: int | None = None
    until_ns: int | None = None
    ended_since_ns: int | None = None
    ended_until_ns: int | None = None
    problem: str | None = None  # a problem id
    what_if: bool | None = None  # None includes both real and what-if turns


def is_keyed_filter(name: str) -> bool:
    """Return True if `name` has the form of one of `KEYED_FILTERS`."""
    prefix, _, key = name.partition(".")
    return bool(key) and prefix in _KEYED_PREFIXES


def set_keyed_filter(filters: Filters, name: str, values: Sequence[str]) -> None:
    """Set the filter `name`, for which `is_keyed_filter` is true, to `values`."""
    prefix, _, key = name.partition(".")
    if prefix in ("meta", "score"):
        (filters.metadata if prefix == "meta" else filters.score_labels)[key] = list(values)
    elif len(values) == 1 and (bound := parse_score_value(values[0])) is not None:
        (filters.min_score if prefix == "min_score" else filters.max_score)[key] = bound
    else:
        raise InvalidInputError(f"{name[:100]}: it takes one finite number, such as 0.5.")


def parse_score_value(text: str) -> float | None:
    """Return `text` as a finite number, or else None. A boolean score is stored as 1 or 0."""
    try:
        value = float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
