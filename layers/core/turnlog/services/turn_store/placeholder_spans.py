"""Builds placeholders for spans whose stored data is missing, so that their turn stays readable."""

import msgspec
from msgspec import Raw

from turnlog.services.common import storage_keys
from turnlog.services.turn_store.records import SpanBatch, SummaryPage, TurnManifest
from turnlog.traces.analysis.span_summary import SpanSummary
from turnlog.traces.json_values import as_text
from turnlog.traces.otlp.span import STATUS_ERROR, Span, SpanOrigin, make_span

MISSING_TEXT = "[missing from storage]"


def build_placeholder_spans(
    trace_id: bytes, manifest: TurnManifest, batch: SpanBatch
) -> list[Span]:
    """Rebuild the spans of `batch` from their summaries, which contain times, tokens and costs."""
    try:
        summaries = msgspec.msgpack.decode(batch.span_summaries, type=list[SpanSummary])
    except msgspec.ValidationError:  # written under an older `RULES_VERSION`
        summaries = [_build_unknown_step(manifest, batch.chunk_id)]
    return [_build_placeholder_span(trace_id, summary) for summary in summaries]


def build_placeholder_page(manifest: TurnManifest, page_id: bytes) -> SummaryPage:
    """Return a placeholder for the missing page `page_id`, with one step for all its spans."""
    encode = msgspec.msgpack.encode
    batch = SpanBatch(page_id, False, 1, Raw(encode([_build_unknown_step(manifest, page_id)])), 0)
    return SummaryPage(page_id, Raw(encode([batch])))


def _build_unknown_step(manifest: TurnManifest, step_id: bytes) -> SpanSummary:
    location, start_ns = manifest.row_location, int(manifest.updated_at * 1e9)
    if location and storage_keys.is_row(location.sort_key):
        start_ns = storage_keys.parse_start_ns(location.sort_key)
    conversation_id = location.conversation_id if location and location.is_named else None
    return SpanSummary(
        step_id, b"", "agent", start_ns, start_ns, MISSING_TEXT, None, conversation_id, MISSING_TEXT
    )


def _build_placeholder_span(trace_id: bytes, summary: SpanSummary) -> Span:
    model = summary.model
    usage = model.usage if model else None
    # The summary's preview is omitted: it may contain a secret detectable only in the missing text.
    attributes = {
        "turnlog.step.kind": summary.kind,
        "turnlog.conversation.id": summary.conversation_id,
        "turnlog.agent.id": summary.agent_id if summary.has_explicit_agent_id else None,
        "turnlog.turn.id": summary.turn_id,
        "turnlog.row": summary.reported_metrics and as_text(summary.reported_metrics),
        "turnlog.cost_cents": summary.cost_cents,
        "turnlog.input": MISSING_TEXT if summary.message else None,
        "turnlog.output": MISSING_TEXT if summary.answered or summary.answer_hash else None,
        "input.value": MISSING_TEXT if summary.kind in ("tool", "retrieval") else None,
        "output.value": MISSING_TEXT if summary.kind in ("tool", "retrieval") else None,
        "user.id": summary.user_id,
        "gen_ai.tool.name": summary.name if summary.kind == "tool" else None,
        "gen_ai.tool.call.id": summary.call_id,
        "gen_ai.request.model": model and model.name,
        "gen_ai.response.id": model and model.response_id,
        "gen_ai.usage.input_tokens": usage and usage.input,
        "gen_ai.usage.output_tokens": usage and usage.output,
        "gen_ai.usage.total_tokens": usage and usage.total,
        "gen_ai.usage.cache_read.input_tokens": usage and usage.cache_read,
        "gen_ai.usage.cache_creation.input_tokens": usage and usage.cache_write,
    }
    return make_span(
        SpanOrigin.from_attributes(
            {"service.name": summary.agent_id} if summary.agent_id else {}, "turnlog"
        ),
        {name: value for name, value in attributes.items() if value is not None},
        trace_id=trace_id,
        span_id=summary.id,
        parent_span_id=summary.parent_id,
        name=summary.name,
        start_time_unix_nano=summary.start_ns,
        end_time_unix_nano=summary.end_ns,
        status={"code": STATUS_ERROR, "message": MISSING_TEXT} if summary.failed else None,
    )
