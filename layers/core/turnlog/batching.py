"""Batching by total size."""

from collections.abc import Callable, Iterable, Iterator


def batch_by_size[T](
    items: Iterable[T], get_size: Callable[[T], int], max_size: int
) -> Iterator[list[T]]:
    """Yield `items` in order, in batches of at most `max_size`. A larger item is its own batch."""
    batch: list[T] = []
    batch_size = 0
    for item in items:
        size = get_size(item)
        if batch and batch_size + size > max_size:
            yield batch
            batch, batch_size = [], 0
        batch.append(item)
        batch_size += size
    if batch:
        yield batch


def coalesce_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Join `chunks` into blocks of up to 1 MiB: each streamed chunk costs a thread switch and a
    write.
    """
    return map(b"".join, batch_by_size(chunks, len, 1 << 20))
