"""Sends the turns of a scheduled delivery. A rejected turn does not block the others."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import batched, islice

from msgspec.structs import replace

from turnlog.batching import batch_by_size
from turnlog.errors import NotFound, Unavailable
from turnlog.guardrails import Scrubber
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.error_logging import log_unexpected_error
from turnlog.services.push.batches import Batch
from turnlog.services.push.read_cache import create_cached_context
from turnlog.services.push.records import Destination, StoredDelivery
from turnlog.services.push.types.base import SendResult
from turnlog.services.push.types.registry import DESTINATION_TYPES
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.reader import StoredTurn, iter_loaded_turns
from turnlog.services.turn_store.records import Conversation

PREPARATION_FAILED_MESSAGE = "The delivery could not be prepared. See the server log."

_MAX_CONCURRENT_REQUESTS = 8
_MAX_IN_FLIGHT_BYTES = 8 << 20
_MAX_TURNS_PER_READ = 100

_Request = list[tuple[int, Batch]]  # each batch with its turn's index in the delivery


class BatchSender:
    """One run of a delivery. Records each turn's progress in `stored`, which the caller saves."""

    def __init__(
        self, context: Context, stored: StoredDelivery, destination: Destination, deadline: float
    ) -> None:
        self._context, self._stored, self._destination = context, stored, destination
        self._destination_type, self._deadline = DESTINATION_TYPES[destination.type], deadline
        self.missing_turn_count = 0  # deleted or expired turns

    def send_turns(self, turns: Iterable[StoredTurn]) -> SendResult | None:
        """Send `turns` until the deadline.

        Return the `SendResult` that requires a retry, or None.
        """
        destination_type = self._destination_type
        max_batch_bytes = (
            destination_type.max_batch_bytes if destination_type.can_concatenate_batches else 0
        )
        requests = batch_by_size(
            self._iter_batches(turns), lambda item: len(item[1].body), max_batch_bytes
        )
        try:
            with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
                for request_group in self._group_concurrent_requests(requests):
                    results = list(pool.map(self._send_request, request_group))
                    retry_results = [
                        self._handle_result(*pair)
                        for pair in zip(request_group, results, strict=True)
                    ]
                    retry_result = max(
                        filter(None, retry_results), key=lambda w: w.retry_after or 0, default=None
                    )
                    if retry_result or self._is_past_deadline():
                        return retry_result
        except Unavailable as error:
            return SendResult(str(error), retry_after=0)
        return None

    def _is_past_deadline(self) -> bool:
        return self._context.store.now() > self._deadline

    def _group_concurrent_requests(self, requests: Iterator[_Request]) -> Iterator[list[_Request]]:
        """Split `requests` into groups to send concurrently.

        The first group has one request, so that a failing destination receives no more.
        """
        yield list(islice(requests, 1))
        # Requests with parts of the same turn must be sent in order.
        max_group_bytes = (
            0 if self._destination_type.can_concatenate_batches else _MAX_IN_FLIGHT_BYTES
        )
        min_request_bytes = _MAX_IN_FLIGHT_BYTES // _MAX_CONCURRENT_REQUESTS
        yield from batch_by_size(
            requests,
            lambda request: max(min_request_bytes, len(request[0][1].body)),
            max_group_bytes,
        )

    def _send_request(self, request: _Request) -> SendResult:
        batches = [batch for turn_index, batch in request if turn_index not in self._stored.refused]
        if not batches:
            return SendResult()
        joined = replace(batches[0], body=b"".join(batch.body for batch in batches))
        return self._destination_type.send_batch(self._context, self._destination, joined)

    def _handle_result(self, request: _Request, result: SendResult) -> SendResult | None:
        stored, delivery = self._stored, self._stored.delivery
        if result.retry_after is not None:
            return result
        if result.is_rejected and len(request) > 1:
            # The response does not identify the rejected turn, so resend each batch separately.
            for part in request:
                if (
                    retry_result := self._handle_result([part], self._send_request([part]))
                ) or self._is_past_deadline():
                    return retry_result
            return None
        if result.is_rejected:
            self._reject_turn(request[0][0], result.message)
            return None
        stored.setbacks, delivery.error = 0, None
        for turn_index, batch in request:
            if turn_index not in stored.refused:
                stored.advance_turn(
                    turn_index, None if batch.turn_count else batch.end_cursor.spans
                )
                delivery.turns_sent += batch.turn_count
                delivery.spans_sent += batch.span_count
        if result.rejected_spans:
            delivery.spans_rejected += result.rejected_spans
            stored.rejection = result.message
        return None

    def _reject_turn(self, turn_index: int, message: str | None) -> None:
        self._stored.refused.add(turn_index)
        self._stored.refusal = (
            self._stored.refusal or message or "The destination rejected the turn."
        )

    def _iter_batches(self, turns: Iterable[StoredTurn]) -> Iterator[tuple[int, Batch]]:
        stored = self._stored
        indexes_by_trace_id = {
            storage_keys.parse_trace_id(stored.turns[n].sort): n
            for n in stored.get_unsent_indexes()
        }
        unsent_turns = [
            turn
            for turn in turns
            if turn.trace_id in indexes_by_trace_id and turn.manifest.row_location
        ]
        for trace_id in indexes_by_trace_id.keys() - {turn.trace_id for turn in unsent_turns}:
            self._skip_missing_turn(indexes_by_trace_id[trace_id])
        unsent_turns.sort(
            key=lambda turn: (
                _get_conversation_id(turn),
                stored.turns[indexes_by_trace_id[turn.trace_id]].sort,
            )
        )
        for group in batched(unsent_turns, _MAX_TURNS_PER_READ, strict=False):
            yield from self._build_batches(list(group), indexes_by_trace_id)

    def _build_batches(
        self, turns: Sequence[StoredTurn], indexes_by_trace_id: dict[bytes, int]
    ) -> Iterator[tuple[int, Batch]]:
        stored, context = self._stored, create_cached_context(self._context)
        keys = [
            storage_keys.get_conversation_key(context.tenant, _get_conversation_id(t))
            for t in turns
        ]
        context.store.get_many(keys, Conversation)

        @cache
        def open_conversation(conversation_id: str) -> tuple[ConversationReader, Scrubber]:
            reader = ConversationReader.load(context, conversation_id)
            return reader, load_conversation_scrubber(context, reader.conversation)

        for turn in iter_loaded_turns(context, turns):
            turn_index = indexes_by_trace_id[turn.trace_id]
            try:
                # A late root span may have moved the turn since the delivery was created.
                reader, scrubber = open_conversation(_get_conversation_id(turn))
                batches = self._destination_type.iter_batches(
                    stored.delivery.id, reader, [turn], scrubber, stored.turns[turn_index]
                )
                is_empty = True
                for batch in batches:
                    is_empty = False
                    yield turn_index, batch
                if is_empty:
                    stored.advance_turn(turn_index, None)
            except NotFound:
                self._skip_missing_turn(turn_index)
            except Unavailable:
                raise
            except Exception as error:
                log_unexpected_error(error)
                self._reject_turn(turn_index, PREPARATION_FAILED_MESSAGE)

    def _skip_missing_turn(self, turn_index: int) -> None:
        self._stored.advance_turn(turn_index, None)
        self.missing_turn_count += 1


def _get_conversation_id(turn: StoredTurn) -> str:
    assert turn.manifest.row_location
    return turn.manifest.row_location.conversation_id
