"""Parses JSON and Python literals in a text, keeping the offsets of every value.

The parser is lenient, because traces contain JSON that is truncated or wrapped in a log line.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from turnlog.guardrails.engine.encodings import unescape
from turnlog.guardrails.engine.regex import AnchoredPattern

# The group is a line from the middle of an object, as `tail` or `grep` prints it.
_OPENING_PATTERN = AnchoredPattern(
    r"""(?m:^([ \t]*+"[\w.-]++" ?:))|\A\s*+["\[{]"""
    r"""|[{\[(]\s*+(?:b?["']|[{\[(]\s{0,40}+b?["'{])"""
)
_TOKEN_PATTERN = AnchoredPattern(
    r"""(?xs)[\s,:]*+(?: b?"((?:[^"\\]++|\\.)*+)("|\\?\Z) | b?'((?:[^'\\]++|\\.)*+)('|\\?\Z)
    | ([{\[(]) | ([}\])])
    | (-?\d++(?:\.\d++)?(?:[eE][+-]?\d++)?
      | true|false|null|True|False|None|NaN|-?Infinity)(?![\w.(]) )"""
)
_OPEN, _CLOSE, _SCALAR = 5, 6, 7
_STARTS_LIKE_LITERAL_PATTERN = AnchoredPattern(r"""\s*+["\[{]""")


class _RepeatedKey(str):
    """A duplicate key. Compares by identity, so that both values of the key are retained."""

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


class JsonLeaf(NamedTuple):
    start: int
    end: int
    value: Any
    container: Any
    key: Any  # None where the leaf is itself a key


@dataclass
class JsonLiterals:
    roots: list[Any] = field(default_factory=list)
    leaves: list[JsonLeaf] = field(default_factory=list)
    # Whether the leaves cover all of the text except punctuation.
    covers_text: bool = False


def has_literal_prefix(text: str) -> bool:
    return _STARTS_LIKE_LITERAL_PATTERN.re.match(text) is not None


def read_literals(text: str) -> JsonLiterals:
    literals = JsonLiterals()
    if '"' not in text and "'" not in text and not has_literal_prefix(text):
        return literals  # Much faster than the search on megabytes of base64.
    position = 0
    while opening := _OPENING_PATTERN.re.search(text, position):
        is_first = position == 0 and not opening[1] and not text[: opening.start()].strip()
        stack: list[Any] = [literals.roots]
        if opening[1]:
            stack.append({})
            literals.roots.append(stack[-1])
        end, is_closed = _read_literal(text, opening.start(), stack, literals.leaves)
        literals.covers_text = is_first and is_closed and not text[end:].strip()
        position = max(end, opening.start() + 1)
    return literals


def _read_literal(
    text: str, position: int, stack: list[Any], leaves: list[JsonLeaf]
) -> tuple[int, bool]:
    """Parse the literal at `position` in `text`.

    Return the end offset and whether the literal was closed.
    """
    key: str | None = None
    next_token = _TOKEN_PATTERN.re.match
    while token := next_token(text, position):
        position, group, container = token.end(), token.lastindex or 0, stack[-1]
        value: Any
        if group == _CLOSE:
            stack.pop()
            key = None
        else:
            if group == _OPEN:
                value = {} if token[group] == "{" else []
                stack.append(value)
            elif group == _SCALAR:
                value = _parse_scalar(token[group])
            else:
                group -= 1
                value = unescape(token[group]) if "\\" in token[group] else token[group]
            entry_key: str | int | None = None
            if type(container) is list:
                entry_key = len(container)
                container.append(value)
            elif key is None and group != _OPEN:
                key = _RepeatedKey(value) if str(value) in container else str(value)
                container[key] = None
            else:
                entry_key, key = _RepeatedKey() if key is None else key, None
                container[entry_key] = value
            if group != _OPEN and value is not None and value is not True:
                leaves.append(JsonLeaf(*token.span(group), value, container, entry_key))
        if len(stack) <= 1:
            return position, True
    return position, False


def _parse_scalar(token: str) -> int | float | None:
    if not token[-1].isdigit():
        return True if token in ("true", "True") else None
    return int(token) if len(token) < 100 and token.lstrip("-").isdecimal() else float(token)
