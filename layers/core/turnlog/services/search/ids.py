"""Resolves a conversation, turn or user id across a tenant's agents."""

from collections.abc import Iterator
from heapq import nlargest
from itertools import batched
from math import inf
from typing import Literal

from msgspec import Struct

from turnlog import ids
from turnlog.services.analytics.engine import IndexQueryError
from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.id_hashes import ID_COLUMNS, may_contain_id
from turnlog.services.analytics.manifest import DayManifest, Segment
from turnlog.services.analytics.segments import create_query, fetch_verified_paths, parse_write_time
from turnlog.services.analytics.turn_query import (
    TurnSelection,
    build_live_condition,
    query_with_repair,
)
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store.conversation_ids import find_moved_conversation_id
from turnlog.services.turn_store.records import Agent, Conversation
from turnlog.storage.store import unpack

# Senders with sequential turn ids repeat the same id in every conversation.
_MAX_TURNS_PER_AGENT = 20
_FILES_PER_QUERY = 250  # DuckDB keeps the footers of a query's files in memory
_SAMPLED_AGENT_COUNT = 10


class IdMatch(Struct, frozen=True, omit_defaults=True):
    kind: Literal["conversation", "turn", "user"]
    agent_id: str
    conversation_id: str | None = None
    turn_id: str | None = None
    user_id: str | None = None


class IdMatches(Struct):
    """Conversations come first, then turns, then users."""

    matches: list[IdMatch]
    pending: int


def find_id(context: Context, identifier: str) -> IdMatches:
    identifier = identifier.strip()
    if not identifier or ids.is_too_long(identifier):
        return IdMatches([], 0)
    entries = context.store.iter_range(storage_keys.get_agents_range(context.tenant))
    agent_ids = [unpack(data, Agent).id for _, data in entries]

    def run(
        days: list[DayManifest], feed_count: int | None, job_count: int
    ) -> tuple[list[IdMatch], int]:
        if feed_count is None:
            feed_count = _estimate_unindexed(context, agent_ids, days)
        return _find_in_index(context, days, identifier), feed_count + job_count

    matches, pending = query_with_repair(context, agent_ids, run)
    indexed = {(match.kind, match.conversation_id) for match in matches}
    matches += [
        m for m in _find_in_table(context, identifier) if (m.kind, m.conversation_id) not in indexed
    ]
    return IdMatches(sorted(matches, key=lambda match: (match.kind, match.agent_id)), pending)


def _find_in_table(context: Context, identifier: str) -> Iterator[IdMatch]:
    """Yield the matches for `identifier` in the table, which includes turns not yet indexed."""

    def get_conversation(conversation_id: str | None) -> Conversation | None:
        key = storage_keys.get_conversation_key(context.tenant, conversation_id or "")
        conversation = context.store.get(key, Conversation) if conversation_id else None
        return conversation if conversation and conversation.exists else None

    if conversation := get_conversation(identifier):
        yield IdMatch("conversation", conversation.agent_id, conversation.id)
    if conversation := get_conversation(find_moved_conversation_id(context, identifier)):
        yield IdMatch("turn", conversation.agent_id, conversation.id, identifier.lower())


def _find_in_index(context: Context, days: list[DayManifest], identifier: str) -> list[IdMatch]:
    """Return the matches for `identifier` in the index segments of `days`.

    All agents are queried together, because each query has milliseconds of overhead.
    """
    segments = [(day, segment) for day in days for segment in day.segments]
    if not all(segment.is_readable for _, segment in segments):
        raise IndexQueryError("An older version wrote the index.")
    segments = [pair for pair in segments if may_contain_id(pair[1].id_hashes, identifier)]
    names = _find_segment_names(context, segments, identifier)
    if not (segments := [(day, segment) for day, segment in segments if segment.name in names]):
        return []
    query = create_query(context)
    value = query.bind(identifier)
    owners = query.bind_list(
        ({"segment": segment.name, "agent_id": day.agent_id} for day, segment in segments),
        "STRUCT(segment VARCHAR, agent_id VARCHAR)",
    )
    matches = []
    for agent_id, is_user, turns in query.run(f"""
        SELECT agent_id, bool_or(user_id = {value}),
            max_by((conversation_id, id), start_ns, {_MAX_TURNS_PER_AGENT})
                FILTER ({value} IN (id, trace_id))
        FROM (
            SELECT *, parse_filename(filename, true) AS segment
            FROM {query.read_parquet(fetch_verified_paths(context, segments, "turns"))}
            WHERE {value} IN ({", ".join(ID_COLUMNS)})
        ) JOIN (SELECT unnest({owners}, recursive := true)) USING (segment)
        WHERE {build_live_condition(context, query, segments, context.store.now())}
        GROUP BY agent_id"""):
        matches += [IdMatch("turn", agent_id, *turn) for turn in turns or ()]
        if is_user:
            matches.append(IdMatch("user", agent_id, user_id=identifier))
    return matches


def _find_segment_names(
    context: Context, segments: list[tuple[DayManifest, Segment]], identifier: str
) -> set[str]:
    """Return the names of the `segments` with a row, live or not, that contains `identifier`."""
    names = set[str]()
    for batch in batched(segments, _FILES_PER_QUERY, strict=False):
        query = create_query(context)
        rows = query.run(f"""
            SELECT DISTINCT parse_filename(filename, true)
            FROM {query.read_parquet(fetch_verified_paths(context, batch, "turns"))}
            WHERE {query.bind(identifier)} IN ({", ".join(ID_COLUMNS)})""")
        names.update(name for (name,) in rows)
    return names


def _estimate_unindexed(context: Context, agent_ids: list[str], days: list[DayManifest]) -> int:
    """Estimate the number of unindexed turns from a sample of `agent_ids`.

    Each agent requires many reads, so only the most recently indexed and never indexed agents are
    sampled.
    """
    days_by_agent: dict[str, list[DayManifest]] = {agent_id: [] for agent_id in agent_ids}
    for day in days:
        days_by_agent[day.agent_id].append(day)

    def get_indexed_at(agent_id: str) -> float:
        names = (segment.name for day in days_by_agent[agent_id] for segment in day.segments)
        return max(map(parse_write_time, names), default=inf)

    return sum(
        TurnSelection(
            context, agent_id, days_by_agent[agent_id], Filters()
        ).estimate_pending_count()
        for agent_id in nlargest(_SAMPLED_AGENT_COUNT, agent_ids, key=get_indexed_at)
    )
