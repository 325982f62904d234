# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-sdk",
#     "strands-agents[openai]",
# ]
# ///
"""Strands Agents emits spans to the global tracer provider."""

import scripted_model
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from strands import Agent, tool
from strands.models.openai import OpenAIModel

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)


@tool
def lookup_order(order_id: str) -> str:
    """Return the status of an order."""
    return {"A-10482": "delivered"}.get(order_id, "unknown")


client_args = {"base_url": scripted_model.start_server(), "api_key": "none"}
agent = Agent(
    name="support",
    model=OpenAIModel(client_args=client_args, model_id="gpt-4o"),
    tools=[lookup_order],
    trace_attributes={"session.id": "example-strands"},
    callback_handler=None,
)
print(str(agent("Where is my order A-10482?")).strip())
