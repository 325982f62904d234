"""The declarative description of a span attribute convention."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct

from turnlog.traces.models import StepKind, ToolType
from turnlog.traces.otlp.span import Span

FieldName = Literal[
    # Identifiers and labels.
    "conversation",
    "user",
    "agent_id",
    "agent_name",
    "turn_id",
    "metadata",
    "metadata_fields",  # objects that are merged into the turn's metadata
    "inherits_metadata",  # its metadata is copied from an ancestor span
    "release",
    "environment",
    "prompt_version",
    "tags",
    # A model call.
    "model",
    "response_model",
    "response_id",
    "provider",
    "parameters",
    "system_prompt",
    "input_messages",
    "output_messages",
    "prompt_template",
    "prompt_variables",
    "requested_calls",
    "omits_calls",  # its tool requests appear only in the next call's prompt
    "input_tokens",
    "output_tokens",
    "total_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "tool_prompt_tokens",  # provider tool results, which Gemini counts separately
    "cache_write_1h_tokens",
    "input_audio_tokens",
    "cached_audio_tokens",
    "input_image_tokens",
    "output_audio_tokens",
    "output_image_tokens",
    "web_searches",
    "service_tier",
    "requested_tier",
    "speed",
    "usage_record",  # a JSON usage object, in any provider's shape
    "billed_usd",  # reported by the provider; `cost_usd` may be the sender's estimate
    "cost_usd",
    "cost_cents",
    "first_token_ms",
    "first_token_seconds",
    "first_token_time",  # in ISO 8601
    # A tool call or a retrieval.
    "tool_name",
    "tool_type",
    "call_id",
    "arguments",
    "result",
    "documents",
    "candidates",  # a reranker's input; `documents` is its output
    "source",
    "repeats_call",  # the span is one stage of the enclosing tool call
    # Any span: `input` and `output` may be JSON envelopes, the `_text` pair never is.
    "input",
    "output",
    "input_text",
    "output_text",
    "input_type",
    "output_type",
    "error_type",
    "failure",  # exception type and message, if the status may not be ERROR
    "operation",  # an explicit operation name, which disables kind inference
    "stated_input",  # set by the application; overrides any inferred value
    "stated_output",
    "stated_tool_type",
    "stated_row",
    "provisional",  # posted before its turn ended
    "requested_cents",  # prices of the requested tools, by tool name
    # Properties of a wrapper span's run.
    "checks",  # a guardrail or evaluator, which does not produce the answer
    "pauses",
    "arguments_by_call",  # arguments of nested tool calls, by call id
    "session_role",
    "resumes",  # resumes an earlier turn's pause, with no new message
    "structured_answer",  # a model may deliver it as a pseudo tool call
]
# A span's role in a trace that may contain several turns.
SessionRole = Literal[
    "session",  # lasts as long as a connection or voice call
    "exchange",  # begins or encloses one turn of a session
    "receive",  # waits for the user's next message
    "send",  # sends a chunk of an answer over the connection
    "speech",  # a voice pipeline stage; each new message starts a turn
    "request",  # serves one request, so its descendants are one turn
]
SpanFields = dict[FieldName, Any]
Unwrap = Callable[[dict[str, Any]], Any]


class Convention(Struct, frozen=True, kw_only=True):
    """The rules of one convention or framework. Every field is optional."""

    # The attribute names of each field, in order of precedence.
    names: Mapping[FieldName, tuple[str, ...]] = {}
    # Maps each span type attribute to the step kind of each of its values.
    kinds: Mapping[str, Mapping[str, StepKind]] = {}
    # Prefixes of lists that are flattened into indexed attributes.
    flattened: Mapping[str, FieldName] = {}
    # Prefixes under which metadata has an attribute for each key.
    metadata_prefixes: tuple[str, ...] = ()
    # `refine` applies rules that the tables cannot express, and returns the span's kind. It runs
    # only on spans with one of the `markers`, so other conventions' spans skip it.
    markers: tuple[str, ...] = ()
    marker_pattern: str | None = None  # instead of `markers`: a regex for attribute name prefixes
    refine: Callable[[Span, SpanFields, StepKind | None], StepKind | None] | None = None
    # Functions that unwrap a tool's `input` or `output`, by attribute name. They return other
    # values unchanged.
    tool_envelopes: Mapping[str, Unwrap] = {}

    # The remaining fields apply to every span, since spans rarely identify their framework.

    # Fallback conversation id keys, in the resource and in `metadata`.
    conversation_resources: tuple[str, ...] = ()
    conversation_keys: tuple[str, ...] = ()
    # Prefixes of the framework's internal metadata keys and tags.
    internal_metadata: tuple[str, ...] = ()
    internal_tags: tuple[str, ...] = ()
    # Names of events that mark a streamed chunk.
    first_token_events: tuple[str, ...] = ()
    # Exceptions that pause for approval, and other control flow exceptions. Neither is a failure.
    pause_exceptions: tuple[str, ...] = ()
    control_flow_exceptions: tuple[str, ...] = ()
    # Name prefixes of pseudo tools that deliver a structured answer, by instrumentation scope.
    answer_tools: Mapping[str, tuple[str, ...]] = {}
    # Name prefixes of tools that hand off the turn to another agent.
    handoff_prefixes: tuple[str, ...] = ()
    # Prefixes that precede the tool name in a span name.
    tool_span_prefixes: tuple[str, ...] = ()
    # Values of `tool_type`, in lower case.
    tool_types: Mapping[str, ToolType] = {}
    # Prefixes of results that only notify the model of a tool failure.
    failure_notices: tuple[str, ...] = ()
    # Default names of unnamed agents.
    placeholder_names: tuple[str, ...] = ()
    # Prefixes of framework-generated prompts with the user role.
    template_prefixes: tuple[str, ...] = ()
    # Prefixes of reasoning text, and the markers that precede the answer.
    reasoning_prefixes: tuple[str, ...] = ()
    answer_markers: tuple[str, ...] = ()
    # Span name suffixes that determine the session role when no attribute does.
    session_role_suffixes: Mapping[str, SessionRole] = {}
