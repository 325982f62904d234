"""Conventions of LangSmith, which exports each run's payloads in GenAI prompt attributes."""

import re
from typing import Any

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.conventions.frameworks.langchain import unwrap_tool_message
from turnlog.traces.conventions.recorded_calls import (
    read_model_call,
)
from turnlog.traces.json_values import as_text, parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_KIND, _METADATA = "langsmith.span.kind", "langsmith.metadata"
_KIND_BY_TYPE: dict[str, StepKind] = {
    "llm": "model",
    "tool": "tool",
    "retriever": "retrieval",
    "embedding": "embedding",
    "chain": "other",
    "prompt": "other",
    "parser": "other",
}
_RESUME_PATTERN = re.compile(
    r'\{"input": ?\{"graph": ?null, ?"update": ?null, ?"resume": ?(?!null)'
)
# A run's error is the repr of its exception, and then a traceback.
_ERROR_PATTERN = re.compile(r"(\w+)\((.*)\)\s*", re.DOTALL)


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    attributes = span.attributes
    if fields.get("input_messages") is (raw_input := attributes.get("gen_ai.prompt", ...)):
        fields["input"] = raw_input
        del fields["input_messages"]
    if fields.get("output_messages") is (raw_output := attributes.get("gen_ai.completion", ...)):
        del fields["output_messages"]
        if raw_output != "{}":
            fields["output"] = raw_output
    if kind == "model":
        if span.parent_id:
            fields["inherits_metadata"] = True  # inherited metadata plus the call parameters
        fields["output"] = _unwrap_output(fields.get("output"))
        read_model_call(fields)
    elif kind == "tool" and "output" in fields:
        result = _unwrap_output(fields["output"])
        fields.setdefault("result", unwrap_tool_message(result) if type(result) is dict else result)
    elif kind == "retrieval" and "output" in fields:
        fields["output"] = _unwrap_output(fields["output"])
    elif type(raw_input) is str and _RESUME_PATTERN.match(raw_input):
        fields["resumes"] = True
    if kind not in ("model", "embedding"):
        # A chain that returns a model's response also has its usage and name.
        fields.pop("usage_record", None)
    _read_error(span, fields)
    return kind


def _unwrap_output(output: Any) -> Any:
    """Remove the `output` key that LangSmith wraps around non-object return values."""
    value = parse_structured(output)
    return value["output"] if type(value) is dict and value.keys() == {"output"} else value


def _read_error(span: Span, fields: SpanFields) -> None:
    """Set the failure in `fields` from the exception events of `span`.

    LangSmith sets the span status to OK at start, and an OK status cannot be changed.
    """
    for event in span.events:
        if event.name == "exception":
            text = as_text(event.attributes.get("exception.message") or "")
            text = text.partition("Traceback (most recent call last)")[0] or text
            match = _ERROR_PATTERN.fullmatch(text)
            fields["failure"] = (match[1], match[2].strip("'\"")) if match else ("", text)


def _build_metadata_keys(*keys: str) -> tuple[str, ...]:
    return tuple(f"{_METADATA}.{key}" for key in keys)


CONVENTION = Convention(
    kinds={_KIND: _KIND_BY_TYPE},
    names={
        "usage_record": _build_metadata_keys("usage_metadata"),
        "provider": _build_metadata_keys("ls_provider"),
        "tags": ("langsmith.span.tags",),
    },
    metadata_prefixes=(f"{_METADATA}.",),
    markers=(_KIND,),
    refine=_refine_span,
    internal_metadata=("LANGSMITH_", "LANGCHAIN_", "usage_metadata"),
    first_token_events=("new_token",),
)
# These keys are application-defined, so every other convention takes precedence.
METADATA_CONVENTION = Convention(
    names={
        "conversation": _build_metadata_keys("thread_id", "session_id", "conversation_id"),
        "user": _build_metadata_keys("user_id", "userId"),
        "release": _build_metadata_keys("release", "revision_id"),
        "environment": _build_metadata_keys("environment"),
        "prompt_version": _build_metadata_keys("prompt_version", "lc_hub_commit_hash"),
    },
)
