"""Streams and long-polls changes to a turn, a conversation or an approval."""

import time
from collections.abc import AsyncIterator, Callable

import anyio
import msgspec
from anyio.to_thread import run_sync
from msgspec import Struct

from turnlog.errors import NotFound, Unavailable
from turnlog.services.common import polling, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.conversations import outlines
from turnlog.services.conversations.revisions import compute_revision
from turnlog.services.turn_store.conversation_ids import find_moved_conversation_id
from turnlog.services.turn_store.conversation_reader import ConversationReader, find_conversation
from turnlog.services.turn_store.details import analyze_turn, find_turn, get_sort_key
from turnlog.services.turn_store.reader import StoredTurn, load_turns_following_merges
from turnlog.traces.analysis.status import QUIET_SECONDS
from turnlog.traces.analysis.turn_detail import TurnDetailBuilder
from turnlog.traces.analysis.turn_summary import TurnAnalysis
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.models import Row, Step
from turnlog.traces.views.outline import Outline, build_outline

MAX_WAIT_SECONDS = 20

_MAX_STREAM_SECONDS = 300
_KEEP_ALIVE_SECONDS = 15
_MAX_EVENT_BYTES = 256 * 1024
_MAX_BYTES_PER_READ = 2 << 20  # one more event still fits in a Lambda response
_MAX_BATCHES_PER_READ = 200
_FINAL_STATUSES = ("succeeded", "failed", "incomplete")
_STATUS_CODES = {"running": "r", "awaiting_approval": "w"}


class StreamEvent(Struct):
    name: str | None  # None for a keep-alive
    data: bytes = b""
    id: str | None = None


class StreamPosition(Struct):
    """A client's position in a stream.

    The event id is `span_count`, followed by `.status` after a status has been sent.
    """

    span_count: int = 0
    status: str = ""

    @classmethod
    def parse(cls, event_id: str | None) -> StreamPosition:
        span_count, _, status = (event_id or "0").partition(".")
        return cls(int(span_count), status)

    def __str__(self) -> str:
        return f"{self.span_count}.{self.status}" if self.status else str(self.span_count)


class Revision(Struct):
    revision: int


def open_stream(
    context: Context,
    conversation_id: str,
    turn_id: str,
    position: StreamPosition,
    *,
    is_outline: bool,
    can_poll: bool,
) -> tuple[AsyncIterator[StreamEvent], int | None]:
    """Return the events of `turn_id` after `position`, and a reconnect delay in seconds.

    The delay is None unless the client must poll.
    """
    find_conversation(context, conversation_id)
    turn = find_turn(context, conversation_id, turn_id)
    reader = (_OutlineReader if is_outline else _EventReader)(context, turn.trace_id, position)
    if polling.must_poll(context, client_can_poll=can_poll):
        events = reader.read_events()
        retry_after_seconds = (
            0 if reader.has_more else polling.get_poll_interval(context, turn.manifest.updated_at)
        )
        return _iter_events(events), retry_after_seconds
    return _stream_events(context, turn.trace_id, reader), None


async def _iter_events(events: list[StreamEvent]) -> AsyncIterator[StreamEvent]:
    for event in events:
        yield event


async def _stream_events(
    context: Context, trace_id: bytes, reader: _EventReader
) -> AsyncIterator[StreamEvent]:
    changes = context.deployment.changes
    # Credentials are checked only when a stream opens, so its duration is limited.
    deadline = time.monotonic() + (
        _MAX_STREAM_SECONDS if changes.supports_streaming else MAX_WAIT_SECONDS
    )
    with changes.watch(storage_keys.get_turn_partition(context.tenant, trace_id)) as wait:
        while True:
            try:
                events = await run_sync(reader.read_events)
            except NotFound, Unavailable:
                return  # the client reconnects and receives the error status
            for event in events:
                yield event
            if events and (events[-1].name == "end" or not changes.supports_streaming):
                return
            if not events and (changes.supports_streaming or time.monotonic() >= deadline):
                yield StreamEvent(None)
            if time.monotonic() >= deadline or changes.is_closing:
                return
            if not reader.has_more:
                await anyio.sleep(reader.throttle_seconds if events else 0)
                await wait(min(_KEEP_ALIVE_SECONDS, deadline - time.monotonic()))


class _EventReader:
    def __init__(self, context: Context, trace_id: bytes, position: StreamPosition) -> None:
        self._context, self._trace_id, self._position = context, trace_id, position
        self._last_state: tuple[object, ...] | None = None
        self._conversation_id: str | None = None
        self.has_more = False
        self.throttle_seconds = 0.0

    def read_events(self) -> list[StreamEvent]:
        context, position = self._context, self._position
        turn = next(iter(load_turns_following_merges(context, [self._trace_id])), None)
        if turn is None or turn.manifest.row_location is None:
            raise NotFound("No such turn.")
        # If the manifest is unchanged, read nothing else until the idle timeout can change the
        # status.
        quiet_minutes = (context.store.now() - turn.manifest.updated_at) // QUIET_SECONDS
        state = (turn.manifest.span_count, turn.manifest.updated_at, quiet_minutes)
        if state == self._last_state and not self.has_more:
            return []
        self._last_state = state
        if turn.trace_id != self._trace_id:
            self._trace_id, position.span_count = turn.trace_id, 0
        try:
            conversation_reader = ConversationReader.load(
                context, turn.manifest.row_location.conversation_id
            )
        except NotFound:
            if not find_moved_conversation_id(context, turn.manifest.row_location.conversation_id):
                raise
            self.has_more = True  # the turn moved between the two reads
            return []
        analysis, row = analyze_turn(conversation_reader, turn, 0)
        events = self._build_step_events(conversation_reader, turn, analysis, row)
        self.has_more = position.span_count < turn.manifest.span_count
        return (
            events
            if self.has_more
            else events + self._build_status_events(conversation_reader, turn, row)
        )

    def _build_step_events(
        self,
        conversation_reader: ConversationReader,
        turn: StoredTurn,
        analysis: TurnAnalysis,
        row: Row,
    ) -> list[StreamEvent]:
        position = self._position
        batches, preceding_count = turn.get_batches_after(position.span_count)
        turn_spans = turn.load_batch_spans(batches[:_MAX_BATCHES_PER_READ])
        spans = turn_spans.select_spans(
            range(position.span_count - preceding_count, len(turn_spans.stripped_spans))
        ).iter_full_spans()
        events, size_bytes = [], 0
        detail = TurnDetailBuilder(analysis, (), conversation_reader.settings)
        for span in spans:
            position.span_count += 1
            if span.id not in analysis.tree.depth:
                continue  # the span belongs to the session, or to another of its turns
            data = _encode_step(detail.build_step_snapshot(SpanReader(span)))
            events.append(StreamEvent("step", data, str(position)))
            if (size_bytes := size_bytes + len(data)) > _MAX_BYTES_PER_READ:
                break
        return events

    def _build_status_events(
        self, conversation_reader: ConversationReader, turn: StoredTurn, row: Row
    ) -> list[StreamEvent]:
        position, events = self._position, []
        status = _STATUS_CODES.get(row.status, row.status)
        has_moved = self._conversation_id not in (None, row.conversation_id)
        self._conversation_id = row.conversation_id
        if status != position.status or has_moved:
            position.status = status
            row.turn_index = conversation_reader.get_turn_index(get_sort_key(turn))
            events.append(StreamEvent("turn", msgspec.json.encode(row), str(position)))
        if row.status in _FINAL_STATUSES:
            events.append(StreamEvent("end", msgspec.json.encode({"status": row.status})))
        return events


class _OutlineReader(_EventReader):
    """Sends outline diffs, because a new span can also change earlier steps and calls."""

    _sent_outline: Outline | None = None

    def _build_step_events(
        self,
        conversation_reader: ConversationReader,
        turn: StoredTurn,
        analysis: TurnAnalysis,
        row: Row,
    ) -> list[StreamEvent]:
        position, started_at = self._position, time.monotonic()
        is_current = position.span_count == turn.manifest.span_count
        if is_current and position.status == _STATUS_CODES.get(row.status, row.status):
            return []
        index = conversation_reader.get_turn_index(get_sort_key(turn))
        latest = build_outline(
            outlines.build_delta_turn(conversation_reader, turn, index, scrub=False)
        )
        previous = self._sent_outline
        if previous is None:
            previous = (
                latest
                if is_current
                else outlines.build_outline_at(conversation_reader, turn, position.span_count)
            )
        steps, change = outlines.diff_outlines(
            previous, latest, has_fields=self._sent_outline is not None
        )
        self._sent_outline, position.span_count = latest, turn.manifest.span_count
        # Throttle, so that streaming a long, high-volume turn does not starve ingest of CPU time.
        self.throttle_seconds = 2 * (time.monotonic() - started_at)
        # Only the last event has an id, so a client that disconnects earlier receives all events
        # again.
        events = [StreamEvent("step", msgspec.json.encode(step)) for step in steps]
        return [*events, StreamEvent("change", msgspec.json.encode(change), str(position))]


def _encode_step(step: Step) -> bytes:
    data = msgspec.json.encode(step)
    if len(data) <= _MAX_EVENT_BYTES:
        return data
    step.input = step.output = None
    step.attributes, step.events, step.abridged = {}, [], True
    step.name, step.error = step.name[:500], step.error and step.error[:2000]
    step.otel.resource, step.otel.status_message = {}, ""
    return msgspec.json.encode(step)


async def wait_until[T](
    context: Context,
    partition: str,
    read: Callable[[], T],
    is_done: Callable[[T], bool],
    timeout_seconds: float,
    *other_partitions: str,
) -> T:
    """Call `read` until `is_done` accepts its result or `timeout_seconds` elapse.

    Return the last result.
    """
    deadline = time.monotonic() + min(timeout_seconds, MAX_WAIT_SECONDS)
    changes = context.deployment.changes
    with changes.watch(partition, *other_partitions) as wait:
        while not is_done(result := await run_sync(read)):
            if time.monotonic() >= deadline or changes.is_closing:
                break
            await wait(deadline - time.monotonic())
    return result


async def wait_for_revision(
    context: Context, conversation_id: str, known_revision: int | None, timeout_seconds: float
) -> Revision:
    def read_revision() -> Revision:
        return Revision(compute_revision(ConversationReader.load(context, conversation_id)))

    agent_id = (await run_sync(find_conversation, context, conversation_id)).agent_id
    return await wait_until(
        context,
        storage_keys.get_conversation_partition(context.tenant, conversation_id),
        read_revision,
        lambda result: result.revision != known_revision,
        timeout_seconds,
        storage_keys.get_agent_settings_key(context.tenant, agent_id)[0],
    )
