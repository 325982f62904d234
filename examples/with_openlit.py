# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "openai",
#     "openlit",
# ]
# ///
"""OpenLIT, which exports to the OTEL_* endpoint."""

import tempfile
from pathlib import Path

import openlit
import scripted_model
from openai import OpenAI
from opentelemetry import trace
from tool_loop import run_agent

# turnlog prices the calls. An empty price file stops OpenLIT from downloading its own.
with tempfile.TemporaryDirectory() as directory:
    price_file = Path(directory, "prices.json")
    price_file.write_text("{}")
    openlit.init(application_name="support", pricing_json=str(price_file), disable_metrics=True)

client = OpenAI(base_url=scripted_model.start_server(), api_key="none")
with trace.get_tracer("app").start_as_current_span("turn") as span:
    span.set_attribute("gen_ai.conversation.id", "example-openlit")
    print(run_agent(client.chat.completions.create, "Where is my order A-10482?"))
