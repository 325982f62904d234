"""Reads a turn's labels: release, environment, prompt version, tags and metadata."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct

from turnlog.traces.conventions.base import SpanFields
from turnlog.traces.conventions.registry import INTERNAL_METADATA, INTERNAL_TAGS, RESOURCE_LABELS
from turnlog.traces.json_values import as_name, as_text, parse_structured
from turnlog.traces.models import MetadataValue, Row
from turnlog.traces.otlp.span import SpanOrigin

MAX_TAGS = 20
MAX_METADATA_KEYS = 50
MAX_LABEL_CHARACTERS = 256
MAX_METADATA_VALUE_CHARACTERS = 512

_MAX_METADATA_CHARACTERS = 4096
_MAX_METADATA_DEPTH = 4
_LABEL_FIELDS = frozenset(
    ("release", "environment", "prompt_version", "tags", "metadata", "metadata_fields")
)


class TurnLabels(Struct, array_like=True, omit_defaults=True, gc=False):
    """A turn's labels. Oversized values are dropped: truncation could hide a secret's pattern."""

    release: str | None = None
    environment: str | None = None
    prompt_version: str | None = None
    tags: list[str] = []
    metadata: dict[str, MetadataValue] = {}
    metadata_truncated: bool = False
    # Resource attributes apply to the whole process, so span attributes override them.
    resource_release: str | None = None
    resource_environment: str | None = None

    def apply_to_row(self, row: Row) -> None:
        row.release = self.release or self.resource_release
        row.environment = self.environment or self.resource_environment
        row.prompt_version, row.tags = self.prompt_version, self.tags
        row.metadata, row.metadata_truncated = self.metadata, self.metadata_truncated


_EMPTY_LABELS = TurnLabels()


def read_labels(fields: SpanFields, origin: SpanOrigin) -> TurnLabels | None:
    resource_labels = _read_resource_labels(origin)
    if _LABEL_FIELDS.isdisjoint(fields):
        return resource_labels
    labels = TurnLabels(
        _parse_label(fields.get("release")),
        _parse_label(fields.get("environment")),
        _parse_label(fields.get("prompt_version")),
        _parse_tags(fields["tags"]) if "tags" in fields else [],
    )
    if resource_labels:
        labels.resource_release = resource_labels.resource_release
        labels.resource_environment = resource_labels.resource_environment
    if "inherits_metadata" not in fields:
        for metadata in (
            parse_structured(fields.get("metadata")),
            *fields.get("metadata_fields", ()),
        ):
            if type(metadata) is dict:
                _add_metadata(labels, _flatten_metadata(metadata))
    return None if labels == _EMPTY_LABELS else labels


def merge_labels(earliest_first: Iterable[TurnLabels]) -> TurnLabels:
    """Merge the labels in `earliest_first`. On conflict, the earliest value takes precedence."""
    result, previous = TurnLabels(), None
    for labels in earliest_first:
        if labels == previous:
            continue
        previous = labels
        result.release = result.release or labels.release
        result.environment = result.environment or labels.environment
        result.prompt_version = result.prompt_version or labels.prompt_version
        result.resource_release = result.resource_release or labels.resource_release
        result.resource_environment = result.resource_environment or labels.resource_environment
        if labels.tags:
            result.tags = list(dict.fromkeys(result.tags + labels.tags))[:MAX_TAGS]
        if labels.metadata:
            _add_metadata(result, labels.metadata.items())
        result.metadata_truncated |= labels.metadata_truncated
    return result


@lru_cache(maxsize=8)
def _read_resource_labels(origin: SpanOrigin) -> TurnLabels | None:
    release, environment = (
        next((label for name in names if (label := _parse_label(origin.resource.get(name)))), None)
        for names in RESOURCE_LABELS
    )
    if not release and not environment:
        return None
    return TurnLabels(resource_release=release, resource_environment=environment)


def _parse_label(value: Any) -> str | None:
    name = str(value) if type(value) is float else as_name(value)
    return name if name and len(name) <= MAX_LABEL_CHARACTERS else None


def _parse_tags(value: Any) -> list[str]:
    parsed = parse_structured(value)
    if type(parsed) is str:
        parsed = [tag.strip() for tag in parsed.split(",")]
    tags = map(_parse_label, parsed) if type(parsed) is list else ()
    return list({tag: None for tag in tags if tag and not tag.startswith(INTERNAL_TAGS)})[:MAX_TAGS]


def _flatten_metadata(
    fields: dict[str, Any], path: str = "", depth: int = 1
) -> Iterator[tuple[str, MetadataValue]]:
    """Yield `fields` with nested objects flattened to dotted keys and lists encoded as JSON."""
    for key, value in fields.items():
        if value is None or (not path and key.startswith(INTERNAL_METADATA)):
            continue
        value_type = type(value)
        if value_type is dict and depth < _MAX_METADATA_DEPTH:
            yield from _flatten_metadata(value, f"{path}{key}.", depth + 1)
        elif value_type is str or value_type is bool:
            yield path + key, value
        elif value_type is int or value_type is float:
            is_exact = abs(value) <= 2**53 if value_type is int else math.isfinite(value)
            yield path + key, value if is_exact else str(value)
        else:
            yield path + key, as_text(value)


def _add_metadata(labels: TurnLabels, pairs: Iterable[tuple[str, MetadataValue]]) -> None:
    metadata = labels.metadata
    remaining_characters = _MAX_METADATA_CHARACTERS
    if metadata:
        remaining_characters -= sum(len(key) + len(str(value)) for key, value in metadata.items())
    for key, value in pairs:
        if key in metadata:
            continue
        length = len(str(value))
        is_within_limits = (
            len(key) <= MAX_LABEL_CHARACTERS and length <= MAX_METADATA_VALUE_CHARACTERS
        )
        if (
            is_within_limits
            and len(key) + length <= remaining_characters
            and len(metadata) < MAX_METADATA_KEYS
        ):
            metadata[key] = value
            remaining_characters -= len(key) + length
        else:
            labels.metadata_truncated = True
