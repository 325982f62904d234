"""Partial updates and previews of a tenant's guardrail rules."""

import json
from typing import Any

import pytest

from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn


def patch_guardrails(product: AppHarness, **change: Any) -> Any:
    return product.owner.request("PATCH", "/guardrails", json=change)


def test_patch_keeps_unmentioned_rules(product: AppHarness) -> None:
    product.owner.call("PUT", "/guardrails", {"keys": ["a1", "b2"], "allow": ["x"], "pii": True})
    answer = patch_guardrails(
        product, add={"keys": ["c3", "b2"]}, remove={"keys": ["a1"], "allow": ["gone"]}
    )
    rules = {"keys": ["b2", "c3"], "patterns": [], "allow": ["x"], "pii": True}
    assert answer.json() == product.owner.get("/guardrails") == rules | {"mask_at_ingest": False}


def test_concurrent_edits_conflict_but_retry_does_not(product: AppHarness) -> None:
    product.owner.call("PUT", "/guardrails", {"patterns": ["A-1"]})
    statuses = [
        patch_guardrails(product, remove={"patterns": ["A-1"]}, add={"patterns": [new]}).status_code
        for new in ("A-2", "A-2", "A-3")
    ]
    assert statuses == [200, 200, 409]
    assert product.owner.get("/guardrails")["patterns"] == ["A-2"]


@pytest.mark.parametrize(
    ("patterns", "words"),
    [
        ([r"ACME-\d+ "], "ends with white space"),
        (["\u00a0ACME"], "starts with white space"),
        (["(a"], "not a valid RE2 pattern"),
        ([f"a{number}" for number in range(51)], "at most 50"),
    ],
)
def test_invalid_pattern_is_rejected_with_reason(
    local: AppHarness, patterns: list[str], words: str
) -> None:
    answer = patch_guardrails(local, add={"patterns": patterns})
    assert (answer.status_code, words in answer.json()["detail"]) == (422, True)


def test_put_warns_about_whitespace_in_pattern(local: AppHarness) -> None:
    (warning,) = local.owner.call("PUT", "/guardrails", {"patterns": ["A-1 ", r"B\ "]})["warnings"]
    assert "ends with white space" in warning
    assert local.owner.call("PUT", "/guardrails", local.owner.get("/guardrails"))["patterns"]


def test_audit_entry_lists_changes_without_secrets(product: AppHarness) -> None:
    product.owner.call("PUT", "/guardrails", {"allow": ["Otter4471x"]})
    product.advance_clock(1)
    added = {"keys": ["door_code", "Otter4471x"], "patterns": ["Otter4471x"]}
    patch_guardrails(product, add=added, remove={"allow": ["Otter4471x"]}, pii=True)
    entries = [e for e in product.owner.get("/audit")["entries"] if "guardrails" in e["action"]]
    assert [entry["details"] for entry in entries] == [
        {"keys_added": "2 (door_code)", "patterns_added": "1", "allow_removed": "1", "pii": "on"},
        {"allow_added": "1"},
    ]
    assert "Otter" not in json.dumps(entries)


def test_preview_shows_removed_and_retained_values(product: AppHarness) -> None:
    traces = [build_simple_turn(minute=minute) for minute in range(2)]
    for trace in traces:
        trace.add_tool_call(arguments={"voucher": "VCH-991", "password": "Otter4471x"})
        product.owner.send_spans(trace.spans)
    change = {"add": {"patterns": [r"VCH-\d+"], "allow": ["password"]}}
    preview = product.owner.call("POST", "/guardrails/preview", change)
    latest = {"agent_id": "support", "conversation_id": "conv", "turn_id": traces[1].id}
    assert preview == {
        "turns_checked": 2,
        "removed_count": 1,
        "removed": [{"text": "VCH-991", "turn_count": 2, **latest}],
        "revealed_count": 1,
        "revealed": [{"text": "Otter4471x", "turn_count": 2, **latest}],
    }
    assert product.owner.get("/guardrails")["patterns"] == []
    other = product.create_client("owner", "globex").call("POST", "/guardrails/preview", change)
    assert other["turns_checked"] == 0
