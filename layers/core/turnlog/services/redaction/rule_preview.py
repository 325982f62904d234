"""Previews the effect of a rules change on the latest turns."""

from collections.abc import Iterator
from heapq import nlargest
from itertools import chain, islice

from msgspec import Struct

from turnlog.guardrails import scrubber_for
from turnlog.guardrails.otlp_spans import find_span_secrets
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.redaction.rule_changes import RulesChange, apply_rules_change
from turnlog.services.redaction.rules import load_rules
from turnlog.services.turn_store.agent_index import load_latest_agent_rows
from turnlog.services.turn_store.reader import StoredTurn, load_chunks, load_turns
from turnlog.services.turn_store.records import Agent
from turnlog.storage.store import unpack

_MAX_TURNS = 50
_MAX_TOTAL_BYTES = 4 << 20
_MAX_LISTED_VALUES = 20
_MAX_VALUE_LENGTH = 120


class AffectedValue(Struct):
    """A value, the number of turns that contain it, and the latest such turn."""

    text: str
    turn_count: int
    agent_id: str
    conversation_id: str
    turn_id: str


class RulesPreview(Struct):
    """Each list has at most 20 values, and its count is the total."""

    turns_checked: int
    removed_count: int
    removed: list[AffectedValue]
    revealed_count: int
    revealed: list[AffectedValue]  # redacted now, but not after the change


def preview_rules_change(context: Context, change: RulesChange) -> RulesPreview:
    rules = load_rules(context)
    scrubbers = scrubber_for(rules), scrubber_for(apply_rules_change(rules, change))
    removed: dict[str, AffectedValue] = {}
    revealed: dict[str, AffectedValue] = {}
    turns = _load_latest_turns(context)
    load_chunks(context, [(turn, turn.load_batches()) for turn, _ in turns])
    for turn, agent_id in turns:
        assert turn.manifest.row_location
        spans, location = (
            turn.get_delta_spans(),
            (agent_id, turn.manifest.row_location.conversation_id),
        )
        before, after = (set(find_span_secrets(scrubber, spans) or ()) for scrubber in scrubbers)
        for affected, values in ((removed, after - before), (revealed, before - after)):
            for value in sorted(values):
                initial = AffectedValue(
                    value[:_MAX_VALUE_LENGTH], 0, *location, turn.trace_id.hex()
                )
                affected.setdefault(value, initial).turn_count += 1
    return RulesPreview(
        len(turns),
        len(removed),
        list(islice(removed.values(), _MAX_LISTED_VALUES)),
        len(revealed),
        list(islice(revealed.values(), _MAX_LISTED_VALUES)),
    )


def _load_latest_turns(context: Context) -> list[tuple[StoredTurn, str]]:
    """Return the latest turns with their agent ids, skipping any that exceed the byte limit."""

    def iter_agent_rows(agent_id: str) -> Iterator[tuple[str, str]]:
        return (
            (sort_key, agent_id)
            for sort_key, _ in load_latest_agent_rows(context, agent_id, _MAX_TURNS)
        )

    agents = context.store.iter_range(storage_keys.get_agents_range(context.tenant))
    rows = chain.from_iterable(iter_agent_rows(unpack(data, Agent).id) for _, data in agents)
    agent_ids_by_trace = {
        storage_keys.parse_trace_id(sort_key): agent_id
        for sort_key, agent_id in nlargest(_MAX_TURNS, rows)
    }
    turns, remaining_bytes = [], _MAX_TOTAL_BYTES
    for turn in load_turns(context, list(agent_ids_by_trace)):
        if turn.manifest.row_location and turn.get_size_bytes() <= remaining_bytes:
            remaining_bytes -= turn.get_size_bytes()
            turns.append((turn, agent_ids_by_trace[turn.trace_id]))
    return turns
