"""The SQLite back end of `Table`."""

import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import batched, chain
from pathlib import Path
from typing import Any, NoReturn

from turnlog.errors import DiskFull, Unavailable, WriteFailed
from turnlog.storage.disk import is_disk_full
from turnlog.storage.sqlite_check import CORRUPTION_MESSAGE, is_corruption_error
from turnlog.storage.table import (
    ABSENT_VERSION,
    CHANGE_FEED_PREFIX,
    Entry,
    Item,
    Key,
    KeyRange,
    VersionConflict,
    Write,
)

_NO_EXPIRY = 2**53
_KEYS_PER_STATEMENT = 200
_PURGE_BATCH_SIZE = 2000
_BUSY_TIMEOUT_SECONDS = 10
_CHECKPOINT_TIMEOUT_MS = 50
_CHECKPOINT_RETRY_SECONDS = 0.25

_SCHEMA_SQL = """
PRAGMA page_size = 8192;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS items (
    partition TEXT NOT NULL,
    sort TEXT NOT NULL,
    version INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    index_partition TEXT,
    index_sort TEXT,
    data BLOB NOT NULL,
    UNIQUE (partition, sort)
);
CREATE INDEX IF NOT EXISTS by_index ON items (index_partition, index_sort)
    WHERE index_partition IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_expiry ON items (expires_at);
CREATE TABLE IF NOT EXISTS outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT, partition TEXT NOT NULL, sort TEXT NOT NULL
);
"""
# The change feed. A trigger writes it, so it is in the same commit as the change.
_FEED_TRIGGER = """
CREATE TRIGGER IF NOT EXISTS feed_{event} AFTER {event} ON items WHEN {item}.sort GLOB '{prefix}*'
BEGIN INSERT INTO outbox (partition, sort) VALUES ({item}.partition, {item}.sort); END;
"""
_SCHEMA_SQL += "".join(
    _FEED_TRIGGER.format(event=event, item=item, prefix=CHANGE_FEED_PREFIX)
    for event, item in (("insert", "new"), ("update", "new"), ("delete", "old"))
)
# FULL makes an acknowledged write survive a power loss. secure_delete overwrites deleted data.
_SESSION_PRAGMAS = """
PRAGMA synchronous = FULL;
PRAGMA secure_delete = ON;
PRAGMA journal_size_limit = 33554432;
"""
_UPSERT_SQL = """
INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    version = excluded.version, expires_at = excluded.expires_at, data = excluded.data,
    index_partition = excluded.index_partition, index_sort = excluded.index_sort
"""


def _close_connections(writer: sqlite3.Connection, readers: list[sqlite3.Connection]) -> None:
    for connection in (*readers, writer):
        connection.close()


class SqliteTable:
    shards = 1
    commit_limit = 3500
    search_budget = 10_000

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_corrupt = False  # set when SQLite reports corruption
        self.disk_full_at: float | None = None  # monotonic; reset by the next successful commit
        self._write_lock = threading.RLock()
        self._idle_readers: list[sqlite3.Connection] = []  # LIFO, for the warmest page cache
        self._is_checkpoint_pending = False
        path.touch(0o600)
        try:
            # Keep statement journals in memory instead of in temporary files.
            self._writer = self._connect(_SCHEMA_SQL + "PRAGMA temp_store = MEMORY;")
        except sqlite3.Error as error:
            if self._is_out_of_space(error):
                raise DiskFull(f"Cannot open {path}: the disk is full.") from error
            advice = f" {CORRUPTION_MESSAGE}" if is_corruption_error(error) else ""
            raise Unavailable(f"Cannot open {path}: {error}.{advice}") from error
        # Skip the finalizer at exit, when a daemon thread may still be using a connection.
        weakref.finalize(self, _close_connections, self._writer, self._idle_readers).atexit = False

    def _connect(self, script: str = "") -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            connection.executescript(script + _SESSION_PRAGMAS)
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _read(self, statement: str, parameters: Sequence[Any]) -> list[Any]:
        try:
            try:
                reader = self._idle_readers.pop()
            except IndexError:
                reader = self._connect()
            try:
                return reader.execute(statement, parameters).fetchall()
            finally:
                self._idle_readers.append(reader)
        except sqlite3.DatabaseError as error:
            self._raise_store_error("read", error)

    def _raise_store_error(self, verb: str, error: sqlite3.DatabaseError) -> NoReturn:
        if is_corruption_error(error):
            self.is_corrupt = True
            raise Unavailable(CORRUPTION_MESSAGE) from error
        if self._is_out_of_space(error):
            self.disk_full_at = time.monotonic()
            raise DiskFull from error
        if isinstance(error, sqlite3.OperationalError):
            error_class = WriteFailed if verb == "written" else Unavailable
            raise error_class(f"The store cannot be {verb}: {error}.") from error
        raise error

    def _is_out_of_space(self, error: sqlite3.Error) -> bool:
        """Return whether `error` was caused by a full disk.

        SQLite reports a failure to create or extend its auxiliary files as an I/O error.
        """
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
            return is_disk_full(self.path.parent)
        return code == sqlite3.SQLITE_FULL

    def get_many(self, keys: Sequence[Key]) -> dict[Key, Item]:
        return {
            (partition, sort_key): Item(
                data, version, None if expires_at == _NO_EXPIRY else expires_at
            )
            for partition, sort_key, data, version, expires_at in _select_by_keys(
                self._read, "data, version, expires_at", keys
            )
        }

    def query(
        self, key_range: KeyRange, now: float, limit: int, *, descending: bool = False
    ) -> list[Entry]:
        prefix = "index_" if key_range.in_index else ""
        return self._read(
            f"SELECT {prefix}sort, data {_build_range_clause(prefix)}"
            f" ORDER BY {prefix}sort {'DESC' if descending else ''} LIMIT ?",
            (key_range.partition, key_range.after, key_range.before, now, limit),
        )

    def count(self, key_range: KeyRange, now: float) -> int:
        statement = f"SELECT count(*) {_build_range_clause('index_' if key_range.in_index else '')}"
        return int(
            self._read(statement, (key_range.partition, key_range.after, key_range.before, now))[0][
                0
            ]
        )

    def list_index_partitions(self, cursor: str | None) -> tuple[set[str], str | None]:
        statement = "SELECT DISTINCT index_partition FROM items WHERE index_partition IS NOT NULL"
        return {name for (name,) in self._read(statement, ())}, None

    def read_changes(self, limit: int, after: int = 0) -> tuple[list[Key], int]:
        """Return the oldest `limit` keys in the change feed, and a cursor for `delete_changes`."""
        statement = "SELECT id, partition, sort FROM outbox WHERE id > ? ORDER BY id LIMIT ?"
        rows = self._read(statement, (after, limit))
        return [(partition, sort_key) for _, partition, sort_key in rows], rows[-1][
            0
        ] if rows else 0

    def get_last_change_id(self) -> int:
        return int(self._read("SELECT coalesce(max(id), 0) FROM outbox", ())[0][0])

    def count_changes(self, prefix: str) -> int:
        """Count the turns in the change feed whose partition starts with `prefix`.

        Turns are distinguished by the trace id at the end of each sort key. Shorter keys, such
        as those of jobs, are skipped.
        """
        statement = (
            "SELECT count(DISTINCT substr(sort, -32)) FROM outbox"
            " WHERE substr(partition, 1, ?) = ? AND length(sort) > 32"
        )
        return int(self._read(statement, (len(prefix), prefix))[0][0])

    def delete_changes(self, up_to: int) -> None:
        self._run_transaction(lambda db: db.execute("DELETE FROM outbox WHERE id <= ?", (up_to,)))

    def commit(self, writes: Sequence[Write], immutable_writes: Sequence[Write] = ()) -> None:
        def apply(connection: sqlite3.Connection) -> None:
            expected = {w.key: w.expected_version for w in writes if w.expected_version is not None}
            rows = _select_by_keys(
                lambda *query: connection.execute(*query), "version", list(expected)
            )
            stored_versions = {
                (partition, sort_key): version for partition, sort_key, version in rows
            }
            if any(
                stored_versions.get(key, ABSENT_VERSION) != version
                for key, version in expected.items()
            ):
                raise VersionConflict
            connection.executemany(
                "DELETE FROM items WHERE partition = ? AND sort = ?",
                [write.key for write in writes if write.item is None],
            )
            connection.executemany(
                _UPSERT_SQL,
                [
                    (
                        *w.key,
                        item.version,
                        item.expires_at or _NO_EXPIRY,
                        *(item.index or (None, None)),
                        item.data,
                    )
                    for w in chain(immutable_writes, writes)
                    if (item := w.item)
                ],
            )

        self._run_transaction(apply)
        self.disk_full_at = None

    def clear(self, partitions: Sequence[str], keep: str | None = None) -> None:
        statement = "DELETE FROM items WHERE partition = ? AND sort IS NOT ?"
        self._run_transaction(
            lambda db: db.executemany(statement, [(name, keep) for name in partitions])
        )

    def purge(self, now: float) -> None:
        def delete_batch(db: sqlite3.Connection) -> int:
            # One statement per item keeps each statement journal small.
            expired = "SELECT rowid FROM items WHERE expires_at <= ? LIMIT ?"
            rows = db.execute(expired, (now, _PURGE_BATCH_SIZE)).fetchall()
            db.executemany("DELETE FROM items WHERE rowid = ?", rows)
            return len(rows)

        while self._run_transaction(delete_batch):
            pass
        with self._write_lock:
            try:
                self._writer.executescript("PRAGMA incremental_vacuum;")
                is_truncated = self._truncate_wal()
            except sqlite3.DatabaseError as error:
                self._raise_store_error("written", error)
            if not is_truncated and not self._is_checkpoint_pending:
                self._is_checkpoint_pending = True
                threading.Thread(target=self._retry_truncate_wal, name="log", daemon=True).start()

    def _truncate_wal(self) -> bool:
        """Truncate the WAL, which retains old pages. Return False if blocked by a reader.

        The checkpoint blocks writes, so its timeout allows only for this process's short reads.
        """
        self._writer.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_TIMEOUT_MS}")
        try:
            (busy, _, _) = self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        finally:
            self._writer.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_SECONDS * 1000}")
        return not busy

    def _retry_truncate_wal(self) -> None:
        """Retry truncating the WAL until a long-running reader, such as a backup, has finished."""
        is_waiting = True
        while is_waiting:
            time.sleep(_CHECKPOINT_RETRY_SECONDS)
            with self._write_lock, suppress(sqlite3.OperationalError):
                # A passive checkpoint never blocks, and shows whether a reader needs the old pages.
                state = self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                busy, pages, copied = state
                is_waiting = self._is_checkpoint_pending = (
                    busy or copied < pages or not self._truncate_wal()
                )

    def _run_transaction[R](self, apply: Callable[[sqlite3.Connection], R]) -> R:
        with self._write_lock:
            try:
                with self._writer:
                    self._writer.execute("BEGIN IMMEDIATE")
                    return apply(self._writer)
            except sqlite3.DatabaseError as error:
                self._raise_store_error("written", error)

    def lock_writes(self) -> AbstractContextManager[object]:
        return self._write_lock

    def map_reads[T, R](self, read: Callable[[T], R], arguments: Iterable[T]) -> list[R]:
        return [read(argument) for argument in arguments]


def _build_range_clause(prefix: str) -> str:
    # The unary plus stops the query planner from using the expiry index.
    return (
        f"FROM items WHERE {prefix}partition = ? AND {prefix}sort > ? AND {prefix}sort < ?"
        " AND +expires_at > ?"
    )


def _select_by_keys(
    execute: Callable[[str, Sequence[Any]], Iterable[Any]], columns: str, keys: Sequence[Key]
) -> list[Any]:
    rows: list[Any] = []
    for batch in batched(keys, _KEYS_PER_STATEMENT, strict=False):
        rows += execute(
            f"SELECT partition, sort, {columns} FROM (VALUES {','.join(['(?,?)'] * len(batch))})"
            " CROSS JOIN items ON partition = column1 AND sort = column2",
            [part for key in batch for part in key],
        )
    return rows
