"""Turns that are posted as JSON."""

from typing import Any

import pytest

from tests.support.client import build_agent_path, build_conversation_path
from tests.support.product import AppHarness

TURNS_PATH = f"{build_agent_path('conv')}/turns"
POSTED_TURN = {
    "id": "turn_9f2e1c",
    "status": "succeeded",
    "user_message": "What is your returns window?",
    "assistant_response": "Thirty days.",
    "tokens_used": 2431,
    "input_tokens": 2300,
    "output_tokens": 131,
    "cost_cents": 0.84,
    "latency_ms": 1840,
    "prep_latency_ms": 612,
    "graph_latency_ms": 1228,
    "retrieval_ms": 598,
    "model_ms": 1010,
    "tool_ms": 210,
    "model": "claude-sonnet-4",
    "created_at": "2026-09-08T14:22:41Z",
    "tool_calls": [
        {
            "tool": "lookup_order",
            "type": "api_call",
            "input": {"order_id": "A-1"},
            "output": "42",
            "latency_ms": 210,
        }
    ],
    "retrievals": [
        {
            "source": "help_centre",
            "score": 0.91,
            "documentName": "returns.pdf",
            "chunkIndex": 4,
            "contentPreview": "Within 30 days",
            "documentId": "doc_71",
        }
    ],
}


def select_expected_fields(actual: Any, expected: Any) -> Any:
    """Return the parts of `actual` whose keys occur in `expected`."""
    if isinstance(expected, list):
        return [select_expected_fields(*pair) for pair in zip(actual, expected, strict=True)]
    return (
        {key: select_expected_fields(actual[key], part) for key, part in expected.items()}
        if isinstance(expected, dict)
        else actual
    )


def test_posted_turn_round_trips(product: AppHarness) -> None:
    agent, path = product.create_client("agent"), f"{build_agent_path('conv')}/turns"
    first, repeated = (agent.request("POST", path, json=POSTED_TURN) for _ in range(2))
    assert (first.status_code, repeated.status_code) == (201, 200)
    assert (
        select_expected_fields(first.json()["turn"], POSTED_TURN)
        == select_expected_fields(product.owner.get_turn("turn_9f2e1c"), POSTED_TURN)
        == POSTED_TURN
    )
    assert [
        (row["tool_call_count"], row["retrieval_count"]) for row in product.owner.get_rows()
    ] == [(1, 1)]
    assert (
        agent.request("POST", f"{build_agent_path('other')}/turns", json=POSTED_TURN).status_code
        == 201
    )


def test_posted_turn_keeps_steps_and_prices_tokens(local: AppHarness) -> None:
    steps = [
        {"id": "a", "kind": "agent", "name": "support", "latency_ms": 900},
        {
            "id": "b",
            "parent_id": "a",
            "kind": "model",
            "name": "plan",
            "model": "gpt-4o",
            "tokens_used": 1100,
            "latency_ms": 500,
        },
        {"id": "c", "parent_id": "a", "kind": "tool", "name": "refund", "latency_ms": 300},
    ]
    body = {
        "status": "failed",
        "error": "declined",
        "model": "gpt-4o",
        "input_tokens": 1000,
        "output_tokens": 100,
        "steps": steps,
    }
    body["tool_calls"] = [{"tool": "refund", "step_id": "c", "error": "declined"}]
    turn = local.owner.call("POST", f"{build_agent_path('conv')}/turns", body)["turn"]
    assert [(step["name"], step["status"], step["tokens_used"]) for step in turn["steps"]][1:] == [
        ("plan", "ok", 1100),
        ("refund", "error", None),
    ]
    assert (
        turn["status"],
        turn["error"],
        turn["tokens_used"],
        turn["cost_cents"],
        turn["latency_ms"],
    ) == ("failed", "declined", 1100, 0.35, 900)


def test_trace_id_can_identify_turns_in_two_conversations(local: AppHarness) -> None:
    for name in ("one", "two"):
        local.owner.call(
            "POST", f"{build_agent_path(name)}/turns", {"id": "ab" * 16, "user_message": name}
        )
    assert [local.owner.get_turn("ab" * 16, name)["user_message"] for name in ("one", "two")] == [
        "one",
        "two",
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"tokens_used": -1},
        {"latency_ms": 5},
        {"created_at": "yesterday"},
        {"status": "fine"},
        {"id": "é" * 200},
    ],
)
def test_invalid_posted_field_is_named_in_error(local: AppHarness, change: Any) -> None:
    response = local.owner.request(
        "POST", f"{build_agent_path('conv')}/turns", json=POSTED_TURN | change
    )
    assert (response.status_code, response.json()["detail"].partition(":")[0]) == (422, *change)


def test_reported_totals_override_computed_totals(local: AppHarness) -> None:
    local.owner.call(
        "POST", f"{build_agent_path('conv')}/approvals", {"turn_id": "t", "tool": "wire"}
    )
    reported = {"latency_ms": 500, "prep_latency_ms": 100, "model": "gpt-4o"}
    steps = [{"kind": "model", "model": "grader"}]
    local.owner.call(
        "POST", TURNS_PATH, {"id": "t", "steps": steps, "tool_calls": None, **reported}
    )
    assert select_expected_fields(local.owner.get_rows(), [reported]) == [reported]


@pytest.mark.parametrize("status", ["running", "awaiting_approval", "incomplete"])
def test_finished_turn_replaces_unfinished_turn_once(product: AppHarness, status: str) -> None:
    agent, call = product.create_client("agent"), {"tool": "refund"}
    agent.call("POST", TURNS_PATH, {"id": "t", "status": status, "tool_calls": [call]})
    assert [row["status"] for row in product.owner.get_rows()] == [status]
    for answer in ("Refunded.", "Too late to say otherwise."):
        body = {"id": "t", "assistant_response": answer, "tool_calls": [call | {"output": "ok"}]}
        assert agent.request("POST", TURNS_PATH, json=body).status_code == 200
    expected = {
        "status": "succeeded",
        "assistant_response": "Refunded.",
        "tool_calls": [{"output": "ok"}],
    }
    assert select_expected_fields(product.owner.get_turn("t"), expected) == expected
    assert product.owner.get_conversation()["turn_count"] == 1


@pytest.mark.parametrize("indexed", [False, True])
def test_turns_with_equal_timestamps_keep_order(local: AppHarness, indexed: bool) -> None:
    timestamp = {"created_at": "2026-09-08T14:22:41Z"}
    for n in (5, 2, 0, 4, 1, 3) if indexed else range(6):
        local.owner.call(
            "POST", TURNS_PATH, {"id": f"t{n}", "turn_index": n if indexed else None, **timestamp}
        )
    expected = [{"id": f"t{n}", **timestamp} for n in range(6)]
    assert select_expected_fields(local.owner.get_rows(), expected) == expected


def test_all_zero_trace_id_is_treated_as_plain_id(local: AppHarness) -> None:
    local.owner.call("POST", TURNS_PATH, {"id": "0" * 32, "user_message": "untraced"})
    assert local.owner.get_turn("0" * 32)["user_message"] == "untraced"
    assert len(local.owner.get(f"{build_conversation_path('conv')}/transcript")["messages"]) == 1


def test_total_only_token_count_is_reported_as_unpriced(local: AppHarness) -> None:
    price = {"input_usd_per_mtok": 1, "output_usd_per_mtok": 2}
    local.owner.call("PATCH", "/agents/support/settings", {"models": {"house-7b": price}})
    turn = local.owner.call("POST", TURNS_PATH, {"model": "house-7b", "tokens_used": 50})["turn"]
    assert (turn["cost_cents"], turn["unpriced_models"]) == (None, ["house-7b"])
