"""The registered conventions, and the mapping from a span's attributes to its fields.

A sender's spans repeat a few sets of attribute names, so the mapping is cached per set. Only the
conventions whose attributes a span has are applied to it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

from msgspec import Struct

from turnlog.traces.conventions.base import Convention, FieldName, Unwrap
from turnlog.traces.conventions.frameworks import (
    adk,
    agent_framework,
    braintrust,
    claude_code,
    common,
    crewai,
    dspy,
    genai,
    genkit,
    haystack,
    langchain,
    langfuse,
    langsmith,
    litellm,
    livekit,
    llamaindex,
    logfire,
    mastra,
    mlflow,
    native,
    openai_agents,
    openinference,
    openlit,
    openllmetry,
    opik,
    pipecat,
    pydantic_ai,
    semantic_kernel,
    smolagents,
    spring_ai,
    strands,
    vercel,
    weave,
    web,
)
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Attributes

# In order of precedence.
CONVENTIONS = (
    native.CONVENTION,
    vercel.CONVENTION,
    langsmith.CONVENTION,
    genai.CONVENTION,
    pydantic_ai.CONVENTION,
    smolagents.CONVENTION,
    openinference.CONVENTION,
    openllmetry.CONVENTION,
    adk.CONVENTION,
    llamaindex.CONVENTION,
    langchain.CONVENTION,
    openai_agents.CONVENTION,
    strands.CONVENTION,
    crewai.CONVENTION,
    dspy.CONVENTION,
    langfuse.CONVENTION,
    mlflow.CONVENTION,
    braintrust.CONVENTION,
    litellm.CONVENTION,
    mastra.CONVENTION,
    pipecat.CONVENTION,
    livekit.CONVENTION,
    spring_ai.CONVENTION,
    semantic_kernel.CONVENTION,
    openlit.CONVENTION,
    claude_code.CONVENTION,
    logfire.CONVENTION,
    agent_framework.CONVENTION,
    weave.CONVENTION,
    opik.CONVENTION,
    genkit.CONVENTION,
    haystack.CONVENTION,
    web.CONVENTION,
    common.CONVENTION,
    langsmith.METADATA_CONVENTION,
)


def _collect_values(field: Callable[[Convention], Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item for convention in CONVENTIONS for item in field(convention)))


CONVERSATION_RESOURCES = _collect_values(lambda c: c.conversation_resources)
CONVERSATION_KEYS = (
    *_collect_values(lambda c: c.conversation_keys),
    "session_id",
    "conversation_id",
)
PAUSE_EXCEPTIONS = frozenset(_collect_values(lambda c: c.pause_exceptions))
# Python raises `GeneratorExit` in a stream that its consumer closed.
CONTROL_FLOW_EXCEPTIONS = PAUSE_EXCEPTIONS | {
    "GeneratorExit",
    *_collect_values(lambda c: c.control_flow_exceptions),
}
ANSWER_TOOLS = {scope: names for c in CONVENTIONS for scope, names in c.answer_tools.items()}
HANDOFF_PREFIXES = _collect_values(lambda c: c.handoff_prefixes)
TOOL_SPAN_PREFIXES = _collect_values(lambda c: c.tool_span_prefixes)
TOOL_TYPES = {name: kind for c in reversed(CONVENTIONS) for name, kind in c.tool_types.items()}
FAILURE_NOTICES = _collect_values(lambda c: c.failure_notices)
PLACEHOLDER_NAMES = frozenset(_collect_values(lambda c: c.placeholder_names))
TEMPLATE_PREFIXES = _collect_values(lambda c: c.template_prefixes)
REASONING_PREFIXES = _collect_values(lambda c: c.reasoning_prefixes)
ANSWER_MARKERS = _collect_values(lambda c: c.answer_markers)
INTERNAL_METADATA = _collect_values(lambda c: c.internal_metadata)
INTERNAL_TAGS = _collect_values(lambda c: c.internal_tags)
FIRST_TOKEN_EVENTS = frozenset(_collect_values(lambda c: c.first_token_events))
RESOURCE_LABELS = (
    _collect_values(lambda c: c.names.get("release", ())),
    _collect_values(lambda c: c.names.get("environment", ())),
)
SESSION_ROLES = {end: role for c in CONVENTIONS for end, role in c.session_role_suffixes.items()}

_ATTRIBUTE_FIELDS = [
    (name, m) for c in CONVENTIONS for m, names in c.names.items() for name in names
]
_KIND_ATTRIBUTES = [pair for c in CONVENTIONS for pair in c.kinds.items()]
_FIELD_BY_PREFIX = {
    prefix: field_name for c in CONVENTIONS for prefix, field_name in c.flattened.items()
}
_FLATTENED_PREFIXES = tuple(_FIELD_BY_PREFIX)
_METADATA_PREFIXES = _collect_values(lambda c: c.metadata_prefixes)
_TOOL_ENVELOPES = {
    name: [c.tool_envelopes[name] for c in CONVENTIONS if name in c.tool_envelopes]
    for name in _collect_values(lambda c: c.tool_envelopes)
}
_WRAPPER_SEGMENTS = {"message", "message_content", "tool_call", "document"}
_MAX_PATH_DEPTH = 10
_MAX_CACHED_KEY_CHARACTERS = 20_000
_MAX_CACHED_LAYOUTS = 1024


class AttributeLayout(Struct, frozen=True):
    names: list[tuple[FieldName, str]]
    lists: list[tuple[FieldName, list[Any]]]
    kinds: list[tuple[str, Mapping[str, StepKind]]]
    refiners: list[Any]
    envelopes: dict[FieldName, list[Unwrap]]


class FlattenedList(Struct, gc=False):
    """A list flattened into indexed attributes. Items are built lazily."""

    templates: list[Any]
    attributes: Attributes

    def __iter__(self) -> Iterator[Any]:
        return map(_fill_template, self.templates, repeat(self.attributes))

    def __reversed__(self) -> Iterator[Any]:
        return map(_fill_template, reversed(self.templates), repeat(self.attributes))


_layout_cache: dict[tuple[str, ...], AttributeLayout] = {}


def get_layout(attributes: Attributes) -> AttributeLayout:
    keys = tuple(attributes)
    if (layout := _layout_cache.get(keys)) is None:
        layout = _compute_layout(keys)
        if len(_layout_cache) >= _MAX_CACHED_LAYOUTS:
            _layout_cache.clear()
        if sum(map(len, keys)) < _MAX_CACHED_KEY_CHARACTERS:
            _layout_cache[keys] = layout
    return layout


def _compute_layout(keys: Sequence[str]) -> AttributeLayout:
    present = set(keys)
    names = {
        field_name: name for name, field_name in reversed(_ATTRIBUTE_FIELDS) if name in present
    }
    trees: dict[str, dict[str, Any]] = {}
    for key in keys:
        if key.startswith(_FLATTENED_PREFIXES):
            prefix = next(prefix for prefix in _FLATTENED_PREFIXES if key.startswith(prefix))
            path = key.removeprefix(prefix).split(".", _MAX_PATH_DEPTH)
            if path[0].isdecimal():
                segments = [segment for segment in path if segment not in _WRAPPER_SEGMENTS]
                _insert_path(trees.setdefault(prefix, {}), segments, key)
    lists = [
        (_FIELD_BY_PREFIX[prefix], _convert_indexed_to_lists(tree))
        for prefix, tree in trees.items()
    ]
    if fields := _map_metadata_keys(keys):
        lists.append(("metadata_fields", [fields]))
    return AttributeLayout(
        list(names.items()),
        lists,
        [(name, kinds) for name, kinds in _KIND_ATTRIBUTES if name in present],
        [c.refine for c in CONVENTIONS if _has_marker(c, present)],
        {
            field_name: _TOOL_ENVELOPES[name]
            for field_name, name in names.items()
            if name in _TOOL_ENVELOPES
        },
    )


def _has_marker(convention: Convention, keys: set[str]) -> bool:
    if pattern := convention.marker_pattern:
        return any(map(re.compile(pattern).match, keys))
    return not keys.isdisjoint(convention.markers)


def _map_metadata_keys(keys: Sequence[str]) -> dict[str, str]:
    """Map each metadata key to its attribute name in `keys`."""
    fields = {}
    for key in keys:
        if key.startswith(_METADATA_PREFIXES):
            prefix = next(prefix for prefix in _METADATA_PREFIXES if key.startswith(prefix))
            if not (name := key.removeprefix(prefix)).startswith(INTERNAL_METADATA):
                fields[name] = key
    return fields


def _insert_path(tree: Any, path: list[str], key: str) -> None:
    for segment in path[:-1]:
        tree = tree.setdefault(segment, {})
        if type(tree) is str:
            return
    tree.setdefault(path[-1], key)


def _convert_indexed_to_lists(tree: Any) -> Any:
    if type(tree) is str:
        return tree
    if all(segment.isdecimal() for segment in tree):
        return [
            _convert_indexed_to_lists(tree[segment])
            for segment in sorted(tree, key=lambda segment: (len(segment), segment))
        ]
    return {segment: _convert_indexed_to_lists(subtree) for segment, subtree in tree.items()}


def _fill_template(template: Any, attributes: Attributes) -> Any:
    if type(template) is dict:
        filled = {}
        for segment, subtree in template.items():  # quicker than a comprehension before Python 3.12
            filled[segment] = (
                attributes[subtree] if type(subtree) is str else _fill_template(subtree, attributes)
            )
        return filled
    if type(template) is list:
        return [_fill_template(subtree, attributes) for subtree in template]
    return attributes[template]
