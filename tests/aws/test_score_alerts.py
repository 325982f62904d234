"""A score regression reaches its alert through the stream, the schedule and the queues."""

import time
from functools import partial
from types import SimpleNamespace

from tests.services.alerts.test_alerts import configure_alert, get_delivered_messages
from tests.support.incidents import PROBLEMS_PATH, create_score_regression
from turnlog.aws import resources
from turnlog.storage.store import Store

FUNCTION_BY_QUEUE = {
    "TURNLOG_INDEX_QUEUE": "index_worker",
    "TURNLOG_HOUSEKEEPING_QUEUE": "housekeeping",
    "TURNLOG_PUSH_QUEUE": "push_worker",
}


def test_release_that_lowers_score_raises_one_problem_and_one_alert(lambdas, receiver, monkeypatch):
    clock = SimpleNamespace(offset_seconds=0)
    monkeypatch.setattr(
        resources, "Store", partial(Store, clock=lambda: time.time() + clock.offset_seconds)
    )
    configure_alert(lambdas.owner, receiver, rule=None)
    create_score_regression(lambdas.owner)
    lambdas.invoke_indexer()
    for _ in range(5):
        clock.offset_seconds += 60
        lambdas.invoke("schedule", {})
        for queue, function in FUNCTION_BY_QUEUE.items():
            assert lambdas.drain_queue(queue, function) == []
    (message,) = get_delivered_messages(receiver)
    (problem,) = lambdas.owner.get(PROBLEMS_PATH)["problems"]
    assert (problem["metric"], problem["cause"]) == ("score.correct", {"release": "1.1"})
    assert (message["type"], message["data"]["problem"]["id"]) == ("alert.firing", problem["id"])
