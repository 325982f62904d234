"""A streamed file download."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from turnlog.batching import coalesce_chunks


class Download(Struct):
    name: str
    media_type: str
    chunks: Iterator[bytes]

    @classmethod
    def from_title(
        cls, title: str, extension: str, media_type: str, chunks: Iterable[bytes]
    ) -> Download:
        """Return a download of `chunks` whose file name is `title` plus `extension`.

        Characters of `title` that are unsafe in headers or paths are replaced.
        """
        stem = re.sub(r"[^A-Za-z0-9_-]+", "-", title).strip("-")[:80] or "conversation"
        return cls(f"{stem}.{extension}", media_type, coalesce_chunks(chunks))
