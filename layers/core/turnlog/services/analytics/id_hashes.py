"""Short hashes of a small segment's ids, stored in the manifest so that `/find` can skip files.

The cost of opening a file is nearly independent of its size, so a lookup across many low-traffic
agents would otherwise be slow.
"""

import zlib
from collections.abc import Iterable, Sequence

ID_COLUMNS = ("id", "trace_id", "user_id")

_HASH_BYTES = 2
_MAX_HASH_COUNT = 256  # bounds the manifest's size, and false positives to 0.4%


def hash_ids(identifiers: Iterable[str | None]) -> bytes | None:
    """Return the concatenated hashes of `identifiers`, or None if they exceed `_MAX_HASH_COUNT`."""
    return _pack({_hash_id(identifier) for identifier in identifiers if identifier})


def merge_id_hashes(parts: Sequence[bytes | None]) -> bytes | None:
    if None in parts:
        return None
    return _pack({digest for part in parts for digest in _unpack(part or b"")})


def may_contain_id(id_hashes: bytes | None, identifier: str) -> bool:
    return id_hashes is None or _hash_id(identifier) in _unpack(id_hashes)


def _hash_id(identifier: str) -> bytes:
    return zlib.crc32(identifier.encode(errors="replace")).to_bytes(4)[:_HASH_BYTES]


def _pack(hashes: set[bytes]) -> bytes | None:
    return b"".join(sorted(hashes)) if len(hashes) <= _MAX_HASH_COUNT else None


def _unpack(packed: bytes) -> Iterable[bytes]:
    return (packed[start : start + _HASH_BYTES] for start in range(0, len(packed), _HASH_BYTES))
