"""Preserves a problem's id when it is reclassified between a recurring error and a regression."""

from collections.abc import Iterable

from turnlog.services.analytics.turn_query import TurnSelection
from turnlog.services.common import storage_keys
from turnlog.services.problems.records import DetectedProblem, DetectionResult
from turnlog.traces.problems.change_detection.measures import HOUR_NS

_SAME_ONSET_NS = 3 * HOUR_NS
_MAX_ALIASES = 500


class ProblemOverlaps:
    """Counts the turns shared by a problem and each recurring error that can merge into it."""

    def __init__(self, selection: TurnSelection, problems: Iterable[DetectedProblem]) -> None:
        by_scope = {repr(detected.scope): detected for detected in problems}
        query, dimension = selection.query, selection.resolve_dimension
        self._counts: dict[tuple[str, str], int] = {}
        for problem_key, problem in by_scope.items():
            count_sql_by_error = {
                error_key: f"count(*) FILTER ({error.scope.build_sql(query, dimension)})"
                for error_key, error in by_scope.items()
                if _can_absorb(problem, error)
            }
            if count_sql_by_error:
                (counts,) = query.run(f"""
                    SELECT {", ".join(count_sql_by_error.values())}
                    FROM {selection.turns_sql} WHERE {problem.scope.build_sql(query, dimension)}""")
                for error_key, count in zip(count_sql_by_error, counts, strict=True):
                    self._counts[problem_key, error_key] = count

    def count_turns(self, problem: DetectedProblem, error: DetectedProblem) -> int:
        return self._counts.get((repr(problem.scope), repr(error.scope)), 0)

    def is_dominant(self, problem: DetectedProblem, error: DetectedProblem) -> bool:
        """Return whether at least half of the turns of `problem` have `error`."""
        return self.count_turns(problem, error) * 2 >= max(problem.turn_count, 1)


def _can_absorb(problem: DetectedProblem, error: DetectedProblem) -> bool:
    measures = {problem.scope.measure, *(effect.measure for effect in problem.effects)}
    if error.is_regression or error.scope.measure not in measures:
        return False
    return problem.is_regression or bool(error.scope.fingerprint and not problem.scope.fingerprint)


def assign_ids(
    earlier: DetectionResult, latest: DetectionResult, overlaps: ProblemOverlaps
) -> None:
    """Assign the ids from `earlier` to the matching problems of `latest`, and set its `aliases`.

    An alias maps the id of a merged problem to the id of the problem that now includes its turns.
    """
    aliases = dict(earlier.aliases)
    duplicates = _remove_duplicates(latest, overlaps)
    unmatched, unclaimed = list(latest.problems), list(earlier.problems)
    taken_ids: set[str] = set()

    def assign_id(detected: DetectedProblem, problem_id: str) -> None:
        # If one detection misses the problem, this alias restores its id in the next.
        aliases[detected.id] = problem_id
        detected.id = problem_id
        taken_ids.add(problem_id)
        unmatched[:] = [problem for problem in unmatched if problem is not detected]
        unclaimed[:] = [problem for problem in unclaimed if problem.id != problem_id]

    def is_converted(old: DetectedProblem, new: DetectedProblem) -> bool:
        if overlaps.is_dominant(new, old) or overlaps.is_dominant(old, new):
            return True
        # An ignored error must not suppress a regression that consists mostly of other errors.
        return bool(overlaps.count_turns(new, old)) and earlier.states[old.id].status != "ignored"

    for is_match in (_is_same, _is_restated, is_converted):
        for detected in list(unmatched):
            if matches := [old for old in unclaimed if is_match(old, detected)]:
                assign_id(
                    detected, max(matches, key=lambda old: overlaps.count_turns(detected, old)).id
                )
    for detected in list(unmatched):
        # `detected.id` may be in use by a problem whose cause has changed since its first
        # detection.
        fallback_id = storage_keys.hash_text(f"{detected.id}{detected.scope.since_ns}")[:16]
        candidates = (aliases.get(detected.id, detected.id), detected.id)
        assign_id(
            detected, next((name for name in candidates if name not in taken_ids), fallback_id)
        )
    for error in (*unclaimed, *duplicates):
        best = max(
            latest.problems, key=lambda problem: overlaps.count_turns(problem, error), default=None
        )
        if best and overlaps.count_turns(best, error) and error.id not in taken_ids:
            merged_ids = [key for key, target in aliases.items() if target == error.id]
            aliases |= dict.fromkeys([error.id, *merged_ids], best.id)
    live_ids = taken_ids | earlier.states.keys()
    valid = [
        (alias, target)
        for alias, target in aliases.items()
        if alias != target and alias not in taken_ids and target in live_ids
    ]
    latest.aliases = dict(valid[-_MAX_ALIASES:])


def _remove_duplicates(latest: DetectionResult, overlaps: ProblemOverlaps) -> list[DetectedProblem]:
    """Remove from `latest`, and return, the recurring errors that duplicate a regression."""
    duplicates = [
        error
        for error in latest.problems
        if any(
            regression.is_regression
            and overlaps.is_dominant(regression, error)
            and (regression.scope.until_ns is None or error.last_ns < regression.scope.until_ns)
            for regression in latest.problems
        )
    ]
    latest.problems = [detected for detected in latest.problems if detected not in duplicates]
    return duplicates


def _is_same(old: DetectedProblem, new: DetectedProblem) -> bool:
    old_key, new_key = (
        (
            problem.scope.measure,
            dict(problem.scope.cause),
            problem.scope.fingerprint,
            problem.is_regression,
            problem.scope.score and (problem.scope.score.direction, problem.scope.score.label),
        )
        for problem in (old, new)
    )
    return old_key == new_key


def _is_restated(old: DetectedProblem, new: DetectedProblem) -> bool:
    """Return whether `new` is the regression `old` with a refined cause or a different measure."""
    if old.scope.since_ns is None or new.scope.since_ns is None:
        return False
    if old.scope.measure != new.scope.measure:
        is_related = old.scope.measure in (effect.measure for effect in new.effects)
        if old.cause == new.cause and is_related:
            return True
        # Among correlated scores, the problem's primary measure can change as new scores arrive.
        is_related = is_related or new.scope.measure in (effect.measure for effect in old.effects)
        if not (is_related and (old.scope.score or new.scope.score)):
            return False
    elif (
        old.scope.score
        and new.scope.score
        and old.scope.score.direction != new.scope.score.direction
    ):
        return False
    is_nested = old.cause.items() <= new.cause.items() or new.cause.items() <= old.cause.items()
    return abs(old.scope.since_ns - new.scope.since_ns) < _SAME_ONSET_NS * (4 if is_nested else 1)
