"""Compares a rule's metric with its thresholds."""

from typing import Any
from urllib.parse import urlencode

from msgspec.structs import asdict, replace

from turnlog.services.alerts.records import (
    BOUND_KEYS,
    Bound,
    Condition,
    ConditionState,
    Rule,
    StoredAlert,
)
from turnlog.services.alerts.rules import describe_rule, format_value, get_metric, parse_filters
from turnlog.services.alerts.windows import SECOND_NS, WindowMeasurement, query_window
from turnlog.services.common.context import Context
from turnlog.services.redaction.rules import load_scrubber
from turnlog.traces.analysis.scores import SCORE_PREFIX
from turnlog.traces.analysis.status import ABANDONED_SECONDS
from turnlog.traces.json_values import format_iso_time


def evaluate_rule(context: Context, alert: StoredAlert, rule: Rule) -> list[Condition]:
    """Return one condition for each bound of `rule`."""
    # A turn can age out of a short window before it is indexed, or before it times out as
    # incomplete. Delayed windows count those turns.
    index_delay = context.deployment.feed.delay_seconds
    status_delay = ABANDONED_SECONDS if "incomplete" in parse_filters(rule).status else 0
    windows = {
        delay: query_window(context, alert.agent_id, rule, delay)
        for delay in sorted({0, index_delay, index_delay + status_delay})
    }
    current = windows[0] if windows[0].is_complete else windows[index_delay]
    # Missing turns can only lower a total, but they can move a ratio or percentile either way.
    usable = list(windows.values()) if get_metric(rule).is_total else [current]
    usable += [window for delay, window in windows.items() if delay]
    scrubber = load_scrubber(context)
    scrubbed_rule = replace(rule, filter=scrubber.scrub(rule.filter))
    if score_name := get_metric(rule).score_name:
        scrubbed_rule.metric = SCORE_PREFIX + scrubber.scrub(score_name)

    conditions = []
    for bound, threshold in rule.get_thresholds().items():
        state, window = _compare(bound, threshold, current, usable)
        # A filter that contains a secret is omitted from the link.
        query = dict(rule.filter) if scrubbed_rule == rule else {}
        if bound == "above" or score_name:
            query = _add_turn_filters(query, alert, scrubbed_rule, bound, window)
        conditions.append(
            Condition(
                BOUND_KEYS[bound],
                state,
                describe_rule(alert.agent_id, scrubbed_rule, bound),
                f"Value: {format_value(window.value, rule)}. Turns: {window.turn_count:,}.",
                f"{alert.agent_path}/search?{urlencode(query, doseq=True)}".removesuffix("?"),
                {"rule": asdict(scrubbed_rule), "value": window.value, "turns": window.turn_count},
                last_turn_ns=windows[0].last_turn_ns or window.last_turn_ns,
            )
        )
    return conditions


def _compare(
    bound: Bound, threshold: float, current: WindowMeasurement, usable: list[WindowMeasurement]
) -> tuple[ConditionState, WindowMeasurement]:
    """Return the state of `bound`, and the window that determines it."""
    if bound == "above":
        for window in usable:
            if window.value is not None and window.value > threshold:
                return "firing", window
    if not current.is_complete:
        return "pending", current
    if current.value is None:
        return "no_data", current
    if bound == "below" and current.value < threshold:
        return "firing", current
    return "ok" if current.last_turn_ns else "no_data", current


def _add_turn_filters(
    query: dict[str, Any], alert: StoredAlert, rule: Rule, bound: Bound, window: WindowMeasurement
) -> dict[str, Any]:
    """Return `query`, restricted to the turns that caused the metric to cross `bound`."""
    metric, since_ns = get_metric(rule), window.since_ns
    if incident := alert.reported.get(BOUND_KEYS[bound]):
        since_ns = min(since_ns, (int(incident.at) - rule.window_minutes * 60) * SECOND_NS)
    query = query | {"what_if": "false", "ended_since": format_iso_time(since_ns)}
    if window.last_turn_ns:
        query["ended_until"] = format_iso_time((window.last_turn_ns // SECOND_NS + 1) * SECOND_NS)
    if metric.score_name:
        limit_filter = f"{'min' if bound == 'above' else 'max'}_{rule.metric}"
        query[limit_filter] = rule.get_thresholds()[bound]
    if metric.sort:
        query["sort"] = metric.sort
    if metric.turn_filter:
        name, value = metric.turn_filter
        # A filter's values are ORed, so the rule's `finding` filter cannot be restricted further.
        query[name] = query.get(name, value) if name == "finding" else value
    return query
