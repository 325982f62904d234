"""The recorder's entry point."""

import functools
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar, overload

from turnlog.recorder.approvals import Approvals, Decision
from turnlog.recorder.connection import Connection, logger
from turnlog.recorder.gates import GateClient
from turnlog.recorder.guarded_functions import wrap_guarded_function
from turnlog.recorder.span_processor import BatchingSpanProcessor
from turnlog.recorder.steps import ModelCall, Retrieval, Turn
from turnlog.recorder.tool_calls import ToolCall, ToolType, get_enclosing_approval
from turnlog.recorder.tracing import (
    Tracing,
    build_approval_request,
    get_conversation_id,
    get_enclosing_span,
)
from turnlog.recorder.values import to_text

Function = TypeVar("Function", bound=Callable[..., Any])

# The most recently created open recorder, by agent id.
open_recorders: "weakref.WeakValueDictionary[str, Recorder]" = weakref.WeakValueDictionary()


class Recorder:
    """Records one agent's turns. An instance is thread-safe and task-safe.

    A step joins the current OpenTelemetry trace, whichever library started it.

    Args:
        agent_id: The agent's `service.name`, if it is already instrumented.
        url: Defaults to `TURNLOG_URL`.
        key: Defaults to `TURNLOG_KEY`. Without both, the `OTEL_*` variables apply.
        flush_seconds: The timeout of the flush at the end of a turn.
        outage_seconds: How long a pending approval is retried while the server is unreachable.
        what_if_only: Treats every guarded call as part of a what-if run. For a
            process that serves no customers. Defaults to `TURNLOG_WHAT_IF_ONLY`.
        clock: Unix time in nanoseconds.
    """

    def __init__(
        self,
        agent_id: str,
        *,
        url: str | None = None,
        key: str | None = None,
        flush_seconds: float = 2,
        outage_seconds: float = 15,
        what_if_only: bool | None = None,
        clock: Callable[[], int] = time.time_ns,
    ) -> None:
        agent_id = to_text(agent_id)
        self._connection = Connection(url, key)
        if not self._connection.key:
            logger.warning("TURNLOG_KEY is not set: nothing is recorded, and nothing approved.")
        self._sender = BatchingSpanProcessor(self._connection, flush_seconds)
        self._approvals = Approvals(self._connection, self._sender, agent_id, outage_seconds)
        if what_if_only is None:
            # Any other value enables the mode, so that a typo cannot let a tool run.
            setting = os.getenv("TURNLOG_WHAT_IF_ONLY", "").strip().lower()
            what_if_only = setting not in ("", "0", "false", "no", "off")
        gates = GateClient(self._connection, agent_id)
        self._tracing = Tracing(
            agent_id, self._sender, self._approvals, gates, clock, what_if_only=what_if_only
        )
        open_recorders[agent_id] = self

    def turn(
        self,
        conversation_id: str,
        message: str,
        *,
        user_id: str | None = None,
        release: str | None = None,
        environment: str | None = None,
        prompt_version: str | int | None = None,
        tags: Sequence[str] = (),
        metadata: Mapping[str, object] | None = None,
    ) -> Turn:
        """Record one turn: a user message and all the agent's steps in response."""
        return Turn(
            self._tracing,
            conversation_id,
            message,
            user_id,
            release=release,
            environment=environment,
            prompt_version=prompt_version,
            tags=tags,
            metadata=metadata,
        )

    def model(self, model: str, input: object = None, *, provider: str | None = None) -> ModelCall:
        """Record a model call. `input` is a prompt, or messages in the provider's format."""
        return ModelCall(self._tracing, model, input, provider)

    def retrieval(self, query: str, *, source: str = "knowledge_base") -> Retrieval:
        return Retrieval(self._tracing, query, source)

    def tool(
        self,
        name: str,
        input: object = None,
        *,
        type: ToolType = "function",
        call_id: str | None = None,
    ) -> ToolCall:
        """Record a tool call. Steps inside the block, such as a subagent's, are its children.

        In a what-if run, entering it waits until the call is allowed, or raises `ToolRefused`.
        """
        return ToolCall(self._tracing, name, input, type, call_id)

    @overload
    def guarded(
        self,
        function: Function,
        /,
        *,
        name: str | None = ...,
        type: ToolType = ...,
        from_recording: bool = ...,
    ) -> Function: ...

    @overload
    def guarded(
        self, /, *, name: str | None = ..., type: ToolType = ..., from_recording: bool = ...
    ) -> Callable[[Function], Function]: ...

    def guarded(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        type: ToolType = "function",
        from_recording: bool = True,
    ) -> Any:
        """Decorate a sync or async tool function, so that its calls are recorded and guarded.

        In a what-if run, a call gets the original turn's result if the arguments match, and
        otherwise waits until it is allowed. In any run, a call of a gated tool waits for approval.
        A refused call returns `{"refused": reason}`.

        Args:
            name: The tool name that the model uses. Defaults to the function's name.
            from_recording: If False, request approval even if the original turn has a result.
        """
        decorate = functools.partial(
            wrap_guarded_function,
            self._tracing,
            name=name,
            type=type,
            from_recording=from_recording,
        )
        return decorate if function is None else decorate(function)

    def ask_approval(
        self,
        tool: str,
        input: object = None,
        *,
        conversation_id: str | None = None,
        call_id: str | None = None,
        if_required: bool = False,
        timeout: float | None = None,
    ) -> Decision:
        """Request approval for a call of `tool` that another instrumentation records.

        See `ToolCall.ask_approval`.
        """
        span = get_enclosing_span()
        resolved_id = conversation_id or get_conversation_id(span)
        request = build_approval_request(
            span, resolved_id, tool, input, call_id, if_required, timeout
        )
        return get_enclosing_approval(tool) or self._approvals.request_decision(request)

    async def ask_approval_async(
        self,
        tool: str,
        input: object = None,
        *,
        conversation_id: str | None = None,
        call_id: str | None = None,
        if_required: bool = False,
        timeout: float | None = None,
    ) -> Decision:
        span = get_enclosing_span()
        resolved_id = conversation_id or get_conversation_id(span)
        request = build_approval_request(
            span, resolved_id, tool, input, call_id, if_required, timeout
        )
        return get_enclosing_approval(tool) or await self._approvals.request_decision_async(request)

    def feedback(self, turn_id: str, value: float, comment: str | None = None) -> None:
        """Record user feedback on `turn_id`. `True` or a `value` above 0 is a thumbs-up."""
        self._tracing.send_feedback(turn_id, value, comment)

    def flush(self, seconds: float | None = None) -> bool:
        """Wait up to `seconds`; return whether the queue is empty. A turn flushes when it ends."""
        return self._sender.flush(seconds)

    def close(self) -> None:
        if open_recorders.get(self._tracing.agent_id) is self:
            open_recorders.pop(self._tracing.agent_id, None)
        self._approvals.close()
        self._sender.shutdown()
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
