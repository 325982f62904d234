"""Updates the rows, conversations and agents of the turns that a commit changes."""

from collections.abc import Iterable

from turnlog.errors import Unavailable
from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.turn_store.conversation_ids import SenderIdentity, resolve_conversation_id
from turnlog.services.turn_store.hot_key_cache import get_cached_agent, read_agent
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.services.turn_store.records import (
    MAX_OTHER_USER_IDS,
    Agent,
    Conversation,
    PausedTurnEntry,
    RowLocation,
    StoredRow,
    Totals,
    TurnManifest,
)
from turnlog.services.turn_store.totals import sum_totals
from turnlog.storage.store import Transaction, unpack
from turnlog.storage.table import MAX_SORT_KEY
from turnlog.traces.analysis.span_summary import RULES_VERSION
from turnlog.traces.analysis.turn_summary import TurnSummary

# An agent record outlives its turns by this margin, so it is rewritten at most once a day.
_AGENT_MARGIN_SECONDS = 86_400
# Bounds the turns that a scrubbed read must scan because the secret index does not cover them.
MAX_UNINDEXED_TURNS = 16
_INDEX_DELAY_SECONDS = 2
_LONG_PAUSE_SECONDS = 3600
_MAX_LINKED_AGENTS = 50


class _ConversationChange:
    """One commit's changes to one conversation."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.added_totals: list[Totals] = []
        self.removed_totals: list[Totals] = []
        self.added_summaries: dict[str, TurnSummary] = {}
        self.first_added_sort_key = MAX_SORT_KEY
        self.rows: list[tuple[StoredTurn, StoredRow]] = []
        self.removed_sort_keys: set[str] = set()
        self._previous_turn_count, self._previous_expiry = (
            conversation.turns_ever,
            conversation.expires_at,
        )
        self.previous_agent_id = conversation.agent_id
        self.has_turn_to_scan = False

    def get_first_sort_key(self) -> str:
        return min(self.conversation.first_sort or MAX_SORT_KEY, self.first_added_sort_key)

    def invalidate_secret_index(self, sort_key: str) -> None:
        if sort_key < self.conversation.secrets_indexed_before:
            self.conversation.secrets_indexed_before, self.has_turn_to_scan = sort_key, True

    def needs_secret_index(self) -> bool:
        conversation = self.conversation
        # After a long idle period, a secret's source turn expires long before the turns that repeat
        # it.
        idle_seconds = (
            conversation.expires_at - self._previous_expiry if self._previous_turn_count else 0
        )
        return (
            self.has_turn_to_scan
            or idle_seconds > _LONG_PAUSE_SECONDS
            or conversation.turns_ever // MAX_UNINDEXED_TURNS
            > self._previous_turn_count // MAX_UNINDEXED_TURNS
        )


class ConversationWriter:
    def __init__(self, context: Context, txn: Transaction) -> None:
        self._tenant, self._txn, self._store = context.tenant, txn, context.store
        self._changes: dict[str, _ConversationChange] = {}
        configured_shards, default_shards = (
            context.deployment.settings.conversation_shards,
            self._store.table.shards,
        )
        self._shard_count = configured_shards if configured_shards > default_shards > 1 else 0

    def prefetch(self, changes: Iterable[tuple[TurnManifest, TurnSummary | None]]) -> None:
        conversation_ids, agent_ids = set(), set()
        for manifest, summary in changes:
            if manifest.row_location:
                conversation_ids.add(manifest.row_location.conversation_id)
            if summary and (summary.is_turn or summary.names_conversation):
                conversation_ids.add(summary.row.conversation_id)
                agent_ids.add(summary.row.agent_id)
        agent_keys = [
            storage_keys.get_agent_key(self._tenant, record_id) for record_id in agent_ids
        ]
        self._txn.prefetch(
            [
                storage_keys.get_conversation_key(self._tenant, record_id)
                for record_id in conversation_ids
            ]
            + [key for key in agent_keys if not get_cached_agent(self._txn, key)]
        )

    def _get_change(self, conversation_id: str) -> _ConversationChange:
        if (change := self._changes.get(conversation_id)) is None:
            stored = self._txn.get(
                storage_keys.get_conversation_key(self._tenant, conversation_id), Conversation
            )
            change = _ConversationChange(
                stored or Conversation(conversation_id, "", 0, RULES_VERSION)
            )
            self._changes[conversation_id] = change
        return change

    def qualify_id_on_conflict(self, turn: StoredTurn, summary: TurnSummary) -> None:
        """Move `turn` to a qualified conversation id if another agent owns the id in its spans."""
        if not summary.names_conversation:
            return
        row = summary.row
        self.remove_turn(turn.manifest)  # avoids a conflict with the turn's own earlier spans
        sender = SenderIdentity(
            row.agent_id, summary.user_id, summary.service_ids, summary.start_ns, summary.is_turn
        )
        resolved_id = resolve_conversation_id(self._find_conversation, row.conversation_id, sender)
        if resolved_id != row.conversation_id:
            turn.manifest.qualified_conversation_id = row.conversation_id = resolved_id
            # A sender-assigned turn id resolves only under the original conversation id.
            row.id = turn.trace_id.hex()

    def _find_conversation(self, conversation_id: str) -> Conversation | None:
        if change := self._changes.get(conversation_id):
            return change.conversation
        return self._txn.get(
            storage_keys.get_conversation_key(self._tenant, conversation_id), Conversation
        )

    def get_agent_id(self, conversation_id: str) -> str:
        return self._get_change(conversation_id).conversation.agent_id

    def was_deleted(self, summary: TurnSummary) -> bool:
        """Return whether the turn in `summary` started before its conversation was deleted."""
        if not (summary.is_turn or summary.names_conversation):
            return False
        conversation = self._get_change(summary.row.conversation_id).conversation
        if summary.start_ns <= conversation.deleted_at_ns:
            return True
        if conversation.sweeping:
            raise Unavailable("A conversation with this id is still being deleted.")
        return False

    def add_turn(self, turn: StoredTurn, summary: TurnSummary, totals: Totals) -> None:
        manifest, row = turn.manifest, summary.row
        self.remove_turn(manifest)
        if not (summary.is_turn or summary.names_conversation):
            return
        change = self._get_change(row.conversation_id)
        conversation = change.conversation
        conversation.expires_at = max(conversation.expires_at, manifest.expires_at)
        partition = storage_keys.get_conversation_partition(self._tenant, row.conversation_id)
        if not summary.is_turn:
            # The trace is not listed, but is recorded so that deleting the conversation deletes it
            # too.
            sort_key = storage_keys.build_unlisted_sort_key(turn.trace_id)
            manifest.row_location = RowLocation(row.conversation_id, sort_key, Totals(), True)
            self._txn.put((partition, sort_key), None, manifest.expires_at)
            return
        sort_key = storage_keys.build_row_sort_key(summary.start_ns, turn.trace_id)
        manifest.row_location = RowLocation(
            row.conversation_id, sort_key, totals, summary.names_conversation
        )
        conversation.turns_ever += 1
        conversation.agent_id = conversation.agent_id or row.agent_id
        previous_user_id = conversation.user_id
        if summary.user_id and (
            not conversation.user_id or sort_key <= change.get_first_sort_key()
        ):
            conversation.user_id, conversation.user_agent_id = summary.user_id, row.agent_id
        elif manifest.has_ended and not conversation.user_agent_id:
            conversation.user_agent_id = row.agent_id
        _add_other_users(conversation, previous_user_id, summary.user_id)
        if manifest.has_ended:
            _link_agents(conversation, summary)
        change.invalidate_secret_index(sort_key)
        conversation.has_masked_secrets |= bool(manifest.masking.fingerprints)
        # The scan also masks the repeats that ingest could not attribute to this conversation.
        change.has_turn_to_scan |= conversation.has_masked_secrets
        if manifest.has_ended and turn.is_long:
            conversation.has_long_turn = change.has_turn_to_scan = True
        conversation.first_expiry = min(
            conversation.first_expiry or manifest.expires_at, manifest.expires_at
        )
        change.added_totals.append(totals)
        change.added_summaries[sort_key] = summary
        change.first_added_sort_key = min(change.first_added_sort_key, sort_key)
        change.rows.append((turn, turn.build_stored_row(summary)))

    def remove_turn(self, manifest: TurnManifest) -> None:
        location, manifest.row_location = manifest.row_location, None
        if location is None:
            return
        self._txn.delete(
            (
                storage_keys.get_conversation_partition(self._tenant, location.conversation_id),
                location.sort_key,
            )
        )
        if storage_keys.is_row(location.sort_key):
            change = self._get_change(location.conversation_id)
            conversation = change.conversation
            conversation.turns_ever -= 1
            if not conversation.exists:
                conversation.user_id = conversation.user_agent_id = None
                conversation.other_user_ids = []
                conversation.linked_agent_ids = set()
            change.removed_totals.append(location.totals)
            change.removed_sort_keys.add(location.sort_key)

    def mark_row_stale(self, turn: StoredTurn) -> None:
        location = turn.manifest.row_location
        assert location
        change = self._get_change(location.conversation_id)
        change.invalidate_secret_index(location.sort_key)
        change.conversation.has_masked_secrets |= bool(turn.manifest.masking.fingerprints)
        if location.totals.stale_row_count:
            # The row is not rewritten, so this marker item adds the turn to the change feed.
            marker_key = storage_keys.get_change_marker_key(self._tenant, turn.trace_id)
            self._txn.put(marker_key, None, turn.manifest.expires_at)
            return
        location.totals.stale_row_count = 1
        change.added_totals.append(Totals(stale_row_count=1))
        key = (
            storage_keys.get_conversation_partition(self._tenant, location.conversation_id),
            location.sort_key,
        )
        if row := self._txn.get(key, StoredRow):
            row.rules_version = 0
            change.rows.append((turn, row))

    def _put_row(self, turn: StoredTurn, row: StoredRow, conversation: Conversation) -> None:
        location = turn.manifest.row_location
        assert location
        sort_key, agent_id, manifest = location.sort_key, conversation.agent_id, turn.manifest
        key = (
            storage_keys.get_conversation_partition(self._tenant, location.conversation_id),
            sort_key,
        )
        if not conversation.replay_id:
            partition = (agent_id, storage_keys.format_day(storage_keys.parse_start_ns(sort_key)))
            manifest.feed.index_partitions = [
                *(existing for existing in manifest.feed.index_partitions if existing != partition),
                partition,
            ]
        # Uncompressed, so that a page of rows decodes quickly.
        self._txn.put(key, row, turn.manifest.expires_at, compress=False)

    def flush(self) -> list[str]:
        """Write the changes, and return the partitions of the changed conversations."""
        expiry_by_agent: dict[str, int] = {}
        for change in self._changes.values():
            conversation = change.conversation
            conversation.totals = sum_totals(
                [conversation.totals, *change.added_totals], change.removed_totals
            )
            self._update_first_and_last(change)
            self._update_paused_entry(change)
            # Must not exceed the shard count in the agent record, which readers use.
            conversation.shards = self._shard_count if conversation.turns_ever else 0
            put_conversation(self._txn, self._tenant, conversation)
            if change.needs_secret_index():
                job = Job(self._tenant, "index_secrets", conversation.id)
                jobs.schedule(self._txn, job, self._txn.now + _INDEX_DELAY_SECONDS)
            # A turn is indexed under its conversation's agent, whichever service recorded it.
            agent_id = conversation.agent_id
            if change.previous_agent_id not in ("", agent_id) and conversation.turns_ever > len(
                change.rows
            ):
                job = Job(self._tenant, "refile", conversation.id)
                jobs.schedule(self._txn, job, self._txn.now)
            for turn, row in change.rows:
                self._put_row(turn, row, conversation)
            if conversation.turns_ever:
                expiry_by_agent[agent_id] = max(
                    expiry_by_agent.get(agent_id, 0), conversation.expires_at
                )
        for agent_id, expires_at in expiry_by_agent.items():
            self._extend_agent_record(agent_id, expires_at)
        return [
            storage_keys.get_conversation_partition(self._tenant, conversation_id)
            for conversation_id in self._changes
        ]

    def _update_paused_entry(self, change: _ConversationChange) -> None:
        """Write the inbox entry for `change` if its latest turn is paused, otherwise delete it."""
        conversation = change.conversation
        sort_key = conversation.last_sort
        summary = change.added_summaries.get(sort_key)
        if summary is None or (summary.paused_tools is None and not conversation.is_paused):
            return
        key = storage_keys.get_paused_turn_key(self._tenant, conversation.id)
        if summary.paused_tools is None or conversation.replay_id:
            conversation.is_paused = False
            self._txn.delete(key)
            return
        conversation.is_paused = True
        id_hash = storage_keys.hash_text(conversation.id)
        index_name = storage_keys.get_paused_turns_index(self._tenant)
        entry = PausedTurnEntry(conversation.id, sort_key, summary.row.id, summary.paused_tools)
        index = self._store.build_index_key(index_name, sort_key, id_hash)
        self._txn.put(key, entry, conversation.expires_at, index)

    def _extend_agent_record(self, agent_id: str, expires_at: int) -> None:
        def is_up_to_date(agent: Agent | None) -> bool:
            return bool(
                agent and agent.expires_at >= expires_at and agent.shard_count >= self._shard_count
            )

        key = storage_keys.get_agent_key(self._tenant, agent_id)
        if is_up_to_date(get_cached_agent(self._txn, key)):
            return
        if not is_up_to_date(agent := read_agent(self._txn, key) or Agent(agent_id, 0)):
            new_expiry = max(agent.expires_at, expires_at + _AGENT_MARGIN_SECONDS)
            self._txn.put(
                key,
                Agent(agent_id, new_expiry, max(agent.shard_count, self._shard_count)),
                new_expiry,
            )

    def _update_first_and_last(self, change: _ConversationChange) -> None:
        conversation = change.conversation
        removed_keys = change.removed_sort_keys - change.added_summaries.keys()
        if conversation.first_sort in removed_keys:
            conversation.first_sort = ""
            if boundary := self._find_boundary_row(change, descending=False):
                conversation.first_sort = boundary[0]
                if not conversation.forked_from:
                    conversation.agent_id = unpack(boundary[1], StoredRow).values.agent_id
        if conversation.last_sort in removed_keys:
            boundary = self._find_boundary_row(change, descending=True)
            conversation.last_sort = boundary[0] if boundary else ""
        for sort_key, summary in change.added_summaries.items():
            conversation.last_sort = max(conversation.last_sort, sort_key)
            if not conversation.first_sort or sort_key <= conversation.first_sort:
                conversation.first_sort = sort_key
                if not conversation.forked_from:
                    conversation.agent_id = summary.row.agent_id

    def _find_boundary_row(
        self, change: _ConversationChange, *, descending: bool
    ) -> tuple[str, bytes] | None:
        if change.conversation.turns_ever <= len(change.added_summaries):
            return None
        key_range = storage_keys.get_rows_range(self._tenant, change.conversation.id)
        entries = self._store.query(
            key_range, len(change.removed_sort_keys) + 1, descending=descending
        )
        return next((entry for entry in entries if entry[0] not in change.removed_sort_keys), None)


def _add_other_users(conversation: Conversation, *user_ids: str | None) -> None:
    others = conversation.other_user_ids
    for user_id in filter(None, user_ids):
        is_new = user_id != conversation.user_id and user_id not in others
        if is_new and len(others) < MAX_OTHER_USER_IDS:
            others.append(user_id)


def _link_agents(conversation: Conversation, summary: TurnSummary) -> None:
    """Add to `conversation.linked_agent_ids` the agents that share a trace or user in `summary`."""
    agent_id, linked = summary.row.agent_id, conversation.linked_agent_ids
    if agent_id == conversation.owner_id:
        agent_ids = set(summary.service_ids) - {agent_id}
    elif summary.user_id or conversation.owner_id in summary.service_ids:
        agent_ids = {agent_id}
    else:
        return
    linked.update(sorted(agent_ids - linked)[: _MAX_LINKED_AGENTS - len(linked)])


def put_conversation(
    txn: Transaction, tenant: str, conversation: Conversation, *, changed: bool = True
) -> None:
    key = storage_keys.get_conversation_key(tenant, conversation.id)
    conversation.revision += changed
    if conversation.exists and not conversation.replay_id:
        id_hash = storage_keys.hash_text(conversation.id)
        sort_key = storage_keys.encode_sortable_int(get_last_active_ns(conversation)) + id_hash[:16]
        index = txn.store.build_index_key(
            storage_keys.get_conversations_index(tenant, conversation.agent_id),
            sort_key,
            id_hash,
            conversation.shards,
        )
        txn.put(key, conversation, conversation.expires_at, index)
    elif conversation.expires_at:
        # Stored without an index entry: its version serializes a deletion and a late span.
        txn.put(key, conversation, conversation.expires_at)


def get_last_active_ns(conversation: Conversation) -> int:
    last = conversation.last_sort
    return max(conversation.forked_at_ns, storage_keys.parse_start_ns(last) if last else 0)
