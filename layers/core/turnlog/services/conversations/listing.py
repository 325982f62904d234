"""Lists agents and their conversations."""

from collections.abc import Iterator

from msgspec import UNSET, Struct, UnsetType

from turnlog.guardrails import Scrubber
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.pagination import CursorCodec, PageRequest, create_sort_key_codec
from turnlog.services.common.roles import DEBUG_ROLES
from turnlog.services.conversations import id_search
from turnlog.services.conversations.revisions import compute_revision
from turnlog.services.conversations.webhook_failures import get_webhook_error
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.redaction.turns import read_exchange
from turnlog.services.turn_store.agent_index import walk_conversations
from turnlog.services.turn_store.conversation_reader import (
    ConversationReader,
    decode_facts,
    load_agent_settings,
    load_current_rows,
)
from turnlog.services.turn_store.conversation_writer import get_last_active_ns
from turnlog.services.turn_store.reader import StoredTurn, load_turns
from turnlog.services.turn_store.records import Agent, Conversation, Totals
from turnlog.services.turn_store.totals import compute_turn_totals, sum_totals
from turnlog.storage.store import unpack
from turnlog.storage.table import MAX_SORT_KEY
from turnlog.traces.json_values import format_iso_time
from turnlog.traces.pricing import costs

_MAX_PREVIEW_LENGTH = 200


class AgentView(Struct):
    id: str
    last_active_at: str


class AgentPage(Struct):
    agents: list[AgentView]
    next_cursor: str | None


class ConversationView(Struct):
    """The fields from `tokens_used` on are returned only to the debug roles."""

    id: str
    agent_id: str
    user_id: str | None
    turn_count: int
    forked_from: str | None
    forked_before_turn_id: str | None
    copied_turn_count: int
    started_at: str
    last_active_at: str
    preview: str | None  # prefix of the latest user message
    about_turn_id: str | None  # the original turn that a fork tests
    tokens_used: int | UnsetType | None = UNSET
    cost_cents: float | UnsetType | None = UNSET
    unpriced_models: list[str] | UnsetType = UNSET
    # unpriced models that report only a token total
    total_only_models: list[str] | UnsetType = UNSET
    failed_turn_count: int | UnsetType = UNSET
    pending_approval_count: int | UnsetType = UNSET
    revision: int | UnsetType = UNSET
    replay_id: str | UnsetType = UNSET  # the replay that created this fork
    webhook_error: str | UnsetType = UNSET  # set if a fork's latest webhook request failed


class ConversationPage(Struct):
    conversations: list[ConversationView]
    next_cursor: str | None


def list_agents(context: Context, page: PageRequest) -> AgentPage:
    cursors = create_sort_key_codec("agents")
    agent_ids = {
        sort_key: unpack(data, Agent).id
        for sort_key, data in context.store.iter_range(
            storage_keys.get_agents_range(context.tenant)
        )
    }
    after = agent_ids.get(cursors.decode(page) or "", "")

    def iter_active_agents() -> Iterator[tuple[str, AgentView]]:
        for sort_key, agent_id in sorted(agent_ids.items(), key=lambda item: item[1]):
            # Skip an agent without conversations: they expired, or the agent id appeared only in a
            # turn's early spans.
            if agent_id > after and (
                latest := next(walk_conversations(context, agent_id, 1), None)
            ):
                yield sort_key, AgentView(agent_id, format_iso_time(get_last_active_ns(latest[1])))

    return AgentPage(*cursors.paginate(page, iter_active_agents()))


def list_conversations(
    context: Context,
    agent_id: str,
    page: PageRequest,
    user_id: str | None = None,
    text: str | None = None,
) -> ConversationPage:
    """Return a page of the conversations of `agent_id`, filtered by `user_id` and `text`.

    `text` is a case-insensitive substring of a conversation or user id.
    """

    def has_user(conversation: Conversation) -> bool:
        return user_id is None or user_id in id_search.iter_user_ids(context, conversation)

    query = ("conversations", agent_id, user_id, text)
    if text := (text or "").strip():
        search_cursors = CursorCodec[id_search.SearchCursor](id_search.SearchCursor, *query)  # type: ignore[arg-type]
        matches = id_search.search_conversations(
            context, agent_id, text, search_cursors.decode(page)
        )
        conversations, cursor = search_cursors.paginate(
            page, (m for m in matches if has_user(m[1]))
        )
    else:
        cursors = create_sort_key_codec(*query)
        before = cursors.decode(page) or MAX_SORT_KEY
        entries = walk_conversations(context, agent_id, page.limit + 1, before=before)
        conversations, cursor = cursors.paginate(page, (m for m in entries if has_user(m[1])))
    settings = load_agent_settings(context, agent_id)
    return ConversationPage(
        _build_views(context, [ConversationReader(context, c, settings) for c in conversations]),
        cursor,
    )


def get_conversation(context: Context, conversation_id: str) -> ConversationView:
    view = build_conversation_view(ConversationReader.load(context, conversation_id))
    if view.forked_from and context.caller.role in DEBUG_ROLES:
        view.webhook_error = get_webhook_error(context, view.id) or UNSET
    return view


def build_conversation_view(reader: ConversationReader) -> ConversationView:
    return _build_views(reader.context, [reader])[0]


def _build_views(context: Context, readers: list[ConversationReader]) -> list[ConversationView]:
    scrubbers = {
        reader.conversation.id: load_conversation_scrubber(context, reader.conversation)
        for reader in readers
        if context.caller.role not in DEBUG_ROLES
    }
    previews = _load_previews(context, readers, scrubbers)
    views = []
    for reader in readers:
        conversation = reader.conversation
        first_sort_key = conversation.first_sort
        view = ConversationView(
            conversation.id,
            conversation.agent_id,
            conversation.user_id,
            reader.count_turns(),
            conversation.forked_from,
            conversation.forked_before,
            conversation.inherited_turns,
            format_iso_time(
                conversation.forked_at_ns
                or (storage_keys.parse_start_ns(first_sort_key) if first_sort_key else 0)
            ),
            format_iso_time(get_last_active_ns(conversation)),
            None,
            conversation.forked_before or conversation.forked_about,
        )
        message, is_paused = previews.get(conversation.id, (None, False))
        view.preview = message and message[:_MAX_PREVIEW_LENGTH]
        if context.caller.role in DEBUG_ROLES:
            _add_totals(view, reader, is_paused)
        elif scrubbers[conversation.id].scrub(view.user_id) != view.user_id:
            view.user_id = None
        views.append(view)
    return views


def _load_previews(
    context: Context, readers: list[ConversationReader], scrubbers: dict[str, Scrubber]
) -> dict[str, tuple[str | None, bool]]:
    """Return each conversation's latest message, and whether that turn is paused.

    The message is read from the turn, so that no copy outlives it.
    """
    readers_by_trace_id = {
        storage_keys.parse_trace_id(reader.conversation.last_sort): reader
        for reader in readers
        if reader.conversation.last_sort
    }
    if context.caller.role not in DEBUG_ROLES:
        return {
            readers_by_trace_id[turn.trace_id].conversation.id: (
                _read_scrubbed_message(readers_by_trace_id[turn.trace_id], turn, scrubbers),
                False,
            )
            for turn in load_turns(context, list(readers_by_trace_id))
            if turn.manifest.row_location
        }
    readers_by_key = {
        (
            storage_keys.get_conversation_partition(context.tenant, reader.conversation.id),
            reader.conversation.last_sort,
        ): reader
        for reader in readers_by_trace_id.values()
    }
    previews = {}
    for key, data in context.store.get_packed(list(readers_by_key)).items():
        (row,) = readers_by_key[key].read_rows([(key[1], data)], 0)
        previews[readers_by_key[key].conversation.id] = (
            row.user_message,
            row.status == "awaiting_approval",
        )
    return previews


def _read_scrubbed_message(
    reader: ConversationReader, turn: StoredTurn, scrubbers: dict[str, Scrubber]
) -> str | None:
    message = read_exchange(reader, turn, scrubbers[reader.conversation.id])[0]
    turn.clear_span_cache()
    return message


def _add_totals(view: ConversationView, reader: ConversationReader, latest_is_paused: bool) -> None:
    totals = _get_current_totals(reader)
    view.revision = compute_revision(reader)
    view.replay_id = reader.conversation.replay_id or UNSET
    view.tokens_used = totals.tokens if totals.turns_with_tokens else None
    view.cost_cents, view.unpriced_models = costs.compute_total(totals.line_items, reader.settings)
    view.total_only_models = costs.list_total_only_models(totals.line_items, reader.settings)
    view.failed_turn_count = totals.failed_count
    view.pending_approval_count = totals.pending_approvals or int(latest_is_paused)


def _get_current_totals(reader: ConversationReader) -> Totals:
    """Return the stored totals, or recompute them if a turn has expired or a row is stale."""
    context, conversation = reader.context, reader.conversation
    if reader.has_all_turns and reader.has_current_rows:
        return conversation.totals
    entries = list(
        context.store.iter_range(storage_keys.get_rows_range(context.tenant, conversation.id), 2000)
    )
    return sum_totals(
        [
            compute_turn_totals(row.values, decode_facts(row.facts))
            for row in load_current_rows(context, entries)
        ]
    )
