"""Builds a turn's index record. After any change to the record, increment `INDEX_VERSION`."""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Callable
from typing import Any, get_args

from msgspec import Struct

from turnlog.services.analytics.text_search import Field, SearchText, build_search_text
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.findings.answer_findings import CheckedTurn, build_checked_turn, check_answer
from turnlog.services.findings.sources import build_attribution
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.services.turn_store.records import Conversation
from turnlog.services.turn_store.tool_inventory import ToolRecord, extract_records
from turnlog.traces.analysis.scores import LatestScore, select_latest_scores
from turnlog.traces.analysis.status import ABANDONED_SECONDS, QUIET_SECONDS
from turnlog.traces.analysis.turn_detail import TurnDetailBuilder
from turnlog.traces.analysis.turn_summary import TurnAnalysis, TurnFacts
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.evaluation.grades import SubjectTurn
from turnlog.traces.findings import rules
from turnlog.traces.findings.baselines import compute_cohort_key, compute_shape_key, get_top_score
from turnlog.traces.findings.error_groups import collect_error_occurrences
from turnlog.traces.findings.rules import Finding
from turnlog.traces.json_values import as_text
from turnlog.traces.models import AgentSettings, Retrieval, Turn
from turnlog.traces.pricing.costs import LineItem
from turnlog.traces.replay.outcomes import build_outcome
from turnlog.traces.sources.checks import AnswerFinding

INDEX_VERSION = 4
MAX_TIMESTAMP_NS = 2**63 - 1

TEXT_FIELDS: tuple[Field, ...] = get_args(Field)
_ROW_COLUMNS = {
    **dict.fromkeys(
        ("id", "conversation_id", "user_id", "release", "environment", "prompt_version", "model"),
        "VARCHAR",
    ),
    **dict.fromkeys(
        (
            *("tokens_used", "input_tokens", "cached_input_tokens", "output_tokens"),
            *("latency_ms", "prep_latency_ms", "graph_latency_ms"),
            *("retrieval_ms", "model_ms", "tool_ms", "tool_call_count", "tool_error_count"),
        ),
        "BIGINT",
    ),
    "cost_cents": "DOUBLE",
    "settled_cost_cents": "DOUBLE",
    "tags": "VARCHAR[]",
}
COLUMNS = {
    "record": "BIGINT",  # identifies this version of the turn
    "turn_key": "BIGINT",  # the keys are hashes, which are faster to match and count than ids
    "conversation_key": "BIGINT",
    "user_key": "BIGINT",
    "trace_id": "VARCHAR",
    "start_ns": "BIGINT",
    "end_ns": "BIGINT",  # for an unfinished turn, the time of its latest span
    "read_at": "DOUBLE",
    "expires_at": "BIGINT",
    "is_what_if": "BOOLEAN",
    # The status of an unfinished turn depends on the current time and on later turns.
    "first_status": "VARCHAR",
    "later_status": "VARCHAR",
    "later_status_from": "DOUBLE",
    "is_paused": "BOOLEAN",
    **_ROW_COLUMNS,
    "metadata": "MAP(VARCHAR, VARCHAR)",
    "feedback": "VARCHAR",
    "verdict": "VARCHAR",  # an operator's verdict, never a `verdict` score from an agent key
    # Contains every score name of the turn. The value is NULL if a score has only a label or
    # comment.
    "score_values": "MAP(VARCHAR, DOUBLE)",
    "score_labels": "MAP(VARCHAR, VARCHAR)",
    "score_versions": "MAP(VARCHAR, VARCHAR)",  # evaluator versions by score name
    "updated_at": "DOUBLE",  # the arrival time of the turn's latest span
    "awaits_idle": "BOOLEAN",  # the conversation's last turn, and too recent to grade
    "has_conversation_score": "BOOLEAN",
    "own_findings": "VARCHAR[]",  # findings that need no baseline
    "faults": "STRUCT(fingerprint VARCHAR, kind VARCHAR, name VARCHAR, step_id VARCHAR)[]",
    "shape": "VARCHAR",
    "likeness": "BIGINT",
    "top_score": "DOUBLE",
    "prompt_tokens": "BIGINT",
    "is_unpriced": "BOOLEAN",
    "is_text_cut": "BOOLEAN",
    "documents": "VARCHAR[]",
    "hits": "STRUCT(name VARCHAR, id VARCHAR, chunk BIGINT, chunk_id VARCHAR, followed BOOLEAN)[]",
    "tools": "STRUCT(name VARCHAR, calls BIGINT, errors BIGINT, ms DOUBLE)[]",
    "models": (
        "STRUCT(name VARCHAR, calls BIGINT, ms DOUBLE,"
        " input BIGINT, cached BIGINT, output BIGINT)[]"
    ),
    "lines": (
        "STRUCT(kind VARCHAR, name VARCHAR, basis BIGINT, calls BIGINT, cents DOUBLE,"
        " is_unpriced BOOLEAN, input BIGINT, cached BIGINT, output BIGINT, other_cents DOUBLE)[]"
    ),
}
SCORE_COLUMNS = ("score_values", "score_labels", "score_versions")
TEXT_COLUMNS = {f"{field}_text": "VARCHAR" for field in TEXT_FIELDS}

PricingKey = tuple[
    str, str, str | None, bool, bool
]  # the fields of a line item that select its price


class TurnRecord(Struct, gc=False):
    values: dict[str, Any]  # by column name, including `TEXT_COLUMNS`
    bases: set[PricingKey]
    text_size: int
    checked: CheckedTurn | None  # to be stored for the conversation's findings
    tool_records: list[ToolRecord] = []  # for the agent's tool inventory

    def set_score(self, name: str, score: LatestScore) -> None:
        """Set the score `name` to `score`, replacing any existing value.

        A derived `score` must have a `version`.
        """
        self.remove_score(name)
        self.values["score_values"][name] = score.value
        if score.label is not None:
            self.values["score_labels"][name] = score.label
        if score.version is not None:
            self.values["score_versions"][name] = score.version

    def remove_score(self, name: str) -> None:
        for column in SCORE_COLUMNS:
            self.values[column].pop(name, None)


type GradeTurn = Callable[[TurnRecord, Callable[[], SubjectTurn], TurnFacts], None]


def hash_to_key(name: str) -> int:
    digest = hashlib.blake2b(name.encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def hash_pricing_key(pricing_key: PricingKey) -> int:
    return hash_to_key(repr(pricing_key))


def extract_search_texts(turn: Turn) -> dict[Field, SearchText]:
    calls = turn.tool_calls
    return {
        "message": build_search_text([turn.user_message]),
        "answer": build_search_text([turn.assistant_response]),
        "tools": build_search_text([part for call in calls for part in (call.input, call.output)]),
        "errors": build_search_text(
            [turn.error, *(c.error for c in calls), *(s.error for s in turn.steps)]
        ),
        "hits": build_search_text(
            [part for hit in turn.retrievals for part in (hit.document_name, hit.content)]
        ),
    }


def build_turn_record(
    context: Context,
    stored: StoredTurn,
    conversation: Conversation,
    read_at: float,
    grade_turn: GradeTurn,
) -> TurnRecord:
    head = stored.manifest
    assert head.row_location
    analysis, summary = stored.summarize_spans(stored.load_span_summaries().values())
    row, facts, outcome = summary.row, summary.facts, summary.facts.outcome
    timeout_seconds = QUIET_SECONDS if outcome.ends_when_idle else ABANDONED_SECONDS
    # Index the answer immediately, because an elapsed timeout produces no change event.
    row.conversation_id, row.status = conversation.id, outcome.get_status(timeout_seconds)
    readers = map(SpanReader, stored.get_delta_spans())
    turn = TurnDetailBuilder(analysis, readers, AgentSettings()).build_turn(
        row, steps_truncated=head.is_truncated
    )
    texts = extract_search_texts(turn)
    answer_findings, followed = check_answer(build_attribution(context, conversation, stored, turn))
    findings: list[Finding | AnswerFinding] = [
        *answer_findings,
        *rules.detect_findings([(row, facts)], AgentSettings()),
    ]
    lines = {_get_pricing_key(line): line for line in facts.lines}
    end_ns = max((step.end_ns or step.start_ns for step in analysis.tree.steps), default=0)
    values: dict[str, Any] = {name: getattr(row, name) for name in _ROW_COLUMNS} | {
        "record": secrets.randbits(63),
        "turn_key": hash_to_key(stored.trace_id.hex()),
        "conversation_key": hash_to_key(conversation.id),
        "user_key": hash_to_key(row.user_id) if row.user_id else None,
        "trace_id": stored.trace_id.hex(),
        "start_ns": min(storage_keys.parse_start_ns(head.row_location.sort_key), MAX_TIMESTAMP_NS),
        "end_ns": min(end_ns, MAX_TIMESTAMP_NS),
        "read_at": read_at,
        "expires_at": head.expires_at,
        "is_what_if": bool(conversation.forked_from),
        "first_status": outcome.get_status(is_latest=False),
        "later_status": outcome.get_status(timeout_seconds, is_latest=False)
        if outcome.is_open
        else None,
        "later_status_from": head.idle_since + timeout_seconds if outcome.is_open else None,
        "is_paused": outcome.interrupted,
        "metadata": {name: as_text(value) for name, value in row.metadata.items()},
        "feedback": row.feedback,
        "verdict": row.verdict,
        **{column: {} for column in SCORE_COLUMNS},
        "updated_at": head.updated_at,
        "awaits_idle": False,
        "has_conversation_score": False,
        "own_findings": sorted({item.kind for item in findings}),
        "faults": collect_error_occurrences(turn),
        "shape": compute_shape_key(facts),
        "likeness": compute_cohort_key(row, facts),
        "top_score": get_top_score(facts),
        "prompt_tokens": facts.prompt_tokens,
        "is_unpriced": bool(row.unpriced_models),
        "is_text_cut": any(item.is_truncated for item in texts.values()),
        "documents": list({title: None for hit in facts.hits if (title := hit[0] or hit[1])}),
        "hits": _build_hit_values(facts, [turn.retrievals[hit_index] for hit_index in followed]),
        "tools": _aggregate_tools(analysis),
        "models": _aggregate_models(analysis, facts, row.model),
        "lines": [_build_line_value(line) for line in facts.lines],
    }
    values |= {f"{field}_text": item.text for field, item in texts.items()}
    text_size = sum(len(values[name]) for name in TEXT_COLUMNS)
    record = TurnRecord(
        values,
        set(lines),
        text_size,
        build_checked_turn(conversation, stored, row.id, answer_findings),
    )
    record.tool_records = extract_records(turn, values["start_ns"], head.expires_at)
    for name, score in select_latest_scores(turn.scores).items():
        record.set_score(name, score)
    grade_turn(record, lambda: SubjectTurn(turn, build_outcome(turn, followed, findings)), facts)
    return record


def _build_hit_values(facts: TurnFacts, followed: list[Retrieval]) -> list[dict[str, Any]]:
    used = {
        (hit.document_name, hit.document_id, hit.chunk_index, hit.score, hit.chunk_id)
        for hit in followed
    }
    return [
        {"name": hit[0], "id": hit[1], "chunk": hit[2], "chunk_id": hit[4], "followed": hit in used}
        for hit in facts.hits
    ]


def _get_pricing_key(line: LineItem) -> PricingKey:
    return line.kind, line.name, line.response_name, line.is_reported, line.splits_tokens


def _build_line_value(line: LineItem) -> dict[str, Any]:
    return {
        "kind": line.kind,
        "name": line.name,
        "basis": hash_pricing_key(_get_pricing_key(line)),
        "calls": line.calls,
        "cents": line.cents,
        "is_unpriced": line.is_partial or (line.cents is None and line.kind == "model"),
        "input": line.input_tokens,
        "cached": line.cached_tokens,
        "output": line.output_tokens,
        "other_cents": line.other_cents,
    }


def _aggregate_tools(analysis: TurnAnalysis) -> list[dict[str, Any]]:
    tools: dict[str, dict[str, Any]] = {}
    for call in analysis.calls:
        tool = tools.setdefault(call.name, {"name": call.name, "calls": 0, "errors": 0, "ms": 0.0})
        tool["calls"] += call.is_counted
        tool["errors"] += call.failed
        if call.step and call.step.end_ns:
            tool["ms"] += (call.step.end_ns - call.step.start_ns) / 1e6
    return list(tools.values())


def _aggregate_models(
    analysis: TurnAnalysis, facts: TurnFacts, answer_model: str | None
) -> list[dict[str, Any]]:
    sums: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0.0, 0, 0, 0])
    for name in filter(None, (answer_model, *facts.models)):
        sums[name]
    for call in analysis.billable_calls:
        step, usage, totals = call.step, call.usage, sums[call.model_info.name or "unknown"]
        totals[0] += 1
        totals[1] += max(0, step.end_ns - step.start_ns) / 1e6
        if usage:
            totals[2] += usage.input or 0
            totals[3] += usage.cache_read
            totals[4] += usage.output or 0
    names = ("name", "calls", "ms", "input", "cached", "output")
    return [dict(zip(names, (name, *totals), strict=True)) for name, totals in sums.items()]
