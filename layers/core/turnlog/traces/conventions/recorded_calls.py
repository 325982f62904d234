"""Helpers for SDKs that record a function's input and output without a message schema."""

from itertools import takewhile

from turnlog.traces.conventions.base import SpanFields
from turnlog.traces.conventions.messages import Message, RequestedCall
from turnlog.traces.json_values import parse_payload, parse_structured
from turnlog.traces.otlp.span import Span

_MESSAGE_KEYS = frozenset(("role", "message", "call_id", "finish_reason"))
_BLOCK_TYPES = ("text", "tool_use", "thinking", "reasoning")


def read_model_call(fields: SpanFields) -> None:
    """Set `output_messages` in `fields` if the output is a fragment of a provider response."""
    if "output_messages" in fields:
        return
    output = parse_structured(fields.get("output"))
    items = [output] if type(output) is dict and "call_id" in output else output
    if type(items) is not list or not items or any(type(item) is not dict for item in items):
        return
    if any(not _MESSAGE_KEYS.isdisjoint(item) for item in items):
        fields["output_messages"] = items
    elif all(item.get("type") in _BLOCK_TYPES for item in items):
        fields["output_messages"] = [{"role": "assistant", "content": items}]


def list_answered_calls(prompt: list[Message]) -> list[RequestedCall]:
    """Return the tool calls in `prompt` after the last user message."""
    trailing_messages = takewhile(lambda message: message.role != "user", reversed(prompt))
    return [
        call for message in reversed(list(trailing_messages)) for call in message.tool_calls or ()
    ]


def read_unprefixed_attributes(span: Span, fields: SpanFields) -> None:
    """Read the `input` and `output` attributes, which are too generic to read on every span."""
    for name in ("input", "output"):
        if name in span.attributes:
            fields.setdefault(name, span.attributes[name])


def decode_metadata(fields: SpanFields) -> None:
    """Decode the metadata values in `fields`, for senders that JSON-encode even strings."""
    if "metadata_fields" in fields:
        fields["metadata_fields"] = [
            {key: parse_payload(value) for key, value in metadata.items()}
            for metadata in fields["metadata_fields"]
        ]
