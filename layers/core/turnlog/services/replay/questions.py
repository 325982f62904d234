"""Builds the question that a case sends, and the fork in which it runs."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from turnlog.errors import Conflict, NotFound
from turnlog.guardrails.engine.match import MARK_PREFIX
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.forks import creation
from turnlog.services.forks.recorded_calls import RecordedCall, extract_recorded_calls
from turnlog.services.forks.webhook import HistoryMessage
from turnlog.services.replay.records import Replay
from turnlog.services.replay.turn_reader import AnalyzedTurn, TurnReader
from turnlog.services.turn_store.conversation_reader import find_conversation
from turnlog.services.turn_store.conversation_writer import put_conversation
from turnlog.services.turn_store.records import Conversation
from turnlog.storage.store import Transaction
from turnlog.traces.analysis.span_summary import RULES_VERSION
from turnlog.traces.json_values import parse_structured
from turnlog.traces.replay.cases import (
    CaseToolCall,
    TurnLabels,
    build_original_observation,
    get_turn_labels,
    read_case,
)
from turnlog.traces.replay.checks import Checks, build_checks, iter_checks
from turnlog.traces.replay.outcomes import Observation


class Question(Struct):
    text: str
    history: list[HistoryMessage]
    calls: list[RecordedCall]
    checks: Checks
    before: Observation
    original: AnalyzedTurn | None
    labels: TurnLabels
    name: str | None = None

    @property
    def is_scrubbed(self) -> bool:
        sent = msgspec.json.encode((self.text, self.history, self.calls, self.checks, self.labels))
        return MARK_PREFIX.encode() in sent


def build_turn_question(
    replay: Replay, reader: TurnReader, conversation_id: str, turn_id: str
) -> Question:
    original = reader.read(conversation_id, turn_id)
    turn = original.turn
    earlier = reader.histories.get_messages_before(original.conversation, turn.turn_index)
    return Question(
        turn.user_message or "",
        [HistoryMessage(message.role, message.text) for message in earlier],
        extract_recorded_calls(turn.tool_calls),
        original.build_checks(replay.target, replay.checks),
        original.observed,
        original,
        _get_labels(original),
    )


def build_case_question(replay: Replay, reader: TurnReader, case_json: bytes) -> Question:
    """Build the `Question` for `case_json`.

    The case's original turn is the baseline if it is still stored.
    """
    case, checks = read_case(msgspec.json.decode(case_json))
    metadata, original = case.metadata, None
    if metadata.conversation_id and metadata.turn_id:
        with suppress(NotFound):
            original = reader.read(metadata.conversation_id[:300], metadata.turn_id)
    if original and original.conversation.agent_id != replay.agent_id:
        original = None
    return Question(
        case.input,
        [HistoryMessage(message.role, message.content) for message in metadata.history or ()],
        [_to_recorded_call(call) for call in case.tools_called or ()],
        build_checks([*iter_checks(checks), *iter_checks(replay.checks)]),
        original.observed if original else build_original_observation(case),
        original,
        metadata.get_labels() or _get_labels(original),
        case.name,
    )


def _get_labels(original: AnalyzedTurn | None) -> TurnLabels:
    if original is None:
        return TurnLabels()
    return get_turn_labels(original.turn, original.conversation.user_id)


def _to_recorded_call(call: CaseToolCall) -> RecordedCall:
    """Convert `call` to a `RecordedCall`.

    An exported call encodes its error as JSON text in `output`.
    """
    output = parse_structured(call.output) if type(call.output) is str else None
    if type(output) is dict and output.keys() == {"error"} and type(output["error"]) is str:
        return RecordedCall(call.name.strip(), call.input_parameters, error=output["error"])
    return RecordedCall(call.name.strip(), call.input_parameters, call.output)


def open_fork(context: Context, replay: Replay, fork_id: str, question: Question) -> Conversation:
    """Return the fork `fork_id`, creating it on the first call."""
    if original := question.original:
        source_id, turn_id = original.conversation.id, original.turn.id
        creation.create_fork(context, source_id, turn_id, fork_id=fork_id, replay_id=replay.id)
        return find_conversation(context, fork_id)

    def write(txn: Transaction) -> Conversation:
        fork = txn.get(storage_keys.get_conversation_key(context.tenant, fork_id), Conversation)
        if fork is None:
            fork = Conversation(
                fork_id, replay.agent_id, context.get_retention_expiry(), RULES_VERSION
            )
            fork.forked_from = fork.replay_id = replay.id
            fork.user_id = question.labels.user_id
            fork.forked_at_ns = int(txn.now * 1e9)
            put_conversation(txn, context.tenant, fork)
        elif not fork.exists:
            raise Conflict("Its fork was deleted.")
        return fork

    return context.store.transact(write)
