"""Attaches log records to their spans, regardless of arrival order."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store import sessions
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.services.turn_store.writer import IncomingSpan, TurnWriter, attach_summaries
from turnlog.traces.otlp import protobuf
from turnlog.traces.otlp.logs import with_records
from turnlog.traces.otlp.span import Span


def store_pending_logs(
    writer: TurnWriter, first_turn: StoredTurn, carrier_spans: Sequence[Span]
) -> list[IncomingSpan]:
    """Store the log records in `carrier_spans`, and return the stored spans they belong to.

    Storing such a span again attaches all of its pending records, so concurrent requests are safe.
    """
    timestamps = [carrier_span.start_ns for carrier_span in carrier_spans]
    span_ids, stored_spans = {carrier_span.id for carrier_span in carrier_spans}, []
    for turn in sessions.load_nearby_turns(writer, first_turn, min(timestamps), max(timestamps)):
        steps = turn.load_span_summaries()
        ended_ids = {span_id for span_id in span_ids if span_id in steps and steps[span_id].end_ns}
        stored_spans += turn.load_spans_by_id(ended_ids)
    writer.add_pending_logs(first_turn, list(carrier_spans))
    return attach_summaries(stored_spans)


def attach_pending_logs(
    context: Context, first_turn: StoredTurn, incoming: Sequence[IncomingSpan]
) -> Sequence[IncomingSpan]:
    """Return `incoming` with the log records that arrived earlier attached."""
    pending_batches = first_turn.manifest.pending_logs
    if not pending_batches:
        return incoming
    ended_ids = {span.id for span, _ in incoming if span.end_ns}
    keys = [
        storage_keys.get_pending_logs_key(context.tenant, first_turn.trace_id, batch.id)
        for batch in pending_batches
        if not ended_ids.isdisjoint(batch.span_ids)
    ]
    items = context.store.get_many(keys, bytes)
    carrier_spans: defaultdict[bytes, list[Span]] = defaultdict(list)
    for key in keys:
        for carrier_span in protobuf.decode_request(items.get(key, b""), Counter()):
            carrier_spans[carrier_span.id].append(carrier_span)
    return [
        attach_summaries([with_records(span, carrier_spans[span.id])])[0]
        if span.end_ns and span.id in carrier_spans
        else (span, step)
        for span, step in incoming
    ]
