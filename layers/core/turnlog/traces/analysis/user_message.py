"""Extracts the user's message for roles that may not see prompt templates or retrieved text."""

import re
from collections.abc import Iterator, Mapping
from itertools import takewhile

from turnlog.traces.analysis.span_summary import SpanSummary
from turnlog.traces.analysis.span_tree import SpanTree
from turnlog.traces.conventions.question_answer import extract_question
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.conventions.templates import extract_labelled_message, is_templated
from turnlog.traces.json_values import as_text, parse_structured

_SAMPLE_CHARACTERS = 40
_MIN_SAMPLE_CHARACTERS = 12
_PLACEHOLDER_PATTERN = re.compile(r"\{+[^{}]*\}+")


def extract_user_message(
    tree: SpanTree, readers: Mapping[bytes, SpanReader], opening: SpanSummary, message: str | None
) -> str | None:
    """Return the user-written part of `opening`'s `message`, or None if it is ambiguous."""
    reader = readers[opening.id]
    if explicit_input := reader.fields.get("stated_input"):
        return as_text(explicit_input)
    models = [readers[step.id] for step in tree.list_main_steps("model")]
    if opening.kind == "model":
        message = reader.find_last_user_text() or message
    if not message:
        return None
    earlier = [readers[s.id] for s in takewhile(lambda step: step is not opening, tree.steps)]
    is_rewritten = models and all(
        model.find_last_user_text() not in (message, None) for model in models
    )
    if opening.kind != "model" and is_rewritten and not any(step.read_hits() for step in earlier):
        return message  # the prompt was built later, inside this step
    return _UserPrompt(message, reader, earlier, models).extract_user_message()


class _UserPrompt:
    """The text of a user-role message, and the steps that it may have been built from."""

    def __init__(
        self, text: str, reader: SpanReader, earlier: list[SpanReader], models: list[SpanReader]
    ) -> None:
        self._text, self._reader, self._earlier, self._models = text, reader, earlier, models
        self._searches = [step for step in earlier if step.kind == "retrieval"]
        self._inserted = [
            _remove_whitespace(fragment) for fragment in self._iter_inserted_texts() if fragment
        ]
        self._samples = {sample for fragment in self._inserted for sample in _sample_text(fragment)}

    def extract_user_message(self) -> str | None:
        text = self._text
        queries = [search.read_question() for search in self._searches]
        if text in queries and not is_templated(text):
            return text  # it was a search query, so it predates any hits that it matches
        parts = [
            part
            for candidate in dict.fromkeys(self._iter_candidates())
            if candidate and (part := candidate.strip()) and part != text.strip() and part in text
            if not self._is_templated(part)
        ]
        if delimited_part := next((part for part in parts if _is_delimited(part, text)), None):
            return delimited_part
        # Hits whose text was not recorded may be anywhere in a prompt of several lines.
        may_hold_hits = "\n" in text.strip() and any(
            not search.read_hits() or not all(hit.content for hit in search.read_hits())
            for search in self._searches
        )
        if not may_hold_hits and not self._is_templated(text):
            return text
        for candidate in (self._find_labelled_message(), *parts, self._get_previous_message()):
            if candidate and not self._is_templated(candidate):
                return candidate
        return None

    def _iter_inserted_texts(self) -> Iterator[str | None]:
        """Yield retrieved text, tool results and the literal parts of templates."""
        for step in self._earlier:
            yield from (hit.content for hit in step.read_hits())
            if step.kind == "tool" and (result := step.read_result()) is not None:
                yield as_text(result)
        for step in (*self._earlier, self._reader):
            if type(template := step.fields.get("prompt_template")) is str:
                yield from _PLACEHOLDER_PATTERN.split(template)

    def _iter_candidates(self) -> Iterator[str | None]:
        """Yield other values in the turn that may be the user message, most reliable first."""
        for step in (self._reader, *self._earlier):
            yield extract_question(parse_structured(step.fields.get("prompt_variables")))
        for step in self._earlier:
            yield (
                extract_question(step.read_arguments())
                if step.kind == "tool"
                else step.read_question()
            )
            if step.kind in ("agent", "other"):
                # Applications choose their own attribute names, such as `app.question`.
                attributes = step.span.attributes
                yield extract_question(
                    {key.rpartition(".")[2]: attributes[key] for key in attributes}
                )
        yield from (model.find_last_user_text() for model in self._models)

    def _find_labelled_message(self) -> str | None:
        """Return the text after a question label, unless it is part of retrieved text."""
        candidate = extract_labelled_message(self._text)
        is_inserted = candidate and any(
            _remove_whitespace(candidate) in fragment for fragment in self._inserted
        )
        return None if is_inserted else candidate

    def _get_previous_message(self) -> str | None:
        """Return the previous user message, for applications that send context after it."""
        messages = self._reader.read_input_messages()
        if len(messages) > 1 and messages[-2].role == messages[-1].role == "user":
            return messages[-2].content and as_text(messages[-2].content)
        return None

    def _is_templated(self, text: str) -> bool:
        compact_text = _remove_whitespace(text)
        return any(sample in compact_text for sample in self._samples) or is_templated(text)


def _remove_whitespace(text: str) -> str:
    """Remove whitespace from `text`, since templates change it and JSON escapes it."""
    return "".join(text.replace("\\n", "").split())


def _sample_text(text: str) -> list[str]:
    """Return the start, middle and end of `text`, since a prompt may contain only a part."""
    last = max(0, len(text) - _SAMPLE_CHARACTERS)
    starts = (0, last // 2, last) if len(text) >= _MIN_SAMPLE_CHARACTERS else ()
    return [text[start : start + _SAMPLE_CHARACTERS] for start in starts]


def _is_delimited(part: str, text: str) -> bool:
    """Return True if `part` is delimited in `text` like a template variable, not mid-sentence."""
    before, _, after = text.rpartition(part)
    has_opening_delimiter = before.rstrip(" \t\"'")[-1:] in ("", "\n", ":", ">")
    return has_opening_delimiter and after.lstrip(" \t\"'")[:1] in ("", "\n", "\r", "<")
