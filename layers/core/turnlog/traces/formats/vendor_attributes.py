"""Adds the span attributes that other tracing products expect."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace
from opentelemetry.proto.trace.v1 import trace_pb2

from turnlog.traces.analysis.span_summary import SpanSummary
from turnlog.traces.analysis.turn_summary import TurnAnalysis
from turnlog.traces.otlp.span import Span, write_attributes

# In order, the attributes read by Phoenix, MLflow and Langfuse; Datadog and Honeycomb; and
# LangSmith.
_CONVERSATION_NAMES = ("session.id", "gen_ai.conversation.id", "langsmith.metadata.thread_id")
_USAGE_PREFIXES = ("gen_ai.usage.", "llm.token_count.", "ai.usage.")


def add_vendor_attributes(
    spans: Iterable[Span], turn_summaries: Iterable[SpanSummary], conversation_id: str
) -> Iterator[Span]:
    """Yield `spans` with `conversation_id`, and with token usage only on billable calls.

    Backends differ in the attributes that they read and in whether they add a parent's tokens to
    its children's, so duplicate usage is moved under `turnlog.repeated.`.
    """
    analysis = TurnAnalysis(turn_summaries)
    billable_calls = {call.step.id: call for call in analysis.billable_calls if call.usage}
    duplicate_ids = {step.id for step in analysis.tree.steps if step.model} - billable_calls.keys()
    for span in spans:
        overrides: dict[str, Any] = dict.fromkeys(_CONVERSATION_NAMES, conversation_id)
        if (
            (call := billable_calls.get(span.id))
            and (usage := call.usage)
            and usage.input is not None
        ):
            overrides |= {
                "gen_ai.usage.input_tokens": usage.input,
                "gen_ai.usage.output_tokens": usage.output,
                "llm.token_count.prompt": usage.input,
                "llm.token_count.completion": usage.output,
                "llm.token_count.total": usage.total,
            }
            if "openinference.span.kind" not in span.attributes:
                overrides["openinference.span.kind"] = "LLM"
        yield replace(span, encoded=_rewrite_attributes(span, overrides, span.id in duplicate_ids))


def _rewrite_attributes(span: Span, overrides: dict[str, Any], has_duplicate_usage: bool) -> bytes:
    message = trace_pb2.Span.FromString(span.encoded)
    missing = dict(overrides)
    for pair in message.attributes:
        if pair.key in overrides:
            missing.pop(pair.key, None)
            pair.CopyFrom(write_attributes({pair.key: overrides[pair.key]})[0])
        elif has_duplicate_usage and pair.key.startswith(_USAGE_PREFIXES):
            pair.key = f"turnlog.repeated.{pair.key}"
    message.attributes.extend(write_attributes(missing))
    return message.SerializeToString()
