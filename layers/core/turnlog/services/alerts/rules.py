"""The metrics that a rule can monitor, and how a rule is validated and described."""

from typing import Any, NamedTuple

from turnlog.errors import InvalidInputError
from turnlog.services.alerts.records import Bound, Rule
from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.json_filters import TIME_FILTERS, parse_json_filters
from turnlog.traces.analysis.scores import parse_score_name
from turnlog.traces.json_values import as_text


class Metric(NamedTuple):
    """A field of a stats group, the ratio of two fields, or the mean of a named score."""

    title: str
    turn_filter: tuple[str, str] | None = None  # selects the turns that increase the metric
    sort: str | None = None  # the search order that lists the main contributors first
    ratio: tuple[str, str] | None = None  # numerator and denominator
    is_total: bool = True  # a count or sum, which additional turns cannot lower
    score_name: str | None = None


_FAILED, _TOOL_ERROR = ("status", "failed"), ("finding", "tool_error")
ALERT_METRICS = {
    "failed": Metric("Failed turns", _FAILED),
    "tool_errors": Metric("Tool errors", _TOOL_ERROR),
    "feedback_down": Metric("Thumbs down", ("feedback", "down")),
    "latency_p95_ms": Metric("p95 latency (ms)", sort="latency_ms", is_total=False),
    "latency_p50_ms": Metric("p50 latency (ms)", sort="latency_ms", is_total=False),
    "cost_cents": Metric("Cost (cents)", sort="cost_cents"),
    "turns": Metric("Turns"),
    "conversations": Metric("Conversations"),
    "users": Metric("Users"),
    "tool_calls": Metric("Tool calls"),
    "input_tokens": Metric("Input tokens", sort="tokens_used"),
    "cached_input_tokens": Metric("Cached input tokens", sort="tokens_used"),
    "output_tokens": Metric("Output tokens", sort="tokens_used"),
    "unpriced_turns": Metric("Unpriced turns"),
    "feedback_up": Metric("Thumbs up", ("feedback", "up")),
    "failure_rate": Metric("Failure rate", _FAILED, ratio=("failed", "turns"), is_total=False),
    "tool_error_rate": Metric(
        "Tool error rate", _TOOL_ERROR, ratio=("tool_errors", "tool_calls"), is_total=False
    ),
}

_OPERATOR_BY_BOUND: dict[Bound, str] = {"above": ">", "below": "<"}


def get_metric(rule: Rule) -> Metric:
    if name := parse_score_name(rule.metric):
        return Metric(f"Mean score {name}", is_total=False, score_name=name)
    return ALERT_METRICS[rule.metric]


def parse_filters(rule: Rule) -> Filters:
    """Parse `rule.filter`. The time filters and `what_if` are set by the evaluation."""
    return parse_json_filters(rule.filter, "rule.filter", excluded=(*TIME_FILTERS, "what_if"))


def validate_rule(rule: Rule) -> None:
    """Raise `InvalidInputError` if `rule` can never fire, or can never recover."""
    metric, filters = get_metric(rule), parse_filters(rule)
    if not (thresholds := rule.get_thresholds()):
        raise InvalidInputError("rule.above: set above, below or both.")
    if rule.below == 0 and not metric.score_name:
        raise InvalidInputError("rule.below: no value is below 0. Use 1 to detect a count of zero.")
    for bound, value in thresholds.items():
        if value < 0 and not metric.score_name:
            raise InvalidInputError(f"rule.{bound}: {rule.metric} is never negative.")
        if metric.ratio and (value > 1 or (value == 1 and bound == "above")):
            raise InvalidInputError(
                f"rule.{bound}: {rule.metric} is a ratio from 0 to 1 and cannot exceed {value:g}."
                " For 5%, use 0.05."
            )
    if rule.above is not None and rule.below is not None and rule.below > rule.above:
        raise InvalidInputError(
            f"rule.below: {rule.below:g} exceeds above ({rule.above:g}), so every value would fire."
        )
    # A turn has one status and one feedback, so a filter on either can exclude the counted value.
    if metric.turn_filter and metric.turn_filter != _TOOL_ERROR:
        name, counted = metric.turn_filter
        if (allowed := getattr(filters, name)) and counted not in allowed:
            raise InvalidInputError(
                f"rule.filter: it excludes {name}={counted}, which {rule.metric} counts."
            )


def describe_rule(agent_id: str, rule: Rule, bound: Bound | None = None) -> str:
    """Return a title for `rule`, such as `shop: failure rate > 20% over 5 min`.

    It covers only `bound`, or all bounds if `bound` is None.
    """
    comparison = " or ".join(
        f"{_OPERATOR_BY_BOUND[name]} {format_value(value, rule)}"
        for name, value in rule.get_thresholds().items()
        if bound in (None, name)
    )
    metric_title = get_metric(rule).title
    title = f"{agent_id}: {metric_title[0].lower()}{metric_title[1:]} {comparison}"
    return f"{title} over {_format_window(rule.window_minutes)}{_format_filter(rule.filter)}"


def format_value(value: float | None, rule: Rule) -> str:
    if value is None:
        return "no data"
    scale, unit = (100, "%") if get_metric(rule).ratio else (1, "")
    return (
        f"{value * scale:z,.{3 if abs(value) * scale >= 1 else 6}f}".rstrip("0").rstrip(".") + unit
    )


def _format_window(minutes: int) -> str:
    return f"{minutes} min" if minutes % 60 else f"{minutes // 60} h"


def _format_filter(rule_filter: dict[str, Any]) -> str:
    pairs = ", ".join(f"{name}={as_text(value)}" for name, value in rule_filter.items())
    return f" ({pairs})" if pairs else ""
