"""Recognizes a secret that was masked at ingest, from a short hash of it.

Each encoding of a secret has a keyed hash, so that even a PIN cannot be brute-forced from the
store. A long word also has an unkeyed hash, which works if the store is restored without its key.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise

from turnlog.guardrails.engine.regex import encode_utf8

KeySource = Callable[[], bytes]  # called only when a keyed hash is needed

# These prefixes distinguish a fingerprint from a cleartext secret.
_UNKEYED_PREFIX, _KEYED_PREFIX = "\0masked:", "\0k:"
# A keyed fingerprint includes the hash of the first two characters and the length, to narrow the
# search.
_FINGERPRINT_PATTERN = re.compile(
    f"{_UNKEYED_PREFIX}[0-9a-f]{{10}}|{_KEYED_PREFIX}(?P<start>[0-9a-f]{{4}})[0-9a-f]{{12}}(?P<length>[0-9]{{1,9}})"
)
_WORD_PATTERN = re.compile(r"""[^\s"'`,;()\[\]{}<>\\]{8,200}""")
_TRAILING_PUNCTUATION = ".:!?*"


def is_fingerprint(secret: str) -> bool:
    return bool(_FINGERPRINT_PATTERN.fullmatch(secret))


def compute_unkeyed_fingerprints(secrets: Iterable[str]) -> list[str]:
    return [_compute_unkeyed(secret) for secret in secrets if _WORD_PATTERN.fullmatch(secret)]


def _compute_unkeyed(word: str) -> str:
    return _UNKEYED_PREFIX + hashlib.blake2b(encode_utf8(word), digest_size=5).hexdigest()


class Fingerprints:
    def __init__(self, key: KeySource, fingerprints: Iterable[str] = ()) -> None:
        self._key, self._fingerprints = key, set(fingerprints)
        self._has_unkeyed = any(
            fingerprint.startswith(_UNKEYED_PREFIX) for fingerprint in self._fingerprints
        )
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for fingerprint in self._fingerprints:
            if (parts := _FINGERPRINT_PATTERN.fullmatch(fingerprint)) and parts["start"]:
                self._lengths[parts["start"]].add(int(parts["length"]))
        self._start_hashes: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._fingerprints)

    def __contains__(self, text: str) -> bool:
        return bool(self._lengths) and self.compute_keyed(text) in self._fingerprints

    def compute_keyed(self, text: str) -> str:
        return f"{_KEYED_PREFIX}{self._hash_prefix(text[:2])}{self._hash(text)[:12]}{len(text)}"

    def find_matches(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Yield (start, end, fingerprint) for each masked secret in `text`."""
        if self._has_unkeyed:
            yield from self._find_unkeyed(text)
        if self._lengths:
            yield from self._find_keyed(text)

    @cached_property
    def _hasher(self) -> hashlib.blake2b:
        return hashlib.blake2b(key=self._key())

    def _hash(self, text: str) -> str:
        hasher = self._hasher.copy()
        hasher.update(encode_utf8(text))
        return hasher.hexdigest()

    def _hash_prefix(self, pair: str) -> str:
        if pair not in self._start_hashes:
            self._start_hashes[pair] = self._hash(pair)[:4]
        return self._start_hashes[pair]

    def _find_keyed(self, text: str) -> Iterator[tuple[int, int, str]]:
        for pair in map("".join, set(pairwise(text))):
            for length in self._lengths.get(self._hash_prefix(pair), ()):
                start = text.find(pair)
                while 0 <= start <= len(text) - length:
                    if (
                        fingerprint := self.compute_keyed(text[start : start + length])
                    ) in self._fingerprints:
                        yield start, start + length, fingerprint
                    start = text.find(pair, start + 1)

    def _find_unkeyed(self, text: str) -> Iterator[tuple[int, int, str]]:
        for match in _WORD_PATTERN.finditer(text):
            word = match[0]
            value = word.partition("=")[2]
            for form in {
                word,
                word.rstrip(_TRAILING_PUNCTUATION),
                word.strip(_TRAILING_PUNCTUATION),
                value,
                value.rstrip(_TRAILING_PUNCTUATION),
            }:
                if form and (fingerprint := _compute_unkeyed(form)) in self._fingerprints:
                    start = match.start() + word.rindex(form)
                    yield start, start + len(form), fingerprint
