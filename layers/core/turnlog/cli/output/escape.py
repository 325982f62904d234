"""Escapes users' text for a terminal."""

import re

# Control characters except tab and newline, and bidirectional formatting characters.
_UNSAFE_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str, *, one_line: bool = False) -> str:
    """Return `text` with control characters as JSON escapes, which a terminal ignores."""
    if one_line:
        text = " ".join(text.split())
    return _UNSAFE_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
