"""The stored form of an agent's problems, and their API view."""

from typing import Literal, Self

from msgspec import Struct

from turnlog.services.analytics.problem_turns import Scope, build_problems_key
from turnlog.services.common.context import Context
from turnlog.traces.json_values import format_iso_time
from turnlog.traces.problems.change_detection.measures import Effect, get_measure

Status = Literal["open", "resolved", "ignored"]
EventKind = Literal["new", "returned", "recovered"]

_MAX_CLOCK_SKEW_SECONDS = 60


class LatestTurnRef(Struct):
    """The source turn of a problem's title.

    The title is hidden if this turn is deleted or expires.
    """

    conversation_id: str
    trace_id: str
    expires_at: int


class DetectedProblem(Struct, kw_only=True):
    """A problem as of the latest detection."""

    id: str
    scope: Scope
    title: str  # scrubbed
    cause: dict[str, str]
    scrubbed_cause: dict[str, str]
    witness: LatestTurnRef
    first_ns: int
    last_ns: int
    confirmed_ns: int  # the latest time from which the change was still statistically significant
    turn_count: int
    user_count: int
    harm: float
    is_ongoing: bool
    before: float | None = None
    after: float | None = None
    effects: list[Effect] = []
    extra_cents_a_week: float | None = None
    # If this and `is_ongoing` are both False, there are too few turns to determine the state.
    has_recovered: bool = False
    score_label: str | None = None  # scrubbed

    @property
    def is_regression(self) -> bool:
        return self.scope.since_ns is not None


class Entry(Struct):
    at: str
    event: EventKind | Status
    by: str | None = None


class ProblemState(Struct):
    """A problem's state that persists across detections. It contains no turn text."""

    seen_at: float
    status: Status = "open"
    is_ongoing: bool = False
    # A resolved or ended problem reopens if it is confirmed after this time.
    quiet_from_ns: int = 0
    history: list[Entry] = []
    latest_turn_ns: int = 0  # start of the agent's latest turn at the problem's last detection


class DetectionResult(Struct):
    problems: list[DetectedProblem] = []
    states: dict[str, ProblemState] = {}
    revision: str = ""  # hash of the detection's inputs
    began_at: float = 0
    indexed_turns: int = 0
    turns: int = 0  # number of turns analyzed; excludes what-if and old turns
    latest_ns: int = 0
    recheck_at: float | None = None  # when detection is due without new turns, as for silence
    aliases: dict[str, str] = {}  # maps a merged problem's id to its current id

    def clamp_timestamps(self, now: float) -> Self:
        """Reset timestamps after `now`, caused by a future-dated turn or a clock adjustment."""
        limit = now + _MAX_CLOCK_SKEW_SECONDS
        if self.began_at > limit:
            self.began_at, self.revision = 0, ""
        for state in self.states.values():
            state.seen_at = min(state.seen_at, now)
            if state.quiet_from_ns > limit * 1e9:
                state.quiet_from_ns = int(now * 1e9)
            if state.latest_turn_ns > limit * 1e9:
                state.latest_turn_ns = int(now * 1e9)
        return self


class ShownEffect(Struct):
    metric: str
    measure: str
    before: float
    after: float
    score_label: str | None


class Problem(Struct, kw_only=True):
    """`measure` is finer than `metric`: `tool_latency` is one measure of `latency`.

    For a named score both are `score.NAME`, and `before` and `after` are on the score's own scale.
    If `score_label` is set, they are the share of scored turns with that label.
    """

    id: str
    title: str
    metric: str
    measure: str
    score_label: str | None
    cause: dict[str, str]
    onset: str | None
    before: float | None
    after: float | None
    first_seen: str
    last_seen: str
    turn_count: int
    user_count: int
    status: Status
    ongoing: bool
    ended: str | None
    effects: list[ShownEffect]  # other metrics that moved in the same turns
    extra_cents_a_week: float | None
    history: list[Entry]


def load_detection_result(context: Context, agent_id: str) -> DetectionResult:
    key = build_problems_key(context, agent_id)
    return (context.store.get(key, DetectionResult) or DetectionResult()).clamp_timestamps(
        context.store.now()
    )


def build_problem_view(detected: DetectedProblem, state: ProblemState, *, scrub: bool) -> Problem:
    scope = detected.scope
    return Problem(
        id=detected.id,
        title=detected.title,
        metric=get_measure(scope.measure).metric,
        measure=scope.measure,
        score_label=detected.score_label,
        cause=detected.scrubbed_cause if scrub else detected.cause,
        onset=None if scope.since_ns is None else format_iso_time(scope.since_ns),
        before=_round_metric(detected.before),
        after=_round_metric(detected.after),
        first_seen=format_iso_time(detected.first_ns),
        last_seen=format_iso_time(detected.last_ns),
        turn_count=detected.turn_count,
        user_count=detected.user_count,
        status=state.status,
        ongoing=detected.is_ongoing,
        ended=None if scope.until_ns is None else format_iso_time(scope.until_ns),
        effects=[
            ShownEffect(
                get_measure(effect.measure).metric,
                effect.measure,
                effect.before,
                effect.after,
                effect.score_label,
            )
            for effect in detected.effects
        ],
        extra_cents_a_week=_round_metric(detected.extra_cents_a_week),
        history=state.history,
    )


def _round_metric(value: float | None) -> float | None:
    if value is None:
        return None
    return round(value, 5) if abs(value) >= 0.001 else float(f"{value:.3g}")
