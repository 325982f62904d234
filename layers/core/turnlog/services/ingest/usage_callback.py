"""The usage callback, which reports a turn's billed cost.

An event whose turn has not arrived is stored as pending on each trace that its turn id could
identify, and `TurnWriter` applies it on arrival. Until then, it is listed and can be corrected.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, islice
from typing import Any

from msgspec import Struct

from turnlog import ids
from turnlog.errors import NotFound
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.pagination import PageRequest, create_sort_key_codec
from turnlog.services.turn_store.conversation_ids import (
    find_moved_conversation_id,
    qualify_conversation_id,
)
from turnlog.services.turn_store.conversation_reader import build_not_found_error
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.services.turn_store.records import Conversation, PendingUsageEvent, TurnManifest
from turnlog.services.turn_store.writer import TurnWriter
from turnlog.storage.store import Transaction, unpack
from turnlog.storage.table import MAX_SORT_KEY, Entry
from turnlog.traces.json_values import format_iso_time

_MAX_EVENTS_PER_COMMIT = 50
_MAX_EVENTS_PER_REQUEST = 2000


class UsageRecord(Struct, array_like=True, frozen=True):
    event_id: str
    conversation_id: str
    turn_id: str
    cents: float


class _UnmatchedEventRecord(Struct, array_like=True):
    """The stored record of an event that matched no turn on arrival."""

    usage: UsageRecord
    received_ns: int
    trace_ids: list[bytes]
    expires_at: int


# An applied event is stored as `True`.
_EventRecord: Any = _UnmatchedEventRecord | bool


class Settlement(Struct):
    event_id: str
    duplicate: bool  # the event was already received, and this call changed nothing
    matched: bool  # the event was applied to a turn


class UnmatchedEvent(Struct):
    event_id: str
    conversation_id: str
    turn_id: str
    cost_cents: float
    received_at: str


class UnmatchedPage(Struct):
    events: list[UnmatchedEvent]
    next_cursor: str | None


def apply_usage_event(context: Context, agent_id: str, usage: UsageRecord) -> Settlement:
    key = storage_keys.get_usage_event_key(context.tenant, agent_id, usage.event_id)
    conversation_id = (
        find_moved_conversation_id(context, usage.conversation_id) or usage.conversation_id
    )
    pending = PendingUsageEvent(
        _build_event_key(agent_id, usage.event_id), agent_id, conversation_id, usage.cents
    )

    def write_event(txn: Transaction) -> Settlement:
        writer, existing = TurnWriter(context, txn), txn.get(key, _EventRecord)
        if existing is True:
            return Settlement(usage.event_id, duplicate=True, matched=True)
        previous_targets = _open_turns(writer, existing.trace_ids if existing else [])
        if any(_is_event_applied(turn.manifest, pending.event_key) for turn in previous_targets):
            return Settlement(usage.event_id, duplicate=True, matched=True)
        targets = _find_target_turns(context, txn, writer, agent_id, conversation_id, usage.turn_id)
        if existing and existing.usage == usage:
            return Settlement(usage.event_id, duplicate=True, matched=False)
        for turn in {turn.trace_id: turn for turn in (*previous_targets, *targets)}.values():
            if not turn.manifest.is_deleted:
                others = [
                    other
                    for other in turn.manifest.billing.pending_events
                    if other.event_key != pending.event_key
                ]
                writer.set_pending_usage(turn, [*others, pending] if turn in targets else others)
        writer.flush()
        expires_at = min(turn.manifest.expires_at for turn in targets)
        if matched := any(_is_event_applied(turn.manifest, pending.event_key) for turn in targets):
            txn.put(key, True, expires_at)
        else:
            received_ns, id_hash = int(txn.now * 1e9), storage_keys.hash_text(usage.event_id)
            index = context.store.build_index_key(
                storage_keys.get_unmatched_usage_index(context.tenant, agent_id),
                storage_keys.encode_sortable_int(received_ns) + id_hash,
                id_hash,
            )
            event = _UnmatchedEventRecord(
                usage, received_ns, [t.trace_id for t in targets], expires_at
            )
            txn.put(key, event, expires_at, index)
        return Settlement(usage.event_id, duplicate=False, matched=matched)

    return context.store.transact(write_event)


def _find_target_turns(
    context: Context,
    txn: Transaction,
    writer: TurnWriter,
    agent_id: str,
    conversation_id: str,
    turn_id: str,
) -> list[StoredTurn]:
    """Return the turn `turn_id` or, if it has not arrived, the turn of each candidate trace id."""
    scoped_id = qualify_conversation_id(conversation_id, agent_id)
    turns = _open_turns(
        writer,
        [
            t
            for candidate_id in (conversation_id, scoped_id)
            for t in ids.get_candidate_trace_ids(candidate_id, turn_id)
        ],
    )
    conversation = txn.get(
        storage_keys.get_conversation_key(context.tenant, conversation_id), Conversation
    )
    is_other_agents = conversation and conversation.exists and conversation.agent_id != agent_id
    candidate_ids = [scoped_id] if is_other_agents else [scoped_id, conversation_id]
    turns_by_conversation = {
        turn.manifest.row_location.conversation_id: turn
        for turn in turns
        if turn.manifest.row_location
    }
    if target := next(
        (
            turns_by_conversation[candidate_id]
            for candidate_id in candidate_ids
            if candidate_id in turns_by_conversation
        ),
        None,
    ):
        return [target]
    if conversation_id in turns_by_conversation:
        raise build_not_found_error()
    if any(turn.manifest.is_deleted for turn in turns):
        raise NotFound("No such turn.")
    return turns


def _open_turns(writer: TurnWriter, trace_ids: list[bytes]) -> list[StoredTurn]:
    writer.prefetch(trace_ids)
    return [writer.open_turn(trace_id) for trace_id in dict.fromkeys(trace_ids)]


def _build_event_key(agent_id: str, event_id: str) -> str:
    """Return a tenant-wide key. `event_id` is unique only within `agent_id`."""
    return ids.derive_id(12, agent_id, event_id).hex()


def _is_event_applied(manifest: TurnManifest, event_key: str) -> bool:
    """Return True if `event_key`, which was added to `manifest`, is no longer pending."""
    return not manifest.is_deleted and all(
        pending.event_key != event_key for pending in manifest.billing.pending_events
    )


def list_unmatched(context: Context, agent_id: str, page: PageRequest) -> UnmatchedPage:
    """Return a page of the unmatched usage events of `agent_id`, newest first.

    The scan is bounded, so a page can have fewer than `page.limit` events.
    """
    cursors = create_sort_key_codec("unmatched-usage", agent_id)
    index = storage_keys.get_unmatched_usage_index(context.tenant, agent_id)
    entries = context.store.iter_index(
        index, page.limit + 1, before=cursors.decode(page) or MAX_SORT_KEY
    )
    last_sort_key = ""

    def iter_unmatched() -> Iterator[tuple[str, UnmatchedEvent]]:
        nonlocal last_sort_key
        limited_entries = islice(entries, _MAX_EVENTS_PER_REQUEST)
        for batch in batched(limited_entries, _MAX_EVENTS_PER_COMMIT, strict=False):
            last_sort_key = batch[-1][0]
            yield from context.store.transact(partial(_filter_unmatched, context, agent_id, batch))

    events, cursor = cursors.paginate(page, iter_unmatched())
    if cursor is None and next(entries, None):
        cursor = cursors.encode(last_sort_key)
    return UnmatchedPage(events, cursor)


def _filter_unmatched(
    context: Context, agent_id: str, entries: Sequence[Entry], txn: Transaction
) -> list[tuple[str, UnmatchedEvent]]:
    """Return the `entries` that are still unmatched, and remove applied events from the index.

    Ingest applies an event without updating its record.
    """
    tenant = context.tenant
    events_by_sort_key = {
        sort_key: unpack(data, _UnmatchedEventRecord) for sort_key, data in entries
    }
    get_event_key = partial(storage_keys.get_usage_event_key, tenant, agent_id)
    txn.prefetch(
        {get_event_key(event.usage.event_id) for event in events_by_sort_key.values()}
        | {
            storage_keys.get_manifest_key(tenant, t)
            for event in events_by_sort_key.values()
            for t in event.trace_ids
        }
    )
    unmatched_events = []
    for sort_key, event in events_by_sort_key.items():
        usage, key = event.usage, get_event_key(event.usage.event_id)
        if txn.get(key, _EventRecord) != event:
            continue  # the event was corrected, and DynamoDB's index entry is stale
        manifests = [
            txn.get(storage_keys.get_manifest_key(tenant, t), TurnManifest) for t in event.trace_ids
        ]
        if any(
            manifest and _is_event_applied(manifest, _build_event_key(agent_id, usage.event_id))
            for manifest in manifests
        ):
            txn.put(key, True, event.expires_at)
        elif all(manifest and not manifest.is_deleted for manifest in manifests):
            event_fields = usage.event_id, usage.conversation_id, usage.turn_id, usage.cents
            unmatched_events.append(
                (sort_key, UnmatchedEvent(*event_fields, format_iso_time(event.received_ns)))
            )
    return unmatched_events
