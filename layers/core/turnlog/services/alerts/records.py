"""The stored form of an alert: its settings, its open incidents and its undelivered messages."""

from typing import Any, Literal
from urllib.parse import quote

from msgspec import Struct

from turnlog.services.push.records import AlertMessage

# `pending` means that the index or detection lags, so the state cannot be determined yet.
type ConditionState = Literal["firing", "ok", "no_data", "pending", "resolved", "ignored"]
type Bound = Literal["above", "below"]

# Condition keys of a rule's bounds. Every other key is a problem id.
BOUND_KEYS: dict[Bound, str] = {"above": "rule", "below": "rule.below"}


class Rule(Struct):
    metric: str
    above: float | None
    window_minutes: int
    filter: dict[str, Any] = {}
    below: float | None = None

    def get_thresholds(self) -> dict[Bound, float]:
        bounds: dict[Bound, float | None] = {"above": self.above, "below": self.below}
        return {bound: value for bound, value in bounds.items() if value is not None}


class Condition(Struct):
    """The current state of one bound of a rule, or of one problem. Its text is scrubbed."""

    key: str
    state: ConditionState
    title: str
    figures: str
    path: str  # dashboard page path, relative to `dashboard_url`
    details: dict[str, Any]
    last_turn_ns: int = 0  # a rule's latest turn end, or a problem's latest occurrence
    first_turn_ns: int = 0  # a problem's first occurrence
    onset_ns: int | None = None  # set if the problem is a regression
    merged_keys: list[str] = []  # ids of problems that were merged into this one


class Incident(Struct):
    """An open incident. It stores no text, because the text would outlive its source turns."""

    at: float
    off_since: float | None = None
    last_turn_ns: int = 0  # as of the latest check at which the rule was firing
    is_rule_edited: bool = False  # whether the rule was edited since the latest check
    is_summarized: bool = False  # a recurring error that was reported only in a summary
    sends_recovery: bool = True


class QueuedMessage(Struct):
    key: str  # the condition key
    message: AlertMessage
    queued_at: float
    setbacks: int = 0
    summary_keys: list[str] = []  # all condition keys, if the message is a summary

    @property
    def condition_keys(self) -> list[str]:
        return self.summary_keys or [self.key]


class StoredAlert(Struct):
    name: str
    agent_id: str
    destination: str
    rule: Rule | None
    dashboard_url: str
    revision: int
    reported: dict[str, Incident] = {}  # open incidents by condition key
    unsent: list[
        QueuedMessage
    ] = []  # oldest first; a `send_alert` job exists while it is not empty
    last_sent_at: float | None = None
    error: str | None = None  # why the latest delivery failed
    is_checked: bool = False
    has_no_data: bool = False  # at the latest check

    @property
    def agent_path(self) -> str:
        return f"agents/{quote(self.agent_id, safe='')}"

    def build_link(self, path: str) -> str:
        return f"{self.dashboard_url.rstrip('/')}/{path}"
