"""A transcript shows only messages: no reasoning, prompt template or retrieved text."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from tests.support.client import build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_message

QUESTION, ANSWER = "Where is order 7?", "It ships today."
CHUNK = "PRIVATE: staff may waive the fee for customers who threaten to leave."
ADK_CAPTURES = Path(__file__).parents[1] / "captures" / "google-adk-thoughts"


def get_visible_exchange(
    product: AppHarness, conversation: str = "conv"
) -> tuple[str | None, str | None]:
    """Return the member's transcript, after asserting that export and preview match it."""
    member, path = product.create_client("member"), build_conversation_path(conversation)
    texts = {m["role"]: m["text"] for m in member.get(f"{path}/transcript")["messages"]}
    export = product.owner.request("GET", f"{path}/export")
    assert export.is_success
    assert "PRIVATE" not in export.text
    question = texts.get("user")
    assert member.get_conversation(conversation)["preview"] == (question and question[:200])
    return question, texts.get("assistant")


@pytest.mark.parametrize("mode", ["span", "reasoning", "legacy", "legacy-span", "openinference"])
def test_adk_thoughts_are_not_answer(local: AppHarness, mode: str) -> None:
    local.owner.send_spans((ADK_CAPTURES / f"{mode}.pb").read_bytes())
    for script in ("tool", "stream", "react"):
        assert get_visible_exchange(local, script) == (QUESTION, ANSWER), script
    assert get_visible_exchange(local, "only") == (QUESTION, None)
    assert get_visible_exchange(local, "plain") == (QUESTION, "It ships\ntoday.")
    (row,) = local.owner.get_rows("stream")
    turn = local.owner.get_turn(row["id"], "stream")
    assert turn["assistant_response"] == ANSWER
    assert any("PRIVATE" in str(step["output"]) for step in turn["steps"])


LONG_TEXT = "The parcel left the warehouse this morning. " * 10


@pytest.mark.parametrize(
    ("model", "tokens", "texts", "answer"),
    [
        ("claude-sonnet-4", (20, None), ["PRIVATE", ANSWER], ANSWER),
        ("gemini-2.5-flash", (20, 12), ["PRIVATE.", "It ships", " today."], "It ships\n today."),
        ("gemini-2.5-flash", (150, 40), [LONG_TEXT, ANSWER], f"{LONG_TEXT}\n{ANSWER}"),
        ("gemini-2.5-flash", (150, 40), ["PRIVATE " * 20, LONG_TEXT], LONG_TEXT),
        ("gemini-2.5-flash", (150, 40), ["PRIVATE", ANSWER], ANSWER),
        ("gemini-2.5-flash", (12, 12), ["PRIVATE"], None),
    ],
)
def test_adk_unmarked_thought_parts_are_detected(
    local: AppHarness,
    model: str,
    tokens: tuple[int, int | None],
    texts: list[str],
    answer: str | None,
) -> None:
    trace, parts = TraceBuilder(), [{"type": "text", "content": text} for text in texts]
    span_attributes = {
        "gcp.vertex.agent.event_id": "e",
        "gen_ai.usage.reasoning.output_tokens": tokens[1],
        "gen_ai.output.messages": [{"role": "assistant", "parts": parts}],
    }
    trace.add_model_call(tokens=(50, tokens[0]), name=model, attributes=span_attributes)
    trace.add_agent(QUESTION, None)
    local.owner.send_spans(trace.spans)
    assert get_visible_exchange(local) == (QUESTION, answer)


@pytest.mark.parametrize("place", ["gen_ai.output.messages", "output.value", "turnlog.output"])
def test_thoughts_in_answer_text_are_omitted(local: AppHarness, place: str) -> None:
    blocks = [{"thinking": "PRIVATE", "type": "thinking"}, {"text": ANSWER, "type": "text"}]
    cases = {
        f"<think>\nPRIVATE\n</think>\n\n{ANSWER}": ANSWER,
        f"PRIVATE\n</think>\n\n{ANSWER}": ANSWER,
        f"<think>a <reflection>b</reflection> PRIVATE</think><answer>{ANSWER}</answer>": ANSWER,
        "It ships <think>PRIVATE ` </think>today.": ANSWER,
        f"[THINK]PRIVATE[/THINK]{ANSWER}": ANSWER,
        f"<|channel|>analysis<|message|>PRIVATE<|end|><|channel|>final<|message|>{ANSWER}": ANSWER,
        "<think>PRIVATE, and cut short": None,
        str(blocks): ANSWER,
        f'{{"reasoning": "PRIVATE", "answer": "{ANSWER}"}}': ANSWER,
        **{text: text for text in ("Write `<think>a</think>`.", "The <think> tag opens it.")},
    }
    for number, (model_output, answer) in enumerate(cases.items()):
        trace = TraceBuilder(f"conv{number}")
        value = (
            [build_message("assistant", model_output)]
            if place.startswith("gen_ai")
            else model_output
        )
        trace.add_agent(QUESTION, None, attributes={place: value})
        local.owner.send_spans(trace.spans)
        assert get_visible_exchange(local, f"conv{number}") == (QUESTION, answer), model_output


def recover_user_message(
    product: AppHarness,
    prompt: str | list[str],
    before: Callable[[TraceBuilder], Any] | None = None,
) -> str | None:
    """Return the user message of a turn with only a model call under an application span."""
    trace = TraceBuilder()
    if before:
        before(trace)
    inputs = [
        build_message("user", text) for text in ([prompt] if isinstance(prompt, str) else prompt)
    ]
    span_attributes = {
        "gen_ai.input.messages": inputs,
        "gen_ai.output.messages": [build_message("assistant", ANSWER)],
    }
    trace.add_model_call(200, 400, attributes=span_attributes)
    trace.add_span("POST /chat", 0, 900, {"session.id": "conv"}, parent=b"", span_id=trace.root_id)
    product.owner.send_spans(trace.spans)
    question, answer = get_visible_exchange(product)
    assert answer == ANSWER
    return question


def build_search_step(query: str | None, text: str | None = CHUNK) -> Callable[[TraceBuilder], Any]:
    span_attributes = {
        "gen_ai.operation.name": "retrieval",
        "gen_ai.retrieval.query.text": query,
        "gen_ai.retrieval.documents": [{"id": "doc", "content": text}],
    }
    return lambda trace: trace.add_span("search", 10, 100, span_attributes)


def build_step(attributes: dict[str, Any], start: float = 10) -> Callable[[TraceBuilder], Any]:
    return lambda trace: trace.add_span("step", start, start + 50, attributes)


TEMPLATE = {"llm.prompt_template.template": "PRIVATE: be stingy. {question}"}
LATER_CALL = {
    "gen_ai.operation.name": "chat",
    "gen_ai.input.messages": [build_message("user", QUESTION)],
    "gen_ai.output.messages": [build_message("assistant", ANSWER)],
}


@pytest.mark.parametrize(
    ("prompt", "before"),
    [
        (f"{CHUNK}\n\n{QUESTION}", build_search_step(QUESTION)),
        (f"Reply to {QUESTION} with {CHUNK}", build_search_step(QUESTION)),
        (
            f"Context information is below.\n{CHUNK}\nQuery: {QUESTION}\nAnswer: ",
            build_search_step(QUESTION),
        ),
        (f"PRIVATE: be stingy.\n{QUESTION}", build_step({"app.question": QUESTION})),
        (f"PRIVATE: be stingy.\n{QUESTION}", build_step(LATER_CALL, 500)),
        (
            f"PRIVATE: be stingy. {QUESTION}",
            build_step(TEMPLATE | {"llm.prompt_template.variables": {"question": QUESTION}}),
        ),
        (f"Context: {CHUNK}\n\nQuestion: {QUESTION}\nAnswer:", None),
        (f"Question: {QUESTION}\nContext: {CHUNK}", None),
        (f"<documents>{CHUNK}</documents><question>{QUESTION}</question>", None),
        (f"PRIVATE: be stingy. Customer: {QUESTION}", None),
        ([QUESTION, f"Sources:\n{CHUNK}"], None),
    ],
)
def test_message_is_recovered_from_prompt(local: AppHarness, prompt: Any, before: Any) -> None:
    assert recover_user_message(local, prompt, before) == QUESTION


FAQ_TEXT = "Question: PRIVATE, may staff waive the fee?"


@pytest.mark.parametrize(
    ("prompt", "before"),
    [
        (f"{CHUNK} {QUESTION}", build_search_step(None)),
        (f"{CHUNK[:50]}…\n{QUESTION}", build_search_step("a rewritten query")),
        (f"{CHUNK}\n{QUESTION}", build_search_step(None, None)),
        (f"{QUESTION}\n{FAQ_TEXT}", build_search_step(None, FAQ_TEXT)),
        (f"{QUESTION} {CHUNK}", lambda trace: trace.add_tool_call("notes", 10, 50, result=CHUNK)),
        (f"PRIVATE: be stingy. {QUESTION}", build_step(TEMPLATE)),
        (f"Use the following context to answer. {CHUNK} {QUESTION}", None),
        (f"Context:\n{CHUNK}\n\n{QUESTION}", None),
        (f"Be brief.\nQuestion: {QUESTION}\nPRIVATE: be stingy.", None),
    ],
)
def test_prompt_with_unrecoverable_message_is_hidden(
    local: AppHarness, prompt: str, before: Any
) -> None:
    assert recover_user_message(local, prompt, before) is None
    assert "PRIVATE" in local.owner.get_rows()[0]["user_message"]


@pytest.mark.parametrize(
    ("message", "before"),
    [
        (QUESTION, None),
        ("Hello,\n\nmy order: 7\nContext: it is a gift.\n\nThanks,\nAda", None),
        ("Question: can I return it?", None),
        ("I cannot sign in.\nUser: ada77", None),
        ("It came broken.\nCustomer: Ada Byron\nOrder: 7", None),
        ("You are a useless bot.\nGet me a person.", None),
        ("Hello.\nI would like a refund today.", build_search_step("refund")),
        (
            "Does 'returns are free for 14 days' hold?",
            build_search_step(None, "Gifts can be exchanged."),
        ),
        (quote := "Returns are free for 14 days. Really?", build_search_step(quote, quote[:29])),
    ],
)
def test_plain_message_is_unchanged(local: AppHarness, message: str, before: Any) -> None:
    assert recover_user_message(local, message, before) == message


def test_templated_agent_input_is_not_user_message(product: AppHarness) -> None:
    trace, prompt = TraceBuilder(), f"{CHUNK}\n\n{QUESTION}"
    build_search_step(QUESTION)(trace)
    agent = trace.add_agent(prompt, ANSWER, start=150, parent=trace.root_id)
    trace.add_model_call(
        200,
        400,
        attributes={"gen_ai.input.messages": [build_message("user", prompt)]},
        parent=agent,
    )
    trace.add_span("POST /chat", 0, 900, parent=b"", span_id=trace.root_id)
    product.owner.send_spans(trace.spans)
    assert get_visible_exchange(product) == (QUESTION, ANSWER)


def test_explicit_user_message_attribute_is_trusted(local: AppHarness) -> None:
    trace, message = TraceBuilder(), "Sources:\nmy own notes\n\nQuestion: are they right?"
    trace.add_agent(attributes={"turnlog.input": message})
    local.owner.send_spans(trace.spans)
    assert get_visible_exchange(local)[0] == message
