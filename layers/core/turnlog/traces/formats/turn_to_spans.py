"""Converts a posted turn to spans, so that all turns share one analysis path."""

import re
from collections import defaultdict
from collections.abc import Container
from datetime import datetime
from typing import Any

from turnlog import ids
from turnlog.errors import InvalidInputError
from turnlog.traces.analysis.scores import USER_FEEDBACK, collect_scores, is_feedback
from turnlog.traces.analysis.span_summary import ReportedMetrics
from turnlog.traces.conventions.frameworks import native
from turnlog.traces.formats.score_spans import build_score_span
from turnlog.traces.formats.turn_input import (
    PostedRetrieval,
    PostedScore,
    PostedStep,
    PostedToolCall,
    PostedTurn,
)
from turnlog.traces.json_values import as_text, format_iso_time, to_unix_ns
from turnlog.traces.models import Score
from turnlog.traces.otlp.span import (
    STATUS_ERROR,
    Attributes,
    Span,
    SpanOrigin,
    make_span,
    write_attributes,
)

_NS_PER_MS = 10**6
_SPAN_ID_PATTERN = re.compile(r"(?!0{16})[0-9a-f]{16}")


def to_spans(
    turn: PostedTurn,
    turn_id: str,
    trace_id: bytes,
    agent_id: str,
    conversation_id: str,
    now_ns: int,
    rank: int = 0,
) -> list[Span]:
    """Convert `turn` to spans. `rank` adds nanoseconds to order turns with equal start times."""
    identity = {"turnlog.conversation.id": conversation_id, "turnlog.agent.id": agent_id}
    if turn_id != trace_id.hex():
        identity["turnlog.turn.id"] = turn_id
    if turn.steps and all(step.otel for step in turn.steps):
        spans = _restore_exported_spans(turn, trace_id, identity)
    else:
        spans = _SpanBuilder(turn, trace_id, now_ns, rank % 1000).build_spans(identity)
    root_span = spans[0]
    scores = _collect_posted_scores(turn, spans) if turn.scores or turn.feedback else []
    return spans + [
        build_score_span(score, trace_id, conversation_id, root_span.id) for score in scores
    ]


def _collect_posted_scores(turn: PostedTurn, spans: list[Span]) -> list[Score]:
    """Return the scores of `turn` that are not already events of `spans`."""
    event_scores = collect_scores(spans)
    event_score_ids = {score.id for score in event_scores}
    posted = [score for score in turn.scores if score.id not in event_score_ids]
    name_value_pairs = {(s.name, s.value) for s in event_scores} | {
        (s.name, s.value) for s in posted
    }
    if turn.feedback and not any(is_feedback(name, value) for name, value in name_value_pairs):
        posted.append(PostedScore(name=USER_FEEDBACK, value=turn.feedback == "up"))
    return [
        Score(
            **score.model_dump(exclude={"id", "created_at"}),
            id=score.id or f"posted-{index}",
            created_at=format_iso_time(
                to_unix_ns(score.created_at)
                if score.created_at
                else spans[0].start_ns + index * 1000
            ),
        )
        for index, score in enumerate(posted)
    ]


def _to_span_id(step_id: str) -> bytes:
    return (
        bytes.fromhex(step_id) if _SPAN_ID_PATTERN.fullmatch(step_id) else ids.derive_id(8, step_id)
    )


def _restore_exported_spans(turn: PostedTurn, trace_id: bytes, identity: Attributes) -> list[Span]:
    origins: dict[str, SpanOrigin] = {}
    spans, costs = [], _collect_settings_costs(turn)
    for index, step in enumerate(turn.steps):
        assert step.otel
        otel, attributes = step.otel, step.attributes | costs.get(step.id, {})
        if index == 0:
            attributes |= identity
            # The labels may have been on a parent that was not exported, such as a session span.
            if step.parent_id:
                attributes = _build_label_attributes(turn) | attributes
        origin_key = repr((otel.resource, otel.scope))
        if origin_key not in origins:
            origins[origin_key] = SpanOrigin.from_attributes(otel.resource, otel.scope)
        events = [
            {
                "name": e.name,
                "time_unix_nano": e.time_unix_nano,
                "attributes": write_attributes(e.attributes),
            }
            for e in step.events
        ]
        spans.append(
            make_span(
                origins[origin_key],
                attributes,
                trace_id=trace_id,
                span_id=_to_span_id(step.id or f"step {index}"),
                parent_span_id=_to_span_id(step.parent_id) if step.parent_id else b"",
                name=step.name,
                kind=otel.kind,
                flags=otel.flags,
                start_time_unix_nano=otel.start_unix_nano,
                end_time_unix_nano=otel.end_unix_nano,
                status={"code": otel.status_code, "message": otel.status_message},
                events=events,
            )
        )
    return spans


def _collect_settings_costs(turn: PostedTurn) -> dict[str | None, Attributes]:
    """Return cost attributes by step id, since an export omits the agent's price settings."""
    costs: dict[str | None, Attributes] = {}
    for step in turn.steps:
        if step.cost_source == "settings":
            is_turn_root = "turnlog.row" in step.attributes
            cents = turn.cost_cents if is_turn_root else step.cost_cents
            costs[step.id] = {"turnlog.cost_cents": cents}
    models = {step.id for step in turn.steps if step.kind == "model"}
    for call in turn.tool_calls:
        if call.cost_cents is not None and call.step_id in models:  # it has no span of its own
            prices = costs.setdefault(call.step_id, {}).setdefault(native.REQUESTED_CENTS, {})
            prices[call.tool] = call.cost_cents
    return costs


class _SpanBuilder:
    """Builds a root span with the row's metrics, and child spans for calls, hits and steps."""

    def __init__(self, turn: PostedTurn, trace_id: bytes, now_ns: int, offset_ns: int) -> None:
        self._turn, self._trace_id, self._offset_ns = turn, trace_id, offset_ns
        self._origin = SpanOrigin.from_attributes({}, "turnlog")
        self._steps = {step.id or f"step {n}": step for n, step in enumerate(turn.steps)}
        if len(self._steps) < len(turn.steps):
            raise InvalidInputError("steps: two of them have the same id.")
        top_level_ids = [
            name for name, step in self._steps.items() if step.parent_id not in self._steps
        ]
        is_root = len(top_level_ids) == 1 and self._steps[top_level_ids[0]].kind in (
            "agent",
            "other",
        )
        self._root_name = top_level_ids[0] if is_root else "turn"
        self._root = (
            self._steps.pop(top_level_ids[0]) if is_root else PostedStep(kind="agent", name="turn")
        )
        self._latency_ms, self._prep_ms = _resolve_latencies(turn, self._root)
        timestamp = turn.created_at or self._root.started_at
        self._start_ns = _to_validated_ns(timestamp) + offset_ns if timestamp else now_ns
        self._clock_ns = self._start_ns + (self._prep_ms or 0) * _NS_PER_MS

    def build_spans(self, identity: Attributes) -> list[Span]:
        turn = self._turn
        hits: defaultdict[str, list[PostedRetrieval]] = defaultdict(list)
        for hit in turn.retrievals:
            hits[self._resolve_step_id(hit.step_id, "retrieval", None, ())].append(hit)
        calls: dict[str, PostedToolCall] = {}
        for call in turn.tool_calls:
            calls[self._resolve_step_id(call.step_id, "tool", call.tool, calls)] = call
        spans = [self._build_root_span(identity)]
        for name, step in self._steps.items():
            attributes = _build_step_attributes(step)
            if name in hits:
                attributes["gen_ai.retrieval.documents"] = as_text(
                    [hit.model_dump(by_alias=True, exclude={"step_id"}) for hit in hits[name]]
                )
            if call_of_step := calls.get(name):
                attributes |= _build_call_attributes(call_of_step)
                step = step.model_copy()
                step.error = call_of_step.error or step.error
                step.latency_ms = step.latency_ms or call_of_step.latency_ms
            spans.append(self._build_step_span(name, step, attributes))
        return spans

    def _resolve_step_id(
        self, step_id: str | None, kind: Any, name: str | None, assigned_ids: Container[str]
    ) -> str:
        """Return the id of the step for a tool call or hit, creating the step if none matches."""
        referenced_step = self._steps.get(step_id or "")
        if (
            step_id
            and referenced_step
            and step_id not in assigned_ids
            and (referenced_step.kind == kind or name is None)
        ):
            return step_id
        for key, step in self._steps.items() if self._turn.steps or name is None else ():
            if step.kind == kind and key not in assigned_ids and name in (None, step.name):
                return key
        key = f"{kind} {len(self._steps)}"
        self._steps[key] = PostedStep(kind=kind, name=name or "retrieval")
        if kind == "retrieval":
            self._steps[key].latency_ms = self._turn.retrieval_ms
        return key

    def _build_root_span(self, identity: Attributes) -> Span:
        turn, root = self._turn, self._root
        metrics = ReportedMetrics(
            self._prep_ms,
            _round_ms(turn.retrieval_ms),
            _round_ms(turn.model_ms),
            _round_ms(turn.tool_ms),
            None if turn.tool_calls else turn.tool_call_count,
            None if turn.retrievals else turn.retrieval_count,
            turn.tokens_used,
            turn.status,
            turn.cached_input_tokens,
            turn.reasoning_tokens,
            _round_ms(turn.first_token_ms),
            turn.metadata_truncated or None,
        )
        root_attributes = {
            "turnlog.step.kind": "agent",
            "turnlog.row": as_text(metrics),
            "turnlog.input": turn.user_message,
            "turnlog.output": turn.assistant_response,
            "turnlog.cost_cents": turn.cost_cents,
            "gen_ai.request.model": turn.model,
            "gen_ai.usage.input_tokens": turn.input_tokens,
            "gen_ai.usage.output_tokens": turn.output_tokens,
            "gen_ai.usage.total_tokens": turn.tokens_used,
            "gen_ai.usage.cache_read.input_tokens": turn.cached_input_tokens,
        }
        failed = turn.status == "failed" or (turn.status is None and bool(turn.error))
        return self._build_span(
            self._root_name,
            None,
            root.name,
            _build_step_attributes(root)
            | _drop_none(root_attributes)
            | _build_label_attributes(turn)
            | identity,
            (self._start_ns, self._latency_ms),
            (turn.error or root.error or "") if failed else None,
        )

    def _build_step_span(self, name: str, step: PostedStep, attributes: Attributes) -> Span:
        if step.started_at:
            start_ns = _to_validated_ns(step.started_at) + self._offset_ns
        elif step.kind == "retrieval":
            start_ns = self._start_ns
        else:
            start_ns = self._clock_ns
            self._clock_ns += max(round((step.latency_ms or 0) * _NS_PER_MS), 1000)
        parent = step.parent_id if step.parent_id in self._steps else self._root_name
        error = step.error or ("" if step.status in ("error", "failed") else None)
        return self._build_span(
            name, parent, step.name, attributes, (start_ns, step.latency_ms or 0), error
        )

    def _build_span(
        self,
        step_id: str,
        parent: str | None,
        name: str,
        attributes: Attributes,
        timing: tuple[int, float],
        error: str | None,
    ) -> Span:
        start_ns, latency_ms = timing
        if self._turn.status not in (None, "succeeded", "failed"):
            attributes = attributes | {native.PROVISIONAL_ATTRIBUTE: True}
        return make_span(
            self._origin,
            attributes,
            trace_id=self._trace_id,
            span_id=_to_span_id(step_id),
            parent_span_id=_to_span_id(parent) if parent else b"",
            name=name,
            start_time_unix_nano=start_ns,
            end_time_unix_nano=start_ns + round(latency_ms * _NS_PER_MS),
            status=None if error is None else {"code": STATUS_ERROR, "message": error},
        )


def _resolve_latencies(turn: PostedTurn, root: PostedStep) -> tuple[int, int | None]:
    """Return the total and prep latency, derived from any two of total, prep and graph latency."""
    total, prep, graph = map(
        _round_ms, (turn.latency_ms, turn.prep_latency_ms, turn.graph_latency_ms)
    )
    if total is None:
        total = (prep or 0) + (graph or 0) or _round_ms(root.latency_ms) or 0
    if prep is None and graph is not None:
        prep = total - graph
    if prep is not None and not 0 <= prep <= total:
        raise InvalidInputError("latency_ms: it is less than prep_latency_ms or graph_latency_ms.")
    return total, 0 if prep is None and not turn.steps else prep


def _build_label_attributes(turn: PostedTurn) -> Attributes:
    return _drop_none(
        {
            "user.id": turn.user_id,
            "turnlog.release": turn.release,
            "turnlog.environment": turn.environment,
            "turnlog.prompt_version": turn.prompt_version,
            "turnlog.tags": turn.tags or None,
            "turnlog.metadata": as_text(turn.metadata) if turn.metadata else None,
        }
    )


def _build_step_attributes(step: PostedStep) -> Attributes:
    attributes = {
        "turnlog.step.kind": step.kind,
        "input.value": None if step.input is None else as_text(step.input),
        "output.value": None if step.output is None else as_text(step.output),
        "gen_ai.request.model": step.model,
        "gen_ai.usage.total_tokens": step.tokens_used,
        "gen_ai.usage.cache_read.input_tokens": step.cached_input_tokens,
        "gen_ai.usage.reasoning.output_tokens": step.reasoning_tokens,
        "turnlog.first_token_ms": step.first_token_ms,
        "turnlog.cost_cents": step.cost_cents,
    }
    return step.attributes | _drop_none(attributes)


def _build_call_attributes(call: PostedToolCall) -> Attributes:
    def as_json(value: Any) -> str | None:
        return None if value is None else as_text([value])[1:-1]

    return _drop_none(
        {
            "gen_ai.tool.name": call.tool,
            "turnlog.tool.type": call.type,
            "gen_ai.tool.call.arguments": as_json(call.input),
            "gen_ai.tool.call.result": as_json(call.output),
            "turnlog.cost_cents": call.cost_cents,
        }
    )


def _drop_none(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _round_ms(milliseconds: float | None) -> int | None:
    return None if milliseconds is None else round(milliseconds)


def _to_validated_ns(timestamp: datetime) -> int:
    if not 1971 <= timestamp.year <= 2200:
        raise InvalidInputError(f"The time {timestamp.isoformat()} is not between 1971 and 2200.")
    return to_unix_ns(timestamp)
