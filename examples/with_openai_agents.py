# /// script
# requires-python = ">=3.11,<3.15"
# dependencies = [
#     "openai-agents",
#     "openinference-instrumentation-openai-agents",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-sdk",
# ]
# ///
"""The OpenAI Agents SDK, through OpenInference."""

import scripted_model
from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_trace_processors
from openai import AsyncOpenAI
from openinference.instrumentation import using_session
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
set_trace_processors([])  # or the SDK also sends each trace to OpenAI
OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)


@function_tool
def lookup_order(order_id: str) -> str:
    """Return the status of an order."""
    return {"A-10482": "delivered"}.get(order_id, "unknown")


client = AsyncOpenAI(base_url=scripted_model.start_server(), api_key="none")
agent = Agent("support", model=OpenAIChatCompletionsModel("gpt-4o", client), tools=[lookup_order])

with using_session("example-openai-agents"):
    print(Runner.run_sync(agent, "Where is my order A-10482?").final_output)
