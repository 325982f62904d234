# /// script
# requires-python = ">=3.11,<3.15"
# dependencies = [
#     "anthropic",
#     "openinference-instrumentation-anthropic",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-sdk",
# ]
# ///
"""The Anthropic SDK, through OpenInference."""

import scripted_model
from anthropic import Anthropic
from openinference.instrumentation.anthropic import AnthropicInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from tool_loop import PARAMETERS, lookup_order

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
AnthropicInstrumentor().instrument()

client = Anthropic(base_url=scripted_model.start_server().removesuffix("/v1"), api_key="none")
tools = [{"name": "lookup_order", "input_schema": PARAMETERS}]
messages = [{"role": "user", "content": "Where is my order A-10482?"}]

with trace.get_tracer("app").start_as_current_span("turn") as span:
    span.set_attribute("gen_ai.conversation.id", "example-anthropic-sdk")
    while True:
        reply = client.messages.create(
            model="claude-sonnet-4-6", max_tokens=500, messages=messages, tools=tools
        )
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": lookup_order(**block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        if not results:
            break
        messages.append({"role": "assistant", "content": reply.to_dict()["content"]})
        messages.append({"role": "user", "content": results})
print(reply.content[0].text)
