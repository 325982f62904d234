"""Creates a point-in-time backup of a data directory, while a server may be writing to it."""

import os
import shutil
import sqlite3
import sys
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import batched
from pathlib import Path

from msgspec import Struct

from turnlog.errors import Conflict, InvalidInputError, NotFound, Unavailable
from turnlog.local.data import (
    KEY_FILE,
    TABLE_FILE,
    UNFINISHED_BACKUP_MARKER,
    reject_unfinished_backup,
)
from turnlog.services.analytics.manifest import DayManifest, get_checksums
from turnlog.services.common import storage_keys
from turnlog.storage.files import LocalFileStore
from turnlog.storage.sqlite_check import check_integrity, is_corruption_error, open_read_only
from turnlog.storage.store import unpack

_INDEX, _ARCHIVE = "index", "archive"
_BACKUP_PATHS = (TABLE_FILE, KEY_FILE, _INDEX, _ARCHIVE)
_MAX_SNAPSHOT_ATTEMPTS = 8
_PAGES_PER_STEP = 2048
_CHUNK_BYTES = 1 << 20
_THREAD_COUNT = 8  # an archive has one file per turn, and each needs an fsync


class BackupResult(Struct):
    directory: str
    bytes: int
    files: int
    index_files_left_out: int  # missing or corrupt; the server rebuilds them


def create_backup(source: Path, target: Path) -> BackupResult:
    try:
        _validate_paths(source, target)
        with _lock_target(target):
            _check_free_space(source, target)
            skipped_count = _copy_table_and_index(source, target)
            # These need no snapshot: files are only added, or deleted by an explicit erasure.
            _copy_files(source, target, _iter_file_names(source, KEY_FILE, _ARCHIVE))
            if not check_integrity(target / TABLE_FILE):
                raise _build_corruption_error(source)
            _fsync_tree(target)
        sizes = [
            (target / name).stat().st_size for name in _iter_file_names(target, *_BACKUP_PATHS)
        ]
    except OSError as error:
        path_suffix = f" ({error.filename})" if error.filename else ""
        raise Unavailable(f"No backup was made: {error.strerror}{path_suffix}.") from error
    except sqlite3.Error as error:
        if is_corruption_error(error):
            raise _build_corruption_error(source) from error
        raise Unavailable(f"No backup was made: {error}.") from error
    return BackupResult(str(target), sum(sizes), len(sizes), skipped_count)


def _build_corruption_error(source: Path) -> Unavailable:
    return Unavailable(f"No backup was made: {source} is damaged. Keep your earlier backups.")


def _validate_paths(source: Path, target: Path) -> None:
    reject_unfinished_backup(source)
    if not (source / TABLE_FILE).is_file():
        raise NotFound(f"{source} holds no turnlog data. Name the data directory with --data.")
    if not os.access(source / TABLE_FILE, os.R_OK, effective_ids=sys.platform != "win32"):
        raise Unavailable(f"You may not read {source}. Run this as the user who runs the server.")
    if target.resolve().is_relative_to(source.resolve()):
        raise InvalidInputError("The backup must lie outside the data directory.")


def _check_free_space(source: Path, target: Path) -> None:
    """Raise `Unavailable` if copying `source` would fill the disk of `target`.

    The server may use the same disk.
    """
    required_bytes = 0
    for name in _iter_file_names(source, f"{TABLE_FILE}-wal", *_BACKUP_PATHS):
        with suppress(FileNotFoundError):
            required_bytes += (source / name).stat().st_size
    if required_bytes > (free_bytes := shutil.disk_usage(target).free):
        raise Unavailable(
            f"No backup was made: it needs {required_bytes / 1e6:,.1f} MB,"
            f" and {target} has {free_bytes / 1e6:,.1f} MB free."
        )


@contextmanager
def _lock_target(target: Path) -> Iterator[None]:
    """Lock `target` with a marker file.

    If this process is killed, the marker prevents servers from opening the incomplete backup.
    """
    marker, is_new = target / UNFINISHED_BACKUP_MARKER, not target.exists()
    if not is_new and not marker.exists() and _is_occupied(target):
        raise Conflict(f"{target} is not empty, and a backup replaces nothing. Name a new one.")
    target.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(PermissionError):  # another user may own a mount point; files are private
        target.chmod(0o700)
    marker.touch(0o600)
    # SQLite's file lock is portable, and is released when the process exits.
    with closing(sqlite3.connect(marker, timeout=0, isolation_level=None)) as lock:
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            raise Conflict(f"Another backup is being written to {target}.") from error
        try:
            _clear_target(target)
            _fsync_tree(target)
            yield
        except BaseException:
            _clear_target(target)
            lock.close()
            marker.unlink()
            if is_new:
                target.rmdir()
            raise
    marker.unlink()
    _fsync_directory(target)


def _is_occupied(target: Path) -> bool:
    return not target.is_dir() or any(path.name != "lost+found" for path in target.iterdir())


def _clear_target(target: Path) -> None:
    for directory in (_INDEX, _ARCHIVE):
        LocalFileStore(target).delete_directory(directory)
    for path in (*target.glob(f"{TABLE_FILE}*"), *target.glob(f"*{KEY_FILE}*")):
        path.unlink()


def _copy_table_and_index(source: Path, target: Path) -> int:
    """Copy the database and the index files, and return the number of index files skipped.

    Compaction can delete a file that a snapshot lists before it is copied. Files are immutable, so
    a retry takes a new snapshot and copies only the files written since.
    """
    copied: dict[str, int] = {}
    missing: set[str] = set()
    with closing(open_read_only(source / TABLE_FILE)) as table:
        for _ in range(_MAX_SNAPSHOT_ATTEMPTS):
            table.rollback()
            table.execute("BEGIN")
            expected_checksums = _list_index_files(table)
            copied |= _copy_files(source, target, iter(expected_checksums.keys() - copied.keys()))
            previously_missing, missing = (
                missing,
                {
                    name
                    for name in expected_checksums
                    if copied.get(name) != expected_checksums[name]
                },
            )
            if missing <= previously_missing:
                break
        (target / TABLE_FILE).touch(0o600)
        with closing(sqlite3.connect(target / TABLE_FILE, isolation_level=None)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            # The open transaction pins all steps to one snapshot. Ctrl-C is handled between steps.
            table.backup(copy, pages=_PAGES_PER_STEP, progress=lambda *_: None)
            # A single file is readable on a read-only disk. The server re-enables WAL.
            copy.execute("PRAGMA journal_mode = DELETE")
    LocalFileStore(target).delete(
        [name for name in copied if copied[name] != expected_checksums.get(name)]
    )
    return len(missing)


def _list_index_files(table: sqlite3.Connection) -> dict[str, int]:
    """Return the checksum of each index file of every tenant, by name."""
    day_range = storage_keys.get_index_days_range("*", "*")
    # The inner query scans only the key index, not the items' data.
    rows = table.execute(
        "SELECT partition, data FROM items WHERE rowid IN (SELECT rowid FROM items"
        " WHERE partition GLOB ? AND sort > ? AND sort < ?)",
        (day_range.partition, day_range.after, day_range.before),
    )
    expected_checksums: dict[str, int] = {}
    for partition, data in rows:
        if tenant := storage_keys.parse_index_tenant(partition):
            expected_checksums |= get_checksums(tenant, unpack(data, DayManifest))
    return expected_checksums


def _iter_file_names(root: Path, *parts: str) -> Iterator[str]:
    """Yield the files at or under `parts`, except dotfiles, which are partial writes."""

    def raise_unless_missing(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    for part in parts:
        if (root / part).is_file():
            yield part
            continue
        for directory, _, files in os.walk(
            root / part, onerror=raise_unless_missing, followlinks=True
        ):
            relative_directory = Path(directory).relative_to(root).as_posix()
            yield from (
                f"{relative_directory}/{name}" for name in files if not name.startswith(".")
            )


def _copy_files(source: Path, target: Path, names: Iterator[str]) -> dict[str, int]:
    """Copy `names`, and return the checksum of each file that still existed."""
    copied: dict[str, int] = {}
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        for batch in batched(names, 1000, strict=False):
            checksums = zip(
                batch, pool.map(partial(_copy_file, source, target), batch), strict=True
            )
            copied |= {name: checksum for name, checksum in checksums if checksum is not None}
    return copied


def _copy_file(source: Path, target: Path, name: str) -> int | None:
    checksum = 0

    def read_chunks() -> Iterator[bytes]:
        nonlocal checksum
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
            yield chunk

    try:
        file = (source / name).open("rb")
    except FileNotFoundError:
        return None
    try:
        with file:
            LocalFileStore(target).write(name, read_chunks())
    except Unavailable as error:
        raise Unavailable(f"No backup was made. {error}") from error
    return checksum


def _fsync_tree(target: Path) -> None:
    """Fsync every directory, so that a power loss cannot drop files from a finished backup."""
    for part in (_INDEX, _ARCHIVE):
        for directory, _, _ in os.walk(target / part):
            _fsync_directory(Path(directory))
    _fsync_directory(target)


def _fsync_directory(directory: Path) -> None:
    if sys.platform != "win32":  # Windows cannot open a directory, and needs no directory fsync
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
