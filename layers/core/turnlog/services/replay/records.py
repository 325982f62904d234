"""The stored records of a replay.

Only `CaseRecord` contains turn text, and it is deleted with its fork.
"""

from typing import Any, Literal

from msgspec import Struct

from turnlog import ids
from turnlog.errors import NotFound
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.storage.store import Transaction, unpack
from turnlog.traces.replay.checks import Checks, Result
from turnlog.traces.replay.outcomes import Aspect, Outcome
from turnlog.traces.replay.proposals import FixTarget

MAX_CASES = 1000

ReplayStatus = Literal["running", "finished", "cancelled"]
CaseStatus = Literal[
    "pending", "running", "awaiting_approval", "passed", "failed", "unchecked", "error", "cancelled"
]
ACTIVE_STATUSES = ("running", "awaiting_approval")
EVALUATED_STATUSES = ("passed", "failed", "unchecked")


class Counts(Struct):
    pending: int = 0
    running: int = 0
    awaiting_approval: int = 0
    passed: int = 0
    failed: int = 0
    error: int = 0  # cases that could not be sent
    cancelled: int = 0
    unchecked: int = 0  # cases that ran without an error, and had no check


class ReplayOptions(Struct):
    concurrency: int
    timeout_seconds: float
    unattended: bool  # reject calls that need approval
    allow_unguarded_tools: bool = False


class Replay(Struct):
    id: str
    agent_id: str
    created_ns: int
    created_by: str
    expires_at: int
    total: int
    options: ReplayOptions
    filter: dict[str, Any] | None  # None if the cases were uploaded
    target: FixTarget | None = None  # None disables proposed checks
    checks: Checks = {}  # applied to every case
    status: ReplayStatus = "running"
    ended_ns: int | None = None
    counts: Counts | None = None  # set when the replay ends


class CaseProgress(Struct, array_like=True, omit_defaults=True, gc=False):
    status: CaseStatus = "pending"
    original: tuple[str, str] | None = None  # the conversation and trace of a stored turn
    deadline: float = 0  # set once the agent accepts the question
    error: str | None = None  # the reason that the case could not be sent
    settles_at: float = 0  # the replay waits for late steps until this time


class CaseRecord(Struct, omit_defaults=True):
    case: bytes | None = None  # JSON of an uploaded case; cleared when the case ends
    name: str | None = None
    question: str | None = None
    before: Outcome | None = None
    after: Outcome | None = None
    changed: list[Aspect] = []
    checks: list[Result] = []
    error: str | None = None
    scrubbed: bool = False
    notes: list[str] = []
    # hashes of the original turn's retrieval hits and tool calls
    before_hashes: tuple[bytes | None, bytes | None] = (None, None)


def derive_trace_id(replay_id: str, case_index: int) -> bytes:
    """Derive a trace id from `replay_id` and `case_index`.

    It is deterministic, so a case resumes the same turn after a crash.
    """
    return ids.derive_id(16, replay_id, str(case_index))


def derive_fork_id(replay_id: str, case_index: int) -> str:
    return f"fork_{ids.derive_id(10, 'fork', replay_id, str(case_index)).hex()}"


def find_replay(context: Context, replay_id: str) -> Replay:
    if replay := context.store.get(storage_keys.get_replay_key(context.tenant, replay_id), Replay):
        return replay
    raise NotFound("No such replay.")


def put_replay(context: Context, txn: Transaction, replay: Replay) -> None:
    index = context.store.build_index_key(
        storage_keys.get_replays_index(context.tenant, replay.agent_id),
        storage_keys.encode_sortable_int(replay.created_ns) + replay.id,
        replay.id,
    )
    txn.put(
        storage_keys.get_replay_key(context.tenant, replay.id), replay, replay.expires_at, index
    )


def load_progress(context: Context, replay: Replay) -> list[CaseProgress]:
    """Return the progress of each case of `replay`, in order."""
    key_range = storage_keys.get_replay_progress_range(context.tenant, replay.id)
    progress_records = [
        unpack(data, CaseProgress) for _, data in context.store.iter_range(key_range, MAX_CASES + 1)
    ]
    for progress in progress_records if replay.status == "cancelled" else ():
        progress.status = "cancelled" if progress.status == "pending" else progress.status
    return progress_records


def count_statuses(progress_records: list[CaseProgress]) -> Counts:
    counts = Counts()
    for progress in progress_records:
        setattr(counts, progress.status, getattr(counts, progress.status) + 1)
    return counts
