"""Decodes escapes in a text, and maps offsets back to the original."""

import html
from bisect import bisect_right
from collections.abc import Callable
from urllib.parse import unquote

import msgspec

from turnlog.guardrails.engine.match import Match
from turnlog.guardrails.engine.regex import AnchoredPattern, SearchPattern, encode_utf8
from turnlog.traces.base64_text import decode_base64

_BACKSLASH_PATTERN = AnchoredPattern(
    r"""\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}"""
    r"""|x[0-9a-fA-F]{2}|[\\/"'bfnrt])"""
)
_UNICODE_PATTERN = AnchoredPattern(r"(?<!\\)\\++u([0-9a-fA-F]{4})")
_PERCENT_PATTERN = AnchoredPattern(
    r"%[0-7][0-9a-fA-F]|&(?:quot|amp|lt|gt|apos|#\d{2}|#x[2-7][0-9a-fA-F]);"
)
_MAX_ESCAPE_DEPTH = 6
_CONTROL_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}

# An escaped separator. If a text has none, decoding reveals no new secret.
WEB_ESCAPES = r"(?i)%(?:3[ad]|22|25)|&(?:quot|amp|lt|#34|#39|#x2[27]);"
# Four base64 characters of these classes decode to three printable ASCII ones.
_ASCII_QUARTET = "[CDI-Za-f][AC-HQS-Xgi-nwyz0-3][ABEFIJMNQRUVYZcdghklopstwx014589][A-Za-z0-9+/_-]"
BASE64_TEXT_PATTERN = SearchPattern(
    rf"(?:^|[^A-Za-z0-9+/])((?:{_ASCII_QUARTET}){{4}}[A-Za-z0-9+/_-]*={{0,2}})"
)


class DecodedText:
    """A text in which each escape sequence is replaced by its decoded character."""

    def __init__(self, source: str, escape: AnchoredPattern, decode: Callable[[str], str]) -> None:
        parts: list[str] = []
        self._after_escapes, self._shifts = [0], [0]
        position = 0
        for match in escape.re.finditer(source):
            parts += [source[position : match.start()], decode(match[0])]
            position = match.end()
            self._shifts.append(self._shifts[-1] + len(match[0]) - 1)
            self._after_escapes.append(position - self._shifts[-1])
        self.text = "".join([*parts, source[position:]])

    def map_to_source(self, match: Match) -> Match:
        return match._replace(start=self._map_offset(match.start), end=self._map_offset(match.end))

    def _map_offset(self, offset: int) -> int:
        return offset + self._shifts[bisect_right(self._after_escapes, offset) - 1]


def _decode_backslash_escape(escape: str) -> str:
    if len(escape) == 2:
        return _CONTROL_ESCAPES.get(escape[1], escape[1])
    if len(escape) == 12:
        return bytes.fromhex(escape[2:6] + escape[8:]).decode("utf-16-be")
    return chr(int(escape[2:], 16))


def _decode_web_escape(escape: str) -> str:
    return unquote(escape) if escape[0] == "%" else html.unescape(escape) or " "


def decode_backslashes(text: str) -> DecodedText:
    return DecodedText(text, _BACKSLASH_PATTERN, _decode_backslash_escape)


def decode_web_escapes(text: str) -> DecodedText:
    return DecodedText(text, _PERCENT_PATTERN, _decode_web_escape)


def unescape(text: str) -> str:
    """Return `text` with its backslash escapes decoded, without an offset map."""
    return _BACKSLASH_PATTERN.re.sub(lambda match: _decode_backslash_escape(match[0]), text)


def unescape_fully(text: str) -> str:
    for _ in range(_MAX_ESCAPE_DEPTH):
        decoded = unescape(text)
        if decoded == text:
            break
        text = decoded
    return text


def build_prefilter_bytes(text: str) -> bytes:
    """Return `text` as bytes, followed by an approximation with all backslashes decoded."""
    data = encode_utf8(text)
    decoded = data
    if b"\\u" in data:
        decoded = encode_utf8(_UNICODE_PATTERN.re.sub(lambda match: chr(int(match[1], 16)), text))
    decoded = decoded.replace(b"\\n", b"\n").replace(b"\\t", b"\t").replace(b"\\r", b"\r")
    decoded = decoded.translate(None, b"\\")
    # JSON is scanned only as its decoded values, which contain no backslashes here.
    return decoded if b"\\\\" not in data and _is_json(data) else data + b"\n" + decoded


def _is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except msgspec.DecodeError, RecursionError:
        return False
    return True


def decode_base64_text(encoded: str) -> str:
    """Return the UTF-8 text in the base64 string `encoded`, or "" if it is not text."""
    digits = encoded.rstrip("=")
    digits = digits[:-1] if len(digits) % 4 == 1 else digits
    try:
        return decode_base64(digits).decode()
    except ValueError:
        return ""
