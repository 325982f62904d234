"""Runs DuckDB queries. DuckDB is imported on first use, to reduce start-up time."""

import errno
import glob
import os
import re
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import msgspec

from turnlog.errors import DiskFull, Unavailable

if TYPE_CHECKING:
    import duckdb

_DUCKDB_SETTINGS: dict[str, Any] = {
    "memory_limit": "224MB",
    # Each thread needs 125 MB. With the default of one per core, large queries fail.
    "threads": min(2, os.cpu_count() or 1),
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}

# DuckDB's exceptions have no errno, but their message contains the `strerror` text.
_NO_SPACE_PATTERN = re.compile(f"{os.strerror(errno.ENOSPC)}|{os.strerror(errno.EDQUOT)}")

_MAX_QUERIES = 4
_MAX_QUERIES_PER_TENANT = 2  # so that one tenant's slow queries cannot occupy every slot

_open_lock, _isolated_query_lock = threading.Lock(), threading.Lock()
_query_slots = threading.Semaphore(_MAX_QUERIES)
_tenant_slots: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
_databases: list[duckdb.DuckDBPyConnection] = []


class IndexQueryError(Unavailable):
    """A query failed, usually because an index file is missing or corrupt."""


def execute_query(
    scratch_directory: Path, sql: str, parameters: Mapping[str, Any], tenant: str = ""
) -> list[tuple[Any, ...]]:
    """Execute `sql`. Values from a user or a turn must be in `parameters`, never in `sql`."""
    import duckdb

    with _open_lock:
        if not _databases:
            _databases.append(_open_database(scratch_directory / "duckdb"))
        database = _databases[0]
        connection = database.cursor()
        tenant_slots = _tenant_slots.setdefault(
            tenant, threading.Semaphore(_MAX_QUERIES_PER_TENANT)
        )
    used_parameters = {name: value for name, value in parameters.items() if f"${name}" in sql}
    try:
        with connection, tenant_slots:
            with suppress(duckdb.OutOfMemoryException), _query_slots:
                return connection.execute(sql, used_parameters).fetchall()
            # Concurrent queries share `memory_limit`, so this query may succeed in isolation. A
            # separate database avoids blocking the other queries.
            with (
                _isolated_query_lock,
                _open_database(scratch_directory / "duckdb-isolated") as isolated,
            ):
                return isolated.execute(sql, used_parameters).fetchall()
    except (duckdb.BinderException, duckdb.ParserException, duckdb.ProgrammingError) as error:
        if isinstance(error, duckdb.InvalidInputException):
            raise IndexQueryError("A file of the index cannot be read.") from error
        raise
    except (duckdb.Error, UnicodeDecodeError) as error:
        if isinstance(error, duckdb.IOException) and _NO_SPACE_PATTERN.search(str(error)):
            raise DiskFull from error
        # These errors invalidate the database until it is reopened.
        if isinstance(error, duckdb.InternalException | duckdb.FatalException):
            with _open_lock:
                _databases[:] = [other for other in _databases if other is not database]
        raise IndexQueryError(
            f"The index could not be queried ({type(error).__name__})."
        ) from error


def _open_database(temp_directory: Path) -> duckdb.DuckDBPyConnection:
    import duckdb

    database = duckdb.connect(config={**_DUCKDB_SETTINGS, "temp_directory": str(temp_directory)})
    # Files are immutable, so footers can be cached. File contents are not cached, because text must
    # not outlive a deletion.
    database.execute("SET GLOBAL parquet_metadata_cache = true")
    database.execute("SET GLOBAL enable_external_file_cache = false")
    return database


class SqlQuery:
    """Collects the bound parameters of a SQL statement."""

    def __init__(self, scratch_directory: Path, tenant: str) -> None:
        self._scratch, self._tenant, self._parameters = scratch_directory, tenant, dict[str, Any]()

    def bind(self, value: str | float | None) -> str:
        name = f"p{len(self._parameters)}_"
        self._parameters[name] = value
        return f"${name}"

    def bind_list(self, values: Iterable[object], item_type: str) -> str:
        """Bind `values` as a list of `item_type`, and return its SQL expression.

        The list is passed as JSON, because DuckDB converts Python lists slowly.
        """
        encoded = self.bind(msgspec.json.encode(list(values)).decode())
        return f"({encoded}::JSON::{item_type}[])"

    def read_parquet(self, paths: Iterable[Path]) -> str:
        names = self.bind_list((glob.escape(str(path)) for path in paths), "VARCHAR")
        return f"read_parquet({names}, hive_partitioning = false)"

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        return execute_query(self._scratch, sql, self._parameters, self._tenant)
