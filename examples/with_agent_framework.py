# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "agent-framework-core",
#     "agent-framework-openai",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-sdk",
# ]
# ///
"""Microsoft Agent Framework emits spans to the global tracer provider."""

import asyncio

import scripted_model
from agent_framework import Agent
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatCompletionClient
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
enable_instrumentation(enable_sensitive_data=True)


def lookup_order(order_id: str) -> str:
    """Return the status of an order."""
    return {"A-10482": "delivered"}.get(order_id, "unknown")


client = OpenAIChatCompletionClient(
    model="gpt-4o", base_url=scripted_model.start_server(), api_key="none"
)
agent = Agent(client=client, name="support", tools=[lookup_order])


async def main() -> None:
    with trace.get_tracer("app").start_as_current_span("turn") as span:
        span.set_attribute("gen_ai.conversation.id", "example-agent-framework")
        print((await agent.run("Where is my order A-10482?")).text)


asyncio.run(main())
