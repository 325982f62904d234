"""Caches S3 objects on a Lambda function's temporary disk while the function is warm."""

import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO

from turnlog.storage.files import LocalFileStore

_THREAD_COUNT = 8
_IDLE_TTL_SECONDS = 15 * 60  # the object may have been deleted, so its copy must expire
_MIN_FREE_FRACTION = 0.3
_LOW_DISK_TTL_SECONDS = 30
_PREFIX, _LOCK_FILE = "turnlog-copies-", "in-use"


class FileCache:
    def __init__(self, read: Callable[[str], bytes | None]) -> None:
        self._read = read
        self.directory = Path(tempfile.mkdtemp(prefix=_PREFIX))
        weakref.finalize(self, _remove_directory, self.directory, _lock_directory(self.directory))
        self._files = LocalFileStore(self.directory)
        self._used_at: dict[str, float] = {}

    def get_paths(self, names: Sequence[str]) -> list[Path]:
        now, disk = time.monotonic(), shutil.disk_usage(self.directory)
        missing = [name for name in names if name not in self._used_at]
        self._used_at |= {name: now for name in names if name in self._used_at}
        ttl_seconds = (
            _LOW_DISK_TTL_SECONDS
            if disk.free < disk.total * _MIN_FREE_FRACTION
            else _IDLE_TTL_SECONDS
        )
        self.evict([name for name, used_at in self._used_at.items() if now - used_at > ttl_seconds])
        if missing:
            with ThreadPoolExecutor(_THREAD_COUNT) as pool:
                list(pool.map(self._fetch, missing))
        return self._files.get_local_paths(names)

    def evict(self, names: Sequence[str]) -> None:
        self._files.delete([name for name in names if self._used_at.pop(name, None)])

    def _fetch(self, name: str) -> None:
        if (data := self._read(name)) is not None:
            self._files.write(name, [data])
            self._used_at[name] = time.monotonic()


def _remove_directory(directory: Path, lock_file: IO[bytes]) -> None:
    with lock_file:
        shutil.rmtree(directory, ignore_errors=True)


def _lock_directory(directory: Path) -> IO[bytes]:
    """Lock `directory` and return the open lock file. Remove unlocked cache directories.

    After a timeout or a crash, Lambda starts a new process on the same disk.
    """
    import fcntl  # not available on Windows, where only the CLI opens a bucket

    for other_lock_path in directory.parent.glob(f"{_PREFIX}*/{_LOCK_FILE}"):
        with suppress(OSError), other_lock_path.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(other_lock_path.parent)
    # Rename the file after locking it, so that other processes never observe it unlocked.
    lock_file = (temporary_path := directory / "claiming").open("wb")
    fcntl.flock(lock_file, fcntl.LOCK_EX)
    temporary_path.rename(directory / _LOCK_FILE)
    return lock_file
