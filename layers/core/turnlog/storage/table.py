"""The key-value table interface."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, runtime_checkable

from msgspec import Struct

Key = tuple[str, str]  # partition, sort
Entry = tuple[str, bytes]  # sort key, data

ABSENT_VERSION = 0  # the version of an item that does not exist
CHANGE_FEED_PREFIX = "r"  # the change feed includes the items whose sort key has this prefix
MAX_SORT_KEY = "~"  # sorts after every sort key in use


class VersionConflict(Exception):
    """An item changed after it was read. Nothing was written."""


class Item(Struct, gc=False):
    data: bytes
    version: int
    expires_at: int | None = None  # Unix seconds
    index: Key | None = None


class Write(Struct, gc=False):
    key: Key
    item: Item | None  # None deletes the item
    expected_version: int | None = None  # None makes the write unconditional


class KeyRange(Struct, frozen=True):
    """The sort keys of `partition` between `after` and `before`, both exclusive."""

    partition: str
    after: str = ""
    before: str = MAX_SORT_KEY
    in_index: bool = False


class Table(Protocol):
    """A key-value table. Every method raises `Unavailable` on a transient failure."""

    shards: int  # the number of shards of a hot index partition
    commit_limit: int  # maximum writes per commit
    search_budget: int  # maximum entries read per search request

    def get_many(self, keys: Sequence[Key]) -> dict[Key, Item]:
        """Return the items at `keys`.

        Expired items are included, because overwriting an item requires its version.
        """

    def query(
        self, key_range: KeyRange, now: float, limit: int, *, descending: bool = False
    ) -> list[Entry]:
        """Return up to `limit` entries of `key_range` that are unexpired at `now`.

        Fewer entries are returned only at the end of the range.
        """

    def count(self, key_range: KeyRange, now: float) -> int: ...

    def list_index_partitions(self, cursor: str | None) -> tuple[set[str], str | None]:
        """Return a page of index partitions and the next cursor.

        A partition may repeat across pages.
        """

    def commit(self, writes: Sequence[Write], immutable_writes: Sequence[Write] = ()) -> None:
        """Write `immutable_writes`, then apply `writes` atomically and durably.

        `writes` may reference the immutable items.
        """

    def clear(self, partitions: Sequence[str], keep: str | None = None) -> None:
        """Delete every item in `partitions`, except those whose sort key is `keep`."""

    def purge(self, now: float) -> None:
        """Remove items expired at `now`, and reclaim the storage of deleted items.

        Do nothing if the back end does this automatically.
        """

    def lock_writes(self) -> AbstractContextManager[object]:
        """Return a context manager that encloses an entire transaction.

        It is a lock if serializing is cheaper than retrying conflicts, and otherwise a no-op.
        """

    def map_reads[T, R](self, read: Callable[[T], R], arguments: Iterable[T]) -> list[R]:
        """Return the results of `read` for each of `arguments`. The calls may be concurrent."""


@runtime_checkable
class Replicated(Protocol):
    def with_eventual_consistency(self) -> Table:
        """Return a view of the table that reads from any replica.

        Data may be stale, but every existing item is returned.
        """
