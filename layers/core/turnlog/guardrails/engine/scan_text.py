"""Runs every text rule on one string, and on its decoded forms."""

from collections.abc import Iterator
from functools import cache, partial

from turnlog.guardrails.detectors import inside_media
from turnlog.guardrails.detectors.assignments import build_assignment_detector
from turnlog.guardrails.detectors.command_lines import build_command_line_detector
from turnlog.guardrails.detectors.known_formats import build_format_detectors
from turnlog.guardrails.detectors.markup import build_pair_detectors
from turnlog.guardrails.detectors.multiline import build_block_detectors
from turnlog.guardrails.detectors.pii import build_pii_detectors
from turnlog.guardrails.detectors.prose import build_prose_detectors
from turnlog.guardrails.detectors.vendor_tokens import CHANCE_RULES, build_vendor_detectors
from turnlog.guardrails.engine import encodings
from turnlog.guardrails.engine.match import Match
from turnlog.guardrails.engine.media import (
    MediaStrippedText,
    can_contain_media,
    find_enclosing_media,
    find_media,
)
from turnlog.guardrails.engine.regex import (
    AnchoredPattern,
    Detector,
    DetectorSet,
    SearchPattern,
    encode_utf8,
)
from turnlog.guardrails.heuristics.containers import build_structure_trigger, needs_inspection
from turnlog.guardrails.heuristics.key_names import NameClassifier
from turnlog.guardrails.heuristics.value_shapes import is_password_like
from turnlog.guardrails.rules import Rules

_MAX_ENCODINGS = 3
_MAX_CACHED_KEYS = 20_000
_MAX_CACHED_KEY_LENGTH = 200
_LOGIN_PATTERN = AnchoredPattern(r"[\w.@-]{1,64}+:(\S{6,200}+)\n?")
_WEB_ESCAPES = Detector(encodings.WEB_ESCAPES)
_BASE64_DETECTOR = Detector(encodings.BASE64_TEXT_PATTERN.source)


@cache
def _get_shared_detector_sets() -> tuple[DetectorSet, ...]:
    """Return the largest automata, which all tenants share."""
    return DetectorSet([*build_vendor_detectors(), _WEB_ESCAPES]), DetectorSet(
        build_format_detectors()
    )


@cache
def _get_built_in_scanner(pii: bool) -> TextScanner:
    return TextScanner(Rules(pii=pii))


def _find_vendor_tokens(text: str) -> Iterator[Match]:
    for detector in _get_shared_detector_sets()[0].select_triggered(encode_utf8(text)):
        yield from detector.find(text)


class TextScanner:
    """One tenant's rules, compiled."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self.has_tenant_rules = bool(rules.keys or rules.patterns or rules.allow)
        self.names = NameClassifier(rules.keys, rules.allow, personal=rules.pii)
        self.allowed = frozenset(rules.allow)
        # Attribute keys repeat in every span, so those known to be safe are skipped.
        self.safe_keys: set[str] = set()
        self._tenant_patterns = [SearchPattern(source) for source in rules.patterns]
        structure = Detector(build_structure_trigger(self.names))
        # One automaton for every rule has too many states for varied text, such as source code,
        # and runs dozens of times slower. So each group of rules has its own.
        self._detector_sets = [
            *_get_shared_detector_sets(),
            DetectorSet(
                [build_assignment_detector(self.names), *build_block_detectors(self.names)]
            ),
            DetectorSet([build_command_line_detector(self.names), structure, _BASE64_DETECTOR]),
            DetectorSet(build_pair_detectors(self.names)),
            DetectorSet([*build_prose_detectors(), *(build_pii_detectors() if rules.pii else [])]),
        ]

    @property
    def built_in(self) -> TextScanner:
        """Return a scanner without the tenant's key names, patterns and exceptions."""
        return _get_built_in_scanner(self._rules.pii)

    def select_candidates(self, texts: list[str]) -> list[str]:
        """Return the `texts` that may contain a secret, directly or in an embedded literal."""
        views = [
            encodings.build_prefilter_bytes(text) if "\\" in text else encode_utf8(text)
            for text in texts
        ]
        # Call overhead exceeds the cost of scanning a short text, and most sets match nothing in a
        # turn.
        joined = b"\n".join(views)
        if can_contain_media(joined):
            # Base64 creates many automaton states, and triggers most detector sets anyway.
            binary = [
                text for text, view in zip(texts, views, strict=True) if can_contain_media(view)
            ]
            if binary:
                skipped = set(binary)
                return binary + self.select_candidates(
                    [text for text in texts if text not in skipped]
                )
        sets = [
            detector_set
            for detector_set in self._detector_sets
            if detector_set.select_triggered(joined)
        ]
        if not sets and not self._tenant_patterns:
            return []
        return [
            text
            for text, view in zip(texts, views, strict=True)
            if any(detector_set.select_triggered(view) for detector_set in sets)
            or self._can_match_tenant_pattern(text)
        ]

    def _can_match_tenant_pattern(self, text: str) -> bool:
        if not self._tenant_patterns:
            return False
        # An anchored pattern may match only after a literal is parsed.
        is_wrapped = '"' in text or "\\" in text or ("'" in text and ("[" in text or "{" in text))
        return is_wrapped or any(pattern.has_match(text) for pattern in self._tenant_patterns)

    def cache_if_safe(self, key: str) -> None:
        is_cacheable = len(key) <= _MAX_CACHED_KEY_LENGTH and '"' not in key and "'" not in key
        if is_cacheable and key not in self.safe_keys and not needs_inspection(key, self.names):
            if len(self.safe_keys) >= _MAX_CACHED_KEYS:
                self.safe_keys.clear()
            if not self.find(key):
                self.safe_keys.add(key)

    def find(self, text: str) -> list[Match]:
        media = find_media(text)
        if not media:
            return list(self._find(text, _MAX_ENCODINGS))
        shortened = MediaStrippedText(text, media)
        matches = []
        for match in map(shortened.map_to_source, self._find(shortened.text, _MAX_ENCODINGS)):
            enclosing = find_enclosing_media(match, media)
            # A tenant's pattern may describe a secret that is one long run of base64.
            covers_media = enclosing and not enclosing.has_signature and match[:2] == enclosing[:2]
            if not enclosing or not (
                match.rule in CHANCE_RULES or (match.has_tenant_rule and not covers_media)
            ):
                matches.append(match)
        find = partial(self._find, remaining_depth=_MAX_ENCODINGS)
        return matches + [
            Match(item.start, item.end, inside_media.RULE_NAME)
            for item in media
            if inside_media.contains_secret(text, item, find, _find_vendor_tokens)
        ]

    def find_tenant_matches(self, text: str) -> Iterator[Match]:
        for number, pattern in enumerate(self._tenant_patterns, start=1):
            for (start, end), *_ in pattern.find_matches(text):
                if start < end:
                    yield Match(start, end, f"tenant pattern {number}")

    def _find(self, text: str, remaining_depth: int) -> Iterator[Match]:
        data = encode_utf8(text)
        triggered = [
            detector for group in self._detector_sets for detector in group.select_triggered(data)
        ]
        yield from self.find_tenant_matches(text)
        for detector in triggered:
            yield from detector.find(text)
        if not remaining_depth:
            return
        if _BASE64_DETECTOR in triggered:
            yield from self._find_in_base64(text, remaining_depth - 1)
        view = None
        if "\\" in text:
            view = encodings.decode_backslashes(text)
        if _WEB_ESCAPES in triggered and (view is None or view.text == text):
            view = encodings.decode_web_escapes(text)
        if view and view.text != text:
            yield from map(view.map_to_source, self._find(view.text, remaining_depth - 1))

    def _find_in_base64(self, text: str, remaining_depth: int) -> Iterator[Match]:
        for _, (start, end) in encodings.BASE64_TEXT_PATTERN.find_matches(text):
            decoded = encodings.decode_base64_text(text[start:end])
            login = _LOGIN_PATTERN.re.fullmatch(decoded)
            # A GraphQL id or cursor is also the base64 of two colon-separated fields.
            is_login = login and is_password_like(login[1]) and not _is_record(login[1])
            if is_login or any(self._find(decoded, remaining_depth)):
                yield Match(start, end, "base64 credentials")


def _is_record(value: str) -> bool:
    return (
        ":" in value
        or value.count("-") == 4
        or value.rstrip("0123456789") in ("User", "Issue", "Repository", "Commit")
    )
