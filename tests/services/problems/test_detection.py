"""Tests which problems are detected, and their titles and causes."""

from random import Random

import pytest

from tests.support.client import build_conversation_path
from tests.support.incidents import PROBLEMS_PATH, build_parcel_turns, send_traces
from tests.support.spans import BASE_NS, TraceBuilder, build_simple_turn
from turnlog.services.common.context import Context
from turnlog.services.common.roles import create_system_caller
from turnlog.services.problems.records import load_detection_result

HOUR, DAY = 60, 1440  # in minutes
WORDS = ["ledger", "payroll", "export", "locked", "stale", "missing", "vendor", "quota", "schema"]


def get_current_minute(product):
    return (product.clock() - BASE_NS / 1e9) / 60


def send_steady_traffic(product, end_minute):
    """Send six turns an hour for 40 hours."""
    minutes = [end_minute - age for age in range(40 * HOUR, -1, -10)]
    send_traces(product.owner, [build_simple_turn(f"c{minute}", minute) for minute in minutes])


def run_background_jobs(product, hours=0):
    """Advance the clock past `hours`, run the jobs and return the stored problems.

    The store is read directly, because an API read would trigger detection.
    """
    product.deployment.feed.drain_changes("acme", 120)
    product.advance_clock(130 + hours * 3600)
    product.run_jobs()
    return load_detection_result(
        Context(product.deployment, create_system_caller("acme", "test")), "support"
    )


def list_problems(product):
    return product.owner.get(PROBLEMS_PATH)["problems"]


def count_turns(product, problem):
    return product.owner.get("/agents/support/turns", problem=problem["id"])["total"]


def build_tool_turn(minute, error=None, release=None):
    trace = TraceBuilder(f"c{minute}", minute)
    trace.add_tool_call(
        "get_payslip" if minute % 2 else "get_holidays", error=error if minute % 2 else None
    )
    trace.add_agent(attributes={"service.version": release})
    return trace


def test_silence_is_detected_without_new_turns_and_ends_with_traffic(product):
    send_steady_traffic(product, get_current_minute(product))
    assert run_background_jobs(product).problems == []
    (result,) = run_background_jobs(product, hours=8).problems
    assert result.title == "No data: traffic dropped from 6 turns per hour to 0"
    trend = product.owner.get(f"{PROBLEMS_PATH}/{result.id}")["trend"]
    assert trend[2]["value"] > 0 == trend[-1]["value"]

    detected_at = run_background_jobs(product, hours=30).began_at
    assert run_background_jobs(product, hours=1).began_at == detected_at
    assert [(item["id"], item["ongoing"]) for item in list_problems(product)] == [(result.id, True)]

    now = get_current_minute(product)
    send_traces(
        product.owner, [build_simple_turn(f"r{age}", now - age) for age in range(0, 4 * HOUR, 10)]
    )
    assert [(item["id"], item["ongoing"]) for item in list_problems(product)] == [
        (result.id, False)
    ]


@pytest.mark.parametrize(("age_minutes", "expected"), [(8 * HOUR, ["volume"]), (3 * DAY, [])])
def test_silence_is_not_reported_for_imported_history(local, age_minutes, expected):
    send_steady_traffic(local, get_current_minute(local) - age_minutes)
    assert [problem["metric"] for problem in list_problems(local)] == expected


def test_future_turn_neither_creates_outage_nor_hides_silence(product):
    now = get_current_minute(product)
    send_steady_traffic(product, now)
    send_traces(product.owner, [build_simple_turn("future", now + DAY)])
    assert list_problems(product) == []
    (result,) = run_background_jobs(product, hours=8).problems
    assert result.is_ongoing
    assert result.title.startswith("No data")


def test_errors_are_grouped_when_every_turn_is_dated_ahead(local):
    start = int(get_current_minute(local)) + 2 * HOUR
    send_traces(local.owner, build_parcel_turns(range(start, start + 6), 1, "no route"))
    assert [problem["title"] for problem in list_problems(local)] == ["track fails: no route"]


def test_change_names_its_release_and_quotes_its_error(product):
    traces = [build_tool_turn(minute, release="1.0") for minute in range(-140, -60)]
    traces += [build_tool_turn(m, f"403 for employee {-m}", "1.1") for m in range(-60, 0)]
    send_traces(product.owner, traces)
    (problem,) = list_problems(product)
    assert problem["cause"] == {"tool": "get_payslip", "release": "1.1"}
    assert problem["title"] == (
        "get_payslip fails in 100% of calls on release 1.1, up from 0%: 403 for employee <n>"
    )
    assert count_turns(product, problem) == 30


def test_change_does_not_blame_release_that_ran_well(local):
    traces = [build_tool_turn(m, release="1.0" if m < -80 else "1.1") for m in range(-200, -60)]
    send_traces(local.owner, traces + [build_tool_turn(m, "denied", "1.1") for m in range(-60, 0)])
    assert [problem["cause"] for problem in list_problems(local)] == [{"tool": "get_payslip"}]


def test_recurring_error_names_its_only_release(local):
    traces = [build_tool_turn(minute, "denied", "canary") for minute in range(-59, 0, 6)]
    traces += [build_tool_turn(m, release="stable") for m in range(-59, 0, 2) if (m + 59) % 6]
    send_traces(local.owner, traces)
    (problem,) = list_problems(local)
    assert problem["title"] == "get_payslip fails on release canary: denied"


def test_quoted_error_is_scrubbed_and_deleted_with_its_turn(local):
    traces = [build_tool_turn(minute) for minute in range(-120, -40)]
    traces += [build_tool_turn(minute, "password=otter12otter") for minute in range(-40, -2)]
    send_traces(local.owner, [*traces, build_tool_turn(-1, "a different error")])
    (problem,) = list_problems(local)
    assert problem["title"].endswith(": password=[redacted]")
    (result,) = run_background_jobs(local).problems
    assert result.witness.trace_id == traces[-1].id
    local.owner.call("DELETE", build_conversation_path(traces[-1].conversation))
    assert local.owner.get(PROBLEMS_PATH, id=traces[-3].id)["problems"] == []


@pytest.mark.parametrize("variant_count", [12, 1000])
def test_tool_errors_with_varied_messages_are_one_problem(product, variant_count):
    traces = [
        build_tool_turn(minute, " ".join(Random(minute // 2 % variant_count).sample(WORDS, 5)))
        for minute in range(-48, 0)
    ]
    send_traces(product.owner, traces)
    (problem,) = list_problems(product)
    expected = f"get_payslip fails in 100% of calls, with {min(variant_count, 24)} different errors"
    assert (problem["title"], count_turns(product, problem)) == (expected, 24)
    assert len(product.owner.get(f"{PROBLEMS_PATH}/{problem['id']}")["examples"]) == 5


def test_failed_turns_with_varied_messages_are_one_problem(local):
    errors = [" ".join(Random(n).sample(WORDS, 5)) if n % 2 else None for n in range(16)]
    send_traces(
        local.owner, [build_simple_turn(f"c{n}", -n, error=error) for n, error in enumerate(errors)]
    )
    titles = [problem["title"] for problem in list_problems(local)]
    assert titles == ["50% of turns fail, with 8 different errors"]


def test_weak_retrieval_findings_are_problem(product):
    traces = [TraceBuilder(f"c{minute}", minute) for minute in range(-120, 0)]
    for index, trace in enumerate(traces):
        trace.add_retrieval([("faq.md", 1, 0.8 if index % 10 else 0.2, "We ship daily.")])
        trace.add_agent()
    send_traces(product.owner, traces)
    (problem,) = list_problems(product)
    assert problem["title"] == "Weak retrieval in 10% of turns"
    assert count_turns(product, problem) == 12
    detail = product.owner.get(f"{PROBLEMS_PATH}/{problem['id']}")
    assert any(point["value"] for point in detail["trend"])
    assert len(product.owner.get(PROBLEMS_PATH, id=traces[0].id)["problems"]) == 1
    assert product.owner.get(PROBLEMS_PATH, id=traces[1].id)["problems"] == []


def test_thumbs_down_share_of_ratings_is_a_problem(local):
    """Negative ratings rise from 10 of 53 to 26 of 45."""
    traces = [build_simple_turn(f"c{index}", index - 300) for index in range(294)]
    send_traces(local.owner, traces)
    for index, trace in enumerate(traces[::3]):
        is_down = index * 10 % 53 < 10 if index < 53 else (index - 53) * 26 % 45 < 26
        score = {"name": "user_feedback", "value": int(not is_down)}
        path = f"{build_conversation_path(trace.conversation)}/debug-log/{trace.id}/scores"
        local.owner.call("POST", path, score)
    (problem,) = list_problems(local)
    assert problem["metric"] == "feedback"
    assert problem["title"] == "Thumbs-down share of ratings rose from 19% to 58%"
    assert count_turns(local, problem) == 26
    assert local.owner.get(f"{PROBLEMS_PATH}/{problem['id']}")["examples"]


def test_weekly_cost_is_based_on_whole_week_of_traffic(local):
    """The change covers two of five busy days. The week's other two days have little traffic."""
    traces = []
    for day, turn_count in enumerate([48, 48, 48, 8, 8, 48, 48]):
        for index in range(turn_count):
            traces.append(
                TraceBuilder(f"c{day}-{index}", (day - 7 + (index + 1) / turn_count) * DAY)
            )
            traces[-1].add_model_call(tokens=(3000 if day >= 5 else 1000, 100))
            traces[-1].add_agent()
    send_traces(local.owner, traces)
    (problem,) = (item for item in list_problems(local) if item["metric"] == "tokens")
    extra_cents_per_turn = 0.5
    expected = extra_cents_per_turn * len(traces)
    assert problem["extra_cents_a_week"] == pytest.approx(expected, rel=0.03)
