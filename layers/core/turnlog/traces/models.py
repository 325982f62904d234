"""API models of a turn."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

StepKind = Literal["agent", "model", "tool", "retrieval", "embedding", "approval", "other"]
StepStatus = Literal["ok", "error", "running", "paused"]
TurnStatus = Literal["running", "succeeded", "failed", "awaiting_approval", "incomplete"]
ApprovalStatus = Literal["pending", "approved", "rejected", "expired", "withdrawn"]
Feedback = Literal["up", "down"]
Verdict = Literal["right", "wrong"]
ToolType = Literal[
    "code_execution",
    "api_call",
    "knowledge_search",
    "connector_action",
    "mcp",
    "subagent",
    "function",
]

MetadataValue = str | int | float | bool
ScoreSource = Literal["agent", "operator", "evaluator"]

PREVIEW_CHARACTERS = 500
ANSWER_PREVIEW_CHARACTERS = 200


class ModelPrice(Struct, omit_defaults=True):
    input_usd_per_mtok: float
    output_usd_per_mtok: float
    cached_input_usd_per_mtok: float | None = None


class ToolRule(Struct):
    price_cents: float | None = None
    requires_approval: bool = False
    safe_in_what_if: bool | UnsetType = UNSET  # serialized only if set


class AgentSettings(Struct):
    knowledge_base_url: str | None = None
    webhook_url: str | None = None
    tools: dict[str, ToolRule] = {}
    models: dict[str, ModelPrice] = {}


class Row(Struct, gc=False):
    """A turn's summary in a list: metrics and labels, without payloads."""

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
    feedback: Feedback | None = None  # the latest from the user
    verdict: Verdict | None = None  # the latest from an operator

    def is_partly_priced(self) -> bool:
        return bool(self.unpriced_models) and self.settled_cost_cents is None

    def get_billed_cents(self) -> float | None:
        return self.cost_cents if self.settled_cost_cents is None else self.settled_cost_cents


class CallDecision(Struct, gc=False):
    """The decision on a tool call's approval request."""

    status: str  # approved, rejected, expired or withdrawn
    decided_by_name: str | None
    reason: str | None


class ToolCall(Struct, gc=False):
    tool: str
    type: ToolType
    input: Any
    output: Any
    error: str | None
    step_id: str
    latency_ms: float | None
    cost_cents: float | None
    call_id: str | None
    status: Literal["ok", "error", "running", "pending", "rejected", "withdrawn", "resumed"]
    approval_id: str | None
    decision: CallDecision | None = None
    guarded: bool = False  # a what-if run executes the tool only if it is allowed
    from_recording: bool = False  # not executed; the result is from the original turn

    def has_run_unguarded(self) -> bool:
        return not self.guarded and self.status in ("ok", "error", "running")


class Retrieval(
    Struct,
    gc=False,
    rename={
        "document_name": "documentName",
        "chunk_index": "chunkIndex",
        "content": "contentPreview",
        "document_id": "documentId",
        "chunk_id": "chunkId",
    },
):
    source: str | None
    score: float | None
    document_name: str | None
    chunk_index: int | None
    content: str | None
    document_id: str | None
    metadata: dict[str, Any]
    distance: float | None = None  # reported by some stores instead of a score; lower is better
    url: str | None = None
    step_id: str = ""
    chunk_id: str | None = None  # the store's chunk id, if it differs from the index

    @property
    def chunk(self) -> int | str | None:
        return self.chunk_id if self.chunk_index is None else self.chunk_index


class StepEvent(Struct, gc=False):
    name: str
    time_unix_nano: str
    attributes: dict[str, Any]


class Otel(Struct, gc=False):
    """The remaining OTLP span fields, which let an export be imported losslessly."""

    kind: int
    flags: int
    status_code: int
    status_message: str
    start_unix_nano: str
    end_unix_nano: str
    scope: str
    resource: dict[str, Any]


class Step(Struct, gc=False):
    """One span. A model step's `input` and `output` are lists of messages, where it had any."""

    id: str
    parent_id: str | None
    kind: StepKind
    name: str
    status: StepStatus
    started_at: str
    latency_ms: float | None
    input: Any
    output: Any
    error: str | None
    model: str | None
    tokens_used: int | None
    cost_cents: float | None
    cost_source: Literal["sender", "settings", "price_table"] | None
    attributes: dict[str, Any]
    events: list[StepEvent]
    otel: Otel
    abridged: bool = False
    cached_input_tokens: int | None = None
    reasoning_tokens: int | None = None
    first_token_ms: int | None = None


class Score(Struct, gc=False):
    """A rating of a turn. Only an operator's has `by`: an API key id or a token subject."""

    id: str
    name: str
    value: float | None
    label: str | None
    comment: str | None
    created_at: str
    expected: str | None = None  # the answer that the turn should have had
    step_id: str | None = None
    source: ScoreSource = "agent"
    by: str | None = None
    by_name: str | None = None
    version: str | None = None  # the evaluator version


class Turn(Row, kw_only=True, gc=False):
    """A turn's row with full texts, plus its steps, tool calls, retrievals and scores."""

    error: str | None
    steps_truncated: bool  # steps over the limit were rejected
    tool_calls: list[ToolCall]
    retrievals: list[Retrieval]
    steps: list[Step]
    total_only_models: list[str] = []  # unpriced models that reported only token totals
    missing_step_count: int = 0  # a lower bound on the steps that never arrived
    scores: list[Score] = []
