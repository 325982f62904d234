"""Builds an alert's messages and appends them to its delivery queue."""

import secrets

from turnlog.services.alerts.problems import build_missing_condition, build_summary
from turnlog.services.alerts.records import BOUND_KEYS, Condition, QueuedMessage, StoredAlert
from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.push.records import AlertEvent, AlertMessage
from turnlog.storage.store import Transaction
from turnlog.traces.json_values import format_iso_time

_TITLE_PREFIXES: dict[AlertEvent, str] = {
    "alert.recovered": "Recovered: ",
    "alert.resolved": "Resolved: ",
}


def enqueue_message(
    alert: StoredAlert, event: AlertEvent, conditions: list[Condition], now: float
) -> None:
    """Append an `event` message to `alert.unsent`. Multiple `conditions` produce one summary."""
    timestamp = format_iso_time(int(now * 1e9))
    message = _build_message(alert, secrets.token_hex(16), event, conditions, timestamp)
    keys = [condition.key for condition in conditions]
    alert.unsent.append(QueuedMessage(keys[0], message, now, summary_keys=keys if keys[1:] else []))


def refresh_queued_messages(alert: StoredAlert, conditions: dict[str, Condition]) -> None:
    """Rebuild the queued problem messages of `alert` from `conditions`, because a queued title may
    quote a deleted turn.
    """
    for queued in alert.unsent:
        if queued.key not in BOUND_KEYS.values():
            current = [
                conditions.get(key) or build_missing_condition(alert, key)
                for key in queued.condition_keys
            ]
            old_message = queued.message
            queued.message = _build_message(
                alert, old_message.id, old_message.type, current, old_message.timestamp
            )


def store_alert(
    context: Context, txn: Transaction, alert: StoredAlert, previous: StoredAlert | None
) -> None:
    """Write `alert`, and start delivery if `previous` had no queued messages."""
    txn.put(storage_keys.get_alert_key(context.tenant, alert.name), alert, None)
    # A running job must keep its lease, or two jobs would send the same message.
    if alert.unsent and not (previous and previous.unsent):
        jobs.start(context, txn, Job(context.tenant, "send_alert", alert.name))


def _build_message(
    alert: StoredAlert,
    message_id: str,
    event: AlertEvent,
    conditions: list[Condition],
    timestamp: str,
) -> AlertMessage:
    condition = build_summary(alert, conditions) if len(conditions) > 1 else conditions[0]
    return AlertMessage(
        message_id,
        event,
        timestamp,
        alert.name,
        alert.agent_id,
        _TITLE_PREFIXES.get(event, "") + condition.title,
        condition.figures,
        alert.build_link(condition.path),
        condition.details,
    )
