"""The only write path for turns. Commits the manifest, row and conversation atomically."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby

from msgspec import Raw, Struct
from msgspec.structs import replace

from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.turn_store import chunks
from turnlog.services.turn_store.conversation_ids import qualify_conversation_id
from turnlog.services.turn_store.conversation_writer import ConversationWriter
from turnlog.services.turn_store.reader import (
    StoredTurn,
    decode_batch_summaries,
    encode_msgpack,
    load_chunks,
)
from turnlog.services.turn_store.records import (
    Conversation,
    MaskingState,
    PendingLogBatch,
    PendingUsageEvent,
    SessionIndex,
    SpanBatch,
    SummaryPage,
    TurnManifest,
)
from turnlog.services.turn_store.score_names import TOO_MANY_NAMES, ScoreNameRegistry, is_limited
from turnlog.services.turn_store.totals import compute_turn_totals
from turnlog.storage.store import Transaction, pack
from turnlog.storage.table import Key
from turnlog.traces.analysis.exchanges import SessionContext
from turnlog.traces.analysis.scores import collect_scores
from turnlog.traces.analysis.span_summary import (
    RULES_VERSION,
    SpanSummary,
    drop_repeated_labels,
    summarise_span,
)
from turnlog.traces.analysis.turn_summary import TurnSummary, is_turn_opener
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.otlp import protobuf
from turnlog.traces.otlp.protobuf import RejectionCounts
from turnlog.traces.otlp.span import Span
from turnlog.traces.pricing import costs

MAX_STEPS = 10_000
MAX_SCORES = 1000
MAX_WRITES_PER_TURN = 11  # manifest, old and new row, two conversations, two agents, four jobs

_MAX_INLINE_SUMMARY_BYTES = 16 * 1024
_EXTRA_ROOT_COUNT = 10
_SWEEP_DELAY_SECONDS = 5
_SHORT_TTL_SECONDS = 86_400  # for traces without agent activity, and logs without a span
_MAX_FINGERPRINTS = 500
_MAX_PENDING_LOG_BATCHES = 1000
TOO_MANY_STEPS = f"a turn holds at most {MAX_STEPS:,} steps"
_TOO_MANY_SCORES = f"a turn holds at most {MAX_SCORES:,} scores, half of them from agent keys"
# Counts score events. Their spans are stored, so it is a warning, not a rejection.
UNINDEXED_SCORE_EVENT = f"a score event is stored but not searchable, because {TOO_MANY_NAMES}"
_CONVERSATION_DELETED = "the conversation was deleted"

IncomingSpan = tuple[Span, SpanSummary]


def attach_summaries(spans: Iterable[Span]) -> list[IncomingSpan]:
    return [(span, summarise_span(SpanReader(span))) for span in spans]


class _TurnChange(Struct, gc=False):
    turn: StoredTurn
    summary: TurnSummary | None  # None if the row update is deferred
    added_span_count: int
    immutable_items: list[tuple[Key, bytes]]


class TurnWriter:
    """Collects a transaction's changes to turns. `flush` adds them to the transaction."""

    def __init__(self, context: Context, txn: Transaction, *, schedules_push: bool = False) -> None:
        self._context, self._txn, self._schedules_push = context, txn, schedules_push
        self._expires_at = context.get_retention_expiry()
        self._short_expiry = min(self._expires_at, math.ceil(txn.now + _SHORT_TTL_SECONDS))
        self._changes: list[_TurnChange] = []
        self._dirty_manifests: dict[bytes, TurnManifest] = {}
        self._merges: list[tuple[StoredTurn, bytes]] = []
        # One turn's writes are reserved for the manifest with the session index.
        self.max_turns_per_commit = context.store.table.commit_limit // MAX_WRITES_PER_TURN - 1
        self.rejections = RejectionCounts()
        self._score_names = ScoreNameRegistry(txn, context.tenant)
        self._score_rejections: dict[tuple[bytes, bytes], str] = {}  # by trace id and span id
        self._deleted_trace_ids: set[bytes] = set()

    def prefetch(self, trace_ids: Iterable[bytes]) -> None:
        self._txn.prefetch(
            [
                storage_keys.get_manifest_key(self._context.tenant, trace_id)
                for trace_id in trace_ids
            ]
        )

    def open_turn(self, trace_id: bytes) -> StoredTurn:
        """Return the stored turn for `trace_id`, or an empty one."""
        manifest = self._txn.get(
            storage_keys.get_manifest_key(self._context.tenant, trace_id), TurnManifest
        )
        manifest = manifest or TurnManifest(self._expires_at, self._txn.now, RULES_VERSION)
        return StoredTurn(self._context, trace_id, manifest)

    def add_posted_turn(
        self,
        turn: StoredTurn,
        incoming: Sequence[IncomingSpan],
        conversation_id: str,
        *,
        settled_cents: float | None,
        is_complete: bool,
        is_exported: bool,
        is_truncated: bool,
    ) -> None:
        """Store a turn that was posted as JSON. If `is_complete`, no more spans are expected."""
        manifest = turn.manifest
        manifest.pinned_conversation_id = conversation_id
        is_billed = any(
            conversation_id
            in (
                usage.conversation_id,
                qualify_conversation_id(usage.conversation_id, usage.agent_id),
            )
            for usage in manifest.billing.pending_events
        )
        if manifest.billing.settled_cents is None and not is_billed:
            manifest.billing.settled_cents = settled_cents
        # An export may include the extra root spans, in any order.
        self.append_spans(turn, incoming, MAX_STEPS + _EXTRA_ROOT_COUNT * is_exported)
        manifest.is_truncated |= is_truncated
        manifest.is_complete = is_complete

    def add_billed_cost(self, turn: StoredTurn, cents: float) -> None:
        """Add `cents` to the billed cost of `turn`."""
        turn.manifest.billing.settled_cents = costs.round_cents(
            (turn.manifest.billing.settled_cents or 0) + cents
        )
        self.recompute_row(turn)

    def set_pending_usage(self, turn: StoredTurn, events: list[PendingUsageEvent]) -> None:
        """Replace the pending usage events of `turn` with `events`.

        `flush` applies matching events.
        """
        turn.manifest.billing.pending_events = events
        self.recompute_row(turn)

    def set_placeholder_turn(self, turn: StoredTurn, fork: Conversation, text: str | None) -> None:
        """List the what-if `turn` in `fork` before its spans arrive. `text=None` unlists it."""
        turn.manifest.pinned_conversation_id = fork.id
        turn.manifest.what_if.request = (
            None if text is None else (text, fork.agent_id, int(self._txn.now * 1e9))
        )
        self.recompute_row(turn)

    def recompute_row(self, turn: StoredTurn) -> None:
        """Recompute the row of `turn` under the current `RULES_VERSION`."""
        summary = self._summarize_turn(turn, self._load_current_summaries(turn))
        self._changes.append(_TurnChange(turn, summary, 0, self._spill_batches(turn)))

    def rewrite_spans(
        self, turn: StoredTurn, transform: Callable[[Sequence[Span]], Sequence[Span]]
    ) -> TurnManifest:
        """Replace each batch's spans with the result of `transform`, and return the new manifest.

        The caller deletes `masking.obsolete_keys` after the commit; they may exceed its write
        limit.
        """
        old, tenant = turn.manifest, self._context.tenant
        if not old.span_count or old.rules_version != RULES_VERSION:
            return old  # deleted, or waiting for the backfill
        masking = MaskingState(set(old.masking.fingerprints), old.masking.rewrite_count + 1)
        manifest = replace(old, recent_batches=[], page_ids=[], span_count=0, masking=masking)
        rewritten, immutable_items = StoredTurn(self._context, turn.trace_id, manifest), []
        for batch in turn.load_batches():
            spans = [
                replace(s, trusted=batch.is_trusted)
                for s in turn.load_batch_spans([batch]).iter_full_spans()
            ]
            immutable_items.append(self._add_batch(rewritten, attach_summaries(transform(spans))))
        if turn.has_lost_spans:
            return old  # their placeholders must not be stored as spans
        summary = self._summarize_turn(rewritten, rewritten.load_span_summaries())
        immutable_items += self._spill_batches(rewritten)
        manifest.masking.obsolete_keys = sorted(
            {*old.masking.obsolete_keys, *turn.get_data_keys()} - dict(immutable_items).keys()
        )
        self._txn.delete(storage_keys.get_turn_scan_key(tenant, turn.trace_id))
        self._changes.append(_TurnChange(rewritten, summary, 0, immutable_items))
        return manifest

    def add_pending_logs(self, turn: StoredTurn, carrier_spans: list[Span]) -> None:
        """Store the log records in `carrier_spans` until their spans arrive or they expire."""
        manifest, now = turn.manifest, self._txn.now
        if manifest.is_deleted:
            self.reject_spans(turn, sum(len(carrier_span.events) for carrier_span in carrier_spans))
            return
        packed, expires_at = pack(protobuf.encode_request(carrier_spans)), self._short_expiry
        batch = PendingLogBatch(
            _hash_content(packed), [span.id for span in carrier_spans], expires_at
        )
        unexpired = [
            existing
            for existing in manifest.pending_logs
            if existing.expires_at > now and existing.id != batch.id
        ]
        manifest.pending_logs = [*unexpired[-_MAX_PENDING_LOG_BATCHES:], batch]
        key = storage_keys.get_pending_logs_key(self._context.tenant, turn.trace_id, batch.id)
        self._txn.put_immutable(key, packed, min(expires_at, manifest.expires_at))
        if manifest.is_empty:
            manifest.is_short_lived, manifest.expires_at = True, expires_at
        self._dirty_manifests[turn.trace_id] = manifest

    def reassign_spans(
        self,
        turn: StoredTurn,
        added: list[IncomingSpan],
        removed: set[bytes],
        session_context: SessionContext | None,
    ) -> None:
        """Move the session's `added` spans into `turn`, and the `removed` spans out of it."""
        manifest, summaries_by_id = turn.manifest, self._load_current_summaries(turn)
        for span_id in removed:
            if summaries_by_id.pop(span_id).is_score:
                manifest.score_count -= 1
            else:
                manifest.step_count -= 1
        self._filter_score_names(turn, [item for item in added if not item[1].is_score])
        # A span that moves from another turn must not be rejected by the step limit.
        accepted = self._select_new_spans(
            manifest, summaries_by_id, added, MAX_STEPS + len(added) * (not manifest.is_truncated)
        )
        manifest.is_truncated |= manifest.step_count > MAX_STEPS
        manifest.session.moved_span_ids = (manifest.session.moved_span_ids | removed) - {
            step.id for _, step in accepted
        }
        manifest.session.context, manifest.session.merged_into, manifest.updated_at = (
            session_context,
            None,
            self._txn.now,
        )
        summary = self._summarize_turn(turn, summaries_by_id)
        runs = groupby(accepted, key=lambda item: item[0].trusted)
        immutable_items = [
            self._add_batch(turn, list(run)) for _, run in runs
        ] + self._spill_batches(turn)
        self._changes.append(_TurnChange(turn, summary, len(accepted), immutable_items))

    def merge_turn(self, turn: StoredTurn, target_trace_id: bytes) -> None:
        """Redirect `turn` to `target_trace_id`.

        All spans of `turn` must already have been moved.
        """
        self._merges.append((turn, target_trace_id))

    def set_session_index(self, first_turn: StoredTurn, session: SessionIndex | None) -> None:
        first_turn.manifest.session.index = session
        self._dirty_manifests[first_turn.trace_id] = first_turn.manifest

    def reject_spans(self, turn: StoredTurn, span_count: int) -> None:
        """Count `span_count` spans as rejected because `turn` is deleted or at its step limit."""
        self.rejections[_CONVERSATION_DELETED if turn.manifest.is_deleted else TOO_MANY_STEPS] += (
            span_count
        )

    def get_score_rejection(self, span: Span) -> str | None:
        """Return the rejection reason of the score `span`, or None if it was stored.

        Call this after `flush`.
        """
        if span.trace_id in self._deleted_trace_ids:
            return _CONVERSATION_DELETED
        return self._score_rejections.get((span.trace_id, span.id))

    def _reject_score(self, span: Span, reason: str) -> None:
        self.rejections[reason] += 1
        self._score_rejections[span.trace_id, span.id] = reason

    def _filter_score_names(
        self, turn: StoredTurn, incoming: Sequence[IncomingSpan], agent_id: str | None = None
    ) -> Sequence[IncomingSpan]:
        """Register the score names in `incoming`, and return `incoming` without rejected scores.

        `agent_id` is the fallback if the spans of `turn` have not arrived. If the agent cannot be
        determined, the indexer applies the limit.
        """
        scored = [
            (span, step, score.name)
            for span, step in incoming
            if step.is_score or span.events
            for score in collect_scores([span])
            if is_limited(score)
        ]
        if not scored or not (agent_id := self._find_agent_id(turn, incoming, agent_id)):
            return incoming
        for span, step, name in scored:
            if self._score_names.register_name(agent_id, name, turn.manifest.expires_at):
                continue
            if step.is_score:
                self._reject_score(span, TOO_MANY_NAMES)
            else:
                self.rejections[UNINDEXED_SCORE_EVENT] += 1
        return [item for item in incoming if not self.get_score_rejection(item[0])]

    def _find_agent_id(
        self, turn: StoredTurn, incoming: Sequence[IncomingSpan], default: str | None
    ) -> str | None:
        """Return the id of the agent under which `turn` is or will be indexed, or None if unknown.

        `default` is used if neither the manifest nor `incoming` determines the agent.
        """
        if partitions := turn.manifest.feed.index_partitions:
            return partitions[-1][0]
        summary = turn.summarize_spans(step for _, step in incoming)[1]
        if summary.is_turn:
            return summary.row.agent_id
        if default or not summary.names_conversation:
            return default
        key = storage_keys.get_conversation_key(self._context.tenant, summary.row.conversation_id)
        conversation = self._txn.get(key, Conversation)
        return conversation.agent_id if conversation else None

    def _summarize_turn(
        self, turn: StoredTurn, summaries_by_id: dict[bytes, SpanSummary]
    ) -> TurnSummary:
        turn.manifest.qualified_conversation_id = None  # `flush` resolves it again
        return turn.summarize_spans(summaries_by_id.values())[1]

    def append_spans(
        self,
        turn: StoredTurn,
        incoming: Sequence[IncomingSpan],
        max_steps: int = MAX_STEPS,
        *,
        agent_id: str | None = None,
    ) -> None:
        """Add `incoming` to `turn`.

        `agent_id` is the agent for scores that arrive before their turn.
        """
        manifest = turn.manifest
        if manifest.is_deleted:
            self.rejections[_CONVERSATION_DELETED] += len(incoming)
            self._deleted_trace_ids.add(turn.trace_id)
            # On DynamoDB, a transaction that conflicted with the deletion orphans its chunk.
            sweep = Job(self._context.tenant, "sweep_turn", turn.trace_id.hex())
            jobs.schedule(self._txn, sweep, self._txn.now + _SWEEP_DELAY_SECONDS)
            return
        incoming = self._filter_score_names(turn, incoming, agent_id)
        defers_row = self._can_defer_row_update(turn, incoming)
        summaries_by_id = (
            decode_batch_summaries(manifest.recent_batches)
            if defers_row
            else self._load_current_summaries(turn)
        )
        was_truncated = manifest.is_truncated
        accepted = self._select_new_spans(manifest, summaries_by_id, incoming, max_steps)
        if not accepted and manifest.is_truncated == was_truncated:
            return
        # A score must not reset the idle timeout of an abandoned turn.
        if not accepted or not all(step.is_score for _, step in accepted):
            manifest.updated_at, manifest.is_complete = self._txn.now, False
        summary = None if defers_row else self._summarize_turn(turn, summaries_by_id)
        immutable_items = [self._add_batch(turn, accepted)] if accepted else []
        immutable_items += self._spill_batches(turn)
        self._changes.append(_TurnChange(turn, summary, len(accepted), immutable_items))

    def _load_current_summaries(self, turn: StoredTurn) -> dict[bytes, SpanSummary]:
        manifest = turn.manifest
        if manifest.rules_version != RULES_VERSION:
            batches = turn.load_batches()
            load_chunks(self._context, [(turn, batches)])
            for batch in batches:
                steps = [
                    summarise_span(SpanReader(s))
                    for s in turn.load_batch_spans([batch]).iter_full_spans()
                ]
                batch.span_summaries = Raw(encode_msgpack(steps))
            manifest.recent_batches, manifest.page_ids, manifest.rules_version = (
                batches,
                [],
                RULES_VERSION,
            )
            if manifest.session.index:
                manifest.session.index.enclosing_summaries = Raw(encode_msgpack([]))
            turn.clear_page_cache()
        return turn.load_span_summaries() if manifest.span_count else {}

    def _can_defer_row_update(self, turn: StoredTurn, incoming: Sequence[IncomingSpan]) -> bool:
        """Return True if `turn` is long and running, so readers can compute its row on demand."""
        manifest, location = turn.manifest, turn.manifest.row_location
        if (
            not manifest.page_ids
            or manifest.has_ended
            or manifest.session.moved_span_ids
            or manifest.rules_version != RULES_VERSION
        ):
            return False
        if not location or not storage_keys.is_row(location.sort_key):
            return False
        start_ns = storage_keys.parse_start_ns(location.sort_key)
        return all(
            step.parent_id
            and step.start_ns > start_ns
            and step.conversation_id in (None, location.conversation_id)
            and not (step.is_entry or step.paused or step.approval or step.record_count)
            and not (step.is_score or step.score_summary)
            and not any(step.id in page.span_ids for page in turn.load_pages())
            for _, step in incoming
        )

    def _select_new_spans(
        self,
        manifest: TurnManifest,
        summaries_by_id: dict[bytes, SpanSummary],
        incoming: Sequence[IncomingSpan],
        max_steps: int,
    ) -> list[IncomingSpan]:
        accepted: dict[bytes, IncomingSpan] = {}
        if manifest.step_count + len(incoming) > MAX_STEPS:
            incoming = sorted(
                incoming, key=lambda item: (not _is_priority_step(item[1]), item[1].start_ns)
            )
        for item in incoming:
            step = item[1]
            if existing := summaries_by_id.get(step.id):
                if step.is_score != existing.is_score or not should_replace_span(step, existing):
                    continue
            elif step.is_score:
                # Half of the limit is reserved for operators, so an agent key cannot exhaust it.
                if manifest.score_count >= (MAX_SCORES if step.trusted else MAX_SCORES // 2):
                    self._reject_score(item[0], _TOO_MANY_SCORES)
                    continue
                manifest.score_count += 1
            elif manifest.step_count < (
                MAX_STEPS + _EXTRA_ROOT_COUNT if _is_priority_step(step) else max_steps
            ):
                manifest.step_count += 1
            else:
                manifest.is_truncated = True
                self.rejections[TOO_MANY_STEPS] += 1
                continue
            summaries_by_id[step.id], accepted[step.id] = step, item
        return list(accepted.values())

    def _add_batch(self, turn: StoredTurn, accepted: list[IncomingSpan]) -> tuple[Key, bytes]:
        """Add a batch of `accepted` to the manifest, and return its chunk's key and data."""
        spans, steps = [span for span, _ in accepted], [step for _, step in accepted]
        if any(is_turn_opener(step) and step.end_ns for step in steps):
            for step in steps:
                if step.parent_id:
                    step.message = None  # the root's message takes precedence; saves manifest space
        drop_repeated_labels(steps)
        batch = SpanBatch(b"", spans[0].trusted, len(spans), Raw(encode_msgpack(steps)), 0)
        if turn.is_deduplicated or chunks.should_deduplicate(spans, turn.manifest.step_count):
            chunk = turn.pack_deduplicated_chunk(batch, accepted)
        else:
            request = protobuf.encode_request(spans)
            chunk, batch.size_bytes = pack(request), len(request)
        batch.chunk_id = chunk_id = _hash_content(chunk)
        turn.manifest.recent_batches.append(batch)
        if spans[-1].masked and len(turn.manifest.masking.fingerprints) < _MAX_FINGERPRINTS:
            turn.manifest.masking.fingerprints.update(spans[-1].masked[:_MAX_FINGERPRINTS])
        turn.manifest.span_count += len(spans)
        return storage_keys.get_chunk_key(self._context.tenant, turn.trace_id, chunk_id), chunk

    def _spill_batches(self, turn: StoredTurn) -> list[tuple[Key, bytes]]:
        """Move a large manifest's batches to a summary page, so appends do not rewrite them."""
        manifest = turn.manifest
        parts = (
            part
            for a in manifest.recent_batches
            for part in (a.span_summaries, *a.text_hashes.values())
        )
        if sum(map(len, parts)) <= _MAX_INLINE_SUMMARY_BYTES:
            return []
        page = pack(
            SummaryPage(
                b"".join(decode_batch_summaries(manifest.recent_batches)),
                Raw(encode_msgpack(manifest.recent_batches)),
            )
        )
        manifest.page_ids.append(page_id := _hash_content(page))
        manifest.recent_batches = []
        turn.clear_page_cache()
        return [
            (storage_keys.get_summary_page_key(self._context.tenant, turn.trace_id, page_id), page)
        ]

    def flush(self) -> None:
        context, txn = self._context, self._txn
        conversations = ConversationWriter(context, txn)
        conversations.prefetch((change.turn.manifest, change.summary) for change in self._changes)
        for turn, target_trace_id in self._merges:
            self._replace_with_redirect(turn, target_trace_id, conversations)
        for change in self._changes:
            turn, summary = change.turn, change.summary
            if summary and not turn.manifest.pinned_conversation_id:
                conversations.qualify_id_on_conflict(turn, summary)
            if summary is None:
                conversations.mark_row_stale(turn)
            elif conversations.was_deleted(summary):
                self.rejections[_CONVERSATION_DELETED] += change.added_span_count
                self._deleted_trace_ids.add(turn.trace_id)
                self._delete_late_turn(turn, conversations)
                continue
            else:
                turn.manifest.has_ended = not summary.facts.outcome.is_open
                self._set_expiry(change, summary)
                if turn.manifest.billing.pending_events and summary.is_turn:
                    _apply_pending_usage(
                        turn, summary, conversations.get_agent_id(summary.row.conversation_id)
                    )
                conversations.add_turn(
                    turn, summary, compute_turn_totals(summary.row, summary.facts)
                )
            self._dirty_manifests[turn.trace_id] = turn.manifest
            for key, packed in change.immutable_items:
                txn.put_immutable(key, packed, turn.manifest.expires_at)
            if change.added_span_count and self._schedules_push:
                turn.manifest.feed.push_requested_at = txn.now
            if change.added_span_count and turn.manifest.what_if.replay_case:
                jobs.start(context, txn, Job(context.tenant, "recheck_case", turn.trace_id.hex()))
        changed_partitions = conversations.flush()
        for trace_id, manifest in self._dirty_manifests.items():
            txn.put(
                storage_keys.get_manifest_key(context.tenant, trace_id),
                manifest,
                manifest.expires_at,
            )
        changed_partitions += [
            storage_keys.get_turn_partition(context.tenant, c.turn.trace_id) for c in self._changes
        ]
        txn.after_commit.append(partial(context.deployment.changes.notify, changed_partitions))

    def _set_expiry(self, change: _TurnChange, summary: TurnSummary) -> None:
        """Set a short TTL on a trace without agent activity, and extend it if activity is added."""
        turn, manifest = change.turn, change.turn.manifest
        is_named = summary.names_conversation and (manifest.step_count or not manifest.score_count)
        is_retained = summary.is_turn or is_named or manifest.session.index
        if not (
            is_retained
            or manifest.billing.pending_events
            or manifest.billing.settled_cents is not None
        ):
            if manifest.span_count == change.added_span_count:
                manifest.is_short_lived, manifest.expires_at = True, self._short_expiry
        elif manifest.is_short_lived:
            manifest.is_short_lived, manifest.expires_at = False, self._expires_at
            change.immutable_items += self._context.store.get_packed(turn.get_data_keys()).items()

    def _replace_with_redirect(
        self, turn: StoredTurn, target_trace_id: bytes, conversations: ConversationWriter
    ) -> None:
        conversations.remove_turn(turn.manifest)
        for key in turn.get_data_keys()[: MAX_WRITES_PER_TURN - 3]:
            self._txn.delete(key)
        manifest = TurnManifest(turn.manifest.expires_at, self._txn.now, RULES_VERSION)
        manifest.session.merged_into = target_trace_id
        manifest.feed.index_partitions = turn.manifest.feed.index_partitions
        self._txn.put(
            storage_keys.get_manifest_key(self._context.tenant, turn.trace_id),
            manifest,
            manifest.expires_at,
        )

    def _delete_late_turn(self, turn: StoredTurn, conversations: ConversationWriter) -> None:
        """Delete `turn` and its earlier spans after a late span for a deleted conversation."""
        context = self._context
        conversations.remove_turn(turn.manifest)
        self._dirty_manifests.pop(turn.trace_id, None)
        self._txn.put(
            storage_keys.get_manifest_key(context.tenant, turn.trace_id),
            build_tombstone(context, turn.manifest),
            self._expires_at,
        )
        jobs.start(context, self._txn, Job(context.tenant, "sweep_turn", turn.trace_id.hex()))


def build_tombstone(context: Context, manifest: TurnManifest | None) -> TurnManifest:
    """Return a deletion marker for `manifest`. It keeps `index_partitions` for the indexer."""
    tombstone = TurnManifest(
        context.get_retention_expiry(), context.store.now(), RULES_VERSION, is_deleted=True
    )
    tombstone.feed.index_partitions = manifest.feed.index_partitions if manifest else []
    return tombstone


def _apply_pending_usage(
    turn: StoredTurn, summary: TurnSummary, conversation_agent_id: str
) -> None:
    manifest, row, unmatched = turn.manifest, summary.row, []

    def matches_turn(usage: PendingUsageEvent) -> bool:
        # A turn that ended without a conversation id is matched by its trace id alone.
        if manifest.has_ended and not summary.names_conversation:
            return True
        # Two agents can use the same conversation id and turn id.
        if usage.conversation_id == row.conversation_id:
            return usage.agent_id in (conversation_agent_id, row.agent_id)
        scoped_id = qualify_conversation_id(usage.conversation_id, usage.agent_id)
        return scoped_id == row.conversation_id or usage.conversation_id == turn.trace_id.hex()

    for usage in manifest.billing.pending_events:
        if matches_turn(usage):
            manifest.billing.settled_cents = costs.round_cents(
                (manifest.billing.settled_cents or 0) + usage.cents
            )
        else:
            unmatched.append(usage)
    manifest.billing.pending_events, summary.row.settled_cost_cents = (
        unmatched,
        manifest.billing.settled_cents,
    )


def should_replace_span(step: SpanSummary, existing: SpanSummary) -> bool:
    """Return True if `step` supersedes `existing`, which is unended or has fewer log records.

    An untrusted span never replaces a trusted span, such as an approval.
    """

    def get_precedence(summary: SpanSummary) -> tuple[bool, bool, int]:
        return (
            summary.trusted,
            summary.end_ns != 0 and not summary.provisional,
            summary.record_count,
        )

    return get_precedence(step) > get_precedence(existing)


def _is_priority_step(step: SpanSummary) -> bool:
    return not step.parent_id or step.is_entry or step.trusted


def _hash_content(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:8]
