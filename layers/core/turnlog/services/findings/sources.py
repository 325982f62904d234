"""Finds the sources of a stored turn's answer, including those in earlier turns."""

from collections.abc import Iterator
from itertools import chain

from opentelemetry.proto.trace.v1 import trace_pb2

from turnlog.guardrails import Scrubber
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.redaction.turns import build_scrubbed_turn
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.details import build_turn, get_sort_key, locate_turn
from turnlog.services.turn_store.reader import StoredTurn, load_turns
from turnlog.services.turn_store.records import Conversation
from turnlog.traces.models import AgentSettings, Turn
from turnlog.traces.sources.attribution import SourceAttribution
from turnlog.traces.sources.models import Sources

_MAX_EARLIER_TURNS = 40


def get_sources(context: Context, conversation_id: str, turn_id: str, *, scrub: bool) -> Sources:
    reader, turn, index = locate_turn(context, conversation_id, turn_id)
    scrubber = load_conversation_scrubber(context, reader.conversation) if scrub else None
    return load_attribution(reader, turn, index, scrubber).build_sources()


def load_attribution(
    reader: ConversationReader, turn: StoredTurn, index: int, scrubber: Scrubber | None
) -> SourceAttribution:
    """Return the source attribution of the answer of `turn`.

    If `scrubber` is set, offsets refer to the scrubbed text.
    """
    turn_view = _build_turn_view(reader, turn, index, scrubber)
    return build_attribution(reader.context, reader.conversation, turn, turn_view, scrubber)


def build_attribution(
    context: Context,
    conversation: Conversation,
    turn: StoredTurn,
    turn_view: Turn,
    scrubber: Scrubber | None = None,
) -> SourceAttribution:
    def has_dropped_attributes() -> bool:
        model_step_ids = {step.id for step in turn_view.steps if step.kind == "model"}
        spans = (
            span for span in turn.load_spans().stripped_spans if span.id.hex() in model_step_ids
        )
        return any(trace_pb2.Span.FromString(s.encoded).dropped_attributes_count for s in spans)

    earlier_turns = iter_earlier_turns(
        context, conversation, get_sort_key(turn), turn_view.turn_index, scrubber
    )
    return SourceAttribution(turn_view, earlier_turns, has_dropped_attributes)


def _build_turn_view(
    reader: ConversationReader, turn: StoredTurn, index: int, scrubber: Scrubber | None
) -> Turn:
    return (
        build_scrubbed_turn(reader, turn, index, scrubber)
        if scrubber
        else build_turn(reader, turn, index)
    )


def iter_earlier_turns(
    context: Context,
    conversation: Conversation,
    sort_key: str,
    index: int,
    scrubber: Scrubber | None,
) -> Iterator[Turn | None]:
    """Lazily yield the turns before `sort_key`, newest first.

    Yield a final None if turns were omitted because they expired or exceed `_MAX_EARLIER_TURNS`.
    """
    if sort_key == conversation.first_sort and not conversation.inherited:
        return
    reader = ConversationReader(context, conversation, AgentSettings())
    # A fork inherits the turns of its source conversations.
    ranges = [(conversation.id, sort_key), *reversed(conversation.inherited)]
    entries = chain.from_iterable(
        context.store.iter_range(
            storage_keys.get_rows_range(context.tenant, conversation_id, before=end_key),
            10,
            descending=True,
        )
        for conversation_id, end_key in ranges
    )
    for distance, (earlier_key, _) in enumerate(entries, 1):
        if distance > _MAX_EARLIER_TURNS:
            yield None
            return
        for turn in load_turns(context, [storage_keys.parse_trace_id(earlier_key)]):
            if turn.manifest.row_location:
                yield _build_turn_view(reader, turn, max(0, index - distance), scrubber)
    if not reader.has_all_turns:
        yield None
