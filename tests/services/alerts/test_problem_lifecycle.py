"""A problem keeps its id, status and incident from its first errors to its recovery."""

import pytest

from tests.services.alerts.test_alerts import (
    advance_time,
    configure_alert,
    get_delivered_messages,
    get_message_types,
    send_turns,
)
from tests.support.incidents import PROBLEMS_PATH, build_parcel_turns, send_traces


def list_problems(product):
    return product.owner.get(PROBLEMS_PATH)["problems"]


def send_parcel_turns(product, minutes, error_chance=0, error="503 from node {n}"):
    """Send turns at `minutes` after six hours ago, and run detection and alerts."""
    send_traces(product.owner, build_parcel_turns(minutes, error_chance, error))
    advance_time(product, 20, 20)


def start_outage(product, receiver):
    """Send the first failures of an outage, and return the resulting recurring-error problem."""
    configure_alert(product.owner, receiver, rule=None)
    send_parcel_turns(product, range(180, 300))
    send_parcel_turns(product, [*range(300, 303)], 1)
    (problem,) = list_problems(product)
    assert problem["onset"] is None
    return problem


def test_recurring_error_keeps_id_when_it_becomes_regression(product, receiver):
    error = start_outage(product, receiver)
    send_parcel_turns(product, range(304, 360), 1)
    advance_time(product, 1900, 20)
    (regression,) = list_problems(product)
    assert (regression["id"], regression["onset"] is None) == (error["id"], False)
    assert [entry["event"] for entry in regression["history"]] == ["new"]
    assert get_message_types(receiver) == ["firing"]
    send_parcel_turns(product, [360 + index / 2 for index in range(60)])
    assert get_message_types(receiver) == ["firing", "recovered"]
    assert {message["data"]["problem"]["id"] for message in get_delivered_messages(receiver)} == {
        error["id"]
    }


@pytest.mark.parametrize(
    ("status", "expected_status", "expected_types"),
    [("resolved", "open", ["firing", "resolved", "firing"]), ("ignored", "ignored", ["firing"])],
)
def test_status_applies_after_growth(product, receiver, status, expected_status, expected_types):
    path = f"{PROBLEMS_PATH}/{start_outage(product, receiver)['id']}"
    product.owner.call("PATCH", path, {"status": status})
    advance_time(product, 20)
    send_parcel_turns(product, range(304, 360), 1)
    assert product.owner.get(path)["problem"]["status"] == expected_status
    assert get_message_types(receiver) == expected_types


def test_merged_error_id_resolves_to_regression(product, receiver):
    configure_alert(product.owner, receiver, rule=None)
    send_parcel_turns(product, [300, 301, 302], 1)
    send_parcel_turns(product, [303, 303.1, 303.2], 1, "no route")
    error_ids = [problem["id"] for problem in list_problems(product)]
    assert len(error_ids) == 2
    send_traces(
        product.owner, build_parcel_turns(range(180, 300))
    )  # the baseline that makes it a regression
    send_parcel_turns(product, range(304, 360), 1)
    advance_time(product, 1900, 20)
    (regression,) = list_problems(product)
    for error_id in error_ids:
        assert product.owner.get(f"{PROBLEMS_PATH}/{error_id}")["problem"]["id"] == regression["id"]
        turns = product.owner.get("/agents/support/turns", problem=error_id)
        assert turns["total"] == regression["turn_count"]
    assert get_message_types(receiver) == ["firing", "firing"]
    assert product.owner.get("/alerts")["alerts"][0]["firing"] == 1


def test_chronic_error_that_escalates_is_reported_again(local, receiver):
    configure_alert(local.owner, receiver, rule=None)
    errors = build_parcel_turns([210.5, 280.5, 350.5], 1, "503 from node {n}")
    send_traces(local.owner, build_parcel_turns(range(200, 360)) + errors)
    advance_time(local, 20, 20, 3 * 3600)
    send_parcel_turns(local, range(480, 540), 1)
    first, second = (message["data"]["problem"] for message in get_delivered_messages(receiver))
    assert (second["id"], first["onset"], second["onset"] is None) == (first["id"], None, False)
    assert len(list_problems(local)) == 1


def test_problem_does_not_recover_without_turns(product, receiver):
    start_outage(product, receiver)
    advance_time(product, 90_000, 2000, 20)
    assert get_message_types(receiver) == ["firing"]
    assert [entry["event"] for entry in list_problems(product)[0]["history"]] == ["new"]


def test_low_traffic_error_recovers_after_successful_turns(product, receiver):
    configure_alert(product.owner, receiver, rule=None)
    send_turns(product, 6, "timed out")
    advance_time(product, 20, 20)
    send_turns(product, 8)
    advance_time(product, 20, 20)
    assert get_message_types(receiver) == ["firing"]
    advance_time(product, 600, 20)
    assert get_message_types(receiver) == ["firing", "recovered"]
    send_turns(product, 2, "timed out")
    advance_time(product, 20, 20)
    assert get_message_types(receiver) == ["firing", "recovered", "firing"]


def test_different_error_is_not_recovery(local, receiver):
    configure_alert(local.owner, receiver, rule=None)
    send_turns(local, 6, "timed out")
    advance_time(local, 20, 20)
    send_turns(local, 8, "connection refused")
    advance_time(local, 20, 700, 20)
    assert get_message_types(receiver) == ["firing", "firing"]


@pytest.mark.parametrize("is_alert_first", [False, True])
def test_existing_problems_are_sent_as_one_summary(product, receiver, is_alert_first):
    if is_alert_first:
        configure_alert(product.owner, receiver, rule=None)
        advance_time(product, 20)
    for age_hours in (9, 3):
        for error in ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf"):
            send_turns(product, error=error, age_seconds=age_hours * 3600)
    assert len(list_problems(product)) == 7
    configure_alert(product.owner, receiver, rule=None)
    advance_time(product, 20, 20)
    (summary,) = get_delivered_messages(receiver)
    assert (summary["title"], len(summary["data"]["problems"])) == ("support: 7 open problems", 7)
    send_turns(product, 150)
    advance_time(product, 20, 20)
    assert product.owner.get("/alerts")["alerts"][0]["firing"] == 0
    send_turns(product, 2, "hotel")
    advance_time(product, 20, 20)
    assert [message["title"] for message in get_delivered_messages(receiver)[1:]] == [
        "track fails: hotel"
    ]


def test_resolved_problem_reopens_after_clock_is_set_back(product):
    product.advance_clock(days=1)
    send_turns(product, 2, "timed out")
    path = f"{PROBLEMS_PATH}/{list_problems(product)[0]['id']}"
    product.owner.call("PATCH", path, {"status": "resolved"})
    product.advance_clock(days=-1)
    for _ in range(2):
        # The first detection moves the resolution time to the present; later errors reopen it.
        send_turns(product, 2, "timed out")
        advance_time(product, 20, 20, 20)
    assert product.owner.get(path)["problem"]["status"] == "open"


def test_index_rebuild_keeps_problem_status(product):
    send_turns(product, 2, "timed out")
    path = f"{PROBLEMS_PATH}/{list_problems(product)[0]['id']}"
    product.owner.call("PATCH", path, {"status": "ignored"})
    product.advance_clock(20)  # detection is due before the rebuild
    product.owner.call("POST", "/agents/support/index/rebuild")
    product.run_jobs()
    advance_time(product, 130)
    assert product.owner.get(path)["problem"]["status"] == "ignored"
