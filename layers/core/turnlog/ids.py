"""Validation and derivation of ids."""

import hashlib
import re

MAX_ID_BYTES = 256

# The parent id in a what-if run's `traceparent`. No span has it, so its child is the turn's root.
WHAT_IF_PARENT_ID = b"turnlog\x01"

# The agent of the turns that `turnlog doctor` sends and deletes. Scheduled push skips them.
DOCTOR_AGENT = "turnlog-doctor"

_TRACE_ID_PATTERN = re.compile(r"(?!0{32})[0-9a-fA-F]{32}")


def is_too_long(identifier: str) -> bool:
    return len(identifier) > MAX_ID_BYTES // 4 and len(identifier.encode()) > MAX_ID_BYTES


def normalize_agent_id(name: str) -> str:
    """Rename the id "conversations", which collides with the `/agents/conversations/…` routes."""
    return "conversations_" if name == "conversations" else name


def derive_id(size: int, *parts: str) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()[:size]


def derive_trace_id(conversation_id: str, turn_id: str) -> bytes:
    """Derive a trace id from a client-defined `turn_id`, unique only within `conversation_id`."""
    return derive_id(16, conversation_id, turn_id)


def parse_trace_id(identifier: str) -> bytes | None:
    return bytes.fromhex(identifier) if _TRACE_ID_PATTERN.fullmatch(identifier) else None


def get_candidate_trace_ids(conversation_id: str, turn_id: str) -> list[bytes]:
    """Return the trace ids that `turn_id` can refer to, most likely first."""
    derived = derive_trace_id(conversation_id, turn_id)
    return [parsed, derived] if (parsed := parse_trace_id(turn_id)) else [derived]
