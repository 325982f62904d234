"""Tests alerts through the DynamoDB stream, the schedule and two queues."""

import time

from tests.aws.support.deployed import DeployedStack
from tests.services.alerts.test_alerts import RULE, get_delivered_messages, send_failed_turns
from tests.support.client import ApiClient
from tests.support.incidents import PROBLEMS_PATH, create_score_regression
from tests.support.receiver import MockReceiver
from tests.support.waiting import wait_until


def test_threshold_and_problem_alerts_are_sent_by_schedule(
    stack: DeployedStack, owner: ApiClient, receiver: MockReceiver
) -> None:
    owner.call("PUT", "/destinations/ops", {"type": "webhook", "url": receiver.url})
    # The emulator omits its own path prefix from the function's event.
    body = {"agent_id": "support", "destination": "ops", "dashboard_url": stack.url}
    owner.call("PUT", "/alerts/watch", body | {"rule": RULE})
    owner.call("PUT", "/alerts/problems", body)
    send_failed_turns(owner, time.time(), 8)
    wait_until(lambda: len(receiver.calls) >= 2, 300)
    messages = get_delivered_messages(receiver)
    assert sorted(message["alert"] for message in messages) == ["problems", "watch"]
    assert all(message["url"].startswith(f"{stack.url}/agents/support/") for message in messages)


def test_release_that_lowers_score_raises_one_problem_and_one_alert(
    stack: DeployedStack, owner: ApiClient, receiver: MockReceiver
) -> None:
    owner.call("PUT", "/destinations/ops", {"type": "webhook", "url": receiver.url})
    body = {"agent_id": "support", "destination": "ops", "dashboard_url": stack.url}
    owner.call("PUT", "/alerts/problems", body)
    create_score_regression(owner)
    wait_until(lambda: receiver.calls and not owner.get(PROBLEMS_PATH)["pending"], 300)
    (problem,) = owner.get(PROBLEMS_PATH)["problems"]
    assert (problem["metric"], problem["cause"]) == ("score.correct", {"release": "1.1"})
    (message,) = get_delivered_messages(receiver)
    assert (message["type"], message["data"]["problem"]["id"]) == ("alert.firing", problem["id"])
