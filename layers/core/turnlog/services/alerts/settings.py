"""Creates, updates, lists and deletes alerts."""

from copy import deepcopy
from typing import Annotated, Any, Literal
from urllib.parse import parse_qs

from msgspec import Struct
from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from turnlog import ids
from turnlog.errors import Conflict, InvalidInputError, NotFound
from turnlog.services.alerts.messages import enqueue_message, store_alert
from turnlog.services.alerts.notifications import get_alert_destination
from turnlog.services.alerts.records import BOUND_KEYS, Condition, Rule, StoredAlert
from turnlog.services.alerts.rules import (
    ALERT_METRICS,
    describe_rule,
    parse_filters,
    validate_rule,
)
from turnlog.services.analytics.problem_turns import load_problem_scope
from turnlog.services.common import audit_log, jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.redaction.rules import load_scrubber
from turnlog.services.turn_store.records import Agent
from turnlog.storage.store import Transaction, unpack
from turnlog.traces.analysis.scores import MAX_NAME_LENGTH, SCORE_PREFIX, parse_score_name
from turnlog.traces.json_values import as_text, format_iso_time

_MAX_ALERTS = 50
_MAX_FILTER_LENGTH = 1000

Name = Annotated[str, StringConstraints(min_length=1, max_length=ids.MAX_ID_BYTES)]
Threshold = Annotated[float, Field(ge=-1e15, le=1e15, allow_inf_nan=False)]
FilterValue = str | int | float | bool


class RuleRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    metric: str = Field(
        max_length=len(SCORE_PREFIX) + MAX_NAME_LENGTH,
        description=f"One of {', '.join(ALERT_METRICS)}, or score.NAME for the mean of a score.",
    )
    filter: dict[str, FilterValue | list[FilterValue]] = Field(
        {}, description="Search filters by name, or as a query string."
    )
    above: Threshold | None = Field(None, description="Fires when the metric is greater.")
    below: Threshold | None = Field(None, description="Fires when the metric is less.")
    window_minutes: int = Field(ge=1, le=31 * 24 * 60)

    @field_validator("metric")
    @classmethod
    def _validate_metric(cls, name: str) -> str:
        if name not in ALERT_METRICS and not parse_score_name(name):
            raise ValueError(f"it must be one of {', '.join(ALERT_METRICS)}, or score.NAME")
        return name

    @field_validator("filter", mode="before")
    @classmethod
    def _parse_filter(cls, value: Any) -> Any:
        if len(as_text(value)) > _MAX_FILTER_LENGTH:
            raise ValueError(f"it may be {_MAX_FILTER_LENGTH:,} characters at most")
        if type(value) is not str:
            return {} if value is None else value
        try:
            query = parse_qs(value.strip().removeprefix("?"), strict_parsing=True)
        except ValueError:
            raise ValueError("write it as name=value, with & between") from None
        return {name: values[0] if len(values) == 1 else values for name, values in query.items()}


class AlertRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    agent_id: Name
    destination: Name
    rule: RuleRequest | None = Field(None, description="If null, the alert reports problems.")
    dashboard_url: str | None = Field(
        None,
        pattern=r"^https?://[\w.~:/%\[\]-]+$",
        max_length=500,
        description="The base URL of links in messages. Defaults to that of this request.",
    )
    revision: int | None = Field(
        None, description="409 unless the alert is at this revision. 0 means that it is new."
    )


class AlertView(Struct):
    name: str
    agent_id: str
    destination: str
    rule: Rule | None
    dashboard_url: str
    revision: int
    firing: int  # the number of open incidents
    unsent: int
    last_sent_at: str | None
    error: str | None
    title: str
    state: Literal["ok", "firing", "no_data", "error"]  # `error` if it is misconfigured


class AlertList(Struct):
    alerts: list[AlertView]
    metrics: dict[str, str]  # titles by metric name
    next_cursor: None = None


def list_alerts(context: Context) -> AlertList:
    titles = {name: metric.title for name, metric in ALERT_METRICS.items()}
    return AlertList([_build_view(context, alert) for alert in _load_alerts(context)], titles)


def find_alert(context: Context, name: str) -> StoredAlert:
    if alert := context.store.get(storage_keys.get_alert_key(context.tenant, name), StoredAlert):
        return alert
    raise NotFound("No such alert.")


def save_alert(
    context: Context, name: str, request: AlertRequest, request_base_url: str
) -> AlertView:
    get_alert_destination(context, request.destination)
    rule = Rule(**request.rule.model_dump()) if request.rule else None
    if rule:
        validate_rule(rule)
    key = storage_keys.get_alert_key(context.tenant, name)

    def write(txn: Transaction) -> StoredAlert:
        old = txn.get(key, StoredAlert)
        _check_revision(old, request.revision)
        if not old and len(_load_alerts(context)) >= _MAX_ALERTS:
            raise Conflict(f"A tenant may have {_MAX_ALERTS} alerts at most.")
        # Time-based, so that a deleted and recreated alert does not reuse a revision.
        revision = max(int(txn.now * 1000), old.revision + 1 if old else 0)
        url = request.dashboard_url or request_base_url
        alert = StoredAlert(name, request.agent_id, request.destination, rule, url, revision)
        if old:
            _transfer_state(context, deepcopy(old), alert, txn.now)
        store_alert(context, txn, alert, old)
        jobs.schedule(txn, Job(context.tenant, "check_alert", name), txn.now)
        audit_log.record_action(
            context, txn, "alert.save", name, agent_id=alert.agent_id, destination=alert.destination
        )
        return alert

    return _build_view(context, context.store.transact(write))


def _transfer_state(context: Context, old: StoredAlert, new: StoredAlert, now: float) -> None:
    """Move the incidents of `old` that `new` still monitors to `new`.

    The other incidents are closed with an `alert.resolved` message.
    """
    old_subject, new_subject = (
        (alert.agent_id, alert.rule and (alert.rule.metric, alert.rule.filter))
        for alert in (old, new)
    )
    if old_subject == new_subject:
        new.is_checked = old.is_checked
        bounds = new.rule.get_thresholds() if new.rule else ()
        for key in [BOUND_KEYS[bound] for bound in bounds] or list(old.reported):
            if incident := old.reported.pop(key, None):
                incident.is_rule_edited |= old.rule != new.rule
                new.reported[key] = incident
    if old.reported:
        rule = old.rule and replace(old.rule, filter=load_scrubber(context).scrub(old.rule.filter))
        closed = Condition(
            BOUND_KEYS["above"],
            "resolved",
            _describe_alert(old.agent_id, rule),
            "The alert was edited, and no longer monitors this.",
            f"{old.agent_path}/overview",
            {},
        )
        enqueue_message(old, "alert.resolved", [closed], now)
    new.unsent, new.last_sent_at, new.error = old.unsent, old.last_sent_at, old.error


def _describe_alert(agent_id: str, rule: Rule | None) -> str:
    return describe_rule(agent_id, rule) if rule else f"{agent_id}: new and reopened problems"


def delete_alert(context: Context, name: str, revision: int | None) -> None:
    key = storage_keys.get_alert_key(context.tenant, name)

    def write(txn: Transaction) -> None:
        if (old := txn.get(key, StoredAlert)) is None:
            raise NotFound("No such alert.")
        _check_revision(old, revision)
        txn.delete(key)
        jobs.cancel(txn, Job(context.tenant, "check_alert", name))
        jobs.cancel(txn, Job(context.tenant, "send_alert", name))
        audit_log.record_action(context, txn, "alert.delete", name)

    context.store.transact(write)


def _check_revision(stored: StoredAlert | None, revision: int | None) -> None:
    if revision not in (None, stored.revision if stored else 0):
        conflict_message = "Someone changed or removed this alert meanwhile, so nothing was done."
        raise Conflict(conflict_message if revision else "alert: another has this name.")


def _load_alerts(context: Context) -> list[StoredAlert]:
    entries = context.store.iter_range(storage_keys.get_alerts_range(context.tenant))
    return sorted((unpack(data, StoredAlert) for _, data in entries), key=lambda alert: alert.name)


def _find_configuration_error(context: Context, alert: StoredAlert) -> str | None:
    """Return the reason why `alert` cannot fire or be delivered, or None if it is valid."""
    try:
        get_alert_destination(context, alert.destination)
        if alert.rule:
            validate_rule(alert.rule)  # an earlier version may have stored an invalid rule
            if problem_id := parse_filters(alert.rule).problem:
                load_problem_scope(context, alert.agent_id, problem_id)
    except InvalidInputError as error:
        return str(error)
    except NotFound as error:
        return f"rule.filter: {error}"
    # Saving does not reject this, because an alert may be created before its agent is deployed.
    if context.store.get(storage_keys.get_agent_key(context.tenant, alert.agent_id), Agent) is None:
        return f"agent_id: no turns have been received from an agent named {alert.agent_id}."
    return None


def _build_view(context: Context, alert: StoredAlert) -> AlertView:
    error = _find_configuration_error(context, alert)
    return AlertView(
        alert.name,
        alert.agent_id,
        alert.destination,
        alert.rule,
        alert.dashboard_url,
        alert.revision,
        len(alert.reported),
        len(alert.unsent),
        format_iso_time(int(alert.last_sent_at * 1e9)) if alert.last_sent_at else None,
        error or alert.error,
        _describe_alert(alert.agent_id, alert.rule),
        "error"
        if error
        else "firing"
        if alert.reported
        else "no_data"
        if alert.has_no_data
        else "ok",
    )
