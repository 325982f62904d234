"""Splits a stream of JSON documents into chunks, so that memory use is independent of file size."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain

# A line that starts a value, after a line that ends a value without a comma. This cannot occur
# inside a valid document.
_DOCUMENT_BOUNDARY_PATTERN = re.compile(r"[}\]][ \t]*+[\r\n]++(?=[ \t\ufeff\x1e]*+[{\[])")


def iter_text_chunks(
    first_block: bytes, other_blocks: Iterable[bytes]
) -> Iterator[tuple[int, str]]:
    """Yield `(preceding_line_count, chunk)` for each chunk of complete documents.

    An invalid UTF-8 byte is decoded as a lone surrogate, so that it affects only its own document.
    """
    encoding = json.detect_encoding(first_block)
    pending: list[str] = []
    line_count = 0
    blocks = chain([first_block], other_blocks)
    for text in codecs.iterdecode(blocks, encoding, errors="surrogateescape"):
        if boundary := _DOCUMENT_BOUNDARY_PATTERN.search(text):
            chunk = "".join([*pending, text[: boundary.end()]])
            pending = [text[boundary.end() :]]
            yield line_count, chunk
            line_count += chunk.count("\n") + chunk.count("\r") - chunk.count("\r\n")
        else:
            pending.append(text)
    chunk, pending = "".join(pending), []
    yield line_count, chunk
