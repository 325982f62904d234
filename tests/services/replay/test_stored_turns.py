"""Replaying the turns of a search or a problem."""

import json
import re
from typing import Any

import pytest

from tests.support.client import build_conversation_path
from tests.support.incidents import PROBLEMS_PATH, create_tool_outage, send_traces
from tests.support.policy_agent import (
    NEW_HIT,
    OLD_HIT,
    QUESTION,
    REPLAYS_PATH,
    PolicyAgent,
    build_policy_turn,
)
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder, build_simple_turn
from turnlog.services.conversations import transcript

CONFLICT_FILTER = {"finding": "conflicting_sources", "document": "returns-2023.pdf"}
CASES_PATH = "/agents/support/turns/cases"


def send_wrong_answers(
    product: AppHarness, count: int = 2, question: str = QUESTION
) -> list[TraceBuilder]:
    """Send `count` conversations of three turns, and return each second turn."""
    wrong = []
    for number in range(count):
        name = f"conv{number}"
        wrong.append(
            build_policy_turn(TraceBuilder(name, number * 10 + 1), question, is_fixed=False)
        )
        before = build_simple_turn(name, number * 10, question=f"Hello {number}", answer="Hi.")
        send_traces(product.owner, [before, wrong[-1], build_simple_turn(name, number * 10 + 2)])
    return wrong


def export_cases(product: AppHarness, path: str = CASES_PATH, **query: Any) -> list[Any]:
    response = product.owner.request("GET", path, params=query)
    assert response.status_code == 200, response.text
    return [json.loads(line) for line in response.text.splitlines()]


def test_each_turn_is_replayed_with_its_history_and_compared(
    product: AppHarness, agent: PolicyAgent
) -> None:
    wrong = send_wrong_answers(product)
    agent.is_fixed = True
    replay = agent.run_replay(filter=CONFLICT_FILTER)

    histories = [[entry["text"] for entry in message["history"]] for message in agent.messages]
    assert histories == [["Hello 1", "Hi."], ["Hello 0", "Hi."]]
    assert (replay["status"], replay["counts"]["passed"]) == ("finished", 2)
    assert [line["text"] for line in replay["summary"]][:3] == [
        "2 of 2 are no longer based on returns-2023.pdf",
        "2 of 2 no longer say “30 days”",
        "2 of 2 are now based on returns.md",
    ]
    case = replay["cases"][0]
    assert (case["before"]["turn_id"], case["changed"]) == (
        wrong[1].id,
        ["answer", "sources", "findings"],
    )
    new = product.owner.get_turn(case["turn_id"], case["conversation_id"])
    assert (new["assistant_response"], new["turn_index"]) == (case["after"]["answer"], 1)
    fork = product.owner.get_conversation(case["conversation_id"])
    assert (fork["forked_before_turn_id"], fork["replay_id"]) == (wrong[1].id, replay["id"])


def test_turn_that_followed_other_document_gets_no_not_follows_check(
    local: AppHarness, local_agent: PolicyAgent
) -> None:
    send_wrong_answers(local, 1)
    right = TraceBuilder("right", 50)
    right.add_retrieval([OLD_HIT, NEW_HIT])
    right.add_agent(QUESTION, NEW_HIT[3])
    send_traces(local.owner, [right])

    assert export_cases(local, **CONFLICT_FILTER)[0]["checks"] == {
        "not_follows": ["returns-2023.pdf"],
        "min_sources": 1,
    }
    either = [case["checks"] for case in export_cases(local, finding="conflicting_sources")]
    assert either == [{"not_findings": ["conflicting_sources"], "min_sources": 1}] * 2
    assert [line["text"] for line in local_agent.run_replay(filter=CONFLICT_FILTER)["summary"]][
        :2
    ] == [
        "1 of 1 are still based on returns-2023.pdf",
        "1 of 1 others are based on returns-2023.pdf",
    ]


def test_without_fix_every_case_fails(local: AppHarness, local_agent: PolicyAgent) -> None:
    send_wrong_answers(local)
    replay = local_agent.run_replay(filter=CONFLICT_FILTER)

    assert replay["counts"]["failed"] == 2
    assert replay["summary"][0] == {
        "text": "2 of 2 are still based on returns-2023.pdf",
        "tone": "bad",
    }
    assert replay["cases"][0]["changed"] == []


def test_estimate_equals_original_cost_and_runs_nothing(
    product: AppHarness, agent: PolicyAgent
) -> None:
    send_wrong_answers(product, 3)
    trace = TraceBuilder("refund", 90)
    trace.add_tool_call("issue_refund")
    trace.add_model_call(name="house-model")
    send_traces(product.owner, [build_policy_turn(trace, is_fixed=False)])

    body = {"filter": CONFLICT_FILTER, "limit": 3}
    assert product.owner.call("POST", f"{REPLAYS_PATH}/estimate", body)["estimate"] == {
        "cases": 3,
        "matching": 4,
        "cost_cents": 0.7,
        "unpriced_cases": 1,
        "run_seconds": 2.4,
        "has_webhook": True,
        "unguarded_tools": [{"tool": "issue_refund", "reason": "unguarded"}],
        "without_message": 0,
        "proposed_checks": [
            "are no longer based on returns-2023.pdf",
            "no longer say “30 days”",
            "keep their sources",
        ],
        "pending": 0,
    }
    assert (agent.messages, product.owner.get(REPLAYS_PATH)["replays"]) == ([], [])


def test_replay_turns_are_excluded_from_stats(product: AppHarness, agent: PolicyAgent) -> None:
    send_wrong_answers(product)
    owner = product.owner

    def get_counts() -> list[Any]:
        return [
            owner.get("/agents/support/stats", group_by="finding"),
            owner.get("/agents/support/turns"),
            owner.get("/agents/support/conversations"),
            owner.get(PROBLEMS_PATH),
            owner.get("/deliveries"),
        ]

    before = get_counts()
    product.advance_clock(3600)
    product.run_jobs()
    owner.call("PUT", "/destinations/all", {"type": "archive", "scheduled": True})
    agent.run_replay(filter=CONFLICT_FILTER)
    agent.run_replay(cases=[{"input": "From a file"}])
    get_counts()
    product.advance_clock(3600)
    product.run_jobs()
    assert len(agent.messages) == 3
    assert get_counts() == before
    owner.call("POST", "/agents/support/index/rebuild")
    product.run_jobs()
    assert get_counts()[:3] == before[:3]


def test_deleting_original_erases_its_result_and_text(
    product: AppHarness, agent: PolicyAgent
) -> None:
    send_wrong_answers(product, 1, "Can Zanzibar return it?")
    from_file = export_cases(product, **CONFLICT_FILTER)
    replays = [agent.run_replay(filter=CONFLICT_FILTER), agent.run_replay(cases=from_file)]
    assert all("Zanzibar" in json.dumps(replay) for replay in replays)

    product.owner.call("DELETE", build_conversation_path("conv0"))
    for replay in replays:
        (case,) = product.owner.get(f"/replays/{replay['id']}")["replay"]["cases"]
        assert (case["status"], case["input"], case["before"]) == ("failed", None, None)
        assert "deleted" in case["notes"][0]
    product.owner.get("/agents/support/turns")
    product.advance_clock(days=1)
    product.run_jobs()
    assert b"Zanzibar" not in read_stored_bytes(product)


def test_original_answer_expires_with_original_turn(
    local: AppHarness, local_agent: PolicyAgent
) -> None:
    send_wrong_answers(local, 1)
    local.advance_clock(days=29)
    local_agent.is_fixed = True
    replay = local_agent.run_replay(filter=CONFLICT_FILTER)
    assert "30 days" in json.dumps(replay)

    local.advance_clock(days=2)
    later = local.owner.get(f"/replays/{replay['id']}")["replay"]
    assert (later["counts"]["passed"], "30 days" in json.dumps(later)) == (1, False)


def test_turn_deleted_before_start_affects_only_its_case(
    product: AppHarness, agent: PolicyAgent
) -> None:
    send_wrong_answers(product)
    agent.is_fixed = True
    body = {"filter": CONFLICT_FILTER, "concurrency": 1}
    replay_id = product.owner.call("POST", REPLAYS_PATH, body)["replay"]["id"]
    product.owner.call("DELETE", build_conversation_path("conv1"))
    product.run_jobs()

    cases = product.owner.get(f"/replays/{replay_id}")["replay"]["cases"]
    assert [(case["status"], case["error"]) for case in cases] == [
        ("error", "Its turn has expired or was deleted."),
        ("passed", None),
    ]


def test_saved_cases_are_lines_of_evals_export_with_checks(
    product: AppHarness, agent: PolicyAgent
) -> None:
    (wrong,) = send_wrong_answers(product, 1)
    (case,) = export_cases(product, **CONFLICT_FILTER, checks='{"contains": ["14 days"]}')
    replay = agent.run_replay(filter=CONFLICT_FILTER, checks={"contains": ["14 days"]})
    assert export_cases(product, f"/replays/{replay['id']}/cases") == [case]

    assert case.pop("checks") == {
        "not_follows": ["returns-2023.pdf"],
        "not_contains": ["30 days"],
        "contains": ["14 days"],
        "min_sources": 1,
    }
    assert case["additional_metadata"].pop("original")["findings"] == ["conflicting_sources"]
    export = "/agents/support/conversations/conv0/execution-trace/export"
    assert [case] == export_cases(product, export, format="evals", turn_id=wrong.id)


def test_saved_cases_and_scrubbed_results_omit_conversation_secrets(
    local: AppHarness, local_agent: PolicyAgent
) -> None:
    first = TraceBuilder("conv", 0)
    first.add_tool_call("reset", result={"temporary_password": "Kp7vQ2xm9Lw4"})
    first.add_agent("Reset it", "Done: Kp7vQ2xm9Lw4")
    send_traces(
        local.owner,
        [first, build_policy_turn(TraceBuilder("conv", 1), "Is Kp7vQ2xm9Lw4 ok?", is_fixed=False)],
    )
    checks = {"not_contains": ["Kp7vQ2xm9Lw4"]}

    cases = export_cases(local, **CONFLICT_FILTER, checks=json.dumps(checks))
    replay = local_agent.run_replay(filter=CONFLICT_FILTER, checks=checks)
    scrubbed = local.owner.get(f"/replays/{replay['id']}", scrub=True)
    assert local_agent.messages[0]["text"] == "Is Kp7vQ2xm9Lw4 ok?"
    assert "Kp7vQ2" not in json.dumps([cases, scrubbed])
    assert cases[0]["checks"]["not_contains"] == ["30 days"]

    (case,) = local_agent.run_replay(cases=cases)["cases"]
    assert (case["scrubbed"], "scrubbed" in case["notes"][0]) == (True, True)
    assert not replay["cases"][0]["scrubbed"]


@pytest.mark.parametrize(
    ("answer", "corrected", "checks"),
    [
        (
            "Order A-10482 can go back within 30 days.",
            "You have 14 days.",
            {"contains": ["14 days"], "not_contains": ["30 days"]},
        ),
        (
            "Yes, the jacket is machine washable at any time.",
            "Yes, the jacket is not machine washable at any time.",
            {"contains": ["is not"]},
        ),
        (
            "We never ship abroad, I am afraid. Sorry.",
            "Canada and Norway are both fine!",
            {"not_contains": ["We never ship abroad, I am afraid."]},
        ),
        ("It costs $25.", None, {"not_contains": ["It costs $25."]}),
    ],
)
def test_checks_are_proposed_from_operators_correction(
    local: AppHarness, answer: str, corrected: str | None, checks: Any
) -> None:
    send_traces(local.owner, [trace := build_simple_turn(answer=answer)])
    assert export_cases(local)[0]["checks"] == {}
    score = {"name": "verdict", "label": "wrong", "expected": corrected}
    local.owner.call(
        "POST", f"{build_conversation_path('conv')}/debug-log/{trace.id}/scores", score
    )

    assert export_cases(local)[0]["checks"] == checks
    assert export_cases(local, propose_checks=False)[0]["checks"] == {}


def test_failing_tool_proposes_no_error_check(local: AppHarness) -> None:
    problem = create_tool_outage(local.owner)
    cases = export_cases(local, problem=problem["id"], limit=5)
    assert [case["checks"] for case in cases] == [
        {"not_findings": ["tool_error"], "min_documents": 1}
    ] * 5


def test_cost_increase_proposes_limit_between_baseline_and_current(local: AppHarness) -> None:
    turns = []
    for minute in range(-400, 0):
        trace = TraceBuilder(f"c{minute}", minute)
        trace.add_model_call(tokens=((4000 if minute > -100 else 1000) + minute % 50, 10))
        trace.add_agent()
        turns.append(trace)
    send_traces(local.owner, turns)
    (problem,) = local.owner.get(PROBLEMS_PATH)["problems"]

    (case,) = export_cases(local, problem=problem["id"], limit=1)
    assert 0.6 < case["checks"]["max_cost_cents"] < 0.7  # baseline 0.26, current 1.02


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "either cases or filter"),
        ({"cases": [{"input": "Hi"}], "filter": {}}, "either cases or filter"),
        ({"cases": []}, "cases"),
        ({"cases": [{"input": "Hi"}] * 1001}, "1000"),
        ({"filter": {"relase": "1"}}, "relase is no filter"),
        ({"filter": {"since": "lately"}}, "since is a time"),
        ({"filter": {"text": "nothing says this"}}, "matches no turn"),
        ({"filter": {}, "checks": {"contain": ["x"]}}, "Did you mean contains?"),
        ({"filter": {}, "concurrency": 0}, "concurrency"),
    ],
)
def test_invalid_request_error_names_cause(
    local: AppHarness, local_agent: PolicyAgent, body: Any, words: str
) -> None:
    send_wrong_answers(local, 1)
    response = local.owner.request("POST", REPLAYS_PATH, json=body)
    assert (response.status_code, words in response.json()["detail"]) == (422, True)


def test_agent_without_webhook_is_rejected_immediately(local: AppHarness) -> None:
    response = local.owner.request("POST", REPLAYS_PATH, json={"cases": [{"input": "Hi"}]})
    assert (response.status_code, "no webhook" in response.json()["detail"]) == (409, True)


def test_replay_is_isolated_by_tenant(product: AppHarness, receiver: MockReceiver) -> None:
    replay = PolicyAgent(product, receiver).run_replay(cases=[{"input": "Hi"}])
    other_tenant = product.create_client("owner", "globex")
    for method, suffix in (("GET", ""), ("GET", "/cases"), ("POST", "/cancel")):
        assert other_tenant.request(method, f"/replays/{replay['id']}{suffix}").status_code == 404
    assert other_tenant.get(REPLAYS_PATH)["replays"] == []
    assert [item["id"] for item in product.owner.get(REPLAYS_PATH)["replays"]] == [replay["id"]]


def test_long_conversation_is_read_once_for_all_of_its_cases(
    local: AppHarness, local_agent: PolicyAgent, monkeypatch: pytest.MonkeyPatch
) -> None:
    send_traces(
        local.owner, [build_simple_turn("conv", n, question=f"Question {n}") for n in range(12)]
    )
    read, exchange = [], transcript.read_exchange
    monkeypatch.setattr(
        transcript, "read_exchange", lambda *given: read.append(1) or exchange(*given)
    )

    replay, cases = local_agent.run_replay(filter={}), export_cases(local)
    lengths = list(range(22, -1, -2))
    assert [len(message["history"]) for message in local_agent.messages] == lengths
    assert [len(c["additional_metadata"]["history"]) for c in cases] == [20, *lengths[1:]]
    assert len(read) <= 2 * 12
    assert replay["summary"][0]["text"].startswith("12 of 12 have no check")
    assert "conversation.fork" not in [e["action"] for e in local.owner.get("/audit")["entries"]]


def test_replay_text_uses_display_names(product: AppHarness, agent: PolicyAgent) -> None:
    send_wrong_answers(product)
    agent.is_fixed = True
    replay = agent.run_replay(
        filter=CONFLICT_FILTER, checks={"not_findings": ["conflicting_sources"]}
    )

    lines = [line["text"] for line in replay["summary"]]
    assert "2 of 2 no longer have the finding “Conflicting sources”" in lines
    assert any(re.fullmatch(r"Median latency is unchanged at \d+ ms", line) for line in lines)
    assert replay["created_by"] == f"owner key …{product.owner.key[-4:]}"
