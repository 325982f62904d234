"""Determines a turn's status."""

from msgspec import Struct

from turnlog.traces.analysis.span_summary import SpanSummary
from turnlog.traces.analysis.span_tree import SpanTree
from turnlog.traces.models import TurnStatus

QUIET_SECONDS = 60
ABANDONED_SECONDS = 15 * 60


class Outcome(Struct, array_like=True, omit_defaults=True, gc=False):
    """The state derived from spans alone. `get_status` adds idle time and later turns."""

    failed: bool = False
    is_open: bool = False
    ends_when_idle: bool = False
    interrupted: bool = False
    pending_approvals: int = 0

    def get_status(self, idle_seconds: float = 0, *, is_latest: bool = True) -> TurnStatus:
        if self.pending_approvals or (self.interrupted and is_latest):
            return "awaiting_approval"
        if self.is_open and not (self.ends_when_idle and idle_seconds >= QUIET_SECONDS):
            return "incomplete" if idle_seconds >= ABANDONED_SECONDS else "running"
        return "failed" if self.failed else "succeeded"


def compute_outcome(tree: SpanTree) -> Outcome:
    top_level_steps = tree.top_level_steps
    roots = [top for top in top_level_steps if not top.parent_id]
    # A service that a tool called also has an entry span, but not the turn's earliest.
    closing_spans = roots or [top for top in top_level_steps[:1] if top.is_entry]
    failed = find_failed_step(tree) is not None
    return Outcome(
        failed,
        not closing_spans or not all(top.end_ns for top in closing_spans),
        not closing_spans
        and any(top.end_ns and _is_agent_root(top, tree) for top in top_level_steps[:1]),
        not failed and _is_interrupted(tree),
        sum(step.approval == "pending" for step in tree.steps),
    )


def _is_interrupted(tree: SpanTree) -> bool:
    """Return whether `tree` has a paused step that no later run in the same trace resumed."""
    paused_ends = [step.end_ns for step in tree.steps if step.paused]
    return bool(paused_ends) and not any(
        step.resumes and step.start_ns >= max(paused_ends) > 0 for step in tree.steps
    )


def _is_agent_root(top: SpanSummary, tree: SpanTree) -> bool:
    return top.kind == "agent" or (
        top.kind == "other" and bool(tree.list_main_steps("agent") or top.answered)
    )


def find_failed_step(tree: SpanTree) -> SpanSummary | None:
    """Return the step in `tree` whose error no ancestor recovered from, or None.

    The root span's status is insufficient: some frameworks and most web servers do not set it to
    ERROR.
    """
    failed = None
    for step in tree.last_path:
        if step.failed:
            failed = failed or step
        elif step.answered:
            failed = None
    return failed or next(
        (top for top in tree.top_level_steps if top.failed and not top.parent_id), None
    )
