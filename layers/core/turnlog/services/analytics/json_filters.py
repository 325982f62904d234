"""Parses filters in a request body, which use the names of the search query parameters."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, get_args

import msgspec

from turnlog.errors import InvalidInputError
from turnlog.services.analytics.filters import (
    KEYED_FILTERS,
    METADATA_PREFIX,
    SCORE_PREFIX,
    Filters,
    is_keyed_filter,
    set_keyed_filter,
)
from turnlog.services.analytics.turn_query import (
    LIST_DIMENSIONS,
    SCALAR_DIMENSIONS,
)
from turnlog.traces.findings.rules import FindingKind
from turnlog.traces.json_values import as_text, to_unix_ns
from turnlog.traces.models import Feedback, Verdict

_DEFAULT_FILTERS = Filters()
TIME_FILTERS = ("since", "until", "ended_since", "ended_until")
_JSON_NAME_BY_FIELD = {"fields": "in"} | {f"{name}_ns": name for name in TIME_FILTERS}
_FIELD_BY_JSON_NAME = {
    _JSON_NAME_BY_FIELD.get(name, name): name
    for name in Filters.__struct_fields__
    if type(getattr(_DEFAULT_FILTERS, name)) is not dict
}
_CHOICES_BY_FIELD = {
    "finding": get_args(FindingKind),
    "feedback": get_args(Feedback),
    "verdict": (*get_args(Verdict), "none"),
    "missing": (*SCALAR_DIMENSIONS, *LIST_DIMENSIONS),
}


def parse_json_filters(
    raw_filters: dict[str, Any], field_path: str, *, excluded: Collection[str] = ()
) -> Filters:
    """Parse `raw_filters`, whose values are scalars or lists. Errors start with `field_path`."""
    fields: dict[str, Any] = {}
    keyed_values: dict[str, list[str]] = {}
    for name, value in raw_filters.items():
        values = [as_text(item) for item in (value if type(value) is list else [value])]
        if is_keyed_filter(name):
            keyed_values[name] = values
        elif name not in _FIELD_BY_JSON_NAME or name in excluded:
            choices = ", ".join(
                [*sorted(_FIELD_BY_JSON_NAME.keys() - set(excluded)), *KEYED_FILTERS]
            )
            raise InvalidInputError(f"{field_path}: {name[:100]} is no filter. They are {choices}.")
        elif type(getattr(_DEFAULT_FILTERS, _FIELD_BY_JSON_NAME[name])) is list:
            fields[_FIELD_BY_JSON_NAME[name]] = _validate_choices(field_path, name, values)
        elif len(values) != 1:
            raise InvalidInputError(f"{field_path}: {name} takes one value.")
        elif name in TIME_FILTERS:
            fields[_FIELD_BY_JSON_NAME[name]] = _parse_timestamp_ns(field_path, name, values[0])
        else:
            fields[_FIELD_BY_JSON_NAME[name]] = (
                values[0].strip() if name in ("id", "q", "text") else values[0]
            )
    try:
        filters = msgspec.convert(fields, Filters, strict=False)
        for name, values in keyed_values.items():
            set_keyed_filter(filters, name, values)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"{field_path}: {error}.") from error
    except InvalidInputError as error:
        raise InvalidInputError(f"{field_path}: {error}") from error
    return filters


def _parse_timestamp_ns(field_path: str, name: str, text: str) -> int:
    try:
        return to_unix_ns(datetime.fromisoformat(text))
    except ValueError as error:
        raise InvalidInputError(
            f"{field_path}: {name} is a time in ISO 8601, such as 2027-01-31."
        ) from error


def _validate_choices(field_path: str, name: str, values: list[str]) -> list[str]:
    if name == "in":
        return [part.strip() for value in values for part in value.split(",")]
    for value in values if name in _CHOICES_BY_FIELD else ():
        if value not in _CHOICES_BY_FIELD[name] and not (
            name == "missing" and value.startswith((METADATA_PREFIX, SCORE_PREFIX))
        ):
            raise InvalidInputError(
                f"{field_path}: {name} is one of {', '.join(_CHOICES_BY_FIELD[name])}."
            )
    return values
