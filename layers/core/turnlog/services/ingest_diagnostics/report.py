"""Reports recent telemetry that was rejected, unlisted or incomplete, with remediations."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.ingest import diagnostic_events
from turnlog.services.ingest.diagnostic_events import DiagnosticEvent
from turnlog.services.ingest_diagnostics.remediations import MissingField, find_remediations
from turnlog.services.redaction.rules import load_scrubber
from turnlog.services.turn_store.agent_index import load_latest_agent_rows
from turnlog.services.turn_store.conversation_reader import load_current_rows
from turnlog.services.turn_store.reader import StoredTurn, load_turns
from turnlog.services.turn_store.records import Agent
from turnlog.storage.store import unpack
from turnlog.traces.analysis import scores
from turnlog.traces.json_values import format_iso_time
from turnlog.traces.models import Row
from turnlog.traces.otlp.span import Span

Cause = Literal["no_agent_work", "unknown_convention", "no_top_span", "no_span"]

_MAX_AGENTS = 30
_TURNS_PER_AGENT = 20
_LLM_ATTRIBUTE_PATTERN = re.compile(
    r"(?i)(?:^|[._])(?:llm|ai|genai|prompt|completion|tokens)(?:$|[._])"
)
_CAUSE_DESCRIPTIONS: dict[Cause, tuple[str, str]] = {
    "no_agent_work": (
        "No span is an agent, a model call, a tool call or a search.",
        "If an agent did run, turn on its framework's or its model client's instrumentation."
        " To stop sending health checks from Python, set `OTEL_PYTHON_EXCLUDED_URLS`.",
    ),
    "unknown_convention": (
        "The spans seem to be about a model, but use names that turnlog does not know.",
        "Set `turnlog.step.kind` on them, and `turnlog.input` and `turnlog.output` on the top one.",
    ),
    "no_top_span": (
        "The top span has not arrived, and the others show no agent at work.",
        "If the run is over, flush the exporter before the process ends, and check that the"
        " service which starts the trace sends to turnlog too.",
    ),
    "no_span": (
        "Log records arrived, but no span of their trace. They wait for a day.",
        "Send traces to turnlog too: `OTEL_TRACES_EXPORTER=otlp`, with no sampling.",
    ),
}
# By a substring of the rejection reason.
_FIX_BY_REASON = {
    "too large": "Send smaller batches: `OTEL_BSP_MAX_EXPORT_BATCH_SIZE=8`, or lower.",
    "Content-Encoding": "Set `OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf`. Compress with gzip only.",
    "deleted": "Nothing to fix: a deleted conversation takes no late spans.",
    "steps": "Start a new trace for each turn, or turn off instrumentation that you do not need.",
    "conversation or agent id": "Use a shorter id, such as a hash of this one.",
    "GenAI record": "Write the record while the span of its model call is the current one.",
    "not hex": "OTLP/JSON wants ids in hex. For a file with base64 ids, use `turnlog import`.",
    "score-create": "Upgrade Langfuse's SDK to version 3 or later in Python, or 4 in JavaScript.",
    "a score needs the id": "Pass `trace_id` to `create_score`. A session cannot have a score.",
    "distinct score names": "Use a fixed set of score names. `turnlog scores AGENT` lists them.",
    "as an operator": "Import an export that has operators' scores with an operator's key.",
}
_FIX_BY_KIND = {
    **dict.fromkeys(("scores", "events"), "Correct the field that the reason names."),
    "media_files": "Send a smaller file, or a URL in its place, inside an observation.",
}
_DEFAULT_FIX = "Use an OpenTelemetry exporter, with `OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf`."


class UnlistedTraces(Struct):
    """A group of similar traces that did not become turns."""

    cause: Cause
    reason: str
    fix: str
    service: str | None
    instrumentation: str | None
    span_name: str | None  # from the latest trace
    count: int | None  # a lower bound; None if some traces may have become turns since
    first_seen: str
    last_seen: str
    trace_ids: list[str]


class Refusal(Struct):
    what: str  # spans, log_records, requests, scores, events or media_files
    reason: str
    fix: str
    sent_by: str  # the id of a key, or a token's subject
    count: int  # a lower bound
    first_seen: str
    last_seen: str


class LackingTurns(Struct):
    lacks: MissingField
    count: int
    sender: str | None
    fix: str
    conversation_id: str  # of the latest affected turn
    turn_id: str


class AgentArrivals(Struct):
    agent_id: str
    last_turn_at: str
    turns_checked: int
    lacking: list[LackingTurns]


class Arrivals(Struct):
    agents: list[AgentArrivals]
    unlisted: list[UnlistedTraces]
    refused: list[Refusal]


def build_arrivals_report(context: Context) -> Arrivals:
    events = diagnostic_events.list_recent_events(context)
    examples = load_turns(
        context, [trace_id for event in events for trace_id in event.example_trace_ids]
    )
    turns = {turn.trace_id: turn for turn in examples}
    return Arrivals(
        sorted(_iter_agent_reports(context), key=lambda agent: agent.last_turn_at, reverse=True),
        [item for event in events if (item := _build_unlisted_traces(context, event, turns))],
        [_build_rejection(event) for event in events if not event.example_trace_ids],
    )


def _build_unlisted_traces(
    context: Context, event: DiagnosticEvent, turns: dict[bytes, StoredTurn]
) -> UnlistedTraces | None:
    """Summarize `event`, or return None if none of its example traces is still unlisted."""
    subject = event.subject
    example_turns = [
        turns[trace_id] for trace_id in reversed(event.example_trace_ids) if trace_id in turns
    ]
    unlisted_turns = [turn for turn in example_turns if _matches_event_kind(turn, subject.kind)]
    if not unlisted_turns:
        return None
    spans = _sample_spans(unlisted_turns[0])
    root_span = next((span for span in spans if not span.parent_id), spans[0] if spans else None)
    cause: Cause = "no_agent_work" if subject.kind == "trace" else "no_top_span"
    if subject.kind == "waiting":
        cause = "no_span"
    elif any(_LLM_ATTRIBUTE_PATTERN.search(key) for span in spans for key in span.attributes):
        cause = "unknown_convention"
    return UnlistedTraces(
        cause,
        *_CAUSE_DESCRIPTIONS[cause],
        subject.sender or None if root_span else None,
        subject.detail or None,
        load_scrubber(context).scrub(root_span.name[:4096])[:120] if root_span else None,
        event.count
        if subject.kind == "trace" and len(unlisted_turns) == len(example_turns)
        else None,
        *_format_period(event),
        [turn.trace_id.hex() for turn in unlisted_turns],
    )


def _matches_event_kind(turn: StoredTurn, kind: str) -> bool:
    if kind == "waiting":
        return not turn.manifest.span_count
    if not diagnostic_events.is_unlisted(turn.manifest):
        return False
    return kind == "trace" or all(step.parent_id for step in turn.load_span_summaries().values())


def _sample_spans(turn: StoredTurn) -> list[Span]:
    """Return the non-score spans of the first two and last two batches of `turn`.

    A trace can be too large to load completely.
    """
    batches = turn.load_batches()
    spans = turn.get_tail_spans(batches[:2] + batches[2:][-2:])
    turn.clear_span_cache()
    return [span for span in spans if scores.ID_ATTRIBUTE not in span.attributes]


def _build_rejection(event: DiagnosticEvent) -> Refusal:
    subject = event.subject
    default_fix = _FIX_BY_KIND.get(subject.kind, _DEFAULT_FIX)
    fix = next((f for phrase, f in _FIX_BY_REASON.items() if phrase in subject.detail), default_fix)
    return Refusal(
        subject.kind, subject.detail, fix, subject.sender, event.count, *_format_period(event)
    )


def _format_period(event: DiagnosticEvent) -> tuple[str, str]:
    return format_iso_time(int(event.first_seen * 1e9)), format_iso_time(int(event.last_seen * 1e9))


def _iter_agent_reports(context: Context) -> Iterator[AgentArrivals]:
    store = context.store
    agents = [
        unpack(data, Agent)
        for _, data in store.iter_range(storage_keys.get_agents_range(context.tenant))
    ]
    for agent in sorted(agents, key=lambda item: -item.expires_at)[:_MAX_AGENTS]:
        entries = load_latest_agent_rows(context, agent.id, _TURNS_PER_AGENT)
        rows = {
            storage_keys.parse_trace_id(sort_key): stored.to_row()
            for (sort_key, _), stored in zip(
                entries, load_current_rows(context, entries), strict=True
            )
        }
        if rows:
            latest = next(iter(rows.values())).created_at
            yield AgentArrivals(
                agent.id, latest, len(rows), list(_iter_incomplete_turns(context, rows))
            )


def _iter_incomplete_turns(context: Context, rows: dict[bytes, Row]) -> Iterator[LackingTurns]:
    trace_ids_by_field: dict[MissingField, list[bytes]] = {}
    for trace_id, row in rows.items():
        for missing_field in _iter_missing_fields(trace_id, row):
            trace_ids_by_field.setdefault(missing_field, []).append(trace_id)
    latest = load_turns(context, [trace_ids[0] for trace_ids in trace_ids_by_field.values()])
    remediations_by_trace = {
        turn.trace_id: find_remediations({span.origin.scope_name for span in _sample_spans(turn)})
        for turn in latest
    }
    for missing_field, trace_ids in trace_ids_by_field.items():
        if remediations := remediations_by_trace.get(trace_ids[0]):
            row, fix = rows[trace_ids[0]], getattr(remediations, missing_field)
            yield LackingTurns(
                missing_field, len(trace_ids), remediations.sender, fix, row.conversation_id, row.id
            )


def _iter_missing_fields(trace_id: bytes, row: Row) -> Iterator[MissingField]:
    """Yield the fields that `row` is missing. Text and tokens are expected only if it succeeded."""
    if row.status == "succeeded" and not (row.user_message or row.answer_preview):
        yield "content"
    if row.status == "succeeded" and not row.tokens_used:
        yield "tokens"
    if row.status != "running" and row.conversation_id == trace_id.hex():
        yield "conversation_id"
