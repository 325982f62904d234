"""Decides whether a what-if run is complete, once its turn's status is final.

All spans of the run share one trace, so the first span to end, such as the webhook request's or a
query's, may not be the run's.
"""

from math import inf

from turnlog.traces.analysis.span_summary import SpanSummary
from turnlog.traces.analysis.span_tree import SpanTree
from turnlog.traces.analysis.status import QUIET_SECONDS
from turnlog.traces.conventions.frameworks.native import WEBHOOK_HANDLER

LATE_STEP_SECONDS = 6  # exporters flush every 5 s

_WORK_KINDS = ("agent", "model", "tool", "retrieval")


def find_handler_span(tree: SpanTree) -> SpanSummary | None:
    """Return the span of the webhook's handler, preferring one that has not ended."""
    spans = (span for span in tree.scores if span.name == WEBHOOK_HANDLER)
    return max(spans, key=lambda span: span.end_ns or inf, default=None)


def compute_quiet_period_seconds(tree: SpanTree) -> float:
    """Return the seconds without a new span after which the run in `tree` is complete."""
    if (handler := find_handler_span(tree)) and not handler.end_ns:
        return inf
    runs = [
        step for step in tree.steps if _is_agent_run(step) and step.id not in tree.delegated_ids
    ]
    for model in (models := tree.list_main_steps("model")):
        runs += (
            ancestor
            for ancestor in tree.iter_ancestors(model)
            if ancestor.end_ns >= model.end_ns > 0
        )
    if tree.posted_root or any(run.end_ns and _has_complete_ancestry(run, tree) for run in runs):
        return 0
    first, *others = tree.top_level_steps
    if any(not top.is_entry and top.end_ns > first.end_ns for top in others):
        return inf  # their parent is still running
    if not any(step.kind in _WORK_KINDS or step.failed for step in tree.steps):
        return inf
    # No span encloses the run, as when only a model SDK is instrumented.
    has_tool_request = models and models[-1].model and models[-1].model.requests
    return QUIET_SECONDS if has_tool_request else LATE_STEP_SECONDS


def _is_agent_run(step: SpanSummary) -> bool:
    return step.kind == "agent" or (step.kind == "other" and step.answered)


def _has_complete_ancestry(step: SpanSummary, tree: SpanTree) -> bool:
    top = [step, *tree.iter_ancestors(step)][-1]
    return top.is_entry or not top.parent_id
