"""The manifest of an agent's index files. The table stores one record per day."""

from typing import Literal

from msgspec import Struct

from turnlog.services.analytics.turn_record import INDEX_VERSION, PricingKey
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.storage.store import unpack

FileKind = Literal["turns", "text", "terms"]
FILE_KINDS: tuple[FileKind, ...] = ("turns", "text", "terms")


class Segment(Struct, omit_defaults=True):
    """Turns that were written together: at most one immutable file of each kind."""

    name: str
    # Only a large segment has a `terms` file.
    checksums: dict[FileKind, int]
    rows: int
    text_size: int
    first_expiry: int
    last_expiry: int
    bases: set[PricingKey]
    has_paused: bool = False
    has_cut_text: bool = False
    dead: list[int] = []  # ids of replaced or deleted records
    version: int = 0
    id_hashes: bytes | None = None  # see `id_hashes.py`; None if the segment has too many ids
    has_scores: bool = False

    @property
    def live_rows(self) -> int:
        return self.rows - len(self.dead)

    @property
    def is_readable(self) -> bool:
        return self.version == INDEX_VERSION


class DayManifest(Struct):
    agent_id: str
    day: str  # in UTC, as 2027-01-31
    segments: list[Segment] = []
    compact_at: float | None = None
    max_end_ns: int = 0  # upper bound of `end_ns`, since a turn may end days after it starts


def load_day_manifests(context: Context, agent_id: str) -> list[DayManifest]:
    entries = context.store.iter_range(storage_keys.get_index_days_range(context.tenant, agent_id))
    return [unpack(data, DayManifest) for _, data in entries]


def build_directory_path(context: Context, day: DayManifest, kind: FileKind) -> str:
    return _format_directory_path(context.tenant, day, kind)


def build_file_path(context: Context, day: DayManifest, segment_name: str, kind: FileKind) -> str:
    return _format_file_path(context.tenant, day, segment_name, kind)


def get_checksums(tenant: str, day: DayManifest) -> dict[str, int]:
    """Return the checksum of each file that `day` lists, by path."""
    return {
        _format_file_path(tenant, day, segment.name, kind): checksum
        for segment in day.segments
        for kind, checksum in segment.checksums.items()
    }


def _format_directory_path(tenant: str, day: DayManifest, kind: FileKind) -> str:
    """Return the directory of `day`, in Hive partition form for Athena."""
    tenant, agent = map(storage_keys.encode_path_segment, (tenant, day.agent_id))
    return f"index/{kind}/tenant={tenant}/agent={agent}/day={day.day}"


def _format_file_path(tenant: str, day: DayManifest, segment_name: str, kind: FileKind) -> str:
    return f"{_format_directory_path(tenant, day, kind)}/{segment_name}.parquet"
