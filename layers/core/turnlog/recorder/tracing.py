"""The recorder's own OpenTelemetry tracer, which shares the context of other instrumentations."""

import secrets
import sys
from collections.abc import Callable
from contextlib import suppress

from opentelemetry import context, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from turnlog.recorder.approvals import ApprovalRequest, Approvals
from turnlog.recorder.connection import logger
from turnlog.recorder.gates import GateClient
from turnlog.recorder.span_processor import BatchingSpanProcessor
from turnlog.recorder.values import to_text
from turnlog.recorder.what_if import WhatIfRun, get_origin_of_span, propagated_context

CONVERSATION_KEY = context.create_key("turnlog-conversation")
_LANGCHAIN_INSTRUMENTATION = "openinference.instrumentation.langchain"
_CONVERSATION_ATTRIBUTES = (
    "turnlog.conversation.id",
    "pydantic_ai.root_conversation_id",
    "gen_ai.conversation.id",
    "session.id",
)


class Tracing:
    """Owns a private tracer provider, so the application's provider and exporters are
    unaffected.
    """

    def __init__(
        self,
        agent_id: str,
        sender: BatchingSpanProcessor,
        approvals: Approvals,
        gates: GateClient,
        clock: Callable[[], int],
        *,
        what_if_only: bool,
    ) -> None:
        self.gates, self.what_if_only = gates, what_if_only
        self.agent_id, self.sender, self.approvals, self.clock = agent_id, sender, approvals, clock
        provider = TracerProvider(
            ALWAYS_ON,
            Resource.create({"service.name": agent_id}),
            shutdown_on_exit=False,
            # A global attribute length limit would truncate JSON values.
            span_limits=SpanLimits(
                max_span_attributes=128, max_span_attribute_length=SpanLimits.UNSET
            ),
        )
        provider.add_span_processor(sender)
        self.tracer = provider.get_tracer("turnlog.recorder")

    def send_unended(self, span: trace.Span) -> None:
        """Send a snapshot of the running `span`. The ended span replaces it."""
        if isinstance(span, ReadableSpan):
            self.sender.on_end(
                ReadableSpan(
                    span.name,
                    span.context,
                    span.parent,
                    span.resource,
                    dict(span.attributes or {}),
                    kind=span.kind,
                    start_time=span.start_time,
                    instrumentation_scope=span.instrumentation_scope,
                )
            )

    def send_feedback(self, turn_id: str, value: float, comment: str | None) -> None:
        """Queue feedback as a span in the turn's trace, so that it is retried as steps are."""
        try:
            now, span_id = self.clock(), secrets.randbits(64) or 1
            attributes: dict[str, str | float] = {
                "turnlog.score.id": trace.format_span_id(span_id),
                "gen_ai.evaluation.name": "user_feedback",
                "gen_ai.evaluation.score.value": float(value),
                **({"gen_ai.evaluation.explanation": to_text(comment)} if comment else {}),
            }
            trace_id = int.from_bytes(bytes.fromhex(turn_id))
            if not trace_id or len(turn_id) != 32:
                raise ValueError
        except (TypeError, ValueError):
            logger.warning("Feedback was dropped: it needs a turn's id and a number.")
            return
        span_context = trace.SpanContext(trace_id, span_id, is_remote=False)
        self.sender.on_end(
            ReadableSpan("score", span_context, attributes=attributes, start_time=now, end_time=now)
        )


def get_enclosing_span() -> trace.Span:
    """Return the current span, or a nearer LangChain span, which is never made current."""
    span = trace.get_current_span()
    if langchain := sys.modules.get(_LANGCHAIN_INSTRUMENTATION):
        with suppress(Exception):  # the module may be imported but inactive
            langchain_span = langchain.get_current_span()
            if langchain_span and langchain_span.start_time >= getattr(span, "start_time", 0):
                span = langchain_span
    propagated = propagated_context.get()
    if propagated and propagated.origin != "ordinary" and not span.get_span_context().is_valid:
        return propagated.span
    return span


def get_conversation_id(span: trace.Span) -> str | None:
    """Return the conversation id of the enclosing turn, or else from the attributes of `span`."""
    if isinstance(conversation_id := context.get_value(CONVERSATION_KEY), str):
        return conversation_id
    if isinstance(run := get_origin_of_span(span), WhatIfRun) and run.conversation_id:
        return run.conversation_id
    attributes = getattr(span, "attributes", None) or {}
    values = (to_text(attributes[name]) for name in _CONVERSATION_ATTRIBUTES if name in attributes)
    return next(values, None)


def build_approval_request(
    span: trace.Span,
    conversation_id: str | None,
    tool: str,
    input: object,
    call_id: str | None,
    if_required: bool,
    timeout: float | None,
) -> ApprovalRequest | None:
    """Build the approval request for a call of `tool`, or return None if `span` has no trace."""
    span_context = span.get_span_context()
    if not span_context.is_valid:
        return None
    turn_id = trace.format_trace_id(span_context.trace_id)
    body = {
        "turn_id": turn_id,
        "step_id": trace.format_span_id(span_context.span_id),
        "tool": tool,
        "input": input,
        # The call id makes a retried request idempotent.
        "call_id": call_id or f"call_{secrets.token_hex(8)}",
        "if_required": if_required,
    }
    return ApprovalRequest(conversation_id or turn_id, body, timeout)
