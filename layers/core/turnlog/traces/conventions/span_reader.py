"""Reads a span's fields through the conventions that it follows."""

import re
from typing import Any, get_args

from turnlog.traces.conventions import adot, registry
from turnlog.traces.conventions.base import FieldName, SpanFields
from turnlog.traces.conventions.documents import parse_document_list, read_hit, resolve_ranking
from turnlog.traces.conventions.frameworks import native
from turnlog.traces.conventions.messages import (
    Message,
    extract_raw_messages,
    find_last_user_text,
    get_first_value,
    read_calls,
    read_message,
    read_messages,
)
from turnlog.traces.conventions.question_answer import (
    extract_answer,
    extract_question,
    get_final_text,
    reject_template_text,
    strip_reasoning,
)
from turnlog.traces.conventions.registry import FlattenedList, get_layout
from turnlog.traces.conventions.responses import (
    list_provider_hits,
    read_extended_messages,
    read_response_messages,
)
from turnlog.traces.conventions.truncated_json import parse_truncated_json
from turnlog.traces.json_values import as_name, as_number, as_text, parse_payload, parse_structured
from turnlog.traces.models import ApprovalStatus, Retrieval, StepKind
from turnlog.traces.otlp.span import STATUS_ERROR, Span

_MAX_CENTS_PER_CALL = 1e7
_STATUS_OK = 1
_APPROVAL_STATUSES = get_args(ApprovalStatus)
# The exceptions that languages and SDKs raise when the caller cancels a run or disconnects.
_CANCELLATION_EXCEPTIONS = frozenset(
    (
        *("CancelledError", "ClientDisconnect", "WebSocketDisconnect"),
        *("AbortError", "APIUserAbortError", "ResponseAborted"),
        *("CancellationException", "OperationCanceledException"),
    )
)
_EXCEPTION_NAME_PATTERN = re.compile(r"[\w.]*")


class SpanReader:
    __slots__ = ("_layout", "fields", "kind", "span")

    def __init__(self, span: Span) -> None:
        attributes = span.attributes
        layout = get_layout(attributes)
        fields: SpanFields = {field_name: attributes[name] for field_name, name in layout.names}
        for field_name, templates in layout.lists:
            fields.setdefault(field_name, FlattenedList(templates, attributes))
        kind = None
        for name, kinds in layout.kinds:
            value = str(attributes[name])
            if kind := kinds.get(value) or kinds.get(value.lower()):
                break
        if span.events:
            adot.read_content_records(span, fields, kind)
        for refine in layout.refiners:
            kind = refine(span, fields, kind)
        if span.trusted and attributes.get(native.APPROVAL_STATUS) in _APPROVAL_STATUSES:
            kind = "approval"
        self.span, self.fields, self._layout = span, fields, layout
        self.kind: StepKind = kind or self._infer_kind()

    def _infer_kind(self) -> StepKind:
        fields = self.fields
        if "operation" in fields:
            return "other"
        if "tool_name" in fields:
            return "tool"
        if "documents" in fields:
            return "retrieval"
        if "model" in fields or "response_model" in fields:
            return "embedding" if "embed" in self.span.name.lower() else "model"
        return "agent" if "agent_name" in fields and "input_tokens" in fields else "other"

    def get_metadata_value(self, *names: str) -> str | None:
        metadata = parse_structured(self.fields.get("metadata"))
        return as_name(get_first_value(metadata, *names)) if type(metadata) is dict else None

    def get_conversation_id(self) -> str | None:
        if explicit_name := as_name(self.fields.get("conversation")):
            return explicit_name
        resource = self.span.origin.resource
        return self.get_metadata_value(*registry.CONVERSATION_KEYS) or as_name(
            get_first_value(resource, *registry.CONVERSATION_RESOURCES)
        )

    def get_model(self) -> str | None:
        """Return the requested model name, without a router's `provider/` prefix."""
        fields = self.fields
        name = as_name(fields.get("model")) or as_name(fields.get("response_model"))
        return name and name.removeprefix(f"{fields.get('provider')}/")

    def get_cost_cents(self) -> float | None:
        fields = self.fields
        if "cost_cents" in fields:
            cents = as_number(fields["cost_cents"], _MAX_CENTS_PER_CALL)
        elif "cost_usd" in fields or "billed_usd" in fields:
            dollars = as_number(
                fields.get("billed_usd", fields.get("cost_usd")), _MAX_CENTS_PER_CALL / 100
            )
            cents = None if dollars is None else dollars * 100
        else:
            return None
        return cents if cents is not None and cents >= 0 else None

    # Status

    def _get_exception(self) -> tuple[str, str]:
        failure: tuple[str, str] | None = self.fields.get("failure")
        if failure and any(failure):
            return failure
        for event in reversed(self.span.events):
            if event.name == "exception":
                kind, message = (
                    event.attributes.get(f"exception.{k}") for k in ("type", "message")
                )
                return as_text(kind or ""), as_text(message or "")
        return "", ""

    def get_outcome(self) -> tuple[bool, bool]:
        """Return whether the span failed, and whether it paused the run for approval."""
        span = self.span
        failed = span.status_code == STATUS_ERROR or "failure" in self.fields
        if not failed and self.fields.get("pauses"):
            return False, True
        error_type = self.fields.get("error_type")
        if not failed and not span.events and not error_type:
            return False, False
        exception_type, message = self._get_exception()
        error_text = exception_type or as_name(error_type) or span.status_message[:80]
        name = _EXCEPTION_NAME_PATTERN.findall(error_text)[0].rpartition(".")[2]
        if self.kind != "tool":
            # A tool is usually cancelled by a timeout, so its cancellation remains an error.
            failed = failed and name not in _CANCELLATION_EXCEPTIONS
        elif error_type or ((exception_type or message) and not self._has_recovered()):
            failed = True
        return (
            failed and name not in registry.CONTROL_FLOW_EXCEPTIONS,
            name in registry.PAUSE_EXCEPTIONS,
        )

    def _has_recovered(self) -> bool:
        """Return True if the span has an OK status and a result, as after a successful retry."""
        return self.span.status_code == _STATUS_OK and self.read_result() not in (None, {}, "")

    def get_error(self) -> str:
        """Return the error text, preferring the exception message to the status message.

        The status message is often a traceback or only an error code.
        """
        exception_type, message = self._get_exception()
        if message:
            return message
        status, error_type = self.span.status_message, as_name(self.fields.get("error_type"))
        if self.kind == "tool" and status in ("", error_type):
            result = self.read_result()
            if error_text := result.get("error") if type(result) is dict else result:
                return as_text(error_text)
        return status or exception_type or error_type or "The step failed and gave no reason."

    # Messages

    def _get_raw_inputs(self) -> Any:
        if "input_messages" in self.fields:
            return extract_raw_messages(self.fields["input_messages"])
        raw_input = parse_structured(self.fields.get("input"))
        if type(raw_input) is str and self.kind == "model":
            raw_input = parse_truncated_json(raw_input)
        if type(raw_input) is dict:
            raw_input = get_first_value(raw_input, "messages", "contents", "input")
        is_chat = type(raw_input) is list and all(type(item) in (dict, list) for item in raw_input)
        return extract_raw_messages(raw_input) if is_chat else []

    def read_input_messages(self) -> list[Message]:
        messages = read_messages(self._get_raw_inputs(), "user")
        if system := self.fields.get("system_prompt"):
            return read_message({"content": parse_structured(system)}, "system") + messages
        return messages

    def find_last_user_text(self) -> str | None:
        """Return the last text with the user role, even if a framework generated it."""
        return find_last_user_text(reversed(self._get_raw_inputs()))

    def read_latest_inputs(self) -> tuple[str | None, list[Message]]:
        """Return the last user message and the tool results after it, newest first."""
        results: list[Message] = []
        raw_inputs = self._get_raw_inputs()
        if type(raw_inputs) is list and raw_inputs and self._is_history_truncated(raw_inputs):
            return None, results
        for raw in reversed(raw_inputs):
            for message in reversed(read_message(raw, "user")):
                if message.role == "user" and message.content:
                    return reject_template_text(message.content), results
                if message.role == "tool":
                    results.append(message)
        return None, results

    def _is_history_truncated(self, raw_inputs: list[Any]) -> bool:
        """Return True if the input was truncated and `raw_inputs` does not end in a user
        message.
        """
        raw_input = self.fields.get("input_messages") or self.fields.get("input")
        if (
            type(raw_input) is not str
            or raw_input.endswith(("}]", "]}", "}}", "]]"))
            or not parse_truncated_json(raw_input)
        ):
            return False
        last = read_message(raw_inputs[-1], "user")
        return not (last and last[-1].role == "user" and last[-1].content)

    def read_output_messages(self) -> list[Message]:
        fields = self.fields
        if self.kind == "model" and (extended := read_extended_messages(fields.get("output"))):
            return extended
        if "output_messages" in fields:
            return read_messages(extract_raw_messages(fields["output_messages"]), "assistant")
        text, calls = fields.get("output_text"), parse_structured(fields.get("requested_calls"))
        requested = read_calls(calls) if type(calls) is list else []
        if text and requested and all(call.run_by_provider for call in requested):
            return [Message("assistant", None, requested), Message("assistant", as_text(text))]
        if text or requested:
            return [Message("assistant", as_text(text) if text else None, requested or None)]
        return read_response_messages(fields.get("output")) if self.kind == "model" else []

    def read_question(self) -> str | None:
        fields = self.fields
        if text := fields.get("input_text"):
            return as_text(text)
        if "input_messages" in fields and (text := self.read_latest_inputs()[0]):
            return text
        if fields.get("input_type") == "text/plain" and type(fields.get("input")) is str:
            literal: str = fields["input"]
            if parse_structured(literal) is not literal:
                return extract_question(literal) or literal
        return extract_question(fields.get("input"))

    def read_answer(self) -> str | None:
        messages = self.read_output_messages()
        if any(message.content or message.tool_calls for message in messages):
            return get_final_text(messages)
        output = self.fields.get("output")
        is_literal = (
            self.kind in ("agent", "model") and self.fields.get("output_type") == "text/plain"
        )
        if is_literal and type(parse_structured(output)) is list:
            return extract_answer(output) or strip_reasoning(as_text(output))
        return extract_answer(output)

    # Tools and retrievals

    def get_tool_name(self) -> str:
        if explicit_name := as_name(self.fields.get("tool_name")):
            return explicit_name
        name = self.span.name
        prefixes = (prefix for prefix in registry.TOOL_SPAN_PREFIXES if name.startswith(prefix))
        return name.removeprefix(next(prefixes, ""))

    def read_arguments(self) -> Any:
        return self._read_tool_payload("arguments", "input")

    def read_result(self) -> Any:
        return self._read_tool_payload("result", "output")

    def _read_tool_payload(self, unwrapped_field: FieldName, wrapped_field: FieldName) -> Any:
        if unwrapped_field in self.fields:
            return parse_payload(self.fields[unwrapped_field])
        value = parse_payload(self.fields.get(wrapped_field))
        for unwrap in self._layout.envelopes.get(wrapped_field, ()):
            if type(value) is dict:
                value = parse_payload(unwrap(value))
        return value

    def read_hits(self) -> list[Retrieval]:
        fields = self.fields
        if self.kind == "model" and "documents" not in fields:
            return [
                read_hit(document, tool)
                for tool, document in list_provider_hits(self.read_output_messages())
            ]
        documents = parse_document_list(fields.get("documents"))
        if documents is None and self.kind == "retrieval":
            documents = parse_document_list(fields.get("output"))
            if type(documents) is not list or any(type(item) is not dict for item in documents):
                return []
        if type(documents) is list and "candidates" in fields:
            documents = resolve_ranking(documents, parse_document_list(fields["candidates"]))
        return self._parse_hits(documents)

    def read_candidates(self) -> list[Retrieval]:
        """Return a reranker's input documents."""
        return self._parse_hits(parse_document_list(self.fields.get("candidates")))

    def _parse_hits(self, documents: Any) -> list[Retrieval]:
        if type(documents) not in (list, FlattenedList):
            return []
        source = as_name(self.fields.get("source")) or "knowledge_base"
        return [read_hit(document, source) for document in documents]
