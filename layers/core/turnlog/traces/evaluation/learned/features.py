"""Extracts the features of a turn or a conversation.

The input has only what the index stores, so that training reads no spans. Raise `FEATURES_VERSION`
after any change that renames a feature.
"""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal
from zlib import crc32

from msgspec import Struct

FEATURES_VERSION = 1
MAX_TEXT_CHARACTERS = 2000  # limit for a turn's message, answer or errors
MAX_TOOLS_CHARACTERS = 10_000  # limit for all tool payloads of a turn

type FeatureKind = Literal[
    "user_word",
    "user_phrase",
    "last_message_word",
    "answer_word",
    "last_answer_word",
    "tool",
    "tool_sequence",
    "tool_payload",
    "tool_field",
    "last_result_word",
    "error",
    "finding",
    "document",
    "structure",
    "rarity",
]
type FeatureNames = dict[FeatureKind, set[str]]

_MAX_PAYLOADS_PER_TURN = 30
_MAX_PAYLOAD_CHARACTERS = 1000
_RECENT_ANSWER_COUNT = 3
# Scripts without spaces, from Thai to Korean, in which each character counts as a word.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|[{_UNSPACED}]")


class ToolUsage(Struct, array_like=True, gc=False):
    name: str
    call_count: int
    error_count: int


class TurnContent(Struct, array_like=True, gc=False):
    """A turn's feature inputs.

    Texts use the search index format: one `key: value` payload per line.
    """

    message: str
    answer: str
    tool_payloads: str
    errors: str
    tools: list[ToolUsage]  # in the order of their first calls
    documents: list[str]
    findings: list[str]


def extract_features(turns: Sequence[TurnContent]) -> FeatureNames:
    """Return the feature names of `turns`, oldest first. The model adds the kind `rarity`."""
    messages = [_split_words(turn.message) for turn in turns]
    answers = [_split_words(turn.answer) for turn in turns[-_RECENT_ANSWER_COUNT:]]
    tools = [tool for turn in turns for tool in turn.tools]
    tool_names = [tool.name for tool in tools]
    payloads = [payload for turn in turns for payload in _split_payloads(turn.tool_payloads)]
    fields = {
        f"{key} {value}"
        for payload in payloads
        for key, value in pairwise(payload.split())
        if key[-1] == ":"
    }
    counts = {
        "turns": len(turns),
        "tool calls": sum(tool.call_count for tool in tools),
        "distinct tools": len(set(tool_names)),
        "tool errors": sum(tool.error_count for tool in tools),
        "repeated tool payloads": len(payloads) - len(set(payloads)),
        "hundreds of answer characters": sum(len(t.answer[:MAX_TEXT_CHARACTERS]) for t in turns)
        // 100,
        "tens of user words": sum(map(len, messages)) // 10,
    }
    return {
        "user_word": set().union(*messages),
        "user_phrase": set().union(*(map(" ".join, pairwise(words)) for words in messages)),
        "last_message_word": set(messages[-1]),
        "answer_word": set().union(*answers),
        "last_answer_word": set(answers[-1]),
        "tool": set(tool_names),
        "tool_sequence": set(map(" → ".join, pairwise(["start", *tool_names, "end"]))),
        "tool_payload": set(payloads),
        "tool_field": fields,
        "last_result_word": set(_split_words(payloads[-1] if payloads else "")),
        "error": {f"{tool.name} failed" for tool in tools if tool.error_count}.union(
            *(_split_words(turn.errors) for turn in turns if turn.errors)
        ),
        "finding": {kind for turn in turns for kind in turn.findings},
        "document": {name for turn in turns for name in turn.documents},
        "structure": {
            f"{name} ≥ {threshold}"
            for name, count in counts.items()
            for threshold in list_thresholds(count)
        },
    }


def list_thresholds(count: int) -> set[int]:
    """Return the members of 1, 2, 3, 4, 6, 8, 12, … that do not exceed `count`."""
    return {
        threshold
        for exponent in range(2 * count.bit_length())
        if (threshold := math.ceil(2 ** (exponent / 2))) <= count
    }


def hash_names(names: Iterable[str]) -> list[int]:
    """Return the 32-bit hashes of `names`. A model stores only hashes, never text."""
    return list(map(crc32, map(str.encode, names)))


def _split_words(text: str) -> list[str]:
    return _WORD.findall(text[:MAX_TEXT_CHARACTERS].lower())


def _split_payloads(text: str) -> list[str]:
    lines = text[:MAX_TOOLS_CHARACTERS].split("\n", _MAX_PAYLOADS_PER_TURN)
    return [line[:_MAX_PAYLOAD_CHARACTERS] for line in lines[:_MAX_PAYLOADS_PER_TURN] if line]
