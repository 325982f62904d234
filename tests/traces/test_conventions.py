"""Span formats that the captures do not cover."""

from typing import Any

import pytest

from tests.support.product import AppHarness
from tests.support.spans import (
    TraceBuilder,
    build_key_values,
    build_message,
    build_simple_turn,
    encode_request,
)

QUESTION, ANSWER = "Wo ist meine Bestellung?", "Unterwegs."
ARGUMENTS, RESULT = {"order": 7}, {"state": "sent"}

# One exchange per provider format: history and question, tool call, result, answer.
SHAPES = {
    "openai": (
        [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "Hello"},
            {"role": "user", "content": QUESTION},
        ],
        {
            "role": "assistant",
            "content": "One moment.",
            "tool_calls": [
                {"id": "c1", "function": {"name": "track", "arguments": '{"order": 7}'}}
            ],
        },
        {"role": "tool", "tool_call_id": "c1", "content": '{"state": "sent"}'},
        {"role": "assistant", "content": ANSWER},
    ),
    "openai responses": (
        [
            {
                "type": "message",
                "role": "user",
                "content": [{"type": "input_text", "text": QUESTION}, {"type": "input_image"}],
            }
        ],
        {"type": "function_call", "call_id": "c1", "name": "track", "arguments": '{"order": 7}'},
        {"type": "function_call_output", "call_id": "c1", "output": '{"state": "sent"}'},
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": ANSWER}],
        },
    ),
    "anthropic": (
        [{"role": "user", "content": [{"type": "text", "text": QUESTION}]}],
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c1", "name": "track", "input": ARGUMENTS}],
        },
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "c1",
                    "content": [{"type": "text", "text": '{"state": "sent"}'}],
                }
            ],
        },
        {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": ANSWER}],
        },
    ),
    "bedrock": (
        [{"role": "user", "content": [{"text": QUESTION}]}],
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "c1", "name": "track", "input": ARGUMENTS}}],
        },
        {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": "c1", "content": [{"json": RESULT}]}}],
        },
        {"role": "assistant", "content": [{"text": ANSWER}]},
    ),
    "gemini, without call ids": (
        [{"role": "user", "parts": [{"text": QUESTION}]}],
        {"role": "model", "parts": [{"functionCall": {"name": "track", "args": ARGUMENTS}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "track", "response": RESULT}}]},
        {"role": "model", "parts": [{"text": ANSWER}]},
    ),
}


def assert_exchange(product: AppHarness, trace: TraceBuilder) -> None:
    trace.add_span("POST /chat", 0, 900, {"session.id": "conv"}, parent=b"", span_id=trace.root_id)
    product.owner.send_spans(trace.spans)
    turn = product.owner.get_turn(trace.id)
    assert (turn["user_message"], turn["assistant_response"]) == (QUESTION, ANSWER)
    assert [(c["tool"], c["input"], c["output"], c["status"]) for c in turn["tool_calls"]] == [
        ("track", ARGUMENTS, RESULT, "ok")
    ]


@pytest.mark.parametrize("shape", SHAPES)
def test_each_providers_messages_are_read(local: AppHarness, shape: str) -> None:
    history, call, result, answer = SHAPES[shape]
    trace = TraceBuilder()
    trace.add_model_call(
        10, 300, attributes={"gen_ai.input.messages": history, "gen_ai.output.messages": [call]}
    )
    trace.add_model_call(
        400,
        800,
        attributes={
            "gen_ai.input.messages": [*history, call, result],
            "gen_ai.output.messages": [answer],
        },
    )
    assert_exchange(local, trace)


def test_openllmetrys_numbered_prompts_are_read(local: AppHarness) -> None:
    history = {
        f"gen_ai.prompt.{n}.{field}": value
        for n in range(11)
        for field, value in (("role", "user"), ("content", QUESTION if n == 10 else "earlier"))
    }
    call = {
        f"gen_ai.completion.0.tool_calls.0.{field}": value
        for field, value in {"id": "c1", "name": "track", "arguments": ARGUMENTS}.items()
    }
    result = {
        "gen_ai.prompt.11.role": "tool",
        "gen_ai.prompt.11.tool_call_id": "c1",
        "gen_ai.prompt.11.content": RESULT,
    }
    trace, kind = (
        TraceBuilder(),
        {"llm.request.type": "chat", "gen_ai.completion.0.role": "assistant"},
    )
    trace.add_span("openai.chat", 10, 300, kind | history | call)
    trace.add_span(
        "openai.chat", 400, 800, kind | history | result | {"gen_ai.completion.0.content": ANSWER}
    )
    assert_exchange(local, trace)


def test_messages_in_span_events_are_read(local: AppHarness) -> None:
    history, call, result, answer = SHAPES["openai"]
    trace = TraceBuilder()
    for start, inputs, output in ((10, history, call), (400, [*history, call, result], answer)):
        span = trace.add_model_call(start, start + 200)
        for message in inputs:
            span.events.add(
                name=f"gen_ai.{message['role']}.message",
                attributes=build_key_values({"gen_ai.event.content": message}),
            )
        span.events.add(
            name="gen_ai.choice",
            attributes=build_key_values({"gen_ai.event.content": {"index": 0, "message": output}}),
        )
    assert_exchange(local, trace)


@pytest.mark.parametrize(
    ("taken", "message"),
    [
        ({"question": QUESTION, "chat_history": []}, QUESTION),
        ({"messages": [["user", QUESTION]]}, QUESTION),
        ({"args": [], "kwargs": {"session": "s", "message": QUESTION}}, QUESTION),
        ({"args": ["session-1", QUESTION], "kwargs": {}}, "from the prompt"),
        ({"state": {"step": 1}}, "from the prompt"),
        ({"data": {"find": {"query": QUESTION}, "ask": {"question": QUESTION}}}, QUESTION),
        ({"data": {"user": "u1"}}, "from the prompt"),
        ("[urgent] where is it?", "[urgent] where is it?"),
        ('{"a": 1} is this JSON?', '{"a": 1} is this JSON?'),
        ("KeyError(code=3) means what?", "KeyError(code=3) means what?"),
        ("State(step=1, notes=[", "from the prompt"),
    ],
)
def test_user_message_is_extracted_from_envelope(
    local: AppHarness, taken: Any, message: str
) -> None:
    trace = TraceBuilder()
    trace.add_model_call(
        attributes={"gen_ai.input.messages": [{"role": "user", "content": "from the prompt"}]}
    )
    span_attributes = {
        "openinference.span.kind": "CHAIN",
        "session.id": "conv",
        "input.value": taken,
        "output.value": {"answer": ANSWER},
    }
    trace.add_span("graph", 0, 900, span_attributes, parent=b"", span_id=trace.root_id)
    local.owner.send_spans(trace.spans)
    turn = local.owner.get_turn(trace.id)
    assert (turn["user_message"], turn["assistant_response"]) == (message, ANSWER)


@pytest.mark.parametrize(("key", "answer"), [("reply_text", ANSWER), ("draft", None)])
def test_agents_state_is_never_its_answer(local: AppHarness, key: str, answer: str | None) -> None:
    trace, state = TraceBuilder(), {key: ANSWER, "chunks": ["internal"], "model": "gpt-4o"}
    trace.add_agent(answer=None, attributes={"output.value": state})
    local.owner.send_spans(trace.spans)
    assert local.owner.get_turn(trace.id)["assistant_response"] == answer


def ingest_turn(product: AppHarness, trace: TraceBuilder) -> Any:
    product.owner.send_spans(trace.spans)
    return product.owner.get_turn(trace.id)


def test_adk_output_tokens_include_reasoning(local: AppHarness) -> None:
    trace = TraceBuilder()
    span_attributes = {"gcp.vertex.agent.event_id": "e", "gen_ai.usage.reasoning.output_tokens": 4}
    trace.add_model_call(tokens=(100, 10), name="gemini-2.5-flash", attributes=span_attributes)
    trace.add_agent()
    local.owner.send_spans(encode_request(trace.spans, scope="gcp.vertex.agent"))
    assert local.owner.get_turn(trace.id)["tokens_used"] == 110


def test_adk_tool_confirmation_pauses_turn(local: AppHarness) -> None:
    trace = TraceBuilder()
    confirmation_result = {
        "error": "This tool call requires confirmation, please approve or reject."
    }
    trace.add_tool_call(result=confirmation_result, attributes={"gcp.vertex.agent.event_id": "e"})
    trace.add_agent(answer=None)
    turn = ingest_turn(local, trace)
    assert (turn["status"], turn["tool_calls"][0]["output"]) == ("awaiting_approval", None)


@pytest.mark.parametrize(
    ("parts", "reason", "status"),
    [
        (["text"], "interrupt", "awaiting_approval"),
        (["tool_approval_request"], "tool_call", "awaiting_approval"),
        (["function_approval_request"], None, "awaiting_approval"),
        (["tool_approval_request", "tool_approval_response", "text"], "stop", "succeeded"),
    ],
)
def test_agent_output_can_signal_pause(
    local: AppHarness, parts: list[str], reason: str | None, status: str
) -> None:
    trace = TraceBuilder()
    blocks = [{"type": part, "content": ANSWER} for part in parts]
    output = [{"role": "assistant", "parts": blocks, "finish_reason": reason}]
    trace.add_agent(attributes={"gen_ai.output.messages": output})
    assert ingest_turn(local, trace)["status"] == status
    ingest_turn(local, build_simple_turn(minute=1))
    answer = local.owner.get_turn(trace.id)["assistant_response"]
    assert answer == (ANSWER if status == "succeeded" else None)


def test_interrupt_in_span_event_pauses_turn(local: AppHarness) -> None:
    trace, choice = (
        TraceBuilder(),
        {"message": "[{'reason': 'internal'}]", "finish_reason": "interrupt"},
    )
    trace.add_agent(answer=None).events.add(
        name="gen_ai.choice", attributes=build_key_values(choice)
    )
    assert ingest_turn(local, trace)["status"] == "awaiting_approval"


def test_run_that_ends_on_tool_call_has_not_recovered(local: AppHarness) -> None:
    trace = TraceBuilder()
    output = [{"role": "assistant", "parts": [{"type": "tool_call"}], "finish_reason": "tool_call"}]
    trace.add_model_call(error="overloaded")
    trace.add_agent(attributes={"gen_ai.output.messages": output})
    assert ingest_turn(local, trace)["status"] == "failed"


@pytest.mark.parametrize(
    ("prompt", "written", "message", "answer"),
    [
        (QUESTION, f"Thought: internal\nAnswer: {ANSWER}", QUESTION, ANSWER),
        (QUESTION, f"Thought: internal\nFinal Answer: {ANSWER}", QUESTION, ANSWER),
        (QUESTION, "Thought: internal\nAction: track", QUESTION, None),
        ("\nCurrent Task: internal", ANSWER, None, ANSWER),
        ("<current_conversation>\n<system>internal", ANSWER, None, ANSWER),
        ("[[ ## context ## ]]\ninternal", "[[ ## reasoning ## ]]\ninternal", None, None),
    ],
)
def test_framework_template_is_not_a_message(
    local: AppHarness, prompt: str, written: str, message: str | None, answer: str | None
) -> None:
    trace = TraceBuilder()
    trace.add_model_call(
        attributes={
            "gen_ai.input.messages": [
                build_message("user", "earlier"),
                build_message("user", prompt),
            ],
            "gen_ai.output.messages": [build_message("assistant", written)],
        }
    )
    trace.add_agent("", None)
    turn = ingest_turn(local, trace)
    assert (turn["user_message"], turn["assistant_response"]) == (message, answer)


@pytest.mark.parametrize("output", ["<generator object>", "Response(\n    text='internal'\n)"])
def test_repr_is_never_answer(local: AppHarness, output: str) -> None:
    trace = TraceBuilder()
    trace.add_agent(answer=None, attributes={"output.value": output})
    assert ingest_turn(local, trace)["assistant_response"] is None


def test_model_span_without_call_data_is_not_a_turn(local: AppHarness) -> None:
    trace, stray = build_simple_turn(), TraceBuilder(minute=1)
    span_attributes = {
        "openinference.span.kind": "LLM",
        "session.id": "conv",
        "input.value": {"memory": "…"},
    }
    stray.add_span("write_response_to_history", 0, 9, span_attributes, parent=b"")
    local.owner.send_spans([*trace.spans, *stray.spans])
    assert [row["id"] for row in local.owner.get_rows("conv")] == [trace.id]


def test_openllmetry_langchain_envelopes_are_unwrapped(local: AppHarness) -> None:
    trace = TraceBuilder()
    inputs = {"input_str": "…", "inputs": ARGUMENTS, "kwargs": {"color": "green"}}
    outputs = {"output": {"kwargs": {"content": RESULT, "tool_call_id": "c1"}}, "kwargs": {}}

    def build_entity_attributes(kind: str, **payloads: Any) -> dict[str, Any]:
        fields = {f"traceloop.entity.{name}": value for name, value in payloads.items()}
        return {"traceloop.span.kind": kind, "traceloop.entity.name": "track", **fields}

    trace.add_tool_call(
        arguments=inputs,
        result=outputs,
        attributes=build_entity_attributes("tool", input=inputs, output=outputs),
    )
    result = build_entity_attributes(
        "task", output={"documents": [{"page_content": "text"}], "count": 1}
    )
    trace.add_span("retriever", 10, 20, result | {"gen_ai.operation.name": "vector_db_retrieve"})
    trace.add_model_call(
        attributes={"gen_ai.input.messages": [build_message("user", "an earlier turn's")]}
    )
    command = {"graph": None, "update": None, "resume": "approve"}
    trace.add_agent("", attributes=build_entity_attributes("workflow", input={"inputs": command}))
    turn = ingest_turn(local, trace)
    assert [(c["input"], c["output"]) for c in turn["tool_calls"]] == [(ARGUMENTS, RESULT)]
    assert (turn["retrieval_count"], turn["user_message"]) == (1, None)


def test_smolagents_own_option_is_not_an_argument(local: AppHarness) -> None:
    trace, inputs = (
        TraceBuilder(),
        {"args": [], "sanitize_inputs_outputs": True, "kwargs": ARGUMENTS},
    )
    trace.add_tool_call(attributes={"input.value": inputs})
    trace.add_agent()
    assert ingest_turn(local, trace)["tool_calls"][0]["input"] == ARGUMENTS
