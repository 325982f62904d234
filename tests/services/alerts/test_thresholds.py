"""Threshold rules: windows, missing data, edits, links and clock changes."""

from urllib.parse import urlsplit

import pytest

from tests.services.alerts.test_alerts import (
    RULE,
    advance_time,
    configure_alert,
    get_delivered_messages,
    get_message_types,
    send_turns,
)
from tests.support.spans import TraceBuilder

SILENCE_RULE = {"metric": "turns", "below": 1, "window_minutes": 10}


def get_alert(product):
    return product.owner.get("/alerts")["alerts"][0]


def run_healthy_traffic(product, minutes):
    for _ in range(minutes // 2):
        send_turns(product)
        advance_time(product, 120)


def search_link(product, message):
    query = urlsplit(message["url"]).query
    return {row["id"] for row in product.owner.get(f"/agents/support/turns?{query}")["turns"]}


def test_below_reports_silence_and_recovers_with_traffic(product, receiver):
    send_turns(product)
    configure_alert(product.owner, receiver, rule=SILENCE_RULE)
    advance_time(product, 20, 500)
    assert receiver.calls == []
    advance_time(product, 120, 3600)
    assert [message["title"] for message in get_delivered_messages(receiver)] == [
        "support: turns < 1 over 10 min"
    ]
    run_healthy_traffic(product, 6)
    assert get_message_types(receiver) == ["firing", "recovered"]


def test_bounds_fire_independently(local, receiver):
    send_turns(local, 5)
    configure_alert(local.owner, receiver, rule=SILENCE_RULE | {"above": 3})
    advance_time(local, 20, 700, 200)
    assert [message["title"] for message in get_delivered_messages(receiver)] == [
        "support: turns > 3 over 10 min",
        "support: turns < 1 over 10 min",
    ]


@pytest.mark.parametrize(
    "rule", [RULE | {"above": 3}, RULE | {"metric": "failure_rate", "above": 0.5}]
)
def test_agent_that_stops_during_outage_does_not_recover(product, receiver, rule):
    configure_alert(product.owner, receiver, rule=rule)
    for age_seconds in (400, 390, 380, 370, 1):  # the last stays in the window after the others
        send_turns(product, error="timed out", age_seconds=age_seconds)
    advance_time(product, 20, 320, 130, 130, 130, 3600)
    assert get_message_types(receiver) == ["firing"]
    run_healthy_traffic(product, 6)
    assert get_message_types(receiver) == ["firing", "recovered"]


def test_recovery_needs_traffic_in_rule_environment(local, receiver):
    rule = RULE | {"metric": "turns", "filter": {"environment": "prod", "status": "failed"}}
    configure_alert(local.owner, receiver, rule=rule)
    production = {"deployment.environment.name": "prod"}
    send_turns(local, 3, "timed out", **production)
    run_healthy_traffic(local, 16)
    assert get_message_types(receiver) == ["firing"]
    send_turns(local, **production)  # outside the rule's `status` filter
    advance_time(local, 20, 130)
    assert get_message_types(receiver) == ["firing", "recovered"]


@pytest.mark.parametrize("metric", ["failed", "tool_errors"])
def test_long_turns_count_by_end_time_and_link_lists_them(product, receiver, metric):
    configure_alert(
        product.owner, receiver, rule={"metric": metric, "above": 5, "window_minutes": 15}
    )
    send_turns(product, 2, "timed out", age_seconds=1100)
    send_turns(product, 3)
    failed_ids = send_turns(product, 10, "timed out", duration_seconds=1200)
    advance_time(product, 20)
    (message,) = get_delivered_messages(receiver)
    assert message["data"]["value"] == 10
    assert search_link(product, message) == failed_ids


def test_incomplete_turns_count_when_they_time_out(local, receiver):
    rule = RULE | {"metric": "turns", "above": 0, "filter": {"status": "incomplete"}}
    configure_alert(local.owner, receiver, rule=rule)
    trace = TraceBuilder()
    trace.start_ns = int(local.clock() * 1e9)
    trace.add_tool_call()
    local.owner.send_spans(trace.spans)
    advance_time(local, 20, 930)
    assert get_message_types(receiver) == ["firing"]


@pytest.mark.parametrize("product", ["dynamodb"], indirect=True)
def test_window_shorter_than_index_delay_fires(product, receiver):
    configure_alert(product.owner, receiver, rule=RULE | {"window_minutes": 1})
    product.deployment.feed.is_paused = True
    send_turns(product, 3, "timed out")
    advance_time(product, 60)
    product.deployment.feed.is_paused = False
    advance_time(product, 60)
    assert get_message_types(receiver) == ["firing"]


@pytest.mark.parametrize("product", ["dynamodb"], indirect=True)
def test_stalled_index_is_not_silence(product, receiver):
    send_turns(product)
    configure_alert(product.owner, receiver, rule=SILENCE_RULE)
    advance_time(product, 20)
    product.deployment.feed.is_paused = True
    run_healthy_traffic(product, 16)
    assert receiver.calls == []


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"above": 50}, ["firing", "recovered"]),
        ({"above": 2}, ["firing"]),
        ({"metric": "feedback_down"}, ["firing", "resolved"]),
    ],
)
def test_editing_firing_rule_updates_incident(product, receiver, change, expected):
    configure_alert(product.owner, receiver)
    send_turns(product, 3, "timed out")
    advance_time(product, 20)
    configure_alert(product.owner, receiver, rule=RULE | change)
    advance_time(product, 20, 20)
    assert get_message_types(receiver) == expected


def test_state_shows_unknown_agent_missing_data_and_removed_destination(product, receiver):
    configure_alert(product.owner, receiver)
    alert = get_alert(product)
    assert (alert["state"], "agent named support" in alert["error"]) == ("error", True)
    send_turns(product)
    advance_time(product, 20)
    assert (get_alert(product)["state"], get_alert(product)["error"]) == ("ok", None)
    advance_time(product, 900)
    assert get_alert(product)["state"] == "no_data"
    product.owner.call("DELETE", "/destinations/ops")
    assert get_alert(product)["state"] == "error"


def test_alerts_and_detection_continue_after_clock_is_set_back(product, receiver):
    product.advance_clock(days=1)
    configure_alert(product.owner, receiver)
    product.owner.call("PUT", "/alerts/problems", {"agent_id": "support", "destination": "ops"})
    send_turns(product)
    advance_time(product, 20, 20)
    product.advance_clock(days=-1)
    send_turns(product, 3, "timed out")
    advance_time(product, 20, 20, 20, 20)
    assert sorted(message["alert"] for message in get_delivered_messages(receiver)) == [
        "problems",
        "watch",
    ]


def test_incident_recovers_after_clock_is_set_back(product, receiver):
    product.advance_clock(days=1)
    configure_alert(product.owner, receiver)
    send_turns(product, 3, "timed out")
    advance_time(product, 20)
    product.advance_clock(days=-1)
    run_healthy_traffic(product, 8)
    assert get_message_types(receiver) == ["firing", "recovered"]
