"""Reasoning models, and responses that deviate from the requested format."""

import json
from typing import Any

from tests.services.explain.test_explain import (
    VALID_COMPLETION,
    build_completion,
    configure_model,
    explain_turn,
    get_explanation_path,
)
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply
from tests.support.spans import build_simple_turn


def explain_with_replies(product: AppHarness, receiver: MockReceiver, *replies: MockReply) -> Any:
    trace = build_simple_turn()
    product.owner.send_spans(trace.spans)
    configure_model(product, receiver, *replies)
    return explain_turn(product, trace.id)


def test_token_limit_is_lowered_when_model_rejects_it(
    local: AppHarness, receiver: MockReceiver
) -> None:
    rejection = MockReply(400, b"max_tokens is too large: 16000. This model supports at most 4096.")
    assert explain_with_replies(local, receiver, rejection, VALID_COMPLETION)["source"] == "model"
    assert [call.json().get("max_tokens") for call in receiver.calls] == [16_000, None]


def test_token_exhaustion_error_names_setting(local: AppHarness, receiver: MockReceiver) -> None:
    result = explain_with_replies(local, receiver, build_completion("", "length"))
    assert "TURNLOG_LLM_ANSWER_TOKENS" in result["error"]


def test_lists_and_objects_become_text(local: AppHarness, receiver: MockReceiver) -> None:
    answer = {
        "summary": ["It asked.", "It failed."],
        "diagnosis": {"root_cause": "A bad id", "evidence": None},
        "suggested_fix": [{"step": "Check the id"}, "Retry"],
    }
    result = explain_with_replies(local, receiver, build_completion(json.dumps(answer)))
    assert [result[key] for key in answer] == [
        "It asked.\nIt failed.",
        "root cause: A bad id",
        "step: Check the id\nRetry",
    ]


def test_reasoning_before_answer_is_skipped(local: AppHarness, receiver: MockReceiver) -> None:
    text = '<think>Try {"summary": "Draft"}</think> For {"id": 1}: {"summary": "Final"}'
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": text}]
    reply = MockReply(body=json.dumps({"choices": [{"message": {"content": parts}}]}).encode())
    assert explain_with_replies(local, receiver, reply)["summary"] == "Final"


def test_optional_get_of_missing_explanation_succeeds(product: AppHarness) -> None:
    trace = build_simple_turn()
    product.owner.send_spans(trace.spans)
    path = f"{get_explanation_path(trace.id)}?optional=true"
    assert product.owner.request("GET", path).status_code == 204
    explain_turn(product, trace.id)
    assert product.owner.request("GET", path).json()["explanation"]["status"] == "ready"


def test_long_reasoning_fits_token_limit(local: AppHarness, receiver: MockReceiver) -> None:
    local.owner.send_spans((trace := build_simple_turn()).spans)
    configure_model(local, receiver, VALID_COMPLETION)
    receiver.reply = lambda call: (
        VALID_COMPLETION if call.json()["max_tokens"] > 4000 else build_completion("", "length")
    )
    assert explain_turn(local, trace.id)["source"] == "model"
