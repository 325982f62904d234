# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "langchain",
#     "langchain-openai",
#     "langsmith[otel]",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-sdk",
# ]
# ///
"""LangChain, through LangSmith's OpenTelemetry export."""

import os

import scripted_model
from langchain.agents import create_agent
from langchain_core.tracers.langchain import wait_for_all_tracers
from langchain_openai import ChatOpenAI
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# LANGSMITH_OTEL_ONLY stops the SDK from also sending each trace to LangSmith.
os.environ.update(
    LANGSMITH_TRACING="true", LANGSMITH_OTEL_ENABLED="true", LANGSMITH_OTEL_ONLY="true"
)

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)


def lookup_order(order_id: str) -> str:
    """Return the status of an order."""
    return {"A-10482": "delivered"}.get(order_id, "unknown")


model = ChatOpenAI(model="gpt-4o", base_url=scripted_model.start_server(), api_key="none")
state = create_agent(model, [lookup_order], name="support").invoke(
    {"messages": [{"role": "user", "content": "Where is my order A-10482?"}]},
    {"metadata": {"session_id": "example-langsmith"}},
)
print(state["messages"][-1].content)
wait_for_all_tracers()
