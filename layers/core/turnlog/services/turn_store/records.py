"""The stored records of turns and conversations.

An `array_like` struct is stored by position: add fields at the end, with a default. Other structs
are stored by field name.
"""

from typing import Any, ClassVar

from msgspec import Raw, Struct, field
from msgspec.structs import astuple

from turnlog.traces.analysis.exchanges import SessionContext
from turnlog.traces.models import Feedback, MetadataValue, Row, TurnStatus, Verdict
from turnlog.traces.pricing.costs import LineItem

MAX_OTHER_USER_IDS = 8  # keeps the conversation record small: each turn rewrites it


class SpanBatch(Struct, array_like=True, omit_defaults=True, gc=False):
    """The spans that one request added to a turn."""

    chunk_id: bytes
    is_trusted: bool
    span_count: int
    span_summaries: Raw  # readable only under the `RULES_VERSION` that wrote them
    size_bytes: int  # of the uncompressed chunk
    is_deduplicated: bool = False  # the chunk is a `DeduplicatedChunk`
    text_hashes: dict[str, bytes] = {}  # by series: hashes of the texts that the chunk adds
    chain_depth: int = 0  # number of preceding chunks that the chunk is compressed against


class SummaryPage(Struct, array_like=True, gc=False):
    """Span batches that were moved out of a long turn's manifest."""

    span_ids: bytes
    batches: Raw


class Totals(Struct, array_like=True, omit_defaults=True, gc=False):
    """The totals of a conversation, or one turn's contribution to them."""

    tokens: int = 0
    turns_with_tokens: int = 0
    line_items: list[LineItem] = []
    failed_count: int = 0
    pending_approvals: int = 0
    stale_row_count: int = 0  # rows that are older than their spans


class RowLocation(Struct, array_like=True, gc=False):
    conversation_id: str
    sort_key: str
    totals: Totals
    is_named: bool  # the spans have a conversation id


class PendingUsageEvent(Struct, array_like=True, gc=False):
    """A usage event that is applied once its turn is in `conversation_id`."""

    event_key: str
    agent_id: str
    conversation_id: str  # as sent by the agent; may differ from the stored id
    cents: float


class PendingLogBatch(Struct, array_like=True, gc=False):
    """The log records of one request that arrived before their spans."""

    id: bytes
    span_ids: list[bytes]
    expires_at: int


class SessionTurn(Struct, array_like=True, gc=False):
    key: bytes  # used as the turn's trace id
    start_ns: int
    end_ns: int


class SessionIndex(Struct, array_like=True, gc=False):
    """The turns of a trace with several exchanges. Stored in the first turn's manifest."""

    turns: list[SessionTurn]
    # Summaries of the spans that enclose several turns. The encoding depends on `RULES_VERSION`.
    enclosing_summaries: Raw


class CaseLink(Struct, array_like=True, gc=False):
    """The replay case whose result was computed from a turn's first `span_count` spans."""

    replay_id: str
    index: int
    span_count: int
    expires_at: int  # expiry of the case's result


class BillingState(Struct, array_like=True, omit_defaults=True, gc=False):
    """The cost that usage events reported for a turn."""

    settled_cents: float | None = None
    pending_events: list[PendingUsageEvent] = []


class SessionState(Struct, array_like=True, omit_defaults=True, gc=False):
    """The state of a turn whose trace was split into several turns."""

    index: SessionIndex | None = None  # set on the session's first turn only
    context: SessionContext | None = None  # set on every turn of a session
    moved_span_ids: set[bytes] = set()  # spans in this turn's chunks that belong to another turn
    merged_into: bytes | None = None  # the turn that all of its spans moved to


class MaskingState(Struct, array_like=True, omit_defaults=True, gc=False):
    """A turn's masked-secret fingerprints, rewrite count and obsolete keys."""

    fingerprints: set[str] = set()  # fingerprints of the masked secrets
    rewrite_count: int = 0  # number of chunk rewrites to mask a repeated secret
    obsolete_keys: list[tuple[str, str]] = []  # replaced items that are not deleted yet


class WhatIfState(Struct, array_like=True, omit_defaults=True, gc=False):
    """The fork message or replay case that started a turn."""

    request: tuple[str, str, int] | None = None  # message, agent id and start time in ns
    replay_case: CaseLink | None = None  # set once the case has a result


class FeedState(Struct, array_like=True, omit_defaults=True, gc=False):
    """The turn state that the change feed's consumers (the indexer and scheduled push) read."""

    # Each (agent id, day) under which the analytics index may contain the turn; the last is
    # current.
    index_partitions: list[tuple[str, str]] = []
    push_requested_at: float = 0  # time of the last span added while scheduled push was enabled


class _FlatManifest(Struct, array_like=True, gc=False):
    """The layout of `TurnManifest` in formats 1 and 2. It must not change."""

    expires_at: int
    updated_at: float
    rules_version: int
    recent_batches: list[SpanBatch] = []
    row_location: RowLocation | None = None
    span_count: int = 0
    step_count: int = 0
    page_ids: list[bytes] = []
    settled_cents: float | None = None
    pinned_conversation_id: str | None = None
    what_if_request: tuple[str, str, int] | None = None
    is_truncated: bool = False
    is_deleted: bool = False
    has_ended: bool = False
    is_complete: bool = False
    qualified_conversation_id: str | None = None
    pending_events: list[PendingUsageEvent] = []
    pending_logs: list[PendingLogBatch] = []
    is_short_lived: bool = False
    session_index: SessionIndex | None = None
    session_context: SessionContext | None = None
    moved_span_ids: set[bytes] = set()
    merged_into: bytes | None = None
    fingerprints: set[str] = set()
    index_partitions: list[tuple[str, str]] = []
    score_count: int = 0
    push_requested_at: float = 0

    def upgrade(self) -> TurnManifest:
        return TurnManifest(
            self.expires_at,
            self.updated_at,
            self.rules_version,
            self.recent_batches,
            self.page_ids,
            self.pending_logs,
            self.span_count,
            self.step_count,
            self.score_count,
            self.row_location,
            self.pinned_conversation_id,
            self.qualified_conversation_id,
            self.is_truncated,
            self.is_deleted,
            self.has_ended,
            self.is_complete,
            self.is_short_lived,
            BillingState(self.settled_cents, self.pending_events),
            SessionState(
                self.session_index, self.session_context, self.moved_span_ids, self.merged_into
            ),
            MaskingState(self.fingerprints),
            WhatIfState(self.what_if_request),
            FeedState(self.index_partitions, self.push_requested_at),
        )


class TurnManifest(Struct, array_like=True, gc=False):
    """A turn's span batches, row location and lifecycle flags, with a nested struct per feature."""

    LEGACY_LAYOUT: ClassVar = (2, _FlatManifest)

    expires_at: int
    updated_at: float
    rules_version: int
    recent_batches: list[SpanBatch] = []
    page_ids: list[bytes] = []
    pending_logs: list[PendingLogBatch] = []
    span_count: int = 0  # a span that was received unended and then ended counts twice
    step_count: int = 0
    score_count: int = 0  # score spans, which `step_count` excludes
    row_location: RowLocation | None = None
    pinned_conversation_id: str | None = None
    qualified_conversation_id: str | None = None  # set if another agent owns the id in its spans
    is_truncated: bool = False
    is_deleted: bool = False
    has_ended: bool = False
    is_complete: bool = False  # posted as a complete turn, so no more spans are expected
    is_short_lived: bool = False  # has no agent activity so far, and expires early
    billing: BillingState = field(default_factory=BillingState)
    session: SessionState = field(default_factory=SessionState)
    masking: MaskingState = field(default_factory=MaskingState)
    what_if: WhatIfState = field(default_factory=WhatIfState)
    feed: FeedState = field(default_factory=FeedState)

    @property
    def is_empty(self) -> bool:
        """Whether the turn has no data that needs the full retention period."""
        is_billed = self.billing.pending_events or self.billing.settled_cents
        return not (self.span_count or self.row_location or is_billed)

    @property
    def idle_since(self) -> float:
        """The time of the last span, or 0 if `is_complete`, which skips the idle timeout."""
        return 0.0 if self.is_complete else self.updated_at


class RowValues(Struct, array_like=True, omit_defaults=True, gc=False):
    """The stored part of a `Row`. It has the same fields, in the same order."""

    id: str
    conversation_id: str
    agent_id: str
    turn_index: int
    status: TurnStatus
    user_message: str | None
    assistant_response: str | None
    tokens_used: int | None
    input_tokens: int | None
    output_tokens: int | None
    cost_cents: float | None
    settled_cost_cents: float | None
    unpriced_models: list[str]
    latency_ms: int
    prep_latency_ms: int
    graph_latency_ms: int
    retrieval_ms: int
    model_ms: int
    tool_ms: int
    tool_call_count: int
    retrieval_count: int
    model: str | None
    created_at: str
    tool_error_count: int
    user_id: str | None = None
    release: str | None = None
    environment: str | None = None
    prompt_version: str | None = None
    tags: list[str] = []
    metadata: dict[str, MetadataValue] = {}
    metadata_truncated: bool = False
    cached_input_tokens: int | None = None
    reasoning_tokens: int | None = None
    first_token_ms: int | None = None
    answer_preview: str | None = None
    feedback: Feedback | None = None
    verdict: Verdict | None = None


assert RowValues.__struct_fields__ == Row.__struct_fields__


class StoredRow(Struct, array_like=True, gc=False):
    rules_version: int  # 0 if the row is older than its spans
    values: RowValues
    idle_since: float  # from the manifest
    facts: Raw

    def to_row(self) -> Row:
        return Row(*astuple(self.values))


class Conversation(Struct, omit_defaults=True, gc=False):
    id: str
    agent_id: str
    expires_at: int
    rules: int  # the oldest `RULES_VERSION` of its rows
    revision: int = 0
    user_id: str | None = None
    turns_ever: int = 0  # includes expired turns, so that turn indexes are stable
    first_sort: str = ""
    last_sort: str = ""
    first_expiry: int | None = None  # `totals` is valid until this time
    totals: Totals = field(default_factory=Totals, name="tally")
    # A fork references its source's rows and copies no text.
    forked_from: str | None = None
    forked_at_ns: int = 0
    forked_before: str | None = None
    inherited: list[tuple[str, str]] = []  # (conversation id, exclusive end sort key)
    inherited_turns: int = 0
    deleted_at_ns: int = 0
    sweeping: bool = False
    user_agent_id: str | None = None  # the agent whose turn set `user_id`
    has_long_turn: bool = False
    secrets_indexed_before: str = ""  # exclusive end sort key of the secret index
    # The replay that created this fork. Such a fork is in no index and is never pushed.
    replay_id: str | None = None
    shards: int = 0  # the agent's shard count when a turn was last added
    forked_about: str | None = None  # the turn under test, in a fork of a complete conversation
    is_paused: bool = False  # whether it has a `PausedTurnEntry`
    # The users of its turns besides `user_id`. Incomplete once it has `MAX_OTHER_USER_IDS`.
    other_user_ids: list[str] = []
    linked_agent_ids: set[str] = set()  # agents linked by a shared user or trace
    deleted_agent_ids: set[str] = set()  # the conversation's agents at `deleted_at_ns`
    has_masked_secrets: bool = False  # one of its turns has `masking.fingerprints`

    @property
    def owner_id(self) -> str:
        """The agent that owns the conversation id when several agents send the same id."""
        return self.user_agent_id or self.agent_id

    def get_agent_ids(self) -> set[str]:
        return {self.agent_id, self.owner_id, *self.linked_agent_ids} - {""}

    @property
    def exists(self) -> bool:
        return not self.sweeping and bool(self.turns_ever or self.forked_from)


class PausedTurnEntry(Struct, array_like=True, gc=False):
    """The inbox entry for a conversation whose latest turn was paused by its framework."""

    conversation_id: str
    sort_key: str
    turn_id: str
    tools: list[str]


class Agent(Struct, array_like=True, gc=False):
    id: str
    expires_at: int
    # Shards of its conversation index, if more than the table's default. Never decreases.
    shard_count: int = 0


class Policy(Struct, omit_defaults=True):
    """The tenant settings that ingest reads."""

    guardrails: dict[str, Any] = {}
    pushes_on_schedule: bool = False
