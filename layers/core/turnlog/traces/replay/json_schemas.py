"""Validates answers against a tenant's JSON schema, in bounded time and without I/O."""

import json
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import unquote

import msgspec

# Imported in the functions that use it, because Lambda's Python 3.14 has no lazy imports.
if TYPE_CHECKING:
    import jsonschema_rs

_MAX_SCHEMA_CHARACTERS = 20_000
_MAX_EXPANDED_NODES = 20_000
_MAX_DEPTH = 64
_CODE_FENCE = re.compile(r"\A```(?:json)?[ \t]*\r?\n(.*)\n```\Z", re.DOTALL | re.IGNORECASE)


def encode_schema(schema: dict[str, Any]) -> str:
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))


def check_schema(schema: dict[str, Any]) -> None:
    """Raise `ValueError` if `schema` is invalid, or validating with it could be slow."""
    _check_expansion(schema)
    if len(encoded := encode_schema(schema)) > _MAX_SCHEMA_CHARACTERS:
        raise ValueError(f"the limit is {_MAX_SCHEMA_CHARACTERS:,} characters")
    try:
        _compile_schema(encoded)
    except Exception as error:  # the library's error classes share no base
        reason = str(error).partition("\n")[0][:300]
        raise ValueError(f"not a valid JSON schema: {reason}") from None


def _check_expansion(schema: dict[str, Any]) -> None:
    """Bound the size of `schema` with its references inlined, which bounds validation time."""
    stack: list[tuple[Any, int, int]] = [(schema, 0, 1)]
    total_weight = 0
    while stack:
        node, depth, weight = stack.pop()
        total_weight += weight
        if depth > _MAX_DEPTH or total_weight > _MAX_EXPANDED_NODES:
            raise ValueError("the schema is recursive, or too large with each $ref expanded")
        children = node if type(node) is list else []
        if type(node) is dict:
            children = list(node.values())
            for keyword in ("$dynamicRef", "$recursiveRef", *(("$id",) if depth else ())):
                if type(node.get(keyword)) is str:
                    raise ValueError(f"{keyword} is not supported inside a schema")
            if type(reference := node.get("$ref")) is str:
                children.append(_resolve_reference(schema, reference))
            if "unevaluatedProperties" in node or "unevaluatedItems" in node:
                weight *= 2  # these keywords evaluate their siblings again
        stack += ((child, depth + 1, weight) for child in children)


def _resolve_reference(schema: dict[str, Any], reference: str) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        raise ValueError("a $ref must point into the same schema, as #/$defs/NAME does")
    node: Any = schema
    for token in unquote(reference).split("/")[1:]:
        try:
            key = token.replace("~1", "/").replace("~0", "~")
            node = node[int(key) if type(node) is list else key]
        except LookupError, TypeError, ValueError:
            raise ValueError(f"the $ref {reference[:100]} points to nothing") from None
    return node


def _reject_retrieval(uri: str) -> NoReturn:
    raise ValueError("remote schemas are not retrieved")


@lru_cache(maxsize=128)
def _compile_schema(encoded_schema: str) -> jsonschema_rs.Validator:
    import jsonschema_rs

    return jsonschema_rs.validator_for(
        json.loads(encoded_schema),
        retriever=_reject_retrieval,
        pattern_options=jsonschema_rs.RegexOptions(),  # the engine that never backtracks
    )


def find_violation(encoded_schema: str, answer: str) -> str | None:
    """Return how `answer` violates the schema, without quoting it, or None if it is valid."""
    import jsonschema_rs

    text = answer.strip()
    try:
        document = msgspec.json.decode(match[1] if (match := _CODE_FENCE.match(text)) else text)
        _compile_schema(encoded_schema).validate(document)
    except jsonschema_rs.ValidationError as error:
        return f"the answer violates the schema at #/{'/'.join(map(str, error.schema_path))}"
    except ValueError, RecursionError, msgspec.DecodeError:
        return "the answer is not valid JSON"
    return None
