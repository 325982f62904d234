"""The recorded step types. Each is a sync and async context manager."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from opentelemetry import context, trace

from turnlog.recorder.connection import logger
from turnlog.recorder.threads import run_in_thread
from turnlog.recorder.tracing import (
    CONVERSATION_KEY,
    Tracing,
    get_conversation_id,
    get_enclosing_span,
)
from turnlog.recorder.values import to_json, to_text
from turnlog.recorder.what_if import Origin, find_run_of_turn, get_origin_of_span, set_origin

Attributes = dict[str, Any]

_NUMERIC_TYPES = (int, float)


@dataclass(frozen=True)
class Hit:
    """A chunk that a retrieval returned."""

    content: str
    document_name: str | None = None
    document_id: str | None = None
    chunk_index: int | str | None = None  # a string is stored as the chunk id
    score: float | None = None
    metadata: Mapping[str, object] = field(default_factory=dict)
    source: str | None = None


@dataclass(eq=False)
class Step:
    _tracing: Tracing = field(repr=False)

    def __post_init__(self) -> None:
        self.cost_cents: float | None = None
        """Overrides the cost computed from the agent's settings and the price table."""
        self.error: BaseException | str | None = None
        """Marks the step as failed without raising. An exception in the block also sets it."""
        self.span: trace.Span = trace.INVALID_SPAN
        self._conversation_id: str | None = None
        self._origin: Origin = "unknown"
        self._token: Any = None

    def _describe_start(self) -> tuple[str, str, Attributes]:
        """Return the GenAI operation name, its subject and the start attributes."""
        raise NotImplementedError

    def _get_end_attributes(self) -> Attributes:
        raise NotImplementedError

    def _find_origin(self) -> tuple[trace.Span, Origin]:
        """Return the parent span of this step, and the run that it belongs to."""
        span = get_enclosing_span()
        return span, get_origin_of_span(span)

    def _create_parent_context(self) -> context.Context:
        span, self._origin = self._find_origin()
        self._conversation_id = get_conversation_id(span)
        parent = context.get_current()
        if span is not trace.get_current_span(parent):
            parent = trace.set_span_in_context(span, parent)
        # Nested steps must not infer an ordinary run from this step's span.
        return parent if self._origin == "ordinary" else set_origin(self._origin, parent)

    def _is_long_running(self) -> bool:
        return False

    def _start_span(self, parent: context.Context) -> trace.Span:
        tracing = self._tracing
        operation, subject, attributes = self._describe_start()
        attributes["gen_ai.operation.name"] = operation
        attributes["gen_ai.conversation.id"] = self._conversation_id
        attributes["turnlog.agent.id"] = tracing.agent_id
        return tracing.tracer.start_span(
            to_text(f"{operation} {subject}"),
            parent,
            attributes=normalize_attributes(attributes),
            start_time=tracing.clock(),
        )

    def _prepare_export(self) -> None:
        pass

    def _end_span(self) -> None:
        now = self._tracing.clock()
        try:
            if self.error is not None:
                _record_error(self.span, self.error, now)
            end_attributes = {"turnlog.cost_cents": self.cost_cents, **self._get_end_attributes()}
            self.span.set_attributes(normalize_attributes(end_attributes))
            self._prepare_export()
        finally:
            self.span.end(now)

    def __enter__(self) -> Self:
        try:
            parent = self._create_parent_context()
            try:
                self.span = self._start_span(parent)
                parent = trace.set_span_in_context(self.span, parent)
            finally:
                # Attach the context even if the span failed to start: it identifies a what-if run.
                self._token = context.attach(parent)
            if self._is_long_running():
                self._tracing.send_unended(self.span)
        except Exception as recording_error:
            _log_recording_error(recording_error)
        return self

    def __exit__(
        self, exc_type: object, error: BaseException | None, exc_traceback: object
    ) -> None:
        self._end_step(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, exc_type: object, error: BaseException | None, exc_traceback: object
    ) -> None:
        self._end_step(error)

    def _end_step(self, error: BaseException | None) -> None:
        if self._token:
            context.detach(self._token)
        if error is not None:
            self.error = error
        try:
            self._end_span()
        except Exception as recording_error:
            _log_recording_error(recording_error)


@dataclass(eq=False)
class Turn(Step):
    conversation_id: str
    message: str
    user_id: str | None
    output: object = None
    """The agent's answer."""
    release: str | None = None
    environment: str | None = None
    prompt_version: str | int | None = None
    tags: Sequence[str] = ()
    metadata: Mapping[str, object] | None = None

    @property
    def id(self) -> str:
        return trace.format_trace_id(self.span.get_span_context().trace_id)

    def feedback(self, value: float, comment: str | None = None) -> None:
        """Record user feedback on this turn, during or after it. See `Recorder.feedback`."""
        self._tracing.send_feedback(self.id, value, comment)

    def _create_parent_context(self) -> context.Context:
        self._conversation_id = to_text(self.conversation_id)
        run = find_run_of_turn(self._conversation_id, self.message)
        parent = set_origin(
            run or "ordinary", context.set_value(CONVERSATION_KEY, self._conversation_id)
        )
        if run:
            run.has_turn = True
            # A subagent's turn also belongs to the fork, not to its real conversation.
            if (span := get_enclosing_span()).get_span_context().trace_state.get("turnlog"):
                return trace.set_span_in_context(span, parent)
            if run.parent.is_valid:
                return trace.set_span_in_context(trace.NonRecordingSpan(run.parent), parent)
        # One trace is one turn, so only a remote parent's trace is continued.
        if trace.get_current_span().get_span_context().is_remote:
            return parent
        return trace.set_span_in_context(trace.INVALID_SPAN, parent)

    def _is_long_running(self) -> bool:
        return True

    def _describe_start(self) -> tuple[str, str, Attributes]:
        name = self._tracing.agent_id
        attributes = {
            "gen_ai.agent.name": name,
            "turnlog.input": _serialize_text(self.message),
            "user.id": self.user_id,
            **self._get_label_attributes(),
        }
        return "invoke_agent", name, attributes

    def _get_end_attributes(self) -> Attributes:
        return {"turnlog.output": _serialize_text(self.output), **self._get_label_attributes()}

    def _prepare_export(self) -> None:
        """Flush a framework's spans first, because a replay evaluates the turn when it ends."""
        flush = getattr(trace.get_tracer_provider(), "force_flush", None)
        if flush and self.span.get_span_context().trace_state.get("turnlog"):
            flush()

    def _get_label_attributes(self) -> Attributes:
        return {
            "turnlog.release": self.release,
            "turnlog.environment": self.environment,
            "turnlog.prompt_version": self.prompt_version,
            "turnlog.tags": to_json(self.tags) if self.tags else None,
            "turnlog.metadata": to_json(self.metadata) if self.metadata else None,
        }

    def __exit__(
        self, exc_type: object, error: BaseException | None, exc_traceback: object
    ) -> None:
        self._end_step(error)
        self._tracing.sender.flush()

    async def __aexit__(
        self, exc_type: object, error: BaseException | None, exc_traceback: object
    ) -> None:
        self._end_step(error)
        await run_in_thread(self._tracing.sender.flush)


@dataclass(eq=False)
class ModelCall(Step):
    model: str
    input: object
    provider: str | None
    output: object = None
    """The model's text, or its message in the provider's format."""
    input_tokens: int | None = None
    """Includes cached tokens."""
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    reasoning_tokens: int | None = None
    """The subset of `output_tokens` used for reasoning."""
    first_token_ms: float | None = None

    def _describe_start(self) -> tuple[str, str, Attributes]:
        attributes = {
            "gen_ai.request.model": self.model,
            "gen_ai.provider.name": self.provider,
            "gen_ai.input.messages": _serialize_messages(self.input, "user"),
        }
        return "chat", self.model, attributes

    def _get_end_attributes(self) -> Attributes:
        return {
            "gen_ai.output.messages": _serialize_messages(self.output, "assistant"),
            "gen_ai.usage.input_tokens": self.input_tokens,
            "gen_ai.usage.output_tokens": self.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": self.cached_input_tokens,
            "gen_ai.usage.reasoning.output_tokens": self.reasoning_tokens,
            "turnlog.first_token_ms": self.first_token_ms,
        }


@dataclass(eq=False)
class Retrieval(Step):
    query: str
    source: str
    hits: Sequence[Hit] = ()
    """Sorted by descending relevance."""

    def _describe_start(self) -> tuple[str, str, Attributes]:
        attributes = {
            "gen_ai.data_source.id": self.source,
            "gen_ai.retrieval.query.text": _serialize_text(self.query),
        }
        return "retrieval", self.source, attributes

    def _get_end_attributes(self) -> Attributes:
        return {"gen_ai.retrieval.documents": to_json([_serialize_hit(hit) for hit in self.hits])}


def normalize_attributes(attributes: Attributes) -> Attributes:
    return {
        name: value if type(value) in _NUMERIC_TYPES else to_text(value)
        for name, value in attributes.items()
        if value is not None
    }


def _serialize_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else to_json(value)


def _serialize_messages(value: object, role: str) -> str | None:
    if value is None:
        return None
    if isinstance(value, str):
        value = {"role": role, "parts": [{"type": "text", "content": value}]}
    return to_json(value if isinstance(value, list | tuple) else [value])


def _serialize_hit(hit: object) -> object:
    if not isinstance(hit, Hit):
        return hit  # the server parses common document formats
    return {
        "documentName": hit.document_name,
        "documentId": hit.document_id,
        "chunkIndex": hit.chunk_index,
        "score": hit.score,
        "content": hit.content,
        "metadata": hit.metadata,
        "source": hit.source,
    }


def _record_error(span: trace.Span, error: BaseException | str, now: int) -> None:
    """Record `error` on `span`. `record_exception` fails on unprintable or unencodable text."""
    message = to_text(error)
    if isinstance(error, BaseException):
        details = {
            "exception.type": type(error).__qualname__,
            "exception.message": message,
            "exception.stacktrace": to_text("".join(traceback.format_exception(error))),
        }
        span.add_event("exception", details, now)
        span.set_attribute("error.type", type(error).__qualname__)
    span.set_status(trace.StatusCode.ERROR, message)


def _log_recording_error(recording_error: Exception) -> None:
    logger.warning("A step was not fully recorded (%s).", type(recording_error).__name__)
