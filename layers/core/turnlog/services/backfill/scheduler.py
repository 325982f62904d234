"""After an upgrade, starts a backfill for each tenant."""

from functools import partial

from msgspec import Struct

from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context, Deployment
from turnlog.services.common.job_types import Job
from turnlog.storage.store import Transaction
from turnlog.traces.analysis.span_summary import RULES_VERSION

_RUN_TIMEOUT_SECONDS = 20


class _UpgradeState(Struct):
    rules: int
    cursor: str | None = None  # pagination cursor of the tenant scan


def start_after_upgrade(deployment: Deployment) -> None:
    """Schedule the backfill, unless it was already scheduled for this `RULES_VERSION`."""

    def schedule_once(txn: Transaction) -> None:
        upgrade = txn.get(storage_keys.UPGRADE_KEY, _UpgradeState)
        if upgrade is None or upgrade.rules < RULES_VERSION:
            txn.put(storage_keys.UPGRADE_KEY, _UpgradeState(RULES_VERSION), None)
            jobs.schedule(txn, Job("", "find_backfills", "backfill"), txn.now)

    deployment.store.transact(schedule_once)


def start_tenant_backfills(context: Context, subject: str, attempts: int) -> float | None:
    """Start a backfill for each tenant that has conversations.

    No tenant list is stored, so tenants are found by scanning the index partitions.
    """
    store, started_tenants = context.store, set[str]()
    deadline = store.now() + _RUN_TIMEOUT_SECONDS
    upgrade = store.get(storage_keys.UPGRADE_KEY, _UpgradeState) or _UpgradeState(RULES_VERSION)
    while store.now() < deadline:
        shards, upgrade.cursor = store.table.list_index_partitions(upgrade.cursor)
        for tenant in map(storage_keys.parse_conversations_index_tenant, shards):
            if tenant and tenant not in started_tenants:
                store.transact(partial(jobs.start, context, job=Job(tenant, "backfill", "all")))
                started_tenants.add(tenant)
        store.transact(lambda txn: txn.put(storage_keys.UPGRADE_KEY, upgrade, None))
        if upgrade.cursor is None:
            return None
    return store.now()
