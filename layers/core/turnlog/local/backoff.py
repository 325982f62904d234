"""Exponential backoff for background work whose failures cannot be recorded in the store."""

import time
from pathlib import Path

from turnlog.storage.disk import is_disk_full

_MIN_DELAY_SECONDS, _MAX_DELAY_SECONDS = 1.0, 60.0


class Backoff:
    """An exponential delay. If a full disk caused it, it ends when `directory` has free space."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._delay_seconds = self._retry_at = 0.0
        self._was_disk_full = False

    def is_waiting(self) -> bool:
        if time.monotonic() >= self._retry_at:
            return False
        return not self._was_disk_full or self._is_disk_full()

    def record_failure(self) -> None:
        """Double the delay. Failures of concurrent attempts count as one."""
        if not self.is_waiting():
            doubled = max(2 * self._delay_seconds, _MIN_DELAY_SECONDS)
            self._delay_seconds = min(doubled, _MAX_DELAY_SECONDS)
            self._retry_at = time.monotonic() + self._delay_seconds
            self._was_disk_full = self._is_disk_full()

    def record_success(self) -> None:
        if not self.is_waiting():
            self._delay_seconds = self._retry_at = 0.0

    def _is_disk_full(self) -> bool:
        return self._directory is not None and is_disk_full(self._directory)
