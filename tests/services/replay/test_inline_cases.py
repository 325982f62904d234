"""Cases from a file, on a server that stores none of their turns."""

from typing import Any

import pytest

from tests.support.client import build_conversation_path
from tests.support.policy_agent import QUESTION, PolicyAgent, build_policy_turn
from tests.support.product import AppHarness
from tests.support.receiver import MockReply, ReceivedRequest
from tests.support.residue import read_stored_bytes


def test_agent_receives_case_history_and_recorded_calls(
    product: AppHarness, agent: PolicyAgent
) -> None:
    case = {
        "input": QUESTION,
        "actual_output": "A month.",
        "tools_called": [
            {"name": "lookup", "input_parameters": {"id": 1}, "output": {"status": "sent"}},
            {"name": "track", "input_parameters": {}, "output": '{"error": "503"}'},
        ],
        "additional_metadata": {
            "history": [{"role": "user", "content": "Hi"}],
            "conversation_id": "elsewhere",
            "turn_id": "t1",
        },
        "checks": {"contains": ["30 days"], "not_calls": ["lookup"]},
    }
    (result,) = agent.run_replay(cases=[case])["cases"]

    (message,) = agent.messages
    assert [(entry["role"], entry["text"]) for entry in message["history"]] == [("user", "Hi")]
    assert [(c["tool"], c["output"], c["error"]) for c in message["recorded_calls"]] == [
        ("lookup", {"status": "sent"}, None),
        ("track", None, "503"),
    ]
    assert (result["status"], result["changed"]) == ("passed", ["answer", "tools"])
    assert [check["passed_before"] for check in result["checks"]] == [False, False]
    assert (
        product.owner.get_turn(result["turn_id"], result["conversation_id"])["status"]
        == "succeeded"
    )


def test_each_check_can_pass_and_can_fail(local_agent: PolicyAgent) -> None:
    def run(message: Any, call: ReceivedRequest) -> None:
        trace, root_options = local_agent.create_trace(call)
        trace.add_tool_call("lookup_order")
        local_agent.send_trace(build_policy_turn(trace, is_fixed=False, **root_options))

    local_agent.run = run
    pairs: dict[str, Any] = {
        "contains": (["WITHIN  30\ndays"], ["0 days"]),
        "not_contains": (["within 3"], ["30 days"]),
        "calls": (["lookup_order"], ["lookup"]),
        "not_calls": (["issue_refund"], ["lookup_order"]),
        "documents": (["returns.md", "doc-returns.md"], ["returns"]),
        "not_documents": (["faq.md"], ["Returns.md"]),
        "follows": (["returns-2023.pdf"], ["returns.md"]),
        "not_follows": (["returns.md", "faq.md"], ["returns-2023.pdf"]),
        "not_findings": (["tool_error"], ["conflicting_sources"]),
        "max_cost_cents": (0.35, 0.34),
        "max_latency_ms": (800, 799),
    }
    cases = [{"input": QUESTION, "checks": {n: v}} for n, pair in pairs.items() for v in pair]

    results = local_agent.run_replay(cases=cases)["cases"]
    assert [case["status"] for case in results] == ["passed", "failed"] * len(pairs)


def test_undecidable_check_fails(local_agent: PolicyAgent) -> None:
    def run_without_content(message: Any, call: ReceivedRequest) -> None:
        trace, root_options = local_agent.create_trace(call)
        trace.add_retrieval([("returns-2023.pdf", 4, 0.9, "")])
        trace.add_model_call(name="house-model")
        trace.add_agent(QUESTION, None, **root_options)
        local_agent.send_trace(trace)

    local_agent.run = run_without_content
    checks = {"not_contains": ["30 days"], "not_follows": ["returns-2023.pdf"], "max_cost_cents": 9}
    (case,) = local_agent.run_replay(cases=[{"input": QUESTION, "checks": checks}])["cases"]

    assert [(c["passed"], c["detail"][:11]) for c in case["checks"]] == [(False, "cannot tell")] * 3


MALFORMED_CASES = [
    ("a question", "must be an object"),
    ({}, "`input`"),
    ({"input": " "}, "empty"),
    ({"input": 7}, "`input`"),
    ({"input": "x" * 100_001}, "100,000"),
    (
        {"input": "Hi", "checks": {"contain": ["a"]}},
        "contain is not a known check. Did you mean contains?",
    ),
    ({"input": "Hi", "checks": {"sounds_nice": None}}, "sounds_nice is not a known check"),
    ({"input": "Hi", "checks": {"contains": "a"}}, "list of strings"),
    ({"input": "Hi", "checks": {"contains": [" "]}}, "checks nothing"),
    ({"input": "Hi", "checks": {"max_cost_cents": "1"}}, "must be a number"),
    ({"input": "Hi", "checks": {"max_latency_ms": True}}, "must be a number"),
    ({"input": "Hi", "checks": {"not_findings": ["cost_spike"]}}, "each is one of"),
    ({"input": "Hi", "checks": ["a"]}, "must be an object"),
    ({"input": "Hi", "check": {"contains": ["a"]}}, 'did you mean "checks"'),
    ({"input": "Hi", "contains": ["a"]}, 'inside "checks"'),
    ({"input": "Hi", "additional_metadata": {"checks": {}}}, '"checks" belongs'),
    ({"input": "Hi", "additional_metadata": {"history": [{"role": "user"}]}}, "history[0]"),
]


def test_malformed_case_reports_cause_and_others_run(local_agent: PolicyAgent) -> None:
    valid = {"input": QUESTION, "comments": "Another tool's field", "expected_output": None}
    *bad, last = local_agent.run_replay(cases=[*(case for case, _ in MALFORMED_CASES), valid])[
        "cases"
    ]

    for case, (_, expected_text) in zip(bad, MALFORMED_CASES, strict=True):
        assert (case["status"], case["passed"]) == ("error", False)
        assert expected_text in case["error"]
    assert (last["status"], len(local_agent.messages)) == ("unchecked", 1)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("silent", "No turn came within 0.3 seconds"),
        ("unended", "did not end within 0.3 seconds"),
        ("raises", "The turn failed: "),
        ("refuses", "webhook failed: it answered 500"),
    ],
)
def test_run_error_fails_only_its_case(
    product: AppHarness, agent: PolicyAgent, fault: str, words: str
) -> None:
    def run(message: Any, call: ReceivedRequest) -> MockReply | None:
        if message["text"] == QUESTION:
            agent.answer_message(message, call)
        elif fault in ("unended", "raises"):
            agent.answer_message(
                message, call, **({"end": None} if fault == "unended" else {"error": "No"})
            )
        elif fault == "refuses":
            return MockReply(500)
        return None

    agent.run = run
    cases = [{"input": "Break"}, {"input": QUESTION}]
    replay = agent.run_replay(cases=cases, timeout_seconds=0.3, checks={"not_calls": ["refund"]})
    broken, valid = replay["cases"]

    assert (broken["status"], valid["status"]) == ("failed", "passed")
    assert words in broken["error"]
    assert [line["text"] for line in replay["summary"]] == [
        "1 of 2 ended in an error or did not run, and count in no other line",
        "1 of 1 do not call refund",
    ]
    assert bool(broken["turn_id"]) == (fault in ("unended", "raises"))
    rows = product.owner.get_rows(valid["conversation_id"])
    rows += product.owner.get_rows(broken["conversation_id"]) if broken["conversation_id"] else []
    assert "running" not in [row["status"] for row in rows]


def test_case_fork_lists_tools_that_its_run_called(
    local: AppHarness, local_agent: PolicyAgent
) -> None:
    def run(message: Any, call: ReceivedRequest) -> None:
        trace, root_options = local_agent.create_trace(call)
        trace.add_tool_call("issue_refund")
        local_agent.send_trace(build_policy_turn(trace, is_fixed=False, **root_options))

    local_agent.run = run
    (case,) = local_agent.run_replay(cases=[{"input": QUESTION}])["cases"]
    named = local.owner.get(f"{build_conversation_path(case['conversation_id'])}/unguarded-tools")
    assert named["tools"] == [{"tool": "issue_refund", "reason": "unguarded"}]


def test_case_secret_is_not_stored_with_mask_at_ingest(
    local: AppHarness, local_agent: PolicyAgent
) -> None:
    local.owner.call("PUT", "/guardrails", {"mask_at_ingest": True})
    (case,) = local_agent.run_replay(cases=[{"input": "My password is Kp7vQ2xm9Lw4"}])["cases"]

    assert (case["status"], case["scrubbed"]) == ("unchecked", True)
    assert b"Kp7vQ2" not in read_stored_bytes(local)
