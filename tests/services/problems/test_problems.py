"""Problem detection, status changes and titles."""

from datetime import datetime

from tests.support.client import build_conversation_path
from tests.support.incidents import (
    PROBLEMS_PATH,
    build_parcel_turns,
    create_tool_outage,
    send_traces,
)
from tests.support.product import AppHarness
from tests.support.residue import read_stored_bytes
from tests.support.spans import BASE_NS, TraceBuilder
from turnlog.services.common.context import Context
from turnlog.services.common.roles import create_system_caller
from turnlog.services.problems.records import DetectionResult, load_detection_result


def run_background_detection(product: AppHarness) -> DetectionResult:
    product.deployment.feed.drain_changes("acme", 120)
    product.advance_clock(130)
    product.run_jobs()
    return load_detection_result(
        Context(product.deployment, create_system_caller("acme", "test")), "support"
    )


def list_history_events(problem: dict[str, list[dict[str, str]]]) -> list[str]:
    return [entry["event"] for entry in problem["history"]]


def test_failing_tool_is_one_problem_with_its_turns(product: AppHarness) -> None:
    problem, owner = create_tool_outage(product.owner), product.owner
    assert (problem["metric"], problem["cause"]) == ("tool_error", {"tool": "track"})
    assert problem["title"].startswith(f"track fails in {problem['after']:.0%} of calls, up from")
    onset = datetime.fromisoformat(problem["onset"]).timestamp()
    assert abs(onset - (BASE_NS / 1e9 - 3600)) < 600
    turns = owner.get("/agents/support/turns", problem=problem["id"])
    assert turns["total"] == problem["turn_count"] > 15
    assert all(turn["tool_error_count"] for turn in turns["turns"])

    detail = owner.get(f"{PROBLEMS_PATH}/{problem['id']}")
    assert detail["traits"][0]["value"] == "track"
    assert detail["trend"][0]["value"] == 0 < detail["trend"][-2]["value"]
    example = detail["examples"][0]
    turn = owner.get_turn(example["turn_id"], example["conversation_id"])
    assert example["at_fault"]["step_id"] == turn["tool_calls"][0]["step_id"]
    assert [item["id"] for item in owner.get(PROBLEMS_PATH, id=turn["id"])["problems"]] == [
        problem["id"]
    ]
    assert owner.get(PROBLEMS_PATH, tool="lookup")["problems"] == []


def test_low_volume_agent_is_flagged_and_has_errors_grouped(product: AppHarness) -> None:
    send_traces(
        product.owner,
        build_parcel_turns(range(-12, -6), 1) + build_parcel_turns([-3, -2, -1], 1, "no route"),
    )
    answer = product.owner.get(PROBLEMS_PATH)
    assert (answer["too_little_traffic"], answer["pending"]) == (True, 0)
    assert [(p["title"], p["turn_count"], p["onset"]) for p in answer["problems"]] == [
        ("track fails: 503 from node <n> for <id>", 3, None),
        ("track fails: no route", 2, None),
    ]
    detail = product.owner.get(f"{PROBLEMS_PATH}/{answer['problems'][1]['id']}")
    assert [example["at_fault"]["text"] for example in detail["examples"]] == ["no route"] * 2


def test_error_is_attributed_to_origin_span_not_ancestors(product: AppHarness) -> None:
    traces = [TraceBuilder(f"c{number}") for number in range(3)]
    for number, trace in enumerate(traces):
        trace.add_model_call(error=f"overloaded (request {number}a7f)")
        trace.add_agent(error="The run failed")
    send_traces(product.owner, traces)
    (problem,) = product.owner.get(PROBLEMS_PATH)["problems"]
    assert problem["title"] == "gpt-4o fails: overloaded (request <id>)"
    assert (problem["metric"], problem["cause"]) == ("failure", {"model": "gpt-4o"})


def test_problem_is_detected_recovers_and_recurs_in_background(product: AppHarness) -> None:
    send_traces(
        product.owner,
        build_parcel_turns(range(-400, -280)) + build_parcel_turns(range(-280, -220), 0.8),
    )
    (result,) = run_background_detection(product).problems
    assert result.is_ongoing
    send_traces(product.owner, build_parcel_turns(range(-220, -120)))
    assert not run_background_detection(product).problems[0].is_ongoing
    send_traces(product.owner, build_parcel_turns(range(-120, -60), 0.9))
    run_background_detection(product)
    (problem,) = product.owner.get(PROBLEMS_PATH)["problems"]
    assert (problem["id"], list_history_events(problem)) == (
        result.id,
        ["new", "recovered", "returned"],
    )
    product.advance_clock(days=1.1)
    assert not run_background_detection(product).problems[0].is_ongoing


def test_half_failing_tool_is_detected_within_five_minutes(local: AppHarness) -> None:
    """The indexing delay and the detection interval each add at most two minutes."""
    minutes = [tick / 20 for tick in range(-120 * 20, 0)]
    send_traces(
        local.owner,
        build_parcel_turns(minutes[:-100], 0.005) + build_parcel_turns(minutes[-100:], 0.5),
    )
    result = run_background_detection(local).problems[0]
    assert (result.cause, result.is_ongoing) == ({"tool": "track"}, True)
    assert abs(result.scope.since_ns - (BASE_NS - 300e9)) < 120e9


def test_resolved_problem_reopens_only_on_new_occurrences(product: AppHarness) -> None:
    owner, path = product.owner, f"{PROBLEMS_PATH}/{create_tool_outage(product.owner)['id']}"
    assert owner.call("PATCH", path, {"status": "resolved"})["problem"]["status"] == "resolved"
    send_traces(owner, build_parcel_turns([0.1, 0.2], 1))
    assert owner.get(path)["problem"]["status"] == "resolved"
    send_traces(owner, build_parcel_turns([1 + number / 10 for number in range(40)], 0.9))
    problem = owner.get(path)["problem"]
    assert (problem["status"], list_history_events(problem)) == (
        "open",
        ["new", "resolved", "returned"],
    )


def test_ignored_problem_stays_ignored_and_sorts_last(product: AppHarness) -> None:
    owner = product.owner
    send_traces(
        owner,
        build_parcel_turns(range(-12, -6), 1) + build_parcel_turns([-3, -2, -1], 1, "no route"),
    )
    first = owner.get(PROBLEMS_PATH)["problems"][0]
    owner.call("PATCH", f"{PROBLEMS_PATH}/{first['id']}", {"status": "ignored"})
    send_traces(owner, build_parcel_turns([0.5], 1))
    last = owner.get(PROBLEMS_PATH)["problems"][-1]
    assert (last["id"], last["status"], last["turn_count"]) == (first["id"], "ignored", 4)
    assert (
        owner.request("PATCH", f"{PROBLEMS_PATH}/{first['id']}", json={"status": "x"}).status_code
        == 422
    )
    assert (
        owner.request("PATCH", f"{PROBLEMS_PATH}/none", json={"status": "open"}).status_code == 404
    )
    assert product.create_client("owner", "globex").get(PROBLEMS_PATH)["problems"] == []


def test_title_is_scrubbed(product: AppHarness) -> None:
    send_traces(
        product.owner, build_parcel_turns(range(-6, 0), 1, "login refused: password=otterotter")
    )
    (problem,) = product.owner.get(PROBLEMS_PATH)["problems"]
    assert problem["title"] == "track fails: login refused: password=[redacted]"
    assert "otterotter" not in str(
        product.owner.get(f"{PROBLEMS_PATH}/{problem['id']}", scrub=True)
    )


def test_title_is_deleted_with_its_turns(product: AppHarness) -> None:
    traces = build_parcel_turns(range(-4, 0), 1, "no parcel for Zanzibar")
    send_traces(product.owner, traces)
    assert "Zanzibar" in product.owner.get(PROBLEMS_PATH)["problems"][0]["title"]
    for trace in traces[::2]:
        product.owner.call("DELETE", build_conversation_path(trace.conversation or ""))
    product.run_jobs()
    assert run_background_detection(product).problems == []
    product.advance_clock(1000)
    product.run_jobs()
    product.deployment.store.table.purge(product.clock())
    assert b"Zanzibar" not in read_stored_bytes(product)


def test_title_expires_with_its_turns(product: AppHarness) -> None:
    send_traces(product.owner, build_parcel_turns(range(-4, 0), 1, "no parcel for Zanzibar"))
    product.advance_clock(days=20)
    send_traces(product.owner, build_parcel_turns([1]))
    assert run_background_detection(product).problems
    product.advance_clock(days=10.01)
    product.run_jobs()
    context = Context(product.deployment, create_system_caller("acme", "test"))
    assert load_detection_result(context, "support").problems == []


def test_backfilled_history_is_not_a_recurrence(product: AppHarness) -> None:
    send_traces(product.owner, build_parcel_turns(range(-3000, -2996), 1))
    assert not product.owner.get(PROBLEMS_PATH)["problems"][0]["ongoing"]
    send_traces(product.owner, build_parcel_turns([0], 1))
    (problem,) = product.owner.get(PROBLEMS_PATH)["problems"]
    assert (problem["ongoing"], list_history_events(problem)) == (True, ["new"])
