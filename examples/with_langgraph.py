# /// script
# requires-python = ">=3.11,<3.15"
# dependencies = [
#     "langchain",
#     "langchain-openai",
#     "openinference-instrumentation-langchain",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-sdk",
# ]
# ///
"""LangGraph, through OpenInference. The thread id is the conversation id."""

import scripted_model
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic import SecretStr

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
LangChainInstrumentor().instrument(tracer_provider=provider)


def lookup_order(order_id: str) -> str:
    """Return the status of an order."""
    return {"A-10482": "delivered"}.get(order_id, "unknown")


model = ChatOpenAI(
    model="gpt-4o", base_url=scripted_model.start_server(), api_key=SecretStr("none")
)
graph = create_agent(model, [lookup_order], name="support")

state = graph.invoke(
    {"messages": [{"role": "user", "content": "Where is my order A-10482?"}]},
    {"configurable": {"thread_id": "example-langgraph"}},
)
print(state["messages"][-1].content)
