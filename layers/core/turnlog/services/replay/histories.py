"""Caches message histories, so that a long conversation is read once for all of its turns."""

from itertools import takewhile

from turnlog.guardrails import Scrubber
from turnlog.services.common.context import Context
from turnlog.services.conversations.transcript import TranscriptMessage, iter_messages
from turnlog.services.turn_store.records import Conversation

_MAX_CACHED_CHARACTERS = 20_000_000


class HistoryCache:
    """Caches one message history per conversation.

    Cases run newest first, so the first history loaded contains those that later cases need.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._character_count = context, 0
        self._entries: dict[str, tuple[int, list[TranscriptMessage]]] = {}

    def get_messages_before(
        self, conversation: Conversation, turn_index: int, scrubber: Scrubber | None = None
    ) -> list[TranscriptMessage]:
        """Return the messages of `conversation` that precede `turn_index`.

        The cache key excludes `scrubber`, so pass it either in all calls or in no call.
        """
        cached_turn_index, messages = self._entries.get(conversation.id, (0, []))
        if cached_turn_index < turn_index:
            transcript = iter_messages(self._context, conversation, scrubber)
            messages = list(takewhile(lambda message: message.turn_index < turn_index, transcript))
            if self._character_count > _MAX_CACHED_CHARACTERS:
                self._entries, self._character_count = {}, 0
            self._entries[conversation.id] = turn_index, messages
            self._character_count += sum(len(message.text) for message in messages)
        return [message for message in messages if message.turn_index < turn_index]
