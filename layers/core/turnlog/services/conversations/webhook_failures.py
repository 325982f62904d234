"""The error of a fork's latest webhook request, stored so that it survives a page reload."""

from msgspec import Struct

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store.reader import load_turns
from turnlog.storage.store import Transaction


class WebhookFailure(Struct):
    trace_id: bytes
    message: str


def set_webhook_failure(
    context: Context, txn: Transaction, fork_id: str, failure: WebhookFailure | None
) -> None:
    """Store `failure` for `fork_id`, or delete the stored failure if `failure` is None."""
    key = storage_keys.get_webhook_failure_key(context.tenant, fork_id)
    if failure:
        txn.put(key, failure, context.get_retention_expiry())
    else:
        txn.delete(key)


def get_webhook_error(context: Context, fork_id: str) -> str | None:
    """Return the stored error message of `fork_id`, or None if it is absent or its turn ended."""
    key = storage_keys.get_webhook_failure_key(context.tenant, fork_id)
    if (failure := context.store.get(key, WebhookFailure)) is None:
        return None
    has_ended = any(turn.manifest.has_ended for turn in load_turns(context, [failure.trace_id]))
    return None if has_ended else failure.message
