"""Determines whether a problem has recovered, which requires successful turns as evidence."""

from math import exp, lgamma

from msgspec.structs import replace

from turnlog.services.analytics.turn_query import TurnSelection
from turnlog.services.problems.records import DetectedProblem
from turnlog.traces.problems.change_detection.measures import DAY_NS

# A high-traffic agent reaches a significant run of successes within seconds, even between two
# bursts of errors.
MIN_RECOVERY_SECONDS = 600
_SIGNIFICANCE_LEVEL = 0.002
_RECENT_OCCURRENCES = 10  # number of errors used to estimate the error rate


def evaluate_recovery(selection: TurnSelection, problem: DetectedProblem, now_ns: int) -> None:
    """Set `problem.has_recovered` as of `now_ns`, and clear `problem.is_ongoing` on recovery."""
    if problem.is_regression:
        problem.has_recovered = problem.scope.until_ns is not None
    elif now_ns - problem.last_ns >= MIN_RECOVERY_SECONDS * 10**9:
        problem.has_recovered = _has_error_stopped(selection, problem, now_ns)
    problem.is_ongoing = problem.is_ongoing and not problem.has_recovered


def _has_error_stopped(selection: TurnSelection, problem: DetectedProblem, now_ns: int) -> bool:
    query, dimension, scope = selection.query, selection.resolve_dimension, problem.scope
    # A call that fails with a different message does not count as a success.
    any_error = replace(scope, fingerprint=None)
    ((occurrence_count, trial_count, success_count, last_success_ns),) = query.run(f"""
        WITH trials AS (
            SELECT start_ns, {scope.build_sql(query, dimension)} AS has_error,
                start_ns > {problem.last_ns} AND NOT {any_error.build_sql(query, dimension)}
                    AS is_success
            FROM {selection.turns_sql}
            WHERE {scope.build_cause_sql(query, dimension)}
                AND status IN ('succeeded', 'failed') AND start_ns <= {now_ns}),
        recent AS (
            SELECT start_ns FROM trials WHERE has_error
            ORDER BY start_ns DESC LIMIT {_RECENT_OCCURRENCES})
        SELECT (SELECT count(*) FROM recent),
            count(*) FILTER (
                start_ns BETWEEN (SELECT min(start_ns) FROM recent) AND {problem.last_ns}),
            count(*) FILTER (is_success), coalesce(max(start_ns) FILTER (is_success), 0)
        FROM trials""")
    if last_success_ns >= problem.last_ns + DAY_NS:
        return True
    return _compute_p_value(occurrence_count, trial_count, success_count) < _SIGNIFICANCE_LEVEL


def _compute_p_value(error_count: int, trial_count: int, success_count: int) -> float:
    """Return the probability of `success_count` consecutive successes at an unchanged error rate.

    The rate has a uniform prior, updated with `error_count` errors in `trial_count` trials.
    """
    successes, total = max(trial_count - error_count, 0) + 1, trial_count + 2
    return exp(
        lgamma(successes + success_count)
        - lgamma(successes)
        - lgamma(total + success_count)
        + lgamma(total)
    )
