"""Formats a replay's outcome as text and as JUnit XML."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from turnlog.cli.output.escape import escape_control_characters
from turnlog.cli.output.files import save_atomically
from turnlog.cli.replay.run import ReplayResult

_STATUS_LABELS = {
    "passed": "ok",
    "failed": "FAIL",
    "unchecked": "--",
    "error": "ERROR",
    "cancelled": "CANCELLED",
}
_NO_CHECKS_MESSAGE = 'No case has a check, so the file fails. Add "checks" to its cases.'
_NOT_IN_XML_PATTERN = re.compile("[\ud800-\udfff\ufffe\uffff]")


def format_report(outcome: ReplayResult) -> Iterator[str]:
    for case in outcome.cases:
        yield f"{_STATUS_LABELS[case['status']]:<6}{_to_single_line(_format_title(case))}"
        yield from (f"      {_to_single_line(line)}" for line in _format_details(case))
    if outcome.summary:
        yield ""
        yield from (_to_single_line(line["text"]) for line in outcome.summary)
    other_counts = [(outcome.count("unchecked"), "unchecked"), *_count_not_run(outcome)]
    others = (f", {n:,} {label}" for n, label in other_counts if n)
    counts = f"{outcome.count('passed'):,} passed, {outcome.count('failed'):,} failed"
    yield f"\n{counts}{''.join(others)} in {outcome.seconds:.1f} s"
    if _is_unchecked(outcome):
        yield _NO_CHECKS_MESSAGE
    yield from outcome.addresses


def is_success(outcome: ReplayResult) -> bool:
    """Return whether at least one case passed, and every other case is unchecked."""
    passed_count = outcome.count("passed")
    return passed_count > 0 and passed_count + outcome.count("unchecked") == len(outcome.cases)


def _is_unchecked(outcome: ReplayResult) -> bool:
    return outcome.count("unchecked") > 0 and not any(c.get("checks") for c in outcome.cases)


def _count_not_run(outcome: ReplayResult) -> list[tuple[int, str]]:
    return [(outcome.count("error"), "could not run"), (outcome.count("cancelled"), "cancelled")]


def _to_single_line(text: str) -> str:
    return escape_control_characters(text, one_line=True)


def _truncate(text: str, length: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[:length]}…"


def _format_title(case: dict[str, Any]) -> str:
    name = case.get("name") or case.get("input")
    return f"{case['place']}: {_truncate(name, 80)}" if name else str(case["place"])


def _list_failure_reasons(case: dict[str, Any]) -> list[str]:
    if case["status"] == "cancelled":
        return ["The replay was cancelled before this case ran."]
    if case["status"] == "unchecked":
        return ["Unchecked: the case has no check."]
    failed = (check for check in case.get("checks", ()) if not check["passed"])
    return [*filter(None, [case["error"]]), *(f"{_format_check(c)}: {c['detail']}" for c in failed)]


def _format_check(check: dict[str, Any]) -> str:
    value = check["value"]
    return check["check"] if isinstance(value, str) else f"{check['check']} {value:g}"


def _format_details(case: dict[str, Any]) -> Iterator[str]:
    yield from _list_failure_reasons(case)
    if not case["passed"] and (answer := (case.get("after") or {}).get("answer")):
        yield f"Answer: {_truncate(answer, 300)}"
    yield from case.get("notes", ())


def write_junit(path: Path, suite_name: str, outcome: ReplayResult) -> None:
    # A CI server reports a suite in which every test was skipped as a success.
    unchecked_tag = "failure" if _is_unchecked(outcome) else "skipped"
    tags = {"failed": "failure", "unchecked": unchecked_tag}
    tag_counts = Counter(tags.get(case["status"]) for case in outcome.cases)
    counts = {
        "tests": len(outcome.cases),
        "failures": tag_counts["failure"],
        "skipped": tag_counts["skipped"],
        "errors": sum(count for count, _ in _count_not_run(outcome)),
        "time": round(outcome.seconds, 3),
    }
    totals = {name: str(value) for name, value in counts.items()}
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", {"name": _to_single_line(suite_name), **totals})
    for case in outcome.cases:
        seconds = ((case.get("after") or {}).get("latency_ms") or 0) / 1000
        names = {
            "name": _to_single_line(_format_title(case)),
            "classname": _to_single_line(suite_name),
        }
        element = SubElement(suite, "testcase", names, time=str(seconds))
        if case["passed"]:
            output = SubElement(element, "system-out")
        else:
            tag = tags.get(case["status"], "error")
            output = SubElement(
                element, tag, message=_to_single_line("; ".join(_list_failure_reasons(case)))
            )
        output.text = "\n".join(map(_to_single_line, _format_details(case)))
    indent(root)
    text = _NOT_IN_XML_PATTERN.sub("\ufffd", tostring(root, "unicode"))
    save_atomically(iter([f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()]), path)
