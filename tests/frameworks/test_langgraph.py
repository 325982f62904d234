from collections.abc import Iterator
from typing import Any, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from openinference.instrumentation.langchain import LangChainInstrumentor
from pydantic import BaseModel

from tests.frameworks.harness import ANSWER, QUESTION, FrameworkHarness

THREAD: Any = {"configurable": {"thread_id": "conv"}}
INPUTS: Any = {"messages": [{"role": "user", "content": QUESTION}]}


class Parcel(BaseModel):
    city: str


class GraderState(TypedDict, total=False):
    question: str
    answer: str
    grade: str


def refund(order: str) -> str:
    """Refund an order."""
    return f"{order} refunded"


@pytest.fixture(autouse=True)
def traced(bench: FrameworkHarness, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    LangChainInstrumentor().instrument(tracer_provider=bench.provider)
    yield
    LangChainInstrumentor().uninstrument()


def create_chat_model(bench: FrameworkHarness, model: str = "gpt-4o") -> ChatOpenAI:
    return ChatOpenAI(model=model, base_url=bench.model.url, api_key="none", max_retries=0)


def test_resumed_run_does_not_repeat_user_message(bench: FrameworkHarness) -> None:
    bench.set_replies(("refund", {"order": "A-1"}), ANSWER)
    gate = HumanInTheLoopMiddleware({"refund": True})
    agent = create_agent(
        create_chat_model(bench), [refund], middleware=[gate], checkpointer=InMemorySaver()
    )
    agent.invoke(INPUTS, THREAD)
    assert bench.get_turns() == [("awaiting_approval", "gpt-4o", [("refund", "pending")])]
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert [status for status, _, _ in bench.get_turns()] == ["succeeded", "succeeded"]
    assert bench.get_transcript() == [QUESTION, ANSWER]


def test_structured_output_is_not_a_tool_call(bench: FrameworkHarness) -> None:
    bench.set_replies(("refund", {"order": "A-1"}), ("Parcel", {"city": "Graz"}))
    create_agent(create_chat_model(bench), [refund], response_format=ToolStrategy(Parcel)).invoke(
        INPUTS, THREAD
    )
    assert bench.get_turns() == [("succeeded", "gpt-4o", [("refund", "ok")])]
    assert bench.get_transcript() == [QUESTION, '{"city":"Graz"}']


def test_final_grader_is_not_reported_as_answering_model(bench: FrameworkHarness) -> None:
    bench.set_replies(ANSWER, "PASS")
    graph = StateGraph(GraderState)
    graph.add_node(
        "write",
        lambda state: {"answer": create_chat_model(bench).invoke(state["question"]).content},
    )
    graph.add_node(
        "judge",
        lambda _: {"grade": create_chat_model(bench, "gpt-4o-mini").invoke("Grade.").content},
    )
    graph.add_edge(START, "write").add_edge("write", "judge")
    graph.compile().invoke({"question": QUESTION}, THREAD)
    assert bench.get_turns() == [("succeeded", "gpt-4o", [])]
    assert bench.get_transcript() == [QUESTION, ANSWER]
