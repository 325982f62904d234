"""Text that was truncated, written as a repr, spoken, interrupted or sent as log records."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from tests.support.client import PROTOBUF_HEADERS
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_message
from turnlog.traces.conventions.messages import extract_raw_messages, find_last_user_text

QUESTION, ANSWER = "Where is it?", "In Tromsø."


def ingest_exchange(
    product: AppHarness, model: dict[str, Any], root: Mapping[str, Any] = {}, **end: Any
) -> Any:
    trace = TraceBuilder()
    trace.add_model_call(attributes=model, **end)
    root_attributes = {"gen_ai.conversation.id": "conv", **root}
    trace.add_span("turn", 0, 800, root_attributes, parent=b"", span_id=trace.root_id, **end)
    product.owner.send_spans(trace.spans)
    turn = product.owner.get_turn(trace.id)
    return turn["user_message"], turn["assistant_response"], turn["status"]


def test_truncated_messages_keep_remaining_text(local: AppHarness) -> None:
    sent = json.dumps([build_message("system", "Be brief."), build_message("user", QUESTION)])[:-8]
    answered = json.dumps([build_message("assistant", ANSWER)])[:-9]
    model = {"gen_ai.input.messages": sent, "gen_ai.output.messages": answered}
    assert ingest_exchange(local, model) == ("Where is …", "In Troms…", "succeeded")


def test_history_truncated_in_old_answer_gives_no_user_message(local: AppHarness) -> None:
    sent = json.dumps(
        [build_message("user", "An old question"), build_message("assistant", "An old answer")]
    )[:-8]
    assert ingest_exchange(local, {"gen_ai.input.messages": sent})[0] is None


def test_truncation_never_shows_system_prompt_as_user_message() -> None:
    messages = [{"content": "SECRET", "role": "system"}, {"role": "user", "content": QUESTION}]
    full_text = json.dumps(messages)
    for length in range(3, len(full_text)):
        text = find_last_user_text(reversed(extract_raw_messages(full_text[:length])))
        assert QUESTION.startswith((text or "").removesuffix("…"))


@pytest.mark.parametrize(
    ("taken", "given"),
    [
        (
            {"messages": [f"content={QUESTION!r} additional_kwargs={{}} response_metadata={{}}"]},
            f"content={ANSWER!r} additional_kwargs={{}} usage_metadata={{}}",
        ),
        (
            f"{{'messages': [SystemMessage(content=''), HumanMessage(content={QUESTION!r})]}}",
            {"messages": [f"AIMessage(content={ANSWER!r}, id=UUID('1'))"]},
        ),
        (
            f"[ChatMessage(role=<MessageRole.USER: 'user'>, "
            f"blocks=[TextBlock(text={QUESTION!r})])]",
            f"ChatMessage(role=<MessageRole.ASSISTANT: 'assistant'>, content={ANSWER!r})",
        ),
    ],
)
def test_reprs_of_messages_are_read(local: AppHarness, taken: Any, given: Any) -> None:
    root = {"input.value": taken, "output.value": given}
    assert ingest_exchange(local, {}, root)[:2] == (QUESTION, ANSWER)


def test_audio_answer_uses_its_transcript(local: AppHarness) -> None:
    message = {"role": "assistant", "content": None, "audio": {"data": "AA", "transcript": ANSWER}}
    model = {
        "output.value": {"choices": [{"message": message}]},
        "llm.output_messages.0.message.role": "assistant",
    }
    assert ingest_exchange(local, model)[1] == ANSWER


@pytest.mark.parametrize("raised", ["asyncio.exceptions.CancelledError", "AbortError"])
def test_stopped_stream_keeps_its_partial_answer(local: AppHarness, raised: str) -> None:
    model = {"gen_ai.output.messages": [build_message("assistant", "In Tro")]}
    assert ingest_exchange(local, model, error="", raised=raised)[1:] == ("In Tro", "succeeded")


def test_bedrock_botocore_capture_is_parsed(product: AppHarness) -> None:
    owner = product.owner
    for path in sorted((Path(__file__).parents[1] / "captures" / "bedrock-botocore").glob("0*")):
        route = "/v1/logs" if ".logs" in path.name else "/v1/traces"
        assert owner.request(
            "POST", route, content=path.read_bytes(), headers=PROTOBUF_HEADERS
        ).is_success
    turns = [owner.get_turn(row["id"], "bedrock") for row in owner.get_rows("bedrock")]

    assert [(t["user_message"], t["assistant_response"], t["tokens_used"]) for t in turns] == [
        ("Where is parcel P-7731?", "It reaches Tromsø on Friday.", 2200),
        ("Can I send a helmet back?", "Yes, if it is unworn.", 1100),
        ("Any helmets left?", "Four are left.", 2200),
        ("When do you open?", "We open at nine.", 15),
        ("Are you there?", None, None),
    ]
    assert [(c["input"], c["output"], c["error"]) for t in turns for c in t["tool_calls"]] == [
        ({"parcel": "P-7731"}, {"eta": "Friday"}, None),
        ({"city": "Tromsø"}, None, "No forecast."),
        ({"item": "helmet"}, {"left": 4}, None),
    ]
    assert turns[0]["cost_cents"] == pytest.approx(0.33)
    assert [message["role"] for message in turns[0]["steps"][-1]["input"]].count("tool") == 2
    assert "Too many requests" in turns[-1]["error"]
