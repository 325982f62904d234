"""Collects the distinct texts in a turn's model context, and detects gaps in the record."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from turnlog.traces.conventions.messages import Message
from turnlog.traces.models import Retrieval, Step, ToolCall, Turn
from turnlog.traces.sources.models import Source, SourceKind, TextRange
from turnlog.traces.sources.tokenizer import fold_text
from turnlog.traces.views.prompts import filter_messages, get_prompt_setup

_CONTEXT_CHARACTERS = 120
_MAX_MASKED_HITS = 100
_MIN_MASKED_HIT_CHARACTERS = 20
_MAX_CHAT_MESSAGE_CHARACTERS = 1000
_ESCAPE_PATTERN = re.compile(r'\\(["\\nrt])')
_TRUNCATION_MARKER_PATTERN = re.compile(
    r"(?:…|\.\.\.|[\[<(][^\[<(]{0,30}truncated[^\[<(]{0,30})\s*$", re.I
)
_JSON_OPENING_PATTERN = re.compile(r'\[?\s*\[?\s*\{\s*"')
_MEDIA_PART_TYPE_PATTERN = re.compile(
    r"image|audio|video|file|document|media|blob|binary|inline_?data|ur[il]|screenshot", re.I
)
_REDACTION_MARKERS = ("__REDACTED__", "[REDACTED]", "<redacted>", "redacted-by-litellm")
_COMMON_LENGTH_LIMITS = {100, 200, 250, 300, 500, 1500, 2500, *(2**n for n in range(7, 21))}


class ContextText(Struct, gc=False, eq=False):
    """A text in the model's context. Model output is kept for tracing, but is not a source."""

    kind: SourceKind | Literal["model"]
    text: str
    folded: str
    available_at_ns: int  # when it entered the context; history texts count up from 0
    turn_id: str
    turn_index: int
    step_id: str | None
    name: str | None = None
    hit: int | None = None
    is_history: bool = False  # from an earlier turn, repeated in this turn's prompt
    failed_with: str = ""  # a failed call's normalized arguments, which its error may echo
    is_tool_definition: bool = False
    occurrence_count: int = 1  # number of occurrences in the prompt's history
    is_repeated: bool = False  # in the history, and returned again by a call of this turn

    def to_source(self, matches: Sequence[TextRange]) -> Source:
        assert self.kind != "model"
        start, end, text = matches[0][0], matches[-1][1], self.text
        return Source(
            self.kind,
            self.hit,
            self.turn_id,
            self.turn_index,
            self.step_id,
            self.name,
            text[start:end],
            [(first - start, last - start) for first, last in matches],
            "…" * (start > _CONTEXT_CHARACTERS) + text[max(0, start - _CONTEXT_CHARACTERS) : start],
            text[end : end + _CONTEXT_CHARACTERS] + "…" * (end + _CONTEXT_CHARACTERS < len(text)),
        )


class Citation(Struct, gc=False):
    """A match in a context text, whose originating turn may not be resolved yet."""

    context_text: ContextText
    matches: list[TextRange]

    def to_source(self) -> Source:
        return self.context_text.to_source(self.matches)


def to_searchable_text(value: Any) -> str:
    """Format `value` as single-line JSON, without escapes that would break word matching."""
    if type(value) is str:
        return value
    text = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    return _ESCAPE_PATTERN.sub(lambda match: " " if match[1] in "nrt" else match[1], text)


def format_hit_name(hit: Retrieval) -> str | None:
    title = hit.document_name or hit.document_id
    return title if title is None or hit.chunk is None else f"{title} chunk {hit.chunk}"


def get_request_time_ns(step: Step) -> int:
    """Return the time at which a tool call's arguments were generated.

    `step` is the tool's step, or the requesting model step if the call has no span.
    """
    otel = step.otel
    return int(otel.end_unix_nano if step.kind == "model" else otel.start_unix_nano)


def collect_context_texts(turn: Turn, *, with_prompts: bool = True) -> list[ContextText]:
    """Return the context texts of `turn`, in the order in which the model received them."""
    reader = _ContextCollector(turn)
    reader.read_steps()
    if with_prompts:
        reader.read_prompts()
    return sorted(reader.texts, key=lambda context_text: context_text.available_at_ns)


class _ContextCollector:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._steps = {step.id: step for step in turn.steps}
        self._seen: dict[tuple[str, str], ContextText] = {}
        self._hits = [
            fold_text(hit.content.strip())
            for hit in turn.retrievals[:_MAX_MASKED_HITS]
            if hit.content and len(hit.content) >= _MIN_MASKED_HIT_CHARACTERS
        ]
        self._history_length = 0
        self.texts: list[ContextText] = []

    def _add_text(
        self,
        kind: Any,
        content: Any,
        available_at_ns: int,
        step_id: str | None,
        **extra_fields: Any,
    ) -> None:
        text = "" if content is None else to_searchable_text(content)
        if not text:
            return
        if kind != "retrieval" and (first := self._seen.get((kind, text))):
            if not (kind == "tool" and extra_fields.get("is_history") and step_id):
                return
            if first.is_history:
                first.occurrence_count += first.step_id == step_id
                return
            if int(self._steps[step_id].otel.start_unix_nano) >= first.available_at_ns:
                return
            extra_fields["is_repeated"] = (
                True  # the prompt had it before this turn's call returned it
            )
        folded, turn = fold_text(text), self._turn
        if kind not in ("retrieval", "model"):
            # Mask hits embedded in a prompt or result, so that matches are attributed to the hit.
            for hit in self._hits:
                folded = folded.replace(hit, " " * len(hit))
        context_text = ContextText(
            kind, text, folded, available_at_ns, turn.id, turn.turn_index, step_id, **extra_fields
        )
        self._seen[kind, text] = context_text
        self.texts.append(context_text)

    def read_steps(self) -> None:
        turn = self._turn
        first = turn.steps[0] if turn.steps else None
        start_ns = min((int(step.otel.start_unix_nano) for step in turn.steps), default=0)
        self._add_text("user", turn.user_message, start_ns, first.id if first else None)
        for index, hit in enumerate(turn.retrievals):
            step = self._steps[hit.step_id]
            available_at_ns = int(step.otel.start_unix_nano) + (step.kind != "retrieval")
            self._add_text(
                "retrieval",
                hit.content,
                available_at_ns,
                step.id,
                name=format_hit_name(hit),
                hit=index,
            )
        # Of identical results, the one that was returned first is kept.
        for call in sorted(turn.tool_calls, key=self._get_result_time):
            step, available_at_ns = self._steps[call.step_id], self._get_result_time(call)
            failed_arguments = (
                fold_text(to_searchable_text(call.input)) if call.status == "error" else ""
            )
            result = call.error if call.output is None else call.output
            self._add_text(
                "tool",
                result,
                available_at_ns,
                step.id,
                name=call.tool,
                failed_with=failed_arguments,
            )

    def _get_result_time(self, call: ToolCall) -> int:
        step = self._steps[call.step_id]
        return max(int(step.otel.end_unix_nano), get_request_time_ns(step) + 1)

    def read_prompts(self) -> None:
        calls = {call.call_id: call for call in self._turn.tool_calls if call.call_id}
        models = [step for step in self._turn.steps if step.kind == "model"]
        for step in models:
            available_at_ns, messages = int(step.otel.start_unix_nano), filter_messages(step.input)
            last_user_index = max(
                (n for n, m in enumerate(messages) if m.role == "user"), default=0
            )
            for index, message in enumerate(messages):
                self._read_message(message, step, calls, is_history=index < last_user_index)
            if not messages:
                self._add_text("instructions", step.input, available_at_ns, step.id)
            for tool in get_prompt_setup(step).get("tools", ()):
                self._add_text(
                    "instructions",
                    tool,
                    available_at_ns,
                    step.id,
                    name="Tool definitions",
                    is_tool_definition=True,
                )
            for message in filter_messages(step.output):
                kind = "tool" if message.role == "tool" else "model"
                self._add_text(
                    kind, _format_model_output(message), int(step.otel.end_unix_nano) + 1, step.id
                )

    def _read_message(
        self, message: Message, step: Step, calls: dict[str, ToolCall], *, is_history: bool
    ) -> None:
        available_at_ns = int(step.otel.start_unix_nano)
        if message.role == "system":
            self._add_text("instructions", message.content, available_at_ns, step.id)
            return
        if is_history:
            available_at_ns = self._history_length = self._history_length + 1
        if message.role == "assistant":
            self._add_text(
                "model",
                _format_model_output(message),
                available_at_ns,
                step.id,
                is_history=is_history,
            )
        elif message.role != "tool":
            self._add_text("user", message.content, available_at_ns, step.id, is_history=is_history)
        elif not is_history and (call := calls.get(message.tool_call_id or "")):
            failed_arguments = (
                fold_text(to_searchable_text(call.input)) if call.status == "error" else ""
            )
            self._add_text(
                "tool",
                message.content,
                available_at_ns,
                call.step_id,
                name=call.tool,
                failed_with=failed_arguments,
            )
        else:
            self._add_text(
                "tool",
                message.content,
                available_at_ns,
                step.id,
                name=message.name,
                is_history=is_history,
            )


def _format_model_output(message: Message) -> str:
    parts = [message.content, *(call.arguments for call in message.tool_calls or ())]
    return "\n".join(to_searchable_text(part) for part in parts if part)


def has_prompt(turn: Turn) -> bool:
    return any(step.kind == "model" and step.input for step in turn.steps)


def find_context_gap(turn: Turn) -> str | None:
    """Return why the model's context in `turn` is incompletely recorded, or None."""
    return next(_iter_context_gaps(turn), None)


def _iter_context_gaps(turn: Turn) -> Iterator[str]:
    if turn.steps_truncated or turn.missing_step_count:
        yield "Some of the turn's steps are missing."
    models = [step for step in turn.steps if step.kind == "model" and step.status != "error"]
    # Two instrumentations can record the same call, and only one may record its content.
    recorded = {name for step in models if step.input for name in (step.id, step.parent_id)}
    model_step_ids = {step.id for step in models}
    for step in models:
        if not step.input and step.id not in recorded and step.parent_id not in model_step_ids:
            yield "A model call's prompt was not recorded."
        if _is_prompt_truncated(step):
            yield "A prompt was cut short."
        for part_type in (t for m in filter_messages(step.input) for t in m.attachments or ()):
            if _MEDIA_PART_TYPE_PATTERN.search(part_type):
                yield "A prompt holds an image, a sound or a file."
            else:
                yield "A prompt has a part of a type that turnlog does not read."
    if models and not recorded:
        yield "A model call's prompt was not recorded."
    for call in turn.tool_calls:
        is_absent_from_prompts = not models or (
            call.step_id in model_step_ids and call.type != "function"
        )
        if call.status == "ok" and call.output is None and is_absent_from_prompts:
            yield "A tool's result was not recorded."
    if not models:
        if not turn.user_message or not (turn.retrievals or turn.tool_calls):
            yield "No prompt was recorded."
        if any(not hit.content or _has_truncation_marker(hit.content) for hit in turn.retrievals):
            yield "A hit's text was not recorded whole."


def _has_truncation_marker(text: str) -> bool:
    return bool(_TRUNCATION_MARKER_PATTERN.search(text[-80:]))


def _is_prompt_truncated(step: Step) -> bool:
    for message in filter_messages(step.input) or [Message("system", step.input)]:
        if type(text := message.content) is str:
            # Chat messages can also end with an ellipsis.
            is_chat_message = (
                message.role in ("user", "assistant") and len(text) < _MAX_CHAT_MESSAGE_CHARACTERS
            )
            if text in _REDACTION_MARKERS or (not is_chat_message and _has_truncation_marker(text)):
                return True
    texts = [value for value in step.attributes.values() if type(value) is str]
    longest = max(texts, key=len, default="").rstrip("\n")
    if _JSON_OPENING_PATTERN.match(longest):
        return not _is_json(longest)
    # An attribute length limit adds no marker, but is detectable by a round length.
    return len(longest) in _COMMON_LENGTH_LIMITS or (bool(longest) and len(longest) % 1000 == 0)


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except msgspec.DecodeError, RecursionError:
        return False
    return True
