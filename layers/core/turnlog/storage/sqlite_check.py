"""SQLite integrity checks."""

import sqlite3
from contextlib import closing
from pathlib import Path

CORRUPTION_MESSAGE = (
    "The store is damaged. Stop the server, keep its data directory, and start it on a backup."
)


def open_read_only(path: Path) -> sqlite3.Connection:
    """Open `path` read-only, without creating it."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", isolation_level=None, uri=True)


def is_corruption_error(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # errors raised by Python have no code
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def check_integrity(path: Path) -> bool:
    """Return True if `path` passes a full integrity check. A new connection avoids cached pages."""
    try:
        with closing(open_read_only(path)) as connection:
            # quick_check does not detect an index that is inconsistent with its table, as in a torn
            # copy.
            (result,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
            table = connection.execute("SELECT 1 FROM sqlite_schema WHERE name = 'items'")
            return result == "ok" and table.fetchone() is not None
    except sqlite3.DatabaseError as error:
        if is_corruption_error(error):
            return False
        raise
