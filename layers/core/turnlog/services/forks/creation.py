"""Creates forks of a conversation."""

import secrets

from turnlog.errors import Conflict
from turnlog.services.common import audit_log, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.conversations.listing import ConversationView, build_conversation_view
from turnlog.services.turn_store.conversation_reader import (
    ConversationReader,
    build_not_found_error,
)
from turnlog.services.turn_store.conversation_writer import put_conversation
from turnlog.services.turn_store.details import find_turn, get_sort_key
from turnlog.services.turn_store.records import Conversation
from turnlog.storage.store import Transaction
from turnlog.traces.analysis.span_summary import RULES_VERSION

_MAX_FORK_DEPTH = 50


def create_fork(
    context: Context,
    source_id: str,
    before_turn_id: str | None,
    about_turn_id: str | None = None,
    *,
    fork_id: str | None = None,
    replay_id: str | None = None,
) -> ConversationView:
    """Fork `source_id` without changing it. If `fork_id` already exists, return that fork."""
    reader = ConversationReader.load(context, source_id)
    source = reader.conversation
    if len(source.inherited) >= _MAX_FORK_DEPTH:
        raise Conflict(f"Forks can be nested at most {_MAX_FORK_DEPTH} levels deep.")
    if about_turn_id is not None:
        find_turn(context, source_id, about_turn_id)
    if before_turn_id is None:
        # Appending a character makes the exclusive end include the last row.
        end_sort_key, copied_turn_count = (
            (source.last_sort or storage_keys.build_row_sort_key(0, bytes(16))) + "0",
            reader.get_first_index(0),
        )
    else:
        end_sort_key = get_sort_key(find_turn(context, source_id, before_turn_id))
        copied_turn_count = reader.get_turn_index(end_sort_key)
    new_fork = Conversation(
        fork_id or f"fork_{secrets.token_hex(6)}",
        source.agent_id,
        context.get_retention_expiry(),
        RULES_VERSION,
        user_id=source.user_id,
        forked_from=source_id,
        forked_at_ns=int(context.store.now() * 1e9),
        forked_before=before_turn_id,
        replay_id=replay_id,
        forked_about=about_turn_id,
        inherited=[*source.inherited, (source_id, end_sort_key)],
        inherited_turns=copied_turn_count,
        has_masked_secrets=source.has_masked_secrets,
    )

    def put_fork(txn: Transaction) -> Conversation:
        key = storage_keys.get_conversation_key(context.tenant, new_fork.id)
        if fork_id and (existing := txn.get(key, Conversation)):
            return existing
        current = txn.get(
            storage_keys.get_conversation_key(context.tenant, source_id), Conversation
        )
        if current is None or not current.exists:
            raise build_not_found_error()
        # Rewrite the source record, so that this transaction conflicts with a concurrent deletion.
        put_conversation(txn, context.tenant, current, changed=False)
        put_conversation(txn, context.tenant, new_fork)
        txn.put(
            storage_keys.get_fork_key(context.tenant, source_id, new_fork.id),
            None,
            new_fork.expires_at,
        )
        if not replay_id:  # a replay has one audit entry, not one per case
            audit_log.record_action(
                context, txn, "conversation.fork", source_id, fork_id=new_fork.id
            )
        return new_fork

    return build_conversation_view(
        ConversationReader(context, context.store.transact(put_fork), reader.settings)
    )
