"""The API views of a replay."""

from typing import Any

import msgspec
from msgspec import Struct

from turnlog.guardrails import Scrubber
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.pagination import PageRequest, create_sort_key_codec
from turnlog.services.redaction.rules import load_scrubber
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.redaction.turns import scrub_id
from turnlog.services.replay.real_actions import describe_real_actions
from turnlog.services.replay.records import (
    ACTIVE_STATUSES,
    EVALUATED_STATUSES,
    CaseProgress,
    CaseRecord,
    CaseStatus,
    Counts,
    Replay,
    ReplayStatus,
    count_statuses,
    derive_fork_id,
    derive_trace_id,
    find_replay,
    load_progress,
)
from turnlog.services.turn_store.records import Conversation
from turnlog.storage.store import unpack
from turnlog.storage.table import MAX_SORT_KEY
from turnlog.traces.json_values import format_iso_time
from turnlog.traces.replay.checks import Checks, Result
from turnlog.traces.replay.outcomes import Aspect, Outcome
from turnlog.traces.replay.summary import EvaluatedCase, Line, summarise_replay

_RESULT_EXPIRED_NOTE = "Its turn has expired or was deleted, and its result with it."


class CaseView(Struct):
    """`conversation_id` and `turn_id` are those of the new turn, in its fork."""

    index: int
    status: CaseStatus
    passed: bool | None  # None if the case is not yet evaluated or has no checks
    conversation_id: str | None = None
    turn_id: str | None = None
    name: str | None = None
    input: str | None = None
    before: Outcome | None = None
    after: Outcome | None = None
    changed: list[Aspect] = []
    checks: list[Result] = []
    error: str | None = None
    scrubbed: bool = False
    notes: list[str] = []


class ReplaySummary(Struct, kw_only=True):
    id: str
    status: ReplayStatus
    agent_id: str
    created_at: str
    created_by: str
    ended_at: str | None
    filter: dict[str, Any] | None
    checks: Checks  # applied to every case
    propose_checks: bool
    concurrency: int
    timeout_seconds: float
    unattended: bool
    allow_unguarded_tools: bool
    total: int
    counts: Counts


class ReplayView(ReplaySummary, kw_only=True):
    summary: list[Line]  # summarizes `cases` only
    cases: list[CaseView]


class ReplayPage(Struct):
    replays: list[ReplaySummary]
    next_cursor: str | None


def build_summary(context: Context, replay: Replay, counts: Counts | None = None) -> ReplaySummary:
    return ReplaySummary(
        id=replay.id,
        status=replay.status,
        agent_id=replay.agent_id,
        created_at=format_iso_time(replay.created_ns),
        created_by=replay.created_by,
        ended_at=format_iso_time(replay.ended_ns) if replay.ended_ns else None,
        filter=replay.filter,
        checks=replay.checks,
        propose_checks=replay.target is not None,
        total=replay.total,
        counts=counts or replay.counts or count_statuses(load_progress(context, replay)),
        **msgspec.structs.asdict(replay.options),
    )


def list_replays(context: Context, agent_id: str, page: PageRequest) -> ReplayPage:
    cursors = create_sort_key_codec("replays", agent_id)
    index = storage_keys.get_replays_index(context.tenant, agent_id)
    entries = context.store.iter_index(
        index, page.limit + 1, before=cursors.decode(page) or MAX_SORT_KEY
    )
    replays, cursor = cursors.paginate(
        page, ((sort_key, unpack(data, Replay)) for sort_key, data in entries)
    )
    return ReplayPage([build_summary(context, replay) for replay in replays], cursor)


def get_replay(context: Context, replay_id: str, start: int, *, scrub: bool) -> ReplayView:
    replay, store, tenant = find_replay(context, replay_id), context.store, context.tenant
    progress_records = load_progress(context, replay)
    ended = [
        n
        for n in range(start, len(progress_records))
        if progress_records[n].status in EVALUATED_STATUSES
    ]
    keys = {
        n: storage_keys.get_replay_case_key(tenant, derive_trace_id(replay_id, n)) for n in ended
    }
    records = store.get_many(list(keys.values()), CaseRecord)
    fork_keys = {
        n: storage_keys.get_conversation_key(tenant, derive_fork_id(replay_id, n)) for n in ended
    }
    # A deletion applies to the original turn immediately, but its sweep job may not have deleted
    # the fork yet.
    forks = store.get_many(list(fork_keys.values()), Conversation)
    sources = {
        storage_keys.get_conversation_key(tenant, n) for f in forks.values() for n, _ in f.inherited
    }
    live_ids = {
        conversation.id
        for conversation in store.get_many(list(sources), Conversation).values()
        if conversation.exists
    }

    tenant_scrubber = load_scrubber(context) if scrub else None

    def build_view(case_index: int) -> CaseView:
        record, fork = None, forks.get(fork_keys[case_index]) if case_index in keys else None
        if fork and fork.exists and all(name in live_ids for name, _ in fork.inherited[-1:]):
            record = records.get(keys[case_index])
        case = _build_case_view(replay_id, case_index, progress_records[case_index], record)
        if tenant_scrubber:
            _scrub_case(
                case, load_conversation_scrubber(context, fork) if fork else tenant_scrubber
            )
        return case

    cases = store.table.map_reads(build_view, range(start, len(progress_records)))
    judged = [
        EvaluatedCase(c.before, c.after, c.checks)
        for c in cases
        if c.before and c.after and not c.error
    ]
    summary = summarise_replay(judged, sum(bool(case.error) for case in cases))
    outcomes = [case.after for case in cases if case.after]
    summary[:0] = describe_real_actions(context, replay, outcomes)
    summary_fields = msgspec.structs.asdict(
        build_summary(context, replay, count_statuses(progress_records))
    )
    if scrub:
        # These fields may contain a secret that only its conversation's scrubber detects.
        summary_fields |= {"filter": replay.filter and {}, "checks": {}}
    return ReplayView(**summary_fields, summary=summary, cases=cases)


def _build_case_view(
    replay_id: str, case_index: int, progress: CaseProgress, record: CaseRecord | None
) -> CaseView:
    status = progress.status
    passed = status == "passed" if status in ("passed", "failed", "error") else None
    case = CaseView(case_index, status, passed, error=progress.error)
    if record or (progress.deadline and status in ACTIVE_STATUSES):
        case.conversation_id = derive_fork_id(replay_id, case_index)
        if not record or record.after:
            case.turn_id = derive_trace_id(replay_id, case_index).hex()
    if record:
        case.input = record.question
        for field in ("name", "before", "after", "changed", "checks", "error", "scrubbed", "notes"):
            setattr(case, field, getattr(record, field))
    elif status in EVALUATED_STATUSES:
        case.notes = [_RESULT_EXPIRED_NOTE]
    return case


def _scrub_case(case: CaseView, scrubber: Scrubber) -> None:
    scrub = scrubber.scrub
    case.name, case.input, case.error = scrub(case.name), scrub(case.input), scrub(case.error)
    case.notes = [scrub(note) for note in case.notes]
    for result in case.checks:
        result.value, result.detail = scrub(result.value), scrub(result.detail)
    for outcome in filter(None, (case.before, case.after)):
        outcome.answer, outcome.error = scrub(outcome.answer), scrub(outcome.error)
        outcome.conversation_id = outcome.conversation_id and scrub_id(
            outcome.conversation_id, scrubber
        )
        for document in outcome.documents or ():
            document.name, document.id = scrub(document.name), scrub(document.id)
        for finding in outcome.findings or ():
            finding.message = scrub(finding.message)
