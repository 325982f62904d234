"""Writes changed turns to the index. It is idempotent, and the newest version wins."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import batched

from turnlog.batching import batch_by_size
from turnlog.errors import Unavailable
from turnlog.services.analytics import compaction, repair
from turnlog.services.analytics.engine import IndexQueryError
from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.manifest import DayManifest, Segment, load_day_manifests
from turnlog.services.analytics.record_grading import AgentGrading
from turnlog.services.analytics.score_limit import remove_excess_scores
from turnlog.services.analytics.segments import (
    create_query,
    delete_segments,
    fetch_verified_paths,
    write_segment,
)
from turnlog.services.analytics.turn_query import TurnSelection
from turnlog.services.analytics.turn_record import TurnRecord, build_turn_record, hash_to_key
from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context, Deployment
from turnlog.services.common.error_logging import log_unexpected_error
from turnlog.services.common.job_types import Job
from turnlog.services.common.roles import create_system_caller
from turnlog.services.findings.answer_findings import store_findings
from turnlog.services.turn_store.reader import StoredTurn, iter_loaded_turns
from turnlog.services.turn_store.records import Conversation, TurnManifest
from turnlog.services.turn_store.tool_inventory import save_records
from turnlog.storage.store import Transaction, unpack
from turnlog.storage.table import Key

_MAX_TURNS_PER_BATCH = 5000
_MAX_TEXT_SIZE_PER_SEGMENT = 24 << 20
_MAX_ROUNDS = 3
_DETECTION_DELAY_SECONDS = 15  # from an index change to problem detection

DayPartition = tuple[str, str]  # (agent id, day)


def index_changes(deployment: Deployment, changed_keys: Iterable[Key]) -> None:
    """Index the turns whose rows are among `changed_keys`. Other keys are ignored."""
    trace_ids_by_tenant: defaultdict[str, dict[bytes, None]] = defaultdict(dict)
    for key in changed_keys:
        if tenant := storage_keys.parse_row_tenant(key):
            trace_ids_by_tenant[tenant][storage_keys.parse_trace_id(key[1])] = None
    for tenant, trace_ids in trace_ids_by_tenant.items():
        context = Context(deployment, create_system_caller(tenant, "indexer"))
        for batch in batched(trace_ids, _MAX_TURNS_PER_BATCH, strict=False):
            index_turns(context, batch)


def index_turns(context: Context, trace_ids: Sequence[bytes]) -> None:
    """Index `trace_ids`, then reindex the turns whose conversation score may now be stale."""
    if stale_ids := _index_latest_versions(context, trace_ids) - set(trace_ids):
        _index_latest_versions(context, list(stale_ids))


def _index_latest_versions(context: Context, trace_ids: Sequence[bytes]) -> set[bytes]:
    stale_ids: set[bytes] = set()
    keys = {
        storage_keys.get_manifest_key(context.tenant, trace_id): trace_id for trace_id in trace_ids
    }
    heads = context.store.get_packed(list(keys))
    for _ in range(_MAX_ROUNDS):
        stale_ids |= _index_batch(
            context,
            [StoredTurn(context, keys[k], unpack(data, TurnManifest)) for k, data in heads.items()],
        )
        # A concurrent indexer may have written a newer version, which this round replaced.
        latest = context.store.get_packed(list(heads))
        heads = {key: data for key, data in latest.items() if data != heads[key]}
        if not heads:
            break
    return stale_ids


def _index_batch(context: Context, turns: list[StoredTurn]) -> set[bytes]:
    """Write the records of `turns`.

    Return the ids of traces whose conversation score may be stale.
    """
    read_at, tenant = context.store.now(), context.tenant
    listed_turns = [
        turn
        for turn in turns
        if turn.manifest.feed.index_partitions
        and turn.manifest.row_location
        and storage_keys.is_row(turn.manifest.row_location.sort_key)
    ]
    conversation_ids = {
        turn.manifest.row_location.conversation_id
        for turn in listed_turns
        if turn.manifest.row_location
    }
    conversations_by_key = context.store.get_many(
        [storage_keys.get_conversation_key(tenant, n) for n in conversation_ids], Conversation
    )
    conversations = {entry.id: entry for entry in conversations_by_key.values() if entry.exists}
    replaced: defaultdict[DayPartition, set[int]] = defaultdict(set)
    for turn in turns:
        for partition in turn.manifest.feed.index_partitions:
            replaced[partition].add(hash_to_key(turn.trace_id.hex()))
    gradings = {
        agent_id: AgentGrading(context, agent_id) for agent_id in {key[0] for key in replaced}
    }

    records = (
        (turn.manifest.feed.index_partitions[-1], record)
        for turn in iter_loaded_turns(context, listed_turns)
        if turn.manifest.row_location
        and (conversation := conversations.get(turn.manifest.row_location.conversation_id))
        and (record := _try_build_record(context, turn, conversation, read_at, gradings))
    )
    for batch in batch_by_size(
        records, lambda item: item[1].text_size + 2000, _MAX_TEXT_SIZE_PER_SEGMENT
    ):
        store_findings(context, [record.checked for _, record in batch if record.checked])
        records_by_partition: defaultdict[DayPartition, list[TurnRecord]] = defaultdict(list)
        for partition, record in batch:
            records_by_partition[partition].append(record)
        for partition, added in records_by_partition.items():
            gradings[partition[0]].add_scores(added, conversations)
            remove_excess_scores(context, partition[0], added)
            save_records(
                context, partition[0], (tool for entry in added for tool in entry.tool_records)
            )
            # One commit both adds a turn's new record and marks its old record as dead.
            turn_keys = {record.values["turn_key"] for record in added}
            replaced[partition] -= turn_keys
            _commit_records(context, partition, added, turn_keys)
    for partition, turn_keys in replaced.items():
        if turn_keys:
            _commit_records(context, partition, [], turn_keys)
    for agent_id, grading in gradings.items():
        grading.schedule_remaining_work()
        jobs.schedule_within(
            context, Job(tenant, "detect_problems", agent_id), _DETECTION_DELAY_SECONDS
        )
        with suppress(IndexQueryError):  # the next query repairs the files and recomputes baselines
            TurnSelection(
                context, agent_id, load_day_manifests(context, agent_id), Filters()
            ).get_baselines()
    return {trace_id for grading in gradings.values() for trace_id in grading.find_stale_traces()}


def _try_build_record(
    context: Context,
    turn: StoredTurn,
    conversation: Conversation,
    read_at: float,
    gradings: dict[str, AgentGrading],
) -> TurnRecord | None:
    grading = gradings[turn.manifest.feed.index_partitions[-1][0]]
    try:
        return build_turn_record(context, turn, conversation, read_at, grading.grade_turn)
    except Unavailable:
        raise
    except Exception as error:
        log_unexpected_error(error)  # an unreadable turn must not block the rest of the batch
        return None


def _commit_records(
    context: Context, partition: DayPartition, added: list[TurnRecord], turn_keys: set[int]
) -> None:
    store, key = context.store, storage_keys.get_index_day_key(context.tenant, *partition)
    day = store.get(key, DayManifest) or DayManifest(*partition)
    segment = write_segment(context, day, added) if added else None
    dead: dict[str, list[int]] = {}

    def write(txn: Transaction) -> tuple[DayManifest, list[Segment] | None]:
        """Commit `segment` and `dead`, and return the manifest and the segments with no live rows.

        The segment list is None if a concurrent writer added a segment, which requires a retry.
        """
        current = txn.get(key, DayManifest) or DayManifest(*partition)
        if any(candidate.name not in dead for candidate in current.segments):
            return current, None
        if not segment and not any(dead.values()):
            return current, []
        for candidate in current.segments:
            candidate.dead = list({*candidate.dead, *dead[candidate.name]})
        emptied = [candidate for candidate in current.segments if not candidate.live_rows]
        current.segments = [
            candidate
            for candidate in (*current.segments, segment)
            if candidate and candidate.live_rows
        ]
        current.max_end_ns = max([current.max_end_ns, *(row.values["end_ns"] for row in added)])
        compaction.save_day(context, txn, current, has_deletions=not segment)
        return current, emptied

    emptied = None
    while emptied is None:
        try:
            dead |= _find_record_ids(
                context, day, [s for s in day.segments if s.name not in dead], turn_keys
            )
        except IndexQueryError:
            repair.repair_index(context, [day])
        day, emptied = store.transact(write)
    delete_segments(context, day, emptied)
    compaction.merge_small_segments(context, day)


def _find_record_ids(
    context: Context, day: DayManifest, segments: list[Segment], turn_keys: set[int]
) -> dict[str, list[int]]:
    """Return the ids of the records of `turn_keys`, by segment name."""
    record_ids_by_segment: dict[str, list[int]] = {segment.name: [] for segment in segments}
    if readable := [(day, segment) for segment in segments if segment.is_readable]:
        query = create_query(context)
        for name, record_ids in (
            query.run(f"""
            SELECT parse_filename(filename, true), list(record)
            FROM {query.read_parquet(fetch_verified_paths(context, readable, "turns"))}
            WHERE turn_key IN (SELECT unnest({query.bind_list(turn_keys, "BIGINT")})) GROUP BY 1""")
        ):
            record_ids_by_segment[name] = record_ids
    return record_ids_by_segment
