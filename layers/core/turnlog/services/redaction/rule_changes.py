"""Partial updates to a tenant's rules."""

import re

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from turnlog.errors import Conflict, InvalidInputError
from turnlog.guardrails import Rules

_LIST_FIELDS = ("keys", "patterns", "allow")
_FLAG_FIELDS = ("pii", "mask_at_ingest")
_FIELD_LABELS = {"keys": "key name", "patterns": "pattern", "allow": "exception"}
_WORDS_PATTERN = re.compile(r"(?:[A-Za-z][a-z]*[_. -]?){1,4}")
_MAX_AUDITED_NAMES = 10


class Entries(BaseModel):
    model_config = ConfigDict(extra="forbid")

    keys: list[str] = Field(default_factory=list, max_length=200)
    patterns: list[str] = Field(default_factory=list, max_length=200)
    allow: list[str] = Field(default_factory=list, max_length=200)


class RulesChange(BaseModel):
    model_config = ConfigDict(extra="forbid")

    add: Entries = Field(default_factory=Entries)
    remove: Entries = Field(default_factory=Entries)
    pii: bool | None = None
    mask_at_ingest: bool | None = None


def apply_rules_change(rules: Rules, change: RulesChange) -> Rules:
    fields = rules.model_dump() | change.model_dump(include=set(_FLAG_FIELDS), exclude_none=True)
    for field_name in _LIST_FIELDS:
        existing, removed = fields[field_name], getattr(change.remove, field_name)
        added = [entry for entry in getattr(change.add, field_name) if entry not in existing]
        # An edit is a removal plus an addition. A removal alone is idempotent.
        if added and not set(removed) <= set(existing):
            raise Conflict(
                f"Someone else has changed or removed the "
                f"{_FIELD_LABELS[field_name]} that you edited. "
                "Nothing was saved. Reload to see the current rules."
            )
        for entry in added:
            _check_entry(field_name, entry)
        fields[field_name] = list(
            dict.fromkeys([*(e for e in existing if e not in removed), *added])
        )
    try:
        return Rules(**fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InvalidInputError(f"{first_error['loc'][0]}: {first_error['msg']}.") from None


def _check_entry(field_name: str, entry: str) -> None:
    try:
        Rules.model_validate({field_name: [entry]})
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InvalidInputError(f"{field_name}: “{entry[:60]}” cannot be used: {reason}.") from None
    if field_name == "patterns" and (warning := get_whitespace_warning(entry)):
        raise InvalidInputError(f"{field_name}: {warning}")


def get_whitespace_warning(pattern: str) -> str | None:
    """Return a warning if `pattern` starts or ends with whitespace, otherwise None.

    Such whitespace is a common paste error.
    """
    has_trailing_space = pattern[-1].isspace() and pattern[-2:-1] != "\\"
    if not (has_trailing_space or pattern[0].isspace()):
        return None
    return (
        f"“{pattern[:60]}” {'ends' if has_trailing_space else 'starts'} "
        f"with white space, so it matches only "
        r"where the text has that too. Delete the space, or write it as \s."
    )


def build_audit_details(before: Rules, after: Rules) -> dict[str, str]:
    """Return the audit log details for the change from `before` to `after`.

    Patterns and exceptions may contain secrets, so only their counts are included.
    """
    details = {}
    for field_name in _LIST_FIELDS:
        old, new = set(getattr(before, field_name)), set(getattr(after, field_name))
        for verb, entries in (("added", new - old), ("removed", old - new)):
            if entries:
                details[f"{field_name}_{verb}"] = _summarize_entries(field_name, entries)
    for field_name in _FLAG_FIELDS:
        if getattr(before, field_name) != getattr(after, field_name):
            details[field_name] = "on" if getattr(after, field_name) else "off"
    return details


def _summarize_entries(field_name: str, entries: set[str]) -> str:
    # List only names made of a few words, in case a secret was pasted as a key name.
    safe_names = [e for e in sorted(entries) if len(e) <= 30 and _WORDS_PATTERN.fullmatch(e)]
    listed_names = ", ".join(safe_names[:_MAX_AUDITED_NAMES]) if field_name == "keys" else ""
    return f"{len(entries)} ({listed_names})" if listed_names else str(len(entries))
