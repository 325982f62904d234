"""Builds a step's one-line preview: its main argument and result, or the model's output."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from turnlog.traces.conventions.messages import Message, get_first_value
from turnlog.traces.json_values import as_text
from turnlog.traces.models import Retrieval, Step, ToolCall
from turnlog.traces.views.framework_state import format_field, simplify_state

_SUBJECT_CHARACTERS = 80
_RESULT_CHARACTERS = 70
_MODEL_TEXT_CHARACTERS = 100
_SCAN_CHARACTERS = 2000  # maximum characters of a result to scan for its outcome
_MAX_NAMED_CALLS = 3
_MAX_PREVIEW_LINES = 3

# The keys of a call's main arguments. An action such as `command: view` precedes its target.
_ACTION_KEYS = ("command", "cmd", "code", "script", "sql", "query", "pattern", "action", "method")
_TARGET_KEYS = ("path", "file_path", "filepath", "filename", "file", "url")
_EXIT_CODE_KEYS = ("exit_code", "exitCode", "returncode", "return_code", "exit_status")
_OUTPUT_KEYS = ("output", "stdout", "stderr")

_EXIT_CODE_PATTERN = re.compile(
    r"^\W{0,3}(?:(?:the )?(?:command|process) (?:\w+ )?(?:with )?)?"
    r"(?:return[ _]?code|exit[ _](?:code|status)|exited with code)\W{1,3}?(-?\d{1,3})\b.{0,20}$",
    re.IGNORECASE | re.MULTILINE,
)
_WRAPPER_PATTERN = re.compile(r"</?(?:output|stdout|stderr|result)\w{0,8}>")
_OPENS_WITH_ERROR_PATTERN = re.compile(
    r"(?:tool )?(?:error|exception)\s*:|\w+Error: ", re.IGNORECASE
)
_EXCEPTION_LINE_PATTERN = re.compile(r"(?:E +)?[\w.]*(?:Error|Exception)\b(?::|$)")
_ERROR_KEYWORD_PATTERN = re.compile(
    r"\b(?:error|fatal|failed|not found|no such|denied)\b", re.IGNORECASE
)
_TEST_SUMMARY_PATTERN = re.compile(r"\b\d+ (?:passed|failed)\b|^OK\b|^FAILED \(")
_TESTS_RAN_PATTERN = re.compile(r"^Ran \d+ tests? in ")
_TESTS_FAILED_PATTERN = re.compile(r"\b[1-9]\d* failed\b|^FAILED \(")
_THOUGHT_LABEL_PATTERN = re.compile(r"\A\s*\**(?:thought|thinking|reasoning)\**:\**", re.IGNORECASE)
_CHANGE_DIRECTORY_PATTERN = re.compile(r"\Acd \S+ && ")
_HERE_DOCUMENT_PATTERN = re.compile(r"<<-? ?['\"]?(\w+)")


class StepPreview(NamedTuple):
    text: str
    reports_failure: bool = False  # the result indicates a failure, without an exception


def truncate_to_line(text: str, max_characters: int) -> str:
    line = " ".join(text[: max_characters * 20].split())
    return (
        line
        if len(line) <= max_characters and len(text) <= max_characters * 20
        else f"{line[: max_characters - 1].rstrip()}…"
    )


def build_step_preview(
    step: Step, calls: Sequence[ToolCall], hits: Sequence[Retrieval]
) -> StepPreview:
    """Build the preview of `step`. For a model step, `calls` are those without their own span."""
    if step.kind == "model":
        return _preview_model_step(step, calls)
    if calls and calls[0].input:
        subject = _format_arguments(calls[0].input)
    else:
        subject = _format_arguments(
            step.input if step.kind == "tool" else simplify_state(step.input)
        )
    if step.error:
        result_preview = StepPreview(_select_error_line(_get_trailing_lines(step.error)))
    elif hits or step.kind == "retrieval":
        result_preview = StepPreview(
            _format_hits(hits) if hits or step.output is None else _preview_result(step.output).text
        )
    elif step.kind == "approval" and calls:
        result_preview = StepPreview(calls[0].decision.status if calls[0].decision else "waiting")
    elif step.kind == "tool":
        result_preview = _preview_result(step.output)
    else:
        output = simplify_state(step.output)
        text = _format_arguments(output) if type(output) is not str else output
        result_preview = StepPreview(
            "" if text == subject else truncate_to_line(text, _RESULT_CHARACTERS)
        )
    return StepPreview(
        _join_with_arrow(subject, result_preview.text), result_preview.reports_failure
    )


def _join_with_arrow(before: str, after: str) -> str:
    return f"{before} → {after}" if before and after else before or after


def _preview_model_step(step: Step, inline_calls: Sequence[ToolCall]) -> StepPreview:
    if step.error:
        return StepPreview(_select_error_line(_get_trailing_lines(step.error)))
    outputs = step.output if type(step.output) is list else []
    messages = [m for m in outputs if type(m) is Message and m.role != "tool"]
    if not messages:
        output = (
            step.output
            if type(step.output) is str
            else _format_arguments(simplify_state(step.output))
        )
        return StepPreview(truncate_to_line(output, _MODEL_TEXT_CHARACTERS))
    texts = [m.content for m in messages if m.content] or [m.reasoning for m in messages]
    model_text = truncate_to_line(
        _THOUGHT_LABEL_PATTERN.sub("", as_text(texts[-1] or "")), _MODEL_TEXT_CHARACTERS
    )
    requests = [request for message in messages for request in message.tool_calls or ()]
    # A call with its own step shows its argument and result in that step's preview.
    shows_arguments = len(requests) == 1 and (bool(inline_calls) or not model_text)
    if shows_arguments:
        tool_name = truncate_to_line(requests[0].name, 40)
        request_text = f"{tool_name} {_format_arguments(requests[0].arguments)}".rstrip()
    else:
        names = list(dict.fromkeys(truncate_to_line(request.name, 40) for request in requests))
        request_text = ", ".join(names[:_MAX_NAMED_CALLS])
        request_text += (
            f" ({len(requests)} calls)" if len(requests) > len(names[:_MAX_NAMED_CALLS]) else ""
        )
    text = (
        _join_with_arrow(model_text, request_text)
        if model_text or not request_text
        else f"Calls {request_text}"
    )
    result_previews = [
        StepPreview(_select_error_line(_get_trailing_lines(c.error)), True)
        if c.error
        else _preview_result(c.output)
        for c in inline_calls
    ]
    failure = next(
        (result_preview for result_preview in result_previews if result_preview.reports_failure),
        None,
    )
    result_preview = failure or (
        result_previews[0] if shows_arguments and result_previews else StepPreview("")
    )
    return StepPreview(_join_with_arrow(text, result_preview.text), result_preview.reports_failure)


def _format_arguments(arguments: Any) -> str:
    if type(arguments) is not dict:
        return "" if arguments is None else _format_command(arguments)
    main = [
        value
        for value in (
            get_first_value(arguments, *_ACTION_KEYS),
            get_first_value(arguments, *_TARGET_KEYS),
        )
        if value
    ]
    if main or [type(value) for value in arguments.values()] == [str]:
        return truncate_to_line(
            " ".join(map(_format_command, main or arguments.values())), _SUBJECT_CHARACTERS
        )
    return _format_fields(arguments, _SUBJECT_CHARACTERS)


def _format_command(value: Any) -> str:
    if type(value) is list and all(type(word) is str for word in value):
        value = " ".join(value)
    text = as_text(value).strip()
    if len(text) > _SUBJECT_CHARACTERS:
        text = _CHANGE_DIRECTORY_PATTERN.sub("", text)
    first, _, remainder = text.partition("\n")
    if remainder and (document := _HERE_DOCUMENT_PATTERN.search(first[:_SCAN_CHARACTERS])):
        # The command after a heredoc, such as running the file, is more informative than its body.
        after = remainder.rpartition(f"\n{document[1]}\n")
        text = f"{first} … {after[2] if after[1] else ''}"
    return truncate_to_line(text, _SUBJECT_CHARACTERS)


def _format_fields(fields: dict[str, Any], max_characters: int) -> str:
    entries = (
        f"{name}: {truncate_to_line(format_field(value), 40)}"
        for name, value in list(fields.items())[:8]
    )
    return truncate_to_line(", ".join(entries), max_characters)


def _format_hits(hits: Sequence[Retrieval]) -> str:
    name = hits and (hits[0].document_name or hits[0].document_id)
    count_text = _format_count(len(hits), "hit")
    return (
        truncate_to_line(f"{count_text}, first {name}", _RESULT_CHARACTERS) if name else count_text
    )


def _format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _preview_result(result: Any) -> StepPreview:
    if result is None:
        return StepPreview("")
    if type(result) is list:
        return StepPreview(_format_count(len(result), "item"))
    if type(result) is not dict:
        return _preview_text_result(as_text(result))
    if type(code := get_first_value(result, *_EXIT_CODE_KEYS)) is int:
        outputs = (as_text(result[key]) for key in _OUTPUT_KEYS if result.get(key))
        return _preview_process_output("\n".join(outputs), code)
    if error := result.get("error"):
        return StepPreview(truncate_to_line(as_text(error), _RESULT_CHARACTERS), True)
    status = get_first_value(result, "status_code", "statusCode")
    has_failed = (
        (type(status) is int and 400 <= status < 600)
        or get_first_value(result, "success", "ok") is False
        or get_first_value(result, "is_error", "isError") is True
        or result.get("status") == "error"
    )
    return StepPreview(_format_fields(result, _RESULT_CHARACTERS) or "{}", has_failed)


def _preview_text_result(text: str) -> StepPreview:
    """Preview `text`, looking for a shell exit code on a line near either end."""
    head, tail = text[:200], max(0, len(text) - 200)
    if exit_match := _EXIT_CODE_PATTERN.search(head) or _EXIT_CODE_PATTERN.search(text, tail):
        remainder = text[: exit_match.start()] + text[exit_match.end() :]
        return _preview_process_output(_WRAPPER_PATTERN.sub("", remainder), int(exit_match[1]))
    if _OPENS_WITH_ERROR_PATTERN.match(head):
        return StepPreview(truncate_to_line(text, _RESULT_CHARACTERS), True)
    return _preview_process_output(text, None)


def _preview_process_output(text: str, code: int | None) -> StepPreview:
    lines = _get_trailing_lines(text)
    if code:
        return StepPreview(
            f"exit {code}: {_select_error_line(lines)}" if lines else f"exit {code}", True
        )
    if not lines:
        return StepPreview("no output")
    # unittest's summary can be followed by test or teardown output.
    final_lines = (
        lines if _find_last_match(lines, _TESTS_RAN_PATTERN) else lines[-_MAX_PREVIEW_LINES:]
    )
    if code is not None and (test_summary := _find_last_match(final_lines, _TEST_SUMMARY_PATTERN)):
        return StepPreview(
            _clean_line(test_summary), bool(_TESTS_FAILED_PATTERN.search(test_summary))
        )
    # A pipe or a later command can hide a program's own exit code.
    if _EXCEPTION_LINE_PATTERN.match(lines[-1]) and "Traceback (most recent call last)" in text:
        return StepPreview(_clean_line(lines[-1]), True)
    count = text.strip().count("\n") + 1
    if count > _MAX_PREVIEW_LINES and code is not None:
        return StepPreview(_format_count(count, "line"))
    return StepPreview(truncate_to_line(text, _RESULT_CHARACTERS))


def _get_trailing_lines(text: str) -> list[str]:
    return [line for raw in text.rstrip()[-_SCAN_CHARACTERS:].splitlines() if (line := raw.strip())]


def _find_last_match(lines: list[str], pattern: re.Pattern[str]) -> str | None:
    return next((line for line in reversed(lines) if pattern.search(line)), None)


def _select_error_line(lines: list[str]) -> str:
    """Return the most informative of `lines`: an exception, a test summary, or an error."""
    exception_line = next(
        (line for line in reversed(lines) if _EXCEPTION_LINE_PATTERN.match(line)), None
    )
    error_line = (
        exception_line
        or _find_last_match(lines, _TEST_SUMMARY_PATTERN)
        or _find_last_match(lines, _ERROR_KEYWORD_PATTERN)
    )
    return _clean_line(error_line or "".join(lines[-1:]))


def _clean_line(line: str) -> str:
    return truncate_to_line(line.strip("=-_ "), _RESULT_CHARACTERS)
