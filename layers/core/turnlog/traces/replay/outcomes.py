"""A turn's outcome, reduced to the fields that checks and the replay table need."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from turnlog.traces.conventions.frameworks.native import RECORDER_SCOPE
from turnlog.traces.conventions.registry import HANDOFF_PREFIXES
from turnlog.traces.findings.rules import Finding
from turnlog.traces.formats.export_json import to_case_call
from turnlog.traces.models import Turn
from turnlog.traces.sources.checks import AnswerFinding

Aspect = Literal["status", "answer", "sources", "tools", "findings", "latency", "cost"]

_MAX_TEXT_CHARACTERS = 2000
_MAX_LIST_ITEMS = 20
_TOKEN_CHARACTERS = "".join(map(chr, range(33, 127)))
_MIN_RELATIVE_CHANGE = 0.1  # minimum reported change in latency or cost


class Document(Struct, gc=False):
    name: str  # or its id, if it has no name
    id: str | None = None
    followed: bool | None = None  # None if the trace lacks the text to determine it


class Tool(Struct, gc=False):
    name: str
    calls: int = 0
    errors: int = 0
    refused: int = 0
    from_recording: int = 0


class Found(Struct, gc=False):
    kind: str
    message: str


class Outcome(Struct, gc=False):
    """A turn's outcome. None means unknown, as for an original described only by a case file."""

    conversation_id: str | None = None
    turn_id: str | None = None
    status: str | None = None
    error: str | None = None
    answer: str | None = None
    documents: list[Document] | None = None
    tools: list[Tool] | None = None
    findings: list[Found] | None = None
    latency_ms: int | None = None
    cost_cents: float | None = None  # also None if it is only partly priced
    steps_truncated: bool = False
    missing_step_count: int = 0  # steps that never arrived, or that started and never ended
    unguarded_tools_run: list[str] = []
    untraced_tools: list[str] = []  # called without trace context during this what-if run
    # By evaluator, for those that the `min_scores` check names.
    scores: dict[str, float] = {}
    score_errors: dict[str, str] = {}

    @property
    def is_incomplete(self) -> bool:
        return self.steps_truncated or self.missing_step_count > 0


class Observation(Struct, gc=False):
    """An outcome, with fingerprints that detect changed content under an unchanged name."""

    outcome: Outcome
    hits: bytes | None = None
    calls: bytes | None = None
    senders: int = 1  # the number of exporters, each of which flushes independently


def build_outcome(
    turn: Turn, followed_hits: Sequence[int], findings: Iterable[Finding | AnswerFinding]
) -> Outcome:
    documents: dict[tuple[str, str | None], Document] = {}
    for index, hit in enumerate(turn.retrievals):
        name = hit.document_name or hit.document_id or hit.url or "an unnamed document"
        document = documents.setdefault(
            (name, hit.document_id), Document(name, hit.document_id, False)
        )
        if index in followed_hits:
            document.followed = True
        elif not (document.followed or (hit.content and turn.assistant_response)):
            document.followed = None
    tools: dict[str, Tool] = {}
    for call in turn.tool_calls:
        tool = tools.setdefault(call.tool, Tool(call.tool))
        tool.calls += 1
        tool.from_recording += call.from_recording
        tool.errors += call.status == "error"
        tool.refused += call.status in ("rejected", "withdrawn")
    outcome = Outcome(
        turn.conversation_id,
        turn.id,
        turn.status,
        turn.error,
        turn.assistant_response,
        sorted(documents.values(), key=lambda document: not document.followed),
        list(tools.values()),
        [Found(finding.kind, finding.message) for finding in findings],
        turn.latency_ms,
        None if turn.is_partly_priced() else turn.get_billed_cents(),
        turn.steps_truncated,
        turn.missing_step_count + sum(step.status == "running" for step in turn.steps),
    )
    outcome.unguarded_tools_run = sorted(
        {
            call.tool
            for call in turn.tool_calls
            if call.has_run_unguarded() and not call.tool.startswith(HANDOFF_PREFIXES)
        }
    )
    return outcome


def observe_turn(
    turn: Turn, followed_hits: Sequence[int], findings: Iterable[Finding | AnswerFinding]
) -> Observation:
    outcome = build_outcome(turn, followed_hits, findings)
    hits = [(h.document_id or h.document_name, h.chunk, h.content) for h in turn.retrievals]
    calls = list(map(to_case_call, turn.tool_calls))
    senders = {
        (str(step.otel.resource.get("service.name")), step.otel.scope == RECORDER_SCOPE)
        for step in turn.steps
        if step.kind in ("agent", "model", "tool", "retrieval")
    }
    return Observation(
        outcome, compute_fingerprint(hits), compute_fingerprint(calls), max(len(senders), 1)
    )


def has_lost_sources(before: Outcome, after: Outcome) -> bool:
    """Return whether `before` retrieved or followed a document, and `after` no longer does."""
    if not before.documents or after.documents is None:
        return False
    if any(document.followed for document in before.documents):
        return all(document.followed is False for document in after.documents)
    return not after.documents


def compute_fingerprint(value: Any) -> bytes:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).digest()[:8]


def list_changed_aspects(before: Observation, after: Observation) -> list[Aspect]:
    """Return the aspects that differ between `before` and `after`, ignoring unknown values."""
    old, new = before.outcome, after.outcome

    def differs(old_value: object, new_value: object) -> bool:
        return old_value is not None and old_value != new_value

    def has_changed_significantly(old_value: float | None, new_value: float | None) -> bool:
        return (
            old_value is not None
            and new_value is not None
            and abs(new_value - old_value) > old_value * _MIN_RELATIVE_CHANGE
        )

    def get_sources(outcome: Outcome) -> object:
        documents = outcome.documents
        return (
            None if documents is None else {(item.name, bool(item.followed)) for item in documents}
        )

    def count_rejections(outcome: Outcome) -> int:
        return sum(tool.refused for tool in outcome.tools or ())

    def get_finding_kinds(outcome: Outcome) -> object:
        return None if outcome.findings is None else {item.kind for item in outcome.findings}

    changes: dict[Aspect, bool] = {
        "status": differs(old.status, new.status),
        "answer": old.answer != new.answer and (old.answer or old.status) is not None,
        "sources": differs(before.hits, after.hits) or differs(get_sources(old), get_sources(new)),
        "tools": differs(before.calls, after.calls)
        or count_rejections(old) != count_rejections(new),
        "findings": differs(get_finding_kinds(old), get_finding_kinds(new)),
        "latency": has_changed_significantly(old.latency_ms, new.latency_ms),
        "cost": has_changed_significantly(old.cost_cents, new.cost_cents),
    }
    return [aspect for aspect, has_changed in changes.items() if has_changed]


def truncate_outcome(outcome: Outcome) -> Outcome:
    """Truncate `outcome` so that a thousand outcomes fit in one response."""
    return msgspec.structs.replace(
        outcome,
        answer=truncate_text(outcome.answer),
        error=truncate_text(outcome.error),
        documents=outcome.documents and outcome.documents[:_MAX_LIST_ITEMS],
        tools=outcome.tools and outcome.tools[:_MAX_LIST_ITEMS],
    )


def truncate_text(text: str | None) -> str | None:
    """Truncate `text` at a word boundary, so that no unrecognizable part of a secret remains."""
    if text is None or len(text) <= _MAX_TEXT_CHARACTERS:
        return text
    prefix = text[:_MAX_TEXT_CHARACTERS]
    return f"{prefix[: len(prefix.rstrip(_TOKEN_CHARACTERS))]}…"
