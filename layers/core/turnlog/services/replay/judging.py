"""Computes a case's result from its turn, and recomputes it when late spans arrive."""

from contextlib import suppress

import msgspec

from turnlog.errors import NotFound
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.grading.records import Target
from turnlog.services.replay.real_actions import save_tool_records
from turnlog.services.replay.records import (
    CaseProgress,
    CaseRecord,
    CaseStatus,
    Replay,
    derive_fork_id,
    put_replay,
)
from turnlog.services.replay.scoring import add_scores
from turnlog.services.replay.turn_reader import AnalyzedTurn, TurnReader
from turnlog.services.turn_store.records import TurnManifest
from turnlog.storage.store import Transaction
from turnlog.traces.replay.checks import Checks, build_checks, evaluate_checks
from turnlog.traces.replay.outcomes import (
    Observation,
    has_lost_sources,
    list_changed_aspects,
    truncate_outcome,
    truncate_text,
)
from turnlog.traces.replay.quiet_period import LATE_STEP_SECONDS

_SCRUBBED_NOTE = (
    "Its text was scrubbed: the agent is sent [redacted] where the original had a secret."
)


def get_run_error(after: AnalyzedTurn) -> str | None:
    """Return the error in `after` that fails its case regardless of the checks, or None."""
    if after.turn.status == "failed":
        return f"The turn failed: {after.turn.error or 'it gave no reason'}"
    if after.turn.status != "succeeded":
        return f"The turn has not ended: its status is {after.turn.status}."
    if after.handler and after.handler.failed:
        return "The webhook's handler raised an exception. The agent's log has its type."
    if after.handler and not after.handler.end_ns:
        return "The webhook's handler has not returned."
    return None


def fill_result(
    record: CaseRecord, checks: Checks, before: Observation, after: AnalyzedTurn | None
) -> None:
    """Set the fields of `record` that depend on the new turn, `after`."""
    record.notes = [_SCRUBBED_NOTE] if record.scrubbed else []
    if after is None:
        return
    outcome = after.observed.outcome
    record.after, record.changed = (
        truncate_outcome(outcome),
        list_changed_aspects(before, after.observed),
    )
    record.checks = evaluate_checks(checks, before.outcome, outcome)
    if rejected_tools := [tool.name for tool in outcome.tools or () if tool.refused]:
        record.notes.append(
            f"The call to {', '.join(rejected_tools)} was refused, and did not run."
        )
    if recorded_tools := [tool.name for tool in outcome.tools or () if tool.from_recording]:
        record.notes.append(
            f"{', '.join(recorded_tools)} gave the original's result, and did not run."
        )
    if outcome.missing_step_count:
        record.notes.append("Some of its steps never arrived.")
    if has_lost_sources(before.outcome, outcome):
        record.notes.append("The answer lost its sources.")


def get_case_status(record: CaseRecord) -> CaseStatus:
    if record.error or not all(result.passed for result in record.checks):
        return "failed"
    return "passed" if record.checks else "unchecked"


def run_recheck(context: Context, trace_hex: str, attempts: int) -> None:
    recheck_case(context, bytes.fromhex(trace_hex))


def recheck_case(context: Context, trace_id: bytes) -> None:
    """Recompute the result of the case with `trace_id` if its turn has new spans."""
    store, tenant = context.store, context.tenant
    head_key = storage_keys.get_manifest_key(tenant, trace_id)
    head = store.get(head_key, TurnManifest)
    if not head or not (link := head.what_if.replay_case) or link.span_count == head.span_count:
        return
    if replay := store.get(storage_keys.get_replay_key(tenant, link.replay_id), Replay):
        with suppress(NotFound):
            reader = TurnReader(context, replay.agent_id)
            target = Target(derive_fork_id(replay.id, link.index), trace_id.hex())
            after = reader.read(target.conversation_id, target.trace_id)
            record = store.get(storage_keys.get_replay_case_key(tenant, trace_id), CaseRecord)
            checks = _get_checks(record) if record else {}
            add_scores(context, replay.agent_id, target, checks, after.observed.outcome)
            save_tool_records(context, replay, after.turn)
            store.transact(lambda txn: _update_result(context, txn, trace_id, after))


def _update_result(
    context: Context, txn: Transaction, trace_id: bytes, after: AnalyzedTurn
) -> None:
    tenant = context.tenant
    head_key = storage_keys.get_manifest_key(tenant, trace_id)
    head = txn.get(head_key, TurnManifest)
    if not head or not (link := head.what_if.replay_case) or link.span_count >= after.span_count:
        return
    record_key = storage_keys.get_replay_case_key(tenant, trace_id)
    progress_key = storage_keys.get_replay_progress_key(tenant, link.replay_id, link.index)
    record, progress = txn.get(record_key, CaseRecord), txn.get(progress_key, CaseProgress)
    replay = txn.get(storage_keys.get_replay_key(tenant, link.replay_id), Replay)
    if not (record and record.before and progress and replay):
        return

    _reevaluate_checks(record, Observation(record.before, *record.before_hashes), after)
    old_status, progress.status = progress.status, get_case_status(record)
    if progress.settles_at:
        progress.settles_at = min(txn.now + LATE_STEP_SECONDS, progress.deadline)
    if counts := replay.counts:
        setattr(counts, old_status, getattr(counts, old_status) - 1)
        setattr(counts, progress.status, getattr(counts, progress.status) + 1)
    link.span_count = after.span_count
    txn.put(head_key, head, head.expires_at)
    txn.put(record_key, record, link.expires_at)
    txn.put(progress_key, progress, replay.expires_at)
    put_replay(context, txn, replay)  # conflicts with a concurrent write of the final counts


def _get_checks(record: CaseRecord) -> Checks:
    return build_checks((result.check, result.value) for result in record.checks)


def _reevaluate_checks(record: CaseRecord, before: Observation, after: AnalyzedTurn) -> None:
    previous = record.checks
    fill_result(record, _get_checks(record), before, after)
    record.error = truncate_text(get_run_error(after))
    # `record.before` is abridged, so it is compared with the abridged new outcome.
    for result, old_result in zip(record.checks, previous, strict=True):
        result.passed_before = old_result.passed_before
    record.changed = list_changed_aspects(
        before, msgspec.structs.replace(after.observed, outcome=record.after)
    )
