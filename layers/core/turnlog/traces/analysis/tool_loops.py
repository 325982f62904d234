"""Detects tool loops: three or more identical calls without progress."""

import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

_MIN_LOOP_CALLS = 3

_encode = msgspec.json.Encoder(order="sorted").encode


class ToolAttempt(NamedTuple):
    tool: str
    arguments: int  # from `hash_arguments`
    result: int  # the result's hash, or 0 if it is unknown or an error
    failed: bool


def hash_arguments(arguments: Any) -> int:
    """Hash `arguments`, ignoring whitespace and key order. Return 0 if they are unknown."""
    if arguments is None or arguments == "":
        return 0
    text = _encode(arguments)
    for space in (b" ", rb"\n", rb"\t", rb"\r"):
        text = text.replace(space, b"")
    return zlib.crc32(text)


def find_longest_loop(attempts: Iterable[ToolAttempt]) -> list[int]:
    """Return the indexes in `attempts` of the longest loop, or an empty list.

    A different result ends a loop. An intervening new call, such as an edit before a test rerun,
    also ends it, unless the repeated call always fails. Every call in a cycle's first iteration is
    new, so only new calls after the second repetition are considered.
    """
    runs: dict[tuple[str, int], tuple[ToolAttempt, list[int]]] = {}
    longest: list[int] = []
    last_new_index = -1
    for index, attempt in enumerate(attempts):
        if not attempt.arguments:
            continue
        previous, run = runs.get(attempt[:2], (None, []))
        if previous != attempt:
            last_new_index, run = index, []
        elif len(run) > 1 and last_new_index > run[-1] and not attempt.failed:
            run = run[-1:]
        run.append(index)
        runs[attempt[:2]] = attempt, run
        longest = max(longest, run, key=len)
    return longest if len(longest) >= _MIN_LOOP_CALLS else []
