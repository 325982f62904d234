"""Loads the turns that an evaluator grades."""

from itertools import chain, islice

from turnlog.guardrails import Scrubber
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.findings.answer_findings import check_answer
from turnlog.services.findings.sources import load_attribution
from turnlog.services.grading.records import Target
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.details import get_sort_key, locate_turn
from turnlog.services.turn_store.reader import StoredTurn, iter_loaded_turns, load_turns
from turnlog.traces.evaluation.definitions import Scope
from turnlog.traces.evaluation.grades import Subject, SubjectTurn
from turnlog.traces.findings import rules
from turnlog.traces.models import AgentSettings
from turnlog.traces.replay.outcomes import build_outcome

MAX_SUBJECT_TURNS = 200
IDLE_SECONDS = 15 * 60  # since the last span, before a conversation is graded


def load_subject(
    context: Context, target: Target, scope: Scope, scrubber: Scrubber | None = None
) -> Subject:
    """Load `target`, preceded by up to `MAX_SUBJECT_TURNS` - 1 turns if `scope` is conversation.

    Raises `NotFound` if the turn has expired or been deleted.
    """
    reader, last_turn, last_index = locate_turn(context, target.conversation_id, target.trace_id)
    turns = [last_turn]
    if scope == "conversation" and last_index:
        # A fork inherits the turns of its source conversations.
        ranges = [(target.conversation_id, get_sort_key(last_turn))]
        rows = chain.from_iterable(
            context.store.query(
                storage_keys.get_rows_range(context.tenant, conversation_id, before=end_key),
                MAX_SUBJECT_TURNS - 1,
                descending=True,
            )
            for conversation_id, end_key in (*ranges, *reversed(reader.conversation.inherited))
        )
        sort_keys = [sort_key for sort_key, _ in islice(rows, MAX_SUBJECT_TURNS - 1)]
        earlier = load_turns(context, list(map(storage_keys.parse_trace_id, sort_keys)))
        turns += (turn for turn in earlier if turn.manifest.row_location)
        turns.sort(key=get_sort_key)
    return [
        _build_subject_turn(reader, turn, index, scrubber)
        for index, turn in enumerate(iter_loaded_turns(context, turns), last_index + 1 - len(turns))
    ]


def _build_subject_turn(
    reader: ConversationReader, stored: StoredTurn, index: int, scrubber: Scrubber | None
) -> SubjectTurn:
    attribution = load_attribution(reader, stored, index, scrubber)
    answer_findings, followed = check_answer(attribution)
    turn, facts = (
        attribution.turn,
        stored.summarize_spans(stored.load_span_summaries().values())[1].facts,
    )
    findings = rules.detect_findings([(turn, facts)], AgentSettings())
    return SubjectTurn(turn, build_outcome(turn, followed, [*answer_findings, *findings]))
