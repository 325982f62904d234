"""Ingests decoded spans and log records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import batched

from turnlog import ids
from turnlog.services.common.context import Context
from turnlog.services.common.roles import DEBUG_ROLES
from turnlog.services.ingest import diagnostic_events, logs
from turnlog.services.turn_store import sessions
from turnlog.services.turn_store.hot_key_cache import load_ingest_policy
from turnlog.services.turn_store.writer import (
    MAX_STEPS,
    MAX_WRITES_PER_TURN,
    TOO_MANY_STEPS,
    IncomingSpan,
    TurnWriter,
    attach_summaries,
)
from turnlog.storage.store import Transaction
from turnlog.traces.analysis.scores import is_allowed_for_agent_key
from turnlog.traces.otlp.protobuf import RejectionCounts
from turnlog.traces.otlp.span import Span

_MAX_SPANS_PER_WINDOW = 25_000
_OPERATOR_SCORE_REASON = "an agent key cannot send a score as an operator or evaluator"
_LONG_ID_REASON = f"a conversation or agent id may be {ids.MAX_ID_BYTES} bytes at most"


SpansByTrace = dict[bytes, list[IncomingSpan]]  # by trace id


class IngestPolicy:
    """Applies a tenant's policy to incoming spans."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._policy = load_ingest_policy(context)
        self._masker = None
        if self._policy.guardrails.get("mask_at_ingest"):
            # Imported lazily, so that only tenants with masking load the scrubber.
            from turnlog.services.ingest.masking import SpanMasker

            self._masker = SpanMasker(context, self._policy)

    def prepare_spans(self, spans: Sequence[Span], *, trusted: bool) -> list[IncomingSpan]:
        """Mask and summarize the `spans` of one turn.

        Only `trusted` spans can record an approval.
        """
        for span in spans:
            span.trusted = trusted
        return self._masker.mask_turn(spans) if self._masker else attach_summaries(spans)

    def mask_spans(self, spans: Sequence[Span]) -> Sequence[Span]:
        return [span for span, _ in self._masker.mask_turn(spans)] if self._masker else spans

    def create_writer(self, txn: Transaction) -> TurnWriter:
        return TurnWriter(self.context, txn, schedules_push=self._policy.pushes_on_schedule)


def ingest_spans(context: Context, spans: Iterable[Span], rejections: RejectionCounts) -> None:
    """Store `spans` durably, and count those that cannot be stored in `rejections`."""
    policy, trusted = IngestPolicy(context), context.caller.role in DEBUG_ROLES
    batch_size = context.store.table.commit_limit // MAX_WRITES_PER_TURN
    for traces in _iter_trace_windows(spans, rejections):
        for trace_ids in batched(traces, batch_size, strict=False):
            batch = {
                trace_id: filter_valid_spans(
                    policy.prepare_spans(traces[trace_id], trusted=trusted), rejections
                )
                for trace_id in trace_ids
            }
            _store_batch(policy, batch, rejections)


def ingest_log_records(
    context: Context, carrier_spans: Iterable[Span], rejections: RejectionCounts
) -> None:
    """Store the log records in `carrier_spans` durably, and count failures in `rejections`.

    Each record is an event of a carrier span that has the id of the record's span.
    """
    policy, traces = IngestPolicy(context), defaultdict(list)
    for carrier_span in carrier_spans:
        traces[carrier_span.trace_id].append(carrier_span)
    batch_size = context.store.table.commit_limit // MAX_WRITES_PER_TURN
    for trace_ids in batched(traces, batch_size, strict=False):
        batch = {trace_id: policy.mask_spans(traces[trace_id]) for trace_id in trace_ids}
        updated_spans, batch_rejections = context.store.transact(
            partial(_write_pending_logs, policy, batch)
        )
        rejections.update(batch_rejections)
        _store_batch(policy, updated_spans, rejections)


def _iter_trace_windows(
    spans: Iterable[Span], rejections: RejectionCounts
) -> Iterator[dict[bytes, list[Span]]]:
    """Yield `spans` grouped by trace id, in windows of at most `_MAX_SPANS_PER_WINDOW`.

    This bounds memory, because a decoded span is far larger than its encoding.
    """
    traces: defaultdict[bytes, list[Span]] = defaultdict(list)
    oversized_trace_ids: set[bytes] = set()
    span_count = 0
    for span in spans:
        if span.trace_id in oversized_trace_ids and span.parent_id and not span.is_entry:
            rejections[TOO_MANY_STEPS] += 1
            continue
        traces[span.trace_id].append(span)
        if (span_count := span_count + 1) == _MAX_SPANS_PER_WINDOW:
            oversized_trace_ids |= {
                trace_id
                for trace_id, trace_spans in traces.items()
                if len({s.id for s in trace_spans}) > MAX_STEPS
            }
            yield traces
            traces, span_count = defaultdict(list), 0
    yield traces


def filter_valid_spans(
    incoming: list[IncomingSpan], rejections: RejectionCounts
) -> list[IncomingSpan]:
    valid = [
        (span, span_summary)
        for span, span_summary in incoming
        if not ids.is_too_long(span_summary.conversation_id or "")
        and not ids.is_too_long(span_summary.agent_id or "")
    ]
    if len(valid) < len(incoming):
        rejections[_LONG_ID_REASON] += len(incoming) - len(valid)
    allowed = [
        (s, step)
        for s, step in valid
        if s.trusted or not step.is_score or is_allowed_for_agent_key(s)
    ]
    if len(allowed) < len(valid):
        rejections[_OPERATOR_SCORE_REASON] += len(valid) - len(allowed)
    return allowed


def _store_batch(policy: IngestPolicy, batch: SpansByTrace, rejections: RejectionCounts) -> None:
    store = policy.context.store
    session_trace_ids, batch_rejections = store.transact(partial(_write_batch, policy, batch))
    rejections.update(batch_rejections)
    for trace_id in session_trace_ids:
        steps = [item for item in batch[trace_id] if not item[1].is_score]
        rejections.update(store_session(policy, trace_id, steps))
        if scores := [item for item in batch[trace_id] if item[1].is_score]:
            _store_batch(policy, {trace_id: scores}, rejections)


def _write_batch(
    policy: IngestPolicy, batch: SpansByTrace, txn: Transaction
) -> tuple[list[bytes], RejectionCounts]:
    """Append the spans of `batch`, and return the skipped session trace ids and the rejections.

    Sessions are skipped because they may need several commits.
    """
    writer, session_trace_ids, appended = policy.create_writer(txn), [], []
    writer.prefetch(batch)
    for trace_id, new_spans in batch.items():
        turn = writer.open_turn(trace_id)
        incoming = logs.attach_pending_logs(policy.context, turn, new_spans)
        if sessions.is_session(turn, incoming):
            session_trace_ids.append(trace_id)
        else:
            appended.append((turn, turn.manifest.span_count - turn.manifest.score_count))
            writer.append_spans(turn, incoming)
    writer.flush()
    events = (
        diagnostic_events.build_trace_event(
            batch[turn.trace_id], txn.now, is_new=not previous_count
        )
        for turn, previous_count in appended
        if turn.manifest.span_count - turn.manifest.score_count > previous_count
        and diagnostic_events.is_unlisted(turn.manifest)
    )
    txn.after_commit.append(
        partial(diagnostic_events.record_events, policy.context, list(filter(None, events)))
    )
    return session_trace_ids, writer.rejections


def store_session(
    policy: IngestPolicy, trace_id: bytes, new_spans: Sequence[IncomingSpan]
) -> RejectionCounts:
    """Store a session's `new_spans`, in as many commits as the changed turns need."""

    def write_session(txn: Transaction) -> tuple[bool, RejectionCounts]:
        writer = policy.create_writer(txn)
        first_turn = writer.open_turn(trace_id)
        incoming = logs.attach_pending_logs(policy.context, first_turn, new_spans)
        is_done = sessions.append_session_spans(writer, first_turn, incoming)
        writer.flush()
        return is_done, writer.rejections

    while True:
        is_done, rejections = policy.context.store.transact(write_session)
        if is_done:
            return rejections


def _write_pending_logs(
    policy: IngestPolicy, batch: dict[bytes, Sequence[Span]], txn: Transaction
) -> tuple[SpansByTrace, RejectionCounts]:
    writer = policy.create_writer(txn)
    writer.prefetch(batch)
    updated_spans, events = {}, []
    for trace_id, carrier_spans in batch.items():
        first_turn = writer.open_turn(trace_id)
        if incoming := logs.store_pending_logs(writer, first_turn, carrier_spans):
            updated_spans[trace_id] = incoming
        elif not (first_turn.manifest.span_count or first_turn.manifest.is_deleted):
            events.append(
                diagnostic_events.build_pending_logs_event(policy.context, trace_id, txn.now)
            )
    writer.flush()
    txn.after_commit.append(partial(diagnostic_events.record_events, policy.context, events))
    return updated_spans, writer.rejections
