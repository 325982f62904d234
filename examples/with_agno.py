# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "agno",
#     "openai",
#     "openinference-instrumentation-agno",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-sdk",
# ]
# ///
"""Agno, through OpenInference."""

import scripted_model
from agno.agent import Agent
from agno.models.openai import OpenAIChat
from openinference.instrumentation.agno import AgnoInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
AgnoInstrumentor().instrument()


def lookup_order(order_id: str) -> str:
    """Return the status of an order."""
    return {"A-10482": "delivered"}.get(order_id, "unknown")


model = OpenAIChat(id="gpt-4o", base_url=scripted_model.start_server(), api_key="none")
agent = Agent(name="support", model=model, tools=[lookup_order], telemetry=False)
print(agent.run("Where is my order A-10482?", session_id="example-agno").content)
