"""Merges small segments, and erases the text of deleted and expired turns from the files."""

from collections.abc import Sequence

from turnlog.services.analytics import repair
from turnlog.services.analytics.engine import IndexQueryError
from turnlog.services.analytics.manifest import (
    FILE_KINDS,
    DayManifest,
    Segment,
    build_directory_path,
    build_file_path,
)
from turnlog.services.analytics.segments import (
    delete_segments,
    is_intact,
    merge_segments,
    parse_write_time,
)
from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.storage.store import Transaction

# Exceeds any function's timeout, so an older file that no manifest lists is an orphan.
ORPHAN_GRACE_SECONDS = 15 * 60

_DELETION_DELAY_SECONDS = 1
_MAX_EXPIRY_DELAY_SECONDS = 6 * 3600
_MAX_SMALL_SEGMENTS = 6
_MAX_SEGMENT_ROWS, _MAX_SEGMENT_TEXT_SIZE = 60_000, 128 << 20  # bounds a merge's memory
_MAX_DEAD_RECORDS = 10_000  # dead record ids are stored in the manifest, which must fit in one item


def save_day(
    context: Context, txn: Transaction, day: DayManifest, *, has_deletions: bool = False
) -> None:
    """Write the manifest `day`, and schedule its compaction, earlier if `has_deletions` is true."""
    due_at = txn.now + (_DELETION_DELAY_SECONDS if has_deletions else ORPHAN_GRACE_SECONDS)
    due_at = min([due_at, *_compute_expiry_deadlines(context, day)])
    if day.compact_at is None or due_at < day.compact_at:
        day.compact_at = due_at
        jobs.schedule(txn, Job(context.tenant, "compact", f"{day.day}/{day.agent_id}"), due_at)
    txn.put(storage_keys.get_index_day_key(context.tenant, day.agent_id, day.day), day, None)


def merge_small_segments(context: Context, day: DayManifest) -> None:
    """Merge similarly sized segments of `day`, so that each turn is rewritten only a few times."""
    if sum(len(segment.dead) for segment in day.segments) > _MAX_DEAD_RECORDS:
        _merge_groups(context, day, [[segment] for segment in day.segments if segment.dead])
        return
    small = [segment for segment in day.segments if _can_merge([segment, segment])]
    if len(small) > _MAX_SMALL_SEGMENTS:
        _merge_groups(context, day, [_select_size_tier(small)])


def run_compaction(context: Context, subject: str, attempts: int) -> float | None:
    store, (day_name, _, agent_id) = context.store, subject.partition("/")
    key = storage_keys.get_index_day_key(context.tenant, agent_id, day_name)

    def begin(txn: Transaction) -> DayManifest:
        # Any later change schedules another run.
        day = txn.get(key, DayManifest) or DayManifest(agent_id, day_name)
        day.compact_at = None
        txn.put(key, day, None)
        return day

    day, now = store.transact(begin), store.now()
    size_tier = _select_size_tier(
        [segment for segment in day.segments if _can_merge([segment, segment])]
    )
    merged = size_tier if len(size_tier) > 1 else []
    stale = [s for s in day.segments if s not in merged and (s.dead or s.first_expiry <= now)]
    _merge_groups(context, day, [merged, *([segment] for segment in stale)])
    has_recent_orphans = _delete_unlisted_files(context, store.get(key, DayManifest) or day)

    def finish(txn: Transaction) -> float | None:
        current = txn.get(key, DayManifest) or day
        if current.compact_at is not None:
            return current.compact_at
        if has_recent_orphans or any(segment.dead for segment in current.segments):
            return txn.now + (
                ORPHAN_GRACE_SECONDS if has_recent_orphans else _DELETION_DELAY_SECONDS
            )
        if not current.segments:
            txn.delete(key)
            return None
        return min(_compute_expiry_deadlines(context, current))

    return store.transact(finish)


def _compute_expiry_deadlines(context: Context, day: DayManifest) -> list[float]:
    """Return the deadline for removing expired turns from each segment of `day`.

    The deadline is delayed, so that one rewrite removes many turns.
    """
    delay = min(_MAX_EXPIRY_DELAY_SECONDS, context.deployment.settings.retention_days * 86_400 / 10)
    return [min(segment.first_expiry + delay, segment.last_expiry) for segment in day.segments]


def _can_merge(segments: Sequence[Segment]) -> bool:
    row_count, text_size = sum(s.live_rows for s in segments), sum(s.text_size for s in segments)
    return row_count <= _MAX_SEGMENT_ROWS and text_size <= _MAX_SEGMENT_TEXT_SIZE


def _select_size_tier(segments: Sequence[Segment]) -> list[Segment]:
    selected: list[Segment] = []
    for segment in sorted(segments, key=lambda candidate: candidate.live_rows):
        is_same_tier = (
            len(selected) < 2 or segment.live_rows <= 2 * sum(s.live_rows for s in selected) + 500
        )
        if not (is_same_tier and _can_merge([*selected, segment])):
            break
        selected.append(segment)
    return selected


def _merge_groups(context: Context, day: DayManifest, groups: list[list[Segment]]) -> None:
    try:
        for group in groups:
            if group:
                _merge_group(context, day, group)
    except IndexQueryError:
        repair.repair_index(context, [day])


def _merge_group(context: Context, day: DayManifest, merged: list[Segment]) -> None:
    # The merged file gets a new checksum, which would hide any corruption in its sources.
    if not all(is_intact(context, day, segment) for segment in merged):
        raise IndexQueryError(
            "A segment to merge is corrupt, missing or of an older index version."
        )
    result = merge_segments(context, day, merged)
    dead_by_segment = {segment.name: set(segment.dead) for segment in merged}

    def write(txn: Transaction) -> bool:
        current = txn.get(
            storage_keys.get_index_day_key(context.tenant, day.agent_id, day.day), DayManifest
        )
        sources = (
            [segment for segment in current.segments if segment.name in dead_by_segment]
            if current
            else []
        )
        if (
            current is None
            or {segment.name: set(segment.dead) for segment in sources} != dead_by_segment
        ):
            return False  # a concurrent writer modified the segments, and scheduled a compaction
        kept = [segment for segment in current.segments if segment.name not in dead_by_segment]
        current.segments = [*kept, result] if result else kept
        txn.put(
            storage_keys.get_index_day_key(context.tenant, day.agent_id, day.day), current, None
        )
        return True

    is_committed = context.store.transact(write)
    delete_segments(context, day, merged if is_committed else filter(None, [result]))


def _delete_unlisted_files(context: Context, day: DayManifest) -> bool:
    """Delete the orphan files of `day`. Return whether any is still within the grace period."""
    files, cutoff = context.deployment.files, context.store.now() - ORPHAN_GRACE_SECONDS
    listed = {
        build_file_path(context, day, segment.name, kind)
        for segment in day.segments
        for kind in FILE_KINDS
    }
    file_names = [
        name
        for kind in FILE_KINDS
        for name in files.list_files(build_directory_path(context, day, kind))
    ]
    unlisted = [name for name in file_names if name not in listed]
    files.delete([name for name in unlisted if parse_write_time(name) < cutoff])
    return any(parse_write_time(name) >= cutoff for name in unlisted)
