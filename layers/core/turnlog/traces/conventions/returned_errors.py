"""Detects an error that a tool returned as its result instead of raising it."""

import re
from typing import Any

from turnlog.traces.json_values import as_text

_ERROR_TEXT_PATTERN = re.compile(
    r"\s*(?:(?:tool )?(?:error|exception|fehler|erreur|erro|errore|fout|błąd|hata|ошибка|错误|錯誤"
    r"|エラー|오류|خطأ|שגיאה)\s*[:：](?!\s*(?:none|null|false)\W*$)"
    r"|an error occurred|[\w.]+(?-i:Error|Exception): |\[error\]|<(?:tool_use_)?error>"
    r"|error (?:[45]\d\d\b|(?:executing|calling|invoking|running|fetching|while) )"
    r"|traceback \(most recent call last\)|the function `[^`]+` (?:failed|timed out))",
    re.I,
)
# A shell or sandbox timeout message, which may start with the entire command.
_TIMEOUT_TEXT_PATTERN = re.compile(
    r"\s*\[?(?:(?:the |your )?(?:last )?(?:bash |shell |code )?"
    r"(?:command|process|script|tool|execution|request|operation|query)(?: execution| call)?"
    r"(?: <command>.*?</command>| `[^`]*`| '.*?'| \\?\".*?\")? (?:has |was |has been )?)?"
    r"(?:timed out|(?:killed|terminated|cancell?ed) (?:after|due to|because))"
    r"(?: ?[.:!,(\n\\\"]|$| (?:after|and|in|while|waiting|it|a timeout|timeout|\d))",
    re.I | re.S,
)
_MAX_TIMEOUT_NOTICE_LENGTH = 20_000
_ERROR_HINT_PATTERN = re.compile('rror|fail|false|False|imed_?[oO]ut|"timeout"')
_HINT_SCAN_CHARACTERS = 300
# An object with other fields, such as a job and its error, is a successful result.
_ERROR_ENVELOPE_KEYS = {
    *("error", "errors", "error_message", "errorMessage", "message", "detail", "details", "reason"),
    *("code", "error_code", "errorCode", "error_type", "type", "status", "status_code"),
    *("statusCode", "ok", "success", "hint", "retryable", "retry_after", "request_id"),
}


def is_error_candidate(raw_result: Any) -> bool:
    """Return whether `raw_result` may be an error. This check avoids parsing most results."""
    if type(raw_result) is not str:
        return raw_result is not None
    if raw_result[:1] in ("{", "["):
        return bool(_ERROR_HINT_PATTERN.search(raw_result, 0, _HINT_SCAN_CHARACTERS))
    return _is_error_text(raw_result, start=int(raw_result[:1] == '"'))


def _is_error_text(text: str, start: int = 0) -> bool:
    return bool(
        _ERROR_TEXT_PATTERN.match(text, start, 100)
        or _TIMEOUT_TEXT_PATTERN.match(text, start, _MAX_TIMEOUT_NOTICE_LENGTH)
    )


def extract_returned_error(result: Any) -> str | None:
    if type(result) is str:
        return result if _is_error_text(result) else None
    if type(result) is not dict:
        return None
    error = result.get("error") or result.get("errors")
    has_error_flag = (
        result.get("isError") is True
        or result.get("is_error") is True
        or result.get("error") is True
        or result.get("timed_out", result.get("timedOut")) is True
    )
    data_field_count = sum(
        value is not None and name not in _ERROR_ENVELOPE_KEYS for name, value in result.items()
    )
    has_failure_status = (
        result.get("status") in ("error", "timeout")
        or result.get("success", result.get("ok")) is False
    )
    has_error = type(error) in (str, dict, list) and str(error).lower() not in ("none", "null")
    if not (
        has_error_flag
        or (has_error and (has_failure_status or data_field_count <= ("error" in result)))
        or (has_failure_status and not data_field_count)
    ):
        return None
    return error if type(error) is str else as_text(error if has_error else result)
