import asyncio
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import agents
import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_openai import ChatOpenAI
from openinference.instrumentation import using_session
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from pydantic_ai import Agent, InstrumentationSettings, RunContext
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.frameworks.harness import ANSWER, QUESTION, FrameworkHarness
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, run_receiver
from tests.support.what_if import SETTINGS_PATH, connect_webhook, get_unguarded_tools, start_what_if
from turnlog.recorder import Recorder

Run = Callable[[], object]


@pytest.fixture
def bench(
    server: AppHarness, receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch
) -> Iterator[FrameworkHarness]:
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    headers = {"Authorization": f"Bearer {server.create_client('agent').key}"}
    provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
    exporter = OTLPSpanExporter(f"{server.url}/v1/traces", headers=headers)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    agents.set_trace_processors([])  # removes the processor that reports to OpenAI
    instrumentors = [LangChainInstrumentor(), OpenAIAgentsInstrumentor()]
    for item in instrumentors:
        item.instrument(tracer_provider=provider)
    yield FrameworkHarness(server, receiver, provider)
    for item in instrumentors:
        item.uninstrument()
    agents.set_trace_processors([])
    provider.shutdown()


def run_on_langgraph(bench: FrameworkHarness, tool: Any) -> object:
    model = ChatOpenAI(model="gpt-4o", base_url=bench.model.url, api_key="none", max_retries=0)
    inputs: Any = {"messages": [{"role": "user", "content": QUESTION}]}
    graph, config = create_agent(model, [tool]), {"configurable": {"thread_id": "conv"}}
    if inspect.iscoroutinefunction(tool):
        return asyncio.run(graph.ainvoke(inputs, config))
    return graph.invoke(inputs, config)


def run_on_openai_agents(bench: FrameworkHarness, tool: Any) -> object:
    model = agents.OpenAIChatCompletionsModel("gpt-4o", bench.create_openai_client())
    agent = agents.Agent("support", model=model, tools=[agents.function_tool(tool)])
    with using_session("conv"):
        return asyncio.run(agents.Runner.run(agent, QUESTION))


def run_on_pydantic_ai(bench: FrameworkHarness, tool: Any) -> object:
    model = OpenAIChatModel(
        "gpt-4o", provider=OpenAIProvider(openai_client=bench.create_openai_client())
    )
    tracing = Instrumentation(InstrumentationSettings(tracer_provider=bench.provider))
    agent = Agent(model, capabilities=[tracing], tools=[tool])
    return asyncio.run(agent.run(QUESTION, conversation_id="conv"))


def build_refund_tool(refunds: list[str], context: object, style: str) -> Any:
    def refund(runtime: Any, order: str, notify: bool = False) -> dict[str, str]:
        refunds.append(order)
        return {"refunded": order}

    async def refund_async(runtime: Any, order: str, notify: bool = False) -> dict[str, str]:
        return refund(runtime, order)

    tool = refund if style == "sync" else refund_async
    tool.__name__, tool.__doc__ = "refund", "Refund an order."
    tool.__annotations__["runtime"] = context
    return tool


@pytest.mark.parametrize("style", ["sync", "async"])
@pytest.mark.parametrize(
    ("framework", "context"),
    [
        (run_on_langgraph, ToolRuntime),
        (run_on_openai_agents, agents.RunContextWrapper[None]),
        (run_on_pydantic_ai, RunContext[None]),
    ],
    ids=["langgraph", "openai-agents", "pydantic-ai"],
)
def test_decorated_tool_keeps_schema_and_is_guarded(
    bench: FrameworkHarness,
    framework: Callable[[FrameworkHarness, Any], object],
    context: object,
    style: str,
) -> None:
    server, owner, refunds = bench.product, bench.product.owner, list[str]()
    owner.call("PATCH", SETTINGS_PATH, {"tools": {"refund": {"price_cents": 5}}})
    undecorated = build_refund_tool(refunds, context, style)
    with (
        Recorder("support", url=server.url, key=server.create_client("agent").key) as recorder,
        run_receiver() as webhook,
    ):
        guarded = recorder.guarded(undecorated)
        schemas = []
        for tool, expected_unguarded in ((undecorated, {"refund": "unguarded"}), (guarded, {})):
            bench.set_replies(("refund", {"order": "A-1"}), ANSWER)
            framework(bench, tool)
            schemas.append(bench.model.calls[-1].json()["tools"])
            assert get_unguarded_tools(owner) == expected_unguarded
        assert schemas[0] == schemas[1]
        assert bench.get_turns() == [("succeeded", "gpt-4o", [("refund", "ok")])] * 2
        first, second = (owner.get_turn(row["id"]) for row in owner.get_rows())
        assert len(first["steps"]) == len(second["steps"])

        connect_webhook(owner, webhook, lambda message: framework(bench, guarded))
        bench.set_replies(*(("refund", {"order": order}) for order in ("A-1", "A-2")), ANSWER)
        turn = start_what_if(owner, QUESTION).decide_approval("reject")

    assert (turn["status"], refunds) == ("succeeded", ["A-1", "A-1"])
    assert [(c["status"], c["from_recording"], c["cost_cents"]) for c in turn["tool_calls"]] == [
        ("ok", True, 0),
        ("rejected", False, None),
    ]
    tool_results = [
        m["content"] for m in bench.model.calls[-1].json()["messages"] if m["role"] == "tool"
    ]
    original = bench.model.calls[1].json()["messages"][-1]["content"]
    assert tool_results[0] == original
    assert "not allowed in this what-if run. Because." in tool_results[1]
