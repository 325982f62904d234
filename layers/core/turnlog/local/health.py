"""The store's health check for `/healthz`."""

import logging
import sqlite3
import threading
import time

from turnlog.errors import DiskFull, Unavailable
from turnlog.storage.disk import is_disk_full
from turnlog.storage.sqlite import SqliteTable
from turnlog.storage.sqlite_check import CORRUPTION_MESSAGE, check_integrity

_WAIT_SECONDS = 0.5  # probes commonly time out after 1 s
# The endpoint is public, so limit integrity checks to 1% of the time.
_CHECK_INTERVAL_FACTOR = 100
# A write failure must expire, because a load balancer sends no writes to an unhealthy server.
_DISK_FULL_TTL_SECONDS = 30

_logger = logging.getLogger(__name__)


class StoreHealth:
    """Checks store integrity on demand and caches the result, because a check reads the whole
    file.
    """

    def __init__(self, table: SqliteTable) -> None:
        self._table = table
        self._start_lock = threading.Lock()
        self._idle = threading.Event()
        self._idle.set()
        self._due_at = self._wait_deadline = 0.0
        self._has_result = False
        self._failure: str | None = None

    def is_healthy(self) -> bool:
        """Return False until the first check finishes.

        Raise `Unavailable` if the store is unhealthy.
        """
        with self._start_lock:
            if self._idle.is_set() and time.monotonic() >= self._due_at:
                self._idle.clear()
                self._wait_deadline = time.monotonic() + _WAIT_SECONDS
                threading.Thread(
                    target=self._run_integrity_check, name="health", daemon=True
                ).start()
        self._idle.wait(max(0, self._wait_deadline - time.monotonic()))
        if self._table.is_corrupt:
            raise Unavailable(CORRUPTION_MESSAGE)
        failed_at = self._table.disk_full_at
        has_failed = failed_at is not None and time.monotonic() - failed_at < _DISK_FULL_TTL_SECONDS
        if has_failed or is_disk_full(self._table.path.parent):
            raise DiskFull
        if self._failure:
            raise Unavailable(self._failure)
        return self._has_result

    def _run_integrity_check(self) -> None:
        started_at = time.monotonic()
        try:
            if not check_integrity(self._table.path):
                self._table.is_corrupt = True
                _logger.error(CORRUPTION_MESSAGE)
            self._failure = None
        except sqlite3.Error as error:
            self._failure = f"The store cannot be read: {error}."
        finally:
            self._has_result = True
            self._due_at = started_at + (time.monotonic() - started_at) * _CHECK_INTERVAL_FACTOR
            self._idle.set()
