"""OpenLIT's extensions to the GenAI conventions, and the attributes of its older versions."""

import re

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_ROLE_LINE_PATTERN = re.compile(r"^(system|developer|user|assistant|tool): ", re.MULTILINE)


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    # Older versions join the whole history into one text, with each message after its role.
    if type(prompt := fields.get("input_messages")) is str and _ROLE_LINE_PATTERN.match(prompt):
        parts = _ROLE_LINE_PATTERN.split(prompt)[1:]
        fields["input_messages"] = [
            {"role": role, "content": text.removesuffix("\n")}
            for role, text in zip(parts[::2], parts[1::2], strict=True)
        ]
    return kind


CONVENTION = Convention(
    names={
        "conversation": ("gen_ai.session.id", "gen_ai.agent.session_id"),
        "environment": ("gen_ai.environment",),
        "input_text": ("gen_ai.retrieval.query",),
        "arguments": ("gen_ai.tool.input", "gen_ai.tool.args"),
        "result": ("gen_ai.tool.output",),
    },
    markers=("gen_ai.sdk.version", "gen_ai.application_name"),
    refine=_refine_span,
)
