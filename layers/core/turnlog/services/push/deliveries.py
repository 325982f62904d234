"""Push deliveries, which are stored before they are acknowledged and resume from a checkpoint."""

import random
import secrets
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from turnlog.errors import InvalidInputError, NotFound
from turnlog.services.common import audit_log, jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.push.backlog import get_concurrency_key
from turnlog.services.push.batch_sender import PREPARATION_FAILED_MESSAGE, BatchSender
from turnlog.services.push.batches import Position
from turnlog.services.push.destinations import find_destination, load_destinations
from turnlog.services.push.records import Delivery, Destination, StoredDelivery
from turnlog.services.push.types.base import SendResult
from turnlog.services.push.types.registry import DESTINATION_TYPES
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.turn_store.conversation_reader import ConversationReader, find_conversation
from turnlog.services.turn_store.details import walk_turns
from turnlog.services.turn_store.reader import StoredTurn, load_turns
from turnlog.storage.store import Transaction, pack
from turnlog.storage.table import Key
from turnlog.traces.json_values import format_iso_time

_RETENTION_SECONDS = 7 * 86_400
_RETRY_WINDOW_SECONDS = 86_400
_MAX_BACKOFF_SECONDS = 600
_RUN_TIMEOUT_SECONDS = 40
_MAX_FAILED_RUNS = 5
_ALERTS_ONLY_MESSAGE = "it receives only alerts, not turns."
_DELETED_MESSAGE = "It was deleted, or has expired."


class _DestinationPause(Struct):
    """Suspends requests to a failing destination, so its backlog does not delay others."""

    until: float
    reason: str | None


def push_conversation(
    context: Context, agent_id: str, conversation_id: str, destination_name: str | None
) -> Delivery:
    conversation_id = find_conversation(context, conversation_id, agent_id).id
    if destination_name is None:
        names = [
            destination.name
            for destination in load_destinations(context)
            if _can_receive_turns(destination)
        ]
        if len(names) != 1:
            hint = (
                f"name one of {', '.join(names)}"
                if names
                else "none is configured; an owner or admin can add one"
            )
            raise InvalidInputError(f"destination: {hint}.")
        destination_name = names[0]
    if not _can_receive_turns(find_destination(context, destination_name)):
        raise InvalidInputError(f"destination: {_ALERTS_ONLY_MESSAGE}")
    destination = destination_name

    def create_delivery(txn: Transaction) -> Delivery:
        audit_log.record_action(
            context, txn, "trace.push", conversation_id, destination=destination
        )
        stored = _build_delivery(
            f"dlv_{secrets.token_hex(10)}", destination, conversation_id, txn.now
        )
        save_and_schedule(context, txn, stored, txn.now)
        return stored.delivery

    return replace(context.store.transact(create_delivery), agent_id=agent_id)


def _can_receive_turns(destination: Destination) -> bool:
    return DESTINATION_TYPES[destination.type].takes_turns


def _build_delivery(
    delivery_id: str, destination: str, conversation_id: str, now: float
) -> StoredDelivery:
    created_at = format_iso_time(int(now * 1e9))
    delivery = Delivery(delivery_id, "pending", destination, conversation_id, False, created_at)
    return StoredDelivery(delivery, now, Position(), False)


def build_scheduled_delivery(
    context: Context,
    delivery_id: str,
    destination: str,
    turn_positions: list[tuple[StoredTurn, Position]],
) -> StoredDelivery:
    """Return an unsaved scheduled delivery of the turns and span ranges in `turn_positions`."""
    first_turn, start = turn_positions[0]
    assert first_turn.manifest.row_location
    stored = _build_delivery(
        delivery_id,
        destination,
        first_turn.manifest.row_location.conversation_id,
        context.store.now(),
    )
    stored.sent, stored.turns = start, [position for _, position in turn_positions]
    stored.only_turn = stored.delivery.scheduled = True
    stored.delivery.turn_count = len(turn_positions)
    return stored


def save_and_schedule(
    context: Context, txn: Transaction, stored: StoredDelivery, next_attempt_at: float | None
) -> None:
    """Save the delivery `stored`, and schedule its job at `next_attempt_at` unless that is None.

    The delivery must not already have a job.
    """
    _put_delivery(context, txn, stored)
    if next_attempt_at is not None:
        job = Job(
            context.tenant,
            "deliver",
            f"{get_concurrency_key(stored.delivery.destination)}/{stored.delivery.id}",
        )
        if next_attempt_at > txn.now:
            jobs.schedule(txn, job, next_attempt_at)
        else:
            jobs.start(context, txn, job)


def retry_delivery(context: Context, delivery_id: str) -> None:
    """Restart the delivery `delivery_id` if its status is `failed`. The call is idempotent."""

    def reset_delivery(txn: Transaction) -> None:
        stored = txn.get(storage_keys.get_delivery_key(context.tenant, delivery_id), StoredDelivery)
        if stored is None:
            raise NotFound("No such delivery.")
        delivery = stored.delivery
        if delivery.status != "failed":
            return
        find_destination(context, delivery.destination)
        if stored.rejection:  # the rejected spans are not identified, so resend all
            stored.sent = stored.sent if stored.only_turn else Position()
            stored.turns = [replace(turn, spans=0) for turn in stored.turns]
            delivery.turns_sent = delivery.spans_sent = delivery.spans_rejected = 0
        stored.retried_at, stored.setbacks, stored.rejection = txn.now, 0, None
        delivery.status, delivery.error, delivery.finished_at = "pending", None, None
        stored.refused, stored.refusal = set(), None
        save_and_schedule(context, txn, stored, txn.now)
        txn.delete(_get_failure_key(context, delivery))
        txn.delete(storage_keys.get_destination_pause_key(context.tenant, delivery.destination))
        audit_log.record_action(
            context, txn, "delivery.retry", delivery_id, destination=delivery.destination
        )

    context.store.transact(reset_delivery)


def run_delivery(context: Context, subject: str, attempts: int) -> float | None:
    store = context.store
    key = storage_keys.get_delivery_key(context.tenant, subject.partition("/")[2])
    stored = store.get(key, StoredDelivery)
    if stored is None or stored.delivery.status != "pending":
        return None
    packed_before = pack(stored)
    destination = store.get(
        storage_keys.get_destination_key(context.tenant, stored.delivery.destination), Destination
    )
    if (
        attempts >= _MAX_FAILED_RUNS
        and store.now() - stored.retry_window_start > _RETRY_WINDOW_SECONDS
    ):
        next_attempt_at = _finish_delivery(context, stored, PREPARATION_FAILED_MESSAGE)
    elif destination is None:
        next_attempt_at = _finish_delivery(
            context, stored, f"No such destination. {_DELETED_MESSAGE}"
        )
    else:
        next_attempt_at = attempt_delivery(
            context, stored, destination, _iter_unsent_turns(context, stored)
        )
    if pack(stored) != packed_before:
        store.transact(lambda txn: _put_delivery(context, txn, stored))
    return next_attempt_at


def _iter_unsent_turns(context: Context, stored: StoredDelivery) -> Iterator[StoredTurn]:
    """Load the unsent turns lazily, so that a paused destination causes no reads."""
    sort_keys = (stored.turns[index].sort for index in stored.get_unsent_indexes())
    yield from load_turns(context, list(map(storage_keys.parse_trace_id, sort_keys)))


def attempt_delivery(
    context: Context, stored: StoredDelivery, destination: Destination, turns: Iterable[StoredTurn]
) -> float | None:
    """Send `stored` to `destination`. Return the next attempt time, or None if it has finished.

    The caller must save `stored`.
    """
    if not _can_receive_turns(destination):
        return _finish_delivery(
            context, stored, f"The destination has changed type: {_ALERTS_ONLY_MESSAGE}"
        )
    deadline = context.store.now() + _RUN_TIMEOUT_SECONDS
    if not stored.only_turn:
        return _send_conversation(context, stored, destination, deadline)
    pause = context.store.get(
        storage_keys.get_destination_pause_key(context.tenant, destination.name), _DestinationPause
    )
    if pause and pause.until > context.store.now():
        return _defer_delivery(context, stored, pause)
    sender = BatchSender(context, stored, destination, deadline)
    retry_result = sender.send_turns(turns)
    if remaining_indexes := stored.get_unsent_indexes() or sorted(stored.refused):
        stored.sent = stored.turns[remaining_indexes[0]]
    if retry_result:
        return _start_backoff(context, stored, retry_result)
    if stored.get_unsent_indexes():
        return context.store.now()
    if sender.missing_turn_count == len(stored.turns):
        return _finish_delivery(context, stored, f"No such conversation. {_DELETED_MESSAGE}")
    return _finish_delivery(context, stored, stored.refusal or stored.rejection)


def _send_conversation(
    context: Context, stored: StoredDelivery, destination: Destination, deadline: float
) -> float | None:
    delivery, destination_type = stored.delivery, DESTINATION_TYPES[destination.type]
    try:
        reader = ConversationReader.load(context, delivery.conversation_id)
    except NotFound as error:
        return _finish_delivery(context, stored, f"{error} {_DELETED_MESSAGE}")
    after = storage_keys.get_preceding_sort_key(stored.sent.sort)
    turns = walk_turns(
        context, storage_keys.get_rows_range(context.tenant, delivery.conversation_id, after)
    )
    scrubber = load_conversation_scrubber(context, reader.conversation)
    for batch in destination_type.iter_batches(delivery.id, reader, turns, scrubber, stored.sent):
        result = destination_type.send_batch(context, destination, batch)
        if result.is_rejected:
            return _finish_delivery(context, stored, result.message)
        if result.retry_after is not None:
            return _start_backoff(context, stored, result)
        stored.sent, stored.setbacks, delivery.error = batch.end_cursor, 0, None
        delivery.turns_sent += batch.turn_count
        delivery.spans_sent += batch.span_count
        if result.rejected_spans:
            delivery.spans_rejected += result.rejected_spans
            stored.rejection = result.message
        context.store.transact(lambda txn: _put_delivery(context, txn, stored))
        if context.store.now() > deadline:
            return context.store.now()
    return _finish_delivery(context, stored, stored.rejection)


def _start_backoff(context: Context, stored: StoredDelivery, result: SendResult) -> float | None:
    stored.setbacks += 1
    backoff_seconds = min(
        2.0 ** min(stored.setbacks - 1, 20), _MAX_BACKOFF_SECONDS
    ) * random.uniform(0.5, 1)
    pause = _DestinationPause(
        context.store.now() + max(backoff_seconds, result.retry_after or 0), result.message
    )
    key = storage_keys.get_destination_pause_key(context.tenant, stored.delivery.destination)
    context.store.transact(lambda txn: txn.put(key, pause, int(pause.until) + 1))
    return _defer_delivery(context, stored, pause)


def _defer_delivery(
    context: Context, stored: StoredDelivery, pause: _DestinationPause
) -> float | None:
    if pause.until - stored.retry_window_start > _RETRY_WINDOW_SECONDS:
        return _finish_delivery(context, stored, f"Retried for 24 hours. {pause.reason}")
    stored.delivery.error = pause.reason
    return pause.until


def _finish_delivery(context: Context, stored: StoredDelivery, error: str | None) -> float | None:
    delivery = stored.delivery
    delivery.status, delivery.error = "failed" if error else "delivered", error
    delivery.finished_at = format_iso_time(int(context.store.now() * 1e9))
    if not error:
        stored.turns = []
    return None


def _get_failure_key(context: Context, delivery: Delivery) -> Key:
    """Return the key of the failure marker of `delivery`.

    Markers allow counting failures without reading the deliveries.
    """
    failures = storage_keys.get_failed_deliveries_range(context.tenant, delivery.destination)
    return failures.partition, delivery.id


def _get_expiry(stored: StoredDelivery) -> int:
    return int(stored.retry_window_start) + _RETENTION_SECONDS


def _put_delivery(context: Context, txn: Transaction, stored: StoredDelivery) -> None:
    delivery_id = stored.delivery.id
    sort_key = storage_keys.encode_sortable_int(int(stored.created_at * 1e6)) + delivery_id
    index = txn.store.build_index_key(
        storage_keys.get_deliveries_index(context.tenant), sort_key, delivery_id
    )
    txn.put(
        storage_keys.get_delivery_key(context.tenant, delivery_id),
        stored,
        _get_expiry(stored),
        index,
    )
    if stored.delivery.status == "failed":
        txn.put(_get_failure_key(context, stored.delivery), True, _get_expiry(stored))
