"""Caches the two records that every ingest request reads: the tenant's policy and the agent.

A DynamoDB partition serves 3,000 reads per second, so each record would otherwise be a hot key.
"""

import random
from weakref import WeakKeyDictionary

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store.records import Agent, Policy
from turnlog.storage.store import Store, Transaction
from turnlog.storage.table import Key

# Copies expire because, during a deployment, an earlier version may update only the primary.
_POLICY_COPY_TTL_SECONDS = 600
_AGENT_TTL_SECONDS = 10
_MAX_CACHED_AGENTS = 10_000

_agent_cache: WeakKeyDictionary[Store, dict[Key, tuple[Agent, float]]] = WeakKeyDictionary()


def load_ingest_policy(context: Context) -> Policy:
    """Read the policy from a random copy. Copies are updated atomically with the primary."""
    store, primary_key = context.store, storage_keys.get_policy_key(context.tenant)
    if not (copy_keys := _get_copy_keys(store, context.tenant)):
        return store.get(primary_key, Policy) or Policy()
    key = random.choice(copy_keys)

    def read_copy(txn: Transaction) -> Policy:
        if (policy := txn.get(key, Policy)) is None:
            policy = store.get(primary_key, Policy) or Policy()
            txn.put(key, policy, int(txn.now) + _POLICY_COPY_TTL_SECONDS)
        return policy

    return store.transact(read_copy)


def put_policy(txn: Transaction, tenant: str, policy: Policy) -> None:
    txn.put(storage_keys.get_policy_key(tenant), policy, None)
    for key in _get_copy_keys(txn.store, tenant):
        txn.put(key, policy, int(txn.now) + _POLICY_COPY_TTL_SECONDS)


def _get_copy_keys(store: Store, tenant: str) -> list[Key]:
    shard_count = store.table.shards
    return [
        storage_keys.get_policy_copy_key(tenant, number)
        for number in range(shard_count)
        if shard_count > 1
    ]


def get_cached_agent(txn: Transaction, key: Key) -> Agent | None:
    """Return the cached `Agent` for `key`, or None if it is absent or expired.

    The record's values only increase, so cached values are lower bounds.
    """
    agent, read_at = _agent_cache.get(txn.store, {}).get(key, (None, 0.0))
    return agent if 0 <= txn.now - read_at < _AGENT_TTL_SECONDS else None


def read_agent(txn: Transaction, key: Key) -> Agent | None:
    if agent := txn.get(key, Agent):
        cache = _agent_cache.setdefault(txn.store, {})
        if len(cache) >= _MAX_CACHED_AGENTS:
            cache.clear()
        cache[key] = agent, txn.now
    return agent
