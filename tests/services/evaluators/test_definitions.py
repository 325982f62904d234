"""Validation, conflicts, limits and isolation of evaluator definitions."""

from typing import Any

from tests.support.evaluators import EVALUATORS, get_evaluator, put_rule, send_answer
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn
from turnlog.services.evaluators.management import MAX_EVALUATORS

CHECKS = {"contains": ["hello"]}
RULE = {"type": "rule", "checks": CHECKS}


def test_invalid_definition_names_field(local: AppHarness) -> None:
    cases: list[tuple[Any, str]] = [
        ({}, "type"),
        ({"type": "magic"}, "type"),
        ({"type": "rule"}, "checks"),
        ({"type": "rule", "checks": {"contains": []}}, "checks"),
        ({"type": "rule", "checks": {"contain": ["a"]}}, "checks"),
        ({"type": "rule", "checks": {"matches": ["(a)\\1"]}}, "checks.matches.0"),
        ({"type": "rule", "checks": {"json_schema": {"type": "text"}}}, "checks.json_schema"),
        ({"type": "rule", "checks": {"min_scores": {"a": 1}}}, "checks.min_scores"),
        (RULE | {"scope": "session"}, "scope"),
        (RULE | {"sample_rate": 0.5}, "sample_rate"),
        (RULE | {"colour": "red"}, "colour"),
        (RULE | {"filter": {"colour": "red"}}, "filter"),
        (RULE | {"filter": {"finding": "slow_prep"}}, "filter"),
        (RULE | {"filter": {"min_score.rule": 1}}, "filter"),
        ({"type": "llm", "instructions": " "}, "instructions"),
        ({"type": "llm", "instructions": "Good?", "sample_rate": 2}, "sample_rate"),
    ]
    for body, field in cases:
        response = local.owner.request("PUT", f"{EVALUATORS}/rule", json=body)
        assert (response.status_code, response.json()["detail"].split(":")[0]) == (422, field), body
    for name in ("verdict", "user_feedback", "a=b", "x" * 65):
        response = local.owner.request("PUT", f"{EVALUATORS}/{name}", json=RULE)
        assert (response.status_code, response.json()["detail"][:5]) == (422, "name:")
    assert local.owner.get(EVALUATORS)["evaluators"] == []


def test_stale_revision_is_rejected_and_changes_are_audited(product: AppHarness) -> None:
    stale = put_rule(product, "rule", CHECKS, revision=0)["revision"]
    put_rule(product, "rule", {"max_length": 5}, revision=stale)
    path = f"{EVALUATORS}/rule"
    for revision in (0, stale):
        response = product.owner.request("PUT", path, json=RULE | {"revision": revision})
        assert response.status_code == 409
    assert product.owner.request("DELETE", path, params={"revision": stale}).status_code == 409
    assert get_evaluator(product, "rule")["checks"] == {"max_length": 5}
    product.owner.call("POST", f"{path}/runs")
    product.owner.call("DELETE", path)
    entries = product.owner.get("/audit")["entries"]
    assert [entry["action"] for entry in entries if entry["subject"] == "rule"] == [
        "evaluator.delete",
        "evaluator.run",
        "evaluator.save",
        "evaluator.save",
    ]


def test_evaluator_count_is_bounded(local: AppHarness) -> None:
    for index in range(MAX_EVALUATORS):
        put_rule(local, f"rule{index}", CHECKS)
    assert local.owner.request("PUT", f"{EVALUATORS}/extra", json=RULE).status_code == 409
    put_rule(local, "rule0", {"max_length": 5})


def test_evaluator_belongs_to_its_tenant_and_agent(product: AppHarness) -> None:
    put_rule(product, "rule", CHECKS)
    send_answer(product, "hello")
    other_tenant = product.create_client("owner", "globex")
    other_tenant.send_spans(build_simple_turn().spans)
    product.owner.send_spans(build_simple_turn("other").spans, service="sales")
    for client, agent_id in ((other_tenant, "support"), (product.owner, "sales")):
        assert client.get(f"/agents/{agent_id}/evaluators")["evaluators"] == []
        assert client.get(f"/agents/{agent_id}/turns")["turns"][0]["score_values"] == {}
    for role in ("member", "supervisor", "agent"):
        assert product.create_client(role).request("GET", EVALUATORS).status_code == 403
