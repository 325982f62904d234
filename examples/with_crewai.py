# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = [
#     "crewai",
#     "openinference-instrumentation-crewai",
#     "openinference-instrumentation-openai",
#     "opentelemetry-exporter-otlp-proto-http",
#     "opentelemetry-sdk",
# ]
# ///
"""CrewAI, through OpenInference. The OpenAI instrumentor traces its model calls."""

import scripted_model
from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool
from openinference.instrumentation import using_session
from openinference.instrumentation.crewai import CrewAIInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
CrewAIInstrumentor().instrument()
OpenAIInstrumentor().instrument()


@tool("lookup_order")
def lookup_order(order_id: str) -> str:
    """Return the status of an order."""
    return {"A-10482": "delivered"}.get(order_id, "unknown")


llm = LLM(model="gpt-4o", base_url=scripted_model.start_server(), api_key="none")
agent = Agent(role="support", goal="Answer customers", backstory="", llm=llm, tools=[lookup_order])
task = Task(description="{question}", expected_output="One sentence", agent=agent)
crew = Crew(agents=[agent], tasks=[task], tracing=False)

with using_session("example-crewai"):
    print(crew.kickoff(inputs={"question": "Where is my order A-10482?"}).raw)
