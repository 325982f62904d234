# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "httpx",  # imported, but not declared, by the instrumentation
#     "openai",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-instrumentation-openai-v2",
#     "opentelemetry-sdk",
#     "opentelemetry-util-genai<1",
# ]
# ///
"""The OpenAI SDK, through OpenTelemetry's own instrumentation."""

import os

import scripted_model
from openai import OpenAI
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from tool_loop import run_agent

# Without message capture, spans have timings and token counts but no text.
os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
OpenAIInstrumentor().instrument()

client = OpenAI(base_url=scripted_model.start_server(), api_key="none")
with trace.get_tracer("app").start_as_current_span("turn") as span:
    span.set_attribute("gen_ai.conversation.id", "example-openai-sdk")
    print(run_agent(client.chat.completions.create, "Where is my order A-10482?"))
