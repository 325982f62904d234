# /// script
# requires-python = ">=3.11,<3.15"
# dependencies = [
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-instrumentation-logging",
#     "opentelemetry-sdk",
#     "semantic-kernel",
# ]
# ///
"""Semantic Kernel emits spans, and logs the messages, so both signals are exported."""

import asyncio
import logging
import os

# Semantic Kernel reads this variable at import.
os.environ["SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE"] = "true"

import scripted_model
from openai import AsyncOpenAI
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.logging.handler import LoggingHandler
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from semantic_kernel.agents import ChatCompletionAgent
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.functions import kernel_function

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
logger_provider = LoggerProvider(resource=provider.resource)
logger_provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
logger = logging.getLogger("semantic_kernel")
logger.addHandler(LoggingHandler(logger_provider=logger_provider))
logger.setLevel(logging.INFO)


class Orders:
    @kernel_function
    def lookup_order(self, order_id: str) -> str:
        """Return the status of an order."""
        return {"A-10482": "delivered"}.get(order_id, "unknown")


async def main() -> None:
    client = AsyncOpenAI(base_url=scripted_model.start_server(), api_key="none")
    service = OpenAIChatCompletion(ai_model_id="gpt-4o", async_client=client)
    agent = ChatCompletionAgent(service=service, name="support", plugins=[Orders()])
    with trace.get_tracer("app").start_as_current_span("turn") as span:
        span.set_attribute("gen_ai.conversation.id", "example-semantic-kernel")
        print(await agent.get_response("Where is my order A-10482?"))


asyncio.run(main())
