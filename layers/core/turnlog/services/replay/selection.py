"""Selects the stored turns to replay, and derives the `FixTarget` for their proposed checks."""

import math

from msgspec import Struct
from msgspec.structs import replace

from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.turn_query import TurnSelection, query_index
from turnlog.services.common.context import Context
from turnlog.services.grading.records import load_evaluators
from turnlog.services.problems.listing import find_problem
from turnlog.services.problems.records import DetectedProblem, load_detection_result
from turnlog.services.search.turns import find_hits, load_hit_rows
from turnlog.traces.analysis.scores import parse_score_name
from turnlog.traces.models import Row
from turnlog.traces.problems.change_detection.measures import Effect, get_measure
from turnlog.traces.replay.checks import CHECKABLE_FINDINGS
from turnlog.traces.replay.proposals import FixTarget

# Only these measures implicate a document's content. A correlation with latency, for example, does
# not.
_DOCUMENT_MEASURES = ("feedback", "conflicting_sources")


class SelectedTurns(Struct):
    """The turns that a filter selects, newest first."""

    turns: list[tuple[str, Row]]  # (trace id, row)
    matching: int
    without_message: int  # skipped because they have no user message
    pending: int
    target: FixTarget

    def get_turn_refs(self) -> list[tuple[str, str]]:
        return [(row.conversation_id, trace_id) for trace_id, row in self.turns]


def select_turns(context: Context, agent_id: str, filters: Filters, limit: int) -> SelectedTurns:
    resolved_filters = replace(filters, what_if=bool(filters.what_if))

    def run_query(selection: TurnSelection) -> tuple[list[tuple[str, Row]], int]:
        hits, total = find_hits(selection, None, None, limit)
        return [(hit.trace_id, row) for hit, row in load_hit_rows(context, agent_id, hits)], total

    (matches, total), pending = query_index(context, agent_id, resolved_filters, run_query)
    turns = [match for match in matches if match[1].user_message]
    target = FixTarget([kind for kind in filters.finding if kind in CHECKABLE_FINDINGS])
    if (filters.failed_tool or filters.min_tool_errors) and "tool_error" not in target.findings:
        target.findings.append("tool_error")
    if filters.followed or "conflicting_sources" in filters.finding:
        target.document = filters.document
    if filters.problem:
        problems = load_detection_result(context, agent_id)
        problem = find_problem(problems, filters.problem)
        _add_problem(target, problem)
        if _is_score_regression(problem):
            name = parse_score_name(problem.scope.measure)
            if name and name in load_evaluators(context, agent_id):
                # Rounded up, so that every turn of the problem fails the check.
                target.min_scores = {name: math.ceil(problem.scope.score_threshold * 100) / 100}
    return SelectedTurns(turns, total, len(matches) - len(turns), pending, target)


def _is_score_regression(problem: DetectedProblem) -> bool:
    """Return whether `problem` has a score whose `is_higher_better` is true."""
    return bool(problem.scope.score and problem.scope.score.is_higher_better)


def _add_problem(target: FixTarget, problem: DetectedProblem) -> None:
    measure = problem.scope.measure
    if measure in CHECKABLE_FINDINGS:
        target.findings.append(measure)
    elif problem.scope.fingerprint and "tool" in problem.cause:
        target.findings.append("tool_error")
    if measure in _DOCUMENT_MEASURES or _is_score_regression(problem):
        target.document = problem.cause.get("document", target.document)
    main_effect = Effect(measure, problem.before or 0, problem.after or 0)
    for effect in (main_effect, *problem.effects) if get_measure(measure).scale != "rate" else ():
        if 0 < effect.before < effect.after and effect.measure == "latency":
            target.usual_latency = effect.before / effect.after
        elif 0 < effect.before < effect.after and effect.measure == "cost":
            target.usual_cost = effect.before / effect.after
