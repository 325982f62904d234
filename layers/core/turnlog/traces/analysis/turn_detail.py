"""Builds a full turn, with every payload, from its spans."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any, Literal
from urllib.parse import quote

import msgspec

from turnlog.traces.analysis.decisions import (
    apply_decision,
    apply_guard_attributes,
    apply_resolution,
)
from turnlog.traces.analysis.latency import compute_active_duration_ns, list_approval_waits
from turnlog.traces.analysis.missing_steps import count_missing_steps
from turnlog.traces.analysis.scores import collect_scores
from turnlog.traces.analysis.span_summary import SpanSummary, summarise_span
from turnlog.traces.analysis.status import find_failed_step
from turnlog.traces.analysis.tool_calls import ResolvedToolCall
from turnlog.traces.analysis.turn_summary import TurnAnalysis, find_opening_step
from turnlog.traces.analysis.user_message import extract_user_message
from turnlog.traces.conventions import provider_tools
from turnlog.traces.conventions.documents import list_dropped_hits
from turnlog.traces.conventions.frameworks import native
from turnlog.traces.conventions.messages import Message, RequestedCall
from turnlog.traces.conventions.question_answer import strip_reasoning, strip_reasoning_fields
from turnlog.traces.conventions.recorded_calls import list_answered_calls
from turnlog.traces.conventions.registry import FAILURE_NOTICES, TOOL_TYPES
from turnlog.traces.conventions.returned_errors import extract_returned_error
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.json_values import as_name, as_text, format_iso_time, parse_structured
from turnlog.traces.models import (
    AgentSettings,
    Otel,
    Retrieval,
    Row,
    Step,
    StepEvent,
    StepStatus,
    ToolCall,
    ToolType,
    Turn,
)
from turnlog.traces.otlp.span import Span
from turnlog.traces.pricing import costs
from turnlog.traces.pricing.costs import LineItem


class TurnDetailBuilder:
    """Combines a turn's `analysis` with the `readers` of all its spans, or of a subset."""

    def __init__(
        self, analysis: TurnAnalysis, readers: Iterable[SpanReader], settings: AgentSettings
    ) -> None:
        self._analysis, self._tree, self._settings = analysis, analysis.tree, settings
        self._readers = {reader.span.id: reader for reader in readers}
        self._billable_calls = {
            billable_call.step.id: billable_call for billable_call in analysis.billable_calls
        }
        self._calls = {call.step.id: call for call in analysis.calls if call.step}
        self._waits = list_approval_waits(analysis.tree)
        self._steps: dict[bytes, Step] = {}
        self._span_summaries: dict[bytes, SpanSummary] = {}

    def build_turn(self, row: Row, *, steps_truncated: bool) -> Turn:
        failure = find_failed_step(self._tree) if row.status == "failed" else None
        turn = Turn(
            **msgspec.structs.asdict(row),
            error=self._readers[failure.id].get_error() if failure else None,
            steps_truncated=steps_truncated,
            steps=[self._build_step(summary) for summary in self._tree.steps if summary.id],
            tool_calls=self._build_tool_calls(),
            retrievals=self._build_retrievals(),
            missing_step_count=count_missing_steps(
                self._tree, self._readers, self._get_prompt, row.status
            ),
            scores=collect_scores(self._list_scored_spans()),
        )
        turn.user_message, turn.assistant_response = self.get_exchange(row)
        if row.unpriced_models:
            lines = (
                line
                for billable_call in self._analysis.billable_calls
                if (line := billable_call.to_line_item())
            )
            turn.total_only_models = costs.list_total_only_models(lines, self._settings)
        return turn

    def _get_prompt(self, step_id: bytes) -> list[Message]:
        return _filter_messages(self._steps[step_id].input)

    def _list_scored_spans(self) -> list[Span]:
        readers = (self._readers.get(step.id) for step in self._tree.steps + self._tree.scores)
        scores = {score.id for score in self._tree.scores}
        return [r.span for r in readers if r and (r.span.events or r.span.id in scores)]

    def get_exchange(self, row: Row) -> tuple[str | None, str | None]:
        """Return the full user message and the agent's answer."""
        message = row.user_message
        if (opening := find_opening_step(self._tree)) and opening.id:
            reader = self._readers[opening.id]
            prompt = reader.read_latest_inputs()[0] if opening.kind == "model" else None
            message = prompt or reader.read_question()
        return message, self._get_answer(finished=row.status == "succeeded")

    def get_transcript_exchange(self, row: Row) -> tuple[str | None, str | None]:
        """Return the exchange without templates, retrieved text or reasoning, for transcripts."""
        message, answer = self.get_exchange(row)
        tree = self._tree
        opening = find_opening_step(tree)
        if not opening and not message and not any(step.resumes for step in tree.steps):
            # A framework's template is not a user message, but may contain one.
            opening = next(iter(tree.list_main_steps("model")), None)
        if opening and opening.id:
            message = extract_user_message(tree, self._readers, opening, message)
        answer = answer and strip_reasoning(answer)
        return message, answer and strip_reasoning_fields(answer)

    def _get_answer(self, *, finished: bool) -> str | None:
        path = [self._readers[step.id] for step in reversed(self._tree.last_path) if step.id]
        for reader in path:
            if explicit_answer := reader.fields.get("stated_output"):
                return as_text(explicit_answer)
        if not finished:
            return None  # a failed or paused turn's output contains earlier turns' answers
        answers = (
            reader.read_answer() for reader in path if reader.kind in ("agent", "other", "model")
        )
        answer = next(filter(None, answers), None)
        # Some frameworks end the agent's copy of the model's text with a newline.
        if answer and answer[-1] == "\n" and path[-1].read_answer() == answer[:-1]:
            return answer[:-1]
        return answer

    def build_step_snapshot(self, reader: SpanReader) -> Step:
        """Build the step for the version of the span in `reader`, even if a later version is
        stored.
        """
        self._span_summaries = self._span_summaries or {
            summary.id: summary for summary in self._tree.steps
        }
        span = reader.span
        self._readers[span.id] = reader
        summary = self._span_summaries[span.id]
        return self._build_step(
            summary if summary.end_ns == span.end_ns else summarise_span(reader)
        )

    def build_uncached_step(self, reader: SpanReader) -> Step:
        """Build a step from `reader` without replacing the cached step or reader."""
        span_id = reader.span.id
        cached = self._readers[span_id], self._steps[span_id]
        step = self.build_step_snapshot(reader)
        self._readers[span_id], self._steps[span_id] = cached
        return step

    def _build_step(self, summary: SpanSummary) -> Step:
        reader = self._readers[summary.id]
        span = reader.span
        billable_call, call = self._billable_calls.get(summary.id), self._calls.get(summary.id)
        line = (
            billable_call.to_line_item() if billable_call else call.to_line_item() if call else None
        )
        usage = billable_call.usage if billable_call else None
        if self._tree.posted_root:  # the row uses reported totals, so these are not summed
            if summary.cost_cents is not None:
                line = LineItem("turn", "", 1, summary.cost_cents, True)
            usage = usage or (summary.model.usage if summary.model else None)
        cents, cost_source = costs.price_line_item(line, self._settings) if line else (None, None)
        self._steps[summary.id] = step = Step(
            summary.id.hex(),
            summary.parent_id.hex() or None,
            summary.kind,
            span.name,
            _get_step_status(summary),
            format_iso_time(summary.start_ns),
            self._compute_latency_ms(summary),
            *_read_payloads(reader),
            _get_step_error(summary, reader),
            reader.get_model() if summary.kind in ("model", "embedding") or billable_call else None,
            usage.total if usage else None,
            costs.round_cents(cents),
            cost_source,
            span.attributes,
            [StepEvent(event.name, str(event.time_ns), event.attributes) for event in span.events],
            Otel(
                span.kind,
                span.flags,
                span.status_code,
                span.status_message,
                str(span.start_ns),
                str(span.end_ns),
                span.origin.scope_name,
                span.origin.resource,
            ),
        )
        if model_info := summary.model:
            step.first_token_ms = model_info.first_token_ms
            if usage:
                step.cached_input_tokens = None if usage.input is None else usage.cache_read
                step.reasoning_tokens = (
                    billable_call.model_info if billable_call else model_info
                ).reasoning_tokens
        return step

    def _compute_latency_ms(self, summary: SpanSummary) -> float | None:
        if not summary.end_ns:
            return None
        waits = [] if summary.kind == "approval" else self._waits
        return round(compute_active_duration_ns(summary.start_ns, summary.end_ns, waits) / 1e6, 3)

    def _build_tool_calls(self) -> list[ToolCall]:
        calls, tree = self._analysis.calls, self._tree
        if not calls:
            return []
        ancestor_ids_by_type: list[tuple[ToolType, set[bytes]]] = [
            ("subagent", tree.collect_ancestor_ids(s for s in tree.steps if s.kind == "agent")),
            (
                "knowledge_search",
                tree.collect_ancestor_ids(s for s in tree.steps if s.kind == "retrieval"),
            ),
        ]
        results = self._find_results_in_messages(
            [
                call
                for call in calls
                if not call.step or self._get_recorded_payload(call, "output") is None
            ]
        )
        return [self._build_tool_call(call, ancestor_ids_by_type, results) for call in calls]

    def _get_recorded_payload(
        self, call: ResolvedToolCall, payload_name: Literal["input", "output"]
    ) -> Any:
        """Return the input or output of the outermost span of `call` that has one."""
        steps = (self._steps[span.id] for span in (call.step, *call.duplicate_spans) if span)
        return next(
            (value for step in steps if (value := getattr(step, payload_name)) is not None), None
        )

    def _build_tool_call(
        self,
        call: ResolvedToolCall,
        ancestor_ids_by_type: list[tuple[ToolType, set[bytes]]],
        results: dict[ResolvedToolCall, Message],
    ) -> ToolCall:
        source_span = call.step or call.requested_by or call.seen_in or call.approval
        assert source_span
        step, reader = self._steps[source_span.id], self._readers[source_span.id]
        line = call.to_line_item()
        tool_call = ToolCall(
            tool=call.name,
            type="subagent" if call.is_handoff else "function",
            input=step.input if source_span.kind != "model" else None,
            output=None,
            error=None,
            step_id=step.id,
            latency_ms=None,
            cost_cents=costs.round_cents(costs.price_line_item(line, self._settings)[0])
            if line
            else None,
            call_id=call.call_id,
            status="error" if call.failed else "ok" if call.ran else "pending",
            approval_id=None,
        )
        if call.duplicate_spans:
            tool_call.input = self._get_recorded_payload(call, "input")
        for outer in self._tree.iter_ancestors(call.step) if call.step and call.call_id else ():
            if outer.kind == "agent":
                arguments_by_call = self._readers[outer.id].fields.get("arguments_by_call", {})
                tool_call.input = (
                    parse_structured(arguments_by_call.get(call.call_id)) or tool_call.input
                )
                break
        # A span may have only a single argument's value, while the request also has its name.
        if type(tool_call.input) is not dict and (request := self._find_request(call)):
            tool_call.input = tool_call.input if request.arguments is None else request.arguments
        if call.step:
            tool_call.output, tool_call.latency_ms = (
                self._get_recorded_payload(call, "output"),
                step.latency_ms,
            )
            if tool_call.output is None and not call.is_handoff and (result := results.get(call)):
                tool_call.output = result.content
            if call.failed:
                tool_call.error = step.error or self._steps[call.duplicate_spans[-1].id].error
            tool_call.type = (
                _infer_tool_type(reader, call.step, ancestor_ids_by_type) or tool_call.type
            )
            if tool_call.type == "function" and any(span.is_mcp for span in call.duplicate_spans):
                tool_call.type = "mcp"
            if call.ran and not call.step.end_ns:
                tool_call.status = "running"
        elif result := results.get(call):
            tool_call.output, tool_call.error = (
                result.content,
                as_text(result.content) if call.failed else None,
            )
        if call.provider_call:
            tool_call.type = provider_tools.get_tool_type(call.name) or tool_call.type
        is_returned = call.step and call.step.returned_error
        if (
            tool_call.error
            and not is_returned
            and _is_error_echo(tool_call.output, tool_call.error)
        ):
            tool_call.output = None  # the output remains available on the step
        apply_resolution(tool_call, call.resolution)
        if call.approval:
            attributes = self._readers[call.approval.id].span.attributes
            tool_call.approval_id = as_name(attributes.get(native.APPROVAL_ID))
            apply_decision(tool_call, call.approval.approval, self._steps[call.approval.id].output)
        for span in (call.step, *call.duplicate_spans) if call.step else ():
            apply_guard_attributes(tool_call, self._readers[span.id].span.attributes)
        return tool_call

    def _find_request(self, call: ResolvedToolCall) -> RequestedCall | None:
        if call.seen_in:
            answered = list_answered_calls(self._readers[call.seen_in.id].read_input_messages())
            return answered[call.request_index] if call.request_index < len(answered) else None
        if not call.requested_by:
            return None
        outputs = self._steps[call.requested_by.id].output
        if not (outputs and type(outputs) is list and type(outputs[0]) is Message):
            # Only a model step's output is already parsed into messages.
            outputs = self._readers[call.requested_by.id].read_output_messages()
        requests = [request for message in outputs for request in message.tool_calls or ()]
        same_name = [request for request in requests if request.name == call.name]
        by_id = (request for request in same_name if request.id and request.id == call.call_id)
        request: RequestedCall = next(by_id, requests[call.request_index])
        return request

    def _find_results_in_messages(
        self, calls: list[ResolvedToolCall]
    ) -> dict[ResolvedToolCall, Message]:
        """Find the results of `calls` in the requesting step's output or a later step's input."""
        calls_by_requester: dict[bytes, list[ResolvedToolCall]] = {}
        calls_by_prompt: dict[bytes, list[ResolvedToolCall]] = {}
        for call in calls:
            if call.seen_in:
                calls_by_prompt.setdefault(call.seen_in.id, []).append(call)
            elif call.requested_by:
                calls_by_requester.setdefault(call.requested_by.id, []).append(call)
        results: dict[ResolvedToolCall, Message] = {}
        pending_calls: dict[
            str, list[ResolvedToolCall]
        ] = {}  # by call id, or by tool name if the provider sets no call id

        def assign_results(messages: Any) -> None:
            for message in messages:
                if queue := pending_calls.get(message.tool_call_id) or pending_calls.get(
                    message.name
                ):
                    results[queue.pop(0)] = message

        for summary in self._tree.steps if calls_by_requester or calls_by_prompt else ():
            if summary.kind == "model":
                step = self._steps[summary.id]
                for call in calls_by_prompt.get(summary.id, ()):
                    pending_calls.setdefault(call.call_id or call.name, []).append(call)
                assign_results(_list_latest_results(step.input))
                for call in calls_by_requester.get(summary.id, ()):
                    pending_calls.setdefault(call.call_id or call.name, []).append(call)
                assign_results(m for m in _filter_messages(step.output) if m.role == "tool")
        return results

    def _build_retrievals(self) -> list[Retrieval]:
        hits = []
        for summary in self._tree.list_retrieval_steps():
            for hit in self._readers[summary.id].read_hits():
                hit.step_id = summary.id.hex()
                hit.url = _build_hit_url(hit, self._settings.knowledge_base_url)
                hits.append(hit)
        return hits


def _filter_messages(value: Any) -> list[Message]:
    return [item for item in value if type(item) is Message] if type(value) is list else []


def _list_latest_results(prompt: Any) -> list[Message]:
    """Return the tool results that follow the last assistant message in `prompt`."""
    trailing_messages = takewhile(
        lambda message: message.role != "assistant", reversed(_filter_messages(prompt))
    )
    return [message for message in trailing_messages if message.role == "tool"][::-1]


def _is_error_echo(output: Any, error: str) -> bool:
    if type(output) is str:
        return error in output or output.startswith(FAILURE_NOTICES)
    return bool(output == {"error": error})


def _get_step_error(summary: SpanSummary, reader: SpanReader) -> str | None:
    if summary.returned_error:
        return extract_returned_error(reader.read_result()) or "The tool returned an error."
    return reader.get_error() if summary.failed else None


def _get_step_status(summary: SpanSummary) -> StepStatus:
    if summary.failed or summary.returned_error:
        return "error"
    if summary.paused or summary.approval == "pending":
        return "paused"
    return "ok" if summary.end_ns else "running"


def _read_payloads(reader: SpanReader) -> tuple[Any, Any]:
    fields = reader.fields
    if reader.kind in ("tool", "approval"):
        return reader.read_arguments(), reader.read_result()
    if "candidates" in fields:
        kept = reader.read_hits()
        ranking = {"kept": kept, "dropped": list_dropped_hits(reader.read_candidates(), kept)}
        return reader.read_question(), msgspec.to_builtins(ranking)
    is_model = reader.kind == "model"
    inputs, outputs = (
        (reader.read_input_messages(), reader.read_output_messages()) if is_model else ([], [])
    )
    if outputs and not outputs[-1].content and not outputs[-1].tool_calls:
        outputs[-1].content = reader.read_answer()
    return (
        inputs
        or fields.get("input_text")
        or parse_structured(fields.get("input"))
        or reader.read_question(),
        outputs
        or fields.get("output_text")
        or parse_structured(fields.get("output"))
        or reader.read_answer(),
    )


def _infer_tool_type(
    reader: SpanReader, step: SpanSummary, ancestor_ids_by_type: list[tuple[ToolType, set[bytes]]]
) -> ToolType | None:
    reported_type = str(reader.fields.get("tool_type")).lower()
    if reader.fields.get("stated_tool_type") == "function":
        return "function"
    if reported_type in TOOL_TYPES:
        return TOOL_TYPES[reported_type]
    if step.hits:
        return "knowledge_search"
    return next(
        (tool_type for tool_type, step_ids in ancestor_ids_by_type if step.id in step_ids), None
    )


def _build_hit_url(hit: Retrieval, pattern: str | None) -> str | None:
    if pattern and hit.document_id:
        chunk = "" if hit.chunk is None else quote(str(hit.chunk), safe="")
        url = pattern.replace("{chunkIndex}", chunk)
        return url.replace("{documentId}", quote(hit.document_id, safe=""))
    return hit.url if hit.url and hit.url.lower().startswith(("http://", "https://")) else None
