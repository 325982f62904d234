"""The agent-side webhook that receives a fork's message and starts a what-if run."""

import asyncio
import inspect
import json
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from turnlog.recorder import what_if
from turnlog.recorder.connection import Connection, logger
from turnlog.recorder.context_propagation import install_context_propagation
from turnlog.recorder.handler_span import HandlerSpan
from turnlog.recorder.recorder import Recorder, open_recorders
from turnlog.recorder.recordings import RecordedCall, RecordedResults
from turnlog.recorder.steps import Turn
from turnlog.recorder.threads import is_event_loop_running, run_in_thread

_MAX_SEEN_TURNS = 1000


class InvalidWebhook(Exception):
    """The request is not a fork message signed with this secret in the last five minutes."""


@dataclass(frozen=True)
class Said:
    role: str
    text: str


@dataclass(frozen=True)
class ForkMessage:
    conversation_id: str
    turn_id: str
    text: str
    history: list[Said]
    what_if: bool
    """If true, no end user is present: the handler must have no side effects."""
    parent: trace.SpanContext
    recorded_calls: list[RecordedCall] = field(default_factory=list)
    """The tool calls of the original turn."""
    safe_tools: frozenset[str] = frozenset()
    agent_id: str | None = None
    user_id: str | None = None
    """Copied from the original turn, as are `tags` and `metadata`."""
    tags: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    replay_id: str | None = None

    @classmethod
    def verify(cls, secret: str, body: bytes | str, headers: Mapping[str, str]) -> "ForkMessage":
        """Verify the signature and parse the message. `body` must be the raw request body."""
        headers = {name.lower(): value for name, value in headers.items()}
        verifier = Webhook(secret)
        try:
            verifier.verify(body, headers)
            payload = json.loads(body)
            history = [Said(entry["role"], entry["text"]) for entry in payload["history"]]
            parent = _extract_parent_context(int(payload["turn_id"], 16), headers)
            fields = (payload["conversation_id"], payload["turn_id"], payload["text"])
            calls = [
                RecordedCall(
                    call["tool"], call["input"], call["output"], call["error"], call["whole"]
                )
                for call in payload.get("recorded_calls", ())
            ]
            safe_tools = frozenset(payload.get("safe_tools", ()))
            return cls(
                *fields,
                history,
                payload["what_if"],
                parent,
                calls,
                safe_tools,
                payload.get("agent_id"),
                user_id=payload.get("user_id"),
                tags=payload.get("tags", []),
                metadata=payload.get("metadata", {}),
                replay_id=payload.get("replay_id"),
            )
        except WebhookVerificationError as error:
            raise InvalidWebhook(str(error)) from error
        except (KeyError, TypeError, ValueError) as error:
            raise InvalidWebhook("The request is not a fork's message") from error

    @contextmanager
    def continued(self) -> Iterator[None]:
        """Attribute all spans inside the block to the fork, and guard its tool calls."""
        with _enter_what_if_run(self):
            yield


class ForkWebhook:
    """Verifies a request and calls `answer` (sync or async) once per message, in its trace.

    `recorder` reports the return or exception of `answer`. It defaults to the agent's open
    recorder, or else to one configured from the environment.
    """

    def __init__(
        self,
        secret: str,
        answer: Callable[[ForkMessage], object],
        *,
        recorder: Recorder | None = None,
    ) -> None:
        self._secret, self._handler, self._recorder = secret, answer, recorder
        self._seen_turn_ids: deque[str] = deque(maxlen=_MAX_SEEN_TURNS)
        self._lock = threading.Lock()
        self._tasks: set[asyncio.Task[None]] = set()  # the event loop keeps only weak references

    def handle(self, body: bytes | str, headers: Mapping[str, str], *, wait: bool = False) -> int:
        """Return the HTTP status to respond with: immediately, or after the run if `wait`."""
        try:
            message = ForkMessage.verify(self._secret, body, headers)
        except InvalidWebhook as error:
            logger.warning("A webhook request was rejected: %s.", error)
            return HTTPStatus.UNAUTHORIZED
        with self._lock:
            if message.turn_id in self._seen_turn_ids:
                return HTTPStatus.ACCEPTED
            self._seen_turn_ids.append(message.turn_id)
        if not wait and inspect.iscoroutinefunction(self._handler) and is_event_loop_running():
            task = asyncio.create_task(self._run_handler_async(message))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        else:
            thread = threading.Thread(target=self._run_handler, args=[message], daemon=True)
            thread.start()
            if wait:
                thread.join()
        return HTTPStatus.ACCEPTED

    def _run_handler(self, message: ForkMessage) -> None:
        with _enter_what_if_run(message) as run:
            run.dedicated_thread_id = threading.get_ident()
            span = self._create_handler_span(message)
            try:
                if span:
                    span.start()
                if inspect.isawaitable(result := self._handler(message)):
                    asyncio.run(_await_result(result))
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                if turn := self._create_failed_turn(message, run, error):
                    with turn:
                        pass
                elif span:
                    span.set_failed()
            finally:
                if span:
                    span.end()

    async def _run_handler_async(self, message: ForkMessage) -> None:
        with _enter_what_if_run(message) as run:
            span = self._create_handler_span(message)
            try:
                if span:
                    await run_in_thread(span.start)
                if inspect.isawaitable(result := self._handler(message)):
                    await result
            except (Exception, asyncio.CancelledError) as error:
                if turn := self._create_failed_turn(message, run, error):
                    async with turn:
                        pass
                elif span:
                    span.set_failed()
                if isinstance(error, asyncio.CancelledError):
                    raise
            finally:
                if span:
                    await run_in_thread(span.end)

    def _create_handler_span(self, message: ForkMessage) -> HandlerSpan | None:
        """Return a handler span for `message`, or None outside a replay or if no recorder is
        available.
        """
        if not message.replay_id:
            return None
        recorder = self._recorder or open_recorders.get(message.agent_id or "")
        recorder = recorder or next(open_recorders.values(), None)
        if not recorder and Connection(None, None).key:
            recorder = self._get_recorder(message)
        return HandlerSpan(recorder._tracing, message.parent) if recorder else None

    def _get_recorder(self, message: ForkMessage) -> Recorder:
        agent_id = message.agent_id or next(iter(open_recorders), "agent")
        with self._lock:
            if recorder := self._recorder or open_recorders.get(agent_id):
                return recorder
            self._recorder = Recorder(agent_id)
            return self._recorder

    def _create_failed_turn(
        self, message: ForkMessage, run: what_if.WhatIfRun, error: BaseException
    ) -> Turn | None:
        """Return a turn that records `error` if the agent started none, so the server stops
        waiting.
        """
        logger.warning("The fork's turn %s failed (%s).", message.turn_id, type(error).__name__)
        if run.has_turn:
            return None
        turn = self._get_recorder(message).turn(message.conversation_id, message.text)
        turn.error = error
        return turn


@contextmanager
def _enter_what_if_run(message: ForkMessage) -> Iterator[what_if.WhatIfRun]:
    install_context_propagation()
    recording = RecordedResults(message.recorded_calls)
    run = what_if.WhatIfRun(
        message.parent, message.conversation_id, message.text, message.safe_tools, recording
    )
    with what_if.activate_run(run):
        yield run


async def _await_result(result: Awaitable[object]) -> None:
    await result


def _extract_parent_context(trace_id: int, headers: Mapping[str, str]) -> trace.SpanContext:
    extracted = TraceContextTextMapPropagator().extract(headers)
    parent = trace.get_current_span(extracted).get_span_context()
    # Proxies drop or rewrite `traceparent`, which is unsigned. The turn id is signed.
    span_id = parent.span_id if parent.trace_id == trace_id else 1
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    return trace.SpanContext(trace_id, span_id, True, sampled, what_if.TRACE_STATE)
