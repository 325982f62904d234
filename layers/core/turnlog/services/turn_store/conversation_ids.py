"""Resolves the conversation id under which a turn is stored.

Two agents that send the same id have separate conversations, unless they share a user or a trace,
or the id is random.
"""

import re
from collections.abc import Callable, Collection

from msgspec import Struct

from turnlog import ids
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store.records import Conversation, TurnManifest

# A UUID, a hexadecimal id with a letter in it, or a ULID.
_RANDOM_FORMAT_PATTERN = re.compile(
    r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[0-9]*[a-f])[0-9a-f]{16,})"
    r"|[0-7][0-9A-HJKMNP-TV-Z]{25}"
)
_BASE62_PATTERN = re.compile(r"[0-9A-Za-z]{20,}")
_WORD_OR_NUMBER_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+")
_MAX_MEAN_WORD_LENGTH = 4  # about 2 in random base62 text, and over 5 in a camelCase name
_PADDING_PATTERN = re.compile(r"([0-9A-Za-z])\1{7}")


class SenderIdentity(Struct, gc=False):
    """The attributes of a turn that determine its conversation."""

    agent_id: str
    user_id: str | None
    service_ids: Collection[str] = ()  # every agent or service with a span in the turn
    start_ns: int | None = None
    is_turn: bool = True


def is_random_id(conversation_id: str) -> bool:
    """Return whether `conversation_id` is random enough to rule out an accidental collision."""
    if _PADDING_PATTERN.search(conversation_id):
        return False
    return bool(_RANDOM_FORMAT_PATTERN.search(conversation_id)) or any(
        len(_WORD_OR_NUMBER_PATTERN.findall(run)) * _MAX_MEAN_WORD_LENGTH >= len(run)
        for run in _BASE62_PATTERN.findall(conversation_id)
    )


def resolve_conversation_id(
    find_conversation: Callable[[str], Conversation | None],
    conversation_id: str,
    sender: SenderIdentity,
) -> str:
    """Return the stored conversation id for a turn from `sender` with `conversation_id`.

    A turn is added to another agent's conversation only if it has the same user, a trace with spans
    from both agents, or a random id. Different user ids override the other conditions.
    """
    stored = find_conversation(conversation_id)
    if not stored or stored.forked_from or sender.agent_id == stored.owner_id:
        return conversation_id
    scoped_id = qualify_conversation_id(conversation_id, sender.agent_id)
    if sender.user_id and stored.user_id:
        return conversation_id if sender.user_id == stored.user_id else scoped_id
    if (scoped := find_conversation(scoped_id)) and (scoped.exists or scoped.deleted_at_ns):
        return scoped_id
    # A trace without agent activity is never listed, but must be deleted with the conversation.
    if not sender.is_turn or is_random_id(conversation_id):
        return conversation_id
    if sender.start_ns is not None and sender.start_ns <= stored.deleted_at_ns:
        # If stored under `conversation_id`, the turn is discarded as late data of the deleted
        # conversation.
        deleted_ids = stored.deleted_agent_ids
        is_linked = not deleted_ids or not deleted_ids.isdisjoint(sender.service_ids)
    else:
        is_linked = (
            not stored.exists
            or sender.agent_id in stored.get_agent_ids()
            or stored.owner_id in sender.service_ids
        )
    return conversation_id if is_linked else scoped_id


def qualify_conversation_id(conversation_id: str, agent_id: str) -> str:
    """Return the id used for `agent_id` when another agent owns `conversation_id`."""
    qualified = f"{conversation_id}@{agent_id}"
    return (
        f"{qualified[:50]}@{storage_keys.hash_text(qualified)}"
        if ids.is_too_long(qualified)
        else qualified
    )


def find_moved_conversation_id(context: Context, conversation_id: str) -> str | None:
    """Return the current conversation id of a turn once listed under `conversation_id`.

    Return None if there is no such turn or it has not moved. A turn is listed under its trace id
    until one of its spans has a conversation id.
    """
    if (trace_id := ids.parse_trace_id(conversation_id)) is None:
        return None
    manifest = context.store.get(
        storage_keys.get_manifest_key(context.tenant, trace_id), TurnManifest
    )
    location = manifest.row_location if manifest else None
    if location is None or not storage_keys.is_row(location.sort_key):
        return None
    return None if location.conversation_id == conversation_id else location.conversation_id
