"""Starts and cancels replays."""

import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from turnlog.errors import InvalidInputError, NotFound
from turnlog.services.approvals import requests
from turnlog.services.common import audit_log, jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.common.key_records import describe_caller
from turnlog.services.forks.unguarded_tools import require_consent
from turnlog.services.forks.webhook import require_webhook
from turnlog.services.redaction.rules import load_rules, load_scrubber
from turnlog.services.replay.auto_reject import REPLAY_ENDED_REASON
from turnlog.services.replay.estimates import get_called_tool_names
from turnlog.services.replay.records import (
    ACTIVE_STATUSES,
    CaseProgress,
    CaseRecord,
    Replay,
    ReplayOptions,
    derive_trace_id,
    load_progress,
    put_replay,
)
from turnlog.services.replay.scoring import require_evaluators
from turnlog.storage.store import Transaction, pack
from turnlog.traces.replay.cases import read_case
from turnlog.traces.replay.checks import Checks
from turnlog.traces.replay.proposals import FixTarget


def start_turn_replay(
    context: Context,
    agent_id: str,
    turns: Sequence[tuple[str, str]],
    options: ReplayOptions,
    raw_filter: dict[str, Any],
    target: FixTarget | None,
    checks: Checks,
) -> Replay:
    """Start a replay of `turns`, each a (conversation id, trace id) pair."""
    if not turns:
        raise InvalidInputError("filter: it matches no turn that has a user message.")
    replay = _create_replay(context, agent_id, len(turns), options, checks)
    replay.filter, replay.target = raw_filter, target
    return _store_and_start(context, replay, [CaseProgress(original=turn) for turn in turns], {})


def start_case_replay(
    context: Context, agent_id: str, cases: Sequence[Any], options: ReplayOptions, checks: Checks
) -> Replay:
    """Start a replay of `cases`. A malformed case has the status `error`; the other cases run."""
    replay = _create_replay(
        context, agent_id, len(cases), options, checks, get_called_tool_names(cases)
    )
    scrubber = load_scrubber(context) if load_rules(context).mask_at_ingest else None
    progress_records, records = [], {}
    for case_index, case in enumerate(cases):
        try:
            read_case(case)
        except InvalidInputError as error:
            progress_records.append(CaseProgress("error", error=str(error)))
        else:
            progress_records.append(CaseProgress())
            # Checks are not scrubbed, because a redacted check would have an arbitrary result.
            stored_case = (
                scrubber.scrub(case) | {"checks": case.get("checks")} if scrubber else case
            )
            records[case_index] = CaseRecord(msgspec.json.encode(stored_case))
    return _store_and_start(context, replay, progress_records, records)


def _create_replay(
    context: Context,
    agent_id: str,
    total: int,
    options: ReplayOptions,
    checks: Checks,
    case_tools: Iterable[str] = (),
) -> Replay:
    require_webhook(context, agent_id)
    require_evaluators(context, agent_id, checks)
    if not options.allow_unguarded_tools:
        require_consent(context, agent_id, case_tools)
    return Replay(
        f"replay_{secrets.token_hex(8)}",
        agent_id,
        int(context.store.now() * 1e9),
        describe_caller(context),
        context.get_retention_expiry(),
        total,
        options,
        None,
        checks=checks,
    )


def _store_and_start(
    context: Context,
    replay: Replay,
    progress_records: list[CaseProgress],
    records: dict[int, CaseRecord],
) -> Replay:
    tenant = context.tenant

    def write(txn: Transaction) -> None:
        for case_index, progress in enumerate(progress_records):
            key = storage_keys.get_replay_progress_key(tenant, replay.id, case_index)
            txn.put_immutable(key, pack(progress), replay.expires_at)
        for case_index, record in records.items():
            key = storage_keys.get_replay_case_key(tenant, derive_trace_id(replay.id, case_index))
            txn.put_immutable(key, pack(record), replay.expires_at)
        put_replay(context, txn, replay)
        details = {"agent_id": replay.agent_id, "cases": str(replay.total)}
        audit_log.record_action(context, txn, "replay.start", replay.id, **details)
        jobs.start(context, txn, Job(tenant, "replay", replay.id))

    context.store.transact(write)
    return replay


def cancel_replay(context: Context, replay_id: str) -> Replay:
    """Cancel the pending cases of `replay_id`.

    Running cases continue, because turnlog cannot interrupt the agent.
    """

    def write(txn: Transaction) -> Replay:
        replay = txn.get(storage_keys.get_replay_key(context.tenant, replay_id), Replay)
        if replay is None:
            raise NotFound("No such replay.")
        if replay.status == "running":
            replay.status, replay.ended_ns = "cancelled", int(txn.now * 1e9)
            put_replay(context, txn, replay)
            audit_log.record_action(context, txn, "replay.cancel", replay_id)
        return replay

    replay = context.store.transact(write)
    for case_index, progress in enumerate(load_progress(context, replay)):
        if progress.status in ACTIVE_STATUSES:
            with suppress(NotFound):
                requests.reject_pending(
                    context, derive_trace_id(replay_id, case_index), REPLAY_ENDED_REASON
                )
    return replay
