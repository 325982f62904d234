"""The stored records of destinations and deliveries."""

from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnlog.services.common import encryption
from turnlog.services.common.context import Context
from turnlog.services.push.batches import Position

DeliveryStatus = Literal["pending", "delivered", "failed"]
AlertEvent = Literal["alert.firing", "alert.recovered", "alert.resolved", "alert.test"]


class DestinationSecrets(Struct):
    headers: dict[str, str] = {}
    signing: str | None = None


class Destination(Struct):
    name: str
    type: str
    url: str | None
    scheduled: bool
    header_names: list[str]
    sealed: bytes
    revision: int = 0  # increases with each change
    headers_revision: int = 0  # the revision that last changed the headers
    scheduled_since: float = 0  # 0 if an earlier turnlog version enabled the schedule

    def decrypt_secrets(self, context: Context) -> DestinationSecrets:
        return msgspec.json.decode(
            encryption.decrypt_secret(context, self.sealed), type=DestinationSecrets
        )


class AlertMessage(Struct):
    """The JSON body of an alert webhook request."""

    id: str
    type: AlertEvent
    timestamp: str
    alert: str
    agent_id: str
    title: str
    figures: str
    url: str
    data: dict[str, Any] = {}


class Delivery(Struct):
    id: str
    status: DeliveryStatus
    destination: str
    conversation_id: str
    scheduled: bool
    created_at: str
    finished_at: str | None = None
    turns_sent: int = 0
    spans_sent: int = 0
    spans_rejected: int = 0
    error: str | None = None  # while pending, the reason for the retry
    # `agent_id` and `turn_id` are resolved on each read, and are null after a deletion.
    agent_id: str | None = None
    turn_id: str | None = None  # for a scheduled delivery: its first unsent turn
    turn_count: int | None = None  # number of turns in a scheduled delivery


class StoredDelivery(Struct):
    delivery: Delivery
    created_at: float
    sent: Position
    only_turn: bool  # a scheduled delivery, whose `sent` only identifies the turn to link to
    setbacks: int = 0  # consecutive failures
    rejection: str | None = None
    retried_at: float | None = None
    # Progress of each turn of a scheduled delivery. Cleared once all are delivered.
    turns: list[Position] = []
    refused: set[int] = set()  # indexes into `turns`
    refusal: str | None = None

    def __post_init__(self) -> None:
        # format 1 stored one turn per delivery
        if self.only_turn and self.delivery.turn_count is None:
            self.turns, self.delivery.turn_count = [self.sent], 1

    def get_unsent_indexes(self) -> list[int]:
        """Return the indexes of the `turns` that are neither sent nor rejected."""
        return [
            index
            for index, turn in enumerate(self.turns)
            if turn.spans < (turn.last_span or 0) and index not in self.refused
        ]

    def advance_turn(self, index: int, span_count: int | None) -> None:
        """Record `span_count` spans of the turn at `index` as sent. None records all its spans."""
        turn = self.turns[index]
        self.turns[index] = replace(turn, spans=span_count or turn.last_span or 0)

    @property
    def retry_window_start(self) -> float:
        return self.retried_at or self.created_at
