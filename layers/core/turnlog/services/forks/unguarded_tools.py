"""Finds the tools that a what-if run could execute unguarded, and requires consent for them."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from turnlog.errors import Conflict, Unavailable
from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store import tool_inventory
from turnlog.services.turn_store.agent_index import load_latest_agent_rows, walk_conversations
from turnlog.services.turn_store.conversation_reader import (
    ConversationReader,
    decode_facts,
    load_agent_settings,
    load_current_rows,
)
from turnlog.services.turn_store.details import build_turn
from turnlog.services.turn_store.reader import load_turns
from turnlog.services.turn_store.records import Conversation, StoredRow
from turnlog.services.turn_store.tool_inventory import ToolRecord
from turnlog.traces.analysis.span_summary import RULES_VERSION
from turnlog.traces.conventions.registry import HANDOFF_PREFIXES

UnguardedReason = Literal["unguarded", "no_trace_context", "unknown"]

_INDEXER_TIMEOUT_SECONDS = 5
_RECENT_ROW_COUNT = 100
_RECENT_DEFINITION_TURN_COUNT = 3


class UnguardedTool(Struct):
    tool: str
    reason: UnguardedReason


class ConsentRequiredError(Conflict):
    def __init__(self, tools: list[UnguardedTool]) -> None:
        names = ", ".join(tool.tool for tool in tools)
        super().__init__(
            f"These tools may run for real: {names}. Guard them, mark them as safe, or send"
            " allow_unguarded_tools: true."
        )
        self.extensions = {"unguarded_tools": tools}


def require_consent(context: Context, agent_id: str, extra_names: Iterable[str] = ()) -> None:
    """Raise `ConsentRequiredError` if a tool of `agent_id` or in `extra_names` is unguarded.

    Tools marked as safe are exempt. Raise `Unavailable` if a pending backfill may add tools.
    """
    if tools := find_unguarded_tools(context, agent_id, extra_names):
        raise ConsentRequiredError(tools)
    if jobs.is_backfill_pending(context) and any(
        conversation.rules != RULES_VERSION
        for _, conversation in walk_conversations(context, agent_id, _RECENT_ROW_COUNT)
    ):
        raise Unavailable(
            "The agent's tools are not all known until the backfill ends. Retry later, or send"
            " allow_unguarded_tools: true."
        )


def find_unguarded_tools(
    context: Context, agent_id: str, extra_names: Iterable[str] = ()
) -> list[UnguardedTool]:
    """Return the tools of `agent_id` and `extra_names` not known to be safe or guarded."""
    return _select_unguarded(
        context, agent_id, _load_current_records(context, agent_id), extra_names
    )


def recheck_consent(context: Context, agent_id: str) -> None:
    """Raise `ConsentRequiredError` if the tool inventory of `agent_id` has an unguarded tool.

    Unlike `require_consent`, this reads no turns, so it can run for each case of a replay.
    """
    records = tool_inventory.load_records(context, agent_id)
    if tools := _select_unguarded(context, agent_id, records, ()):
        raise ConsentRequiredError(tools)


def _select_unguarded(
    context: Context, agent_id: str, records: dict[str, ToolRecord], extra_names: Iterable[str]
) -> list[UnguardedTool]:
    rules, now = load_agent_settings(context, agent_id).tools, context.store.now()
    return [
        UnguardedTool(name, reason)
        for name in sorted({*records, *extra_names})
        if not (name in rules and rules[name].safe_in_what_if)
        and not name.startswith(HANDOFF_PREFIXES)
        and (reason := _get_reason(records.get(name), now))
    ]


def _get_reason(record: ToolRecord | None, now: float) -> UnguardedReason | None:
    if record is None:
        return "unknown"
    if record.untraced_expires_at > now:
        return "no_trace_context"
    if record.is_guarded is None:
        return None if record.is_decorated else "unknown"
    return None if record.is_guarded else "unguarded"


def _load_current_records(context: Context, agent_id: str) -> dict[str, ToolRecord]:
    """Return the tool inventory of `agent_id`, merged with records from its recent turns.

    The indexer may not have processed those turns yet.
    """
    context.deployment.feed.drain_changes(context.tenant, _INDEXER_TIMEOUT_SECONDS)
    records = tool_inventory.load_records(context, agent_id)
    entries = load_latest_agent_rows(context, agent_id, _RECENT_ROW_COUNT)
    rows, seen_names = load_current_rows(context, entries), set[str]()
    for index, ((sort_key, _), row) in enumerate(zip(entries, rows, strict=True)):
        names = decode_facts(row.facts).tools
        if index < _RECENT_DEFINITION_TURN_COUNT or not seen_names.issuperset(names):
            seen_names.update(names)
            for record in _read_records(context, sort_key, row):
                records[record.name] = tool_inventory.merge_records(
                    records.get(record.name), record
                )
    return records


def _read_records(context: Context, sort_key: str, row: StoredRow) -> list[ToolRecord]:
    key = storage_keys.get_conversation_key(context.tenant, row.values.conversation_id)
    conversation = context.store.get(key, Conversation)
    stored = next(iter(load_turns(context, [storage_keys.parse_trace_id(sort_key)])), None)
    if not (conversation and conversation.exists and stored and stored.manifest.row_location):
        return []  # deleted or expired since `row` was listed
    turn = build_turn(ConversationReader(context, conversation), stored, 0)
    return tool_inventory.extract_records(
        turn, storage_keys.parse_start_ns(sort_key), stored.manifest.expires_at
    )
