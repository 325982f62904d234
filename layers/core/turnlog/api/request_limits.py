"""Memory and thread limits for in-flight requests.

A request that exceeds a limit fails with 503.
"""

import threading
from collections.abc import Callable
from typing import Self
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, Semaphore
from anyio.to_thread import run_sync

from turnlog.errors import Unavailable

MAX_IN_FLIGHT_BYTES = 64 << 20
# Small requests have a reserve above that limit, so that large ones cannot starve them.
_SMALL_BODY_BYTES, _RESERVE_BYTES = 1 << 20, 16 << 20
MAX_EXTERNAL_CALLS = 128
_MAX_INDEX_REQUESTS_PER_TENANT = 8  # of the 40 threads that all requests share

_external_call_slots = threading.BoundedSemaphore(MAX_EXTERNAL_CALLS)
_index_request_slots: WeakValueDictionary[str, Semaphore] = WeakValueDictionary()


class BodyMemoryReservation:
    """A request's share of the process-wide limit on body bytes, released on exit."""

    _lock = threading.Lock()
    _total_bytes = 0

    def __init__(self) -> None:
        self._reserved_bytes = 0

    def grow_to(self, size: int) -> None:
        """Reserve `size` bytes in total.

        Pass the received size, so a stalled client reserves little.
        """
        if size <= self._reserved_bytes:
            return
        limit_bytes = MAX_IN_FLIGHT_BYTES + (_RESERVE_BYTES if size <= _SMALL_BODY_BYTES else 0)
        with self._lock:
            other_bytes = BodyMemoryReservation._total_bytes - self._reserved_bytes
            # A maximum-size body must be admitted despite a few concurrent small ones.
            fits = other_bytes + size <= limit_bytes or other_bytes <= _SMALL_BODY_BYTES
            # Release immediately on rejection, or all concurrently growing requests would fail.
            self._reserved_bytes = size if fits else 0
            BodyMemoryReservation._total_bytes = other_bytes + self._reserved_bytes
        if not fits:
            raise Unavailable(
                f"In-flight request bodies exceed the "
                f"{MAX_IN_FLIGHT_BYTES >> 20} MiB limit. Retry later."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._reserved_bytes:
            with self._lock:
                BodyMemoryReservation._total_bytes -= self._reserved_bytes


def get_index_request_slots(tenant: str) -> Semaphore:
    """Return the semaphore on which `tenant`'s index requests queue without occupying a thread."""
    return _index_request_slots.setdefault(tenant, Semaphore(_MAX_INDEX_REQUESTS_PER_TENANT))


async def run_external_call[T](function: Callable[[], T]) -> T:
    """Run `function` outside the shared thread pool, which hanging calls would exhaust."""
    if not _external_call_slots.acquire(blocking=False):
        raise Unavailable(
            f"{MAX_EXTERNAL_CALLS} calls to external services are pending. Retry the request."
        )
    try:
        return await run_sync(function, limiter=CapacityLimiter(1))
    finally:
        _external_call_slots.release()
