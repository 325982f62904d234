"""Deduplicates model calls that several ancestors or instrumentations report."""

from msgspec import Struct

from turnlog.traces.analysis.span_summary import ModelCallInfo, SpanSummary
from turnlog.traces.analysis.span_tree import SpanTree
from turnlog.traces.conventions.usage import TokenUsage
from turnlog.traces.pricing.costs import LineItem

_UNNAMED_MODEL = "unknown"


class BillableModelCall(Struct, gc=False):
    step: SpanSummary
    model_info: ModelCallInfo
    usage: TokenUsage | None
    reported_cents: float | None

    def to_line_item(self) -> LineItem | None:
        model_info, usage = self.model_info, self.usage
        name = model_info.name or _UNNAMED_MODEL
        if self.reported_cents is not None:
            return LineItem("model", name, 1, self.reported_cents, True)
        if usage is None or usage.input is None or usage.output is None:
            # A token total without an input/output split cannot be priced.
            return LineItem("model", name, 1) if model_info.name and usage and usage.total else None
        quote = model_info.quote
        tokens = quote.tokens if quote else (usage.input, usage.cache_read, usage.output)
        line = LineItem(
            "model", name, 1, model_info.list_price_cents, False, *tokens, model_info.response_name
        )
        if quote:
            line.other_cents, line.is_partial = quote.other_cents, quote.is_partial
        elif model_info.reports_no_cost and line.cents is None:
            line.cents, line.is_reported = 0.0, True
        return line


def select_billable_calls(tree: SpanTree) -> list[BillableModelCall]:
    calls = [
        BillableModelCall(step, model_info, model_info.usage, step.cost_cents)
        for step in tree.steps
        if (model_info := step.model) and (model_info.usage or step.cost_cents is not None)
    ]
    if len(calls) < 2:
        return calls
    if posted := [call for call in calls if call.step.reported_metrics and call.usage]:
        return posted[:1]
    # A parent's usage includes its own calls, but not those of a subagent inside a tool call.
    steps_with_usage = [call.step for call in calls if call.usage and call.usage.total]
    aggregate_ids = tree.collect_ancestor_ids(steps_with_usage, across_tools=False)
    innermost = [call for call in calls if call.step.id not in aggregate_ids]
    if len(innermost) < len(calls):
        wrappers = {c.step.id: c for c in calls if c.step.id in aggregate_ids}
        for call in innermost:
            parent = tree.parents.get(call.step.id)
            if parent and parent.kind == "model" and parent.id in wrappers:
                _merge_duplicate(call, wrappers[parent.id])
    if len(tree.top_level_steps) > 1:
        innermost = _drop_disconnected_ancestors(innermost, tree)
    return _drop_duplicate_calls(innermost)


def _merge_duplicate(kept: BillableModelCall, duplicate: BillableModelCall) -> None:
    """Fill the missing cost and usage details of `kept` from `duplicate`."""
    if not kept.usage or not duplicate.usage or kept.usage.total != duplicate.usage.total:
        return
    if kept.reported_cents is None:
        kept.reported_cents = duplicate.reported_cents
    lacks_price = (
        kept.model_info.list_price_cents is None
        and duplicate.model_info.list_price_cents is not None
    )
    lacks_details = (
        duplicate.usage.cache_read > kept.usage.cache_read
        or _has_fewer_pricing_details(kept, duplicate)
    )
    if lacks_price or lacks_details or not kept.model_info.name:
        kept.model_info, kept.usage = duplicate.model_info, duplicate.usage


def _has_fewer_pricing_details(call: BillableModelCall, other: BillableModelCall) -> bool:
    """Return True if only `other` has a service tier or token type that affects the price."""
    if not other.model_info.quote or other.step.kind != "model":
        return False
    return not call.model_info.quote or other.model_info.quote.tokens > call.model_info.quote.tokens


def _drop_disconnected_ancestors(
    calls: list[BillableModelCall], tree: SpanTree
) -> list[BillableModelCall]:
    """Drop aggregate spans that enclose a model call whose parent span is missing."""
    orphan_ids = {top.id for top in tree.top_level_steps if top.parent_id}
    starts = [c.step.start_ns for c in calls if c.step.kind == "model" and c.step.id in orphan_ids]
    if not starts:
        return calls
    return [
        call
        for call in calls
        if call.step.kind == "model" or not (call.step.start_ns <= starts[0] <= call.step.end_ns)
    ]


def _drop_duplicate_calls(calls: list[BillableModelCall]) -> list[BillableModelCall]:
    """Drop `calls` that a second instrumentation recorded with the same tokens and time.

    For a streamed response, only the response id may match.
    """
    kept: list[BillableModelCall] = []
    latest: dict[tuple[int | None, int | None], BillableModelCall] = {}
    responses: dict[str, BillableModelCall] = {}
    for call in calls:
        if call.usage:
            if response_id := call.model_info.response_id:
                first = responses.setdefault(response_id, call)
                # Some servers return the same id for every response.
                same_input = first.usage and first.usage.input == call.usage.input
                overlaps = call.step.start_ns < first.step.end_ns
                if first.model_info.scope_hash != call.model_info.scope_hash and (
                    same_input or overlaps
                ):
                    _merge_duplicate(first, call)
                    continue
            tokens = (call.usage.input, call.usage.output)
            earlier = latest.get(tokens)
            if earlier and _is_duplicate_call(earlier, call):
                _merge_duplicate(earlier, call)
                continue
            latest[tokens] = call
        kept.append(call)
    return kept


def _is_duplicate_call(earlier: BillableModelCall, later: BillableModelCall) -> bool:
    if later.step.start_ns >= earlier.step.end_ns:
        return False
    if earlier.model_info.response_id and later.model_info.response_id:
        return earlier.model_info.response_id == later.model_info.response_id
    return earlier.model_info.scope_hash != later.model_info.scope_hash
