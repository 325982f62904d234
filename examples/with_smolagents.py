# /// script
# requires-python = ">=3.11,<3.15"
# dependencies = [
#     "openinference-instrumentation-smolagents",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-sdk",
#     "smolagents[openai]",
# ]
# ///
"""smolagents, through OpenInference."""

import scripted_model
from openinference.instrumentation import using_session
from openinference.instrumentation.smolagents import SmolagentsInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from smolagents import LogLevel, OpenAIModel, ToolCallingAgent, tool

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
SmolagentsInstrumentor().instrument()


@tool
def lookup_order(order_id: str) -> str:
    """Return the status of an order.

    Args:
        order_id: The order's id.
    """
    return {"A-10482": "delivered"}.get(order_id, "unknown")


model = OpenAIModel("gpt-4o", api_base=scripted_model.start_server(), api_key="none")
agent = ToolCallingAgent([lookup_order], model, name="support", verbosity_level=LogLevel.OFF)

with using_session("example-smolagents"):
    print(agent.run("Where is my order A-10482?"))
