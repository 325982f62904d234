"""Summarises the span fields that a turn's row depends on, so that appends read no payloads."""

import math
import zlib
from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from turnlog.traces.analysis import scores
from turnlog.traces.analysis.labels import TurnLabels, read_labels
from turnlog.traces.analysis.provider_calls import ProviderCall, collect_provider_calls
from turnlog.traces.analysis.tool_loops import hash_arguments
from turnlog.traces.conventions.base import SessionRole
from turnlog.traces.conventions.first_token import read_first_token_ms
from turnlog.traces.conventions.frameworks import native
from turnlog.traces.conventions.frameworks.langchain import DECLINE_PATTERN
from turnlog.traces.conventions.question_answer import get_final_text
from turnlog.traces.conventions.recorded_calls import list_answered_calls
from turnlog.traces.conventions.registry import ANSWER_TOOLS, SESSION_ROLES
from turnlog.traces.conventions.returned_errors import extract_returned_error, is_error_candidate
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.conventions.usage import EMPTY_DETAILS, TokenUsage, read_details, read_usage
from turnlog.traces.conventions.usage_details import add_recorded_usage
from turnlog.traces.json_values import as_count, as_name, as_number, as_text, parse_structured
from turnlog.traces.models import ANSWER_PREVIEW_CHARACTERS, PREVIEW_CHARACTERS, Retrieval, StepKind
from turnlog.traces.otlp.span import LOG_BODY
from turnlog.traces.pricing.list_prices import (
    PriceBreakdown,
    compute_detailed_cost,
    compute_list_cost,
    compute_tool_fee,
)

# Increment after any change to how spans are read or summarised, so that older rows are rebuilt.
RULES_VERSION = 3

_MAX_NAME_CHARACTERS = 256
_MAX_LABEL_SETS_COMPARED = 16
_SESSION_ROLE_SUFFIXES = tuple(SESSION_ROLES)

# A document's name and id, the chunk's index, the score, and the chunk's id.
Hit = tuple[str | None, str | None, int | None, float | None, str | None]
Request = tuple[str | None, str]  # call id, tool


class ReportedMetrics(Struct, omit_defaults=True, gc=False):
    """Metrics that a posted turn reports directly, instead of steps to derive them from."""

    prep_latency_ms: int | None = None
    retrieval_ms: int | None = None
    model_ms: int | None = None
    tool_ms: int | None = None
    tool_call_count: int | None = None
    retrieval_count: int | None = None
    tokens_used: int | None = None
    status: str | None = None
    cached_input_tokens: int | None = None
    reasoning_tokens: int | None = None
    first_token_ms: int | None = None
    metadata_truncated: bool | None = None


class ModelCallInfo(Struct, array_like=True, omit_defaults=True, gc=False):
    name: str | None
    usage: TokenUsage | None
    list_price_cents: float | None
    scope_hash: int  # identifies the instrumentation scope
    response_name: str | None = None
    response_id: str | None = None
    requests: list[Request] = []
    failed_call_ids: list[str] = []
    requested_cents: dict[str, float] = {}
    arguments_hashes: list[int] = []  # parallel to `requests`
    reasoning_tokens: int | None = None
    first_token_ms: int | None = None
    quote: PriceBreakdown | None = None
    provider_calls: dict[int, ProviderCall] = {}  # by index in `requests`
    reports_no_cost: bool = False  # a cost of 0, which senders without prices also report
    answered_requests: list[Request] = []  # earlier tool requests seen only in this prompt


class SpanSummary(Struct, array_like=True, omit_defaults=True, gc=False):
    id: bytes
    parent_id: bytes
    kind: StepKind
    start_ns: int
    end_ns: int
    name: str
    agent_id: str | None
    conversation_id: str | None
    message: str | None = None
    answered: bool = False
    answer_hash: int = 0
    model: ModelCallInfo | None = None
    hits: list[Hit] = []
    call_id: str | None = None
    arguments_hash: int = 0
    cost_cents: float | None = None
    user_id: str | None = None
    failed: bool = False
    paused: bool = False
    is_entry: bool = False
    has_explicit_agent_id: bool = False  # `agent_id` is `turnlog.agent.id`, not a service's name
    trusted: bool = False
    approval: str | None = None
    turn_id: str | None = None
    reported_metrics: ReportedMetrics | None = None
    structured_answer: bool = False
    is_guardrail: bool = False
    resumes: bool = False
    provisional: bool = False
    session_role: SessionRole | None = None
    record_count: int = 0  # log records attached to the span
    labels: TurnLabels | None = None
    answer: str | None = None  # truncated to a preview
    has_explicit_answer: bool = False

    is_mcp: bool = False
    candidates: list[Hit] = []  # a reranker's input; `hits` is its output
    is_duplicate_call: bool = False
    is_score: bool = False  # stored with the turn, but not a step
    score_summary: scores.ScoreSummary | None = None
    returned_error: bool = False  # the tool's result is an error, but its span status is not
    result_hash: int = 0
    declines: bool = False  # the resume value rejects the interrupt's request


def summarise_span(reader: SpanReader) -> SpanSummary:
    span, fields, kind = reader.span, reader.fields, reader.kind
    if scores.ID_ATTRIBUTE in span.attributes:
        return _summarise_score(reader)
    if native.WEBHOOK_HANDLER in span.attributes:
        return _summarise_handler(reader)
    resource = span.origin.resource
    agent_id = as_name(fields.get("agent_id") or resource.get(native.AGENT_ID))
    summary = SpanSummary(
        span.id,
        span.parent_id,
        kind,
        span.start_ns,
        span.end_ns,
        span.name[:_MAX_NAME_CHARACTERS],
        agent_id or _parse_service_name(resource.get("service.name")),
        reader.get_conversation_id(),
    )
    summary.has_explicit_agent_id = agent_id is not None
    summary.trusted = span.trusted and kind == "approval"
    summary.failed, summary.paused = reader.get_outcome()
    summary.is_entry = span.is_entry
    if kind == "model" or "usage_record" in fields:
        add_recorded_usage(fields, is_model=kind == "model")
    summary.cost_cents = reader.get_cost_cents()
    if "user" in fields:
        summary.user_id = _truncate_name(fields["user"])
    if "turn_id" in fields:
        summary.turn_id = as_name(fields["turn_id"])
    summary.labels = read_labels(fields, span.origin)
    summary.provisional = "provisional" in fields
    summary.session_role = fields.get("session_role")
    if kind == "other" and span.name.endswith(_SESSION_ROLE_SUFFIXES):
        summary.session_role = next(
            SESSION_ROLES[e] for e in SESSION_ROLES if span.name.endswith(e)
        )
    if span.events:
        summary.record_count = sum(LOG_BODY in event.attributes for event in span.events)
        summary.score_summary = scores.summarise_scores(span)

    if kind == "model":
        _add_model_call(summary, reader)
    elif kind in ("tool", "approval"):
        summary.name = reader.get_tool_name()[:_MAX_NAME_CHARACTERS]
        summary.call_id = _truncate_name(fields.get("call_id"))
        summary.arguments_hash = hash_arguments(reader.read_arguments())
        summary.is_duplicate_call = "repeats_call" in fields
        summary.is_mcp = "mcp.method.name" in span.attributes
        if kind == "approval":
            summary.approval = span.attributes[native.APPROVAL_STATUS]
        elif (
            not summary.failed
            and (result := fields.get("result", fields.get("output"))) is not None
        ):
            summary.result_hash = zlib.crc32(as_text(result).encode())
            if is_error_candidate(result) and not summary.paused:
                summary.returned_error = extract_returned_error(reader.read_result()) is not None
    elif kind in ("agent", "other"):
        _add_wrapper(summary, reader)
    if kind == "retrieval" or "documents" in fields:
        summary.hits = _summarise_hits(reader.read_hits())
        if "candidates" in fields and not summary.failed and summary.end_ns:
            summary.candidates = _summarise_hits(reader.read_candidates())
    return summary


def _summarise_score(reader: SpanReader) -> SpanSummary:
    span, conversation_id = reader.span, reader.get_conversation_id()
    summary = SpanSummary(
        span.id, span.parent_id, "other", span.start_ns, span.end_ns, "", None, conversation_id
    )
    summary.is_score, summary.trusted, summary.score_summary = (
        True,
        span.trusted,
        scores.summarise_scores(span),
    )
    return summary


def _summarise_handler(reader: SpanReader) -> SpanSummary:
    """Summarise the webhook handler's span as a score span, so that it is not a step of the
    turn.
    """
    summary = _summarise_score(reader)
    summary.name, summary.failed = native.WEBHOOK_HANDLER, reader.get_outcome()[0]
    return summary


def _add_model_call(summary: SpanSummary, reader: SpanReader) -> None:
    model_info = _add_model_info(summary, reader)
    summary.name = model_info.name or summary.name
    message, results = reader.read_latest_inputs()
    message = message or reader.read_question()
    summary.message = message and message[:PREVIEW_CHARACTERS]
    answer_tools = ANSWER_TOOLS.get(reader.span.origin.scope_name, ())
    outputs = reader.read_output_messages()
    answer = get_final_text(outputs)
    summary.answer_hash = _hash_answer(answer)
    if not answer and not any(output.content or output.tool_calls for output in outputs):
        answer = reader.read_answer()
    _add_answer(summary, reader, answer)
    model_info.first_token_ms = read_first_token_ms(reader.span, reader.fields)
    if "requested_cents" in reader.fields:
        model_info.requested_cents = _parse_prices(reader.fields["requested_cents"])
    requests = [
        call
        for output in outputs
        for call in output.tool_calls or ()
        if not call.name.startswith(answer_tools)
    ]
    if requests:
        model_info.requests = [
            (_truncate_name(call.id), call.name[:_MAX_NAME_CHARACTERS]) for call in requests
        ]
        model_info.arguments_hashes = [hash_arguments(call.arguments) for call in requests]
        if any(call.run_by_provider for call in requests):
            name, provider = model_info.name or "", _truncate_name(reader.fields.get("provider"))
            get_fee = partial(
                compute_tool_fee, name, model_info.response_name, provider, at_ns=summary.start_ns
            )
            has_reported_cost = summary.cost_cents is not None
            model_info.provider_calls = collect_provider_calls(
                requests, outputs, name, None if has_reported_cost else get_fee
            )
            summary.hits = _summarise_hits(reader.read_hits())
    _add_list_price(model_info, reader)
    if summary.cost_cents and _is_flat_rate_cost(summary.cost_cents, model_info, reader):
        summary.cost_cents = None
    if results and "omits_calls" in reader.fields:
        answered = list_answered_calls(reader.read_input_messages())
        model_info.answered_requests = [
            (_truncate_name(c.id), c.name[:_MAX_NAME_CHARACTERS]) for c in answered
        ]
    model_info.failed_call_ids = [
        result.tool_call_id[:_MAX_NAME_CHARACTERS]
        for result in results
        if result.is_error and result.tool_call_id
    ]


def _add_wrapper(summary: SpanSummary, reader: SpanReader) -> None:
    fields = reader.fields
    if summary.kind == "agent":
        summary.name = _truncate_name(fields.get("agent_name")) or summary.name
    if message := reader.read_question():
        summary.message = message[:PREVIEW_CHARACTERS]
    summary.answered = bool(fields.get("output_text")) or fields.get("output", "null") != "null"
    if summary.kind == "agent" and "output_messages" in fields:
        summary.answered = True
    if summary.answered and (summary.is_entry or not summary.parent_id or summary.kind == "agent"):
        summary.answer_hash = _hash_answer(answer := reader.read_answer())
        _add_answer(summary, reader, answer)
    elif "output_text" in fields:
        _add_answer(summary, reader, reader.read_answer())
    summary.structured_answer = "structured_answer" in fields
    summary.is_guardrail, summary.resumes = "checks" in fields, "resumes" in fields
    summary.declines = summary.resumes and bool(
        DECLINE_PATTERN.search(as_text(fields.get("input")))
    )
    if (
        "input_tokens" in fields
        or "output_tokens" in fields
        or "total_tokens" in fields
        or "model" in fields
    ):
        _add_list_price(_add_model_info(summary, reader), reader)
    if "stated_row" in fields:
        summary.reported_metrics = _parse_reported_metrics(fields["stated_row"])


def _add_answer(summary: SpanSummary, reader: SpanReader, answer: str | None) -> None:
    if explicit_answer := reader.fields.get("stated_output"):
        answer, summary.has_explicit_answer = as_text(explicit_answer), True
    summary.answer = answer[:ANSWER_PREVIEW_CHARACTERS] if answer else None


def drop_repeated_labels(steps: Iterable[SpanSummary]) -> None:
    """Remove duplicate labels from `steps`, keeping the first occurrence.

    A span that may be outside the turn, such as a connection span, does not count as the first
    occurrence for steps inside the turn.
    """
    kept: list[TurnLabels | None] = []
    kept_inside: list[TurnLabels | None] = []
    for step in list_labelled_steps(steps):
        is_inside = step.kind != "other" or bool(step.message)
        if step.labels in (kept_inside if is_inside else kept):
            step.labels = None
        elif len(kept) < _MAX_LABEL_SETS_COMPARED:
            kept.append(step.labels)
            if is_inside:
                kept_inside.append(step.labels)


def list_labelled_steps(steps: Iterable[SpanSummary]) -> list[SpanSummary]:
    """Return the `steps` that have labels, in order of precedence."""
    return sorted(
        [step for step in steps if step.labels],
        key=lambda step: (step.start_ns, bool(step.parent_id), -step.end_ns, step.id),
    )


def _add_model_info(summary: SpanSummary, reader: SpanReader) -> ModelCallInfo:
    fields, span = reader.fields, reader.span
    name, response_model = (
        _truncate_name(reader.get_model()),
        _truncate_name(fields.get("response_model")),
    )
    response_name = response_model if response_model != name else None
    summary.model = model_info = ModelCallInfo(
        name,
        read_usage(fields),
        None,
        zlib.crc32(span.origin.scope_name.encode()) & 0xFFFF,
        response_name,
        _truncate_name(fields.get("response_id")),
        reasoning_tokens=as_count(fields["reasoning_tokens"])
        if "reasoning_tokens" in fields
        else None,
    )
    is_estimate = "cost_cents" not in fields and "billed_usd" not in fields
    if (
        summary.cost_cents == 0
        and is_estimate
        and model_info.usage
        and model_info.usage.input is not None
    ):
        summary.cost_cents, model_info.reports_no_cost = None, True
    return model_info


def _add_list_price(model_info: ModelCallInfo, reader: SpanReader) -> None:
    if not model_info.name or not (usage := model_info.usage):
        return
    model = (
        model_info.name,
        model_info.response_name,
        _truncate_name(reader.fields.get("provider")),
    )
    details, start_ns = read_details(reader.fields), reader.span.start_ns
    if details == EMPTY_DETAILS and not usage.cache_write:
        model_info.list_price_cents = compute_list_cost(*model, usage, start_ns)
        return
    # Searches that are listed as provider calls are priced there.
    search_count = sum(call.web_searches for call in model_info.provider_calls.values())
    details = msgspec.structs.replace(
        details, web_searches=max(0, details.web_searches - search_count)
    )
    model_info.list_price_cents, model_info.quote = compute_detailed_cost(
        *model, usage, details, start_ns
    )


def _is_flat_rate_cost(cents: float, model_info: ModelCallInfo, reader: SpanReader) -> bool:
    """Return True if `cents` is the list price without cache or service tier adjustments."""
    usage, list_price_cents, fields = model_info.usage, model_info.list_price_cents, reader.fields
    if not (model_info.name and usage and list_price_cents) or math.isclose(
        cents, list_price_cents, rel_tol=1e-3
    ):
        return False
    if "cost_cents" in fields or "billed_usd" in fields:
        return False
    uncached = msgspec.structs.replace(usage, cache_read=0, cache_write=0)
    provider = _truncate_name(fields.get("provider"))
    uncached_cents = compute_list_cost(
        model_info.name, model_info.response_name, provider, uncached, reader.span.start_ns
    )
    return uncached_cents is not None and math.isclose(cents, uncached_cents, rel_tol=1e-3)


def _summarise_hits(hits: list[Retrieval]) -> list[Hit]:
    return [
        (
            _truncate_name(h.document_name),
            _truncate_name(h.document_id),
            h.chunk_index,
            h.score,
            _truncate_name(h.chunk_id),
        )
        for h in hits
    ]


def _parse_reported_metrics(value: Any) -> ReportedMetrics | None:
    try:
        metrics = msgspec.convert(parse_structured(value), ReportedMetrics)
    except msgspec.ValidationError:
        return None
    counts = (count for count in msgspec.structs.astuple(metrics) if type(count) is int)
    return metrics if all(0 <= count <= 10**10 for count in counts) else None


def _parse_prices(value: Any) -> dict[str, float]:
    prices = parse_structured(value)
    numbers = ((n, as_number(cents)) for n, cents in prices.items()) if type(prices) is dict else ()
    return {name: cents for name, cents in numbers if cents is not None and cents >= 0}


def _hash_answer(answer: str | None) -> int:
    return zlib.crc32(answer.strip().encode()) & 0xFFFF if answer else 0


def _parse_service_name(value: Any) -> str | None:
    name = as_name(value)
    return None if name is None or name.startswith("unknown_service") else name


def _truncate_name(value: Any) -> str | None:
    if type(value) is str:
        return value[:_MAX_NAME_CHARACTERS] or None
    return None if value is None else as_name(value)
