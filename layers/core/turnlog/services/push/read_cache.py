"""A read cache for push, which scrubs many turns with the same rules and secret indexes."""

from collections.abc import Sequence

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.storage.store import Store
from turnlog.storage.table import Entry, Key, KeyRange

_MAX_CACHE_BYTES = 16 << 20


def create_cached_context(context: Context) -> Context:
    """Return a short-lived, read-only copy of `context` that caches reads."""
    cached_context = Context(context.deployment, context.caller)
    cached_context.store = _CachingStore(context.store, context.tenant)
    return cached_context


class _CachingStore(Store):
    """A store that caches records, and reads turns with eventual consistency.

    Pushing a slightly stale turn is equivalent to pushing it earlier. A conversation and its secret
    index must match, so they are read with strong consistency.
    """

    def __init__(self, store: Store, tenant: str) -> None:
        super().__init__(store.table, store.now)
        self._eventual_store, self._turn_prefix = (
            store.with_eventual_consistency(),
            storage_keys.get_turn_partition(tenant, b""),
        )
        self._cache: dict[Key, bytes | None] = {}
        self._size_bytes = 0

    def get_packed(self, keys: Sequence[Key]) -> dict[Key, bytes]:
        if self._size_bytes > _MAX_CACHE_BYTES:
            self._cache, self._size_bytes = {}, 0
        missing_keys = [key for key in keys if key not in self._cache]
        are_turn_keys = all(
            partition.startswith(self._turn_prefix) for partition, _ in missing_keys
        )
        items = (
            self._eventual_store.get_packed(missing_keys)
            if are_turn_keys
            else super().get_packed(missing_keys)
        )
        # Manifests are not cached: they distinguish a deleted turn from one with a missing chunk.
        self._cache |= {
            key: items.get(key) for key in missing_keys if key[1] != storage_keys.MANIFEST_SORT_KEY
        }
        self._size_bytes += sum(map(len, items.values()))
        return items | {key: data for key in keys if (data := self._cache.get(key))}

    def query(self, key_range: KeyRange, limit: int, *, descending: bool = False) -> list[Entry]:
        return self._eventual_store.query(key_range, limit, descending=descending)
