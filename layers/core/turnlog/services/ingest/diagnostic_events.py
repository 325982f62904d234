"""Diagnostic events for telemetry that did not become a turn: counts and ids, but no text.

Each process buffers events and flushes about once a minute, which bounds the writes. The buffer is
lost when the process stops, so each count is a lower bound.
"""

import math
import random
import threading
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal
from weakref import WeakKeyDictionary

from msgspec import Struct

from turnlog.errors import Unavailable
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store.records import TurnManifest
from turnlog.services.turn_store.writer import IncomingSpan
from turnlog.storage.store import Store, Transaction, unpack
from turnlog.traces.otlp.from_json import WRONG_TYPE
from turnlog.traces.otlp.protobuf import RejectionCounts

# A `trace` has its root span and a `fragment` does not. `waiting` log records have no span.
EventKind = Literal[
    "trace",
    "fragment",
    "waiting",
    "spans",
    "log_records",
    "requests",
    "scores",
    "events",
    "media_files",
]

EVENT_TTL_SECONDS = 86_400
_FLUSH_INTERVAL_SECONDS = 60
_MAX_EARLY_FLUSHES = 10  # per interval, for new subjects
_MAX_SUBJECTS_PER_KIND = 30
_MAX_NAMES_PER_SENDER = 8
_MAX_EXAMPLES = 3
_MAX_TEXT_LENGTH = 160


class EventSubject(Struct, array_like=True, frozen=True, gc=False):
    kind: EventKind
    sender: str  # the service name; for a rejection, the key id
    detail: str = ""  # the instrumentation scope; for a rejection, the reason
    name_hash: int = 0  # of the root span's name, which may contain user text


class DiagnosticEvent(Struct, array_like=True, gc=False):
    subject: EventSubject
    count: int
    first_seen: float
    last_seen: float
    example_trace_ids: list[bytes] = []  # the latest trace ids


EventsBySubject = dict[EventSubject, DiagnosticEvent]


@dataclass
class _EventBuffer:
    events: EventsBySubject = field(default_factory=dict)
    flushed_subjects: set[EventSubject] = field(default_factory=set)
    flush_at: float = 0
    early_flushes_left: int = 0


_buffers: WeakKeyDictionary[Store, dict[str, _EventBuffer]] = WeakKeyDictionary()
_lock = threading.Lock()


def is_unlisted(manifest: TurnManifest) -> bool:
    is_turn = manifest.row_location and storage_keys.is_row(manifest.row_location.sort_key)
    return not (is_turn or manifest.is_deleted or manifest.session.index)


def build_trace_event(
    incoming: Sequence[IncomingSpan], now: float, *, is_new: bool
) -> DiagnosticEvent | None:
    """Return the event for `incoming` spans whose trace has no agent activity, if any."""
    root = next((item for item in incoming if not item[0].parent_id and item[0].end_ns), None)
    if not (root or is_new):
        return None
    span, step = root or incoming[0]
    subject = EventSubject(
        "trace" if root else "fragment",
        (step.agent_id or "")[:_MAX_TEXT_LENGTH],
        span.origin.scope_name[:_MAX_TEXT_LENGTH],
        zlib.crc32(step.name.encode()) if root else 0,
    )
    return DiagnosticEvent(subject, 1, now, now, [span.trace_id])


def build_pending_logs_event(context: Context, trace_id: bytes, now: float) -> DiagnosticEvent:
    return DiagnosticEvent(
        EventSubject("waiting", context.caller.actor[:_MAX_TEXT_LENGTH]), 1, now, now, [trace_id]
    )


def record_rejections(context: Context, kind: EventKind, rejections: RejectionCounts) -> None:
    now, sender, events = context.store.now(), context.caller.actor[:_MAX_TEXT_LENGTH], []
    for reason, count in (+rejections).items():
        # Drop the text after `WRONG_TYPE`, which quotes the value.
        safe_reason = "".join(reason.partition(WRONG_TYPE)[:2])[:_MAX_TEXT_LENGTH]
        events.append(DiagnosticEvent(EventSubject(kind, sender, safe_reason), count, now, now))
    record_events(context, events)


def record_events(context: Context, events: Sequence[DiagnosticEvent]) -> None:
    if not events:
        return
    now = context.store.now()
    with _lock:
        buffer = _buffers.setdefault(context.store, {}).setdefault(context.tenant, _EventBuffer())
        _merge_events(buffer.events, events, now)
        if now >= buffer.flush_at:
            buffer.flush_at, buffer.early_flushes_left, buffer.flushed_subjects = (
                now + _FLUSH_INTERVAL_SECONDS,
                _MAX_EARLY_FLUSHES,
                set(),
            )
        elif buffer.early_flushes_left and not buffer.events.keys() <= buffer.flushed_subjects:
            buffer.early_flushes_left -= 1
        else:
            return
        flushed, buffer.events = buffer.events, {}
        buffer.flushed_subjects |= flushed.keys()
    shard = str(random.randrange(context.store.table.shards))
    key = storage_keys.get_diagnostic_events_range(context.tenant).partition, shard

    def merge_into_shard(txn: Transaction) -> None:
        existing = {event.subject: event for event in txn.get(key, list[DiagnosticEvent]) or ()}
        _merge_events(existing, flushed.values(), now)
        txn.put(key, list(existing.values()), math.ceil(now + EVENT_TTL_SECONDS))

    with suppress(Unavailable):  # the spans are stored, so the request must not fail
        context.store.transact(merge_into_shard)


def list_recent_events(context: Context) -> list[DiagnosticEvent]:
    """Return the stored events and the events buffered in this process, newest first."""
    events: EventsBySubject = {}
    now = context.store.now()
    for _, data in context.store.iter_range(
        storage_keys.get_diagnostic_events_range(context.tenant)
    ):
        _merge_events(events, unpack(data, list[DiagnosticEvent]), now)
    with _lock:
        if buffer := _buffers.get(context.store, {}).get(context.tenant):
            _merge_events(events, buffer.events.values(), now)
    return sorted(events.values(), key=lambda event: -event.last_seen)


def _merge_events(existing: EventsBySubject, events: Iterable[DiagnosticEvent], now: float) -> None:
    for subject in [
        s for s, event in existing.items() if event.last_seen < now - EVENT_TTL_SECONDS
    ]:
        del existing[subject]
    for new in events:
        if new.last_seen < now - EVENT_TTL_SECONDS:
            continue
        subject = (
            new.subject if new.subject in existing else _allocate_subject(existing, new.subject)
        )
        old = existing.get(subject) or DiagnosticEvent(subject, 0, new.first_seen, 0)
        earlier, later = (old, new) if old.last_seen <= new.last_seen else (new, old)
        existing[subject] = DiagnosticEvent(
            subject,
            old.count + new.count,
            min(old.first_seen, new.first_seen),
            later.last_seen,
            list(dict.fromkeys(earlier.example_trace_ids + later.example_trace_ids))[
                -_MAX_EXAMPLES:
            ],
        )


def _allocate_subject(existing: EventsBySubject, subject: EventSubject) -> EventSubject:
    """Return the key for a new `subject`, evicting the oldest subject if `existing` is full.

    High-cardinality span names share one subject, so that they do not evict other subjects.
    """
    same_kind = [candidate for candidate in existing if candidate.kind == subject.kind]
    if (
        sum((p.sender, p.detail) == (subject.sender, subject.detail) for p in same_kind)
        >= _MAX_NAMES_PER_SENDER
    ):
        subject = EventSubject(subject.kind, subject.sender, subject.detail)
    if subject not in existing and len(same_kind) >= _MAX_SUBJECTS_PER_KIND:
        del existing[min(same_kind, key=lambda candidate: existing[candidate].last_seen)]
    return subject
