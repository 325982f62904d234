"""Base64 decoding that accepts both alphabets of RFC 4648."""

import base64

_TO_STANDARD_ALPHABET = str.maketrans("-_", "+/")


def decode_base64(text: str) -> bytes:
    """Decode `text` in the standard or the URL-safe alphabet, with or without padding.

    `base64.urlsafe_b64decode` deprecates "+" and "/", and will discard them. Raises `ValueError`
    if `text` is not base64.
    """
    return base64.b64decode(text.translate(_TO_STANDARD_ALPHABET) + "==")
