# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "httpx",  # imported, but not declared, by Traceloop 0.62
#     "openai",
#     "opentelemetry-sdk<1.46",  # Traceloop 0.62 imports LogExporter, which 1.46 removed
#     "traceloop-sdk",
# ]
# ///
"""OpenLLMetry: the Traceloop SDK, with a workflow around the turn."""

import scripted_model
from openai import OpenAI
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from tool_loop import run_agent
from traceloop.sdk import Traceloop
from traceloop.sdk.decorators import workflow

# The exporter reads the OTEL_* variables that `turnlog serve` prints.
Traceloop.init(app_name="support", exporter=OTLPSpanExporter(), telemetry_enabled=False)
client = OpenAI(base_url=scripted_model.start_server(), api_key="none")


@workflow(name="support")
def answer_question(question: str) -> str:
    return run_agent(client.chat.completions.create, question)


Traceloop.set_association_properties({"conversation_id": "example-openllmetry"})
print(answer_question("Where is my order A-10482?"))
