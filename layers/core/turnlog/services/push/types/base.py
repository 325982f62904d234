"""The base class of destination types."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from turnlog.batching import batch_by_size
from turnlog.guardrails import Scrubber
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.push.batches import Batch, BatchItem, Position, iter_turn_items
from turnlog.services.push.records import AlertMessage, Destination
from turnlog.services.redaction.turns import build_exported_conversation
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.traces.formats.export_json import ExportedConversation, stream_trace_export


class SendResult(Struct):
    message: str | None = None  # from the destination's response
    is_rejected: bool = False
    rejected_spans: int = 0
    retry_after: float | None = None  # set if the batch should be retried


class Trial(Struct):
    ok: bool
    detail: str


class DestinationType(ABC):
    """A type of push destination. By default, it receives complete turns as a JSON export."""

    name: str  # identifier in the API and in the store
    title: str  # shown in the dashboard, as is `hint`
    hint: str
    has_address = True
    takes_turns = True
    takes_alerts = False
    is_signed = False  # whether it has a signing secret
    # Below the strictest back end's 3.2 MB limit. A larger span or turn is sent in its own batch.
    max_batch_bytes = 2_800_000
    can_concatenate_batches = False  # whether two concatenated bodies form a valid body
    max_full_turn_bytes = max_batch_bytes  # a larger turn is sent without repeated history

    @abstractmethod
    def validate_settings(self, context: Context, url: str | None, headers: dict[str, str]) -> None:
        """Raise `InvalidInputError` if `url` or `headers` is invalid for this type."""

    @abstractmethod
    def send_batch(
        self, context: Context, destination: Destination, batch: Batch
    ) -> SendResult: ...

    def split_turns(
        self,
        reader: ConversationReader,
        turns: Iterable[StoredTurn],
        scrubber: Scrubber,
        cursor: Position,
    ) -> Iterator[BatchItem]:
        """Return the scrubbed items of `turns` after `cursor`."""
        return iter_turn_items(reader, turns, scrubber, cursor, self.max_full_turn_bytes)

    def encode_batch(self, conversation: ExportedConversation, items: list[bytes]) -> bytes:
        """Return the request body for `items` of `conversation`. A test request has no `items`."""
        return b"".join(stream_trace_export(conversation, ([item] for item in items)))

    def encode_alert(self, message: AlertMessage) -> bytes:
        return msgspec.json.encode(message)

    def send_test(self, context: Context, destination: Destination) -> Trial:
        """Send an empty batch to `destination`, and return the result."""
        body = self.encode_batch(ExportedConversation("test", "test", None, None), [])
        success_message = "The destination accepted an empty test request."
        return self.send_probe(context, destination, body, success_message)

    def check_connection(self, context: Context, destination: Destination) -> Trial:
        """Test the connection to `destination` without creating any visible data there."""
        return self.send_test(context, destination)

    def send_probe(
        self, context: Context, destination: Destination, body: bytes, success_message: str
    ) -> Trial:
        result = self.send_batch(context, destination, Batch.from_body(secrets.token_hex(16), body))
        if result.is_rejected or result.retry_after is not None:
            return Trial(False, result.message or "")
        return Trial(True, result.message or success_message)

    def iter_batches(
        self,
        delivery_id: str,
        reader: ConversationReader,
        turns: Iterable[StoredTurn],
        scrubber: Scrubber,
        cursor: Position,
    ) -> Iterator[Batch]:
        conversation = build_exported_conversation(reader.conversation, scrubber)
        items = self.split_turns(reader, turns, scrubber, cursor)
        for batch_items in batch_by_size(items, lambda item: len(item.data), self.max_batch_bytes):
            yield Batch(
                storage_keys.hash_text(
                    repr((delivery_id, [item.end_cursor for item in batch_items]))
                ),
                self.encode_batch(conversation, [item.data for item in batch_items]),
                batch_items[-1].end_cursor,
                sum(item.span_count for item in batch_items),
                sum(item.ends_turn for item in batch_items),
                (conversation.agent_id, conversation.id, batch_items[-1].name),
                reader.conversation.id,
            )
