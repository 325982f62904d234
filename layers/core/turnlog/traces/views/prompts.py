"""Reads a model call's prompt, and compares it with the previous call's."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol

import msgspec
from msgspec import Struct

from turnlog.traces.conventions.messages import Message, get_first_value
from turnlog.traces.json_values import as_text, parse_structured
from turnlog.traces.models import Step

Setup = Literal["instructions", "tools"]

_TOOL_ATTRIBUTES = (
    "gen_ai.tool.definitions",
    "gen_ai.request.tools",
    "ai.prompt.tools",
    "llm.tools.",
    "llm.request.functions.",
)
# These attributes contain a whole request, or its options, including the tool definitions.
_REQUEST_ATTRIBUTES = (
    "llm.invocation_parameters",
    "model_request_parameters",
    "gcp.vertex.agent.llm_request",
    "input.value",
)
# Lists of definitions, or of bare names, that the prompt diff does not show.
_TOOL_LIST_ATTRIBUTES = ("lk.function_tools", "llm.openai.tools", "mlflow.chat.tools")
_DEFINITION_WRAPPERS = (
    "function",
    "custom",
    "toolSpec",
    "function_declarations",
    "functionDeclarations",
)
_FLATTENED_NAME_PATTERN = re.compile(r"\.\d+\.(?:tool\.|function\.)?name$")
_SENTENCE_END_PATTERN = re.compile(r"(?<=[.!?。]) +")
_SENTENCE_BREAK_PATTERN = re.compile(r"(?<=[.!?]) +|[\n。]")
_MIN_SHARED_WORD_RATIO = 0.6
_MAX_TRACKED_PROMPTS = 8
_MAX_UNSPLIT_LINE_CHARACTERS = 200
_CONTEXT_LINES = 2
_MAX_EXACT_DIFF_LINES = 1500  # line matching has quadratic worst-case time


class Change(Struct):
    """A diff of `of`. Each line starts with `+`, `-` or a space, or is `…` for omitted equal
    lines.
    """

    of: Setup
    diff: list[str]


class _StepNode(Protocol):
    @property
    def id(self) -> Any: ...
    @property
    def parent_id(self) -> Any: ...
    @property
    def kind(self) -> str: ...
    @property
    def name(self) -> str: ...


def map_steps_to_agents(steps: Iterable[_StepNode]) -> dict[Any, tuple[bool, str]]:
    """Map the id of each of `steps` to its agent, since a subagent has a separate history."""
    agents: dict[Any, tuple[bool, str]] = {}
    for step in steps:
        in_tool, name = agents.get(step.parent_id, (False, ""))
        if step.kind in ("tool", "retrieval"):
            in_tool, name = True, step.name
        elif step.kind == "agent":
            name = step.name
        agents[step.id] = in_tool, name
    return agents


def filter_messages(value: Any) -> list[Message]:
    return [item for item in value if type(item) is Message] if type(value) is list else []


def get_prompt_setup(step: Step) -> dict[Setup, list[str]]:
    """Return the system messages and tool definitions of `step`, omitting empty lists."""
    system = (m for m in filter_messages(step.input) if m.role == "system" and m.content)
    setup: dict[Setup, list[str]] = {
        "instructions": [as_text(message.content) for message in system],
        "tools": _format_tool_definitions(step.attributes),
    }
    return {name: texts for name, texts in setup.items() if texts}


def find_predecessors(step: Step, earlier: Sequence[Step]) -> list[Step]:
    """Return the model calls in `earlier` whose prompt may be a previous version of that of `step`.

    A router and its subagent may have no agent spans, so only their prompts distinguish them.
    """
    instructions = _get_instructions(step)
    similar = [
        candidate
        for candidate in earlier
        if _are_similar(_get_instructions(candidate), instructions)
    ]
    return similar or [candidate for candidate in earlier if _is_continuation(candidate, step)]


def _get_instructions(step: Step) -> str:
    return "\n".join(as_text(m.content) for m in filter_messages(step.input) if m.role == "system")


def _are_similar(before: str, after: str) -> bool:
    """Return True if `before` and `after` share most sentences or words, or either is empty."""
    if before == after or not before or not after:
        return True
    old, new = (set(_SENTENCE_BREAK_PATTERN.split(text)) for text in (before, after))
    if sum(map(len, old & new)) * 2 >= min(sum(map(len, old)), sum(map(len, new))):
        return True
    old, new = set(before.split()), set(after.split())
    return len(old & new) >= _MIN_SHARED_WORD_RATIO * len(old | new)


def _is_continuation(before: Step, after: Step) -> bool:
    """Return True if the prompt of `after` contains the reply of `before`.

    `after` must have the same parent as `before`, or end with a user message.
    """
    prompt = filter_messages(after.input)
    replies = set(map(_build_message_key, filter_messages(before.output)))
    has_reply = any(_build_message_key(m) in replies for m in prompt if m.role == "assistant")
    return has_reply and (before.parent_id == after.parent_id or prompt[-1].role == "user")


class SetupTracker:
    """Keeps a `SetupHistory` for each distinct prompt among one agent's model calls."""

    def __init__(self) -> None:
        self._latest_steps: list[Step] = []  # last step of each history, most recent first
        self._history_by_step_id: dict[str, SetupHistory] = {}

    def detect_changes(self, step: Step) -> list[Setup]:
        predecessors = find_predecessors(step, self._latest_steps)
        instructions = _get_instructions(step)
        before = max(predecessors, key=lambda s: _get_instructions(s) == instructions, default=None)
        history = self._history_by_step_id[before.id] if before else SetupHistory()
        # An abridged step may omit its instructions, so it cannot identify the history.
        if instructions or not before:
            others = [candidate for candidate in self._latest_steps if candidate is not before]
            self._latest_steps = [step, *others][:_MAX_TRACKED_PROMPTS]
            self._history_by_step_id[step.id] = history
        return history.record_changes(step)


class SetupHistory:
    """Detects changes in one agent's instructions or tools between calls."""

    def __init__(self) -> None:
        self._seen: dict[Setup, set[str]] = {}
        self._latest: dict[Setup, list[str]] | None = None

    def record_changes(self, step: Step) -> list[Setup]:
        """Record `step`, and return the changed `Setup` names.

        If it is abridged, only additions count.
        """
        setup, changed = get_prompt_setup(step), []
        latest = None if step.abridged else self._latest
        for name, texts in setup.items():
            has_additions = name in self._seen and not self._seen[name].issuperset(texts)
            if has_additions or (latest and latest.get(name, texts) != texts):
                changed.append(name)
            self._seen.setdefault(name, set()).update(texts)
        self._latest = None if step.abridged else setup
        return changed


def get_defined_tool_names(attributes: dict[str, Any]) -> list[str]:
    """Return the names of the tools defined in a model call's `attributes`."""
    flattened_names = [
        value
        for name, value in attributes.items()
        if name.startswith(_TOOL_ATTRIBUTES)
        and _FLATTENED_NAME_PATTERN.search(name)
        and type(value) is str
    ]
    for attribute in _TOOL_LIST_ATTRIBUTES:
        if type(tools := parse_structured(attributes.get(attribute))) is list:
            flattened_names += [tool for tool in tools if type(tool) is str]
            flattened_names += _find_tool_names(tools)
    return [*flattened_names, *_find_tool_names(_read_tool_definitions(attributes))]


def _find_tool_names(definition: Any) -> list[str]:
    if type(definition) is list:
        return [name for item in definition for name in _find_tool_names(item)]
    if type(definition) is not dict:
        return []
    if type(name := get_first_value(definition, "name", "server_label")) is str and name:
        return [name]
    return _find_tool_names(get_first_value(definition, *_DEFINITION_WRAPPERS))


def _format_tool_definitions(attributes: dict[str, Any]) -> list[str]:
    definitions = _read_tool_definitions(attributes)
    return [msgspec.json.format(msgspec.json.encode(tool)).decode() for tool in definitions]


def _read_tool_definitions(attributes: dict[str, Any]) -> list[Any]:
    tools = [
        parse_structured(v) for name, v in attributes.items() if name.startswith(_TOOL_ATTRIBUTES)
    ]
    for name in () if tools else _REQUEST_ATTRIBUTES:
        raw_request = attributes.get(name)
        if (
            type(raw_request) is str
            and 'tools"' in raw_request
            and type(request := parse_structured(raw_request)) is dict
        ):
            options = request["config"] if type(request.get("config")) is dict else request
            if definitions := get_first_value(options, "tools", "function_tools"):
                tools = [definitions]
                break
    return [
        parse_structured(t)
        for definitions in tools
        for t in (definitions if type(definitions) is list else [definitions])
    ]


def diff_prompt_setup(before: Step, after: Step) -> list[Change]:
    old, new = get_prompt_setup(before), get_prompt_setup(after)
    names: tuple[Setup, ...] = ("instructions", "tools")
    # Instructions cannot be compared if a call's content was not recorded.
    are_recorded = bool(before.input and after.input)
    return [
        Change(name, _diff_texts(old.get(name, []), new.get(name, [])))
        for name in names
        if old.get(name) != new.get(name) and (are_recorded or (name in old and name in new))
    ]


def _diff_texts(before: list[str], after: list[str]) -> list[str]:
    old, new = _split_lines(before), _split_lines(after)
    is_long = max(len(old), len(new)) > _MAX_EXACT_DIFF_LINES
    lines: list[str] = []
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=is_long)
    for group in matcher.get_grouped_opcodes(_CONTEXT_LINES):
        if lines or group[0][1]:
            lines.append("…")
        for tag, old_from, old_to, new_from, new_to in group:
            lines += [(" " if tag == "equal" else "-") + line for line in old[old_from:old_to]]
            if tag != "equal":
                lines += [f"+{line}" for line in new[new_from:new_to]]
    return lines


def _split_lines(texts: list[str]) -> list[str]:
    """Split `texts` into lines, and long lines into sentences."""
    return [
        part
        for text in texts
        for line in text.split("\n")
        for part in (
            _SENTENCE_END_PATTERN.split(line)
            if len(line) > _MAX_UNSPLIT_LINE_CHARACTERS
            else [line]
        )
    ]


def _build_message_key(message: Message) -> bytes:
    """Return a key for `message` without reasoning and call ids, which differ when it is resent."""
    calls = [(call.name, call.arguments) for call in message.tool_calls or ()]
    content = message.content.strip() if type(message.content) is str else message.content
    return msgspec.json.encode([message.role, content or None, calls, message.attachments])


class PromptComparison(Struct):
    new: list[int]  # indexes in the later call's input
    dropped: int  # messages in the earlier call's input but not the later one's


def compare_prompts(before: Step, after: Step) -> PromptComparison:
    input_counts = Counter(
        _build_message_key(m) for m in filter_messages(before.input) if m.role != "system"
    )
    reply_counts = Counter(map(_build_message_key, filter_messages(before.output)))
    new = []
    for index, message in enumerate(filter_messages(after.input)):
        if message.role == "system":
            continue  # a change to these is shown as a diff
        identity = _build_message_key(message)
        if (
            counts := input_counts
            if input_counts[identity]
            else reply_counts
            if reply_counts[identity]
            else None
        ):
            counts[identity] -= 1
        else:
            new.append(index)
    return PromptComparison(new, input_counts.total())
