"""The attributes that applications set for Weave."""

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.conventions.recorded_calls import (
    read_unprefixed_attributes,
)
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    read_unprefixed_attributes(span, fields)
    if span.parent_id and span.attributes.get("wandb.is_turn") in (True, "true"):
        fields["session_role"] = "exchange"
    return kind


CONVENTION = Convention(
    kinds={"weave.span.kind": {"agent": "agent", "llm": "model", "tool": "tool"}},
    names={
        "conversation": ("wandb.thread_id",),
        "input": ("weave.input",),
        "output": ("weave.output",),
    },
    metadata_prefixes=("wandb.attributes.",),
    markers=("wandb.thread_id", "wandb.is_turn"),
    refine=_refine_span,
)
