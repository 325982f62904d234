"""The attributes that applications set for Opik."""

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.conventions.recorded_calls import (
    read_unprefixed_attributes,
)
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    thread = span.attributes.get("thread_id")
    # Other libraries use this key for an OS thread id, as an integer.
    if type(thread) is str:
        fields.setdefault("conversation", thread)
    if type(thread) is not int:
        read_unprefixed_attributes(span, fields)
    return kind


CONVENTION = Convention(
    names={"tags": ("opik.tags",), "metadata": ("opik.metadata",)},
    metadata_prefixes=("opik.metadata.",),
    markers=("thread_id", "opik.tags"),
    refine=_refine_span,
)
