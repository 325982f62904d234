"""Finds further occurrences of values that are known to be secret."""

import base64
import html
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote, quote_plus, unquote

from turnlog.guardrails.engine.encodings import decode_base64_text
from turnlog.guardrails.engine.fingerprints import (
    Fingerprints,
    KeySource,
    compute_unkeyed_fingerprints,
    is_fingerprint,
)
from turnlog.guardrails.engine.match import Match
from turnlog.guardrails.engine.media import find_enclosing_media, find_media
from turnlog.guardrails.engine.regex import encode_utf8
from turnlog.guardrails.heuristics.value_shapes import is_password_like, is_trivial

RULE_NAME = "repeat of a secret"

_OPENING_BRACKETS = "([{<（［【「『《〈"
_BRACKETS = _OPENING_BRACKETS + ")]}>）］】」』》〉"
_DELIMITERS = _BRACKETS + "\"'`“”‘’«»*.,;:!?。 "
_MIN_BARE_LENGTH = 4
_PREFIX_LENGTH = 4
# Shorter values match only as whole words, because they occur by chance as substrings.
_DISTINCTIVE_LENGTH = 10
_MIN_LENGTH_IN_MEDIA = 8
# Up to this many secrets, separate searches are faster than one combined pass.
_MAX_SEPARATE_SEARCHES = 200
# A search by fingerprint hashes this much text at each candidate offset.
_MAX_FINGERPRINTED_LENGTH = 1000


def _list_spellings(secret: str) -> set[str]:
    """Return the forms in which `secret` may be repeated, with and without its delimiters."""
    spellings = _encode_spellings(secret)
    bare = secret.strip(_DELIMITERS)
    is_enclosed = secret[:1] in _OPENING_BRACKETS and len(bare) >= _MIN_BARE_LENGTH
    if bare != secret and (is_enclosed or is_password_like(bare)):
        # A final "!" or "?" inside the brackets may belong to the password.
        for form in {bare, secret.rstrip(".,;:").strip(_BRACKETS)}:
            spellings |= _encode_spellings(form)
    return spellings


def _encode_spellings(secret: str) -> set[str]:
    spellings = {secret, secret.strip()}
    if "\n" in secret:
        spellings.update(line.strip() for line in secret.splitlines() if len(line) >= 32)
    data = encode_utf8(secret)
    if not (secret.isascii() and secret.isalnum()):
        escaped = json.dumps(secret)[1:-1]
        spellings |= {escaped, json.dumps(escaped)[1:-1], escaped.replace("/", "\\/")}
        spellings |= {json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1]}
        spellings |= {quote(data, safe=""), quote(data), quote_plus(data), unquote(secret)}
        spellings |= {quote(data, safe="!*'()"), html.escape(secret)}
    if len(data) >= 8:
        spellings.add(base64.b64encode(data).decode().rstrip("="))
        # Basic credentials, or a value of a Kubernetes Secret.
        decoded = decode_base64_text(secret)
        if decoded.isprintable() and is_password_like(password := decoded.split(":", 1)[-1]):
            spellings.add(password)
    return {spelling for spelling in spellings if not is_trivial(spelling)}


def compute_fingerprints(secrets: Sequence[str], key: KeySource) -> list[str]:
    """Return the fingerprints of `secrets` under `key`, the most important first."""
    nontrivial = [secret for secret in secrets if not is_trivial(secret)]
    spellings = dict.fromkeys(
        [
            *nontrivial,
            *(spelling for secret in nontrivial for spelling in sorted(_list_spellings(secret))),
        ]
    )
    short = (spelling for spelling in spellings if len(spelling) <= _MAX_FINGERPRINTED_LENGTH)
    return [*compute_unkeyed_fingerprints(nontrivial), *map(Fingerprints(key).compute_keyed, short)]


class RepeatedSecrets:
    def __init__(self, secrets: Iterable[str], key: KeySource = bytes) -> None:
        """Index `secrets`, which may include fingerprints computed under `key`."""
        values = set(secrets)
        fingerprints = set(filter(is_fingerprint, values))
        self._fingerprints = Fingerprints(key, fingerprints)
        self._spellings = {
            spelling
            for secret in values - fingerprints
            if not is_trivial(secret)
            for spelling in _list_spellings(secret)
        }
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for spelling in self._spellings:
            self._lengths[spelling[:_PREFIX_LENGTH]].add(len(spelling))

    def __bool__(self) -> bool:
        return bool(self._spellings or self._fingerprints)

    def contains_number(self, number: float) -> bool:
        """Return whether `number` is a secret. A short number is more likely a count than a PIN."""
        if not 100_000 <= abs(number) < 10**30:
            return False
        return str(number) in self._spellings or str(number) in self._fingerprints

    def has_match(self, text: str) -> bool:
        if len(self._spellings) <= _MAX_SEPARATE_SEARCHES and not self._fingerprints:
            return any(map(text.__contains__, self._spellings))
        return any(self._find_occurrences(text))

    def find(self, text: str, *, is_key: bool = False) -> Iterator[Match]:
        occurrences = list(self._find_occurrences(text))
        media = find_media(text) if occurrences else []
        for start, end in occurrences:
            if end - start < _MIN_LENGTH_IN_MEDIA and find_enclosing_media(
                Match(start, end, RULE_NAME), media
            ):
                continue
            if (
                is_key
                and text[start:end].isalpha()
                and text[start:end].islower()
                and end - start < 16
            ):
                continue  # A password that is a plain word must not rename attributes.
            if end - start >= _DISTINCTIVE_LENGTH or _is_delimited(text, start, end):
                yield Match(start, end, RULE_NAME)

    def _find_occurrences(self, text: str) -> Iterator[tuple[int, int]]:
        if self._fingerprints:
            yield from sorted({match[:2] for match in self._fingerprints.find_matches(text)})
        if len(self._spellings) <= min(_MAX_SEPARATE_SEARCHES, 4 * len(text)):
            for spelling in self._spellings:
                start = text.find(spelling)
                while start >= 0:
                    yield start, start + len(spelling)
                    start = text.find(spelling, start + len(spelling))
            return
        lengths, covered = self._lengths.get, 0
        for start in range(len(text) - _PREFIX_LENGTH + 1):
            if start >= covered:
                for length in lengths(text[start : start + _PREFIX_LENGTH], ()):
                    if (
                        start + length <= len(text)
                        and text[start : start + length] in self._spellings
                    ):
                        covered = max(covered, start + length)
                        yield start, start + length


def _is_delimited(text: str, start: int, end: int) -> bool:
    before, after = text[max(0, start - 3) : start], text[end : end + 2]
    if text[start:end].isdigit():
        # Exclude the fractional digits of a number, and parts of a date or an id.
        if before[-1:] in (".", "-") and before[-2:-1].isalnum():
            return False
        if after[:1] in (".", "-") and after[1:].isalnum():
            return False
    elif not text[start:end].isalpha() and end - start >= 8:
        return True
    follows_escape = before[-2:-1] == "\\" or before[:1] == "%"
    return (follows_escape or not _is_word(before[-1:])) and not _is_word(after[:1])


def _is_word(character: str) -> bool:
    return character.isascii() and (character.isalnum() or character == "_")
