"""Searches for a phrase within one turn."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from turnlog.traces.conventions.messages import Message, RequestedCall
from turnlog.traces.json_values import as_text
from turnlog.traces.models import Step, Turn
from turnlog.traces.search_text import strip_markdown, strip_quotes
from turnlog.traces.views.prompts import filter_messages

_CHARACTERS_BEFORE = 30
_CHARACTERS_AFTER = 90


class StepMatch(Struct):
    step_id: str
    excerpt: str


def search_steps(turn: Turn, phrase: str) -> list[StepMatch]:
    """Return the steps of `turn` that contain `phrase`. Repeated history matches only once."""
    pattern = re.compile(r"\s+".join(map(re.escape, strip_quotes(phrase).split())), re.IGNORECASE)
    seen: set[str] = set()
    matches = []
    for step in turn.steps:
        excerpt = None
        for text, may_be_history in _iter_step_texts(step):
            if may_be_history and text in seen:
                continue
            if not (match := pattern.search(text) or pattern.search(strip_markdown(text))):
                continue
            seen.add(text)
            excerpt = excerpt or _build_excerpt(match.string, match)
        if excerpt:
            matches.append(StepMatch(step.id, excerpt))
    return matches


def _iter_step_texts(step: Step) -> Iterator[tuple[str, bool]]:
    is_prompt = bool(filter_messages(step.input))
    for value, may_be_history in (
        (step.error, False),
        (step.output, False),
        (step.input, is_prompt),
    ):
        yield from ((text, may_be_history) for text in _iter_strings(value))
    if step.input is None and step.output is None:
        yield from ((text, False) for text in _iter_strings(step.attributes))


def _iter_strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if type(value) is Message:
            pending += [value.tool_calls, value.reasoning, value.content]
        elif type(value) is RequestedCall:
            pending.append(value.arguments)
        elif type(value) is dict:
            pending += [*value, *reversed(value.values())]
        elif type(value) is list:
            pending += reversed(value)
        elif value is not None:
            yield as_text(value)


def _build_excerpt(text: str, match: re.Match[str]) -> str:
    start, end = max(0, match.start() - _CHARACTERS_BEFORE), match.end() + _CHARACTERS_AFTER
    excerpt = " ".join(text[start:end].split())
    return f"{'…' if start else ''}{excerpt}{'…' if end < len(text) else ''}"
