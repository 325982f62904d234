"""Ingests a batch of scores, with one commit for several turns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import batched

from msgspec import Struct
from pydantic import ValidationError

from turnlog import ids
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.ingest.scores import attribute_to_caller, find_scored_turn, prepare_scores
from turnlog.services.ingest.spans import IngestPolicy
from turnlog.services.turn_store.conversation_ids import SenderIdentity, resolve_conversation_id
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.services.turn_store.records import Conversation
from turnlog.services.turn_store.writer import MAX_WRITES_PER_TURN, TurnWriter
from turnlog.storage.store import Transaction
from turnlog.traces.formats.score_spans import build_score
from turnlog.traces.formats.turn_input import BatchScore
from turnlog.traces.models import Score
from turnlog.traces.otlp.span import Span

MAX_BATCH_SIZE = 1000


class ScoreError(Struct):
    index: int  # in the request's `scores`
    detail: str


class BatchResult(Struct):
    accepted: int
    errors: list[ScoreError]


class _Target(Struct, frozen=True):
    """The ids in an entry that select its turn."""

    conversation_id: str
    turn_id: str
    step_id: str | None


def add_scores(context: Context, agent_id: str, entries: Sequence[object]) -> BatchResult:
    """Store the valid scores in `entries`, and return the accepted count and the errors.

    If two scores of a turn have the same name, the later entry takes precedence.
    """
    errors: list[ScoreError] = []
    scores: dict[int, Score] = {}
    indexes_by_target: defaultdict[_Target, list[int]] = defaultdict(list)
    now_ns = int(context.store.now() * 1e9)
    for index, entry in enumerate(entries):
        if isinstance(parsed := _parse_entry(entry), str):
            errors.append(ScoreError(index, parsed))
            continue
        scores[index] = build_score(parsed, now_ns + index * 1000)
        target = _Target(parsed.conversation_id, parsed.turn_id, parsed.step_id)
        indexes_by_target[target].append(index)
    attribute_to_caller(context, scores.values())
    policy = IngestPolicy(context)
    # Turns of one conversation share a commit, which writes the conversation's record once.
    targets = sorted(indexes_by_target, key=lambda target: target.conversation_id)
    commit_size = context.store.table.commit_limit // MAX_WRITES_PER_TURN
    for group in batched(targets, commit_size, strict=False):
        batch = {t: {index: scores[index] for index in indexes_by_target[t]} for t in group}
        errors += context.store.transact(partial(_write_scores, policy, agent_id, batch))
    return BatchResult(len(entries) - len(errors), sorted(errors, key=lambda error: error.index))


def _parse_entry(entry: object) -> BatchScore | str:
    """Return `entry` as a score, or else the reason that it is invalid."""
    if not isinstance(entry, dict):
        return "A score must be a JSON object."
    try:
        parsed = BatchScore.model_validate(entry)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))[:100] or "score"
        return f"{field}: {first['msg'].removeprefix('Value error, ')}."
    for field in ("conversation_id", "turn_id"):
        if ids.is_too_long(getattr(parsed, field)):
            return f"{field}: an id may be {ids.MAX_ID_BYTES} bytes at most."
    return parsed


def _write_scores(
    policy: IngestPolicy,
    agent_id: str,
    batch: Mapping[_Target, dict[int, Score]],
    txn: Transaction,
) -> list[ScoreError]:
    tenant, writer = policy.context.tenant, policy.create_writer(txn)
    txn.prefetch(
        {storage_keys.get_conversation_key(tenant, target.conversation_id) for target in batch}
        | {
            storage_keys.get_manifest_key(tenant, trace_id)
            for target in batch
            for trace_id in ids.get_candidate_trace_ids(target.conversation_id, target.turn_id)
        }
    )
    errors: list[ScoreError] = []
    # Several targets can select one turn, which a commit must change only once.
    changes: dict[bytes, tuple[StoredTurn, str, dict[int, Score]]] = {}
    for target, scores in batch.items():
        if found := _find_turn(txn, writer, tenant, agent_id, target):
            changes.setdefault(found[0].trace_id, (*found, {}))[2].update(scores)
        else:
            detail = "turn_id: the turn belongs to another agent or conversation."
            errors += [ScoreError(index, detail) for index in scores]
    spans_by_index: dict[int, Span] = {}
    for turn, conversation_id, scores in changes.values():
        incoming = prepare_scores(policy, turn, conversation_id, list(scores.values()))
        spans_by_index |= {index: span for index, (span, _) in zip(scores, incoming, strict=True)}
        writer.append_spans(turn, incoming, agent_id=agent_id)
    writer.flush()
    return errors + [
        ScoreError(index, f"The score was not stored: {reason}.")
        for index, span in spans_by_index.items()
        if (reason := writer.get_score_rejection(span))
    ]


def _find_turn(
    txn: Transaction, writer: TurnWriter, tenant: str, agent_id: str, target: _Target
) -> tuple[StoredTurn, str] | None:
    """Return the turn of `target`, which may not have arrived, and its stored conversation id.

    Return None if the turn is in another conversation, or `agent_id` is not an agent of its
    conversation.
    """

    def find_conversation(conversation_id: str) -> Conversation | None:
        return txn.get(storage_keys.get_conversation_key(tenant, conversation_id), Conversation)

    trace_id = ids.parse_trace_id(target.turn_id)
    trace_location = writer.open_turn(trace_id).manifest.row_location if trace_id else None
    if trace_location and target.conversation_id == target.turn_id:
        # Before its spans had a conversation id, the turn was listed under its own trace id.
        conversation_id = trace_location.conversation_id
    else:
        sender = SenderIdentity(agent_id, None)
        conversation_id = resolve_conversation_id(find_conversation, target.conversation_id, sender)
    turn = find_scored_turn(writer, conversation_id, target.turn_id, target.step_id)
    location = turn.manifest.row_location
    if location and storage_keys.is_row(location.sort_key):
        conversation = find_conversation(location.conversation_id)
        # Until a turn ends, its agent id may be only a service name.
        if (
            turn.manifest.has_ended
            and conversation
            and agent_id not in conversation.get_agent_ids()
        ):
            return None
    elif trace_location and turn.trace_id != trace_id:
        return None
    return turn, conversation_id
