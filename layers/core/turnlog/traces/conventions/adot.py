"""Reads the content records of the AWS Distro for OpenTelemetry (ADOT), as on Bedrock AgentCore.

ADOT moves the text of any framework's span into one log record with the body `{"input":
{"messages": [...]}, "output": {"messages": [...]}}`. It groups the messages by role, so assistant
messages from the prompt's history are under `output`, before the reply.
"""

from itertools import pairwise
from typing import Any

from turnlog.traces.conventions.base import FieldName, SpanFields
from turnlog.traces.conventions.envelopes import unwrap_call_arguments
from turnlog.traces.conventions.frameworks.genai import read_event_message
from turnlog.traces.conventions.frameworks.langchain import unwrap_tool_message
from turnlog.traces.json_values import parse_payload, parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import LOG_BODY, Span

type _RawMessage = dict[str, Any]


def read_content_records(span: Span, fields: SpanFields, kind: StepKind | None) -> None:
    """Add to `fields` the content that ADOT moved out of `span`."""
    for event in span.events:
        if type(body := event.attributes.get(LOG_BODY)) is dict:
            inputs, outputs = _list_messages(body, "input"), _list_messages(body, "output")
            if kind == "tool":
                _read_tool_call(inputs, outputs, fields)
            elif inputs or outputs:
                _read_messages(inputs, outputs, fields, is_model=kind == "model")


def _list_messages(body: dict[str, Any], direction: str) -> list[_RawMessage]:
    messages = group.get("messages") if type(group := body.get(direction)) is dict else None
    return [item for item in messages if type(item) is dict] if type(messages) is list else []


def _normalize_message(message: _RawMessage) -> _RawMessage:
    """Return `message` with its `content` unwrapped from event attributes or attribute text."""
    content = message.get("content")
    event_fields = content if type(content) is dict else {"content": content}
    return {"role": message.get("role"), **read_event_message(event_fields)}


def _read_tool_call(
    inputs: list[_RawMessage], outputs: list[_RawMessage], fields: SpanFields
) -> None:
    if inputs:
        arguments = parse_payload(_normalize_message(inputs[-1]).get("content"))
        fields.setdefault(
            "arguments", unwrap_call_arguments(arguments) if type(arguments) is dict else arguments
        )
    if outputs:
        result = parse_payload(_normalize_message(outputs[-1]).get("content"))
        fields.setdefault("result", unwrap_tool_message(result) if type(result) is dict else result)


def _read_messages(
    inputs: list[_RawMessage], outputs: list[_RawMessage], fields: SpanFields, *, is_model: bool
) -> None:
    # A string is an attribute such as `input.value`, unless it is a model's chat message.
    def extract_payload(direction: FieldName, messages: list[_RawMessage]) -> list[_RawMessage]:
        remaining = []
        for message in messages:
            content = message.get("content")
            if type(content) is str and (not is_model or type(parse_structured(content)) is dict):
                fields.setdefault(direction, content)
            else:
                remaining.append(message)
        return remaining

    inputs, outputs = extract_payload("input", inputs), extract_payload("output", outputs)
    # An event with the key `content` was a message of the prompt, so the call has no reply.
    last = outputs[-1]["content"] if outputs and "content" in outputs[-1] else None
    if last is not None and (type(last) is not dict or "message" in last):
        fields["output_messages"] = [_normalize_message(outputs.pop())]
    if inputs:
        fields["input_messages"] = list(
            map(_normalize_message, _interleave_replies(inputs, outputs))
        )


def _interleave_replies(inputs: list[_RawMessage], replies: list[_RawMessage]) -> list[_RawMessage]:
    """Return `inputs` and `replies` in prompt order, with each reply between two inputs."""
    roles = [message.get("role") for message in inputs]
    gaps = [index for index in range(len(roles) - 1) if roles[index] != "system"]
    if len(gaps) > len(replies):  # parallel tool calls have consecutive results
        pairs = list(pairwise(roles))
        gaps = [index for index in gaps if pairs[index] != ("tool", "tool")]
    reply_by_index = dict(zip(reversed(gaps), reversed(replies), strict=False))
    ordered = []
    for index, message in enumerate(inputs):
        ordered.append(message)
        if index in reply_by_index:
            ordered.append(reply_by_index[index])
    return ordered
