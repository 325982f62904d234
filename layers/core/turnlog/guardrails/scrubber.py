"""The scrubber: scans a turn, then copies only the containers that change."""

from collections.abc import Iterable, Iterator
from copy import copy as shallow_copy
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, cast

from turnlog.guardrails.engine.fingerprints import KeySource
from turnlog.guardrails.engine.match import Match, format_marker, replace_matches
from turnlog.guardrails.engine.repeated_secrets import RepeatedSecrets
from turnlog.guardrails.engine.scan_text import TextScanner
from turnlog.guardrails.engine.scan_value import CONTAINER_TYPES, ValueScan, to_text
from turnlog.guardrails.rules import Rules
from turnlog.guardrails.structure import Part


@dataclass(frozen=True)
class Removal:
    """A redaction: its rule, and its path of keys and indexes in the scrubbed value."""

    rule: str
    path: tuple[str | int, ...]


class Scrubber:
    """Removes secrets from JSON-like values. Instances are thread-safe."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules.model_copy(deep=True)
        self._known_secrets = RepeatedSecrets(())

    @cached_property
    def _scanner(self) -> TextScanner:
        return TextScanner(self._rules)

    def find_secrets(self, value: Any, part: Part = Part.PAYLOAD) -> list[str] | None:
        """Return the secrets in `value`, or None if scrubbing would remove nothing from it."""
        scan = ValueScan(self._scanner, [value], self._known_secrets, part)
        return scan.list_secrets() if scan.has_matches else None

    def with_secrets(self, secrets: Iterable[str], key: KeySource = bytes) -> Scrubber:
        """Return a scrubber that also removes `secrets`, which were found in other turns.

        A masked secret is represented by its fingerprints, computed under `key`.
        """
        scrubber = shallow_copy(self)
        scrubber._scanner, scrubber._known_secrets = self._scanner, RepeatedSecrets(secrets, key)
        return scrubber

    def scrub[Value](self, value: Value, part: Part = Part.PAYLOAD) -> Value:
        """Return `value` with "[redacted]" for each secret, or the same object if it has none.

        Pass a whole turn in one call: a secret found in one field is removed from all of them.
        `part` classifies `value`, because the tenant's rules apply only to payloads.
        """
        return self._run(value, part, None)

    def review[Value](self, value: Value, part: Part = Part.PAYLOAD) -> tuple[Value, list[Removal]]:
        """Scrub `value` as `scrub` does, naming the rule in each marker, and also return the
        removals.
        """
        removals: list[Removal] = []
        return self._run(value, part, removals), removals

    def _run[Value](self, value: Value, part: Part, removals: list[Removal] | None) -> Value:
        root = [value]
        scan = ValueScan(self._scanner, root, self._known_secrets, part)
        if not (scan.has_matches or self._known_secrets):
            return value
        return cast(Value, _ValueRewriter(scan, removals).rewrite(root)[0])


def scrubber_for(rules: Rules) -> Scrubber:
    """Return a cached scrubber for `rules`, so that they are compiled once."""
    return _get_cached_scrubber(
        tuple(rules.keys), tuple(rules.patterns), tuple(rules.allow), rules.pii
    )


@lru_cache(maxsize=16)
def _get_cached_scrubber(
    keys: tuple[str, ...], patterns: tuple[str, ...], allow: tuple[str, ...], pii: bool
) -> Scrubber:
    return Scrubber(Rules(keys=list(keys), patterns=list(patterns), allow=list(allow), pii=pii))


@dataclass
class _ContainerCopy:
    """The state of a container that is being copied."""

    source: Any
    key: Any
    remaining: Iterator[tuple[Any, Any]]
    entries: dict[Any, Any] = field(default_factory=dict)
    is_changed: bool = False

    @classmethod
    def from_source(cls, source: Any, key: Any) -> _ContainerCopy:
        return cls(
            source, key, iter(source.items()) if isinstance(source, dict) else enumerate(source)
        )

    def get_result(self) -> Any:
        if not self.is_changed:
            return self.source
        if isinstance(self.source, dict):
            return self.entries
        return (tuple if isinstance(self.source, tuple) else list)(self.entries.values())


class _ValueRewriter:
    def __init__(self, scan: ValueScan, removals: list[Removal] | None) -> None:
        self._scan = scan
        self._removals = removals
        self._is_named = removals is not None
        # An explicit stack, because a value may nest beyond Python's recursion limit.
        self._stack: list[_ContainerCopy] = []

    def rewrite(self, root: list[Any]) -> Any:
        stack = self._stack = [_ContainerCopy.from_source(root, None)]
        while True:
            copy = stack[-1]
            for key, value in copy.remaining:
                new_key = self._rewrite_key(copy, key) if isinstance(key, str | bytes) else key
                if isinstance(value, CONTAINER_TYPES):
                    stack.append(_ContainerCopy.from_source(value, new_key))
                    break
                if matches := self._scan.get_value_matches(copy.source, key, value):
                    value = self._redact_value(value, matches)
                    self._record_removal(copy, new_key, matches)
                copy.entries[new_key] = value
            else:
                stack.pop()
                if not stack:
                    return copy.get_result()
                stack[-1].entries[copy.key] = copy.get_result()
                stack[-1].is_changed |= copy.is_changed

    def _rewrite_key(self, copy: _ContainerCopy, key: str | bytes) -> Any:
        matches = self._scan.get_key_matches(copy.source, key)
        if not matches:
            return key
        new_key = replace_matches(to_text(key), matches, named=self._is_named)
        # Two keys may differ only in their secrets, and both entries must be preserved.
        while new_key in copy.entries or new_key in copy.source:
            new_key += f" {len(copy.entries) + 1}"
        self._record_removal(copy, new_key, matches)
        return new_key

    def _redact_value(self, value: Any, matches: list[Match]) -> str | bytes:
        if not isinstance(value, str | bytes):
            return format_marker(matches[0].rule, named=self._is_named)
        text = replace_matches(to_text(value), matches, named=self._is_named)
        return text.encode(errors="surrogateescape") if isinstance(value, bytes) else text

    def _record_removal(self, copy: _ContainerCopy, key: Any, matches: list[Match]) -> None:
        copy.is_changed = True
        if self._removals is not None:
            # The first two path elements belong to the list that wraps the value.
            path = (*(outer.key for outer in self._stack), key)[2:]
            self._removals += [Removal(match.rule, path) for match in matches]
