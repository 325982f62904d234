"""A threshold alert on `score.NAME` compares the score's mean over its window."""

from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.services.alerts.test_alerts import (
    advance_time,
    configure_alert,
    get_delivered_messages,
    get_message_types,
)
from tests.support.incidents import post_scores, send_traces
from tests.support.spans import build_simple_turn


def send_scored_turns(product, values):
    traces = [build_simple_turn(f"c{index}") for index in range(len(values) + 1)]
    offset_ns = int((product.clock() - 30) * 1e9) - traces[0].start_ns
    for span in (span for trace in traces for span in trace.spans):
        span.start_time_unix_nano += offset_ns
        span.end_time_unix_nano += offset_ns
    send_traces(product.owner, traces)
    if values:
        post_scores(product.owner, traces[1:], "Tone", values)
    advance_time(product, 20)


@pytest.mark.parametrize(("bound", "sign", "operator"), [("below", 1, "<"), ("above", -1, ">")])
def test_mean_fires_once_and_recovers_only_with_data(product, receiver, bound, sign, operator):
    rule = {"metric": "score.Tone", bound: -0.5 * sign, "window_minutes": 10}
    configure_alert(product.owner, receiver, rule=rule)
    send_scored_turns(product, [])
    assert product.owner.get("/alerts")["alerts"][0]["state"] == "no_data"
    send_scored_turns(product, [-2 * sign, -2 * sign, sign])
    (message,) = get_delivered_messages(receiver)
    assert message["title"] == f"support: mean score Tone {operator} {-0.5 * sign} over 10 min"
    assert message["figures"] == f"Value: {-sign}. Turns: 3."
    query = dict(parse_qsl(urlsplit(message["url"]).query))
    assert product.owner.get("/agents/support/turns", **query)["total"] == 2

    advance_time(product, 700)
    send_scored_turns(product, [])
    advance_time(product, 150)
    assert get_message_types(receiver) == ["firing"]
    send_scored_turns(product, [sign])
    advance_time(product, 150)
    assert get_message_types(receiver) == ["firing", "recovered"]


@pytest.mark.parametrize(
    ("rule", "expected_field"),
    [({"metric": "score.", "below": 1}, "metric"), ({"metric": "failed", "above": -1}, "above")],
)
def test_invalid_rule_names_field(local, receiver, rule, expected_field):
    configure_alert(local.owner, receiver, rule=None)
    body = {"agent_id": "support", "destination": "ops", "rule": rule | {"window_minutes": 5}}
    response = local.owner.request("PUT", "/alerts/watch", json=body)
    assert response.status_code == 422
    assert f"rule.{expected_field}" in response.text
