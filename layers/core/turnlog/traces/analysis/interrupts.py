"""Resolves tool calls that a framework's interrupt paused and a later run resumed.

A paused call is counted in the turn whose model requested it. Its approval decision is recorded
only in the next turn.
"""

from turnlog.traces.analysis.span_tree import SpanTree
from turnlog.traces.analysis.tool_calls import ResolvedToolCall


def list_paused_calls(calls: list[ResolvedToolCall]) -> list[ResolvedToolCall]:
    """Return the `calls` of an interrupted turn that have not run, and that turnlog cannot gate."""
    return [call for call in calls if not (call.ran or call.failed or call.approval)]


def resolve_paused_calls(
    calls: list[ResolvedToolCall], next_tree: SpanTree, next_calls: list[ResolvedToolCall]
) -> None:
    """Set `resolution` on each paused call in `calls`, from `next_tree` and `next_calls`."""
    resume = next((step for step in next_tree.steps if step.resumes), None)
    models = next_tree.list_main_steps("model")
    candidates = [call for call in next_calls if call.step and not call.requested_by]
    for call in list_paused_calls(calls):
        match = next(
            (candidate for candidate in candidates if _is_same_call(call, candidate, bool(resume))),
            None,
        )
        if match:
            candidates.remove(match)
            call.resolution = match.resolution or "resumed"
        elif resume and (resume.declines or models):
            call.resolution = "declined"  # the run continued, and the tool never started


def _is_same_call(paused: ResolvedToolCall, later: ResolvedToolCall, is_resume: bool) -> bool:
    if paused.call_id and later.call_id:
        return paused.call_id == later.call_id
    return is_resume and paused.name == later.name
