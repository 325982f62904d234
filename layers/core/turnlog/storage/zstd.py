"""Zstandard compression of stored records, with or without a prefix dictionary."""

import threading
from compression import zstd

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.compressor = zstd.ZstdCompressor(1)  # level 3 takes 40% longer, and saves 1% on traces


_thread_state = _ThreadState()


def compress(data: bytes) -> bytes:
    return _thread_state.compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)


def decompress(frame: bytes) -> bytes:
    return zstd.ZstdDecompressor().decompress(frame)


def compress_with_prefix(prefix: bytes, data: bytes) -> bytes:
    """Compress `data` with `prefix` as the compression dictionary."""
    return zstd.compress(data, 5, zstd_dict=_build_prefix_dictionary(prefix))


def decompress_with_prefix(prefix: bytes, frame: bytes) -> bytes:
    return zstd.decompress(frame, _build_prefix_dictionary(prefix))


def _build_prefix_dictionary(prefix: bytes) -> tuple[zstd.ZstdDict, int] | None:
    return zstd.ZstdDict(prefix, is_raw=True).as_prefix if prefix else None
