"""Ingests scores. A score that arrives before its turn is stored until the turn arrives."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from turnlog import ids
from turnlog.errors import Conflict, InvalidInputError
from turnlog.services.common.context import Context
from turnlog.services.common.key_records import get_caller_name
from turnlog.services.common.roles import DEBUG_ROLES
from turnlog.services.ingest.json_turn import resolve_turn
from turnlog.services.ingest.spans import IngestPolicy
from turnlog.services.turn_store import sessions
from turnlog.services.turn_store.conversation_ids import find_moved_conversation_id
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.services.turn_store.writer import IncomingSpan, TurnWriter
from turnlog.storage.store import Transaction
from turnlog.traces.analysis.scores import collect_scores
from turnlog.traces.analysis.span_tree import OPEN_END
from turnlog.traces.formats.langfuse_scores import parse_langfuse_score
from turnlog.traces.formats.score_spans import build_score, build_score_span
from turnlog.traces.formats.turn_input import GivenScore
from turnlog.traces.json_values import as_name
from turnlog.traces.models import Score


def add_score(
    context: Context, conversation_id: str | None, turn_id: str, score_input: GivenScore
) -> Score:
    return context.store.transact(
        prepare_score_write(context, conversation_id, turn_id, score_input)
    )


def prepare_score_write(
    context: Context,
    conversation_id: str | None,
    turn_id: str,
    score_input: GivenScore,
    evaluator_version: str | None = None,
) -> Callable[[Transaction], Score]:
    """Return a transaction function that adds `score_input` to the turn `turn_id`.

    `turn_id` is a trace id if `conversation_id` is None. If `evaluator_version` is set, the score's
    source is `evaluator` instead of the caller.
    """
    score, policy = (
        _build_attributed_score(context, score_input, evaluator_version),
        IngestPolicy(context),
    )
    if conversation_id == turn_id:
        conversation_id = find_moved_conversation_id(context, turn_id) or conversation_id

    def write_score(txn: Transaction) -> Score:
        writer = policy.create_writer(txn)
        turn = find_scored_turn(writer, conversation_id, turn_id, score.step_id)
        incoming = prepare_scores(policy, turn, conversation_id, [score])
        writer.append_spans(turn, incoming)
        writer.flush()
        if writer.rejections:
            raise Conflict(f"The score was not stored: {min(writer.rejections)}.")
        return next(iter(collect_scores([incoming[0][0]])), score)  # masked under `mask_at_ingest`

    return write_score


def store_langfuse_score(context: Context, payload: dict[str, Any]) -> str | None:
    """Store the score in `payload`, and return None, or return the reason for rejecting it.

    The reason contains no values from `payload`.
    """
    trace_id = as_name(payload.get("traceId")) or ""
    if not ids.parse_trace_id(trace_id):
        return "traceId: a score needs the id of a trace, which is 32 hexadecimal digits."
    try:
        add_score(context, None, trace_id, parse_langfuse_score(payload))
    except (Conflict, InvalidInputError) as error:
        return str(error)
    return None


def prepare_scores(
    policy: IngestPolicy, turn: StoredTurn, conversation_id: str | None, scores: Sequence[Score]
) -> list[IncomingSpan]:
    """Return a span for each of `scores`, which must all have the same `source`."""
    # Make score spans children of the root span, so that exported traces have a single root.
    roots = turn.analyze_spans(turn.load_span_summaries().values()).tree.top_level_steps[:1]
    parent_id = roots[0].id if roots else b""
    spans = [build_score_span(score, turn.trace_id, conversation_id, parent_id) for score in scores]
    return policy.prepare_spans(spans, trusted=scores[0].source != "agent")


def attribute_to_caller(context: Context, scores: Iterable[Score]) -> None:
    """Set the source of `scores` to `operator` if the caller's role is in `DEBUG_ROLES`.

    Scores from an agent key are unchanged.
    """
    if context.caller.role in DEBUG_ROLES:
        caller_name = get_caller_name(context)
        for score in scores:
            score.source, score.by, score.by_name = "operator", context.caller.actor, caller_name


def _build_attributed_score(
    context: Context, score_input: GivenScore, evaluator_version: str | None = None
) -> Score:
    score = build_score(score_input, int(context.store.now() * 1e9))
    if evaluator_version:
        score.source, score.version = "evaluator", evaluator_version
    else:
        attribute_to_caller(context, [score])
    return score


def find_scored_turn(
    writer: TurnWriter, conversation_id: str | None, turn_id: str, step_id: str | None
) -> StoredTurn:
    if conversation_id:
        turn = resolve_turn(writer, conversation_id, turn_id)
    else:
        turn = writer.open_turn(ids.parse_trace_id(turn_id) or b"")
    while turn.manifest.session.merged_into:
        turn = writer.open_turn(turn.manifest.session.merged_into)
    if step_id and turn.manifest.session.index:
        for other in sessions.load_nearby_turns(writer, turn, 0, OPEN_END):
            if bytes.fromhex(step_id) in other.load_span_summaries():
                return other
    return turn
