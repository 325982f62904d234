"""Marks a what-if run as failed if its agent did not finish it."""

from turnlog import ids
from turnlog.services.common.context import Context
from turnlog.services.ingest.spans import IngestPolicy
from turnlog.storage.store import Transaction
from turnlog.traces.conventions.frameworks import native
from turnlog.traces.otlp.span import SpanOrigin, make_span


def fail_turn(context: Context, trace_id: bytes, error: str) -> None:
    """End the what-if turn `trace_id` with `error`, unless it has already ended."""
    policy = IngestPolicy(context)

    def write_error_span(txn: Transaction) -> None:
        writer = policy.create_writer(txn)
        turn = writer.open_turn(trace_id)
        if turn.manifest.is_deleted or not turn.manifest.what_if.request or turn.manifest.has_ended:
            return
        _, agent_id, start_ns = turn.manifest.what_if.request
        # This is the parent span in the agent's `traceparent`, so it ends the turn and all child
        # spans.
        span = make_span(
            SpanOrigin.from_attributes({}, "turnlog"),
            {native.AGENT_ID: agent_id},
            trace_id=trace_id,
            span_id=ids.WHAT_IF_PARENT_ID,
            name="what-if run",
            start_time_unix_nano=start_ns,
            end_time_unix_nano=max(start_ns, int(txn.now * 1e9)),
            status={"code": "STATUS_CODE_ERROR", "message": error},
        )
        writer.append_spans(turn, policy.prepare_spans([span], trusted=False))
        writer.flush()

    context.store.transact(write_error_span)
