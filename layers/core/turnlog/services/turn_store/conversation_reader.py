"""Reads a conversation's rows with their turn indexes, current prices and current status."""

from collections.abc import Sequence
from functools import partial

import msgspec

from turnlog.errors import NotFound
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store.conversation_ids import SenderIdentity, resolve_conversation_id
from turnlog.services.turn_store.reader import load_turns
from turnlog.services.turn_store.records import Conversation, StoredRow
from turnlog.storage.store import unpack_uncompressed
from turnlog.storage.table import Entry
from turnlog.traces.analysis.span_summary import RULES_VERSION
from turnlog.traces.analysis.turn_summary import TurnFacts
from turnlog.traces.models import AgentSettings, Row
from turnlog.traces.pricing import costs

decode_facts = msgspec.msgpack.Decoder(TurnFacts).decode

_FINAL_STATUSES = ("succeeded", "failed")
_DEFAULT_SETTINGS = AgentSettings()


def build_not_found_error() -> NotFound:
    return NotFound("No such conversation.")


def find_conversation(
    context: Context, conversation_id: str, agent_id: str | None = None
) -> Conversation:
    conversation = _load_conversation(context, conversation_id)
    if conversation and agent_id not in (None, conversation.agent_id):
        conversation = _load_conversation(
            context, get_stored_conversation_id(context, agent_id or "", conversation_id)
        )
    if not conversation or not conversation.exists or agent_id not in (None, conversation.agent_id):
        raise build_not_found_error()
    return conversation


def get_stored_conversation_id(
    context: Context, agent_id: str, conversation_id: str, user_id: str | None = None
) -> str:
    """Return the stored id for the `conversation_id` that `agent_id` sends."""
    sender = SenderIdentity(agent_id, user_id)
    return resolve_conversation_id(partial(_load_conversation, context), conversation_id, sender)


def _load_conversation(context: Context, conversation_id: str) -> Conversation | None:
    key = storage_keys.get_conversation_key(context.tenant, conversation_id)
    return context.store.get(key, Conversation)


def load_agent_settings(context: Context, agent_id: str) -> AgentSettings:
    key = storage_keys.get_agent_settings_key(context.tenant, agent_id)
    return context.store.get(key, AgentSettings) or _DEFAULT_SETTINGS


def load_current_rows(context: Context, entries: Sequence[Entry]) -> list[StoredRow]:
    """Decode `entries`, recomputing rows that are stale or have an older `RULES_VERSION`."""
    rows = unpack_uncompressed(entries, StoredRow)
    stale_positions = {
        storage_keys.parse_trace_id(entries[position][0]): position
        for position, row in enumerate(rows)
        if row.rules_version != RULES_VERSION
    }
    for turn in load_turns(context, list(stale_positions)):
        summary = turn.summarize_spans(turn.load_span_summaries().values())[1]
        if turn.manifest.row_location:
            summary.row.conversation_id = turn.manifest.row_location.conversation_id
        rows[stale_positions[turn.trace_id]] = turn.build_stored_row(summary)
    return rows


class ConversationReader:
    def __init__(
        self, context: Context, conversation: Conversation, settings: AgentSettings | None = None
    ) -> None:
        self.context, self.conversation = context, conversation
        self.settings = settings or load_agent_settings(context, conversation.agent_id)
        self._now = context.store.now()
        self._has_custom_prices = bool(self.settings.models) or any(
            rule.price_cents is not None for rule in self.settings.tools.values()
        )

    @classmethod
    def load(
        cls, context: Context, conversation_id: str, agent_id: str | None = None
    ) -> ConversationReader:
        return cls(context, find_conversation(context, conversation_id, agent_id))

    @property
    def has_all_turns(self) -> bool:
        return self._now < (self.conversation.first_expiry or float("inf"))

    @property
    def has_current_rows(self) -> bool:
        """Whether all stored rows are current, so that no row must be recomputed from its spans."""
        return (
            not self.conversation.totals.stale_row_count
            and self.conversation.rules == RULES_VERSION
        )

    def count_turns(self) -> int:
        if self.has_all_turns:
            return self.conversation.turns_ever
        return self.context.store.count(
            storage_keys.get_rows_range(self.context.tenant, self.conversation.id)
        )

    def get_first_index(self, turn_count: int) -> int:
        return self.conversation.inherited_turns + self.conversation.turns_ever - turn_count

    def get_turn_index(self, sort_key: str) -> int:
        """Return the index of the turn at `sort_key`.

        Rows are counted from the nearer end of the conversation, or from the last turn if any turn
        has expired.
        """
        conversation, count_items = self.conversation, self.context.store.count
        get_range = partial(storage_keys.get_rows_range, self.context.tenant, conversation.id)
        if self.has_all_turns and conversation.first_sort <= sort_key < conversation.last_sort:
            sort_keys = (conversation.first_sort or sort_key, sort_key, conversation.last_sort)
            first_ns, turn_ns, last_ns = map(storage_keys.parse_start_ns, sort_keys)
            if turn_ns - first_ns < last_ns - turn_ns:
                return conversation.inherited_turns + count_items(get_range(before=sort_key))
        later_count = count_items(get_range(sort_key)) if sort_key != conversation.last_sort else 0
        return max(0, self.get_first_index(later_count + 1))

    def read_rows(self, entries: Sequence[Entry], first_index: int) -> list[Row]:
        """Return the rows for `entries`, which must be consecutive turns from `first_index`."""
        return self.build_rows(entries, load_current_rows(self.context, entries), first_index)

    def build_rows(
        self, entries: Sequence[Entry], stored: Sequence[StoredRow], first_index: int
    ) -> list[Row]:
        rows, has_custom_prices = [], self._has_custom_prices
        for position, record in enumerate(stored):
            row = record.to_row()
            row.turn_index = first_index + position
            if has_custom_prices or row.status not in _FINAL_STATUSES:
                self.update_status_and_cost(
                    row, decode_facts(record.facts), entries[position][0], record.idle_since
                )
            rows.append(row)
        return rows

    def update_status_and_cost(
        self, row: Row, facts: TurnFacts, sort_key: str, idle_since: float
    ) -> None:
        is_latest = sort_key >= self.conversation.last_sort
        row.status = facts.outcome.get_status(self._now - idle_since, is_latest=is_latest)
        if self._has_custom_prices:
            row.cost_cents, row.unpriced_models = costs.compute_total(facts.lines, self.settings)

    def load_all_rows(self) -> tuple[list[Row], list[StoredRow]]:
        key_range = storage_keys.get_rows_range(self.context.tenant, self.conversation.id)
        entries = list(self.context.store.iter_range(key_range, 2000))
        stored = load_current_rows(self.context, entries)
        return self.build_rows(entries, stored, self.get_first_index(len(entries))), stored
