# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "logfire",
#     "openai",
# ]
# ///
"""Logfire, which exports to the OTEL_* endpoint."""

import logfire
import scripted_model
from openai import OpenAI
from tool_loop import run_agent

logfire.configure(service_name="support", send_to_logfire=False, console=False, metrics=False)
logfire.instrument_openai()

client = OpenAI(base_url=scripted_model.start_server(), api_key="none")
with logfire.span("turn") as span:
    span.set_attribute("gen_ai.conversation.id", "example-logfire")
    print(run_agent(client.chat.completions.create, "Where is my order A-10482?"))
