"""Captures from more instrumentations, and small cases, against their expected results."""

import json
from pathlib import Path
from typing import Any

import pytest

from tests.support.client import PROTOBUF_HEADERS, ApiClient
from tests.support.process import run_turnlog
from tests.support.product import AppHarness

_CAPTURES_DIRECTORY = Path(__file__).parents[1] / "captures"
_ALL_CASES = {
    path: json.loads(path.read_text()) for path in sorted(_CAPTURES_DIRECTORY.glob("cases/*.json"))
}
_ARRIVAL_ORDERS = ("as sent", "reversed", "twice")

Request = tuple[str, bytes, dict[str, str]]


def _to_params(paths: Any) -> list[Any]:
    return [pytest.param(path, id=path.name.removesuffix(".json")) for path in paths]


SENDERS = _to_params(
    sorted(path.parent for path in _CAPTURES_DIRECTORY.glob("senders/*/expected.json"))
)
CASES = _to_params(path for path, case in _ALL_CASES.items() if "import" not in case)
IMPORTS = _to_params(path for path, case in _ALL_CASES.items() if "import" in case)


def _send_requests(client: ApiClient, requests: list[Request], order: str) -> None:
    ordered = {"as sent": requests, "reversed": requests[::-1], "twice": requests * 2}[order]
    for path, body, headers in ordered:
        response = client.request("POST", path, content=body, headers=headers)
        assert response.status_code == 200, response.text


def _get_turns(client: ApiClient, conversation_id: str) -> list[Any]:
    turns = []
    for row in client.get_rows(conversation_id):
        turns.append(turn := client.get_turn(row["id"], conversation_id))
        assert {name: turn[name] for name in row} | {
            "assistant_response": None,
            "user_message": row["user_message"],
        } == row
        assert row["answer_preview"] == ((turn["assistant_response"] or "")[:200] or None)
    return turns


def _check_calls(turn: Any, expected_turn: Any) -> None:
    absent = expected_turn["not_on_the_wire"]
    if "tool_calls" in absent:
        return
    assert turn["tool_call_count"] == len(expected_turn["tool_calls"])
    for call, expected in zip(turn["tool_calls"], expected_turn["tool_calls"], strict=True):
        for field in ("tool", "input", "output"):
            if f"tool_calls.{field}" not in absent:
                assert call[field] == expected.get(field), field
        if "tool_calls.error" not in absent:
            assert expected["error"] in call["error"] if "error" in expected else not call["error"]


def _check_turn(turn: Any, expected_turn: Any) -> None:
    absent = expected_turn["not_on_the_wire"]
    texts = ("user_message", "assistant_response", "status", "error", "user_id")
    for field in (*texts, "input_tokens", "output_tokens", "cached_input_tokens"):
        if field not in absent:
            assert turn[field] == expected_turn[field], field
    if "model" not in absent:
        assert turn["model"] == expected_turn["model"]
    else:
        assert turn["model"] == expected_turn["response_model"]
    if "latency_ms" in expected_turn:
        assert turn["latency_ms"] == pytest.approx(expected_turn["latency_ms"], rel=0.1, abs=50)
    if "cached_input_tokens" not in absent:
        assert turn["cost_cents"] == pytest.approx(expected_turn["list_cost_cents"], rel=0.02)
    assert [hit["documentName"] for hit in turn["retrievals"]] == [
        hit["documentName"] for hit in expected_turn["retrievals"]
    ]
    _check_calls(turn, expected_turn)


def _check_lone_calls(turns: list[Any], expected_turn: Any) -> None:
    """Check that the totals of `turns` match `expected_turn`.

    No span links the model calls, so each call is stored as a separate turn.
    """
    assert {turn["user_message"] for turn in turns} == {expected_turn["user_message"]}
    assert turns[-1]["assistant_response"] == expected_turn["assistant_response"]
    for field in ("input_tokens", "output_tokens", "cached_input_tokens"):
        assert sum(turn[field] for turn in turns) == expected_turn[field]
    cost = sum(turn["cost_cents"] for turn in turns)
    assert cost == pytest.approx(expected_turn["list_cost_cents"], rel=0.02)
    assert [(call["tool"], call["input"]) for turn in turns for call in turn["tool_calls"]] == [
        (call["tool"], call["input"]) for call in expected_turn["tool_calls"]
    ]


@pytest.mark.parametrize("order", _ARRIVAL_ORDERS)
@pytest.mark.parametrize("capture", SENDERS)
def test_capture_matches_expected_result(product: AppHarness, capture: Path, order: str) -> None:
    expected = json.loads((capture / "expected.json").read_text())
    client = product.owner
    requests = [
        (
            "/v1/logs" if ".logs" in path.suffixes else "/v1/traces",
            path.read_bytes(),
            PROTOBUF_HEADERS,
        )
        for path in sorted(capture.glob("0*"))
    ]
    _send_requests(client, requests, order)

    listed = client.get_all_pages(
        f"/agents/{expected['service_name']}/conversations", "conversations"
    )
    turns = [turn for conversation in listed for turn in _get_turns(client, conversation["id"])]
    turns.sort(key=lambda turn: turn["created_at"])
    if "conversation_id" not in expected["turns"][0]["not_on_the_wire"]:
        assert [conversation["id"] for conversation in listed] == [expected["conversation_id"]]
    counts = [len(expected_turn.get("trace_ids", "1")) for expected_turn in expected["turns"]]
    assert len(turns) == sum(counts)
    for expected_turn, count in zip(expected["turns"], counts, strict=True):
        conversation_turns, turns = turns[:count], turns[count:]
        if count > 1:
            _check_lone_calls(conversation_turns, expected_turn)
        else:
            _check_turn(conversation_turns[0], {"user_id": expected["user_id"]} | expected_turn)


_LIST_FIELDS = {
    "tool_names": ("tool_calls", "tool"),
    "tool_inputs": ("tool_calls", "input"),
    "tool_outputs": ("tool_calls", "output"),
    "hit_documents": ("retrievals", "documentName"),
    "hit_scores": ("retrievals", "score"),
    "hit_texts": ("retrievals", "contentPreview"),
}


def _check_case(client: ApiClient, case: Any) -> None:
    turns = _get_turns(client, case["conversation"])
    assert len(turns) == case["expect"]["turn_count"]
    for turn, expected_turn in zip(turns, case["expect"]["turns"], strict=True):
        turn |= {
            name: [item[key] for item in turn[list_field]]
            for name, (list_field, key) in _LIST_FIELDS.items()
        }
        for field, value in expected_turn.items():
            if field.endswith("_starts_with"):
                assert turn[field.removesuffix("_starts_with")].startswith(value), field
            elif field.endswith("_not"):
                assert turn[field.removesuffix("_not")] != value, field
            else:
                is_number = type(value) is float or field == "hit_scores"
                assert turn[field] == (pytest.approx(value, rel=1e-3) if is_number else value)


@pytest.mark.parametrize("order", _ARRIVAL_ORDERS)
@pytest.mark.parametrize("path", CASES)
def test_case_matches_expected_result(product: AppHarness, path: Path, order: str) -> None:
    case = _ALL_CASES[path]
    client = product.owner
    requests = [
        (route, json.dumps(body).encode(), {"Content-Type": "application/json"})
        for route, member in (("/v1/traces", "requests"), ("/v1/logs", "logs"))
        for body in case.get(member, ())
    ]
    _send_requests(client, requests, order)
    _check_case(client, case)


@pytest.mark.parametrize("path", IMPORTS)
def test_file_import_is_correct_and_idempotent(
    server: AppHarness, path: Path, tmp_path: Path
) -> None:
    case, file = _ALL_CASES[path], tmp_path / "download.json"
    file.write_text(json.dumps(case["import"]))
    result = run_turnlog("import", file, file, client=server.owner)
    assert result.returncode == 0, result.stderr
    _check_case(server.owner, case)
