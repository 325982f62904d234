"""Ingests a turn that is posted as JSON."""

import secrets

from google.protobuf.message import DecodeError

from turnlog import ids
from turnlog.errors import Conflict, InvalidInputError
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.roles import DEBUG_ROLES, MANAGE_ROLES
from turnlog.services.ingest.spans import IngestPolicy
from turnlog.services.turn_store.conversation_reader import (
    ConversationReader,
    get_stored_conversation_id,
)
from turnlog.services.turn_store.details import find_turn, get_sort_key, get_turn
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.services.turn_store.records import Conversation
from turnlog.services.turn_store.score_names import TOO_MANY_NAMES
from turnlog.services.turn_store.writer import MAX_STEPS, TurnWriter
from turnlog.storage.store import Transaction
from turnlog.traces.analysis.span_summary import summarise_span
from turnlog.traces.analysis.turn_detail import TurnDetailBuilder
from turnlog.traces.analysis.turn_summary import TurnAnalysis, summarise_turn
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.formats.turn_input import PostedTurn
from turnlog.traces.formats.turn_to_spans import to_spans
from turnlog.traces.models import AgentSettings, Turn
from turnlog.traces.otlp.protobuf import RejectionCounts


def post_turn(
    context: Context, agent_id: str, conversation_id: str, posted: PostedTurn
) -> tuple[Turn, bool]:
    """Store `posted`. Return the stored turn, and whether this call created it."""
    turn_id = posted.id or secrets.token_hex(16)
    if ids.is_too_long(turn_id):
        raise InvalidInputError(f"id: it may be {ids.MAX_ID_BYTES} bytes at most.")
    if len(posted.tool_calls) > MAX_STEPS:
        raise InvalidInputError(f"tool_calls: a turn holds at most {MAX_STEPS:,} steps.")
    if context.caller.role not in DEBUG_ROLES:
        posted.scores = [score.model_copy(update={"source": "agent"}) for score in posted.scores]
    policy = IngestPolicy(context)
    conversation_id = get_stored_conversation_id(context, agent_id, conversation_id, posted.user_id)
    settled_cents = posted.settled_cost_cents if context.caller.role in MANAGE_ROLES else None
    rejections = RejectionCounts()  # from the transaction attempt that committed

    def write_turn(txn: Transaction) -> tuple[bool | None, str, str]:
        """Return whether the turn was created (None if deleted), its conversation id and its id."""
        writer = policy.create_writer(txn)
        txn.after_commit.append(lambda: rejections.update(writer.rejections))
        turn = resolve_turn(writer, conversation_id, turn_id)
        if what_if_turn := _find_what_if_turn(context, txn, writer, turn, conversation_id, turn_id):
            fork_id = what_if_turn.manifest.pinned_conversation_id or conversation_id
            return (
                store_turn(txn, writer, what_if_turn, fork_id),
                fork_id,
                what_if_turn.trace_id.hex(),
            )
        return store_turn(txn, writer, turn, conversation_id), conversation_id, turn_id

    def store_turn(
        txn: Transaction, writer: TurnWriter, turn: StoredTurn, conversation_id: str
    ) -> bool | None:
        posted_summaries = [
            span_summary
            for span_summary in turn.load_span_summaries().values()
            if span_summary.reported_metrics
        ]
        if turn.manifest.has_ended and not any(root.provisional for root in posted_summaries):
            if settled_cents is not None and turn.manifest.billing.settled_cents is None:
                writer.add_billed_cost(
                    turn, settled_cents
                )  # the API key of an earlier import had no permission to set the cost
                writer.flush()
            return False
        conversation = txn.get(
            storage_keys.get_conversation_key(context.tenant, conversation_id), Conversation
        )
        turn_index = posted.turn_index
        if turn_index is None:
            turn_index = conversation.turns_ever if conversation else 0
        try:
            spans = to_spans(
                posted,
                turn_id,
                turn.trace_id,
                agent_id,
                conversation_id,
                int(txn.now * 1e9),
                turn_index,
            )
        except (DecodeError, ValueError) as error:
            raise InvalidInputError(
                "steps: an attribute nests too deep, or a time is out of range."
            ) from error
        span_count = turn.manifest.span_count
        writer.add_posted_turn(
            turn,
            policy.prepare_spans(spans, trusted=context.caller.role in DEBUG_ROLES),
            conversation_id,
            settled_cents=settled_cents,
            is_exported=bool(posted.steps) and all(step.otel for step in posted.steps or ()),
            is_truncated=posted.steps_truncated,
            is_complete=posted.status not in (None, "running"),
        )
        writer.flush()
        is_deleted = turn.manifest.is_deleted or turn.manifest.row_location is None
        return (
            None if is_deleted else turn.manifest.span_count > span_count and not posted_summaries
        )

    created, *turn_ref = context.store.transact(write_turn)
    if created is None:
        raise Conflict("The turn belongs to a conversation that was deleted.")
    if rejected_count := rejections[TOO_MANY_NAMES]:
        raise Conflict(
            f"The turn was stored, but {rejected_count:,} of its scores were not: {TOO_MANY_NAMES}."
        )
    if context.caller.role in DEBUG_ROLES:
        return get_turn(context, *turn_ref), created
    return _build_response_turn(context, posted, agent_id, *turn_ref), created


def _find_what_if_turn(
    context: Context,
    txn: Transaction,
    writer: TurnWriter,
    named_turn: StoredTurn,
    conversation_id: str,
    turn_id: str,
) -> StoredTurn | None:
    """Return the what-if turn that the posted `turn_id` completes, or None.

    The turn is matched by `turn_id`, or else as the last turn of the fork `conversation_id`.
    """
    manifest = named_turn.manifest
    if manifest.what_if.request or (manifest.pinned_conversation_id and not manifest.span_count):
        return named_turn
    key = storage_keys.get_conversation_key(context.tenant, conversation_id)
    fork = None if manifest.row_location else txn.get(key, Conversation)
    if not (fork and fork.forked_from and fork.last_sort):
        return None
    last_turn = writer.open_turn(storage_keys.parse_trace_id(fork.last_sort))
    is_repeat = any(step.turn_id == turn_id for step in last_turn.load_span_summaries().values())
    return (
        last_turn
        if last_turn.manifest.what_if.request and (is_repeat or not last_turn.manifest.has_ended)
        else None
    )


def _build_response_turn(
    context: Context, posted: PostedTurn, agent_id: str, conversation_id: str, turn_id: str
) -> Turn:
    """Build the response from `posted` alone, because an agent key may not read stored data."""
    reader = ConversationReader.load(context, conversation_id)
    stored = find_turn(context, conversation_id, turn_id)
    start_ns = storage_keys.parse_start_ns(get_sort_key(stored))
    spans = to_spans(posted, turn_id, stored.trace_id, agent_id, conversation_id, start_ns)
    readers = [SpanReader(span) for span in spans]
    analysis = TurnAnalysis(map(summarise_span, readers))
    row = summarise_turn(analysis, stored.trace_id, conversation_id).row
    row.turn_index = reader.get_turn_index(get_sort_key(stored))
    return TurnDetailBuilder(analysis, readers, AgentSettings()).build_turn(
        row, steps_truncated=posted.steps_truncated
    )


def resolve_turn(writer: TurnWriter, conversation_id: str, turn_id: str) -> StoredTurn:
    """Return the turn that `turn_id` identifies in `conversation_id`. It may have no spans yet."""
    candidates = ids.get_candidate_trace_ids(conversation_id, turn_id)
    writer.prefetch(candidates)
    turns = [writer.open_turn(trace_id) for trace_id in candidates]
    for turn in reversed(turns):
        location = turn.manifest.row_location
        if location and conversation_id in (
            location.conversation_id,
            turn.get_unqualified_conversation_id(),
        ):
            return turn
    # The id of another conversation's ended turn can be reused as a name in this one.
    first_manifest = turns[0].manifest
    return (
        turns[-1]
        if first_manifest.row_location
        and first_manifest.row_location.is_named
        and first_manifest.has_ended
        else turns[0]
    )
