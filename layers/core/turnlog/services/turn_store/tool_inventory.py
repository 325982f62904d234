"""Stores an agent's observed tools, and whether each tool is guarded."""

from collections.abc import Iterable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.storage.store import Transaction, unpack
from turnlog.traces.conventions.registry import ANSWER_TOOLS, HANDOFF_PREFIXES
from turnlog.traces.models import Turn
from turnlog.traces.views.prompts import get_defined_tool_names

# An unchanged record is rewritten at most this often, so a frequently called tool is not a hot key.
_REFRESH_SECONDS = 60
_MAX_NAME_LENGTH = 256
_MAX_SUSPECT_TIMES = 1000


class ToolRecord(Struct):
    """The observed guard state of one tool. `merge_records` merges records in any order."""

    name: str
    expires_at: int
    is_guarded: bool | None = None  # state at the latest call; None if no stored call determines it
    called_ns: int = 0  # start time of the turn that set `is_guarded`
    is_decorated: bool = False  # `@recorder.guarded` has checked its gate
    asks_if_required: bool = False  # the agent has requested approval with `if_required`
    untraced_expires_at: int = 0  # set by a guarded call without trace context
    # times of untraced calls made while their process had a what-if run in progress
    suspect_times: list[float] = []


def extract_records(turn: Turn, start_ns: int, expires_at: int) -> list[ToolRecord]:
    """Return a record for each tool that `turn` called, requested or defined."""
    guards: dict[str, bool | None] = {
        name: None
        for step in turn.steps
        if step.kind == "model"
        for name in get_defined_tool_names(step.attributes)
        if not name.startswith(ANSWER_TOOLS.get(step.otel.scope or "", ()))
    }
    for call in turn.tool_calls:
        previous = guards.setdefault(call.tool, None)
        if call.guarded:
            guards[call.tool] = previous is not False
        elif call.status in ("ok", "error"):
            guards[call.tool] = False
    return [
        ToolRecord(name[:_MAX_NAME_LENGTH], expires_at, guard, 0 if guard is None else start_ns)
        for name, guard in guards.items()
        if not name.startswith(HANDOFF_PREFIXES)
    ]


def merge_records(old: ToolRecord | None, new: ToolRecord) -> ToolRecord:
    if old is None:
        return new
    is_newer = new.is_guarded is not None and new.called_ns >= old.called_ns
    return replace(
        new if is_newer else old,
        expires_at=max(old.expires_at, new.expires_at),
        is_decorated=old.is_decorated or new.is_decorated,
        asks_if_required=old.asks_if_required or new.asks_if_required,
        suspect_times=sorted({*old.suspect_times, *new.suspect_times})[-_MAX_SUSPECT_TIMES:],
        untraced_expires_at=max(old.untraced_expires_at, new.untraced_expires_at),
    )


def load_records(context: Context, agent_id: str) -> dict[str, ToolRecord]:
    entries = context.store.iter_range(storage_keys.get_tools_range(context.tenant, agent_id))
    records = (unpack(data, ToolRecord) for _, data in entries)
    return {record.name: record for record in records}


def save_records(context: Context, agent_id: str, records: Iterable[ToolRecord]) -> None:
    """Merge `records` into the tool inventory of `agent_id`.

    A write is skipped if it would only advance a timestamp by up to `_REFRESH_SECONDS`.
    """
    merged: dict[str, ToolRecord] = {}
    for record in records:
        merged[record.name] = merge_records(merged.get(record.name), record)
    keys = {name: storage_keys.get_tool_key(context.tenant, agent_id, name) for name in merged}
    stored = context.store.get_many(list(keys.values()), ToolRecord)

    def write_record(record: ToolRecord, txn: Transaction) -> None:
        updated = merge_records(txn.get(keys[record.name], ToolRecord), record)
        txn.put(keys[record.name], updated, updated.expires_at)

    for name, record in merged.items():
        old = stored.get(keys[name])
        if old is None or _has_changed(old, merge_records(old, record)):
            context.store.transact(partial(write_record, record))


def _has_changed(old: ToolRecord, new: ToolRecord) -> bool:
    return (
        new.is_guarded != old.is_guarded
        or new.is_decorated != old.is_decorated
        or new.asks_if_required != old.asks_if_required
        or new.called_ns - old.called_ns > _REFRESH_SECONDS * 10**9
        or new.expires_at - old.expires_at > _REFRESH_SECONDS
        or new.suspect_times != old.suspect_times
        or new.untraced_expires_at - old.untraced_expires_at > _REFRESH_SECONDS
    )
