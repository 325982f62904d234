"""Finds an agent's problems in its index: changes, silence, recurring errors and findings."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from turnlog.errors import NotFound
from turnlog.guardrails import Part, Scrubber
from turnlog.services.analytics.problem_turns import Scope
from turnlog.services.analytics.turn_query import TurnSelection
from turnlog.services.common import storage_keys
from turnlog.services.problems.latest_turn import LatestTurnReader
from turnlog.services.problems.records import DetectedProblem, LatestTurnRef
from turnlog.services.problems.sample import sample_turn_metrics
from turnlog.services.problems.score_sample import sample_scores
from turnlog.services.redaction.turns import scrub_id
from turnlog.traces.problems import titles
from turnlog.traces.problems.change_detection.detection import detect_changes
from turnlog.traces.problems.change_detection.measures import (
    DAY_NS,
    HOUR_NS,
    Cause,
    Change,
    Effect,
    ScoreVariant,
    TurnMetrics,
    get_measure,
)
from turnlog.traces.problems.change_detection.volume import forecast_silence

_WINDOW_NS = 30 * DAY_NS
_WEEK_NS = 7 * DAY_NS
_MAX_SCORE_DELAY_NS = 3 * DAY_NS  # allows for a grader that does not run on weekends
_MAX_FUTURE_GAP_NS = HOUR_NS // 4
_MAX_CHANGES, _MAX_ERROR_GROUPS = 30, 30
_MIN_RECURRENCES = 2
_MIN_VARIED_ERRORS = 5
_STEADY_STATE_HARM_FACTOR = 0.2  # a long-standing problem ranks below a regression
# Normal traffic has some outliers, so these findings need a minimum count and share of turns. A
# finding is omitted if a regression in one of its listed measures explains it.
_OUTLIER_FINDINGS = {
    "weak_retrieval": (10, 0.002, ("retrieval_score",)),
    "slow_prep": (20, 0.05, ("latency", "retrieval_latency")),
    "slow_graph": (20, 0.05, ("latency", "tool_latency", "model_latency")),
    "cost_spike": (20, 0.05, ("cost", "input_tokens", "output_tokens")),
}

_OCCURRENCES_SQL = """count(*)
    AS turn_count, count(DISTINCT user_key), min(start_ns), max(start_ns),
    arg_max((conversation_id, trace_id, expires_at), start_ns)"""


class _Occurrences(NamedTuple):
    turns: int
    users: int
    first_ns: int
    last_ns: int
    latest_turn: tuple[str, str, int]


class ProblemDetector:
    def __init__(self, selection: TurnSelection) -> None:
        self._selection, self._query, self._context = selection, selection.query, selection.context
        self._now_ns = int(self._context.store.now() * 1e9)
        # When the result of `find` may change even though no turn arrives, in epoch seconds.
        self.recheck_at: float | None = None
        real_turns_sql = f"(FROM {selection.turns_sql} WHERE NOT is_what_if)"
        self.latest_ns = latest_ns = self._find_latest_ns(real_turns_sql)
        self._turns_sql = (
            f"(FROM {real_turns_sql} WHERE start_ns BETWEEN "
            f"{latest_ns - _WINDOW_NS} AND {latest_ns})"
        )
        self._errors_sql = (
            f"(SELECT *, unnest(faults) AS fault FROM {self._turns_sql} WHERE len(faults) > 0)"
        )
        self.turn_count: int = self._query.run(f"SELECT count(*) FROM {self._turns_sql}")[0][0]

    def _find_latest_ns(self, turns: str) -> int:
        """Return the latest start time in `turns`, excluding future timestamps from clock skew.

        A future turn is included only if no gap above `_MAX_FUTURE_GAP_NS` separates it from the
        current time, or from the agent's first turn. Otherwise a recheck is scheduled for its start
        time.
        """
        now_ns = self._now_ns
        ((first_ns,),) = self._query.run(f"SELECT min(start_ns) FROM {turns}")
        from_ns = first_ns if now_ns < (first_ns or 0) < now_ns + _WEEK_NS else now_ns
        ((postponed_ns,),) = self._query.run(f"""
            SELECT min(start_ns) FROM (
                SELECT start_ns, lag(start_ns, 1, {from_ns}) OVER (ORDER BY start_ns) AS previous_ns
                FROM {turns} WHERE start_ns > {from_ns})
            WHERE start_ns - previous_ns > {_MAX_FUTURE_GAP_NS}""")
        if postponed_ns:
            self._schedule_recheck(postponed_ns)
            turns = f"(FROM {turns} WHERE start_ns < {postponed_ns})"
        return int(self._query.run(f"SELECT coalesce(max(start_ns), 0) FROM {turns}")[0][0])

    def _schedule_recheck(self, time_ns: int) -> None:
        self.recheck_at = min(time_ns / 1e9 + 1, self.recheck_at or float("inf"))

    def find(self) -> list[DetectedProblem]:
        """Return the detected problems, by descending harm."""
        changes: dict[str, Change] = {}
        turn_metrics = sample_turn_metrics(self._selection, self._turns_sql, self.turn_count)
        scores = sample_scores(self._selection, self._turns_sql, turn_metrics)
        episodes = detect_changes(turn_metrics, self._now_ns, scores)
        episodes += self._find_silence(turn_metrics)
        # A change that occurred twice is one problem, described by its later episode.
        for change in sorted(episodes, key=lambda item: item.onset_ns):
            changes[_compute_id(change.measure, change.cause, change.score)] = change
        problems: list[DetectedProblem] = []
        for change in sorted(changes.values(), key=lambda item: -item.harm)[:_MAX_CHANGES]:
            with suppress(NotFound):  # its turn was deleted concurrently
                problems.append(self._build_regression(change))
        problems += [
            *self._find_recurring_errors(episodes),
            *self._find_recurring_findings(problems),
        ]
        return sorted(problems, key=lambda item: (-item.harm, item.id))

    def _find_silence(self, turn_metrics: list[TurnMetrics]) -> list[Change]:
        silence = forecast_silence(turn_metrics, self.latest_ns, self._now_ns)
        if silence is None or self._is_imported_history():
            return []
        if self._now_ns < silence.deadline_ns:
            self._schedule_recheck(silence.deadline_ns)
        elif self._selection.estimate_pending_count():  # the index lags, as during a rebuild
            self._schedule_recheck(self._now_ns + HOUR_NS // 4)
        else:
            return [silence.change]
        return []

    def _is_imported_history(self) -> bool:
        """Return whether the latest turns were over a day old when they were received."""
        retention_seconds = self._context.get_retention_expiry() - self._now_ns // 10**9
        ((received_at,),) = self._query.run(f"""
            SELECT min(least(read_at, expires_at - {retention_seconds})) FROM {self._turns_sql}
            WHERE start_ns > {self.latest_ns - HOUR_NS}""")
        return bool(received_at * 1e9 > self.latest_ns + DAY_NS)

    def _build_scope_sql(self, scope: Scope) -> str:
        return scope.build_sql(self._query, self._selection.resolve_dimension)

    def _count_occurrences(self, scope: Scope) -> _Occurrences:
        return _Occurrences(
            *self._query.run(
                f"SELECT {_OCCURRENCES_SQL} FROM {self._turns_sql} "
                f"WHERE {self._build_scope_sql(scope)}"
            )[0]
        )

    def _build_regression(self, change: Change) -> DetectedProblem:
        scope = _build_scope(change)
        if not (occurrences := self._count_occurrences(scope)).turns:
            # Traffic stopped entirely, so the title is built from earlier turns.
            earlier = self._count_occurrences(Scope(change.measure, change.cause))
            last_ns = change.end_ns or max(self.latest_ns, change.onset_ns)
            occurrences = _Occurrences(0, 0, change.onset_ns, last_ns, earlier.latest_turn)
        if not occurrences.latest_turn:
            raise NotFound("No such turn.")
        dominant_error = self._find_dominant_error(scope, occurrences.turns)
        if dominant_error:  # the title quotes this error, so it expires with this turn
            occurrences = occurrences._replace(latest_turn=dominant_error[0])
        elif change.measure == "conflicting_sources" and occurrences.turns:
            occurrences = occurrences._replace(latest_turn=self._find_typical_answer(scope))
        reader = LatestTurnReader(self._context, LatestTurnRef(*occurrences.latest_turn))
        cause = _scrub_cause(change.cause, reader.scrubber)
        label = reader.scrubber.scrub(change.score.label) if change.score else None
        change = replace(change, effects=_scrub_effects(change.effects, reader.scrubber))
        if change.score:
            title = titles.format_score_title(change, cause, label)
        elif documents := reader.find_conflict(change.measure, cause):
            title = titles.format_conflict_title(change, cause, *documents)
        else:
            error = dominant_error and reader.find_error(dominant_error[1])
            title = titles.format_change_title(change, cause, error and error.pattern)
        problem_id = _compute_id(change.measure, change.cause, change.score)
        problem = self._build_problem(problem_id, scope, title, change.cause, cause, occurrences)
        problem.harm = change.harm * (1 if change.end_ns is None else 0.5)
        problem.before, problem.after, problem.effects = change.before, change.after, change.effects
        problem.confirmed_ns = change.confirmed_ns
        is_silence = change.onset_ns > self.latest_ns
        problem.is_ongoing = is_silence or (
            change.end_ns is None and self._is_recent(self.latest_ns)
        )
        if change.score:
            # The score may have been discontinued, or its evaluator may have a newer version.
            problem.is_ongoing &= occurrences.last_ns > self.latest_ns - _MAX_SCORE_DELAY_NS
            problem.score_label = label
            return problem
        main_effect = Effect(change.measure, change.before, change.after)
        costs = [effect for effect in (main_effect, *change.effects) if effect.measure == "cost"]
        if costs and change.end_ns is None and get_measure(change.measure).scale != "rate":
            weekly_turns = self._estimate_weekly_turns(change.onset_ns, occurrences.turns)
            problem.extra_cents_a_week = (costs[0].after - costs[0].before) * weekly_turns
        return problem

    def _estimate_weekly_turns(self, onset_ns: int, affected_count: int) -> float:
        """Estimate the affected turns per week from `affected_count` since `onset_ns`.

        The affected share is applied to a full week of traffic, because extrapolating from the days
        since the onset would ignore the difference between weekdays and weekends.
        """
        ((first_ns, since_onset_count, last_week_count),) = self._query.run(f"""
            SELECT min(start_ns), count(*) FILTER (start_ns >= {onset_ns}),
                count(*) FILTER (start_ns > {self.latest_ns - _WEEK_NS})
            FROM {self._turns_sql}""")
        week_share = min(max(self.latest_ns - first_ns, DAY_NS), _WEEK_NS) / _WEEK_NS
        return float(affected_count / max(since_onset_count, 1) * last_week_count / week_share)

    def _find_typical_answer(self, scope: Scope) -> Any:
        """Return the latest turn in `scope` that followed the most common set of documents."""
        return self._query.run(f"""
            SELECT arg_max((conversation_id, trace_id, expires_at), start_ns)
            FROM {self._turns_sql} WHERE {self._build_scope_sql(scope)}
            GROUP BY list_sort(list_distinct(list_transform(
                list_filter(hits, lambda hit: hit.followed),
                lambda hit: coalesce(hit.name, hit.id))))
            ORDER BY count(*) DESC, max(start_ns) DESC LIMIT 1""")[0][0]

    def _find_dominant_error(
        self, scope: Scope, turn_count: int
    ) -> tuple[tuple[str, str, int], str | None] | None:
        """Return the latest turn and step id of the dominant error in `scope`, or None.

        An error is dominant if it occurs in more than half of the `turn_count` turns.
        """
        if scope.measure not in ("tool_error", "failure"):
            return None
        condition = self._build_scope_sql(scope)
        if scope.measure == "tool_error":
            condition += " AND fault.kind = 'tool'"
            if tool := dict(scope.cause).get("tool"):
                condition += f" AND fault.name = {self._query.bind(tool)}"
        rows = self._query.run(f"""
            SELECT arg_max((conversation_id, trace_id, expires_at), start_ns),
                arg_max_null(fault.step_id, start_ns)
            FROM {self._errors_sql} WHERE {condition}
            GROUP BY fault.fingerprint HAVING count(*) * 2 > {turn_count}
            ORDER BY count(*) DESC, fault.fingerprint LIMIT 1""")
        return (rows[0][0], rows[0][1]) if rows else None

    def _build_problem(
        self,
        problem_id: str,
        scope: Scope,
        title: str,
        cause: Cause,
        scrubbed_cause: Cause,
        occurrences: _Occurrences,
    ) -> DetectedProblem:
        return DetectedProblem(
            id=problem_id,
            scope=scope,
            title=title,
            cause=dict(cause),
            scrubbed_cause=dict(scrubbed_cause),
            witness=LatestTurnRef(*occurrences.latest_turn),
            first_ns=occurrences.first_ns,
            last_ns=occurrences.last_ns,
            confirmed_ns=occurrences.last_ns,
            turn_count=occurrences.turns,
            user_count=occurrences.users,
            harm=occurrences.turns * get_measure(scope.measure).harm * _STEADY_STATE_HARM_FACTOR,
            is_ongoing=self._is_recent(occurrences.last_ns),
        )

    def _is_recent(self, timestamp_ns: int) -> bool:
        """Return whether `timestamp_ns` is in the last 24 hours.

        This check prevents imported history from being reported as ongoing.
        """
        return timestamp_ns > self._now_ns - DAY_NS

    def _find_recurring_errors(self, changes: list[Change]) -> Iterator[DetectedProblem]:
        """Yield a problem for each recurring error that is not mostly explained by `changes`."""
        kinds = {"tool_error": "fault.kind = 'tool'", "failure": "fault.kind <> 'tool'"}
        regression_conditions = [
            f"({self._build_scope_sql(_build_scope(change))} AND {kinds[change.measure]})"
            for change in changes
            if change.measure in kinds
        ]
        is_unexplained = (
            f"count(*) FILTER ({' OR '.join(['false', *regression_conditions])}) < 0.6 * count(*)"
        )
        taken_ids = {_compute_id(change.measure, change.cause) for change in changes}
        varied_fingerprints: set[str] = set()
        for tool, message_count, fingerprints in self._query_varied_errors(is_unexplained):
            with suppress(NotFound):
                problem = self._build_varied_errors(tool, message_count)
                if problem.id not in taken_ids:
                    varied_fingerprints.update(fingerprints)
                    yield problem
        groups = self._query.run(f"""
            SELECT fault.fingerprint, any_value(fault.kind), arg_max(fault.name, start_ns),
                arg_max_null(fault.step_id, start_ns),
                if(count(DISTINCT release) = 1 AND count(release) = count(*), min(release), NULL),
                {_OCCURRENCES_SQL}
            FROM {self._errors_sql}
            WHERE fault.fingerprint NOT IN (SELECT
                unnest({self._query.bind_list(varied_fingerprints, "VARCHAR")}))
            GROUP BY 1 HAVING turn_count >= {_MIN_RECURRENCES} AND {is_unexplained}
            ORDER BY turn_count DESC, 1 LIMIT {_MAX_ERROR_GROUPS}""")
        for fingerprint, kind, name, step_id, release, *rest in groups:
            occurrences = _Occurrences(*rest)
            with suppress(NotFound):
                reader = LatestTurnReader(self._context, LatestTurnRef(*occurrences.latest_turn))
                if (error := reader.find_error(step_id)) is None:
                    continue
                cause: Cause = ((kind, name),) if kind in ("tool", "model") else ()
                measure = "tool_error" if kind == "tool" else "failure"
                scope = Scope(measure, cause if kind == "tool" else (), fingerprint=fingerprint)
                rollout: Cause = ()
                if release and self._is_specific_to_release(cause, release, occurrences.turns):
                    rollout = (("release", release),)
                cause += rollout
                title = titles.format_error_title(*error, _scrub_cause(rollout, reader.scrubber))
                yield self._build_problem(
                    fingerprint,
                    scope,
                    title,
                    cause,
                    _scrub_cause(cause, reader.scrubber),
                    occurrences,
                )

    def _is_specific_to_release(self, cause: Cause, release: str, error_count: int) -> bool:
        """Return whether an error's occurrence only in `release` is statistically significant.

        The test compares `error_count` with the release's share of the turns that match `cause`.
        """
        ((share,),) = self._query.run(f"""
            SELECT avg((release = {self._query.bind(release)})::INT)
            FROM {self._turns_sql} WHERE {self._build_scope_sql(Scope("volume", cause))}""")
        return share is not None and share**error_count < 1e-4

    def _query_varied_errors(self, is_unexplained: str) -> list[tuple[Any, ...]]:
        """Return a row for each tool whose errors mostly have rare messages.

        Each row has the tool name (None for failed turns), its distinct error count, and the rare
        fingerprints that recur. `is_unexplained` is a SQL condition that selects the errors.
        """
        return self._query.run(f"""
            SELECT tool, count(*), coalesce(list(fingerprint) FILTER (is_rare AND size > 1), [])
            FROM (
                SELECT if(fault.kind = 'tool', fault.name, NULL) AS tool,
                    fault.fingerprint AS fingerprint, count(*) AS size,
                    size = 1 OR size < 0.1 * sum(size) OVER (PARTITION BY tool) AS is_rare,
                    {is_unexplained} AS is_unexplained
                FROM {self._errors_sql} WHERE fault.kind = 'tool' OR status = 'failed'
                    GROUP BY 1, 2)
            WHERE is_unexplained GROUP BY tool
            HAVING count(*) FILTER (is_rare) >= {_MIN_VARIED_ERRORS}
                AND sum(size) FILTER (is_rare) >= 0.5 * sum(size)
            ORDER BY sum(size) DESC, tool LIMIT {_MAX_ERROR_GROUPS}""")

    def _build_varied_errors(self, tool: str | None, message_count: int) -> DetectedProblem:
        scope = Scope("failure") if tool is None else Scope("tool_error", (("tool", tool),))
        if not (occurrences := self._count_occurrences(scope)).turns:
            raise NotFound("No turn has a failed call to the tool.")
        error_rate = occurrences.turns / self.turn_count
        if tool is not None:
            uses = scope.build_usage_sql(self._query, "tool")
            ((error_rate,),) = self._query.run(f"""
                SELECT sum(used.errors) / sum(used.calls)
                FROM (SELECT unnest({uses}) AS used FROM {self._turns_sql})""")
        cause = _scrub_cause(
            scope.cause,
            LatestTurnReader(self._context, LatestTurnRef(*occurrences.latest_turn)).scrubber,
        )
        title = titles.format_varied_errors_title(
            dict(cause).get("tool"), error_rate, message_count
        )
        problem_id = _compute_id(scope.measure, scope.cause)
        return self._build_problem(problem_id, scope, title, scope.cause, cause, occurrences)

    def _find_recurring_findings(self, changes: list[DetectedProblem]) -> Iterator[DetectedProblem]:
        turn_counts = Counter[str]()
        for regression in changes:
            for measure in (
                regression.scope.measure,
                *(effect.measure for effect in regression.effects),
            ):
                turn_counts[measure] += regression.turn_count
        findings = self._selection.build_findings_sql(_OUTLIER_FINDINGS)
        groups = self._query.run(f"""
            SELECT kind, {_OCCURRENCES_SQL} FROM (SELECT *, unnest({findings}) AS kind
                FROM {self._turns_sql})
            WHERE kind <> 'tool_error' GROUP BY 1""")
        for kind, *rest in groups:
            occurrences = _Occurrences(*rest)
            min_count, min_share, related = _OUTLIER_FINDINGS.get(kind, (_MIN_RECURRENCES, 0, ()))
            is_explained = (
                max(turn_counts[name] for name in (kind, *related)) >= 0.6 * occurrences.turns
            )
            if (
                occurrences.turns >= max(min_count, min_share * self.turn_count)
                and not is_explained
            ):
                title = titles.format_finding_title(kind, occurrences.turns / self.turn_count)
                yield self._build_problem(
                    storage_keys.hash_text(kind)[:16], Scope(kind), title, (), (), occurrences
                )


def _compute_id(measure: str, cause: Cause, score: ScoreVariant | None = None) -> str:
    # Ignoring an increase in a score must not mute a later decrease.
    variant = (score.direction, score.label) if score else ()
    return storage_keys.hash_text(repr((measure, sorted(cause), *variant)))[:16]


def _build_scope(change: Change) -> Scope:
    scope = Scope(change.measure, change.cause, change.onset_ns, change.end_ns)
    if change.score:
        scope.score, scope.score_threshold = change.score, (change.before + change.after) / 2
    return scope


def _scrub_effects(effects: list[Effect], scrubber: Scrubber) -> list[Effect]:
    return [
        replace(effect, score_label=effect.score_label and scrubber.scrub(effect.score_label))
        for effect in effects
    ]


def _scrub_cause(cause: Cause, scrubber: Scrubber) -> Cause:
    return tuple(scrub_label(name, value, scrubber) for name, value in cause)


def scrub_label(name: str, value: str, scrubber: Scrubber) -> tuple[str, str]:
    if name == "user":
        return name, scrub_id(value, scrubber, Part.PAYLOAD)
    # Scrub the value together with its key, because a key name can identify a secret.
    prefix, _, key = name.rpartition(".")
    ((key, scrubbed_value),) = scrubber.scrub({key: value}).items()
    return (f"{scrubber.scrub(prefix)}.{key}" if prefix else key), str(scrubbed_value)
