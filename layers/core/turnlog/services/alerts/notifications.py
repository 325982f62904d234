"""Delivers an alert's messages in order, retrying each until its destination accepts it."""

import random
import secrets

from turnlog.errors import InvalidInputError, NotFound
from turnlog.services.alerts.records import QueuedMessage, StoredAlert
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.push.batches import Batch
from turnlog.services.push.destinations import find_destination
from turnlog.services.push.records import AlertMessage, Destination
from turnlog.services.push.types.base import SendResult, Trial
from turnlog.services.push.types.registry import DESTINATION_TYPES
from turnlog.storage.store import Transaction
from turnlog.traces.json_values import format_iso_time

_MAX_RETRY_SECONDS = 86_400
# A 4xx is retried too: a proxy may return 404 while its upstream restarts.
_MAX_REJECTION_RETRY_SECONDS = 3600
_MAX_BACKOFF_SECONDS = 120


def get_alert_destination(context: Context, name: str) -> Destination:
    try:
        destination = find_destination(context, name)
    except NotFound as error:
        raise InvalidInputError(f"destination: there is none named {name}.") from error
    if not DESTINATION_TYPES[destination.type].takes_alerts:
        type_names = " or ".join(
            destination_type.name
            for destination_type in DESTINATION_TYPES.values()
            if destination_type.takes_alerts
        )
        raise InvalidInputError(
            f"destination: {name} is of type {destination.type}, and not {type_names}."
        )
    return destination


def send_test(context: Context, alert: StoredAlert) -> Trial:
    destination = get_alert_destination(context, alert.destination)
    message = AlertMessage(
        secrets.token_hex(16),
        "alert.test",
        format_iso_time(int(context.store.now() * 1e9)),
        alert.name,
        alert.agent_id,
        f"A test of the alert {alert.name}",
        f"Its messages about {alert.agent_id} will arrive here.",
        alert.build_link(f"{alert.agent_path}/overview"),
    )
    destination_type = DESTINATION_TYPES[destination.type]
    return destination_type.send_probe(
        context, destination, destination_type.encode_alert(message), "The message was accepted."
    )


def run_sending(context: Context, name: str, attempts: int) -> float | None:
    key = storage_keys.get_alert_key(context.tenant, name)
    alert = context.store.get(key, StoredAlert)
    if alert is None or not alert.unsent:
        return None
    message = alert.unsent[0].message
    result = _send_message(context, alert, message)

    def write(txn: Transaction) -> float | None:
        alert = txn.get(key, StoredAlert)
        if alert is None or not alert.unsent:
            return None
        retry_at = None
        if alert.unsent[0].message.id == message.id:
            retry_at = _record_delivery_result(alert, alert.unsent[0], result, txn.now)
            txn.put(key, alert, None)
        return retry_at or (txn.now if alert.unsent else None)

    return context.store.transact(write)


def _send_message(context: Context, alert: StoredAlert, message: AlertMessage) -> SendResult:
    try:
        destination = get_alert_destination(context, alert.destination)
    except InvalidInputError as error:
        return SendResult(str(error), is_rejected=True)
    destination_type = DESTINATION_TYPES[destination.type]
    return destination_type.send_batch(
        context, destination, Batch.from_body(message.id, destination_type.encode_alert(message))
    )


def _record_delivery_result(
    alert: StoredAlert, queued: QueuedMessage, result: SendResult, now: float
) -> float | None:
    """Update `alert` with `result`.

    Return the retry time of `queued`, or None if it is dequeued.
    """
    if not result.is_rejected and result.retry_after is None:
        alert.unsent.remove(queued)
        alert.last_sent_at, alert.error = now, None
        return None
    if now - queued.queued_at > (
        _MAX_REJECTION_RETRY_SECONDS if result.is_rejected else _MAX_RETRY_SECONDS
    ):
        alert.unsent.remove(queued)
        alert.error = f"A message was given up. {result.message}"
        if queued.message.type == "alert.firing":
            # The incident was never delivered, so the next check reports it if it is still firing.
            for key in queued.condition_keys:
                alert.reported.pop(key, None)
        return None
    alert.error = result.message
    queued.setbacks += 1
    backoff_seconds = min(2.0 ** min(queued.setbacks, 20), _MAX_BACKOFF_SECONDS) * random.uniform(
        0.5, 1
    )
    return now + max(backoff_seconds, min(result.retry_after or 0, _MAX_REJECTION_RETRY_SECONDS))
