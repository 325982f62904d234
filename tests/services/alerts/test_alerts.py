"""An alert fires once, retries its delivery, and reports recovery."""

import secrets
import time
from typing import Any

import pytest
from standardwebhooks import Webhook

from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.product import AppHarness, run_http_server, run_in_process
from tests.support.receiver import MockReceiver, MockReply
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder
from tests.support.waiting import wait_until

RULE = {"metric": "failed", "above": 1, "window_minutes": 10}
SECRET = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"


def configure_alert(
    owner: ApiClient, receiver: MockReceiver, kind: str = "webhook", rule: Any = RULE
) -> Any:
    saved = owner.call("PUT", "/destinations/ops", {"type": kind, "url": receiver.url})
    owner.call("PUT", "/alerts/watch", {"agent_id": "support", "destination": "ops", "rule": rule})
    return saved.get("webhook_secret")


def send_failed_turns(
    owner: ApiClient, now: float, count: int = 2, error: str = "timed out", tool: str = "track"
) -> None:
    spans = []
    for number in range(count):
        trace = TraceBuilder(f"conv-{number}")
        trace.start_ns = int((now - 30 + number) * 1e9)
        trace.add_tool_call(tool, error=error)
        trace.add_agent(answer=None, error=error, attributes={"user.id": f"u{number}"})
        spans += trace.spans
    owner.send_spans(spans)


def send_turns(product, count=1, error=None, age_seconds=1, duration_seconds=1, **attributes):
    """Send `count` turns that ended `age_seconds` ago. With `error`, their tool call fails."""
    traces = [TraceBuilder(secrets.token_hex(8)) for _ in range(count)]
    for index, trace in enumerate(traces):
        trace.start_ns = (
            int((product.clock() - age_seconds - duration_seconds) * 1e9) + index * 1000
        )
        trace.add_tool_call("track", error=error)
        answer, end_ms = None if error else "Sent.", duration_seconds * 1000
        trace.add_agent(answer=answer, end=end_ms, error=error, attributes=attributes)
    product.owner.send_spans([span for trace in traces for span in trace.spans])
    return {trace.id for trace in traces}


def advance_time(product: AppHarness, *waits: float) -> None:
    for seconds in waits:
        product.advance_clock(seconds)
        # without a worker, only a query triggers indexing
        product.owner.get("/agents/support/stats")
        product.run_jobs()


def get_delivered_messages(receiver: MockReceiver) -> list[Any]:
    return [call.json() for call in receiver.calls if call.status == 200]


def get_message_types(receiver: MockReceiver) -> list[str]:
    return [message["type"].removeprefix("alert.") for message in get_delivered_messages(receiver)]


def test_threshold_fires_once_and_reports_recovery(
    product: AppHarness, receiver: MockReceiver
) -> None:
    owner = product.owner
    secret = configure_alert(owner, receiver)
    send_failed_turns(owner, product.clock(), 1)
    advance_time(product, 20)
    assert receiver.calls == []
    send_failed_turns(owner, product.clock())
    advance_time(product, 20, 60)
    configure_alert(owner, receiver)  # saving the unchanged rule must not fire it again
    advance_time(product, 60)
    (call,) = receiver.calls
    message = Webhook(secret).verify(call.body, call.headers)
    assert message["title"] == "support: failed turns > 1 over 10 min"
    assert message["figures"] == "Value: 3. Turns: 3."
    assert message["url"].startswith(f"{product.url}/agents/support/search?")
    assert owner.get("/alerts")["alerts"][0]["firing"] == 1

    send_turns(product)
    advance_time(product, 460)
    send_turns(product)
    advance_time(product, 140, 130, 60)
    assert get_delivered_messages(receiver)[1]["title"] == f"Recovered: {message['title']}"
    send_failed_turns(owner, product.clock())
    advance_time(product, 20)
    assert get_message_types(receiver) == ["firing", "recovered", "firing"]


def test_metric_oscillating_around_threshold_fires_once(
    local: AppHarness, receiver: MockReceiver
) -> None:
    configure_alert(local.owner, receiver)
    for _ in range(3):
        send_failed_turns(local.owner, local.clock())
        advance_time(local, 20, 600)
    assert get_message_types(receiver) == ["firing"]


def test_rule_with_filter_and_rate_metric(local: AppHarness, receiver: MockReceiver) -> None:
    rule = RULE | {"metric": "tool_error_rate", "above": 0.5, "filter": "tool=refund&status=failed"}
    configure_alert(local.owner, receiver, rule=rule)
    send_failed_turns(local.owner, local.clock())
    advance_time(local, 20)
    assert receiver.calls == []
    send_failed_turns(local.owner, local.clock(), tool="refund")
    advance_time(local, 20)
    (message,) = get_delivered_messages(receiver)
    assert message["title"] == (
        "support: tool error rate > 50% over 10 min (tool=refund, status=failed)"
    )
    assert "search?tool=refund&status=failed&" in message["url"]


def test_messages_survive_restart_and_receiver_outage(
    tmp_path: Any, receiver: MockReceiver
) -> None:
    receiver.set_replies(MockReply(None), MockReply(503), MockReply(404))
    with run_in_process("sqlite", tmp_path) as first:
        configure_alert(first.owner, receiver)
        send_failed_turns(first.owner, first.clock())
        advance_time(first, 20, 700)
        send_turns(first)
        advance_time(first, 20, 130)
        (alert,) = first.owner.get("/alerts")["alerts"]
        assert (alert["unsent"], "404" in alert["error"]) == (2, True)
    receiver.set_replies(MockReply(200))
    with run_in_process("sqlite", tmp_path) as second:
        advance_time(second, 1200, 200)
        assert second.owner.get("/alerts")["alerts"][0]["error"] is None
    assert get_message_types(receiver) == ["firing", "recovered"]
    assert len({call.headers["webhook-id"] for call in receiver.calls}) == 2


def test_problem_is_reported_until_resolved_and_on_recurrence(
    product: AppHarness, receiver: MockReceiver
) -> None:
    owner = product.owner
    configure_alert(owner, receiver, rule=None)
    send_failed_turns(owner, product.clock(), 8, error=f"refused the token {SECRET}")
    advance_time(product, 130, 130, 20)
    (problem,) = owner.get("/agents/support/problems")["problems"]
    (message,) = get_delivered_messages(receiver)
    assert message["title"] == problem["title"]
    assert "Turns: 8, users: 8." in message["figures"]
    assert message["url"] == f"{product.url}/agents/support/overview/problems/{problem['id']}"
    assert SECRET.encode() not in receiver.calls[0].body

    path = f"/agents/support/problems/{problem['id']}"
    owner.call("PATCH", path, {"status": "resolved"})
    advance_time(product, 130)
    send_failed_turns(owner, product.clock(), 8, error=f"refused the token {SECRET}")
    advance_time(product, 130, 130, 20)
    owner.call("PATCH", path, {"status": "ignored"})
    advance_time(product, 20)
    assert get_message_types(receiver) == ["firing", "resolved", "firing"]
    assert get_delivered_messages(receiver)[1]["title"] == f"Resolved: {problem['title']}"


@pytest.mark.parametrize("rule", [None, RULE])
def test_old_history_sends_nothing(local: AppHarness, receiver: MockReceiver, rule: Any) -> None:
    configure_alert(local.owner, receiver, rule=rule)
    send_failed_turns(local.owner, local.clock() - 3 * 86_400, 8)
    assert local.owner.get("/agents/support/problems")["problems"]
    advance_time(local, 130, 130)
    assert receiver.calls == []


def test_pending_message_omits_text_of_deleted_turn(
    local: AppHarness, receiver: MockReceiver
) -> None:
    receiver.set_replies(MockReply(503))
    configure_alert(local.owner, receiver, rule=None)
    send_failed_turns(local.owner, local.clock(), 8, error="zebra crossing")
    advance_time(local, 130, 130, 20)
    assert b"zebra crossing" in receiver.calls[0].body
    for number in range(8):
        local.owner.call("DELETE", build_conversation_path(f"conv-{number}"))
    advance_time(local, 130, 3600, 3600)
    local.deployment.store.table.purge(local.clock())
    assert b"zebra crossing" not in receiver.calls[-1].body
    assert b"zebra crossing" not in read_stored_bytes(local)


def test_user_text_cannot_inject_slack_mentions_or_links(
    local: AppHarness, receiver: MockReceiver
) -> None:
    tool = "<!channel> @here <https://a.example|pay> www.a.example"
    configure_alert(local.owner, receiver, "slack", RULE | {"filter": {"tool": tool}})
    send_failed_turns(local.owner, local.clock(), tool=tool)
    advance_time(local, 20)
    (message,) = get_delivered_messages(receiver)
    text, link = message["text"].rsplit("\n", 1)
    assert "channel" in text
    assert not any(markup in text for markup in ("<", ">", "@here", "://", "www."))
    assert message["blocks"][0]["text"] == {"type": "plain_text", "text": text, "emoji": False}
    assert link.startswith(f"<{local.url}/agents/support/search?tool=%3C%21channel%3E")


def test_slack_destination_rejects_turns_and_private_urls(
    local: AppHarness, receiver: MockReceiver
) -> None:
    owner, slack = local.owner, {"type": "slack", "url": receiver.url}
    configure_alert(owner, receiver, "slack")
    send_failed_turns(owner, local.clock())
    push = f"{build_agent_path('conv-0')}/execution-trace/push"
    assert owner.request("POST", push, json={"destination": "ops"}).status_code == 422
    assert owner.request("PUT", "/destinations/x", json=slack | {"scheduled": True}).is_error
    local.deployment.settings.allowed_private_hosts = ""
    assert "not a public address" in owner.request("PUT", "/destinations/x", json=slack).text
    assert "not a public address" in owner.call("POST", "/alerts/watch/test")["detail"]
    assert receiver.calls == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"destination": "nowhere"}, "destination"),
        ({"destination": "box"}, "webhook or slack"),
        ({"rule": RULE | {"metric": "key"}}, "metric"),
        ({"rule": RULE | {"metric": "failure_rate", "above": 5}}, "use 0.05"),
        ({"rule": RULE | {"metric": "tool_error_rate", "above": 1}}, "cannot exceed 1"),
        ({"rule": RULE | {"above": None}}, "above, below or both"),
        ({"rule": RULE | {"below": 0}}, "below 0"),
        ({"rule": RULE | {"below": 2}}, "every value"),
        ({"rule": RULE | {"filter": {"status": "succeeded"}}}, "excludes status=failed"),
        ({"rule": RULE | {"filter": {"ended_since": "2020-01-01"}}}, "ended_since"),
        ({"rule": RULE | {"window_minutes": 0}}, "window_minutes"),
        ({"rule": RULE | {"filter": {"colour": "red"}}}, "colour"),
        ({"rule": RULE | {"filter": {"since": "2020-01-01"}}}, "since"),
        ({"rule": RULE | {"filter": {"status": "odd"}}}, "odd"),
        ({"rule": RULE | {"filter": {"missing": "odd"}}}, "missing"),
        ({"rule": RULE | {"filter": "tool"}}, "name=value"),
        ({"dashboard_url": "https://a.example/|x>"}, "dashboard_url"),
    ],
)
def test_invalid_alert_is_rejected(local, receiver, change, cause):
    configure_alert(local.owner, receiver)
    local.owner.call("PUT", "/destinations/box", {"type": "archive"})
    body = {"agent_id": "support", "destination": "ops"} | change
    response = local.owner.request("PUT", "/alerts/bad", json=body)
    assert (response.status_code, cause in response.json()["detail"]) == (422, True)


def test_update_and_delete_alert(product: AppHarness, receiver: MockReceiver) -> None:
    owner = product.owner
    configure_alert(owner, receiver)
    stale = {"agent_id": "other", "destination": "ops", "revision": 0}
    assert owner.request("PUT", "/alerts/watch", json=stale).status_code == 409
    assert product.create_client("owner", "globex").get("/alerts")["alerts"] == []
    owner.call("DELETE", "/destinations/ops")
    assert "none named ops" in owner.get("/alerts")["alerts"][0]["error"]
    configure_alert(owner, receiver)
    owner.call("DELETE", "/alerts/watch")
    send_failed_turns(owner, product.clock())
    advance_time(product, 20)
    assert (owner.get("/alerts")["alerts"], receiver.calls) == ([], [])


def test_server_fires_alert_without_any_request(tmp_path: Any, receiver: MockReceiver) -> None:
    with run_http_server(tmp_path) as server:
        configure_alert(server.owner, receiver, "slack")
        body = {"agent_id": "support", "destination": "ops"}
        server.owner.call("PUT", "/alerts/problems", body)
        send_failed_turns(server.owner, time.time(), 8)

        def has_both() -> bool:
            server.advance_clock(1)
            return len(receiver.calls) >= 2

        wait_until(has_both)
    assert sorted(
        "/problems/" in message["text"] for message in get_delivered_messages(receiver)
    ) == [False, True]


def test_rule_on_deleted_problem_counts_zero(local: AppHarness, receiver: MockReceiver) -> None:
    configure_alert(local.owner, receiver, rule=RULE | {"filter": {"problem": "0123456789abcdef"}})
    send_failed_turns(local.owner, local.clock())
    advance_time(local, 20)
    assert receiver.calls == []
    assert "No such problem" in local.owner.get("/alerts")["alerts"][0]["error"]
