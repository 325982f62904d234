"""One-line problem titles. Every argument must already be scrubbed."""

from math import floor, log10

from turnlog.traces.analysis.scores import parse_score_name
from turnlog.traces.pricing.money import format_money
from turnlog.traces.problems.change_detection.measures import (
    OPERATOR_VERSION,
    Cause,
    Change,
    Effect,
    Label,
    get_measure,
)

_CAUSE_TEMPLATES = {
    "tool": "in turns that call {}",
    "document": "in turns that retrieve {}",
    "model": "on {}",
    "release": "on release {}",
    "prompt_version": "on prompt version {}",
    "user": "for user {}",
    "tag": "for tag {}",
    "environment": "in {}",
}
_FINDING_NAMES = {
    "tool_loop": "Tool call loops",
    "unsourced_value": "Unsourced values",
    "slow_prep": "Prep latency outliers",
    "slow_graph": "Graph latency outliers",
    "cost_spike": "Cost spikes",
}
_METRIC_NAMES = {
    "failure": "Error rate",
    "feedback": "Thumbs-down rate",
    "negative_ratings": "Thumbs-down share of ratings",
    "retrieval_score": "Top retrieval score",
    "input_tokens": "Input tokens per turn",
    "output_tokens": "Output tokens per turn",
    "cache_rate": "Prompt cache hit rate",
    "tool_latency": "Tool latency",
    "model_latency": "Model latency",
    "retrieval_latency": "Retrieval latency",
    "latency": "Latency per turn",
    "cost": "Cost per turn",
    "volume": "Turns per hour",
}
_MAX_VALUE_LENGTH = 80


def format_value(measure: str, value: float) -> str:
    if get_measure(measure).scale != "size":
        return f"{value:.0%}" if value >= 0.095 or not value else f"{value:.1%}"
    if measure == "cost":
        return format_money(value)
    if measure.endswith("latency"):
        return f"{value:,.0f} ms" if value < 1000 else f"{value / 1000:,.1f} s"
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def format_change_title(change: Change, cause: Cause, error_pattern: str | None = None) -> str:
    """Return the title of `change`.

    `cause` is the scrubbed `change.cause`, and `error_pattern` is the dominant error, if any.
    """
    measure, unit = change.measure, get_measure(change.measure).unit
    step = next((_truncate(value) for name, value in cause if name == unit), None)
    scope = _format_cause(tuple(label for label in cause if label[0] != unit))
    before, after = (format_value(measure, value) for value in (change.before, change.after))
    comparison = f"against a baseline of {before}" if change.is_new_value else f"up from {before}"
    if measure == "volume" and not change.after:
        title = f"No data{scope}: traffic dropped from {before} turns per hour to 0"
    elif measure == "tool_error":
        subject = f"{step} fails" if step else "Tools fail"
        title = f"{subject} in {after} of calls{scope}, {comparison}"
    elif measure not in _METRIC_NAMES:
        title = f"{_format_finding(measure)}{scope} ({after} of turns, {comparison})"
    else:
        metric = f"{step} latency" if step else _METRIC_NAMES[measure]
        verb = "rose" if change.after > change.before else "fell"
        title = f"{metric} {verb} from {before} to {after}{scope}"
    return f"{title}: {error_pattern}" if error_pattern else title + _format_effects(change)


def format_score_title(change: Change, cause: Cause, label: str | None) -> str:
    """Return the title of the score `change`.

    `label` is the scrubbed `change.score.label`. The verb is neutral unless `is_higher_better` is
    true.
    """
    verb = "fell" if change.score and change.score.is_higher_better else "changed"
    summary = _format_score(Effect(change.measure, change.before, change.after, label), verb)
    if change.score and change.score.version == OPERATOR_VERSION:
        summary = f"share of right verdicts {verb} {_format_shares(change.before, change.after)}"
    other_count = len(_list_score_effects(change))
    others = f"; {other_count} other score{'s' * (other_count > 1)} also changed"
    return f"{summary[0].upper()}{summary[1:]}{_format_cause(cause)}{others if other_count else ''}"


def _format_score(effect: Effect, verb: str) -> str:
    subject = f"score {_truncate(parse_score_name(effect.measure) or '')}"
    if effect.score_label is not None:
        shares = _format_shares(effect.before, effect.after)
        return f"share of label {_truncate(effect.score_label)} in {subject} {verb} {shares}"
    # Enough decimals to show two digits of the difference, on any scale.
    decimals = min(max(0, 1 - floor(log10(abs(effect.after - effect.before) or 1))), 12)
    before, after = (f"{value:z,.{decimals}f}" for value in (effect.before, effect.after))
    return f"{subject} {verb} from {before} to {after}"


def _format_shares(before: float, after: float) -> str:
    return f"from {format_value('feedback', before)} to {format_value('feedback', after)}"


def _list_score_effects(change: Change) -> list[Effect]:
    return [effect for effect in change.effects if parse_score_name(effect.measure) is not None]


def format_conflict_title(change: Change, cause: Cause, followed: str, other: str) -> str:
    """Return the title of a conflict between the documents `followed` and `other`.

    The answers are based on `followed`.
    """
    other_name = "another of its chunks" if other == followed else _truncate(other)
    scope = _format_cause(tuple(label for label in cause if label != ("document", followed)))
    share = format_value(change.measure, change.after)
    title = f"Answers based on {_truncate(followed)} conflict with {other_name}"
    return f"{title} ({share} of turns{scope.removeprefix(' in turns')}){_format_effects(change)}"


def format_error_title(kind: str, name: str, pattern: str, cause: Cause = ()) -> str:
    if kind in ("tool", "model") and name:
        subject = _truncate(name)
    elif kind == "retrieval":
        subject = "Retrieval"
    else:
        subject = f"Step {_truncate(name)}" if name and kind != "agent" else "The agent"
    title = f"{subject} fails{_format_cause(cause)}"
    return f"{title}: {pattern}" if pattern else f"{title} with no message"


def format_varied_errors_title(tool: str | None, error_rate: float, message_count: int) -> str:
    """Return the title for `message_count` distinct errors.

    `error_rate` is the share of calls to `tool` that fail, or of all turns if `tool` is None.
    """
    rate = format_value("failure", error_rate)
    subject = f"{_truncate(tool)} fails in {rate} of calls" if tool else f"{rate} of turns fail"
    return f"{subject}, with {message_count:,} different errors"


def format_finding_title(kind: str, turn_share: float) -> str:
    return f"{_format_finding(kind)} in {format_value(kind, turn_share)} of turns"


def _format_finding(kind: str) -> str:
    return _FINDING_NAMES.get(kind) or kind.replace("_", " ").capitalize()


def _format_effects(change: Change) -> str:
    for effect in change.effects:
        if effect.measure == "feedback":
            before, after = (format_value("feedback", n) for n in (effect.before, effect.after))
            return f"; thumbs-down rose from {before} to {after}"
    scores = _list_score_effects(change)
    return f"; {_format_score(scores[0], 'changed')}" if scores else ""


def _format_cause(cause: Cause) -> str:
    return "".join(f" {_format_label(label)}" for label in cause)


def _format_label(label: Label) -> str:
    name, value = label[0], _truncate(label[1])
    if name in _CAUSE_TEMPLATES:
        return _CAUSE_TEMPLATES[name].format(value)
    return f"for {_truncate(name.removeprefix('meta.'))} = {value}"


def _truncate(value: str) -> str:
    line = " ".join(value.split())
    return line if len(line) <= _MAX_VALUE_LENGTH else f"{line[:_MAX_VALUE_LENGTH]}…"
