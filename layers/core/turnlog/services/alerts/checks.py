"""The periodic job that evaluates an alert, and opens and closes its incidents."""

from copy import deepcopy

from turnlog.services.alerts.messages import enqueue_message, refresh_queued_messages, store_alert
from turnlog.services.alerts.problems import evaluate_problems
from turnlog.services.alerts.records import Condition, Incident, StoredAlert
from turnlog.services.alerts.thresholds import evaluate_rule
from turnlog.services.alerts.windows import MAX_CLOCK_SKEW_SECONDS, SECOND_NS
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.push.records import AlertEvent
from turnlog.storage.store import Transaction

_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 15, 300
_MAX_RECOVERY_SECONDS = 600
_HOUR_SECONDS = 3600
# An outage can cause many problems at once. The most harmful are reported; others are deferred.
_MAX_INCIDENTS_PER_HOUR = 10
_MAX_QUEUED_MESSAGES = 30


def run_check(context: Context, name: str, attempts: int) -> float | None:
    key = storage_keys.get_alert_key(context.tenant, name)
    if (evaluated_alert := context.store.get(key, StoredAlert)) is None:
        return None
    rule = evaluated_alert.rule
    conditions = (
        evaluate_rule(context, evaluated_alert, rule)
        if rule
        else evaluate_problems(context, evaluated_alert)
    )

    def write(txn: Transaction) -> None:
        stored = txn.get(key, StoredAlert)
        if stored is None or stored.revision != evaluated_alert.revision:
            return
        alert = deepcopy(stored)
        _update_alert(alert, conditions, txn.now)
        if alert != stored:
            store_alert(context, txn, alert, stored)

    context.store.transact(write)
    # The interval is 1/60 of the window: a long window costs more to query, and its value changes
    # more slowly.
    interval = max(rule.window_minutes if rule else 0, _MIN_INTERVAL_SECONDS)
    return context.store.now() + min(interval, _MAX_INTERVAL_SECONDS)


def _update_alert(alert: StoredAlert, conditions: list[Condition], now: float) -> None:
    refresh_queued_messages(
        alert,
        {
            key: condition
            for condition in conditions
            for key in (condition.key, *condition.merged_keys)
        },
    )
    for condition in conditions:
        for key in condition.merged_keys:
            if merged := alert.reported.pop(key, None):
                alert.reported.setdefault(condition.key, merged)
        if incident := alert.reported.get(condition.key):
            _clamp_timestamps(incident, now)
            _update_incident(alert, incident, condition, now)
    firing = [condition for condition in conditions if condition.state == "firing"]
    _open_incidents(
        alert, [condition for condition in firing if condition.key not in alert.reported], now
    )
    alert.is_checked = True
    if alert.rule:
        alert.has_no_data = all(condition.state == "no_data" for condition in conditions)


def _clamp_timestamps(incident: Incident, now: float) -> None:
    """Clamp or reset timestamps of `incident` that are after `now` because of a clock rollback."""
    incident.at = min(incident.at, now)
    incident.off_since = incident.off_since and min(incident.off_since, now)
    if incident.last_turn_ns > (now + MAX_CLOCK_SKEW_SECONDS) * SECOND_NS:
        incident.last_turn_ns = 0


def _update_incident(
    alert: StoredAlert, incident: Incident, condition: Condition, now: float
) -> None:
    state = condition.state
    if state == "pending" or len(alert.unsent) >= _MAX_QUEUED_MESSAGES:
        return
    if state == "firing":
        incident.off_since, incident.is_rule_edited = None, False
        if alert.rule:
            incident.last_turn_ns = condition.last_turn_ns
        elif _has_escalated(incident, condition):
            del alert.reported[condition.key]  # so that it is reported again, as a regression
        return
    if incident.is_rule_edited:
        state = "resolved" if state == "no_data" else state
    elif alert.rule and not _has_recovered(alert.rule.window_minutes, incident, condition, now):
        return
    if state == "no_data":
        return
    del alert.reported[condition.key]
    if state != "ignored" and incident.sends_recovery:
        event: AlertEvent = "alert.recovered" if state == "ok" else "alert.resolved"
        enqueue_message(alert, event, [condition], now)


def _has_escalated(incident: Incident, condition: Condition) -> bool:
    """Return whether `condition` is a regression that the message for `incident` did not report."""
    if condition.onset_ns is None:
        return False
    # An outage's first errors are reported before it is significant, and its onset is an estimate.
    return incident.is_summarized or condition.onset_ns > (incident.at + _HOUR_SECONDS) * SECOND_NS


def _has_recovered(
    window_minutes: int, incident: Incident, condition: Condition, now: float
) -> bool:
    """Update `incident.off_since`. Return whether `condition` was `ok` for the recovery period."""
    # When an agent stops, its failures age out of the window. Recovery requires a new turn.
    if condition.state != "ok" or condition.last_turn_ns <= incident.last_turn_ns:
        incident.off_since = None
        return False
    incident.off_since = incident.off_since or now
    # A value that oscillates around its threshold must not send a message at every check.
    return now - incident.off_since >= min(window_minutes * 60 / 5, _MAX_RECOVERY_SECONDS)


def _open_incidents(alert: StoredAlert, conditions: list[Condition], now: float) -> None:
    hour_ago_ns = (now - _HOUR_SECONDS) * SECOND_NS
    backlog = [
        condition
        for condition in conditions
        if not alert.is_checked
        or (condition.onset_ns is None and condition.first_turn_ns < hour_ago_ns)
    ]
    if not alert.rule and len(backlog) > 1 and len(alert.unsent) < _MAX_QUEUED_MESSAGES:
        enqueue_message(alert, "alert.firing", backlog, now)
        for condition in backlog:
            is_regression = condition.onset_ns is not None
            alert.reported[condition.key] = Incident(
                now,
                is_summarized=not is_regression,
                sends_recovery=is_regression or condition.last_turn_ns >= hour_ago_ns,
            )
    for condition in conditions:
        recent_count = sum(
            now - incident.at < _HOUR_SECONDS and not incident.is_summarized
            for incident in alert.reported.values()
        )
        if recent_count >= _MAX_INCIDENTS_PER_HOUR or len(alert.unsent) >= _MAX_QUEUED_MESSAGES:
            return
        if condition.key not in alert.reported:
            alert.reported[condition.key] = Incident(now, last_turn_ns=condition.last_turn_ns)
            enqueue_message(alert, "alert.firing", [condition], now)
