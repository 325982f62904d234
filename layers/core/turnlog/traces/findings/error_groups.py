"""Groups errors by step, exception type and normalized message."""

import hashlib
import re

from msgspec import Struct

from turnlog.traces.findings.error_kinds import classify_step_error, extract_error_message
from turnlog.traces.models import Step, Turn

# Part of every fingerprint. Increment it and `INDEX_VERSION` after any change to the grouping.
FINGERPRINT_VERSION = 1

_MAX_ERRORS_PER_TURN = 20
_MAX_PATTERN_CHARACTERS = 200
_ERROR_FIELD = r"""["'](?:error|message|msg|detail|reason|type|code|status)["']: ?"""
# Letters are ASCII only, so that in unspaced scripts a number does not absorb adjacent words.
_VARIABLE_PARTS_PATTERN = re.compile(
    rf"""(?P<kept>{_ERROR_FIELD}(?:["']|[45]\d\d\b)?|["']\w+["']:|["'](?=\s*[,}}]))"""
    r"""|(?P<status>(?:^|(?<=http )|(?<=status )|(?<=code )|(?<=code: )|(?<=error ))"""
    r"""(?:40[0-9]|42[29]|50[0-4]|529)(?![\w.-]))"""
    r"""|(?P<url>\b[a-z]{2,12}://[^\s"'<>]+)"""
    r"""|(?P<email>(?<![\w.+-])[\w.+-]+@[\w-]+\.[\w.-]+)"""
    r"""|(?P<value>(?<!\w)(?:"[^"]*"|'[^']*')|`[^`]*`|“[^”]*”|„[^“]*“|‘[^’]*’|«[^»]*»|「[^」]*」)"""
    r"""|(?P<path>(?<![\w/])(?:/[\w.-]+){2,})"""
    r"""|(?P<n>(?<![\w-])-?\d+(?:[.,:]\d+)*(?![\w-]))"""
    r"""|(?P<id>(?<![\w-])(?:(?=[\w-]*\d)[\w-]+(?:[.:]\d[\w-]*)*|[a-f]{8,}\b))""",
    re.IGNORECASE | re.ASCII,
)


class ErrorOccurrence(Struct, gc=False):
    """An error at the step where it originated, not where it propagated."""

    fingerprint: str
    kind: str  # the step kind
    name: str  # the tool, model or step name
    step_id: str | None


def normalize_error_message(error: str) -> str:
    """Return the message of `error` with ids, numbers and quoted values as placeholders."""

    def replace_match(match: re.Match[str]) -> str:
        return match[0] if match.lastgroup in ("kept", "status") else f"<{match.lastgroup}>"

    pattern = _VARIABLE_PARTS_PATTERN.sub(
        replace_match, " ".join(extract_error_message(error).split())
    )
    pattern = re.sub(r"(<\w+>)(?:[, ]+\1)+", r"\1", pattern)  # a list, of any length
    return (
        pattern
        if len(pattern) <= _MAX_PATTERN_CHARACTERS
        else f"{pattern[:_MAX_PATTERN_CHARACTERS]}…"
    )


def collect_error_occurrences(turn: Turn) -> list[ErrorOccurrence]:
    """Return one occurrence for each distinct error fingerprint in `turn`."""
    occurrences: dict[str, ErrorOccurrence] = {}
    for step, kind, name, error in list_origin_errors(turn):
        error_kind = classify_step_error(step, error) if step else None
        exception_types = (
            [event.attributes.get("exception.type") for event in step.events] if step else []
        )
        error_type = (
            error_kind.description
            if error_kind
            else next(filter(None, reversed(exception_types)), "")
        )
        # The same message may have an id in one occurrence and a number in another.
        message = normalize_error_message(error).replace("<id>", "<n>").casefold()
        parts = repr((FINGERPRINT_VERSION, kind, name, str(error_type), message))
        fingerprint = hashlib.blake2b(parts.encode(), digest_size=8).hexdigest()
        occurrences.setdefault(
            fingerprint, ErrorOccurrence(fingerprint, kind, name, step.id if step else None)
        )
        if len(occurrences) == _MAX_ERRORS_PER_TURN:
            break
    return list(occurrences.values())


def list_origin_errors(turn: Turn) -> list[tuple[Step | None, str, str, str]]:
    """Return (step, kind, name, error) for each error in `turn`, at the step that raised it."""
    steps = {step.id: step for step in turn.steps}
    calls = [call for call in turn.tool_calls if call.status == "error"]
    errors = [(steps.get(call.step_id), "tool", call.tool, call.error or "") for call in calls]
    tools = {call.step_id for call in calls if call.step_id in steps}
    tools = {step_id for step_id in tools if steps[step_id].kind == "tool"}
    failed = [step for step in turn.steps if step.status == "error" or step.error]
    propagating_ids, tool_subtree_ids = set[str](), set(tools)
    for step in failed:
        parent, ancestor_ids = step.parent_id, set[str]()
        while parent in steps and parent not in ancestor_ids:
            ancestor_ids.add(parent)
            parent = steps[parent].parent_id
        propagating_ids |= ancestor_ids
        if ancestor_ids & tools:
            tool_subtree_ids.add(step.id)
    for step in failed:
        if step.id not in propagating_ids and step.id not in tool_subtree_ids:
            name = (
                step.model or step.name
                if step.kind == "model"
                else normalize_error_message(step.name)
            )
            errors.append((step, step.kind, name, step.error or ""))
    if not errors and turn.status == "failed":
        errors.append((None, "agent", "", turn.error or ""))
    return errors
