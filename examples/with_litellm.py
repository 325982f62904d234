# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "litellm",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-sdk",
# ]
# ///
"""LiteLLM, through its `otel` callback."""

import functools
import os

import litellm
import scripted_model
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from tool_loop import run_agent

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
os.environ["USE_OTEL_LITELLM_REQUEST_SPAN"] = "true"  # one span per model call
litellm.callbacks = ["otel"]

complete = functools.partial(
    litellm.completion, api_base=scripted_model.start_server(), api_key="none"
)
with trace.get_tracer("app").start_as_current_span("turn") as span:
    span.set_attribute("gen_ai.conversation.id", "example-litellm")
    print(run_agent(complete, "Where is my order A-10482?"))
