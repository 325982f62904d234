"""Checksums of the index's files. DuckDB reads most corrupt pages without an error."""

import time
import zlib
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

from turnlog.services.analytics.engine import IndexQueryError

_CHUNK_BYTES = 1 << 20
# Corruption on the medium leaves a file's metadata unchanged, so a verification also expires.
_VERIFICATION_TTL_SECONDS = 3600
_MAX_CACHED_VERIFICATIONS = 65_536


def read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")


def compute_checksum(path: Path) -> int:
    checksum = 0
    for chunk in read_chunks(path):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def verify_checksum(path: Path, expected: int, *, use_cache: bool = True) -> None:
    """Raise `IndexQueryError` unless the file at `path` is readable with the `expected` CRC-32."""
    try:
        status = path.stat()
        period = time.monotonic() // _VERIFICATION_TTL_SECONDS
        verify = _verify_version if use_cache else _verify_version.__wrapped__
        verify(str(path), expected, (status.st_size, status.st_ctime_ns, period))
    except FileNotFoundError as error:
        raise IndexQueryError("A file of the index is missing.") from error


@lru_cache(_MAX_CACHED_VERIFICATIONS)
def _verify_version(path: str, expected: int, version: object) -> None:
    """Raise `IndexQueryError` unless the CRC-32 of the file at `path` is `expected`.

    `version` only extends the cache key. A mismatch raises, so it is never cached.
    """
    if compute_checksum(Path(path)) != expected:
        raise IndexQueryError("A file of the index does not match its checksum.")
