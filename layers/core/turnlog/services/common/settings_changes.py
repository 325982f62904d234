"""Diffs two versions of an agent's settings."""

from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

Path = tuple[str, ...]
Changes = dict[Path, tuple[Any, Any]]

_MAX_DESCRIBED_CHANGES = 50


def diff_settings(before: dict[str, Any], after: dict[str, Any]) -> Changes:
    """Return the old and new value of each field that differs. An unset field is None."""
    old, new = dict(_iter_set_fields(before)), dict(_iter_set_fields(after))
    pairs = ((path, (old.get(path), new.get(path))) for path in old | new)
    return {path: pair for path, pair in pairs if pair[0] != pair[1]}


def describe_changes(changes: Changes) -> dict[str, str]:
    """Format `changes` as the details of an audit log entry."""
    details = {
        ".".join(path): f"{_format_value(old)} → {_format_value(new)}"
        for path, (old, new) in islice(changes.items(), _MAX_DESCRIBED_CHANGES)
    }
    if len(changes) > _MAX_DESCRIBED_CHANGES:
        details["other_changes"] = str(len(changes) - _MAX_DESCRIBED_CHANGES)
    return details


def _iter_set_fields(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _iter_set_fields(part, (*path, name))
    elif value is not None and value is not False:  # False is equivalent to unset
        yield path, value


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        # A URL can contain a token, and audit entries cannot be erased.
        return f"an address at {urlsplit(value).hostname}"
    if value is None:
        return "not set"
    return "on" if value is True else f"{value:.15g}"
