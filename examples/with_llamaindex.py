# /// script
# requires-python = ">=3.11,<3.15"
# dependencies = [
#     "llama-index-core",
#     "llama-index-llms-openai-like",
#     "openinference-instrumentation-llama-index",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-sdk",
# ]
# ///
"""LlamaIndex, through OpenInference."""

import asyncio

import scripted_model
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai_like import OpenAILike
from openinference.instrumentation import using_session
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
LlamaIndexInstrumentor().instrument()


def lookup_order(order_id: str) -> str:
    """Return the status of an order."""
    return {"A-10482": "delivered"}.get(order_id, "unknown")


async def main() -> None:
    llm = OpenAILike(
        model="gpt-4o",
        api_base=scripted_model.start_server(),
        api_key="none",
        is_chat_model=True,
        is_function_calling_model=True,
    )
    agent = FunctionAgent(name="support", llm=llm, tools=[lookup_order], streaming=False)
    with using_session("example-llamaindex"):
        print(await agent.run("Where is my order A-10482?"))


asyncio.run(main())
