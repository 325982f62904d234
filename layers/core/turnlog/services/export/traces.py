"""The execution trace export. It is streamed, so memory use does not depend on its size."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from typing import Literal

from turnlog.batching import batch_by_size
from turnlog.errors import Forbidden
from turnlog.guardrails import Scrubber
from turnlog.services.common import audit_log, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.roles import MANAGE_ROLES
from turnlog.services.conversations.transcript import iter_messages
from turnlog.services.export.download import Download
from turnlog.services.export.turns_json import iter_turns_json
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.redaction.turns import (
    build_exported_conversation,
    build_scrubbed_turn,
    iter_exported_json,
    iter_exported_spans,
)
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.details import build_turn, find_turn, get_sort_key, walk_turns
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.traces.formats import export_json
from turnlog.traces.models import Turn
from turnlog.traces.otlp import protobuf

TraceFormat = Literal["json", "otlp", "evals"]

_MAX_BYTES_PER_REQUEST = 1 << 20
MAX_HISTORY_MESSAGES = 20  # a full history would make the file size quadratic in the turn count


def export_trace(
    context: Context,
    agent_id: str,
    conversation_id: str,
    export_format: TraceFormat,
    turn_id: str | None,
    *,
    scrub: bool,
) -> Download:
    if not scrub and context.caller.role not in MANAGE_ROLES:
        raise Forbidden("Only an owner or admin may export with scrub=false.")
    reader = ConversationReader.load(context, conversation_id, agent_id)
    conversation_id = reader.conversation.id
    turns: Iterable[StoredTurn]
    if turn_id is None:
        turns = walk_turns(context, storage_keys.get_rows_range(context.tenant, conversation_id))
        first_index = reader.get_first_index(reader.count_turns())
    else:
        turns = [single_turn := find_turn(context, conversation_id, turn_id)]
        first_index = reader.get_turn_index(get_sort_key(single_turn))
    scrubber = load_conversation_scrubber(context, reader.conversation) if scrub else None
    if not scrub:
        details = {"format": export_format, "turn_id": turn_id or "all"}
        context.store.transact(
            lambda txn: audit_log.record_action(
                context, txn, "export.unscrubbed", conversation_id, **details
            )
        )

    conversation = build_exported_conversation(reader.conversation, scrubber)
    title = conversation.id if turn_id is None else f"{conversation.id}-turn-{first_index}"
    if export_format == "otlp":
        spans = (span for turn in turns for span in iter_exported_spans(turn, scrubber))
        groups = batch_by_size(spans, lambda span: len(span.encoded), _MAX_BYTES_PER_REQUEST)
        requests = map(protobuf.encode_request, groups)
        return Download.from_title(title, "otlp.pb", "application/x-protobuf", requests)
    indexed_turns = enumerate(turns, first_index)
    if export_format == "evals":
        turn_views = (
            build_scrubbed_turn(reader, turn, index, scrubber)
            if scrubber
            else build_turn(reader, turn, index)
            for index, turn in indexed_turns
        )
        return Download.from_title(
            title,
            "evals.jsonl",
            "application/x-ndjson",
            _iter_eval_cases(reader, turn_views, scrubber),
        )
    encoded = (
        iter_turns_json(reader, first_index, scrubber)
        if turn_id is None
        else (iter_exported_json(reader, turn, index, scrubber) for index, turn in indexed_turns)
    )
    document = export_json.stream_trace_export(conversation, encoded)
    return Download.from_title(
        title, "trace.json" if scrub else "unscrubbed.json", "application/json", document
    )


def _iter_eval_cases(
    reader: ConversationReader, turns: Iterator[Turn], scrubber: Scrubber | None
) -> Iterator[bytes]:
    if (first_turn := next(turns, None)) is None:
        return
    messages = iter_messages(reader.context, reader.conversation, scrubber)
    earlier_messages = takewhile(
        lambda message: message.turn_index < first_turn.turn_index, messages
    )
    history = deque(
        ({"role": m.role, "content": m.text} for m in earlier_messages), MAX_HISTORY_MESSAGES
    )
    for turn in chain([first_turn], turns):
        yield export_json.encode(export_json.build_regression_case(turn, history)) + b"\n"
        for role, text in (("user", turn.user_message), ("assistant", turn.assistant_response)):
            if text:
                history.append({"role": role, "content": text})
