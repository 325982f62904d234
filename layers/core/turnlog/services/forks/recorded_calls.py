"""An original turn's tool calls, whose results a what-if run can reuse without running them."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from turnlog.traces.models import ToolCall

# With the history, the request stays under the default 1 MB body limit of many web servers.
_MAX_TOTAL_BYTES = 500_000
# Markers that the scrubber, the recorder and other senders insert for redacted or truncated text.
_REDACTION_MARKER_PATTERN = re.compile(
    r"[\[<]redacted\b|__REDACTED__|redacted-by-litellm|\[scrubbed due to|characters cut\]"
    r"|[\[<(][^\[<(\"]{0,30}\btruncated\b[^\[<(\"]{0,30}[\]>)]|<cycle>|<too deep>|<unprintable ",
    re.IGNORECASE,
)
_JSON_PREFIX_PATTERN = re.compile(r'\s*(?:\[\s*)*\{\s*"|\s*\[\s*"')


class RecordedCall(Struct):
    tool: str
    input: Any = None
    output: Any = None
    error: str | None = None
    whole: bool = True  # nothing was redacted, truncated or omitted


def extract_recorded_calls(calls: Iterable[ToolCall]) -> list[RecordedCall]:
    """Return the `calls` that succeeded or failed. A rejected call has no result."""
    finished = (call for call in calls if call.status in ("ok", "error"))
    return [RecordedCall(call.tool, call.input, call.output, call.error) for call in finished]


def prepare_recorded_calls(calls: Iterable[RecordedCall]) -> list[RecordedCall]:
    """Return `calls` with `whole` set, omitting payloads that exceed `_MAX_TOTAL_BYTES`."""
    prepared, remaining_bytes = [], _MAX_TOTAL_BYTES
    for call in calls:
        encoded = msgspec.json.encode(call)
        if len(encoded) > remaining_bytes:
            prepared.append(RecordedCall(call.tool, whole=False))
            continue
        remaining_bytes -= len(encoded)
        is_intact = (
            call.whole
            and not _REDACTION_MARKER_PATTERN.search(encoded.decode())
            and not _is_truncated_json(call.output)
        )
        prepared.append(msgspec.structs.replace(call, whole=is_intact))
    return prepared


def _is_truncated_json(output: Any) -> bool:
    """Return whether `output` is a string that starts as JSON but cannot be parsed.

    An attribute length limit truncates `output` without a marker.
    """
    if type(output) is not str or not _JSON_PREFIX_PATTERN.match(output):
        return False
    try:
        msgspec.json.decode(output)
    except msgspec.DecodeError, RecursionError:
        return True
    return False
