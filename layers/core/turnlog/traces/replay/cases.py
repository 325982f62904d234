"""A test case, which is a line of the `evals` export with optional checks."""

import difflib
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from turnlog.errors import InvalidInputError
from turnlog.traces.models import Row
from turnlog.traces.replay.checks import CHECK_KINDS, Checks, read_checks
from turnlog.traces.replay.outcomes import (
    Document,
    Found,
    Observation,
    Outcome,
    Tool,
    compute_fingerprint,
)

MAX_INPUT_CHARACTERS = 100_000


class HistoryMessage(Struct):
    role: Literal["user", "assistant", "system"]
    content: str


class CaseToolCall(Struct):
    name: str
    input_parameters: Any = None
    output: Any = None


class OriginalTurnMetrics(Struct, omit_defaults=True):
    """The original turn's metrics, saved in the case for servers that do not store that turn."""

    documents: list[Document] | None = None
    findings: list[str] | None = None
    latency_ms: Annotated[int, Meta(ge=0, le=2**53)] | None = None
    cost_cents: Annotated[float, Meta(ge=0, le=1e15)] | None = None
    senders: int = 1


class TurnLabels(Struct, omit_defaults=True):
    """The user and labels of the original turn, which the agent may need in order to answer."""

    user_id: str | None = None
    tags: list[str] = []
    metadata: dict[str, Any] = {}


def get_turn_labels(turn: Row, default_user_id: str | None = None) -> TurnLabels:
    return TurnLabels(turn.user_id or default_user_id, turn.tags, turn.metadata)


class Metadata(Struct):
    history: list[HistoryMessage] | None = None
    conversation_id: str | None = None
    turn_id: str | None = None
    status: str | None = None
    original: OriginalTurnMetrics | None = None
    user_id: str | int | None = None
    tags: list[str] | None = None
    metadata: dict[str, Any] | None = None

    def get_labels(self) -> TurnLabels | None:
        """Return the case's `user_id`, `tags` and `metadata` as labels, or None if none is set."""
        if self.user_id is None and self.tags is None and self.metadata is None:
            return None
        user_id = None if self.user_id is None else str(self.user_id)
        return TurnLabels(user_id, self.tags or [], self.metadata or {})


class ReplayCase(Struct):
    input: str
    name: Annotated[str, Meta(max_length=200)] | None = None
    actual_output: str | None = None
    tools_called: list[CaseToolCall] | None = None
    additional_metadata: Metadata | None = None
    checks: Any = None

    @property
    def metadata(self) -> Metadata:
        return self.additional_metadata or Metadata()


def read_case(raw_case: Any) -> tuple[ReplayCase, Checks]:
    if type(raw_case) is not dict:
        raise InvalidInputError('A case must be an object, such as {"input": "Your question"}.')
    for name in raw_case.keys() - {"checks"}:
        # Unknown fields are allowed for other tools, but a misplaced check would silently never
        # run.
        if name in CHECK_KINDS:
            raise InvalidInputError(f'{name}: a check belongs inside "checks".')
        if name == "history":
            raise InvalidInputError('history: must be inside "additional_metadata".')
        if difflib.get_close_matches(name[:100].lower().strip(), ["checks"], cutoff=0.8):
            raise InvalidInputError(f'{name[:100]}: did you mean "checks"?')
    if type(metadata := raw_case.get("additional_metadata")) is dict and "checks" in metadata:
        raise InvalidInputError('additional_metadata: "checks" belongs beside it, and not inside.')
    try:
        case = msgspec.convert(raw_case, ReplayCase)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"{str(error).replace('`$.', '`')[:300]}.") from error
    case.additional_metadata = _merge_top_level_labels(case.metadata, raw_case)
    if not case.input.strip():
        raise InvalidInputError("input: must not be empty.")
    if len(case.input) > MAX_INPUT_CHARACTERS:
        raise InvalidInputError(
            f"input: {len(case.input):,} characters exceeds the limit of {MAX_INPUT_CHARACTERS:,}."
        )
    checks, case.checks = read_checks(case.checks), None
    return case, checks


def _merge_top_level_labels(metadata: Metadata, raw_case: dict[str, Any]) -> Metadata:
    """Return `metadata` with missing labels filled from the top-level fields of `raw_case`.

    A value of the wrong type is ignored, since it may be another tool's field.
    """
    for name in TurnLabels.__struct_fields__:
        if name in raw_case and getattr(metadata, name) is None:
            with suppress(msgspec.ValidationError):
                value = getattr(msgspec.convert({name: raw_case[name]}, Metadata), name)
                setattr(metadata, name, value)
    return metadata


def build_original_observation(case: ReplayCase) -> Observation:
    """Build the original turn's outcome from the fields of `case`."""
    original, calls = case.metadata.original or OriginalTurnMetrics(), case.tools_called
    tools: dict[str, Tool] = {}
    for call in calls or ():
        tools.setdefault(call.name, Tool(call.name)).calls += 1
    kinds = original.findings
    outcome = Outcome(
        status=case.metadata.status,
        answer=case.actual_output,
        documents=original.documents,
        tools=None if calls is None else list(tools.values()),
        findings=None if kinds is None else [Found(kind, "") for kind in kinds],
        latency_ms=original.latency_ms,
        cost_cents=original.cost_cents,
    )
    calls_fingerprint = None if calls is None else compute_fingerprint(msgspec.to_builtins(calls))
    return Observation(outcome, None, calls_fingerprint, original.senders)


def describe_original(observed: Observation) -> OriginalTurnMetrics:
    outcome = observed.outcome
    kinds = list(dict.fromkeys(finding.kind for finding in outcome.findings or ()))
    return OriginalTurnMetrics(
        outcome.documents, kinds, outcome.latency_ms, outcome.cost_cents, observed.senders
    )
