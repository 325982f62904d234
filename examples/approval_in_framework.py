"""A pydantic-ai tool that records a retrieval and waits for approval, through the recorder."""

import scripted_model
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent, InstrumentationSettings
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from turnlog.recorder import Hit, Recorder

provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
recorder = Recorder("support")


async def refund(order_id: str) -> str:
    async with recorder.retrieval("refund policy") as search:
        search.hits = [Hit("Damaged items are refunded in full.", "returns.md", score=0.8)]
    approved = await recorder.ask_approval_async("refund", {"order_id": order_id})
    return "refunded" if approved else "not refunded"


openai = OpenAIProvider(base_url=scripted_model.start_server(), api_key="none")
agent = Agent(OpenAIChatModel("gpt-4o", provider=openai), tools=[refund])
print(agent.run_sync("Refund order A-10482", conversation_id="conv_1").output)
