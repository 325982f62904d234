"""The revision number with which a client detects that a conversation has changed."""

import zlib

import msgspec

from turnlog.services.turn_store.conversation_reader import ConversationReader


def compute_revision(reader: ConversationReader) -> int:
    """Return the stored revision plus a hash of the prices and the conversation id.

    Prices are applied on read, so they change a conversation without a write. The id changes the
    revision when a client follows a turn to another conversation.
    """
    conversation, settings = reader.conversation, reader.settings
    tool_prices = {name: rule.price_cents for name, rule in settings.tools.items()}
    encoded_inputs = msgspec.msgpack.encode((conversation.id, tool_prices, settings.models))
    return conversation.revision + zlib.crc32(encoded_inputs)
