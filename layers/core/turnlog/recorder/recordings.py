"""Returns the original turn's recorded results for a what-if run's tool calls."""

import dataclasses
import inspect
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from turnlog.recorder.values import to_json


@dataclass(frozen=True)
class RecordedCall:
    """A tool call of the original turn."""

    tool: str
    input: Any = None
    output: Any = None
    error: str | None = None
    whole: bool = True
    """False if any part of the call was scrubbed, truncated or omitted."""


class NotRecorded(Exception):
    pass


class RecordedResults:
    def __init__(self, calls: Iterable[RecordedCall] = ()) -> None:
        self._calls = list(calls)
        self._used_indexes: set[int] = set()

    def get_result(
        self,
        tool: str,
        arguments: Mapping[str, object],
        defaults: Mapping[str, object],
        return_type: Any,
    ) -> object:
        """Return the recorded result of `tool` for `arguments`, converted to `return_type`.

        Identical calls receive the recorded results in order, and the last result is then repeated.
        """
        json_defaults = json.loads(to_json(defaults))
        json_arguments = json_defaults | json.loads(to_json(arguments))
        matches = [
            index
            for index, call in enumerate(self._calls)
            if call.tool == tool
            and _has_arguments(call, json_arguments, json_defaults)
            and _has_result(call, return_type)
        ]
        if not matches:
            raise NotRecorded
        index = next(
            (candidate for candidate in matches if candidate not in self._used_indexes), matches[-1]
        )
        self._used_indexes.add(index)
        try:
            # Return a copy, because the agent may mutate the result.
            return _convert_to_type(json.loads(to_json(self._calls[index].output)), return_type)
        except Exception as error:  # the agent's constructors may raise anything
            raise NotRecorded from error


def _has_arguments(
    call: RecordedCall, json_arguments: dict[str, Any], defaults: dict[str, Any]
) -> bool:
    recorded = {} if call.input is None else call.input
    if isinstance(recorded, dict) and defaults | recorded == json_arguments:
        return True
    # Some frameworks record a single argument without its name.
    return len(json_arguments) == 1 and any(
        recorded in (candidate, {"input": candidate}) for candidate in json_arguments.values()
    )


def _has_result(call: RecordedCall, return_type: Any) -> bool:
    """Return whether `call` has a recorded result.

    A None output is a result only if `return_type` allows None; otherwise the output was not
    captured.
    """
    if call.output is not None:
        return call.whole
    return call.whole and call.error is None and NoneType in (return_type, *get_args(return_type))


def _convert_to_type(value: Any, return_type: Any) -> object:
    """Convert the JSON `value` to `return_type`. Raise if it is not convertible."""
    origin, type_arguments = get_origin(return_type) or return_type, get_args(return_type)
    if origin in (Any, object, Literal):
        return value
    if origin in (Union, UnionType):
        # Every value converts to `str`, so try `str` last unless `value` is a string.
        for member in sorted(
            type_arguments, key=lambda member: (member is str) != isinstance(value, str)
        ):
            with suppress(Exception):
                return _convert_to_type(value, member)
        raise TypeError(return_type)
    if origin is str and value is not None:
        return value if isinstance(value, str) else to_json(value)  # the server parses JSON strings
    if hasattr(origin, "model_validate"):
        return origin.model_validate(value)
    if inspect.isclass(origin) and dataclasses.is_dataclass(origin):
        hints = get_type_hints(origin)
        return origin(**{name: _convert_to_type(item, hints[name]) for name, item in value.items()})
    if issubclass(origin, date):
        return origin.fromisoformat(value)
    if issubclass(origin, Enum) or (origin is float and type(value) is int):
        return origin(value)
    return _convert_collection(value, dict if is_typeddict(origin) else origin, type_arguments)


def _convert_collection(value: Any, origin: type, type_arguments: tuple[Any, ...]) -> object:
    if isinstance(value, list) and origin is tuple and type_arguments and ... not in type_arguments:
        return tuple(
            _convert_to_type(item, member)
            for item, member in zip(value, type_arguments, strict=True)
        )
    if isinstance(value, list) and (origin in (tuple, set, frozenset) or isinstance(value, origin)):
        items = [
            _convert_to_type(item, type_arguments[0] if type_arguments else Any) for item in value
        ]
        return items if isinstance(items, origin) else origin(items)
    if not isinstance(value, origin):
        raise TypeError(origin)
    if isinstance(value, dict) and len(type_arguments) == 2:
        key_type = int if type_arguments[0] is int else str
        return {
            key_type(key): _convert_to_type(item, type_arguments[1]) for key, item in value.items()
        }
    return value
