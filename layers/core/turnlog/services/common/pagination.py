"""Pagination cursors. A cursor is valid only for the query that issued it."""

import base64
import binascii
import zlib
from collections.abc import Iterable
from itertools import islice
from typing import Annotated

import msgspec

from turnlog.errors import InvalidInputError
from turnlog.traces.base64_text import decode_base64

MAX_PAGE_SIZE = 500

SortKey = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-z][0-9a-z_-]{0,199}\Z")]
RowSortKey = Annotated[str, msgspec.Meta(pattern=r"^r[0-9a-f]{48}\Z")]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class PageRequest(msgspec.Struct):
    limit: int = 100
    cursor: str | None = None


class CursorCodec[P]:
    def __init__(self, position: type[P], *query: object) -> None:
        self._position, self._query = position, zlib.crc32(repr(query).encode())

    def encode(self, position: P) -> str:
        packed = msgspec.msgpack.encode((self._query, position))
        return base64.urlsafe_b64encode(packed).decode().rstrip("=")

    def decode(self, page: PageRequest) -> P | None:
        if not page.cursor:
            return None
        try:
            packed = decode_base64(page.cursor)
            query, raw = msgspec.msgpack.decode(packed, type=tuple[int, msgspec.Raw])
            if query == self._query:
                return msgspec.msgpack.decode(raw, type=self._position)
        except binascii.Error, ValueError, RecursionError:
            pass
        raise InvalidInputError("cursor: it is malformed, or belongs to another query.")

    def paginate[T](
        self, page: PageRequest, entries: Iterable[tuple[P, T]]
    ) -> tuple[list[T], str | None]:
        """Return one page of `entries`, which are (position, item) pairs, and the next cursor."""
        page_entries = list(islice(entries, page.limit + 1))
        next_cursor = (
            self.encode(page_entries[page.limit - 1][0]) if len(page_entries) > page.limit else None
        )
        return [item for _, item in page_entries[: page.limit]], next_cursor


def create_sort_key_codec(*query: object) -> CursorCodec[str]:
    return CursorCodec(SortKey, *query)
