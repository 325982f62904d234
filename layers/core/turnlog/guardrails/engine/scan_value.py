"""Finds every secret in one turn, before any is removed."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from turnlog.guardrails.detectors.command_lines import find_secret_arguments
from turnlog.guardrails.detectors.pii import CARD_RULE, PHONE_RULE
from turnlog.guardrails.engine.embedded_json import (
    JsonLeaf,
    JsonLiterals,
    has_literal_prefix,
    read_literals,
)
from turnlog.guardrails.engine.encodings import decode_backslashes, unescape_fully
from turnlog.guardrails.engine.match import Match, exclude_markers, is_tenant_rule, merge_matches
from turnlog.guardrails.engine.media import parse_raw_media
from turnlog.guardrails.engine.regex import AnchoredPattern
from turnlog.guardrails.engine.repeated_secrets import RULE_NAME as REPEAT_RULE
from turnlog.guardrails.engine.repeated_secrets import RepeatedSecrets
from turnlog.guardrails.engine.scan_text import TextScanner
from turnlog.guardrails.heuristics.containers import (
    PAYLOAD_KEYS,
    classify_dict,
    classify_list,
    classify_table,
)
from turnlog.guardrails.heuristics.key_names import SecretKind
from turnlog.guardrails.heuristics.record_ids import follows_record_label, is_record_key
from turnlog.guardrails.heuristics.secret_parts import find_secret_parts
from turnlog.guardrails.heuristics.value_shapes import is_password_like, is_random_like
from turnlog.guardrails.structure import Location, Part, StructureClassifier

CONTAINER_TYPES = (dict, list, tuple)

_MAX_LITERAL_DEPTH = 12
_TOO_DEEP_RULE = "nested too deeply"
_NUMERIC_KINDS = (
    SecretKind.PASSWORD,
    SecretKind.PIN,
    SecretKind.STORE,
    SecretKind.TENANT,
    SecretKind.PERSONAL,
)
_LOW_CONFIDENCE_RULES = (
    SecretKind.COOKIE.value,
    SecretKind.MAYBE.value,
    "token in prose",
    "url token",
)
_NUMBER_RULES = (CARD_RULE, PHONE_RULE)
_ID_KEYS = ("session.id", "gen_ai.conversation.id", "gen_ai.tool.call.id", "tool_call_id")
_CONVERSATION_ID_KEY_PATTERN = AnchoredPattern(
    r"(?i:session|conversation|thread|group|chat)(?:[._]id|_?I[dD])$"
)


def to_text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")


class ValueScan:
    def __init__(
        self, scanner: TextScanner, root: list[Any], known_secrets: RepeatedSecrets, part: Part
    ) -> None:
        """Scan `root`, whose role is `part`. `known_secrets` from other turns are removed too."""
        self._scanner, self._known_secrets = scanner, known_secrets
        self._names = scanner.names
        self._seen: set[str] = set()
        self._by_location: dict[Location, list[Match]] = {}
        self._by_text: dict[str, list[Match]] = {}
        self._allowed_locations: set[Location] = set()
        self._literals: dict[str, JsonLiterals] = {}
        self._resolved: dict[tuple[str, bool], list[Match]] = {}
        self._secrets: dict[str, str] = {}
        self._containers: list[Any] = []
        self.has_matches = False
        self._structure = StructureClassifier(
            lambda name: self._names.classify(name) is SecretKind.TENANT
        )
        # The built-in rules' matches in each structural text.
        self._in_structure: dict[str, list[Match]] = {}
        if scanner.has_tenant_rules:
            self._structure.mark(root, part)
        self._walk(root, None, 0)
        if self._secrets:
            self._exclude_identifiers()

    def _exclude_identifiers(self) -> None:
        """Discard the matches whose values are labelled as ids anywhere in the scanned value."""
        numbers = {secret for secret, rule in self._secrets.items() if rule in _NUMBER_RULES}
        sessions = {
            secret for secret, rule in self._secrets.items() if rule == SecretKind.SESSION.value
        }
        if not (numbers or sessions):
            return
        matches_by_text = (self._by_text, self._in_structure)
        identifiers = {
            text[match.start : match.end]
            for text, matches in chain.from_iterable(map(dict.items, matches_by_text))
            for match in matches
            if match.rule in _NUMBER_RULES and follows_record_label(text, match.start)
        }
        identifiers.update(
            value
            for container in self._containers
            if isinstance(container, dict)
            for key, value in container.items()
            if isinstance(key, str) and isinstance(value, str)
            if (value in numbers and is_record_key(key))
            or (value in sessions and _CONVERSATION_ID_KEY_PATTERN.re.search(key))
        )
        for identifier in identifiers & (numbers | sessions):
            del self._secrets[identifier]
        for table in matches_by_text if identifiers else ():
            for text, matches in table.items():
                matches[:] = [
                    match
                    for match in matches
                    if match.rule not in _NUMBER_RULES
                    or text[match.start : match.end] not in identifiers
                ]

    def list_secrets(self) -> list[str]:
        """Return the secret values whose every occurrence must be removed."""
        dicts = [container for container in self._containers if isinstance(container, dict)]
        ids = {
            container[key]
            for container in dicts
            for key in _ID_KEYS
            if isinstance(container.get(key), str)
        }
        return [
            secret
            for secret, rule in self._secrets.items()
            if not (rule in _LOW_CONFIDENCE_RULES and secret in ids)
            and not (is_tenant_rule(rule) and secret in self._in_structure)
        ]

    @cached_property
    def _repeats(self) -> list[RepeatedSecrets]:
        return [
            repeats
            for repeats in (RepeatedSecrets(self.list_secrets()), self._known_secrets)
            if repeats
        ]

    def get_value_matches(self, container: Any, key: Any, value: Any) -> list[Match]:
        """Return the sorted matches in `value`, the entry `key` of `container`."""
        location = (id(container), key)
        if location in self._allowed_locations:
            return []
        named_matches = self._by_location.get(location)
        is_identifier = location in self._structure.identifiers
        if isinstance(value, str | bytes):
            text = to_text(value)
            matches = (
                self._get_structure_matches(text) if is_identifier else self._get_text_matches(text)
            )
            return merge_matches([*named_matches, *matches]) if named_matches else matches
        if (
            not (named_matches or is_identifier)
            and type(value) is int
            and any(repeats.contains_number(value) for repeats in self._repeats)
        ):
            return [] if "token" in str(key).lower() else [Match(0, 0, REPEAT_RULE)]
        return named_matches or []

    def get_key_matches(self, container: Any, key: str | bytes) -> list[Match]:
        if (id(container), key) in self._structure.keys:
            return self._get_structure_matches(to_text(key), is_key=True)
        return self._get_text_matches(to_text(key), is_key=True)

    def _get_structure_matches(self, text: str, *, is_key: bool = False) -> list[Match]:
        matches = list(self._in_structure.get(text, ()))
        if text in self._scanner.allowed:
            return matches
        if self._built_in_repeats.has_match(text):
            matches += exclude_markers(text, list(self._built_in_repeats.find(text, is_key=is_key)))
        if not is_key and self._known_secrets.has_match(text):
            # The rule of a known secret is not recorded, and a dictionary word may be from a
            # tenant's rule.
            matches += [
                match
                for match in exclude_markers(text, list(self._known_secrets.find(text)))
                if is_password_like(repeat := text[match.start : match.end])
                or is_random_like(repeat)
            ]
        return merge_matches(matches)

    @cached_property
    def _built_in_repeats(self) -> RepeatedSecrets:
        return RepeatedSecrets(
            secret for secret in self.list_secrets() if not is_tenant_rule(self._secrets[secret])
        )

    def _get_text_matches(self, text: str, *, is_key: bool = False) -> list[Match]:
        matches = self._resolved.get((text, is_key))
        if matches is None:
            matches = self._resolved[text, is_key] = self._resolve(text, is_key)
        return matches

    def _walk(self, root: Any, inherited: SecretKind | None, depth: int) -> None:
        # A queue, because a value may nest beyond Python's recursion limit.
        queue, safe_keys = [root], self._scanner.safe_keys
        texts: list[str] = []
        structure: list[str] = []
        kinds: dict[int, SecretKind] = {id(root): inherited} if inherited else {}
        for container in queue:
            inherited = kinds.get(id(container)) if kinds else None
            if isinstance(container, dict):
                values: Iterable[Any] = container.values()
                if inherited or not safe_keys.issuperset(container):
                    for key in self._inspect_dict(container, inherited, kinds, depth):
                        is_structure = (id(container), key) in self._structure.keys
                        (structure if is_structure else texts).append(key)
            else:
                values = container
                if container:
                    self._inspect_list(container, inherited, kinds, depth)
            if self._allowed_locations or self._structure.identifiers:
                values = self._select_payloads(container, structure)
            for value in values:
                if isinstance(value, str):
                    texts.append(value)
                elif isinstance(value, CONTAINER_TYPES):
                    queue.append(value)
                elif isinstance(value, bytes):
                    texts.append(to_text(value))
        self._containers += queue
        if structure:
            self._read_structure(structure)
        unseen = [text for text in dict.fromkeys(texts) if text not in self._seen]
        self._seen.update(unseen)
        for text in self._scanner.select_candidates(unseen):
            self._scan_text(text, depth)

    def _select_payloads(self, container: Any, structure: list[str]) -> list[Any]:
        """Return the payloads in `container`, and append its identifiers to `structure`."""
        entries = container.items() if isinstance(container, dict) else enumerate(container)
        payloads = []
        for key, value in entries:
            if (location := (id(container), key)) in self._allowed_locations:
                continue
            if location not in self._structure.identifiers:
                payloads.append(value)
            elif isinstance(value, str | bytes):
                structure.append(to_text(value))
        return payloads

    def _read_structure(self, texts: list[str]) -> None:
        unseen = [text for text in dict.fromkeys(texts) if text not in self._in_structure]
        self._in_structure.update((text, []) for text in unseen)
        built_in = self._scanner.built_in
        for text in built_in.select_candidates(unseen):
            self._in_structure[text] = self._accept(text, built_in.find(text))

    def _inspect_dict(
        self,
        entries: dict[Any, Any],
        inherited: SecretKind | None,
        kinds: dict[int, SecretKind],
        depth: int,
    ) -> list[str]:
        """Classify `entries` by name, and return the keys that are not known to be safe."""
        safe_keys = self._scanner.safe_keys
        keys = [
            key
            for key in entries
            if (inherited or key not in safe_keys or key in PAYLOAD_KEYS) and isinstance(key, str)
        ]
        for key in keys:
            self._scanner.cache_if_safe(key)
        structure_keys = [key for key in keys if (id(entries), key) in self._structure.keys]
        key_kinds = classify_dict(entries, keys, inherited, self._names)
        if structure_keys:
            payload_keys = [key for key in keys if (id(entries), key) not in self._structure.keys]
            key_kinds = chain(
                classify_dict(entries, structure_keys, inherited, self._scanner.built_in.names),
                classify_dict(entries, payload_keys, inherited, self._names),
            )
        for key, kind in key_kinds:
            self._apply_kind(entries, key, kind, kinds, depth)
        if "rows" in entries:
            for row, index, kind in classify_table(
                entries.get("columns"), entries["rows"], self._names
            ):
                self._apply_kind(row, index, kind, kinds, depth)
        return keys

    def _inspect_list(
        self,
        items: Sequence[Any],
        inherited: SecretKind | None,
        kinds: dict[int, SecretKind],
        depth: int,
    ) -> None:
        if inherited or isinstance(items[0], str | bytes):
            for index, kind in classify_list(items, inherited, self._names):
                self._apply_kind(items, index, kind, kinds, depth)
        if isinstance(items[0], list) and len(items[0]) > 1 and inherited is None:
            # Rows under a header row.
            for row, index, kind in classify_table(items[0], list(items[1:]), self._names):
                if isinstance(row[index], str) and is_password_like(row[index]):
                    self._apply_kind(row, index, kind, kinds, depth)
        if isinstance(items[0], str) and inherited is not SecretKind.ALLOWED:
            arguments = [item if isinstance(item, str) else "-" for item in items]
            for index, match in find_secret_arguments(arguments, self._names):
                self._record(items, index, arguments[index], [match])

    def _apply_kind(
        self, container: Any, key: Any, kind: SecretKind, kinds: dict[int, SecretKind], depth: int
    ) -> None:
        value = container[key]
        if isinstance(value, CONTAINER_TYPES):
            kinds[id(value)] = kind
        elif kind is SecretKind.ALLOWED:
            self._allowed_locations.add((id(container), key))
        elif isinstance(value, str | bytes):
            text = to_text(value)
            if self._is_document(text) and depth < _MAX_LITERAL_DEPTH:
                # Redacting the entire string would produce invalid JSON in a field that is parsed
                # later.
                self._walk(
                    self._literals[text].roots,
                    SecretKind.STORE if kind is SecretKind.PASSWORD else kind,
                    depth + 1,
                )
            else:
                self._record(container, key, text, find_secret_parts(kind, text))
        elif type(value) in (int, float) and abs(value) < 10**99:
            # Small numbers under such names are flags and counts.
            is_secret = (kind in _NUMERIC_KINDS and abs(value) >= 100) or (
                kind is SecretKind.TOKEN and abs(value) >= 10**7
            )
            if is_secret or kind is SecretKind.TENANT:
                self._record(container, key, str(value), [Match(0, len(str(value)), kind.value)])

    def _is_document(self, text: str) -> bool:
        return has_literal_prefix(text) and self._get_literals(text).covers_text

    def _get_literals(self, text: str) -> JsonLiterals:
        if text not in self._literals:
            self._literals[text] = JsonLiterals() if parse_raw_media(text) else read_literals(text)
            if part := self._structure.embedded.get(text):
                self._structure.mark(self._literals[text].roots, part)
        return self._literals[text]

    def _record(self, container: Any, key: Any, text: str, matches: Iterable[Match]) -> None:
        if accepted := self._accept(text, matches):
            self._by_location.setdefault((id(container), key), []).extend(accepted)

    def _accept(self, text: str, matches: Iterable[Match]) -> list[Match]:
        """Return the `matches` that no exception covers, and record their values as secrets."""
        allowed = self._scanner.allowed
        if text in allowed:
            return []
        accepted = [match for match in matches if text[match.start : match.end] not in allowed]
        accepted = exclude_markers(text, accepted)
        for start, end, rule, _ in accepted:
            secret = text[start:end]
            self.has_matches = True
            # A Kubernetes Secret also contains user names and hosts, and a cookie contains
            # preferences.
            may_be_setting = rule in (SecretKind.COOKIE.value, SecretKind.STORE.value)
            is_repeatable = not may_be_setting or is_random_like(secret) or is_password_like(secret)
            # A built-in rule takes precedence, because its repeats are also removed from structure.
            if is_repeatable and is_tenant_rule(self._secrets.get(secret, SecretKind.TENANT.value)):
                self._secrets[secret] = rule
        return accepted

    def _scan_text(self, text: str, depth: int) -> None:
        if depth >= _MAX_LITERAL_DEPTH:
            self._by_text[text] = self._accept(text, [Match(0, len(text), _TOO_DEEP_RULE)])
            return
        literals = self._get_literals(text)
        if literals.roots:
            self._walk(literals.roots, None, depth + 1)
        if not literals.covers_text:
            matches = self._scanner.find(text)
            if text in self._structure.embedded and len(literals.roots) == 1 and literals.leaves:
                # Truncated messages. The tenant's rules have been applied to each value.
                first, last = literals.leaves[0].start, literals.leaves[-1].end
                matches = [
                    match
                    for match in matches
                    if not (match.has_tenant_rule and first <= match.start and match.end <= last)
                ]
            self._by_text[text] = self._accept(text, matches)
            return
        # A tenant's pattern may span a key and its value. Only the value is removed.
        leaves = literals.leaves
        for start, end, rule, _ in self._scanner.find_tenant_matches(text):
            first = bisect_right(leaves, start, key=lambda leaf: leaf.end)
            for leaf in leaves[first : bisect_left(leaves, end, key=lambda leaf: leaf.start)]:
                is_inside = isinstance(leaf.value, str) and leaf.start <= start and end <= leaf.end
                is_identifier = (id(leaf.container), leaf.key) in self._structure.identifiers
                if leaf.key is not None and not is_inside and not is_identifier:
                    value = str(leaf.value)
                    self._record(leaf.container, leaf.key, value, [Match(0, len(value), rule)])

    def _resolve(self, text: str, is_key: bool) -> list[Match]:
        forms = (text, unescape_fully(text)) if "\\" in text else (text,)
        has_repeat = any(repeats.has_match(form) for repeats in self._repeats for form in forms)
        was_candidate = text in self._literals or text in self._by_text
        if not (has_repeat or was_candidate) or text in self._scanner.allowed:
            return []
        if has_literal_prefix(text):
            self._get_literals(text)
        matches = list(self._by_text.get(text, ()))
        if matches and matches[0].rule == _TOO_DEEP_RULE:
            return matches
        literals = self._literals.get(text)
        if literals:
            for leaf in literals.leaves:
                matches += self._find_in_leaf(text, leaf)
        if not (literals and literals.covers_text):
            for repeats in self._repeats:
                matches += exclude_markers(text, list(repeats.find(text, is_key=is_key)))
        return merge_matches(matches) if matches else matches

    def _find_in_leaf(self, text: str, leaf: JsonLeaf) -> Iterator[Match]:
        if not isinstance(leaf.value, str):
            for match in self.get_value_matches(leaf.container, leaf.key, leaf.value)[:1]:
                yield Match(leaf.start, leaf.end, match.rule, '"')
            return
        if leaf.key is None:
            matches = self.get_key_matches(leaf.container, leaf.value)
        else:
            matches = self.get_value_matches(leaf.container, leaf.key, leaf.value)
        if matches:
            view = decode_backslashes(text[leaf.start : leaf.end])
            for match in matches:
                quote = match.quote.replace("\\", "\\\\")
                if text[leaf.start - 1] == '"':
                    quote = quote.replace('"', '\\"')
                yield view.map_to_source(match).shift(leaf.start)._replace(quote=quote)
