"""Stores a score as a span, so that it is scrubbed, exported, expired and deleted with its turn."""

import secrets
from datetime import datetime

from turnlog import ids
from turnlog.traces.analysis import scores
from turnlog.traces.formats.turn_input import GivenScore
from turnlog.traces.json_values import format_iso_time, to_unix_ns
from turnlog.traces.models import Score
from turnlog.traces.otlp.span import Span, SpanOrigin, make_span

_ORIGIN = SpanOrigin.from_attributes({}, "turnlog")


def build_score(score_input: GivenScore, now_ns: int) -> Score:
    """Return `score_input` with an id, a time no later than `now_ns`, and the source `agent`."""
    return Score(
        score_input.id or secrets.token_hex(8),
        score_input.name,
        score_input.value,
        score_input.label,
        score_input.comment,
        # A future timestamp would override every later score.
        format_iso_time(
            min(to_unix_ns(score_input.created_at), now_ns) if score_input.created_at else now_ns
        ),
        score_input.expected,
        score_input.step_id,
    )


def build_score_span(
    score: Score, trace_id: bytes, conversation_id: str | None, parent_id: bytes = b""
) -> Span:
    """Convert `score` to a span with a deterministic id, so that resending it is idempotent."""
    attributes = {
        scores.ID_ATTRIBUTE: score.id,
        scores.NAME_ATTRIBUTE: score.name,
        scores.VALUE_ATTRIBUTE: score.value,
        scores.LABEL_ATTRIBUTE: score.label,
        scores.COMMENT_ATTRIBUTE: score.comment,
        scores.EXPECTED_ATTRIBUTE: score.expected,
        scores.STEP_ID: score.step_id,
        scores.OPERATOR_ID: score.by if score.source == "operator" else None,
        scores.OPERATOR_NAME: score.by_name if score.source == "operator" else None,
        scores.EVALUATOR_VERSION: score.version if score.source == "evaluator" else None,
        "turnlog.conversation.id": conversation_id,
    }
    time_ns = to_unix_ns(datetime.fromisoformat(score.created_at))
    return make_span(
        _ORIGIN,
        {name: value for name, value in attributes.items() if value is not None},
        trace_id=trace_id,
        span_id=ids.derive_id(8, "score", score.source, score.id, score.created_at),
        parent_span_id=parent_id,
        name="score",
        start_time_unix_nano=time_ns,
        end_time_unix_nano=time_ns,
    )
