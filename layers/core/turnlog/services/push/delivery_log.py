"""Reads deliveries, each with a link to its turn or conversation."""

from itertools import islice

from msgspec import Struct

from turnlog.errors import NotFound
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.pagination import PageRequest, create_sort_key_codec
from turnlog.services.push.records import Delivery, DeliveryStatus, StoredDelivery
from turnlog.services.turn_store.reader import load_turns
from turnlog.services.turn_store.records import Conversation, StoredRow
from turnlog.storage.store import unpack
from turnlog.storage.table import MAX_SORT_KEY


class DeliveryPage(Struct):
    deliveries: list[Delivery]
    next_cursor: str | None


def get_delivery(context: Context, delivery_id: str) -> Delivery:
    key = storage_keys.get_delivery_key(context.tenant, delivery_id)
    if stored := context.store.get(key, StoredDelivery):
        return _resolve_links(context, [stored])[0]
    raise NotFound("No such delivery.")


def list_deliveries(
    context: Context, page: PageRequest, status: DeliveryStatus | None, destination: str | None
) -> DeliveryPage:
    """Return a page of deliveries, filtered by `status` and `destination`.

    The scan is bounded, so a filtered page can have fewer than `page.limit` items and still have a
    next cursor.
    """
    cursors = create_sort_key_codec("deliveries", *filter(None, (status, destination)))
    index, max_scanned = (
        storage_keys.get_deliveries_index(context.tenant),
        context.store.table.search_budget,
    )
    entries = context.store.iter_index(
        index, page.limit + 1, before=cursors.decode(page) or MAX_SORT_KEY
    )
    records: list[StoredDelivery] = []
    last_sort_key = ""
    for last_sort_key, data in islice(entries, max_scanned):  # noqa: B007
        stored = unpack(data, StoredDelivery)
        delivery = stored.delivery
        if status in (None, delivery.status) and destination in (None, delivery.destination):
            records.append(stored)
            if len(records) == page.limit:
                break
    next_cursor = cursors.encode(last_sort_key) if next(entries, None) else None
    return DeliveryPage(_resolve_links(context, records), next_cursor)


def _resolve_links(context: Context, records: list[StoredDelivery]) -> list[Delivery]:
    store, tenant = context.store, context.tenant
    trace_ids = {
        s.delivery.id: storage_keys.parse_trace_id(s.sent.sort) for s in records if s.only_turn
    }
    # Use the manifest's location: a late span may have moved the turn to another conversation.
    row_keys = {
        turn.trace_id: (
            storage_keys.get_conversation_partition(tenant, location.conversation_id),
            location.sort_key,
        )
        for turn in load_turns(context, list(trace_ids.values()))
        if (location := turn.manifest.row_location) and storage_keys.is_row(location.sort_key)
    }
    rows = store.get_many(list(row_keys.values()), StoredRow)
    deliveries = [stored.delivery for stored in records]
    for delivery in deliveries:
        if (key := row_keys.get(trace_ids.get(delivery.id, b""))) and (row := rows.get(key)):
            delivery.conversation_id, delivery.turn_id = row.values.conversation_id, row.values.id
    keys = [
        storage_keys.get_conversation_key(tenant, delivery.conversation_id)
        for delivery in deliveries
    ]
    conversations = store.get_many(keys, Conversation)
    for delivery, key in zip(deliveries, keys, strict=True):
        if (conversation := conversations.get(key)) and conversation.exists:
            delivery.agent_id = conversation.agent_id
    return deliveries
