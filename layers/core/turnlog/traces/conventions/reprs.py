"""Parses messages and documents written as Python reprs, without evaluating them."""

import ast
import re
from typing import Any

_MAX_REPR_CHARACTERS = 200_000
_REPR_START_PATTERN = re.compile(r"\[|\{'|\w+\(")
_KNOWN_CLASS_PATTERN = re.compile(r"(?:Message|MessageChunk|Document)\(\w+=")
_ENUM_PATTERN = re.compile(r"<\w+\.\w+: ('[\w-]*')>")
_STRING_REGEX = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# How `str` writes a LangChain message: its fields, and no class.
_FIELDS = re.compile(
    rf"content=({_STRING_REGEX}|\[.*?\])"
    r"(?:$| (?=(?:additional_kwargs|response_metadata|id|name|example|tool_call_id)=))"
)
_CALL_ID_PATTERN = re.compile(r"\btool_call_id='([^']*)'")
_ASSISTANT_FIELDS_PATTERN = re.compile(
    r"\b(?:tool_calls=|usage_metadata=|response_metadata=\{'|id='(lc_)?run)"
)
_ROLE_BY_CLASS_PREFIX = {
    "Human": "user",
    "User": "user",
    "AI": "assistant",
    "System": "system",
    "Tool": "tool",
}


def from_repr(value: Any) -> Any:
    """Parse `value` into dicts and lists if it is a known repr, or else return it unchanged."""
    if type(value) is not str or len(value) > _MAX_REPR_CHARACTERS:
        return value
    if value.startswith("content="):
        return _from_fields(value)
    if _REPR_START_PATTERN.match(value) and _KNOWN_CLASS_PATTERN.search(value):
        return _parse(value) or _parse(_ENUM_PATTERN.sub(r"\1", value)) or value
    return value


def _from_fields(text: str) -> Any:
    if not (match := _FIELDS.match(text)) or (content := _parse(match[1])) is None:
        return text
    remainder = text[match.end() :]
    if call_id := _CALL_ID_PATTERN.search(remainder):
        return {"role": "tool", "content": content, "tool_call_id": call_id[1]}
    # Without a role, the message gets the default role of its attribute.
    return {
        "role": "assistant" if _ASSISTANT_FIELDS_PATTERN.search(remainder) else None,
        "content": content,
    }


def _parse(text: str) -> Any:
    try:
        return _convert_node(ast.parse(text, mode="eval").body)
    except SyntaxError, ValueError, MemoryError, RecursionError:
        return None


def _convert_node(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=str() as text):
            return text.encode(errors="replace").decode()
        case ast.Constant(value=float() | int() | None as constant):
            return constant
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=float() | int() as number)):
            return -number
        case ast.List() | ast.Tuple():
            return [_convert_node(item) for item in node.elts]
        case ast.Dict():
            pairs = zip(node.keys, node.values, strict=True)
            return {str(_convert_node(key)): _convert_node(item) for key, item in pairs if key}
        case ast.Call(func=ast.Name(id=name), args=[]):
            fields = {
                keyword.arg: _convert_node(keyword.value)
                for keyword in node.keywords
                if keyword.arg
            }
            role = (
                _ROLE_BY_CLASS_PREFIX.get(name.partition("Message")[0])
                if "Message" in name
                else None
            )
            return {"role": role, **fields} if role else fields
    return ast.unparse(node)
