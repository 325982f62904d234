"""Captures from real frameworks, against their expected results."""

import json
from pathlib import Path
from typing import Any

import pytest

from tests.support.corpus import CAPTURES, send_capture
from tests.support.product import AppHarness


def _check_turn(turn: dict[str, Any], expected: dict[str, Any]) -> None:
    absent = expected["not_on_the_wire"]
    for field in (
        "user_message",
        "assistant_response",
        "model",
        "input_tokens",
        "output_tokens",
        "status",
    ):
        assert turn[field] == (None if field in absent else expected[field]), field
    assert expected["error"] in turn["error"] if expected["error"] else turn["error"] is None
    assert turn["cost_cents"] > 0
    assert turn["prep_latency_ms"] + turn["graph_latency_ms"] == turn["latency_ms"]
    assert turn["tool_call_count"] == len(expected["tool_calls"])
    for call, expected_item in zip(turn["tool_calls"], expected["tool_calls"], strict=True):
        assert call["tool"] == expected_item["tool"]
        assert (call["type"] == "subagent") == bool(
            expected_item.get("subagent") or expected_item.get("handoff")
        )
        assert (call["status"] == "pending") == bool(expected_item.get("pending"))
        assert bool(call["error"]) == ("error" in expected_item)
        if "tool_calls.error" not in absent and "error" in expected_item:
            assert expected_item["error"] in call["error"]
        if "tool_calls.input" not in absent:
            assert (call["input"], call["output"]) == (
                expected_item["input"],
                expected_item.get("output"),
            )
    assert turn["retrieval_count"] == len(expected["retrievals"])
    for hit, expected_item in zip(turn["retrievals"], expected["retrievals"], strict=True):
        score = (
            None
            if "retrievals.score" in absent
            else pytest.approx(expected_item["score"], abs=1e-4)
        )
        assert {name: hit[name] for name in expected_item} == expected_item | {"score": score}


@pytest.mark.parametrize("order", ["as sent", "reversed", "twice"])
@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.name)
def test_capture_matches_expected_result(product: AppHarness, capture: Path, order: str) -> None:
    expected = json.loads((capture / "expected.json").read_text())
    owner, conversation_id = product.owner, expected["conversation_id"]
    for _ in range(2 if order == "twice" else 1):
        send_capture(owner, capture, reverse=order == "reversed")

    assert [agent["id"] for agent in owner.get("/agents")["agents"]] == [expected["service_name"]]
    (conversation,) = owner.get(f"/agents/{expected['service_name']}/conversations")[
        "conversations"
    ]
    assert (conversation["id"], conversation["turn_count"]) == (
        conversation_id,
        len(expected["turns"]),
    )
    rows = owner.get_rows(conversation_id)
    assert conversation["cost_cents"] == pytest.approx(sum(row["cost_cents"] for row in rows))
    for index, (row, expected_item) in enumerate(zip(rows, expected["turns"], strict=True)):
        assert (row["id"], row["turn_index"]) == (expected_item["trace_id"], index)
        turn = owner.get_turn(row["id"], conversation_id)
        assert {name: turn[name] for name in row} | {"assistant_response": None} == row
        _check_turn(turn, expected_item)
