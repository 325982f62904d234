"""Bounds the number of distinct score names of an agent."""

from weakref import WeakKeyDictionary

from turnlog.services.common import storage_keys
from turnlog.storage.store import Store, Transaction
from turnlog.storage.table import Key
from turnlog.traces.analysis.scores import MAX_NAME_LENGTH, NOTE, USER_FEEDBACK, VERDICT
from turnlog.traces.models import Score

MAX_SCORE_NAMES = 100
TOO_MANY_NAMES = (
    f"an agent has at most {MAX_SCORE_NAMES} distinct score names;"
    " put varying text in the label or comment"
)
# These names are always accepted, so that a sender that exhausts the limit cannot block feedback or
# reviews.
BUILT_IN_NAMES = frozenset((USER_FEEDBACK, VERDICT, NOTE))

# A name outlives its turns by this margin, so it is rewritten at most once a day.
_EXPIRY_MARGIN_SECONDS = 86_400
_CACHE_TTL_SECONDS = 10  # the record would otherwise be a hot key
_MAX_CACHED_AGENTS = 1000

# The expiry of each name, keyed by hash because a name is user data and must not survive a
# deletion.
_Expiries = dict[str, int]

_cache: WeakKeyDictionary[Store, dict[Key, tuple[_Expiries, float]]] = WeakKeyDictionary()


def is_limited(score: Score) -> bool:
    """Return True if the name of `score` counts towards `MAX_SCORE_NAMES`."""
    return (
        score.source != "evaluator"
        and score.name not in BUILT_IN_NAMES
        and len(score.name) <= MAX_NAME_LENGTH
    )


class ScoreNameRegistry:
    """The score names of a tenant's agents, within one transaction."""

    def __init__(self, txn: Transaction, tenant: str) -> None:
        self._txn, self._tenant = txn, tenant
        self._expiries_by_key: dict[Key, _Expiries] = {}

    def register_name(self, agent_id: str, name: str, expires_at: int) -> bool:
        """Register `name` for `agent_id` until `expires_at`.

        Return False if `name` is new and the agent already has `MAX_SCORE_NAMES` names.
        """
        txn, name_hash = self._txn, storage_keys.hash_text(name)[:16]
        key = storage_keys.get_score_names_key(self._tenant, agent_id)
        cached, read_at = _cache.get(txn.store, {}).get(key, ({}, 0.0))
        if 0 <= txn.now - read_at < _CACHE_TTL_SECONDS and cached.get(name_hash, 0) >= expires_at:
            return True
        expiries = self._load_expiries(key)
        if name_hash not in expiries and len(expiries) >= MAX_SCORE_NAMES:
            return False
        if expiries.get(name_hash, 0) < expires_at:
            expiries[name_hash] = expires_at + _EXPIRY_MARGIN_SECONDS
            txn.put(key, expiries, max(expiries.values()))
        return True

    def _load_expiries(self, key: Key) -> _Expiries:
        if key not in self._expiries_by_key:
            txn = self._txn
            stored = txn.get(key, _Expiries) or {}
            cache = _cache.setdefault(txn.store, {})
            if len(cache) >= _MAX_CACHED_AGENTS:
                cache.clear()
            cache[key] = stored, txn.now
            self._expiries_by_key[key] = {
                name_hash: expiry for name_hash, expiry in stored.items() if expiry > txn.now
            }
        return self._expiries_by_key[key]


def reset_score_names(txn: Transaction, tenant: str, agent_id: str) -> None:
    """Delete the score names of `agent_id`. The indexer re-registers the names still in use."""
    key = storage_keys.get_score_names_key(tenant, agent_id)
    # expires immediately; the query function has no delete permission
    txn.put(key, {}, int(txn.now))
    txn.after_commit.append(lambda: _cache.get(txn.store, {}).pop(key, None))
