"""Loads and saves a tenant's scrubbing rules."""

import hmac
from collections.abc import Callable

from turnlog.guardrails import Rules, Scrubber, scrubber_for
from turnlog.services.common import audit_log, jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.redaction.rule_changes import (
    RulesChange,
    apply_rules_change,
    build_audit_details,
)
from turnlog.services.turn_store.hot_key_cache import put_policy
from turnlog.services.turn_store.records import Policy
from turnlog.storage.store import Transaction


def load_rules(context: Context) -> Rules:
    return get_policy_rules(context.store.get(storage_keys.get_policy_key(context.tenant), Policy))


def get_policy_rules(policy: Policy | None) -> Rules:
    # Skip validation: the rules were validated when they were saved.
    return Rules.model_construct(**(policy.guardrails if policy else {}))


def load_scrubber(context: Context) -> Scrubber:
    return scrubber_for(load_rules(context))


def get_policy_scrubber(policy: Policy) -> Scrubber:
    return scrubber_for(get_policy_rules(policy))


def create_fingerprint_key_loader(context: Context) -> Callable[[], bytes]:
    """Return a function that derives the tenant's HMAC key for fingerprints of masked secrets."""
    get_master_key = context.deployment.fingerprint_key or context.deployment.encryption_key
    return lambda: hmac.digest(
        get_master_key(), f"fingerprints {context.tenant}".encode(), "sha256"
    )


def save_rules(context: Context, rules: Rules) -> None:
    _update_rules(context, lambda _: rules)


def change_rules(context: Context, change: RulesChange) -> Rules:
    return _update_rules(context, lambda current: apply_rules_change(current, change))


def _update_rules(context: Context, transform: Callable[[Rules], Rules]) -> Rules:
    def write_rules(txn: Transaction) -> Rules:
        policy = txn.get(storage_keys.get_policy_key(context.tenant), Policy) or Policy()
        before = get_policy_rules(policy)
        after = transform(before)
        policy.guardrails = after.model_dump(exclude_defaults=True)
        put_policy(txn, context.tenant, policy)
        details = build_audit_details(before, after)
        audit_log.record_action(context, txn, "guardrails.update", context.tenant, **details)
        if after.model_dump() != before.model_dump():
            # Rebuild each conversation's secret index, which used the old rules.
            jobs.schedule(txn, Job(context.tenant, "backfill", "all"), txn.now)
        return after

    return context.store.transact(write_rules)
