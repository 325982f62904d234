# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "haystack-ai",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-haystack",
#     "opentelemetry-sdk",
# ]
# ///
"""Haystack, through its own OpenTelemetry tracer."""

import scripted_model
from haystack import tracing
from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import tool
from haystack.utils import Secret
from haystack_integrations.tracing.opentelemetry import OpenTelemetryTracer
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("app")
tracing.enable_tracing(OpenTelemetryTracer(tracer))
tracing.tracer.is_content_tracing_enabled = True


@tool
def lookup_order(order_id: str) -> str:
    """Return the status of an order."""
    return {"A-10482": "delivered"}.get(order_id, "unknown")


generator = OpenAIChatGenerator(
    model="gpt-4o", api_base_url=scripted_model.start_server(), api_key=Secret.from_token("none")
)
agent = Agent(chat_generator=generator, tools=[lookup_order])

with tracer.start_as_current_span("turn") as span:
    span.set_attribute("gen_ai.conversation.id", "example-haystack")
    result = agent.run(messages=[ChatMessage.from_user("Where is my order A-10482?")])
print(result["last_message"].text)
