# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "google-adk",
#     "litellm",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-sdk",
# ]
# ///
"""Google ADK emits spans to the global tracer provider. The session id is the conversation id."""

import asyncio
import os

import scripted_model
from google.adk.agents import Agent
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# Without message capture, spans have timings and token counts but no text.
os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)


def lookup_order(order_id: str) -> str:
    """Return the status of an order."""
    return {"A-10482": "delivered"}.get(order_id, "unknown")


model = LiteLlm("openai/gpt-4o", api_base=scripted_model.start_server(), api_key="none")
runner = InMemoryRunner(Agent(name="support", model=model, tools=[lookup_order]))
events = asyncio.run(
    runner.run_debug("Where is my order A-10482?", session_id="example-google-adk", quiet=True)
)
print(events[-1].content.parts[0].text)
