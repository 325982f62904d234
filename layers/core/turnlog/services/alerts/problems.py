"""An agent's problems, as the conditions of an alert that has no rule."""

import msgspec

from turnlog.services.alerts.records import Condition, ConditionState, StoredAlert
from turnlog.services.common.context import Context
from turnlog.services.problems.listing import build_problem_views, filter_retained
from turnlog.services.problems.records import (
    DetectedProblem,
    Problem,
    ProblemState,
    load_detection_result,
)

_MAX_SUMMARY_TITLES = 3


def evaluate_problems(context: Context, alert: StoredAlert) -> list[Condition]:
    """Return a condition for each stored problem of `alert.agent_id`, the most harmful first."""
    stored = load_detection_result(context, alert.agent_id)
    retained = filter_retained(context, stored.problems)
    conditions = {
        detected.id: _build_condition(alert, detected, problem, stored.states[detected.id])
        for detected, problem in zip(
            retained, build_problem_views(context, stored, retained, scrub=True), strict=True
        )
    }
    for key in alert.reported:
        problem_id = stored.aliases.get(key, key)
        if problem_id not in conditions:
            conditions[problem_id] = build_missing_condition(alert, problem_id)
            if state := stored.states.get(problem_id):
                # A problem may be absent from one detection run and reappear in the next.
                conditions[problem_id].state = _get_state(state, "pending")
        if problem_id != key:
            conditions[problem_id].merged_keys.append(key)
    return list(conditions.values())


def build_missing_condition(alert: StoredAlert, problem_id: str) -> Condition:
    """Return a resolved condition, without turn text, for the no longer listed `problem_id`."""
    return Condition(
        problem_id,
        "resolved",
        f"{alert.agent_id}: problem {problem_id}",
        "It is no longer detected in the agent's turns.",
        f"{alert.agent_path}/overview",
        {"problem": {"id": problem_id}},
    )


def build_summary(alert: StoredAlert, conditions: list[Condition]) -> Condition:
    """Return a condition that summarizes `conditions`.

    Its `problem` detail is the first problem.
    """
    titles = [condition.title for condition in conditions[:_MAX_SUMMARY_TITLES]]
    if remaining_count := len(conditions) - len(titles):
        titles.append(f"and {remaining_count} more")
    problems = [condition.details["problem"] for condition in conditions]
    return Condition(
        conditions[0].key,
        "firing",
        f"{alert.agent_id}: {len(conditions)} open problems",
        "; ".join(titles),
        f"{alert.agent_path}/overview",
        {"problem": problems[0], "problems": problems},
    )


def _get_state(state: ProblemState, if_ongoing: ConditionState) -> ConditionState:
    if state.status != "open":
        return state.status
    return if_ongoing if state.is_ongoing else "ok"


def _build_condition(
    alert: StoredAlert, detected: DetectedProblem, problem: Problem, state: ProblemState
) -> Condition:
    condition_state = _get_state(state, "firing" if detected.is_ongoing else "no_data")
    since, until = (
        f"{timestamp[:16].replace('T', ' ')} UTC"
        for timestamp in (problem.onset or problem.first_seen, problem.ended or problem.last_seen)
    )
    period = f"since {since}" if condition_state == "firing" else f"from {since} to {until}"
    users = f", users: {problem.user_count:,}" if problem.user_count else ""
    resolved = " An operator marked it as resolved." if state.status == "resolved" else ""
    fields = msgspec.to_builtins(problem)
    del fields["history"]  # contains operators' names
    return Condition(
        problem.id,
        condition_state,
        problem.title,
        f"In {alert.agent_id} {period}. Turns: {problem.turn_count:,}{users}.{resolved}",
        f"{alert.agent_path}/overview/problems/{problem.id}",
        {"problem": fields},
        last_turn_ns=detected.last_ns,
        first_turn_ns=detected.first_ns,
        onset_ns=detected.scope.since_ns,
    )
