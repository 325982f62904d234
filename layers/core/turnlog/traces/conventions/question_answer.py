"""Extracts the user message and the answer from an agent function's input and output."""

import re
from typing import Any

from turnlog.traces.conventions.frameworks.crewai import get_raw_output
from turnlog.traces.conventions.messages import (
    Message,
    extract_raw_messages,
    find_last_user_text,
    is_reasoning_part,
    read_message,
)
from turnlog.traces.conventions.reasoning_text import strip_inline_reasoning
from turnlog.traces.conventions.registry import TEMPLATE_PREFIXES
from turnlog.traces.conventions.reprs import from_repr
from turnlog.traces.json_values import as_text, parse_structured

_QUESTION_KEYS = (
    *("messages", "new_message", "user_message", "user_msg", "user_input", "message", "question"),
    *("query", "input", "inputs", "prompt", "task", "text", "kwargs"),
)
_ANSWER_KEYS = (
    *("final_output", "final_answer", "answer", "output", "outputs", "response", "reply"),
    *("result", "generation", "messages", "message", "content", "text"),
)
_ANSWER_KEY_PATTERN = re.compile(
    r"(?i)(?:final|assistant|agent|ai|bot)?_?(?:answer|reply|response|message)_?(?:text)?"
)
_OBJECT_REPR_PATTERN = re.compile(r"[A-Z]\w*\((?:\s*\w+=|\)$)|<[\w.]+ object[ >]")
_REASONING_KEY_PATTERN = re.compile(
    r"(?i)(?:internal|inner)?_?(?:reasoning(?:_?content|_?steps)?|thinking|thoughts?|monologue"
    r"|thought_?process|chain_?of_?thought|scratchpad)"
)


def reject_template_text(text: str | None) -> str | None:
    return None if text and text.startswith(TEMPLATE_PREFIXES) else text


def get_final_text(messages: list[Message]) -> str | None:
    """Return the text of the last of `messages` if it is an assistant's without tool calls."""
    last = messages[-1] if messages else None
    if last and last.role == "assistant" and last.content and not last.tool_calls:
        return strip_reasoning(str(last.content))
    return None


def strip_reasoning(text: str) -> str | None:
    """Remove reasoning from `text`, which may be a JSON-encoded list of parts."""
    if (
        text.startswith("[{")
        and type(parts := parse_structured(text)) is list
        and any(map(is_reasoning_part, parts))
    ):
        return get_final_text(read_message({"role": "assistant", "parts": parts}, "assistant"))
    return strip_inline_reasoning(text)


def strip_reasoning_fields(answer: str) -> str | None:
    """Remove the reasoning fields from `answer` if it is a JSON object."""
    record = parse_structured(answer) if answer.startswith("{") else None
    if type(record) is not dict or not any(
        _REASONING_KEY_PATTERN.fullmatch(str(key)) for key in record
    ):
        return answer
    remaining = {
        key: value
        for key, value in record.items()
        if not _REASONING_KEY_PATTERN.fullmatch(str(key))
    }
    return extract_answer(remaining) or (as_text(remaining) if remaining else None)


def extract_question(value: Any) -> str | None:
    value = from_repr(parse_structured(value))
    if type(value) is list:
        return _reject_serialized_text(
            reject_template_text(find_last_user_text(reversed(extract_raw_messages(value))))
        )
    if type(value) is not dict:
        return _reject_serialized_text(value)
    if "role" in value:
        return reject_template_text(find_last_user_text([value]))
    for key in _QUESTION_KEYS:
        if key in value and (text := extract_question(value[key])):
            return text
    if type(arguments := value.get("args")) is list:
        # With several strings, the message is indistinguishable from other arguments such as a
        # session id.
        texts = [text for argument in arguments if (text := extract_question(argument))]
        return texts[0] if len(texts) == 1 else None
    if type(components := value.get("data")) is dict:  # a pipeline's inputs, by component
        questions = {
            extract_question(inputs) for inputs in components.values() if type(inputs) is dict
        }
        questions.discard(None)
        return questions.pop() if len(questions) == 1 else None
    return None


def extract_answer(value: Any) -> str | None:
    value = from_repr(parse_structured(value))
    if type(value) is list:
        if any(map(is_reasoning_part, value)) and not any(
            type(v) is dict and "role" in v for v in value
        ):
            value = [{"role": "assistant", "parts": value}]
        last = from_repr(value[-1]) if value else None
        return get_final_text(read_message(last, "assistant")) if type(last) is dict else None
    if type(value) is not dict:
        return (text := _reject_serialized_text(value)) and strip_inline_reasoning(text)
    if is_reasoning_part(value):
        return None
    if "role" in value:
        return get_final_text(read_message(value, "assistant"))
    if type(raw_output := get_raw_output(value)) is str:
        return strip_inline_reasoning(raw_output)
    if (record := value.get("structured_response")) is not None:  # LangChain's `response_format`
        return as_text(record)
    keys = [key for key in _ANSWER_KEYS if key in value] or filter(
        _ANSWER_KEY_PATTERN.fullmatch, value
    )
    return next(filter(None, (extract_answer(value[key]) for key in keys)), None)


def _reject_serialized_text(value: Any) -> str | None:
    if type(value) is not str or value in ("", "null", "None"):
        return None
    if value.startswith(('{"', '[{"', "{'")) or _OBJECT_REPR_PATTERN.match(value):
        # Complete or truncated serialized data is an envelope. Data followed by text is a
        # quotation.
        is_truncated = sum(map(value.count, "{(<")) > sum(map(value.count, "})>"))
        return (
            None if is_truncated or value.rstrip().endswith(("}", "]", ")", ">", "...")) else value
        )
    return value
