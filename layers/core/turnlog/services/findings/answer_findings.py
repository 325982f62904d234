"""Caches the findings about answers, which are computed from a turn's payloads.

The indexer stores the findings, with a log of the turn versions that it has checked. A reader
checks only the turns that are not yet in the log, and writes nothing.
"""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import batched, islice

from msgspec import Struct

from turnlog import ids
from turnlog.errors import Unavailable
from turnlog.guardrails import Scrubber
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.error_logging import log_unexpected_error
from turnlog.services.findings.sources import load_attribution
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.details import get_sort_key
from turnlog.services.turn_store.reader import StoredTurn, iter_loaded_turns, load_turns
from turnlog.services.turn_store.records import Conversation, StoredRow
from turnlog.storage.store import Transaction, pack, unpack
from turnlog.storage.table import Key
from turnlog.traces.findings.rules import Finding
from turnlog.traces.models import Row
from turnlog.traces.sources.attribution import SourceAttribution
from turnlog.traces.sources.checks import AnswerFinding, collect_answer_findings

_MAX_CHECKS_PER_READ = 50
_MAX_LISTED_TURNS = 200
_MAX_UNCACHED_TURNS = 3  # checking this many on read is cheaper than storing their findings
_MAX_UNCACHED_METERED_TURNS = (
    8  # higher where writes are billed: most conversations are never opened
)
_MAX_ITEMS_PER_COMMIT = 90
_MAX_TURNS_PER_LOG = 25_000  # fits the item size limit
_WITHHELD_MESSAGE = "Open the turn to see the value."


class CheckedTurn(Struct, gc=False):
    conversation_id: str
    sort_key: str
    turn_id: str
    idle_since: float  # as in its stored row
    expires_at: int
    findings: list[AnswerFinding]
    should_store_if_metered: bool


class _CheckLog(Struct, array_like=True):
    """The checked turns of one conversation that started in about the same hour."""

    versions: dict[int, int] = {}  # by a hash of the turn's id
    flagged_hashes: set[int] = set()
    expires_at: int = 0


class _TurnFindings(Struct, array_like=True, gc=False):
    turn_id: str
    findings: list[AnswerFinding]


def _compute_version(idle_since: float) -> int:
    return int(idle_since * 1000) & 0xFFFFFFFF


def check_answer(attribution: SourceAttribution) -> tuple[list[AnswerFinding], list[int]]:
    """Return the findings of `attribution`, and the indexes of the hits that the answer used."""
    try:
        return collect_answer_findings(attribution), attribution.followed_hits
    except Unavailable:
        raise
    except Exception as error:
        log_unexpected_error(error)  # must not block indexing this turn or checking other turns
        return [], []


def build_checked_turn(
    conversation: Conversation, turn: StoredTurn, turn_id: str, findings: list[AnswerFinding]
) -> CheckedTurn | None:
    if conversation.turns_ever <= _MAX_UNCACHED_TURNS and not turn.is_long:
        return None
    idle_since, expiry = turn.manifest.idle_since, turn.manifest.expires_at
    should_store_if_metered = conversation.turns_ever > _MAX_UNCACHED_METERED_TURNS or turn.is_long
    return CheckedTurn(
        conversation.id,
        get_sort_key(turn),
        turn_id,
        idle_since,
        expiry,
        findings,
        should_store_if_metered,
    )


def store_findings(context: Context, checked: Sequence[CheckedTurn]) -> None:
    tenant, store = context.tenant, context.store
    turns_by_log_key: defaultdict[Key, list[CheckedTurn]] = defaultdict(list)
    is_free = not context.deployment.is_metered
    for turn in (turn for turn in checked if is_free or turn.should_store_if_metered):
        turns_by_log_key[
            storage_keys.get_checked_turns_key(tenant, turn.conversation_id, turn.sort_key)
        ].append(turn)
    check_logs = store.get_many(list(turns_by_log_key), _CheckLog)
    # Write the findings before the log entry that marks the turn as checked.
    changed = [
        turn
        for key, turns in turns_by_log_key.items()
        for turn in turns
        if turn.findings
        or (key in check_logs and _hash_turn_id(turn.turn_id) in check_logs[key].flagged_hashes)
    ]
    for batch in batched(changed, _MAX_ITEMS_PER_COMMIT, strict=False):
        store.transact(partial(_write_findings, tenant, batch))
    store.transact(partial(_write_check_logs, check_logs, turns_by_log_key))
    # Remove what was just written for conversations that were deleted concurrently.
    keys = {storage_keys.get_conversation_key(tenant, turn.conversation_id) for turn in changed}
    deleted_ids = {
        record.id
        for record in store.get_many(list(keys), Conversation).values()
        if not record.exists
    }
    orphaned_keys = [
        key for key, turns in turns_by_log_key.items() if turns[0].conversation_id in deleted_ids
    ]
    orphaned_keys += [
        _get_findings_key(tenant, turn) for turn in changed if turn.conversation_id in deleted_ids
    ]
    store.delete_all(orphaned_keys)


def _get_findings_key(tenant: str, turn: CheckedTurn) -> Key:
    return storage_keys.get_answer_findings_key(tenant, turn.conversation_id, turn.sort_key)


def _hash_turn_id(turn_id: str) -> int:
    return zlib.crc32(turn_id.encode())


def _write_findings(tenant: str, turns: Sequence[CheckedTurn], txn: Transaction) -> None:
    for turn in turns:
        key = _get_findings_key(tenant, turn)
        if turn.findings:
            txn.put_immutable(
                key, pack(_TurnFindings(turn.turn_id, turn.findings)), turn.expires_at
            )
        else:
            txn.delete(key)


def _write_check_logs(
    check_logs: dict[Key, _CheckLog], checked: dict[Key, list[CheckedTurn]], txn: Transaction
) -> None:
    """Add the `checked` turns to `check_logs`, and write the logs unconditionally.

    An unconditional write costs half as much. If an update is lost, a reader rechecks the turn.
    """
    for key, turns in checked.items():
        check_log = check_logs.get(key) or _CheckLog()
        for turn in turns:
            turn_hash = _hash_turn_id(turn.turn_id)
            if turn_hash in check_log.versions or len(check_log.versions) < _MAX_TURNS_PER_LOG:
                check_log.versions[turn_hash] = _compute_version(turn.idle_since)
                (
                    check_log.flagged_hashes.add
                    if turn.findings
                    else check_log.flagged_hashes.discard
                )(turn_hash)
            check_log.expires_at = max(check_log.expires_at, turn.expires_at)
        txn.put_immutable(key, pack(check_log), check_log.expires_at)


def read_findings(
    reader: ConversationReader,
    rows: Sequence[Row],
    stored: Sequence[StoredRow],
    scrubber: Scrubber | None,
) -> tuple[list[Finding], int, int]:
    """Return the answer findings of `rows`, and the counts of unchecked and unlisted turns.

    An unlisted turn has findings but exceeds `_MAX_LISTED_TURNS`.
    """
    context, conversation_id = reader.context, reader.conversation.id
    versions, findings_by_turn, unlisted_count = _load_stored_findings(context, conversation_id)
    unchecked = [
        row
        for row, record in zip(rows, stored, strict=True)
        if (row.answer_preview or row.tool_call_count)
        and versions.get(_hash_turn_id(row.id)) != _compute_version(record.idle_since)
    ]
    rows_to_check = {row.id: row for row in unchecked[-_MAX_CHECKS_PER_READ:]}
    if scrubber:
        # A message may quote part of a secret, so recompute it from the scrubbed turn.
        flagged_rows = (row for row in reversed(rows) if row.id in findings_by_turn)
        rows_to_check |= {row.id: row for row in islice(flagged_rows, _MAX_CHECKS_PER_READ)}
        for finding in (
            finding for turn_findings in findings_by_turn.values() for finding in turn_findings
        ):
            finding.message = f"{finding.kind.replace('_', ' ').capitalize()}. {_WITHHELD_MESSAGE}"
    rows_by_trace = {
        trace_id: row
        for turn_id, row in rows_to_check.items()
        for trace_id in ids.get_candidate_trace_ids(conversation_id, turn_id)
    }
    turns = [
        turn
        for turn in load_turns(context, list(rows_by_trace))
        if turn.manifest.row_location
        and turn.manifest.row_location.conversation_id == conversation_id
    ]
    for turn in iter_loaded_turns(context, turns):
        row = rows_by_trace[turn.trace_id]
        findings_by_turn[row.id] = check_answer(
            load_attribution(reader, turn, row.turn_index, scrubber)
        )[0]
    findings = [
        Finding(
            row.id,
            row.turn_index,
            finding.kind,
            finding.message,
            finding.culprit,
            finding.culprit_kind,
            finding.severity,
            finding.step_id,
        )
        for row in (rows if findings_by_turn else ())
        for finding in findings_by_turn.get(row.id, ())
    ]
    return findings, max(0, len(unchecked) - _MAX_CHECKS_PER_READ), unlisted_count


def _load_stored_findings(
    context: Context, conversation_id: str
) -> tuple[dict[int, int], dict[str, list[AnswerFinding]], int]:
    store, tenant = context.store, context.tenant
    versions: dict[int, int] = {}
    flagged: set[int] = set()
    for _, data in store.iter_range(
        storage_keys.get_checked_turns_range(tenant, conversation_id), 1000
    ):
        check_log = unpack(data, _CheckLog)
        versions |= check_log.versions
        flagged |= check_log.flagged_hashes
    key_range = storage_keys.get_answer_findings_range(tenant, conversation_id)
    entries = store.query(key_range, _MAX_LISTED_TURNS, descending=True) if flagged else []
    records = (unpack(data, _TurnFindings) for _, data in entries)
    findings_by_turn = {
        record.turn_id: record.findings
        for record in records
        if _hash_turn_id(record.turn_id) in flagged
    }
    return versions, findings_by_turn, max(0, len(flagged) - _MAX_LISTED_TURNS)
