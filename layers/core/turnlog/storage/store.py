"""Typed records, expiry and optimistic transactions on top of `Table`."""

import heapq
import random
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import batched
from typing import Any, Literal

import msgspec
from msgspec.structs import replace
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random_exponential

from turnlog.errors import Unavailable
from turnlog.storage import zstd
from turnlog.storage.table import (
    ABSENT_VERSION,
    MAX_SORT_KEY,
    Entry,
    Item,
    Key,
    KeyRange,
    Replicated,
    Table,
    VersionConflict,
    Write,
)

# Every record is the msgpack of (format, value), compressed with zstd above a size threshold.
# Format 2 adds deduplicated chunks. Format 3 groups the fields of a turn's manifest.
STORED_FORMAT = 3
_COMPRESSION_THRESHOLD_BYTES = 850  # with its keys, a record of this size still fits one write unit
_DELETES_PER_COMMIT = 90

_encode = msgspec.msgpack.Encoder().encode
_version_generator = random.Random()


def pack(value: object, *, compress: bool = True) -> bytes:
    data = _encode((STORED_FORMAT, value))
    return zstd.compress(data) if compress and len(data) > _COMPRESSION_THRESHOLD_BYTES else data


def unpack[T](data: bytes, record_type: type[T]) -> T:
    if data.startswith(zstd.ZSTD_MAGIC):
        data = zstd.decompress(data)
    value: T = _get_decoder(record_type)(data)[1]  # type: ignore[arg-type]
    return value


def unpack_uncompressed[T](entries: Iterable[Entry], record_type: type[T]) -> list[T]:
    """Decode `entries` that were stored uncompressed."""
    decode = _get_decoder(record_type)  # type: ignore[arg-type]
    return [decode(data)[1] for _, data in entries]


@cache
def _get_decoder(record_type: Any) -> Callable[[bytes], Any]:
    """Return a decoder of `(format, value)` records.

    A struct whose layout has changed declares `LEGACY_LAYOUT`: the last format with the old layout,
    and a struct for that layout with an `upgrade` method.
    """
    decode = msgspec.msgpack.Decoder(tuple[Literal[1, 2, 3], record_type]).decode
    if not hasattr(record_type, "LEGACY_LAYOUT"):
        return decode
    last_format, legacy_type = record_type.LEGACY_LAYOUT
    decode_legacy = _get_decoder(legacy_type)

    def decode_or_upgrade(data: bytes) -> Any:
        if data[1] > last_format:  # the byte after the array header is the format
            return decode(data)
        return STORED_FORMAT, decode_legacy(data)[1].upgrade()

    return decode_or_upgrade


class Store:
    def __init__(self, table: Table, clock: Callable[[], float] = time.time) -> None:
        self.table, self.now = table, clock

    def with_eventual_consistency(self) -> Store:
        """Return a store whose reads may be slightly stale, at half the cost on DynamoDB."""
        table = self.table
        return (
            Store(table.with_eventual_consistency(), self.now)
            if isinstance(table, Replicated)
            else self
        )

    def get[T](self, key: Key, record_type: type[T]) -> T | None:
        return self.get_many([key], record_type).get(key)

    def get_many[T](self, keys: Sequence[Key], record_type: type[T]) -> dict[Key, T]:
        return {key: unpack(data, record_type) for key, data in self.get_packed(keys).items()}

    def get_packed(self, keys: Sequence[Key]) -> dict[Key, bytes]:
        now = self.now()
        items = self.table.get_many(keys) if keys else {}
        return {key: item.data for key, item in items.items() if _is_live(item, now)}

    def query(self, key_range: KeyRange, limit: int, *, descending: bool = False) -> list[Entry]:
        return self.table.query(key_range, self.now(), limit, descending=descending)

    def count(self, key_range: KeyRange) -> int:
        return self.table.count(key_range, self.now())

    def iter_range(
        self, key_range: KeyRange, page_size: int = 500, *, descending: bool = False
    ) -> Iterator[Entry]:
        return self._iter_pages(
            key_range,
            self.query(key_range, page_size, descending=descending),
            page_size,
            descending,
        )

    def _iter_pages(
        self, key_range: KeyRange, entries: list[Entry], page_size: int, descending: bool
    ) -> Iterator[Entry]:
        while True:
            yield from entries
            if len(entries) < page_size:
                return
            last_key = entries[-1][0]
            key_range = (
                replace(key_range, before=last_key)
                if descending
                else replace(key_range, after=last_key)
            )
            page_size = min(page_size * 2, max(page_size, 1000))
            entries = self.query(key_range, page_size, descending=descending)

    def build_index_key(self, name: str, sort_key: str, shard_key: str, shards: int = 0) -> Key:
        """Return a key in the sharded index `name`.

        `shard_key` selects the shard and must be stable.
        """
        return f"{name}#{zlib.crc32(shard_key.encode()) % (shards or self.table.shards)}", sort_key

    def iter_index(
        self,
        name: str,
        page_size: int,
        *,
        after: str = "",
        before: str = MAX_SORT_KEY,
        descending: bool = True,
        shards: int = 0,
    ) -> Iterator[Entry]:
        """Yield the entries of all shards of the index `name`, merged in key order.

        On DynamoDB the index is eventually consistent.
        """
        shards = shards or self.table.shards
        page_size = page_size if shards == 1 else page_size * 2 // shards + 1
        key_ranges = [KeyRange(f"{name}#{shard}", after, before, True) for shard in range(shards)]
        first_pages = self.table.map_reads(
            lambda key_range: self.query(key_range, page_size, descending=descending), key_ranges
        )
        iterators = [
            self._iter_pages(*start, page_size, descending)
            for start in zip(key_ranges, first_pages, strict=True)
        ]
        return iterators[0] if shards == 1 else iter(heapq.merge(*iterators, reverse=descending))

    def transact[T](self, operation: Callable[[Transaction], T]) -> T:
        """Run `operation` and commit its writes. Retry it on a version conflict."""
        try:
            return self._run_attempt(operation)
        except VersionConflict:
            retrying = Retrying(
                retry=retry_if_exception_type(VersionConflict),
                stop=stop_after_delay(6),  # OTLP exporters time out after 10 s
                wait=wait_random_exponential(0.01, 0.5),
                reraise=True,
            )
        try:
            result: T = retrying(self._run_attempt, operation)
        except VersionConflict as error:
            raise Unavailable("Too many writers are changing the same record.") from error
        return result

    def transact_each[T](
        self, keys: Sequence[Key], operation: Callable[[Key, Transaction], T]
    ) -> list[T]:
        """Return the results of `operation` for each of `keys`, without atomicity across keys.

        `operation` must access only its own key. On DynamoDB each key is committed separately,
        because a transaction would double the cost. On SQLite, batching avoids an fsync per key.
        """

        def apply_batch(group: Sequence[Key], txn: Transaction) -> list[T]:
            txn.prefetch(group)
            return [operation(key, txn) for key in group]

        def apply_single(key: Key) -> T:
            transaction = Transaction(self, {key: items.get(key)})
            result = operation(key, transaction)
            try:
                transaction.commit()
            except VersionConflict:
                return self.transact(partial(operation, key))
            return result

        if isinstance(self.table, Replicated):
            items = self.table.get_many(keys)
            return self.table.map_reads(apply_single, keys)
        groups = batched(keys, self.table.commit_limit, strict=False)
        return [result for group in groups for result in self.transact(partial(apply_batch, group))]

    def delete_all(self, keys: Iterable[Key]) -> None:
        """Delete `keys` in batches. The deletion is not atomic."""

        def delete(batch: Sequence[Key], txn: Transaction) -> None:
            for key in batch:
                txn.delete(key)

        for batch in batched(keys, _DELETES_PER_COMMIT, strict=False):
            self.transact(partial(delete, batch))

    def _run_attempt[T](self, operation: Callable[[Transaction], T]) -> T:
        with self.table.lock_writes():
            transaction = Transaction(self)
            result = operation(transaction)
            transaction.commit()
        for action in transaction.after_commit:
            action()
        return result


class Transaction:
    """An optimistic transaction. A write fails if its key changed after the transaction read it."""

    def __init__(self, store: Store, read: dict[Key, Item | None] | None = None) -> None:
        self.store, self.now = store, store.now()
        self.after_commit: list[Callable[[], object]] = []
        self._read_items = read or {}
        self._writes: dict[Key, Item | None] = {}
        self._immutable_items: dict[Key, Item] = {}

    def prefetch(self, keys: Iterable[Key]) -> None:
        if missing_keys := [key for key in keys if key not in self._read_items]:
            items = self.store.table.get_many(missing_keys)
            self._read_items.update({key: items.get(key) for key in missing_keys})

    def get[T](self, key: Key, record_type: type[T]) -> T | None:
        """Return the record at `key`, ignoring this transaction's pending writes."""
        if key not in self._read_items:
            self.prefetch([key])
        item = self._read_items[key]
        return unpack(item.data, record_type) if item and _is_live(item, self.now) else None

    def put(
        self,
        key: Key,
        value: object,
        expires_at: int | None,
        index: Key | None = None,
        *,
        compress: bool = True,
    ) -> None:
        # Versions are random, so a deleted and recreated item is never mistaken for the old one.
        version = _version_generator.getrandbits(53) + 1
        self._writes[key] = Item(pack(value, compress=compress), version, expires_at, index)

    def put_immutable(self, key: Key, packed: bytes, expires_at: int) -> None:
        """Write `packed` to `key` outside the atomic commit.

        The item is unreachable until another item references it.
        """
        self._immutable_items[key] = Item(packed, 1, expires_at)

    def delete(self, key: Key) -> None:
        self._writes[key] = None

    def commit(self) -> None:
        if not self._writes and not self._immutable_items:
            return
        try:
            self.store.table.commit(
                [
                    Write(key, item, self._get_expected_version(key))
                    for key, item in self._writes.items()
                ],
                [Write(key, item) for key, item in self._immutable_items.items()],
            )
        except Unavailable:
            if not self._was_committed():
                raise

    def _was_committed(self) -> bool:
        """Return True if a written item has this transaction's version.

        A commit can succeed although its response is lost. A retry would then apply it twice.
        """
        written_versions = {key: item.version for key, item in self._writes.items() if item}
        items = self.store.table.get_many(list(written_versions)[:10])
        return any(item.version == written_versions[key] for key, item in items.items())

    def _get_expected_version(self, key: Key) -> int | None:
        if key not in self._read_items:
            return None
        item = self._read_items[key]
        return item.version if item else ABSENT_VERSION


def _is_live(item: Item, now: float) -> bool:
    return item.expires_at is None or item.expires_at > now
