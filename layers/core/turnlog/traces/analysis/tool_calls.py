"""Reconstructs a turn's tool calls from tool spans, model requests and approvals."""

from collections import defaultdict, deque
from typing import Literal

from msgspec import Struct

from turnlog.traces.analysis.provider_calls import ProviderCall
from turnlog.traces.analysis.span_summary import SpanSummary
from turnlog.traces.analysis.span_tree import OPEN_END, SpanTree
from turnlog.traces.analysis.tool_loops import ToolAttempt
from turnlog.traces.conventions.registry import HANDOFF_PREFIXES
from turnlog.traces.pricing.costs import LineItem

_MAX_PARALLEL_CALLS = 32


class ResolvedToolCall(Struct, gc=False, eq=False):
    name: str
    call_id: str | None
    start_ns: int
    step: SpanSummary | None = None  # the tool's own span
    requested_by: SpanSummary | None = None  # the model call that requested it
    request_index: int = 0  # index in that call's requests
    approval: SpanSummary | None = None
    failed: bool = False
    ran: bool = False
    duplicate_spans: list[SpanSummary] = []  # other spans of the same call, such as an MCP server's
    seen_in: SpanSummary | None = None  # the later model call whose prompt is the only record
    is_counted: bool = True  # False if another turn counts it: see `_mark_interrupted_calls`
    resolution: Literal["resumed", "declined"] | None = None  # outcome of a framework interrupt

    @property
    def provider_call(self) -> ProviderCall | None:
        """The call's details if the model provider executed the tool, else None."""
        model_info = self.requested_by and self.requested_by.model
        return model_info.provider_calls.get(self.request_index) if model_info else None

    @property
    def is_handoff(self) -> bool:
        return self.name.startswith(HANDOFF_PREFIXES)

    def get_arguments_hash(self) -> int:
        if self.step and self.step.arguments_hash:
            return self.step.arguments_hash
        if self.requested_by and self.requested_by.model:
            return self.requested_by.model.arguments_hashes[self.request_index]
        return self.approval.arguments_hash if self.approval else 0

    def to_attempt(self) -> ToolAttempt:
        result = self.step.result_hash if self.step and not self.failed else 0
        return ToolAttempt(self.name, self.get_arguments_hash(), result, self.failed)

    def to_line_item(self) -> LineItem | None:
        # Only a guard span nested in the framework's span records that the tool never ran.
        for step in (self.step, *self.duplicate_spans) if self.step else ():
            if step.cost_cents is not None:
                return LineItem("tool", self.name, 1, step.cost_cents, True)
        if not self.ran:
            return None
        if (provider_call := self.provider_call) and provider_call.has_fee:
            return LineItem(
                "tool", self.name, 1, provider_call.cents, is_partial=provider_call.cents is None
            )
        model_info = self.requested_by and self.requested_by.model
        cents = model_info.requested_cents.get(self.name) if model_info else None
        return LineItem("tool", self.name, 1, cents, cents is not None)


def collect_tool_calls(tree: SpanTree) -> list[ResolvedToolCall]:
    """Return the tool calls of `tree` in start order, with parallel calls in request order."""
    spans, models, approvals = [], [], []
    for step in tree.steps:
        if step.kind == "model":
            models.append(step)
        elif step.kind == "tool":
            call = ResolvedToolCall(step.name, step.call_id, step.start_ns, step)
            call.failed, call.ran = step.failed or step.returned_error, not step.paused
            spans.append(call)
        elif step.kind == "approval":
            approvals.append(
                ResolvedToolCall(step.name, step.call_id, step.start_ns, approval=step)
            )

    if len(spans) > 1:
        spans = _drop_resumed_attempts(_merge_duplicate_spans(spans, tree))
    calls = spans + _drop_answer_calls(_link_requests(spans, models), tree)
    calls += _collect_prompt_only_calls(models, calls)
    if approvals:
        calls += _attach_approvals(approvals, calls)
    if spans:
        _mark_interrupted_calls(spans, tree)
    return _sort_calls(calls) if len(calls) > 1 else calls


def _drop_resumed_attempts(spans: list[ResolvedToolCall]) -> list[ResolvedToolCall]:
    """Drop each paused span in `spans` whose call started again later in the same trace."""
    if not any(call.step and call.step.paused for call in spans):
        return spans
    latest = {call.call_id or (call.name, call.get_arguments_hash()): call for call in spans}
    return [
        call
        for call in spans
        if not (call.step and call.step.paused)
        or latest[call.call_id or (call.name, call.get_arguments_hash())] is call
    ]


def _mark_interrupted_calls(spans: list[ResolvedToolCall], tree: SpanTree) -> None:
    """Mark the tool `spans` that another turn counts, and those that the resume value declined.

    A call with a call id is counted in the turn that requested it, and any other call in the turn
    that executed it.
    """
    resume = next((step for step in tree.steps if step.resumes), None)
    first_model = next(iter(tree.list_main_steps("model")), None) if resume else None
    is_new_turn = resume and not any(s.paused and s.end_ns <= resume.start_ns for s in tree.steps)
    for call in spans:
        if call.requested_by or not call.step:
            continue
        if call.step.paused and not call.call_id:
            call.is_counted = False
        elif is_new_turn and not (first_model and first_model.start_ns < call.start_ns):
            call.is_counted = not call.call_id
            # A tool that calls `interrupt()` itself restarts to read the rejection.
            if resume and resume.declines and call.call_id:
                call.resolution, call.ran = "declined", False


def _sort_calls(calls: list[ResolvedToolCall]) -> list[ResolvedToolCall]:
    """Sort `calls` by start time.

    Parallel calls start in any order, so they sort by request index.
    """
    batch_starts_ns: dict[ResolvedToolCall, int] = {}
    first_by_requester: dict[bytes, ResolvedToolCall] = {}
    for call in sorted(calls, key=lambda call: call.start_ns):
        requester_id = call.requested_by.id if call.requested_by else None
        first = first_by_requester.get(requester_id) if requester_id else None
        if not (first and first.step and call.start_ns < first.step.end_ns):
            first = call
            if requester_id:
                first_by_requester[requester_id] = call
        batch_starts_ns[call] = first.start_ns
    return sorted(batch_starts_ns, key=lambda call: (batch_starts_ns[call], call.request_index))


def _merge_duplicate_spans(spans: list[ResolvedToolCall], tree: SpanTree) -> list[ResolvedToolCall]:
    """Merge `spans` that duplicate a call: from another instrumentation, or an MCP peer."""
    calls: list[ResolvedToolCall] = []
    call_by_span_id: dict[bytes, ResolvedToolCall] = {}  # includes intermediate spans
    latest: deque[ResolvedToolCall] = deque(maxlen=_MAX_PARALLEL_CALLS)
    by_step = {call.step.id: call for call in spans if call.step}
    for step in tree.steps:
        outer_call = call_by_span_id.get(step.parent_id)
        if not (call := by_step.get(step.id)):
            if outer_call and step.kind == "other":
                call_by_span_id[step.id] = outer_call
            continue
        if outer_call:
            first = outer_call if _is_duplicate_span(step, outer_call, tree) else None
        else:
            first = _find_overlapping_call(step, latest) if step.is_mcp else None
        call_by_span_id[step.id] = first or call
        if first:
            first.duplicate_spans.append(step)
            first.call_id = first.call_id or step.call_id
        else:
            calls.append(call)
            latest.append(call)
    for call in calls:
        # A framework may pass an MCP error to the model as a normal result.
        last = call.duplicate_spans[-1] if call.duplicate_spans else None
        if last and last.failed and (last.is_mcp or last.is_duplicate_call):
            call.failed = True
    return calls


def _is_duplicate_span(step: SpanSummary, outer: ResolvedToolCall, tree: SpanTree) -> bool:
    if step.is_duplicate_call:
        return True
    if step.is_mcp:
        return _is_same_tool(outer, step)
    parent = tree.parents.get(step.id)
    if parent and parent.kind == "other":
        parent = tree.parents.get(parent.id)
    return bool(
        parent
        and parent.kind == "tool"
        and parent.name == step.name
        and not (parent.call_id and step.call_id and parent.call_id != step.call_id)
    )


def _find_overlapping_call(
    step: SpanSummary, calls: deque[ResolvedToolCall]
) -> ResolvedToolCall | None:
    """Return the call in `calls` that encloses the MCP `step` in time, or None.

    The parent id of `step` may be missing.
    """
    for call in calls:
        outer = call.step
        if outer and step.end_ns <= (outer.end_ns or OPEN_END):
            has_mcp_span = outer.is_mcp or any(other.is_mcp for other in call.duplicate_spans)
            if not has_mcp_span and _is_same_tool(call, step):
                return call
    return None


def _is_same_tool(call: ResolvedToolCall, mcp: SpanSummary) -> bool:
    """Return whether `call.name` is `mcp.name`, with an optional server name prefix."""
    prefix = call.name.removesuffix(mcp.name)
    return prefix != call.name and not prefix[-1:].isalnum()


def _link_requests(
    spans: list[ResolvedToolCall], models: list[SpanSummary]
) -> list[ResolvedToolCall]:
    """Link each tool request in `models` to its call in `spans`. Return the unmatched requests."""
    requests = _collect_requests(models)
    if not requests:
        return []
    pairs, unmatched = _match_calls(requests, spans), []
    paired = {call for _, call in pairs}
    # A handoff span lacks the tool name that the application chose.
    handoffs = {
        call.step.parent_id: call
        for call in spans
        if call.step and call not in paired and call.is_handoff
    }
    for request, call in pairs:
        if not call and request.requested_by:
            call = handoffs.pop(request.requested_by.parent_id, None)
        if call:
            call.name = request.name if call not in paired else call.name
            call.requested_by, call.request_index = request.requested_by, request.request_index
            call.call_id = call.call_id or request.call_id
        else:
            unmatched.append(request)
    if unmatched:
        failed = {call_id for m in models if m.model for call_id in m.model.failed_call_ids}
        for request in unmatched:
            if provider_call := request.provider_call:
                request.failed, request.ran = provider_call.failed, True
                continue
            request.failed = request.call_id in failed
            request.ran = (
                models[-1].start_ns >= request.start_ns and models[-1] is not request.requested_by
            )
    return unmatched


def _collect_prompt_only_calls(
    models: list[SpanSummary], calls: list[ResolvedToolCall]
) -> list[ResolvedToolCall]:
    """Return the calls that appear only in later prompts, with no request or tool span."""
    answered_models = [
        (step, step.model) for step in models if step.model and step.model.answered_requests
    ]
    seen: dict[object, ResolvedToolCall] = {}
    for step, model_info in answered_models:
        for index, (call_id, name) in enumerate(model_info.answered_requests):
            call = ResolvedToolCall(
                name, call_id, step.start_ns, request_index=index, ran=True, seen_in=step
            )
            call.failed = call_id in model_info.failed_call_ids
            seen.setdefault(call_id or index, call)
    return (
        [call for call, match in _match_calls(list(seen.values()), calls) if not match]
        if seen
        else []
    )


def _drop_answer_calls(unmatched: list[ResolvedToolCall], tree: SpanTree) -> list[ResolvedToolCall]:
    """Return `unmatched` without the final pseudo tool call that contains a structured answer."""
    path = tree.last_path if unmatched else []
    if not any(step.structured_answer for step in path) or any(s.paused for s in tree.steps):
        return unmatched
    answer_tool_names = {
        call.name for call in unmatched if call.requested_by is path[0] and not call.provider_call
    }
    return [call for call in unmatched if call.name not in answer_tool_names]


def _collect_requests(models: list[SpanSummary]) -> list[ResolvedToolCall]:
    requests: list[ResolvedToolCall] = []
    previous = None
    for step in models:
        if not step.model or not step.model.requests:
            continue
        if previous and _has_same_requests(previous, step):
            if requests[-1].call_id or not step.model.requests[-1][0]:
                continue
            del requests[-len(step.model.requests) :]  # results are matched by call id
        previous = step
        for index, (call_id, name) in enumerate(step.model.requests):
            requests.append(
                ResolvedToolCall(name, call_id, step.end_ns or step.start_ns, None, step, index)
            )
    return requests


def _has_same_requests(earlier: SpanSummary, later: SpanSummary) -> bool:
    if not earlier.model or not later.model or later.start_ns >= earlier.end_ns:
        return False
    first, second = earlier.model.requests, later.model.requests
    return len(first) == len(second) and all(
        a_name == b_name and (a_id == b_id or not a_id or not b_id)
        for (a_id, a_name), (b_id, b_name) in zip(first, second, strict=True)
    )


def _match_calls(
    queries: list[ResolvedToolCall], calls: list[ResolvedToolCall]
) -> list[tuple[ResolvedToolCall, ResolvedToolCall | None]]:
    """Match `queries` to `calls` by call id, then the remainder by name, in order."""
    matches: dict[ResolvedToolCall, ResolvedToolCall] = {}
    for attribute in ("call_id", "name"):
        matched = set(matches.values())
        unmatched_by_key: defaultdict[str, deque[ResolvedToolCall]] = defaultdict(deque)
        for call in calls:
            if call not in matched and (key := getattr(call, attribute)):
                unmatched_by_key[key].append(call)
        for query in queries:
            if query not in matches and (queue := unmatched_by_key.get(getattr(query, attribute))):
                matches[query] = queue.popleft()
    return [(query, matches.get(query)) for query in queries]


def _attach_approvals(
    approvals: list[ResolvedToolCall], calls: list[ResolvedToolCall]
) -> list[ResolvedToolCall]:
    """Attach `approvals` to their `calls`, and return those that match no call."""
    by_step = {
        step.id: call for call in calls for step in (call.step, *call.duplicate_spans) if step
    }
    unattached = []
    for request in approvals:
        assert request.approval
        call = by_step.get(request.approval.parent_id)
        if call and request.name in (call.name, *(step.name for step in call.duplicate_spans)):
            call.approval = request.approval
        else:
            unattached.append(request)
    # A call that ended before the approval request cannot be the one that awaits it.
    requested_ns = unattached[0].start_ns if unattached else 0
    approval_call_ids = {request.call_id for request in unattached if request.call_id}
    open_calls = [
        call
        for call in calls
        if not call.approval
        and (
            call.call_id in approval_call_ids
            or not (call.step and 0 < call.step.end_ns < requested_ns)
        )
    ]
    unmatched = []
    for request, match in _match_calls(unattached, open_calls):
        if match:
            match.approval = request.approval
        else:
            unmatched.append(request)
    for call in calls:
        if call.approval and call.approval.approval != "approved":
            call.ran = call.failed = False
    return unmatched
