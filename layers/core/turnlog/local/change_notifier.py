"""Wakes a partition's readers when a commit in this process changes it."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from turnlog.services.common.context import ChangeNotifier, Wait

WakeCallback = Callable[[], object]


class LocalChangeNotifier(ChangeNotifier):
    supports_streaming = True

    def __init__(self) -> None:
        self._watchers: dict[str, set[WakeCallback]] = {}
        self._lock = threading.Lock()

    def notify(self, partitions: Iterable[str]) -> None:
        """Wake the watchers of `partitions`. Thread-safe."""
        with self._lock:
            for wake in {
                wake for partition in partitions for wake in self._watchers.get(partition, ())
            }:
                wake()

    def close(self) -> None:
        self.is_closing = True
        self.notify(list(self._watchers))

    @contextlib.contextmanager
    def watch(self, *partitions: str) -> Iterator[Wait]:
        changed = asyncio.Event()

        async def wait(timeout_seconds: float) -> None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds):
                    await changed.wait()
            changed.clear()

        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, changed.set)
        with self._register_watcher(partitions, wake):
            yield wait

    @contextlib.contextmanager
    def watch_in_thread(self, *partitions: str) -> Iterator[Callable[[float], None]]:
        changed = threading.Event()

        def wait(timeout_seconds: float) -> None:
            changed.wait(timeout_seconds)
            changed.clear()

        with self._register_watcher(partitions, changed.set):
            yield wait

    @contextlib.contextmanager
    def _register_watcher(self, partitions: Iterable[str], wake: WakeCallback) -> Iterator[None]:
        with self._lock:
            for partition in partitions:
                self._watchers.setdefault(partition, set()).add(wake)
        try:
            yield
        finally:
            with self._lock:
                for partition in set(partitions):
                    self._watchers[partition].discard(wake)
                    if not self._watchers[partition]:
                        del self._watchers[partition]
