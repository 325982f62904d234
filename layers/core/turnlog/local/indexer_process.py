"""Indexes a large backlog in a low-priority process, so that it does not slow down requests."""

__lazy_modules__ = [
    "concurrent.futures.process",
    "multiprocessing",
    "multiprocessing.connection",
    "turnlog.services.analytics.indexer",
]

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection

from turnlog.errors import Unavailable
from turnlog.services.analytics.indexer import index_changes
from turnlog.services.common.context import Deployment
from turnlog.services.common.error_logging import log_unexpected_error
from turnlog.storage.table import Key

_NICENESS = 10

_worker_deployment: Deployment | None = None  # set only in the worker process


class IndexerProcess:
    """Runs the indexer in a worker process that starts on demand.

    `open_deployment` is pickled and called in the worker.
    """

    def __init__(self, open_deployment: Callable[[], Deployment]) -> None:
        self._open_deployment = open_deployment
        self._executor: ProcessPoolExecutor | None = None
        self._cleanup = ExitStack()
        self._lock = threading.Lock()
        self._is_closed = False

    @property
    def is_running(self) -> bool:
        return self._executor is not None

    def index(self, deployment: Deployment, changed: list[Key]) -> None:
        """Index the `changed` keys with the clock and retention period of `deployment`."""
        clock_offset = deployment.store.now() - time.time()
        arguments = self._open_deployment, clock_offset, deployment.settings.retention_days, changed
        try:
            with self._lock, _isolate_spawned_processes():
                if self._is_closed:
                    raise Unavailable("The server is shutting down.")
                self._executor = self._executor or self._create_executor()
                future = self._executor.submit(_index_in_worker, *arguments)
            future.result()
        except (BrokenProcessPool, OSError) as error:
            self.stop()
            raise Unavailable("The indexer process exited unexpectedly.") from error

    def _create_executor(self) -> ProcessPoolExecutor:
        # The worker exits when `writer` is closed, which also happens if the server is killed.
        reader, writer = multiprocessing.Pipe(duplex=False)
        executor = ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), _initialize_worker, (reader,)
        )
        for release in (reader.close, executor.shutdown, writer.close):  # run in reverse order
            self._cleanup.callback(release)
        return executor

    def stop(self) -> None:
        """Terminate the worker, even during a batch: indexing is idempotent."""
        with self._lock:
            self._executor = None
            self._cleanup.close()

    def close(self) -> None:
        """Terminate the worker and prevent restarts."""
        self._is_closed = True
        self.stop()


@contextmanager
def _isolate_spawned_processes() -> Iterator[None]:
    """Exclude the working directory from child processes' import path, and block terminal
    signals.
    """
    with ExitStack() as restore:
        if not os.environ.get("PYTHONSAFEPATH"):
            os.environ["PYTHONSAFEPATH"] = "1"
            restore.callback(os.environ.pop, "PYTHONSAFEPATH", None)
        if sys.platform != "win32":
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
            restore.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


def _initialize_worker(server_pipe: Connection) -> None:
    def exit_on_eof() -> None:
        try:
            server_pipe.recv_bytes()
        finally:
            os._exit(0)

    threading.Thread(target=exit_on_eof, daemon=True).start()
    gc.set_threshold(50_000, 20, 20)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows has no signal mask to inherit
    if sys.platform != "win32":
        os.nice(_NICENESS)


def _index_in_worker(
    open_deployment: Callable[[], Deployment],
    clock_offset: float,
    retention_days: float,
    changed: list[Key],
) -> None:
    global _worker_deployment
    try:
        deployment = _worker_deployment = _worker_deployment or open_deployment()
        deployment.store.now = lambda: time.time() + clock_offset
        deployment.settings.retention_days = retention_days
        index_changes(deployment, changed)
    except Unavailable:
        raise
    except Exception as error:
        log_unexpected_error(error)
        raise Unavailable("The indexer failed.") from None
