"""Computes a turn's row as a pure function of its span summaries."""

from collections.abc import Iterable

from msgspec import Struct

from turnlog import ids
from turnlog.traces.analysis.exchanges import SessionContext
from turnlog.traces.analysis.interrupts import list_paused_calls
from turnlog.traces.analysis.labels import merge_labels
from turnlog.traces.analysis.latency import compute_turn_timing, to_milliseconds
from turnlog.traces.analysis.model_calls import BillableModelCall, select_billable_calls
from turnlog.traces.analysis.scores import get_latest_ratings
from turnlog.traces.analysis.span_summary import (
    Hit,
    ReportedMetrics,
    SpanSummary,
    list_labelled_steps,
)
from turnlog.traces.analysis.span_tree import SpanTree
from turnlog.traces.analysis.status import QUIET_SECONDS, Outcome, compute_outcome
from turnlog.traces.analysis.tool_calls import ResolvedToolCall, collect_tool_calls
from turnlog.traces.analysis.tool_loops import find_longest_loop
from turnlog.traces.conventions.registry import PLACEHOLDER_NAMES
from turnlog.traces.json_values import format_iso_time
from turnlog.traces.models import AgentSettings, Row
from turnlog.traces.pricing import costs
from turnlog.traces.pricing.costs import LineItem

_LIST_PRICES = AgentSettings()
_TURN_KINDS = ("agent", "model", "tool", "retrieval", "approval")
_MAX_SLOWEST_STEPS = 4


class TurnFacts(Struct, array_like=True, omit_defaults=True, gc=False):
    """The stored inputs of pricing, findings and search, which therefore need no payloads."""

    outcome: Outcome
    lines: list[LineItem]
    tools: list[str]
    models: list[str]
    hits: list[Hit]
    slowest: list[tuple[str, str, int]]  # kind, name, milliseconds
    prompt_tokens: int  # input tokens of the largest main model call
    failed_tools: list[str] = []
    repeated_tool: tuple[str, int] | None = None  # the longest tool loop, and its call count
    recovered_tools: list[str] = []  # failed tools whose errors the agent recovered from
    error_result_tools: list[str] = []  # failed tools that only returned errors, never raised


class TurnSummary(Struct, gc=False):
    row: Row
    facts: TurnFacts
    start_ns: int
    user_id: str | None
    is_turn: bool  # False for a trace without agent activity, such as a health check
    names_conversation: bool
    service_ids: list[str]  # the agent id of every service with a span in the turn
    paused_tools: list[str] | None = None  # set if the framework's own interrupt paused the turn


class TurnAnalysis:
    """The intermediate results shared by a turn's row and its detail."""

    __slots__ = ("billable_calls", "calls", "tree")

    def __init__(self, span_summaries: Iterable[SpanSummary]) -> None:
        self.tree = SpanTree(span_summaries)
        self.billable_calls: list[BillableModelCall] = select_billable_calls(self.tree)
        self.calls: list[ResolvedToolCall] = collect_tool_calls(self.tree)


def summarise_turn(
    analysis: TurnAnalysis,
    trace_id: bytes,
    conversation_id: str | None = None,
    session_context: SessionContext | None = None,
) -> TurnSummary:
    """Build the turn's summary.

    `conversation_id` overrides the id in the spans, and `session_context` is set for a turn split
    from a session.
    """
    tree, timing, calls = analysis.tree, compute_turn_timing(analysis.tree), analysis.calls
    steps = tree.steps
    if conversation_id is None and (
        conversation_step := tree.find_outermost([s for s in steps if s.conversation_id])
    ):
        conversation_id = conversation_step.conversation_id
    usages = [
        billable_call.usage for billable_call in analysis.billable_calls if billable_call.usage
    ]
    inputs = [usage.input for usage in usages if usage.input is not None]
    outputs = [usage.output for usage in usages if usage.output is not None]
    hits = [hit for step in tree.list_retrieval_steps() for hit in step.hits]
    posted = tree.posted_root
    lines = _build_line_items(analysis, posted)
    cost_cents, unpriced = costs.compute_total(lines, _LIST_PRICES)
    outcome = compute_outcome(tree)
    if session_context:
        # The parent is the session span, whose end time is unrelated to this exchange's.
        outcome.is_open = outcome.ends_when_idle = session_context.is_open
    opening = find_opening_step(tree)
    user = tree.find_outermost([step for step in steps if step.user_id])
    reasoning = [
        n for c in analysis.billable_calls if (n := c.model_info.reasoning_tokens) is not None
    ]
    failed_tools = [call.name for call in calls if call.failed]
    row = Row(
        id=_get_turn_id(steps, trace_id, conversation_id),
        conversation_id=conversation_id or trace_id.hex(),
        agent_id=_get_agent_id(tree),
        turn_index=0,
        status="running",
        user_message=opening.message if opening else None,
        assistant_response=None,
        tokens_used=sum(usage.total for usage in usages) if usages else None,
        input_tokens=sum(inputs) if inputs else None,
        output_tokens=sum(outputs) if outputs else None,
        cost_cents=cost_cents,
        settled_cost_cents=None,
        unpriced_models=unpriced,
        latency_ms=timing.latency_ms,
        prep_latency_ms=timing.prep_ms,
        graph_latency_ms=timing.latency_ms - timing.prep_ms,
        retrieval_ms=timing.by_kind_ms["retrieval"],
        model_ms=timing.by_kind_ms["model"],
        tool_ms=timing.by_kind_ms["tool"],
        tool_call_count=sum(call.is_counted for call in calls),
        retrieval_count=len(hits),
        model=_find_answering_model(tree, outcome),
        created_at=format_iso_time(timing.start_ns),
        tool_error_count=len(failed_tools),
        user_id=user.user_id if user else session_context.user_id if session_context else None,
        cached_input_tokens=sum(usage.cache_read for usage in usages) if inputs else None,
        reasoning_tokens=sum(reasoning) if reasoning else None,
        first_token_ms=_get_first_token_ms(tree),
    )
    labels = [step.labels for step in list_labelled_steps(steps) if step.labels]
    if session_context and session_context.labels:
        labels.append(session_context.labels)
    if labels:
        merge_labels(labels).apply_to_row(row)
    if score_summaries := [
        step.score_summary for step in steps + tree.scores if step.score_summary
    ]:
        row.feedback, row.verdict = get_latest_ratings(score_summaries)
    if posted and posted.reported_metrics:
        _apply_reported_metrics(row, outcome, posted.reported_metrics)
    row.status = outcome.get_status()
    row.answer_preview = _get_answer_preview(tree, outcome)
    slowest = sorted(timing.by_step_ns.items(), key=lambda item: -item[1])[:_MAX_SLOWEST_STEPS]
    prompt_token_counts = [
        c.usage.input or 0
        for c in analysis.billable_calls
        if c.usage and c.step.id not in tree.delegated_ids
    ]
    facts = TurnFacts(
        outcome,
        lines,
        list({call.name: None for call in calls}),
        list(
            {
                name: None
                for s in steps
                if s.kind == "model" and (name := _get_requested_model(s, tree))
            }
        ),
        list(dict.fromkeys(hits)),
        [(kind, name, to_milliseconds(duration_ns)) for (kind, name), duration_ns in slowest],
        max(prompt_token_counts, default=0),
        list(dict.fromkeys(failed_tools)),
        _find_tool_loop(calls),
        _list_recovered_tools(calls, outcome) if failed_tools else [],
        _list_error_result_tools(calls) if failed_tools else [],
    )
    is_turn = bool(usages or outcome.interrupted or (conversation_id and opening)) or any(
        step.kind in _TURN_KINDS for step in steps
    )
    service_ids = {
        row.agent_id,
        *map(ids.normalize_agent_id, filter(None, {s.agent_id for s in steps})),
    }
    summary = TurnSummary(
        row,
        facts,
        timing.start_ns,
        row.user_id,
        is_turn,
        bool(conversation_id),
        sorted(service_ids),
    )
    if outcome.interrupted and not outcome.pending_approvals:
        summary.paused_tools = list({call.name: None for call in list_paused_calls(calls)})
    return summary


def find_opening_step(tree: SpanTree) -> SpanSummary | None:
    """Return the step whose input contains the user message.

    Wrapper spans are preferred, because a model's prompt may embed the message in retrieved text.
    """
    candidates = [step for step in tree.steps if step.message or step.resumes]
    if candidates and not candidates[0].message:
        return None  # later steps contain an earlier turn's message
    candidates = [step for step in candidates if step.message]
    if len(candidates) < 2:
        return candidates[0] if candidates else None
    if roots := [step for step in candidates if is_turn_opener(step)]:
        return roots[0]
    wrapper_ids = tree.collect_ancestor_ids(tree.list_main_steps("agent", "model"))

    def get_rank(step: SpanSummary) -> tuple[bool, int, int]:
        is_wrapper = step.kind == "agent" or step.id in wrapper_ids
        priority = 0 if is_wrapper else 1 if step.kind == "model" else 2
        return step.id in tree.delegated_ids, priority, tree.depth[step.id] if is_wrapper else 0

    return min(candidates, key=get_rank)


def is_turn_opener(step: SpanSummary) -> bool:
    """Return True if `step` is a non-model root span with a user message."""
    return bool(step.message) and not step.parent_id and step.kind != "model"


def _get_first_token_ms(tree: SpanTree) -> int | None:
    """Return the time to first token of the first main model call that reports one."""
    for step in tree.list_main_steps("model"):
        if step.model and step.model.first_token_ms is not None:
            return step.model.first_token_ms
    return None


def _get_answer_preview(tree: SpanTree, outcome: Outcome) -> str | None:
    answer_steps = [step for step in reversed(tree.last_path) if step.answer]
    for step in answer_steps:
        if step.has_explicit_answer:
            return step.answer
    if not answer_steps or outcome.get_status(QUIET_SECONDS) != "succeeded":
        return None
    # Some frameworks end the agent's copy of the model's text with a newline.
    outermost, innermost = answer_steps[0].answer, answer_steps[-1].answer
    return innermost if outermost == f"{innermost}\n" else outermost


def _build_line_items(analysis: TurnAnalysis, posted: SpanSummary | None) -> list[LineItem]:
    tools = [line for call in analysis.calls if (line := call.to_line_item())]
    if posted and posted.cost_cents is not None:
        model = posted.model.name if posted.model else None
        return _build_reported_line_items(posted.cost_cents, model, tools)
    if not analysis.billable_calls:
        # Fall back to an agent span that reports only the turn's total cost.
        for step in analysis.tree.list_main_steps("agent"):
            if step.cost_cents is not None:
                return _build_reported_line_items(step.cost_cents, None, tools)
    return costs.combine_line_items(
        [*(line for c in analysis.billable_calls if (line := c.to_line_item())), *tools]
    )


def _build_reported_line_items(
    cents: float, model: str | None, tools: list[LineItem]
) -> list[LineItem]:
    """Split the reported total `cents` into the `tools` that the sender priced and a remainder.

    Tool prices from the settings are added to the total.
    """
    remaining_cents = cents - sum(line.cents or 0 for line in tools if line.is_reported)
    if remaining_cents < 0:
        remaining_cents, model, tools = (
            cents,
            None,
            [line for line in tools if not line.is_reported],
        )
    return costs.combine_line_items(
        [LineItem("model" if model else "turn", model or "", 1, remaining_cents, True), *tools]
    )


def _get_turn_id(steps: list[SpanSummary], trace_id: bytes, conversation_id: str | None) -> str:
    for step in steps:
        # An id that does not derive `trace_id` could not be looked up.
        if step.turn_id and trace_id == ids.derive_trace_id(conversation_id or "", step.turn_id):
            return step.turn_id
    return trace_id.hex()


def _get_agent_id(tree: SpanTree) -> str:
    steps = [step for step in tree.steps if step.agent_id]
    # An approval span has only the agent id from its request URL.
    explicit_steps = [
        step for step in steps if step.has_explicit_agent_id and step.kind != "approval"
    ]
    if step := tree.find_outermost(explicit_steps or steps):
        return ids.normalize_agent_id(step.agent_id or "")
    agents = [step for step in tree.steps if step.kind == "agent" and step.name]
    agent = tree.find_outermost([a for a in agents if a.name not in PLACEHOLDER_NAMES] or agents)
    if agent is None:
        return "default"
    return ids.normalize_agent_id(agent.name.encode()[: ids.MAX_ID_BYTES].decode(errors="ignore"))


def _find_answering_model(tree: SpanTree, outcome: Outcome) -> str | None:
    if tree.posted_root and tree.posted_root.model and tree.posted_root.model.name:
        return tree.posted_root.model.name
    model_steps = [
        step for step in tree.list_main_steps("model") if outcome.failed or not step.failed
    ]
    if len({step.name for step in model_steps}) > 1:
        # A grader may run after the call that wrote the answer.
        path = tree.last_path
        answer = next((step.answer_hash for step in reversed(path) if step.answer_hash), None)
        if all(step.answer_hash != answer for step in path if step.kind == "model"):
            model_steps.sort(key=lambda step: step.answer_hash == answer)
    for step in reversed(model_steps):
        if name := _get_requested_model(step, tree):
            return name
    for step in reversed(tree.steps + tree.list_main_steps("agent", "other")):
        if name := _get_requested_model(step, tree):
            return name
    return None


def _get_requested_model(step: SpanSummary, tree: SpanTree) -> str | None:
    """Return the requested model name. A nested span may have only the dated response model."""
    name = step.model.name if step.model else None
    outer = tree.parents.get(step.id)
    if name and outer and outer.model and outer.model.response_name == name:
        return outer.model.name
    return name


def _find_tool_loop(calls: list[ResolvedToolCall]) -> tuple[str, int] | None:
    loop = find_longest_loop(call.to_attempt() for call in calls) if len(calls) > 2 else []
    return (calls[loop[0]].name, len(loop)) if loop else None


def _list_recovered_tools(calls: list[ResolvedToolCall], outcome: Outcome) -> list[str]:
    """Return the tools in `calls` that failed and were followed by a successful retry.

    If `outcome` is not a failure, a later success of any other tool also counts as recovery.
    """
    last_errors = {call.name: call for call in calls if call.failed}
    last_successes = {call.name: call for call in calls if call.ran and not call.failed}

    def is_later_success(success: ResolvedToolCall | None, error: ResolvedToolCall) -> bool:
        if not success or (success.requested_by and success.requested_by is error.requested_by):
            return False
        return success.start_ns > error.start_ns and not (
            error.step and success.start_ns < error.step.end_ns
        )

    latest = max(last_successes.values(), key=lambda call: call.start_ns, default=None)
    return [
        name
        for name, error in last_errors.items()
        if is_later_success(last_successes.get(name), error)
        or (not outcome.failed and is_later_success(latest, error))
    ]


def _list_error_result_tools(calls: list[ResolvedToolCall]) -> list[str]:
    failed = [call for call in calls if call.failed]
    raising_tools = {call.name for call in failed if not (call.step and call.step.returned_error)}
    return list({call.name: None for call in failed if call.name not in raising_tools})


def _apply_reported_metrics(row: Row, outcome: Outcome, metrics: ReportedMetrics) -> None:
    for name in ReportedMetrics.__struct_fields__:
        if name != "status" and (value := getattr(metrics, name)) is not None:
            setattr(row, name, value)
    row.prep_latency_ms = min(row.prep_latency_ms, row.latency_ms)
    row.graph_latency_ms = row.latency_ms - row.prep_latency_ms
    if metrics.status:
        outcome.failed = metrics.status == "failed"
        outcome.interrupted = metrics.status == "awaiting_approval"
        outcome.is_open = metrics.status in ("running", "incomplete")
