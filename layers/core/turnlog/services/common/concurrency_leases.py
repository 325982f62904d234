"""Limits long-running work in an AWS account with a Lambda concurrency quota as low as 10.

Such an account cannot reserve concurrency, and each SQS trigger can use at least two functions.
Long-running work therefore acquires a lease in the table, so that the rest of the quota remains
available for requests.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from turnlog.errors import Unavailable
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Deployment
from turnlog.storage.store import Transaction

LeasePurpose = Literal["job", "explanation", "evaluation", "long poll"]

MAX_LEASES = 6
_MAX_LEASES_BY_PURPOSE: dict[LeasePurpose, int] = {
    "job": MAX_LEASES,
    "explanation": 2,
    "evaluation": 1,
    "long poll": 1,
}

# Maps a token to its purpose and its expiry time, in case the function is killed.
_Leases = dict[str, tuple[LeasePurpose, float]]


@contextmanager
def acquire_concurrency_lease(
    deployment: Deployment, purpose: LeasePurpose, ttl_seconds: float
) -> Iterator[bool]:
    """Yield whether a lease for `purpose` was acquired. It expires after `ttl_seconds`."""
    if not deployment.settings.has_low_concurrency:
        yield True
        return
    token = secrets.token_hex(4)

    def acquire_lease(txn: Transaction) -> bool:
        leases = _load_active_leases(txn)
        if (
            len(leases) >= MAX_LEASES
            or sum(other_purpose == purpose for other_purpose, _ in leases.values())
            >= _MAX_LEASES_BY_PURPOSE[purpose]
        ):
            return False
        txn.put(
            storage_keys.CONCURRENCY_LEASES,
            leases | {token: (purpose, txn.now + ttl_seconds)},
            None,
        )
        return True

    def release_lease(txn: Transaction) -> None:
        leases = _load_active_leases(txn)
        if leases.pop(token, None):
            txn.put(storage_keys.CONCURRENCY_LEASES, leases, None)

    is_acquired = deployment.store.transact(acquire_lease)
    try:
        yield is_acquired
    finally:
        if is_acquired:
            with suppress(Unavailable):  # the lease expires anyway
                deployment.store.transact(release_lease)


def _load_active_leases(txn: Transaction) -> _Leases:
    stored = txn.get(storage_keys.CONCURRENCY_LEASES, _Leases) or {}
    return {
        token: (purpose, expires_at)
        for token, (purpose, expires_at) in stored.items()
        if expires_at > txn.now
    }
