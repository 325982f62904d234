"""Recognizes images, audio, video, PDFs and other binary data by their content.

A megabyte of base64 contains token-like strings by chance, so the text rules must skip it.
"""

import binascii
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from turnlog.guardrails.engine.match import Match
from turnlog.guardrails.engine.regex import AnchoredPattern

_MIN_MEDIA_LENGTH = 256
# Raw audio has no signature. A token or key is rarely this long, and its start is still scanned.
_MIN_UNSIGNED_MEDIA_LENGTH = 2048
# The length scanned at each end: a name may precede the data, or a token may be adjacent to it.
_SCANNED_EDGE_LENGTH = 192
_MIN_STRING_LENGTH = 12

_FILE_SIGNATURES = (
    *(b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*", b"\0\0\1\0"),
    *(b"RIFF", b"FORM\0", b"OggS\0", b"fLaC", b"ID3\2", b"ID3\3", b"ID3\4", b"#!AMR", b"FLV\1"),
    *(b"\xff\xfb", b"\xff\xfa", b"\xff\xf3", b"\xff\xf2", b"\xff\xf1", b"\xff\xf9"),  # MP3 and AAC
    *(b"\x1a\x45\xdf\xa3", b"\0\0\1\xba", b"%PDF-"),
)
_BASE64_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/_-"
# Translating to a mask and searching for a run of ones is many times faster than a regex.
_BASE64_MASK = bytes(byte in _BASE64_ALPHABET + b"\r\n\\" for byte in range(256))
_PRINTABLE_MASK = bytes(32 <= byte < 127 or byte in b"\t\r\n" for byte in range(256))
_URL_SAFE = bytes.maketrans(b"-_", b"+/")

_SEPARATORS_PATTERN = AnchoredPattern(r"(?:\\++(?!/)[nrt]?|[\r\n])*+")
_ALPHABET_PATTERNS = (
    # Inside JSON, some encoders escape "/" and "+".
    AnchoredPattern(r"(?:[A-Za-z0-9+/]++|\\++(?:/|u002[Bb]))*+={0,2}"),
    AnchoredPattern(r"[A-Za-z0-9_-]*+={0,2}"),
)
_LINES_PATTERN = AnchoredPattern(
    r"(?:(?:[A-Za-z0-9+/]{76}|[A-Za-z0-9+/]{64}|[A-Za-z0-9+/]{60})(?:\r?\n|(?:\\++r)?\\++n))++"
    r"(?:(?:[A-Za-z0-9+/]{4}){0,19}+(?:[A-Za-z0-9+/]{2,3}={1,2})?+(?![\w=:.-]))?"
)
_ESCAPE_PATTERN = AnchoredPattern(r"\\++(?:[nr]|(u002[Bb]))?")
_CONTROL_PATTERN = AnchoredPattern(r"[\x00-\x08\x0e-\x1a]")


class Media(NamedTuple):
    """The offsets of binary data in a text, and its bytes."""

    start: int
    end: int
    data: bytes

    @property
    def has_signature(self) -> bool:
        return _has_signature(self.data)

    def extract_strings(self) -> str:
        """Return the printable strings in the data, such as an image's comments."""
        mask, strings, end = self.data.translate(_PRINTABLE_MASK) + b"\0", [], 0
        while (start := mask.find(b"\1" * _MIN_STRING_LENGTH, end)) >= 0:
            end = mask.index(0, start)
            strings.append(self.data[start:end])
        return b"\n".join(strings).decode()


def can_contain_media(data: bytes) -> bool:
    """Return whether `data` may contain media. This prefilter has few false positives."""
    if len(data) < _MIN_MEDIA_LENGTH:
        return False
    # Sampling every eighth byte excludes nearly all prose, at a fraction of the cost.
    return b"\0" in data or (
        b"\1" * (_MIN_MEDIA_LENGTH // 8) in data[::8].translate(_BASE64_MASK)
        and b"\1" * _MIN_MEDIA_LENGTH in data.translate(_BASE64_MASK)
    )


def parse_raw_media(text: str) -> Media | None:
    """Return all of `text` as media, if it is binary data decoded with `surrogateescape`."""
    if len(text) < _MIN_MEDIA_LENGTH or "\0" not in text:
        return None
    try:
        data = text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return None
    return Media(0, len(text), data) if _has_signature(data) else None


def find_media(text: str) -> list[Media]:
    if len(text) < _MIN_MEDIA_LENGTH:
        return []
    if raw := parse_raw_media(text):
        return [raw]
    media: list[Media] = []
    mask, end = text.encode("ascii", "replace").translate(_BASE64_MASK) + b"\0", 0
    while (start := mask.find(b"\1" * _MIN_MEDIA_LENGTH, end)) >= 0:
        end = mask.index(0, start)
        media += _find_in_region(text, start, end)
    return media


def _find_in_region(text: str, start: int, end: int) -> Iterator[Media]:
    while (start := _SEPARATORS_PATTERN.find_end(text, start)) < end:
        stop = max(alphabet.find_end(text, start) for alphabet in _ALPHABET_PATTERNS)
        is_signed = _has_signature(_decode_media(text[start : min(stop, start + 48)]))
        if is_signed:
            # Only a signature distinguishes line-wrapped base64 from a key or a list of tokens.
            stop = max(stop, _LINES_PATTERN.find_end(text, start))
        if stop - start >= (_MIN_MEDIA_LENGTH if is_signed else _MIN_UNSIGNED_MEDIA_LENGTH):
            encoded = text[start:stop]
            if is_signed or not _is_encoded_text(encoded):
                yield Media(start, stop, _decode_media(encoded))
        start = max(stop, start + 1)


def _has_signature(data: bytes) -> bool:
    is_bitmap = data.startswith(b"BM") and data[6:10] == bytes(4)
    return data.startswith(_FILE_SIGNATURES) or data[4:8] == b"ftyp" or is_bitmap


def _decode_media(encoded: str) -> bytes:
    if "\\" in encoded:
        encoded = _ESCAPE_PATTERN.re.sub(lambda escape: "+" if escape[1] else "", encoded)
    digits = encoded.encode().translate(_URL_SAFE, b"\r\n=")
    # Senders truncate long attributes at an arbitrary character.
    return binascii.a2b_base64((digits[:-1] if len(digits) % 4 == 1 else digits) + b"==")


def _is_encoded_text(encoded: str) -> bool:
    """Return whether `encoded` decodes to text at any of four alignments, as it may have a
    prefix.
    """
    middle = len(encoded) // 2
    for shift in range(4):
        sample = _decode_media(encoded[middle + shift : middle + shift + 512])
        text = sample.decode(errors="ignore")
        # The sample may split a multibyte character at each end.
        if len(text.encode()) >= len(sample) - 6 and not _CONTROL_PATTERN.re.search(text):
            return True
    return False


class MediaStrippedText:
    """A text with the middle of each media item removed, and a map to its original offsets."""

    def __init__(self, source: str, media: list[Media]) -> None:
        parts, position = [], 0
        self._cuts, self._shifts = [0], [0]
        for start, end, _ in media:
            # Remove a multiple of four characters, so that the rest still decodes.
            if (length := (end - start - 2 * _SCANNED_EDGE_LENGTH) // 4 * 4) > 0:
                parts.append(source[position : start + _SCANNED_EDGE_LENGTH])
                position = start + _SCANNED_EDGE_LENGTH + length
                self._cuts.append(start + _SCANNED_EDGE_LENGTH - self._shifts[-1])
                self._shifts.append(self._shifts[-1] + length)
        self.text = "".join([*parts, source[position:]])

    def map_to_source(self, match: Match) -> Match:
        """Map `match` to source offsets. A match that spans a removed range includes that range."""
        return match._replace(
            start=self._map_offset(match.start), end=self._map_offset(match.end - 1) + 1
        )

    def _map_offset(self, offset: int) -> int:
        return offset + self._shifts[bisect_right(self._cuts, offset) - 1]


def find_enclosing_media(match: Match, media: list[Media]) -> Media | None:
    """Return the item of `media` that contains all of `match`, if any."""
    index = bisect_right(media, match.start, key=lambda item: item.start) - 1
    return media[index] if index >= 0 and match.end <= media[index].end else None
