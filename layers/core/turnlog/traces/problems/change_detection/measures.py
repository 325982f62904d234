"""The measures of a turn, and the minimum effect size of each."""

from collections.abc import Callable, Iterable
from math import log
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from turnlog.traces.analysis.scores import parse_score_name

Label = tuple[str, str]  # a dimension and one of its values
Cause = tuple[Label, ...]

HOUR_NS = 3600 * 10**9
DAY_NS = 24 * HOUR_NS
# Dimensions in which a new value means a deployment.
ROLLOUT_DIMENSIONS = ("release", "prompt_version", "model")
OPERATOR_VERSION = "operator"  # the version of the score that stores operators' verdicts


class CallStats(Struct, gc=False):
    """A turn's calls to one tool or model."""

    name: str
    calls: int
    ms: float
    errors: int = 0


class TurnMetrics(Struct, gc=False):
    """The metrics and labels of one turn."""

    start_ns: int
    conversation: int
    shape: str  # equal for turns with the same tools and retrieval
    labels: list[Label]  # excluding its tools and models
    tools: list[CallStats]
    models: list[CallStats]
    failed: bool
    latency_ms: float | None
    retrieval_ms: float | None
    input_tokens: int | None
    cached_input_tokens: int | None
    output_tokens: int | None
    cents: float | None
    top_score: float | None
    feedback: str | None
    findings: list[str]
    weight: float = 1  # the number of turns that this sample represents
    key: int = 0  # the index's `turn_key`


class ScoreVariant(Struct, frozen=True):
    """The direction, label and version of a change in a named score."""

    direction: int  # 1 for an increase, -1 for a decrease
    label: str | None = None  # if set, the metric is the share of scored turns with this label
    version: str | None = None  # scores of different versions are never compared
    is_higher_better: bool = False  # False if the direction is unknown


class Measure(NamedTuple):
    name: str
    metric: str  # the metric name in the API
    # A rate is a share of turns. A size is compared as a ratio, and a level as a difference.
    scale: Literal["rate", "size", "level"]
    read: Callable[[Any], float | None]  # from a `TurnMetrics` or a `CallStats`
    min_effect: float  # a difference, or for a size the log of a ratio
    harm: float  # harm per affected turn, where a failed turn is 1
    unit: Literal["turn", "tool", "model"] = "turn"
    direction: int = 1  # 1 if higher is worse, -1 if lower is
    preferred_dimension: str = "tool"  # breaks ties between causes
    depends_on: tuple[str, ...] = ()  # measures whose changes also change this one
    min_absolute_change: float = 0  # for the "size" scale, in the measure's unit
    is_sparse: bool = False  # few turns have a value
    sufficient_rate_change: float = 0.15  # a rate that rises this much needs no minimum ratio
    # The remaining fields describe a named score, whose series is transformed. See `scores.py`.
    score: ScoreVariant | None = None
    comparison_count: int = 1  # the number of score series that are tested
    offset: float = 0
    factor: float = 1


def _compute_ms_per_call(stats: CallStats) -> float | None:
    # A failed call's latency is unrepresentative: it fails immediately or at its timeout.
    return stats.ms / stats.calls if stats.calls and not stats.errors else None


def _compute_cache_rate(turn: TurnMetrics) -> float | None:
    return (turn.cached_input_tokens or 0) / turn.input_tokens if turn.input_tokens else None


def _is_rated_down(turn: TurnMetrics) -> float | None:
    return turn.feedback == "down" if turn.feedback else None


def _has_finding(kind: str) -> Callable[[TurnMetrics], float]:
    return lambda turn: kind in turn.findings


_STEP_TIMES = ("tool_latency", "model_latency", "retrieval_latency")
_TOKEN_MEASURES = ("input_tokens", "output_tokens")

# fmt: off
_ERROR_MEASURES = (
    Measure("tool_error", "tool_error", "rate",
            lambda stats: stats.errors / stats.calls if stats.calls else None, 0.01, 0.7, "tool"),
    Measure("failure", "failure", "rate", lambda turn: turn.failed, 0.005, 1,
            preferred_dimension="model"),
    Measure("retrieval_score", "retrieval_score", "size",
            lambda turn: turn.top_score, -log(0.95), 1, direction=-1,
            preferred_dimension="document"),
)
_OTHER_MEASURES = (
    Measure("input_tokens", "tokens", "size", lambda turn: turn.input_tokens, log(1.15), 0.2,
            depends_on=("tool_loop",)),
    Measure("output_tokens", "tokens", "size", lambda turn: turn.output_tokens, log(1.25), 0.1,
            depends_on=("tool_loop",)),
    Measure("cache_rate", "cache_rate", "level", _compute_cache_rate, 0.1, 0.2, direction=-1),
    Measure("tool_latency", "latency", "size", _compute_ms_per_call, log(1.3), 0.1, "tool",
            min_absolute_change=50),
    Measure("model_latency", "latency", "size", _compute_ms_per_call, log(1.2), 0.2, "model",
            preferred_dimension="model", min_absolute_change=50),
    Measure("retrieval_latency", "latency", "size", lambda turn: turn.retrieval_ms, log(1.3), 0.1,
            preferred_dimension="document", min_absolute_change=50),
    Measure("latency", "latency", "size", lambda turn: turn.latency_ms, log(1.2), 0.2,
            depends_on=(*_STEP_TIMES, "tool_loop", "tool_error"), min_absolute_change=100),
    Measure("cost", "cost", "size", lambda turn: turn.cents, log(1.2), 0.2,
            preferred_dimension="model", depends_on=(*_TOKEN_MEASURES, "cache_rate", "tool_loop")),
    Measure("feedback", "feedback", "rate", lambda turn: turn.feedback == "down", 0.01, 2,
            depends_on=("tool_error", "failure")),
    Measure("negative_ratings", "feedback", "rate", _is_rated_down, 0.1, 2,
            depends_on=("feedback", "tool_error", "failure"), is_sparse=True),
)
# fmt: on
VOLUME_MEASURE = Measure("volume", "volume", "size", lambda turn: 1, log(1.8), 0.2)
_MEASURES_BY_NAME = {
    measure.name: measure for measure in (*_ERROR_MEASURES, *_OTHER_MEASURES, VOLUME_MEASURE)
}


def get_measure(name: str) -> Measure:
    """Return the measure called `name`. An unknown `name` is treated as a finding kind."""
    if parse_score_name(name):
        return Measure(name, name, "level", lambda turn: None, 0, 1, is_sparse=True)
    preferred_dimension = "tool" if name.startswith("tool") else "document"
    depends_on = ("retrieval_score",) if name == "weak_retrieval" else ()
    return _MEASURES_BY_NAME.get(name) or Measure(
        name,
        name,
        "rate",
        _has_finding(name),
        0.01,
        0.5,
        preferred_dimension=preferred_dimension,
        depends_on=depends_on,
    )


def list_measures(finding_kinds: Iterable[str]) -> list[Measure]:
    """Return all measures, including `finding_kinds`, with causes before their effects."""
    extra_kinds = sorted(set(finding_kinds) - _MEASURES_BY_NAME.keys())
    return [*_ERROR_MEASURES, *map(get_measure, extra_kinds), *_OTHER_MEASURES]


class Effect(Struct):
    measure: str
    before: float
    after: float
    score_label: str | None = None  # if set, `before` and `after` are this label's share


class Change(Struct):
    measure: str
    cause: Cause
    onset_ns: int
    end_ns: int | None  # None while it is ongoing
    # The turns after this time suffice to show that the metric had not recovered.
    confirmed_ns: int
    before: float  # means, in the measure's own unit; for volume, turns an hour
    after: float
    harm: float
    is_new_value: bool = False  # its cause has no history, so `before` is from other turns
    rise_ns: int = 0  # ramp-up duration
    effects: list[Effect] = []
    rollout: Label | None = None  # a release, prompt or model deployed at the onset
    score: ScoreVariant | None = None
