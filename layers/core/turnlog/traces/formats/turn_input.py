"""Input models for a turn posted as JSON."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from turnlog.traces.models import Feedback, ScoreSource, StepKind, ToolType, TurnStatus

Count = Annotated[int, Field(ge=0, le=10**10)]
Milliseconds = Annotated[float, Field(ge=0, le=10**10)]
Cents = Annotated[float, Field(ge=0, le=10**7)]
Nanoseconds = Annotated[int, Field(ge=0, lt=2**63)]
Timestamp = Annotated[
    datetime, Field(description="Between 1971 and 2200; UTC if it names no zone.")
]
Name = Annotated[str, StringConstraints(min_length=1, max_length=256)]
Code = Annotated[int, Field(ge=0, lt=2**31)]


class _PostedModel(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if type(data) is dict else data


class PostedToolCall(_PostedModel):
    tool: Name
    type: ToolType = "function"
    input: Any = None
    output: Any = None
    error: str | None = None
    step_id: str | None = None
    latency_ms: Milliseconds | None = None
    cost_cents: Cents | None = None


class PostedRetrieval(_PostedModel):
    source: str | None = None
    score: float | None = None
    document_name: str | None = Field(None, alias="documentName")
    chunk_index: Count | Name | None = Field(None, alias="chunkIndex")
    chunk_id: Name | int | None = Field(None, alias="chunkId")
    content: str | None = Field(None, alias="contentPreview")
    document_id: str | int | None = Field(None, alias="documentId")
    url: str | None = None
    metadata: dict[str, Any] | None = None
    step_id: str | None = None


class PostedEvent(_PostedModel):
    name: str
    time_unix_nano: Nanoseconds = 0
    attributes: dict[str, Any] = {}


class PostedOtel(_PostedModel):
    kind: Code = 0
    flags: Code = 0
    status_code: Code = 0
    status_message: str = ""
    start_unix_nano: Annotated[Nanoseconds, Field(gt=0)]
    end_unix_nano: Nanoseconds = 0
    scope: str = ""
    resource: dict[str, Any] = {}


class PostedStep(_PostedModel):
    id: str | None = None
    parent_id: str | None = None
    kind: StepKind = "other"
    name: str = ""
    status: str | None = None
    started_at: Timestamp | None = None
    latency_ms: Milliseconds | None = None
    input: Any = None
    output: Any = None
    error: str | None = None
    model: str | None = None
    tokens_used: Count | None = None
    cost_cents: Cents | None = None
    cost_source: str | None = None
    cached_input_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    first_token_ms: Milliseconds | None = None
    attributes: dict[str, Any] = {}
    events: list[PostedEvent] = []
    otel: PostedOtel | None = None


def _check_year_range(timestamp: datetime) -> datetime:
    if not 1971 <= timestamp.year <= 2200:
        raise ValueError("it is not between 1971 and 2200")
    return timestamp


class _ScoreFields(_PostedModel):
    name: Name = Field(description="`user_feedback` and `verdict` show in the turn's row.")
    value: float | None = Field(None, ge=-1e300, le=1e300, allow_inf_nan=False)
    label: str | None = None
    comment: str | None = None
    expected: str | None = Field(None, description="The answer that the turn should have had.")
    id: Name | None = Field(None, description="A later score with this id replaces this one.")
    step_id: str | None = Field(None, pattern="^[0-9a-f]{16}$")
    created_at: Annotated[Timestamp, AfterValidator(_check_year_range)] | None = None


class GivenScore(_ScoreFields):
    """A submitted score. Its author is taken from the credential."""

    model_config = ConfigDict(extra="forbid")

    label: Name | None = None
    comment: str | None = Field(None, max_length=10_000)
    expected: str | None = Field(
        None, max_length=100_000, description="The answer that the turn should have had."
    )

    @model_validator(mode="after")
    def _require_content(self) -> Self:
        if self.value is None and not (self.label or self.comment or self.expected):
            raise ValueError("a score needs a value, a label, a comment or an expected answer")
        return self


class BatchScore(GivenScore):
    """A submitted score, with the turn that it rates."""

    conversation_id: Name
    turn_id: Name


class PostedScore(_ScoreFields):
    """A score of a posted turn. Only a debug role may set a `source` other than `agent`."""

    source: ScoreSource = "agent"
    by: str | None = None
    by_name: str | None = None
    version: Name | None = None


class PostedTurn(_PostedModel):
    """One finished turn. If every step has `otel`, as in an export, only the steps are read."""

    id: Name | None = None
    turn_index: Count | None = Field(None, description="Orders turns of the same `created_at`.")
    user_id: Name | None = None
    release: Name | None = None
    environment: Name | None = None
    prompt_version: Name | int | None = None
    tags: list[Name] = []
    metadata: dict[str, Any] = {}
    metadata_truncated: bool = Field(False, description="In an export: some keys were left out.")
    status: TurnStatus | None = None
    user_message: str | None = None
    assistant_response: str | None = None
    error: str | None = None
    tokens_used: Count | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cached_input_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    first_token_ms: Milliseconds | None = None
    cost_cents: Cents | None = None
    settled_cost_cents: Cents | None = None
    latency_ms: Milliseconds | None = None
    prep_latency_ms: Milliseconds | None = None
    graph_latency_ms: Milliseconds | None = None
    retrieval_ms: Milliseconds | None = None
    model_ms: Milliseconds | None = None
    tool_ms: Milliseconds | None = None
    tool_call_count: Count | None = None
    retrieval_count: Count | None = None
    model: str | None = None
    created_at: Timestamp | None = None
    tool_calls: list[PostedToolCall] = []
    retrievals: list[PostedRetrieval] = []
    steps: list[PostedStep] = []
    feedback: Feedback | None = None
    scores: list[PostedScore] = []
    steps_truncated: bool = Field(False, description="In an export: some steps had been refused.")
