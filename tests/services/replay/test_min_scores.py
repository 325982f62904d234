"""Evaluators as replay checks."""

from typing import Any

from tests.support.evaluators import EVALUATORS, put_rule
from tests.support.policy_agent import REPLAYS_PATH, PolicyAgent
from tests.support.product import AppHarness


def build_case(**min_scores: float) -> dict[str, Any]:
    return {"input": "How long can I return it?", "checks": {"min_scores": min_scores}}


def test_case_passes_only_with_sufficient_score(product: AppHarness, agent: PolicyAgent) -> None:
    put_rule(product, "answered", {"min_length": 1}, scope="conversation")
    put_rule(product, "terse", {"max_length": 1})
    product.owner.call("PUT", f"{EVALUATORS}/untrained", {"type": "learned"})
    product.owner.call("PUT", f"{EVALUATORS}/judge", {"type": "llm", "instructions": "Good?"})
    names = ("answered", "terse", "absent", "untrained", "judge")
    minimums = (1, 0.5, 0, 0, 0)
    cases = [build_case(**{name: minimum}) for name, minimum in zip(names, minimums, strict=True)]
    results = agent.run_replay(cases=cases)["cases"]
    assert [case["status"] for case in results] == ["passed", *["failed"] * 4]
    details = [case["checks"][0]["detail"] for case in results]
    assert details[:3] == [
        "its answered score is 1",
        "its terse score is 0",
        "cannot tell: the agent has no evaluator named absent",
    ]
    assert details[3].startswith("cannot tell: the evaluator untrained gave no score: ")
    assert details[4].startswith("cannot tell: the evaluator judge gave no score: ")


def test_unknown_evaluator_in_common_checks_is_rejected(
    local: AppHarness, local_agent: PolicyAgent
) -> None:
    body = {"cases": [{"input": "Hi"}], "checks": {"min_scores": {"absent": 0.5}}}
    response = local.owner.request("POST", REPLAYS_PATH, json=body)
    assert (response.status_code, local_agent.messages) == (422, [])
    assert "no evaluator named absent" in response.json()["detail"]
