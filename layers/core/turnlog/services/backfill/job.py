"""Recomputes data derived from spans, after an upgrade or a change of guardrails.

Until the job finishes, reads are correct but slow. Progress is checkpointed, so the job resumes
after a crash.
"""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import batched, islice
from typing import Literal

from msgspec import Struct

from turnlog.batching import batch_by_size
from turnlog.services.backfill.push_migration import migrate_push_claims
from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.ingest.spans import IngestPolicy, store_session
from turnlog.services.redaction import secret_index
from turnlog.services.redaction.turn_scans import hash_rules
from turnlog.services.turn_store import sessions
from turnlog.services.turn_store.agent_index import get_shard_ranges, walk_conversations
from turnlog.services.turn_store.conversation_writer import MAX_UNINDEXED_TURNS, put_conversation
from turnlog.services.turn_store.reader import load_turns
from turnlog.services.turn_store.records import Agent, Conversation
from turnlog.services.turn_store.writer import MAX_WRITES_PER_TURN, TurnWriter
from turnlog.storage.store import Transaction, unpack
from turnlog.traces.analysis.span_summary import RULES_VERSION
from turnlog.traces.json_values import format_iso_time

_RUN_TIMEOUT_SECONDS = 20
_CONVERSATIONS_PER_CHECKPOINT = 50
_MAX_TURNS_PER_COMMIT = 20
_MAX_BYTES_PER_COMMIT = 2 << 20  # on SQLite, ingest waits for the commit

_logger = logging.getLogger(__name__)


class Backfill(Struct):
    """`conversations_total` is counted when a pass starts, so `conversations_done` may exceed
    it.
    """

    status: Literal["running", "done"] = "done"
    conversations_done: int = 0
    conversations_total: int = 0
    turns_rewritten: int = 0
    started_at: str | None = None
    finished_at: str | None = None


class _BackfillState(Struct):
    shown: Backfill
    target: tuple[int, str]  # `RULES_VERSION` and the guardrails' fingerprint
    agent: str = ""  # sort keys of the current agent and its last finished conversation
    after: str = ""
    found_stale: bool = False  # whether the current pass found a stale conversation


def get_backfill(context: Context) -> Backfill:
    progress = context.store.get(storage_keys.get_backfill_key(context.tenant), _BackfillState)
    return progress.shown if progress else Backfill()


def count_remaining_conversations(context: Context) -> int:
    """Estimate the number of conversations pending upgrade, whose turns are not yet indexed."""
    if not jobs.is_backfill_pending(context):
        return 0
    progress = context.store.get(storage_keys.get_backfill_key(context.tenant), _BackfillState)
    if progress and progress.target[0] == RULES_VERSION and not progress.found_stale:
        return 0  # only the guardrails have changed
    return (
        max(1, progress.shown.conversations_total - progress.shown.conversations_done)
        if progress
        else 1
    )


def run_backfill(context: Context, subject: str, attempts: int) -> float | None:
    store, key = context.store, storage_keys.get_backfill_key(context.tenant)
    deadline = store.now() + _RUN_TIMEOUT_SECONDS
    target = (RULES_VERSION, hash_rules(context))
    progress = store.get(key, _BackfillState)
    if progress is None or progress.target != target:
        progress = _BackfillState(
            Backfill("running", started_at=_format_current_time(context)), target
        )
        _begin_pass(context, progress)
        store.transact(lambda txn: txn.put(key, progress, None))
    report = progress.shown
    while report.status == "running" and store.now() < deadline:
        _process_next_batch(context, progress, deadline)
        store.transact(lambda txn: txn.put(key, progress, None))
    _logger.info(
        "Backfill %s: %d of %d conversations",
        *(report.status, report.conversations_done, report.conversations_total),
    )
    return store.now() if report.status == "running" else None


def _begin_pass(context: Context, progress: _BackfillState) -> None:
    store = context.store
    progress.agent, progress.after, progress.found_stale = "", "", False
    progress.shown.conversations_done = 0
    progress.shown.conversations_total = sum(
        store.count(shard)
        for _, agent_id in _iter_agents(context)
        for shard in get_shard_ranges(context, agent_id)
    )


def _iter_agents(context: Context) -> Iterator[tuple[str, str]]:
    for sort_key, data in context.store.iter_range(storage_keys.get_agents_range(context.tenant)):
        yield sort_key, unpack(data, Agent).id


def _process_next_batch(context: Context, progress: _BackfillState, deadline: float) -> None:
    report = progress.shown
    batch = list(
        islice(_iter_remaining_conversations(context, progress), _CONVERSATIONS_PER_CHECKPOINT)
    )
    for agent_key, sort_key, conversation in batch:
        if conversation.rules != RULES_VERSION:
            progress.found_stale = True
            if not _rewrite_conversation(context, conversation.id, report, deadline):
                return
        needs_index = conversation.turns_ever >= MAX_UNINDEXED_TURNS or conversation.has_long_turn
        if needs_index and not secret_index.is_indexed(context, conversation):
            job = Job(context.tenant, "index_secrets", conversation.id)
            context.store.transact(partial(jobs.start, context, job=job))
        progress.agent, progress.after = agent_key, sort_key
        report.conversations_done += 1
    if batch:
        return
    if progress.found_stale:
        # A conversation can move behind the cursor, so repeat until a pass finds none stale.
        _begin_pass(context, progress)
    else:
        report.status, report.finished_at = "done", _format_current_time(context)


def _iter_remaining_conversations(
    context: Context, progress: _BackfillState
) -> Iterator[tuple[str, str, Conversation]]:
    for agent_key, agent_id in _iter_agents(context):
        if agent_key >= progress.agent:
            after = progress.after if agent_key == progress.agent else ""
            entries = walk_conversations(
                context, agent_id, _CONVERSATIONS_PER_CHECKPOINT, after=after, descending=False
            )
            for sort_key, conversation in entries:
                yield agent_key, sort_key, conversation


def _rewrite_conversation(
    context: Context, conversation_id: str, report: Backfill, deadline: float
) -> bool:
    """Rewrite the stale turns of `conversation_id`, and return whether all were rewritten.

    Stop at `deadline`; the next run skips the turns that are already rewritten.
    """
    store, tenant = context.store, context.tenant
    batch_size = min(_MAX_TURNS_PER_COMMIT, store.table.commit_limit // MAX_WRITES_PER_TURN)
    for key_range in (
        storage_keys.get_unlisted_range(tenant, conversation_id),
        storage_keys.get_rows_range(tenant, conversation_id),
    ):
        trace_ids = (
            storage_keys.parse_trace_id(sort_key) for sort_key, _ in store.iter_range(key_range)
        )
        for batch in batched(trace_ids, batch_size, strict=False):
            turns = load_turns(context, batch)
            migrate_push_claims(context, turns)
            stale = [t for t in turns if t.manifest.rules_version != RULES_VERSION]
            for group in batch_by_size(
                stale, lambda turn: turn.get_size_bytes(), _MAX_BYTES_PER_COMMIT
            ):
                for turn in group:
                    # An older `RULES_VERSION` stored a session as one turn.
                    if not turn.manifest.session.index and sessions.is_session(turn, ()):
                        store_session(IngestPolicy(context), turn.trace_id, ())
                store.transact(partial(_recompute_rows, context, [turn.trace_id for turn in group]))
                report.turns_rewritten += len(group)
                if store.now() > deadline:
                    return False

    def mark_current(txn: Transaction) -> None:
        if stored := txn.get(
            storage_keys.get_conversation_key(tenant, conversation_id), Conversation
        ):
            stored.rules = RULES_VERSION
            put_conversation(txn, tenant, stored, changed=False)

    store.transact(mark_current)
    return True


def _recompute_rows(context: Context, trace_ids: list[bytes], txn: Transaction) -> None:
    writer = TurnWriter(context, txn)
    writer.prefetch(trace_ids)
    for turn in map(writer.open_turn, trace_ids):
        if turn.manifest.rules_version != RULES_VERSION and not turn.manifest.is_deleted:
            writer.recompute_row(turn)
    writer.flush()


def _format_current_time(context: Context) -> str:
    return format_iso_time(int(context.store.now() * 1e9))
